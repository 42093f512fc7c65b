package early

import "time"

// Gaps learns how long one peer takes to fill a gap that it has been told of, which is about a round trip.
type Gaps struct{ usual time.Duration }

const (
	shortestGap = 25 * time.Microsecond
	longestGap  = 100 * time.Millisecond
)

// Closed records the time from a sequence NAK to the packet that it asked for. The estimate moves by a bounded step,
// faster up than down. So it follows the slower gaps, but not an outlier such as a packet from a sender that started
// much later.
func (g *Gaps) Closed(took time.Duration) {
	usual := max(g.usual, shortestGap)
	g.usual = min(max(took, usual*15/16), usual*3/2, longestGap)
}

// Lifetime returns how long to keep one of the peer's packets.
func (g *Gaps) Lifetime() time.Duration { return 4 * max(g.usual, shortestGap) }
