package cases

import (
	"fmt"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

func responderReadCases() []goCase {
	return []goCase{
		{"responder/read/padding", "A response is padded to a multiple of four bytes, and its pad count says by how much.", fromReadReply, func(t *tester.T) {
			q := t.Connect(packet.RC)
			for i, length := range unevenLengths(q)[:4] {
				q.Exchange(q.RequestAt(tester.Read(length), tester.WordLen+i))
			}
		}},
		{"responder/read/empty", "An empty READ gets an empty response and takes one PSN, whatever its key.", fromZeroLength, func(t *tester.T) {
			q := t.Connect(packet.RC, tester.Destructive())
			m := q.Request(tester.Read(0))
			m.First().RETH = packet.RETH{}
			q.Exchange(m)
			q.Do(tester.Write(16))
		}},
		{"responder/read/after-write", "A READ sees the WRITE just before it.", fromExecute, func(t *tester.T) {
			q := t.Connect(packet.RC)
			write := q.Request(tester.Write(32))
			read := q.RequestAt(tester.Read(32), write.Offset)
			q.Inject(write.First(), read.First())
			q.Expect(read.Responses...)
		}},
		{"responder/read/duplicate-keeps-place", "Answering a duplicate READ does not move the expected PSN back.", fromDuplicate, func(t *tester.T) {
			q := t.Connect(packet.RC)
			read, write := q.Do(tester.Read(16)), q.Do(tester.Write(16))
			q.Exchange(read)
			q.AlsoExpectMemory(write, q.Do(tester.Write(16)))
		}},
		{"responder/read/duplicate-deregistered", "A late duplicate of a READ whose region has since been deregistered is dropped, and the connection lives on.", "qib_rc.c qib_rc_rcv_error", func(t *tester.T) {
			t.NeedHost()
			q := t.Connect(packet.RC)
			read := q.Do(tester.Read(16))
			t.Must(t.Verbs().DeregMR(q.Region.Handle))
			t.Event("region deregistered")
			q.Inject(read.Packets...)
			q.ExpectSilence()
			q.Deliver(tester.Send(16))
		}},
		{"responder/read/resumed", "A READ that is asked for again from its middle is answered from there.", fromDuplicate, func(t *tester.T) {
			q := t.Connect(packet.RC)
			q.AskAgain(q.Do(tester.Read(4*q.MTU())), 2)
		}},
		{"responder/read/resumed-starts-afresh", "The answer to a resumed READ is a whole message: it starts with a First or an Only.", "qib_rc.c qib_make_rc_ack", func(t *tester.T) {
			q := t.Connect(packet.RC)
			read := q.Do(tester.Read(4 * q.MTU()))
			q.Exchange(q.Resume(read, 1))
			q.Exchange(q.Resume(read, 3))
		}},
		{"responder/read/duplicate-after-resume", "A late duplicate of a READ that has since been resumed is answered or dropped, and the connection lives on.", "rxe_resp.c duplicate_request", func(t *tester.T) {
			q := t.Connect(packet.RC)
			read := q.Do(tester.Read(2 * q.MTU()))
			q.AskAgain(read, 1)
			next := q.Request(tester.Write(16))
			q.Inject(read.First(), next.First())
			if got := t.Peek(q.Patience(), tester.NewerThan(q.Settled)); got != nil && !got.IsAck() {
				q.Expect(read.Responses...)
			} else {
				t.Saw("it is dropped")
			}
			q.Expect(next.Responses...)
		}},
		{"responder/read/depth", "As many READs as the depth may be sent at once; they are answered in order, and each can be asked for again.", fromDuplicate, func(t *tester.T) {
			const depth = 4
			q := t.Connect(packet.RC, tester.Depth(depth))
			var requests, responses []*packet.Packet
			for range depth {
				m := q.Request(tester.Read(q.MTU() + 8))
				requests = append(requests, m.Packets...)
				responses = append(responses, m.Responses...)
			}
			for range 2 {
				q.Inject(requests...)
				q.Expect(responses...)
			}
		}},
		{"responder/read/beyond-depth", "A READ that arrives while too many are still unanswered draws an invalid-request NAK.", "qib_rc.c qib_rc_rcv", readsBeyondDepth},
	}
}

// readsBeyondDepth sends READs so long that the device cannot answer them as fast
// as they come, and more of them than a device that rounds its depth up has room for.
func readsBeyondDepth(t *tester.T) {
	const count, length = 20, 512 << 10
	t.NeedHost()
	q := t.Connect(packet.RC, tester.MTU(t.MaxMTU), func(s *tester.Setup) { s.RegionLen = length })
	var burst []*packet.Packet
	for range count {
		burst = append(burst, q.RequestAt(tester.Read(length), 0).First())
	}
	q.Inject(burst...)
	const expected = "an invalid-request NAK"
	last := q.NextRequest.Add(-1)
	switch got := t.Take(t.Patience(), func(f *tester.Frame) bool { return f.IsNAK() || f.PSN == last }); {
	case got != nil && got.IsNAK():
		tester.Equal(t, "NAK", packet.NAKInvalidRequest, got.AETH.Syndrome)
	case got != nil:
		t.Fail(expected, fmt.Sprintf("answers to all %d READs at a depth of 1", count))
	default:
		t.Overtake() // to hear of any loss
		if t.Lost() == 0 || q.State() != tester.Error {
			t.Fail(expected, "no NAK within "+t.Patience().String())
		}
		t.Saw("the QP failed, but the tester had no room for its NAK")
	}
}

func responderAtomicCases() []goCase {
	const big = 0x0123456789abcdef
	const fromFLUSH = "rxe_resp.c process_flush, quoting oA19-14 and oA19-15"
	return []goCase{
		{"responder/atomic/fetch-add", "A fetch-and-add returns the old value, big-endian, and stores the sum.", fromAtomic, func(t *tester.T) {
			q := t.Connect(packet.RC)
			q.Do(tester.FetchAdd(big))
			q.Do(tester.FetchAdd(1))
			q.AlsoExpectMemory(q.Do(tester.FetchAdd(0)))
		}},
		{"responder/atomic/carry", "The sum carries through all 64 bits, and wraps.", fromAtomic, func(t *tester.T) {
			q := t.Connect(packet.RC)
			for _, add := range []uint64{1<<32 - 1, 1, ^uint64(0) - 1<<32, 3, 0} {
				q.Do(tester.FetchAdd(add))
			}
		}},
		{"responder/atomic/swap", "A compare-and-swap that matches stores the new value and returns the old.", fromAtomic, func(t *tester.T) {
			q := t.Connect(packet.RC)
			q.Do(tester.CompareSwap(0, big))
			q.Do(tester.CompareSwap(big, 7))
			q.AlsoExpectMemory(q.Do(tester.CompareSwap(7, 0)))
		}},
		{"responder/atomic/mismatch", "A compare-and-swap that differs in any bit stores nothing, and returns what it found.", fromAtomic, func(t *tester.T) {
			q := t.Connect(packet.RC)
			for _, compare := range []uint64{0, big ^ 1, big ^ 1<<63, 0} {
				q.Do(tester.CompareSwap(compare, big+compare))
			}
		}},
		{"responder/atomic/in-memory", "An atomic acts on the word at its address, in one byte order or the other.", "rxe_mr.c rxe_mr_do_atomic_op", func(t *tester.T) {
			q := t.Connect(packet.RC)
			t.NeedOperation(packet.OpRead)
			q.Do(tester.FetchAdd(big))
			if held := q.ReadRegion(); held != nil {
				t.ExpectWord("word in memory", big, held[:tester.WordLen])
			}
		}},
		{"responder/atomic/duplicate-swap", "A duplicate compare-and-swap gets the saved answer, not the value that it stored.", fromDuplicate, func(t *tester.T) {
			q := t.Connect(packet.RC)
			q.Exchange(q.Do(tester.CompareSwap(0, big)))
		}},
		{"responder/atomic/duplicate-older", "As many answers are saved as the depth, and later WRITEs do not displace them.", fromDuplicate, func(t *tester.T) {
			q := t.Connect(packet.RC, tester.Depth(2))
			older, newer := q.Do(tester.FetchAdd(5)), q.Do(tester.FetchAdd(6))
			q.Do(tester.Write(16))
			q.Do(tester.Write(16))
			q.Exchange(older)
			q.Exchange(newer)
			q.Do(tester.FetchAdd(0))
		}},
		{"responder/atomic/misaligned", "An atomic at an address that is no multiple of 8 draws an invalid-request NAK.", "rxe_resp.c rxe_receiver", func(t *tester.T) {
			q := t.Connect(packet.RC, tester.Destructive())
			q.ExpectRefusal(packet.NAKInvalidRequest, q.RequestAt(tester.FetchAdd(1), 4).First())
			q.AlsoExpectMemory()
		}},
		{"responder/atomic/write", "An ATOMIC WRITE stores its 8 bytes, and is answered by an empty READ response.", "rxe_resp.c atomic_write_reply and acknowledge", func(t *tester.T) {
			q := t.Connect(packet.RC, tester.Destructive())
			m := q.Request(tester.Work{Op: packet.OpAtomicWrite, Length: tester.WordLen})
			q.Inject(m.Packets...)
			// A device that does not know an opcode may refuse it in any way, or drop it.
			if got := t.Peek(t.Patience(), tester.NewerThan(q.Settled)); got == nil || got.IsNAK() {
				t.Skip("the device has no ATOMIC_WRITE: it is dropped or refused")
			}
			q.Expect(m.Responses...)
			q.ExpectMemory(m)
		}},
		{"responder/flush/answered", "A FLUSH is answered by an empty READ response.", fromFLUSH, func(t *tester.T) { flush(t) }},
		{"responder/flush/duplicate", "A duplicate FLUSH is answered again.", fromFLUSH, func(t *tester.T) {
			q, m := flush(t)
			q.Exchange(m)
		}},
	}
}

func flush(t *tester.T) (*tester.QP, *tester.Message) {
	const access = qp.LocalWrite | qp.RemoteWrite | qp.FlushGlobal
	v := t.Verbs()
	_, err := v.RegMR(t.PD, agent.MRSpec{Length: tester.WordLen, Access: access})
	t.SkipUnless(err, "FLUSH")
	q := t.Connect(packet.RC, tester.QPAccess(access), tester.RegionAccess(access))
	q.Do(tester.Write(32))
	m := q.RequestAt(tester.Work{Op: packet.OpFlush, Length: 32}, tester.WordLen)
	q.Inject(m.Packets...)
	if q.ExpectOneOf(m.Responses[0], q.Acknowledge(q.TesterQPN, m.First().PSN, packet.NAKInvalidRequest)).IsNAK() {
		t.Skip("the device has no FLUSH")
	}
	return q, m
}
