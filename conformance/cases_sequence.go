package conformance

import (
	"github.com/gorxe/gorxe/packet"
)

func responderSequenceCases() []Case {
	const nearlyHalf = 1<<23 - 16
	return []Case{
		{"responder/ack/not-requested", "A message without AckReq is carried out, and a later ACK covers it.", fromAcknowledge, func(t *T) {
			q := t.Connect(packet.RC)
			m := q.Request(Write(16))
			m.first().AckReq = false
			q.Inject(m.Packets...)
			q.ExpectMemory(m, q.do(Write(16)))
		}},
		{"responder/msn/counts-messages", "The MSN rises by one for each message, not for each packet.", fromExecute, func(t *T) {
			q := t.Connect(packet.RC)
			q.expectMSNSteps(Write(16), Write(q.threePackets()), Write(16))
		}},
		{"responder/msn/mid-message", "An ACK in the middle of a message does not count that message.", fromExecute, func(t *T) {
			q := t.Connect(packet.RC)
			before := q.exchange(q.Request(Write(16))).AETH.MSN
			m := q.Request(Write(q.threePackets()))
			m.first().AckReq = true
			q.Inject(m.first())
			during := q.Expect(q.ack(m.first())).AETH.MSN
			q.Inject(m.Packets[1:]...)
			q.Expect(m.Responses...)
			equal(t, "MSN", before, during)
		}},
		{"responder/msn/read", "A READ counts as one message by its last response.", "rxe_resp.c execute, quoting C9-148; qib_rc.c qib_rc_rcv", func(t *T) {
			q := t.Connect(packet.RC)
			q.expectMSNSteps(Read(q.threePackets()), Write(16))
		}},
		{"responder/msn/atomic", "An atomic counts as one message.", fromAtomic, func(t *T) {
			t.Connect(packet.RC).expectMSNSteps(FetchAdd(1), Write(16))
		}},
		{"responder/msn/duplicate", "A duplicate does not raise the MSN.", fromDuplicate, func(t *T) {
			q := t.Connect(packet.RC)
			m := q.Request(Write(16))
			msn := q.exchange(m).AETH.MSN
			q.exchange(m)
			equal(t, "MSN", msn.Next(), q.exchange(q.Request(Write(16))).AETH.MSN)
		}},

		{"responder/gap/second", "Once a gap is filled, the next gap draws a NAK of its own.", fromPSN, func(t *T) {
			q := t.Connect(packet.RC)
			for range 2 {
				lost, late := q.Request(Write(8)), q.Request(Write(8))
				q.expectGap(lost.first(), late.first())
				q.exchange(lost)
				q.exchange(late)
			}
		}},

		{"responder/duplicate/older", "The ACK of an older duplicate names it or a later packet that was carried out.", fromDuplicate, func(t *T) {
			q := t.Connect(packet.RC)
			older, newer := q.do(Write(16)), q.do(Write(16))
			q.Inject(older.Packets...)
			if q.expect(older.Responses[0], newer.Responses[0]).PSN == older.first().PSN {
				t.Saw("the ACK has the duplicate's PSN")
			} else {
				t.Saw("the ACK has the latest PSN")
			}
		}},
		{"responder/duplicate/send", "A duplicate SEND takes no second receive.", fromDuplicate, func(t *T) {
			q := t.Connect(packet.RC)
			m := q.deliver(Send(16))
			q.PostRecv(32)
			q.exchange(m)
			q.ExpectReceive(q.do(Send(32)))
		}},
		{"responder/duplicate/far-behind", "A PSN less than half the number space behind is a duplicate, not a gap.", fromPSN, func(t *T) {
			q := t.Connect(packet.RC)
			q.expectDropped(func(p *packet.Packet) {
				q.Inject(altered(p, func(p *packet.Packet) { p.PSN = p.PSN.Add(-nearlyHalf) }))
			})
		}},

		{"responder/wrap/read", "The PSNs of READ responses wrap, and a duplicate of that READ is still known.", fromReadReply, func(t *T) {
			q := t.Connect(packet.RC, FirstPSN(packet.MaxPSN))
			q.exchange(q.do(Read(q.threePackets())))
			q.do(Write(16))
		}},
		{"responder/wrap/duplicate", "PSN 0xffffff is behind 0.", fromPSN, func(t *T) {
			q := t.Connect(packet.RC, FirstPSN(packet.MaxPSN))
			q.exchange(q.do(Write(16)))
			q.do(Write(16))
		}},

		{"responder/rnr/nak", "A SEND that finds no receive draws an RNR NAK with its PSN and the QP's timer code.", fromResource, func(t *T) {
			t.needOperation(packet.OpSend)
			for _, code := range []packet.RNRTimer{0, 1, 31} {
				q := t.Connect(packet.RC, noReceives, rnrTimer(code))
				q.expectRNR(q.Request(Send(16)).first())
				q.release()
			}
		}},
		{"responder/rnr/recovers", "After any number of RNR NAKs, the same SEND is accepted once there is a receive.", fromResource, func(t *T) {
			t.needOperation(packet.OpSend)
			q := t.Connect(packet.RC, noReceives)
			m := q.Request(Send(16))
			for range 9 {
				q.expectRNR(m.first())
			}
			q.PostRecv(16)
			q.exchange(m)
			t.aside(func() { q.ExpectReceive(m) })
		}},
		{"responder/rnr/write-immediate", "A WRITE with immediate data needs its receive only at its last packet, and resumes there.", fromResource, func(t *T) {
			t.needOperation(packet.OpSend)
			q := t.Connect(packet.RC, noReceives)
			m := q.Request(Write(q.threePackets()).withImm())
			q.Inject(m.Packets[:2]...)
			q.expectRNR(m.last())
			q.PostRecv(0)
			q.Inject(m.last())
			q.Expect(m.Responses...)
			t.aside(func() { q.ExpectReceive(m) })
			q.alsoExpectMemory(m)
		}},
		{"responder/rnr/then-silence", "The packets behind one that drew an RNR NAK draw no sequence NAK, which would ask for a resend at once.", "qib_rc.c qib_rc_rcv_error", func(t *T) {
			t.needOperation(packet.OpSend)
			q := t.Connect(packet.RC, noReceives)
			m := q.Request(Send(q.threePackets()))
			q.expectRNR(m.first())
			q.Inject(m.Packets[1:]...)
			q.ExpectSilence()
			q.expectRNR(m.first()) // a NAK that is merely slow comes before this one
		}},
	}
}

// ack returns the device's ACK of p.
func (q *QP) ack(p *packet.Packet) *packet.Packet { return q.acknowledge(q.tester, p.PSN, packet.Ack) }

// expectGap sends late without lost, which is due first.
func (q *QP) expectGap(lost, late *packet.Packet) {
	q.Inject(late)
	q.ExpectNAK(lost.PSN, packet.NAKSequence)
}

func (q *QP) expectRNR(p *packet.Packet) {
	q.Inject(p)
	q.ExpectNAK(p.PSN, packet.RNRNAK(q.attr.MinRNRTimer))
}

// expectMSNSteps expects each piece of work to raise the MSN by one.
func (q *QP) expectMSNSteps(work ...Work) {
	msn := q.exchange(q.Request(Write(8))).AETH.MSN
	for _, w := range work {
		msn = msn.Next()
		equal(q.t, "MSN", msn, q.exchange(q.Request(w)).AETH.MSN)
	}
}
