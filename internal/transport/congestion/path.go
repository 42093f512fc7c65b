package congestion

import (
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
)

// A Path holds the round-trip estimates for one peer, and derives the delays of fast recovery from them.
type Path struct {
	base              time.Duration // the shortest round trip; 0 until one is measured
	baseExpires       clock.Time
	latest            time.Duration
	smooth, deviation time.Duration // averaged with TCP's gains of 1/8 and 1/4
	lossyUntil        clock.Time
	gapsToWait        int // how many more gaps are given time to close by themselves
}

const (
	baseLifetime = 10 * time.Second
	lossMemory   = time.Second
	// firstProbeDelay stands in until a round trip has been measured.
	firstProbeDelay = time.Millisecond
	// A gap is given time until this many in a row have turned out to be losses.
	maxGapsToWait = 16
)

// WantsBase reports whether it is time to measure the round trip of a packet that queues behind no other.
func (p *Path) WantsBase(now clock.Time) bool { return now >= p.baseExpires }

// MeasuredBase records the round trip of a packet that queued behind no other.
func (p *Path) MeasuredBase(now clock.Time, rtt time.Duration) {
	p.base = rtt
	p.baseExpires = now.Add(baseLifetime)
}

// Measured records the time from sending a burst to the response to its last packet. If a probe was sent in between,
// the response may be to the probe, so the sample is capped.
func (p *Path) Measured(rtt time.Duration, probed bool) {
	if p.base == 0 || rtt < p.base {
		p.base = rtt
	}
	p.latest = rtt
	if !p.Known() {
		p.smooth = rtt
		p.deviation = rtt / 2
		return
	}
	if probed {
		rtt = min(rtt, 2*p.smooth)
	}
	p.deviation += ((rtt - p.smooth).Abs() - p.deviation) / 4
	p.smooth += (rtt - p.smooth) / 8
}

// Known reports whether a round trip has been measured.
func (p *Path) Known() bool { return p.smooth > 0 }

// queueing reports whether packets spend more than half the base round trip in queues.
func (p *Path) queueing() bool { return p.latest > p.base+p.base/2 }

// ProbeDelay returns how long to wait for a response before sending a probe. On a path that has lost nothing lately, a
// late response most likely means that the peer is waiting for a CPU, which can take as long as stall.
func (p *Path) ProbeDelay(now clock.Time, stall time.Duration) time.Duration {
	delay := firstProbeDelay
	if p.Known() {
		delay = p.smooth + max(p.smooth, 4*p.deviation)
	}
	if now < p.lossyUntil {
		stall /= 64
	}
	return max(delay, stall)
}

func (p *Path) lost(now clock.Time) {
	p.lossyUntil = now.Add(lossMemory)
	p.gapsToWait = max(0, p.gapsToWait-1)
}

// Reordered records that a gap closed without a resend. The responder may have dropped the packets after the gap, so
// probes are then sent as early as after a loss.
func (p *Path) Reordered(now clock.Time) {
	p.lossyUntil = now.Add(lossMemory)
	p.gapsToWait = maxGapsToWait
}

// TooSoon reports whether a response that came this long after a resend must be to the first attempt.
func (p *Path) TooSoon(d time.Duration) bool { return d < p.base*3/4 }

// ReorderDelay returns how long to give a gap to close: no time, unless the path is known to reorder.
func (p *Path) ReorderDelay() time.Duration {
	if p.gapsToWait == 0 {
		return 0
	}
	return p.smooth
}
