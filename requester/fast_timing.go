package requester

import (
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
)

// A stopwatch times one burst at a time.
type stopwatch struct {
	started  clock.Time
	end      work.Seq // 0 if it is not running
	firstEnd work.Seq // the end of the burst's first packet, if that is being timed too; or else 0
	probed   bool
}

// startTiming times a burst of new packets. Now and then it also times the first packet, if that queues behind no
// other, to learn the base round trip.
func (f *fastRecovery) startTiming(t *turn.Turn, b burst) {
	if f.watch.end != 0 {
		return
	}
	f.watch = stopwatch{started: t.Now, end: f.r.next}
	if b.from == f.r.unacked && f.r.flight.Alone() && f.peer.Path.WantsBase(t.Now) {
		f.watch.firstEnd = b.from + 1
		t.Out.RequestAck(b.first)
	}
}

func (f *fastRecovery) finishTiming(t *turn.Turn) {
	w := &f.watch
	if w.firstEnd != 0 && f.r.unacked >= w.firstEnd {
		w.firstEnd = 0
		if !w.probed {
			f.peer.Path.MeasuredBase(t.Now, t.Now.Sub(w.started))
		}
	}
	if w.end != 0 && f.r.unacked >= w.end {
		w.end = 0
		f.peer.Path.Measured(t.Now.Sub(w.started), w.probed)
	}
}
