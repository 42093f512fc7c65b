package conformance

import (
	"fmt"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

func responderReadCases() []Case {
	return []Case{
		{"responder/read/padding", "A response is padded to a multiple of four bytes, and its pad count says by how much.", fromReadReply, func(t *T) {
			q := t.Connect(packet.RC)
			for i, length := range q.unevenLengths()[:4] {
				q.exchange(q.requestAt(Read(length), wordLen+i))
			}
		}},
		{"responder/read/empty", "An empty READ gets an empty response and takes one PSN, whatever its key.", fromZeroLength, func(t *T) {
			q := t.Connect(packet.RC, Destructive())
			m := q.Request(Read(0))
			m.first().RETH = packet.RETH{}
			q.exchange(m)
			q.do(Write(16))
		}},
		{"responder/read/after-write", "A READ sees the WRITE just before it.", fromExecute, func(t *T) {
			q := t.Connect(packet.RC)
			write := q.Request(Write(32))
			read := q.requestAt(Read(32), write.offset)
			q.Inject(write.first(), read.first())
			q.Expect(read.Responses...)
		}},
		{"responder/read/duplicate-keeps-place", "Answering a duplicate READ does not move the expected PSN back.", fromDuplicate, func(t *T) {
			q := t.Connect(packet.RC)
			read, write := q.do(Read(16)), q.do(Write(16))
			q.exchange(read)
			q.alsoExpectMemory(write, q.do(Write(16)))
		}},
		{"responder/read/duplicate-deregistered", "A late duplicate of a READ whose region has since been deregistered is dropped, and the connection lives on.", "qib_rc.c qib_rc_rcv_error", func(t *T) {
			t.needHost()
			q := t.Connect(packet.RC)
			read := q.do(Read(16))
			t.must(t.verbs().DeregMR(q.region.Handle))
			t.event("region deregistered")
			q.Inject(read.Packets...)
			q.ExpectSilence()
			q.deliver(Send(16))
		}},
		{"responder/read/resumed", "A READ that is asked for again from its middle is answered from there.", fromDuplicate, func(t *T) {
			q := t.Connect(packet.RC)
			rest := q.resume(q.do(Read(4*q.MTU())), 2)
			q.Inject(rest.Packets...)
			q.expect(rest.Responses[0], altered(rest.Responses[0], func(p *packet.Packet) { p.Opcode = packet.RCReadResponseMiddle }))
			q.Expect(rest.Responses[1])
		}},
		{"responder/read/resumed-starts-afresh", "The answer to a resumed READ is a whole message: it starts with a First or an Only.", "qib_rc.c qib_make_rc_ack", func(t *T) {
			q := t.Connect(packet.RC)
			read := q.do(Read(4 * q.MTU()))
			q.exchange(q.resume(read, 1))
			q.exchange(q.resume(read, 3))
		}},
		{"responder/read/depth", "As many READs as the depth may be sent at once; they are answered in order, and each can be asked for again.", fromDuplicate, func(t *T) {
			const depth = 4
			q := t.Connect(packet.RC, Depth(depth))
			var requests, responses []*packet.Packet
			for range depth {
				m := q.Request(Read(q.MTU() + 8))
				requests, responses = append(requests, m.Packets...), append(responses, m.Responses...)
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
func readsBeyondDepth(t *T) {
	const count, length = 20, 512 << 10
	t.needHost()
	q := t.Connect(packet.RC, MTU(t.tester.maxMTU), func(s *setup) { s.regionLen = length })
	var burst []*packet.Packet
	for range count {
		burst = append(burst, q.requestAt(Read(length), 0).first())
	}
	q.Inject(burst...)
	const expected = "an invalid-request NAK"
	last := q.nextRequest.Add(-1)
	switch got := t.take(t.patience(), func(f *frame) bool { return f.isNAK() || f.PSN == last }); {
	case got != nil && got.isNAK():
		equal(t, "NAK", packet.NAKInvalidRequest, got.AETH.Syndrome)
	case got != nil:
		t.Fail(expected, fmt.Sprintf("answers to all %d READs at a depth of 1", count))
	default:
		t.overtake() // to hear of any loss
		if t.lost() == 0 || q.state() != Error {
			t.Fail(expected, "no NAK within "+t.patience().String())
		}
		t.Saw("the QP failed, but the tester had no room for its NAK")
	}
}

func responderAtomicCases() []Case {
	const big = 0x0123456789abcdef
	const fromFLUSH = "rxe_resp.c process_flush, quoting oA19-14 and oA19-15"
	return []Case{
		{"responder/atomic/fetch-add", "A fetch-and-add returns the old value, big-endian, and stores the sum.", fromAtomic, func(t *T) {
			q := t.Connect(packet.RC)
			q.do(FetchAdd(big))
			q.do(FetchAdd(1))
			q.alsoExpectMemory(q.do(FetchAdd(0)))
		}},
		{"responder/atomic/carry", "The sum carries through all 64 bits, and wraps.", fromAtomic, func(t *T) {
			q := t.Connect(packet.RC)
			for _, add := range []uint64{1<<32 - 1, 1, ^uint64(0) - 1<<32, 3, 0} {
				q.do(FetchAdd(add))
			}
		}},
		{"responder/atomic/swap", "A compare-and-swap that matches stores the new value and returns the old.", fromAtomic, func(t *T) {
			q := t.Connect(packet.RC)
			q.do(CompareSwap(0, big))
			q.do(CompareSwap(big, 7))
			q.alsoExpectMemory(q.do(CompareSwap(7, 0)))
		}},
		{"responder/atomic/mismatch", "A compare-and-swap that differs in any bit stores nothing, and returns what it found.", fromAtomic, func(t *T) {
			q := t.Connect(packet.RC)
			for _, compare := range []uint64{0, big ^ 1, big ^ 1<<63, 0} {
				q.do(CompareSwap(compare, big+compare))
			}
		}},
		{"responder/atomic/in-memory", "An atomic acts on the word at its address, in one byte order or the other.", "rxe_mr.c rxe_mr_do_atomic_op", func(t *T) {
			q := t.Connect(packet.RC)
			t.needOperation(packet.OpRead)
			q.do(FetchAdd(big))
			if held := q.readRegion(); held != nil {
				t.expectWord("word in memory", big, held[:wordLen])
			}
		}},
		{"responder/atomic/duplicate-swap", "A duplicate compare-and-swap gets the saved answer, not the value that it stored.", fromDuplicate, func(t *T) {
			q := t.Connect(packet.RC)
			q.exchange(q.do(CompareSwap(0, big)))
		}},
		{"responder/atomic/duplicate-older", "As many answers are saved as the depth, and later WRITEs do not displace them.", fromDuplicate, func(t *T) {
			q := t.Connect(packet.RC, Depth(2))
			older, newer := q.do(FetchAdd(5)), q.do(FetchAdd(6))
			q.do(Write(16))
			q.do(Write(16))
			q.exchange(older)
			q.exchange(newer)
			q.do(FetchAdd(0))
		}},
		{"responder/atomic/misaligned", "An atomic at an address that is no multiple of 8 draws an invalid-request NAK.", "rxe_resp.c rxe_receiver", func(t *T) {
			q := t.Connect(packet.RC, Destructive())
			q.expectRefusal(packet.NAKInvalidRequest, q.requestAt(FetchAdd(1), 4).first())
			q.alsoExpectMemory()
		}},
		{"responder/atomic/write", "An ATOMIC WRITE stores its 8 bytes, and is answered by an empty READ response.", "rxe_resp.c atomic_write_reply and acknowledge", func(t *T) {
			q := t.Connect(packet.RC, Destructive())
			m := q.Request(Work{Op: packet.OpAtomicWrite, Length: wordLen})
			q.Inject(m.Packets...)
			// A device that does not know an opcode may refuse it in any way, or drop it.
			if got := t.peek(t.patience(), newerThan(q.settled)); got == nil || got.isNAK() {
				t.Skip("the device has no ATOMIC_WRITE: it is dropped or refused")
			}
			q.Expect(m.Responses...)
			q.ExpectMemory(m)
		}},
		{"responder/flush/answered", "A FLUSH is answered by an empty READ response.", fromFLUSH, func(t *T) { flush(t) }},
		{"responder/flush/duplicate", "A duplicate FLUSH is answered again.", fromFLUSH, func(t *T) {
			q, m := flush(t)
			q.exchange(m)
		}},
	}
}

func flush(t *T) (*QP, *Message) {
	const access = qp.LocalWrite | qp.RemoteWrite | qp.FlushGlobal
	v := t.verbs()
	_, err := v.RegMR(t.pd, agent.MRSpec{Length: wordLen, Access: access})
	t.skipUnless(err, "FLUSH")
	q := t.Connect(packet.RC, qpAccess(access), regionAccess(access))
	q.do(Write(32))
	m := q.requestAt(Work{Op: packet.OpFlush, Length: 32}, wordLen)
	q.Inject(m.Packets...)
	if q.expect(m.Responses[0], q.acknowledge(q.tester, m.first().PSN, packet.NAKInvalidRequest)).isNAK() {
		t.Skip("the device has no FLUSH")
	}
	return q, m
}
