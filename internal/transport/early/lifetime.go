package early

import "time"

// Gaps learns how long one peer takes to fill a gap that it has been told of, which is about a round trip.
type Gaps struct{ usual time.Duration }

const (
	shortestGap = 25 * time.Microsecond
	longestGap  = 100 * time.Millisecond
)

// Closed takes the time from a sequence NAK to the packet that it asked for. The estimate
// at most doubles, because that packet may have come from a sender that started much later.
func (g *Gaps) Closed(took time.Duration) {
	usual := max(g.usual, shortestGap)
	if took > usual {
		g.usual = min(took, 2*usual, longestGap)
	} else {
		g.usual = usual - (usual-took)/16
	}
}

// Lifetime returns how long to keep one of the peer's packets.
func (g *Gaps) Lifetime() time.Duration { return 3 * max(g.usual, shortestGap) }
