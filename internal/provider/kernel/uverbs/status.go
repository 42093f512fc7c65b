//go:build linux && (amd64 || arm64)

package uverbs

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/internal/provider/status"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/requester"
)

// A signal to a whole process group ends the programs before the supervisor can look at them.
// So what a context still holds at its end is kept for a moment.
const remainsLast = time.Second

type remains struct {
	context uint32 // its number
	at      time.Time
	held    *status.Report
}

func (r remains) stale() bool { return time.Since(r.at) > remainsLast }

// keepRemains comes before a context's objects are freed.
func (c *Context) keepRemains() {
	left := remains{c.origin.Number, time.Now(), new(status.Report)}
	c.addStatus(left.held)
	h := c.device.Host
	h.mu.Lock()
	defer h.mu.Unlock()
	h.remains = append(slices.DeleteFunc(h.remains, remains.stale), left)
}

// Status adds the queues of all processes to a report, and if asked, of those that have only just ended.
func (h *Host) Status(r *status.Report, withEnded bool) {
	contexts, seen := h.allContexts(), map[uint32]bool{}
	slices.SortFunc(contexts, func(a, b *Context) int { return cmp.Compare(a.origin.Number, b.origin.Number) })
	for _, c := range contexts {
		c.mu.Lock()
		seen[c.origin.Number] = !c.closed
		c.addStatus(r)
		c.mu.Unlock()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, left := range h.remains {
		if withEnded && !left.stale() && !seen[left.context] {
			r.Add(left.held)
		}
	}
}

func (c *Context) addStatus(r *status.Report) {
	oldestFirst := func(a, b object) int { return cmp.Compare(c.origins[a].Number, c.origins[b].Number) }
	for _, o := range slices.SortedFunc(maps.Keys(c.origins), oldestFirst) {
		origin := c.origins[o]
		switch o := o.(type) {
		case *queuePair:
			p := r.Process(origin.PID)
			p.QPs = append(p.QPs, c.statusOf(o))
		case *completionQueue:
			p := r.Process(origin.PID)
			p.CQs = append(p.CQs, c.statusOfCQ(o))
		case *sharedQueue:
			p := r.Process(origin.PID)
			p.SRQs = append(p.SRQs, status.SRQ{Number: origin.Number, Receives: o.ring.Waiting()})
		}
	}
}

func (c *Context) statusOfCQ(q *completionQueue) status.CQ {
	return status.CQ{Number: c.origins[q].Number, Size: q.ring.Depth(), Unpolled: q.ring.Len(), Armed: q.Armed(), Next: q.ring.Consumed()}
}

func (c *Context) statusOf(q *queuePair) status.QP {
	attr, _ := q.Query() // it fails only on a closed device
	s := status.QP{
		Device: fmt.Sprintf("rxe%d", c.device.index), QPN: q.Number(), Type: q.qpType.String(), State: attr.State.String(),
		Peer: attr.Path.Dest, PeerQPN: attr.DestQPN, Requests: q.send.Waiting(),
		SendCQ: c.origins[q.cqs[0]].Number, RecvCQ: c.origins[q.cqs[1]].Number,
	}
	s.ReceiveSeconds = q.record.Receives().OldestAge().Seconds()
	if q.srq != nil {
		s.SRQ = c.origins[q.srq].Number
		s.Receives = q.srq.ring.Waiting()
	} else {
		s.Receives = q.recv.Waiting()
	}
	if failure := q.device.FailureOf(q.Number()); failure != nil {
		s.Failure = failure.Reason
	}
	oldest := q.Oldest()
	if oldest == nil {
		if s.Requests > 0 && attr.State == qp.SQD {
			s.WaitsFor = status.ForRTS
		}
		return s
	}
	s.Requests = max(1, s.Requests) // it may have been posted since
	s.Oldest = &status.Request{ID: oldest.ID, Op: ibv.OpName(oldest.Op), Seconds: oldest.Age.Seconds(), Unacked: oldest.Unacked}
	switch {
	case q.qpType != qp.RC: // it is being sent, and nothing can hold it up
	case oldest.Wait == requester.ForReceive:
		s.WaitsFor = status.ForRNRTimer
	case oldest.Wait == requester.ForWindow:
		s.WaitsFor = status.ForWindow
	case work.TraitsOf(oldest.Op).NeedsResource():
		s.WaitsFor = status.ForResponse
	default:
		s.WaitsFor = status.ForACK
	}
	return s
}
