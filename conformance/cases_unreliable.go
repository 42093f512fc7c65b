package conformance

import (
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// survives expects the QP to take a SEND into its oldest receive after a mishap,
// having delivered and answered nothing meanwhile.
func (q *QP) survives() {
	q.ExpectReceive(q.do(Send(24)))
	q.ExpectSilence()
}

func sendQueueError(transport packet.Transport) func(*T) {
	return func(t *T) {
		q := t.Connect(transport)
		q.ExpectCompletion(q.postBadKey(), LocalProtectionError, LocalOperationError, Flushed)
		q.ExpectState(SendQueueError)
		q.deliver(Send(16))
		q.moveTo(qp.RTS)
		m := q.Post(Send(16))
		got := q.next(describe(m.first()), q.settled) // with any PSN: the failed work may have taken one
		t.equalBytes("payload", m.data, got.Payload)
		q.ExpectCompletion(m)
	}
}

func ucCases() []Case {
	// loses makes a case of a three-packet SEND of which only some packets arrive.
	loses := func(arriving ...int) func(*T) {
		return func(t *T) {
			q := t.Connect(packet.UC)
			q.PostRecv(q.threePackets())
			m := q.Request(Send(q.threePackets()))
			for _, i := range arriving {
				q.Inject(m.Packets[i])
			}
			q.expectReceived(q.resynchronize())
			q.ExpectSilence()
		}
	}
	return []Case{
		{"uc/send", "UC messages are cut as RC's are, with UC opcodes, and complete without an ACK.", "rxe_req.c next_opcode_uc and update_wqe_state",
			served(packet.UC, func(q *QP) []Work {
				return []Work{Send(5), Send(q.threePackets()).withImm(), Write(8).withImm(), Write(q.threePackets())}
			})},
		{"uc/receive", "A UC responder delivers SENDs and stores WRITEs.", fromUC, func(t *T) {
			q := t.Connect(packet.UC)
			write := q.do(Write(q.threePackets()))
			q.deliver(Send(q.threePackets()))
			q.ExpectMemory(write, q.deliver(Write(5).withImm()))
		}},
		{"uc/loss/first", "A message without its first packet is dropped whole.", fromUC, loses(1, 2)},
		{"uc/loss/middle", "A message without a middle packet is dropped whole, and its receive is used again.", fromUC, loses(0, 2)},
		{"uc/loss/last", "A message without its last packet is never delivered, and its receive is used again.", fromUC, loses(0, 1)},
		{"uc/loss/write", "Nothing of a WRITE is stored past a lost packet.", fromUC, func(t *T) {
			q := t.Connect(packet.UC)
			m := q.Request(Write(q.threePackets()))
			q.Inject(m.Packets[1:]...)
			q.deliver(Send(8))
			q.ExpectMemory()
		}},
		{"uc/no-receive", "A SEND that finds no receive is dropped, with no RNR NAK.", fromUC, noReceive(packet.UC)},
		{"uc/wrong-key", "A WRITE with a wrong key is dropped without a NAK, and the QP carries on.", "rxe_resp.c rxe_receiver; qib_uc.c qib_uc_rcv", func(t *T) {
			q := t.Connect(packet.UC)
			q.PostRecv(24)
			q.Inject(altered(q.Request(Write(16)).first(), func(p *packet.Packet) { p.RETH.RKey ^= wrongKey }))
			q.survives()
			q.ExpectMemory()
		}},
		{"uc/send-error", "A send error puts a UC QP in SQE, where it still receives, and from where it can return to RTS.", fromSQE, sendQueueError(packet.UC)},
	}
}

// resynchronize sends a UC message that must be delivered. The first message after an
// unfinished one is lost with it in rxe but not in qib, so an empty WRITE goes ahead.
func (q *QP) resynchronize() *Message {
	q.do(Write(0))
	return q.do(Send(24))
}

func noReceive(transport packet.Transport) func(*T) {
	return func(t *T) {
		q := t.Connect(transport)
		q.do(Send(16))
		q.ExpectSilence()
		q.PostRecv(24)
		q.survives()
	}
}

func udCases() []Case {
	const fromUDSend = "rxe_req.c init_req_packet"
	dropped := func(change func(*packet.Packet)) func(*T) {
		return func(t *T) {
			q := t.Connect(packet.UD)
			q.PostRecv(24)
			q.Inject(altered(q.Request(Send(16)).first(), change))
			q.survives()
		}
	}
	return []Case{
		{"ud/send", "A datagram's DETH has the work request's Q_Key and the sender's QP number, and its PSN counts up.", fromUDSend,
			served(packet.UD, func(q *QP) []Work { return []Work{Send(5), Send(0), Send(q.MTU()).withImm()} })},
		{"ud/send-own-qkey", "A Q_Key with its top bit set in a work request stands for the QP's own.", "qib_ud.c, quoting 10.2.5", func(t *T) {
			q := t.Connect(packet.UD)
			q.serve(q.postAltered(Send(8), func(wr *agent.SendWR) { wr.RemoteQKey = 1 << 31 }))
		}},
		{"ud/send-too-long", "No packet is sent for a datagram longer than the port's MTU.", "rxe_req.c rxe_requester, quoting C10-93.1.1", func(t *T) {
			q := t.Connect(packet.UD)
			b := t.newBuffer(t.tester.host.ActiveMTU + 1)
			wr := agent.SendWR{ID: b.id, Opcode: qp.Send, Flags: qp.Signaled, SGEs: b.sges(), AH: q.ah, RemoteQPN: q.tester, RemoteQKey: defaultQKey}
			if err := t.verbs().PostSend(q.handle, []agent.SendWR{wr}); err != nil {
				t.Saw("the work request is refused")
			} else {
				q.expectCompleted(q.sendCQ, b.id, Success, LocalLengthError, LocalOperationError)
			}
			q.ExpectSilence()
		}},
		{"ud/receive-ip-header", "The GRH area holds the IPv6 header, or the IPv4 header in its second half.", "rxe_resp.c execute", func(t *T) {
			q := t.Connect(packet.UD)
			q.PostRecv(8)
			_, held := q.expectReceived(q.do(Send(8)))
			header, err := packet.ParseGRH(held)
			if err != nil {
				t.Fail("an IP header in the GRH area", err.Error())
			}
			equal(t, "source in the GRH area", t.route.Src, header.Src)
			equal(t, "destination in the GRH area", t.route.Dst, header.Dst)
		}},
		{"ud/any-order", "Datagrams are delivered whatever their PSNs, repeats included, and from any QP.", "rxe_resp.c check_psn", func(t *T) {
			q := t.Connect(packet.UD)
			for i, psn := range []packet.PSN{900000, 3, 3} {
				q.PostRecv(8)
				m := q.Request(Send(8))
				m.first().PSN, m.first().DETH.SourceQP = psn, 0xabcd00+packet.QPN(i)
				q.Inject(m.Packets...)
				q.ExpectReceive(m)
			}
		}},
		{"ud/other-partition", "A datagram from another partition is dropped.", fromKeys, dropped(func(p *packet.Packet) { p.PKey ^= 0x1234 })},
		{"ud/other-transport", "A UD QP drops a packet with an RC opcode.", fromStateFilter, dropped(func(p *packet.Packet) { p.Opcode = packet.RCSendOnly })},
		{"ud/no-receive", "A datagram that finds no receive is dropped.", "rxe_resp.c check_resource", noReceive(packet.UD)},
		{"ud/receive-too-short", "A datagram that does not fit its receive is not delivered, and nothing is stored beyond the buffer.", "rxe_resp.c rxe_resp_check_length", func(t *T) {
			q := t.Connect(packet.UD)
			q.PostRecv(16)
			q.do(Send(20))
			t.settle(t.quiet())
			if got := t.poll(q.recvCQ, 0); got == nil {
				t.Saw("the datagram is dropped")
			} else {
				oneOf(t, "completion status", ibv.StatusOf(got.Status), LocalLengthError, RemoteInvalidRequest)
			}
			b := q.receives[0]
			t.equalBytes("the memory after the receive buffer", b.initial[b.length:], t.read(b.MR)[b.length:])
		}},
		{"ud/send-error", "A send error puts a UD QP in SQE, where it still receives, and from where it can return to RTS.", fromSQE, sendQueueError(packet.UD)},
	}
}
