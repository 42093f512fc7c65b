package analyze

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
)

// delays sums up the times from requests to their responses.
type delays struct {
	samples            int
	least, most, total time.Duration
	logs               float64 // their sum gives the typical delay, which one long stall hardly moves
	slowest            moment  // the response
}

func oneDelay(delay time.Duration, at moment) delays {
	return delays{1, delay, delay, delay, math.Log(float64(delay + time.Microsecond)), at}
}

func (d *delays) add(more delays) {
	if d.samples == 0 || more.least < d.least {
		d.least = more.least
	}
	if d.samples == 0 || more.most > d.most {
		d.most = more.most
		d.slowest = more.slowest
	}
	d.samples += more.samples
	d.total += more.total
	d.logs += more.logs
}

func (d *delays) mean() time.Duration { return d.total / time.Duration(max(1, d.samples)) }

func (d *delays) typical() time.Duration {
	return time.Duration(math.Exp(d.logs / float64(max(1, d.samples))))
}

// A SlowHost is one that takes much longer to acknowledge than the others in the capture.
type SlowHost struct {
	Addr     netip.Addr    `json:"addr"`
	AckDelay time.Duration `json:"ack_delay_ns"` // its mean
	Usual    time.Duration `json:"usual_ns"`     // the mean of the median host
}

// slowHosts compares the hosts that answer the requests of flows, and returns the slowest first.
func (a *analysis) slowHosts(flows []*flow) []SlowHost {
	const fewestSamples, fewestHosts, ratio, margin = 4, 3, 5, 50 * time.Microsecond
	type host struct {
		delays
		worst *flow
	}
	byAddr := map[netip.Addr]*host{}
	for _, f := range flows {
		if d := f.requests.ackDelay; d.samples > 0 {
			h := cmp.Or(byAddr[f.dst], new(host))
			byAddr[f.dst] = h
			h.add(d)
			if h.slowest == d.slowest {
				h.worst = f
			}
		}
	}
	maps.DeleteFunc(byAddr, func(_ netip.Addr, h *host) bool { return h.samples < fewestSamples })
	ranked := slices.SortedFunc(maps.Values(byAddr), func(x, y *host) int {
		return cmp.Or(cmp.Compare(y.typical(), x.typical()), x.worst.dst.Compare(y.worst.dst))
	})
	slow := []SlowHost{}
	if len(ranked) < fewestHosts {
		return slow
	}
	median := ranked[len(ranked)/2]
	for _, h := range ranked {
		if h.typical() < ratio*median.typical() || h.typical() < median.typical()+margin {
			break
		}
		slow = append(slow, SlowHost{h.worst.dst, h.mean(), median.mean()})
		a.find(Warning, h.worst, h.slowest, topicSummary,
			"%v takes %v to acknowledge, and %v at worst, where the median of %d hosts takes %v; it is slow, congested, or further from the capture point",
			h.worst.dst, ladder.Round(h.mean()), ladder.Round(h.most), len(ranked), ladder.Round(median.mean()))
	}
	return slow
}
