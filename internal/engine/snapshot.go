package engine

import (
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/requester"
)

// A Snapshot is a queue pair's state in more detail than Query gives, for showing to a learner.
type Snapshot struct {
	Attr                        qp.Attr
	OldestUnacked               packet.PSN
	Sends, Recvs                int        // work requests in the queues
	Deadline                    clock.Time // of the ACK or RNR timer, or clock.Never
	WaitingForRNR               bool
	RetriesLeft, RNRRetriesLeft int
	// The send window to the peer, and what all queue pairs have in flight there, in bytes of congestion.Cost.
	Window, InFlight int
}

// Snapshot returns the queue pair's state.
func (q *QP) Snapshot() (s Snapshot, err error) {
	err = q.exclusive(func() error {
		timers := &q.context.Timers
		s = Snapshot{Attr: q.context.Query(), OldestUnacked: q.requester.OldestUnacked(), Deadline: clock.Never}
		if q.State().AcceptsResponses() {
			s.Deadline = timers.Deadline()
			s.WaitingForRNR = timers.WaitingForRNR()
		}
		s.RetriesLeft, s.RNRRetriesLeft = timers.Left()
		s.Window, s.InFlight = q.requester.Window()
		for q.config.SendQueue.At(s.Sends) != nil {
			s.Sends++
		}
		if q.config.SRQ == nil {
			s.Recvs = q.config.RecvQueue.Len()
		}
		return nil
	})
	return s, err
}

// An Oldest is the oldest request that a queue pair has begun.
type Oldest struct {
	ID      uint64
	Op      qp.Op
	Age     time.Duration
	Wait    requester.Wait
	Unacked packet.PSN // moves on while the request makes progress
}

// Oldest returns that request, or nil. Unlike Snapshot, it leaves alone the requests whose doorbell is still to come.
func (q *QP) Oldest() (oldest *Oldest) {
	_ = q.exclusive(func() error {
		if wr, wait := q.requester.Waiting(); wr != nil {
			oldest = &Oldest{wr.ID, wr.Op, q.device.clock.Now().Sub(wr.Began), wait, q.requester.OldestUnacked()}
		}
		return nil
	})
	return oldest
}
