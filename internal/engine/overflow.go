package engine

import (
	"fmt"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/transport/congestion"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// When the socket buffer overflows, the device tells its peers as a congested or lossy path would:
//   - With fast recovery, those whose packets got through get CNPs, and make room for the rest.
//   - A NIC has no send window, so it loses the end of its burst, and nothing follows to show the gap.
//     Once the socket is empty, each foreign peer that has not been heard since gets a sequence NAK.
type overflowState struct {
	count int // of the times that it has happened
	// congested is how many more bytes count as congested.
	congested int

	// The foreign RC queue pairs that have had requests since the socket was last empty, and their Cost.
	bursting  worklist
	burstCost int
}

// watchOverflow is called for each datagram that is received.
func (r *receiverTask) watchOverflow(d *link.Datagram) {
	r.noteOverflow(d.Overflowed)
	r.overflow.congested = max(0, r.overflow.congested-len(d.Data))
}

func (r *receiverTask) noteOverflow(datagrams int) {
	if datagrams == 0 {
		return
	}
	r.turn.Count(trace.SocketOverflow, datagrams-1)
	r.turn.Note(trace.SocketOverflow, 0, 0, datagrams, "")
	if r.overflow.count == 0 {
		r.device.warn(overflowWarning(&r.device.info))
	}
	r.overflow.count++
	if r.device.config.FastRecovery {
		r.overflow.congested = r.device.info.Buffer / 2 // each peer takes the whole buffer for its own
	}
}

func overflowWarning(info *link.Info) error {
	granted := info.Buffer / 2
	wanted := max(link.DefaultBuffer, 2*granted)
	if info.Sockets == nil {
		return fmt.Errorf("the device's queue overflowed, so packets were lost; give --socket-buffer %d", wanted)
	}
	return fmt.Errorf("the socket buffer of %d KiB overflowed, so packets were lost; run `sysctl -w net.core.rmem_max=%d`, "+
		"and ask for that much with --socket-buffer or Config.SocketBuffer", granted>>10, wanted)
}

// watchBurst is called for each request that is received.
func (r *receiverTask) watchBurst(q *QP, length int) {
	if q.context.Type == qp.RC && !q.peer.IsGorxe() && r.device.info.Sockets != nil {
		q.overflowsSeen = r.overflow.count
		r.overflow.bursting.add(&q.bursting)
		r.overflow.burstCost += congestion.Cost(length)
	}
}

// endBursts is called after a pass that found the socket empty. It NAKs the bursts whose ends may have been lost.
func (r *receiverTask) endBursts() {
	o, d := &r.overflow, r.device
	r.turn.Now = d.clock.Now()
	if r.burstMayHaveOverflowed() {
		r.noteOverflow(d.info.Sockets.TakeOverflows())
	}
	o.burstCost = 0
	for q := o.bursting.take(); q != nil; q = o.bursting.take() {
		if q.overflowsSeen == o.count || q.failureIsUnreported() {
			continue
		}
		if r.batchIsFull() {
			r.flush()
		}
		q.responder.HandleOverflow(r.turn)
		r.ready.add(&q.responding)
	}
}

// burstMayHaveOverflowed reports whether enough has arrived to be worth a system call that asks about losses.
func (r *receiverTask) burstMayHaveOverflowed() bool {
	return r.overflow.burstCost >= r.device.info.Buffer/8
}
