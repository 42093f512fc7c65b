package cases

import (
	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/packet"
)

func responderSequenceCases() []goCase {
	const nearlyHalf = 1<<23 - 16
	return []goCase{
		{"responder/ack/not-requested", "A message without AckReq is carried out, and a later ACK covers it.", fromAcknowledge, func(t *tester.T) {
			q := t.Connect(packet.RC)
			m := q.Request(tester.Write(16))
			m.First().AckReq = false
			q.Inject(m.Packets...)
			q.ExpectMemory(m, q.Do(tester.Write(16)))
		}},
		{"responder/msn/counts-messages", "The MSN rises by one for each message, not for each packet.", fromExecute, func(t *tester.T) {
			q := t.Connect(packet.RC)
			expectMSNSteps(q, tester.Write(16), tester.Write(q.ThreePackets()), tester.Write(16))
		}},
		{"responder/msn/mid-message", "An ACK in the middle of a message does not count that message.", fromExecute, func(t *tester.T) {
			q := t.Connect(packet.RC)
			before := q.Exchange(q.Request(tester.Write(16))).AETH.MSN
			m := q.Request(tester.Write(q.ThreePackets()))
			m.First().AckReq = true
			q.Inject(m.First())
			during := q.Expect(ack(q, m.First())).AETH.MSN
			q.Inject(m.Packets[1:]...)
			q.Expect(m.Responses...)
			tester.Equal(t, "MSN", before, during)
		}},
		{"responder/msn/read", "A READ counts as one message by its last response.", "rxe_resp.c execute, quoting C9-148; qib_rc.c qib_rc_rcv", func(t *tester.T) {
			q := t.Connect(packet.RC)
			expectMSNSteps(q, tester.Read(q.ThreePackets()), tester.Write(16))
		}},
		{"responder/msn/atomic", "An atomic counts as one message.", fromAtomic, func(t *tester.T) {
			expectMSNSteps(t.Connect(packet.RC), tester.FetchAdd(1), tester.Write(16))
		}},
		{"responder/msn/duplicate", "A duplicate does not raise the MSN.", fromDuplicate, func(t *tester.T) {
			q := t.Connect(packet.RC)
			m := q.Request(tester.Write(16))
			msn := q.Exchange(m).AETH.MSN
			q.Exchange(m)
			tester.Equal(t, "MSN", msn.Next(), q.Exchange(q.Request(tester.Write(16))).AETH.MSN)
		}},

		{"responder/gap/second", "Once a gap is filled, the next gap draws a NAK of its own.", fromPSN, func(t *tester.T) {
			q := t.Connect(packet.RC)
			for range 2 {
				lost, late := q.Request(tester.Write(8)), q.Request(tester.Write(8))
				expectGap(q, lost.First(), late.First())
				q.Exchange(lost)
				q.Exchange(late)
			}
		}},

		{"responder/duplicate/older", "The ACK of an older duplicate names it or a later packet that was carried out.", fromDuplicate, func(t *tester.T) {
			q := t.Connect(packet.RC)
			older, newer := q.Do(tester.Write(16)), q.Do(tester.Write(16))
			q.Inject(older.Packets...)
			if q.ExpectOneOf(older.Responses[0], newer.Responses[0]).PSN == older.First().PSN {
				t.Saw("the ACK has the duplicate's PSN")
			} else {
				t.Saw("the ACK has the latest PSN")
			}
		}},
		{"responder/duplicate/send", "A duplicate SEND takes no second receive.", fromDuplicate, func(t *tester.T) {
			q := t.Connect(packet.RC)
			m := q.Deliver(tester.Send(16))
			q.PostRecv(32)
			q.Exchange(m)
			q.ExpectReceive(q.Do(tester.Send(32)))
		}},
		{"responder/duplicate/far-behind", "A PSN less than half the number space behind is a duplicate, not a gap.", fromPSN, func(t *tester.T) {
			q := t.Connect(packet.RC)
			expectDropped(q, func(p *packet.Packet) {
				q.Inject(tester.Altered(p, func(p *packet.Packet) { p.PSN = p.PSN.Add(-nearlyHalf) }))
			})
		}},

		{"responder/wrap/read", "The PSNs of READ responses wrap, and a duplicate of that READ is still known.", fromReadReply, func(t *tester.T) {
			q := t.Connect(packet.RC, tester.FirstPSN(packet.MaxPSN))
			q.Exchange(q.Do(tester.Read(q.ThreePackets())))
			q.Do(tester.Write(16))
		}},
		{"responder/wrap/duplicate", "PSN 0xffffff is behind 0.", fromPSN, func(t *tester.T) {
			q := t.Connect(packet.RC, tester.FirstPSN(packet.MaxPSN))
			q.Exchange(q.Do(tester.Write(16)))
			q.Do(tester.Write(16))
		}},

		{"responder/rnr/nak", "A SEND that finds no receive draws an RNR NAK with its PSN and the QP's timer code.", fromResource, func(t *tester.T) {
			t.NeedOperation(packet.OpSend)
			for _, code := range []packet.RNRTimer{0, 1, 31} {
				q := t.Connect(packet.RC, tester.NoReceives, tester.RNRTimer(code))
				expectRNR(q, q.Request(tester.Send(16)).First())
				q.Release()
			}
		}},
		{"responder/rnr/recovers", "After any number of RNR NAKs, the same SEND is accepted once there is a receive.", fromResource, func(t *tester.T) {
			t.NeedOperation(packet.OpSend)
			q := t.Connect(packet.RC, tester.NoReceives)
			m := q.Request(tester.Send(16))
			for range 9 {
				expectRNR(q, m.First())
			}
			q.PostRecv(16)
			q.Exchange(m)
			t.Aside(func() { q.ExpectReceive(m) })
		}},
		{"responder/rnr/write-immediate", "A WRITE with immediate data needs its receive only at its last packet, and resumes there.", fromResource, func(t *tester.T) {
			t.NeedOperation(packet.OpSend)
			q := t.Connect(packet.RC, tester.NoReceives)
			m := q.Request(tester.Write(q.ThreePackets()).WithImm())
			q.Inject(m.Packets[:2]...)
			expectRNR(q, m.Last())
			q.PostRecv(0)
			q.Inject(m.Last())
			q.Expect(m.Responses...)
			t.Aside(func() { q.ExpectReceive(m) })
			q.AlsoExpectMemory(m)
		}},
		{"responder/rnr/then-silence", "The packets behind one that drew an RNR NAK draw no sequence NAK, which would ask for a resend at once.", "qib_rc.c qib_rc_rcv_error", func(t *tester.T) {
			t.NeedOperation(packet.OpSend)
			q := t.Connect(packet.RC, tester.NoReceives)
			m := q.Request(tester.Send(q.ThreePackets()))
			expectRNR(q, m.First())
			q.Inject(m.Packets[1:]...)
			q.ExpectSilence()
			expectRNR(q, m.First()) // a NAK that is merely slow comes before this one
		}},
	}
}

// ack returns the device's ACK of p.
func ack(q *tester.QP, p *packet.Packet) *packet.Packet {
	return q.Acknowledge(q.TesterQPN, p.PSN, packet.Ack)
}

// expectGap sends late without lost, which is due first.
func expectGap(q *tester.QP, lost, late *packet.Packet) {
	q.Inject(late)
	q.ExpectNAK(lost.PSN, packet.NAKSequence)
}

func expectRNR(q *tester.QP, p *packet.Packet) {
	q.Inject(p)
	q.ExpectNAK(p.PSN, packet.RNRNAK(q.Attr.MinRNRTimer))
}

// expectMSNSteps expects each piece of work to raise the MSN by one.
func expectMSNSteps(q *tester.QP, work ...tester.Work) {
	msn := q.Exchange(q.Request(tester.Write(8))).AETH.MSN
	for _, w := range work {
		msn = msn.Next()
		tester.Equal(q.T, "MSN", msn, q.Exchange(q.Request(w)).AETH.MSN)
	}
}
