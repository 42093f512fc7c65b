package cases

import (
	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// survives expects the QP to take a SEND into its oldest receive after a mishap,
// having delivered and answered nothing meanwhile.
func survives(q *tester.QP) {
	q.ExpectReceive(q.Do(tester.Send(24)))
	q.ExpectSilence()
}

func sendQueueError(transport packet.Transport) func(*tester.T) {
	return func(t *tester.T) {
		q := t.Connect(transport)
		q.ExpectCompletion(postBadKey(q), ibv.LocalProtectionError, ibv.LocalOperationError, ibv.Flushed)
		q.ExpectState(tester.SendQueueError)
		q.Deliver(tester.Send(16))
		q.MoveTo(qp.RTS)
		m := q.Post(tester.Send(16))
		got := q.Next(tester.Describe(m.First()), q.Settled) // with any PSN: the failed work may have taken one
		t.EqualBytes("payload", m.Data, got.Payload)
		q.ExpectCompletion(m)
	}
}

func ucCases() []goCase {
	// loses makes a case of a three-packet SEND of which only some packets arrive.
	loses := func(arriving ...int) func(*tester.T) {
		return func(t *tester.T) {
			q := t.Connect(packet.UC)
			q.PostRecv(q.ThreePackets())
			m := q.Request(tester.Send(q.ThreePackets()))
			for _, i := range arriving {
				q.Inject(m.Packets[i])
			}
			q.ExpectReceived(resynchronize(q))
			q.ExpectSilence()
		}
	}
	return []goCase{
		{"uc/send", "UC messages are cut as RC's are, with UC opcodes, and complete without an ACK.", "rxe_req.c next_opcode_uc and update_wqe_state",
			served(packet.UC, func(q *tester.QP) []tester.Work {
				return []tester.Work{tester.Send(5), tester.Send(q.ThreePackets()).WithImm(), tester.Write(8).WithImm(), tester.Write(q.ThreePackets())}
			})},
		{"uc/receive", "A UC responder delivers SENDs and stores WRITEs.", fromUC, func(t *tester.T) {
			q := t.Connect(packet.UC)
			write := q.Do(tester.Write(q.ThreePackets()))
			q.Deliver(tester.Send(q.ThreePackets()))
			q.ExpectMemory(write, q.Deliver(tester.Write(5).WithImm()))
		}},
		{"uc/loss/first", "A message without its first packet is dropped whole.", fromUC, loses(1, 2)},
		{"uc/loss/middle", "A message without a middle packet is dropped whole, and its receive is used again.", fromUC, loses(0, 2)},
		{"uc/loss/last", "A message without its last packet is never delivered, and its receive is used again.", fromUC, loses(0, 1)},
		{"uc/loss/write", "Nothing of a WRITE is stored past a lost packet.", fromUC, func(t *tester.T) {
			q := t.Connect(packet.UC)
			m := q.Request(tester.Write(q.ThreePackets()))
			q.Inject(m.Packets[1:]...)
			q.Deliver(tester.Send(8))
			q.ExpectMemory()
		}},
		{"uc/no-receive", "A SEND that finds no receive is dropped, with no RNR NAK.", fromUC, noReceive(packet.UC)},
		{"uc/wrong-key", "A WRITE with a wrong key is dropped without a NAK, and the QP carries on.", "rxe_resp.c rxe_receiver; qib_uc.c qib_uc_rcv", func(t *tester.T) {
			q := t.Connect(packet.UC)
			q.PostRecv(24)
			q.Inject(tester.Altered(q.Request(tester.Write(16)).First(), func(p *packet.Packet) { p.RETH.RKey ^= wrongKey }))
			survives(q)
			q.ExpectMemory()
		}},
		{"uc/send-error", "A send error puts a UC QP in SQE, where it still receives, and from where it can return to RTS.", fromSQE, sendQueueError(packet.UC)},
	}
}

// resynchronize sends a UC message that must be delivered. The first message after an
// unfinished one is lost with it in rxe but not in qib, so an empty WRITE goes ahead.
func resynchronize(q *tester.QP) *tester.Message {
	q.Do(tester.Write(0))
	return q.Do(tester.Send(24))
}

func noReceive(transport packet.Transport) func(*tester.T) {
	return func(t *tester.T) {
		q := t.Connect(transport)
		q.Do(tester.Send(16))
		q.ExpectSilence()
		q.PostRecv(24)
		survives(q)
	}
}

func udCases() []goCase {
	const fromUDSend = "rxe_req.c init_req_packet"
	dropped := func(change func(*packet.Packet)) func(*tester.T) {
		return func(t *tester.T) {
			q := t.Connect(packet.UD)
			q.PostRecv(24)
			q.Inject(tester.Altered(q.Request(tester.Send(16)).First(), change))
			survives(q)
		}
	}
	return []goCase{
		{"ud/send", "A datagram's DETH has the work request's Q_Key and the sender's QP number, and its PSN counts up.", fromUDSend,
			served(packet.UD, func(q *tester.QP) []tester.Work {
				return []tester.Work{tester.Send(5), tester.Send(0), tester.Send(q.MTU()).WithImm()}
			})},
		{"ud/send-own-qkey", "A Q_Key with its top bit set in a work request stands for the QP's own.", "qib_ud.c, quoting 10.2.5", func(t *tester.T) {
			q := t.Connect(packet.UD)
			q.Serve(q.PostAltered(tester.Send(8), func(wr *agent.SendWR) { wr.RemoteQKey = 1 << 31 }))
		}},
		{"ud/send-too-long", "No packet is sent for a datagram longer than the port's MTU.", "rxe_req.c rxe_requester, quoting C10-93.1.1", func(t *tester.T) {
			q := t.Connect(packet.UD)
			b := t.NewBuffer(t.Host.ActiveMTU + 1)
			wr := agent.SendWR{ID: b.ID, Opcode: qp.Send, Flags: qp.Signaled, SGEs: b.SGEs(), AH: q.AH, RemoteQPN: q.TesterQPN, RemoteQKey: tester.DefaultQKey}
			if err := t.Verbs().PostSend(q.Handle, []agent.SendWR{wr}); err != nil {
				t.Saw("the work request is refused")
			} else {
				q.ExpectCompleted(q.SendCQ, b.ID, ibv.Success, ibv.LocalLengthError, ibv.LocalOperationError)
			}
			q.ExpectSilence()
		}},
		{"ud/receive-ip-header", "The GRH area holds the IPv6 header, or the IPv4 header in its second half.", "rxe_resp.c execute", func(t *tester.T) {
			q := t.Connect(packet.UD)
			q.PostRecv(8)
			_, held := q.ExpectReceived(q.Do(tester.Send(8)))
			header, err := packet.ParseGRH(held)
			if err != nil {
				t.Fail("an IP header in the GRH area", err.Error())
			}
			tester.Equal(t, "source in the GRH area", t.Route.Src, header.Src)
			tester.Equal(t, "destination in the GRH area", t.Route.Dst, header.Dst)
		}},
		{"ud/any-order", "Datagrams are delivered whatever their PSNs, repeats included, and from any QP.", "rxe_resp.c check_psn", func(t *tester.T) {
			q := t.Connect(packet.UD)
			for i, psn := range []packet.PSN{900000, 3, 3} {
				q.PostRecv(8)
				m := q.Request(tester.Send(8))
				m.First().PSN = psn
				m.First().DETH.SourceQP = 0xabcd00 + packet.QPN(i)
				q.Inject(m.Packets...)
				q.ExpectReceive(m)
			}
		}},
		{"ud/other-partition", "A datagram from another partition is dropped.", fromKeys, dropped(func(p *packet.Packet) { p.PKey ^= 0x1234 })},
		{"ud/other-transport", "A UD QP drops a packet with an RC opcode.", fromStateFilter, dropped(func(p *packet.Packet) { p.Opcode = packet.RCSendOnly })},
		{"ud/no-receive", "A datagram that finds no receive is dropped.", "rxe_resp.c check_resource", noReceive(packet.UD)},
		{"ud/receive-too-short", "A datagram that does not fit its receive is not delivered, and nothing is stored beyond the buffer.", "rxe_resp.c rxe_resp_check_length", func(t *tester.T) {
			q := t.Connect(packet.UD)
			q.PostRecv(16)
			q.Do(tester.Send(20))
			t.Settle(t.Quiet())
			if got := t.Poll(q.RecvCQ, 0); got == nil {
				t.Saw("the datagram is dropped")
			} else {
				tester.OneOf(t, "completion status", ibv.StatusOf(got.Status), ibv.LocalLengthError, ibv.RemoteInvalidRequest)
			}
			b := q.Receives[0]
			t.EqualBytes("the memory after the receive buffer", b.Initial[b.Length:], t.ReadMemory(b.MR)[b.Length:])
		}},
		{"ud/send-error", "A send error puts a UD QP in SQE, where it still receives, and from where it can return to RTS.", fromSQE, sendQueueError(packet.UD)},
	}
}
