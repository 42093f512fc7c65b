//go:build interop

package interop

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/qp"
)

var rcTransfers = []qp.Op{qp.Send, qp.SendImm, qp.Write, qp.WriteImm, qp.Read}

// everyRCOperation mixes all that RC offers, at the lengths where padding and segmentation change.
func everyRCOperation(from, to *end, mtu int) *workload {
	w := newWorkload(from, to, 400*mtu+64<<10)
	for _, length := range []int{0, 1, 2, 3, 5, mtu - 1, mtu, mtu + 1, 1025, 3 * mtu, 20*mtu + 7} {
		for _, opcode := range rcTransfers {
			w.transfer(opcode, qp.Signaled, length, 1)
		}
		w.atomics(4)
	}
	for _, opcode := range rcTransfers {
		w.transfer(opcode, qp.Signaled, 5*mtu+1, 32)
		w.transfer(opcode, 0, 2*mtu, 1)
		if opcode != qp.Read {
			w.transfer(opcode, qp.Signaled|agent.SendInline, 255, 3)
		}
	}
	for range 160 { // more than the 128 that may be outstanding
		w.transfer(qp.Read, qp.Signaled, 64, 1)
	}
	w.atomics(40)
	// The fence comes last. When rxe resends a fenced request, it waits for the READs
	// behind it too, which cannot be resent until it has gone: the QP hangs for good.
	w.fencedCopy(8 * mtu)
	return w
}

func TestRCEveryOperation(t *testing.T) {
	for _, mtu := range agent.MTUs {
		t.Run(fmt.Sprint("mtu_", mtu), func(t *testing.T) {
			everyWay(t, func(_ *testing.T, from, to *end) {
				from.join(to, qp.RC, func(attr *qp.Attr) { attr.PathMTU = mtu })
				w := everyRCOperation(from, to, mtu)
				w.run()
				w.check()
			})
		})
	}
}

// These are longer than either side's send window.
func TestRCLongMessages(t *testing.T) {
	bothWays(t, lab.IPv4, func(_ *testing.T, from, to *end) {
		const length = 2_000_003
		from.join(to, qp.RC, func(attr *qp.Attr) { attr.PathMTU = 4096 })
		w := newWorkload(from, to, 3*length+4096)
		for _, opcode := range []qp.Op{qp.Send, qp.Read, qp.WriteImm} {
			w.transfer(opcode, qp.Signaled, length, 1)
		}
		w.run()
		w.check()
	})
}

// A zero-length READ or WRITE is a keep-alive, and needs no region.
func TestRCZeroLengthNeedsNoKey(t *testing.T) {
	bothWays(t, lab.IPv4, func(t *testing.T, from, to *end) {
		from.join(to, qp.RC)
		to.receive()
		for _, opcode := range []qp.Op{qp.Read, qp.Write, qp.WriteImm} {
			from.expect(qp.Success, agent.SendWR{Opcode: opcode, Imm: 7})
		}
		require.EqualValues(t, 7, to.received().Imm)
	})
}

func TestRCWaitsForALateReceive(t *testing.T) {
	bothWays(t, lab.IPv4, func(t *testing.T, from, to *end) {
		const length = 3000 // several packets, so that rxe adds a sequence NAK to its RNR NAK
		from.join(to, qp.RC, func(attr *qp.Attr) { attr.MinRNRTimer = 20 })
		source, sink := from.region(length), to.region(length)
		from.post(source.rdma(qp.Send, sink, length))
		from.expectNothing(from.sendCQ)
		to.receive(sink.SGE(0, length))
		require.Equal(t, qp.Success, from.await(from.sendCQ, 1)[0].Status)
		require.EqualValues(t, length, to.received().Length)
		sink.want = source.want
		sink.check()
	})
}

func TestRCGivesUp(t *testing.T) {
	bothWays(t, lab.IPv4, func(_ *testing.T, from, to *end) {
		from.join(to, qp.RC, func(attr *qp.Attr) { attr.RNRRetry = 2 })
		from.expect(qp.RNRRetryExceeded, agent.SendWR{Opcode: qp.Send})

		from.join(to, qp.RC, func(attr *qp.Attr) { attr.Timeout, attr.RetryCount = 10, 2 })
		to.ok(to.DestroyQP(to.qp.Handle))
		from.expect(qp.RetryExceeded, agent.SendWR{Opcode: qp.Write})
	})
}

func TestRCFaultsReachTheRequester(t *testing.T) {
	bothWays(t, lab.IPv4, func(t *testing.T, from, to *end) {
		local, remote := from.region(4096), to.region(4096)
		closed := to.regionOf(agent.MRSpec{Length: 4096, Access: qp.LocalWrite})
		refused := func(status qp.Status, wr agent.SendWR, adjust ...func(*qp.Attr)) {
			t.Helper()
			from.join(to, qp.RC, adjust...)
			from.expect(status, wr)
			from.expect(qp.Flushed, local.rdma(qp.Write, remote, 8))
			lab.Eventually(t, "the responder to enter ERR", func() bool { return to.state() == qp.Error })
		}
		for _, opcode := range []qp.Op{qp.Write, qp.Read, qp.FetchAdd} {
			good := local.rdma(opcode, remote, 8)
			badKey, beyond := good, good
			badKey.RKey ^= 1
			beyond.RemoteAddr += 4096
			refused(qp.RemoteAccessError, badKey)
			refused(qp.RemoteAccessError, beyond)
			refused(qp.RemoteAccessError, local.rdma(opcode, closed, 8))
			refused(qp.RemoteInvalidRequest, good, func(attr *qp.Attr) { attr.Access = 0 })
		}
		local.check()
		remote.check()
		closed.check()

		// rxe calls a SEND that overflows its buffer an operational error; gorxe, an invalid request.
		from.join(to, qp.RC)
		to.receive(remote.SGE(0, 10))
		status := qp.RemoteInvalidRequest
		if to.device == nil {
			status = qp.RemoteOperationError
		}
		from.expect(status, local.rdma(qp.Send, remote, 11))
	})
}

func TestRCSolicitedOnlyNotification(t *testing.T) {
	bothWays(t, lab.IPv4, func(t *testing.T, from, to *end) {
		from.join(to, qp.RC)
		to.ok(to.ReqNotifyCQ(to.recvCQ, true))
		for _, flags := range []qp.SendFlags{0, qp.Solicited} {
			to.receive()
			from.expect(qp.Success, agent.SendWR{Opcode: qp.Send, Flags: flags})
			to.received()
			notified, err := to.GetCQEvent(to.recvCQ, 5*endQuiet)
			to.ok(err)
			require.Equal(t, flags != 0, notified)
		}
	})
}

func TestSRQServesSeveralQPs(t *testing.T) {
	bothWays(t, lab.IPv4, func(t *testing.T, from, to *end) {
		const messages, length = 6, 2500
		srq, err := to.CreateSRQ(to.pd, agent.SRQAttr{MaxWR: 2, MaxSGE: 1})
		to.ok(err)
		to.ok(to.ModifySRQ(srq, agent.SRQAttr{MaxWR: messages}, agent.SRQMaxWR))
		source, sink := from.region(messages*length), to.region(messages*length)
		for i := range messages {
			to.ok(to.PostSRQRecv(srq, []agent.RecvWR{{ID: uint64(i), SGEs: sink.sges(i*length, length)}}))
		}
		to.ok(to.ModifySRQ(srq, agent.SRQAttr{Limit: 2}, agent.SRQLimit))
		var senders, receivers [3]*end
		for i := range senders {
			senders[i], receivers[i] = from.withQP(qp.RC, 0), to.withQP(qp.RC, srq)
			senders[i].start(to.addr, receivers[i].qp.QPN)
			receivers[i].start(from.addr, senders[i].qp.QPN)
		}
		for i := range messages {
			senders[i%3].expect(qp.Success, agent.SendWR{Opcode: qp.Send, SGEs: source.sges(i*length, length)})
			got := to.received()
			require.EqualValues(t, i, got.ID)
			require.Equal(t, receivers[i%3].qp.QPN, got.QPN)
		}
		sink.want = source.want
		sink.check()
		to.awaitEvent(agent.Event{Kind: qp.EventSRQLimit, SRQ: srq})
	})
}
