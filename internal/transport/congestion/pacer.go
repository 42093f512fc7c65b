package congestion

import (
	"math"
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
)

// A Pacer limits the rate of READ responses, which no window can, because nothing acknowledges them.
// A CNP halves the rate, which then doubles every 10 ms until it limits nothing. The zero Pacer limits nothing.
type Pacer struct {
	rate   float64 // bytes a second just after the last cut, or 0
	cutAt  clock.Time
	nextAt clock.Time // when more may be sent

	// What has been sent in this millisecond and in the one before it, for the first cut to start from.
	millisecond          int64
	sentNow, sentEarlier int
}

const (
	fullRate = 1.25e9 // 10 Gbit/s
	// minRate keeps responses coming well within the requester's ACK timeout.
	minRate      = 4e6
	doublingTime = 10 * time.Millisecond
	// cutInterval gives a queue time to drain, while the CNPs for what is in it keep coming.
	cutInterval = time.Millisecond
	burstTime   = 100 * time.Microsecond
	// catchUp is how late a timer may be without lowering the rate.
	catchUp = time.Millisecond
)

// rateAt returns the rate, or 0 if there is no limit.
func (p *Pacer) rateAt(now clock.Time) float64 {
	if p.rate == 0 {
		return 0
	}
	rate := p.rate * math.Exp2(now.Sub(p.cutAt).Seconds()/doublingTime.Seconds())
	if rate >= fullRate {
		p.rate = 0
		return 0
	}
	return rate
}

// Cut halves the rate, after a CNP.
func (p *Pacer) Cut(now clock.Time) {
	rate := p.rateAt(now)
	switch {
	case rate == 0:
		rate = p.recentRate(now)
	case now.Sub(p.cutAt) < cutInterval:
		return
	}
	p.rate = max(minRate, rate/2)
	p.cutAt = now
	p.nextAt = max(p.nextAt, now)
}

func (p *Pacer) recentRate(now clock.Time) float64 {
	p.count(now, 0)
	if bytes := max(p.sentNow, p.sentEarlier); bytes > 0 {
		return min(fullRate, float64(bytes)/time.Millisecond.Seconds())
	}
	return fullRate
}

func (p *Pacer) count(now clock.Time, bytes int) {
	millisecond := int64(now) / int64(time.Millisecond)
	if millisecond != p.millisecond {
		p.sentEarlier = 0
		if millisecond == p.millisecond+1 {
			p.sentEarlier = p.sentNow
		}
		p.sentNow = 0
		p.millisecond = millisecond
	}
	p.sentNow += bytes
}

// Allow returns how many of the packets, each of mtu bytes, may go now.
func (p *Pacer) Allow(now clock.Time, packets, mtu int) int {
	switch rate := p.rateAt(now); {
	case rate == 0:
		return packets
	case now < p.nextAt:
		return 0
	default:
		return min(packets, max(1, int(rate*burstTime.Seconds())/mtu))
	}
}

// Sent records bytes that have been sent.
func (p *Pacer) Sent(now clock.Time, bytes int) {
	p.count(now, bytes)
	if rate := p.rateAt(now); rate > 0 {
		takes := time.Duration(float64(bytes) / rate * float64(time.Second))
		p.nextAt = max(p.nextAt, now-clock.Time(catchUp)).Add(takes)
	}
}

// ResumesAt returns when a sender that Allow has stopped may go on.
func (p *Pacer) ResumesAt() clock.Time { return p.nextAt }
