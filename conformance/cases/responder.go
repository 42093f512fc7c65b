package cases

import (
	"fmt"
	"slices"
	"time"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// unevenLengths need each amount of padding.
func unevenLengths(q *tester.QP) []int { return []int{1, 2, 3, 5, q.MTU() + 1} }

func responderMessageCases() []goCase {
	cases := []goCase{
		{"responder/write/padding", "The padding of a WRITE is not stored.", fromExecute, func(t *tester.T) {
			q := t.Connect(packet.RC)
			var done []*tester.Message
			for _, length := range unevenLengths(q) {
				done = append(done, q.Do(tester.Write(length)))
			}
			q.ExpectMemory(done...)
		}},
		{"responder/write/takes-no-receive", "A WRITE without immediate data leaves the receive queue alone.", fromResource, func(t *tester.T) {
			q := t.Connect(packet.RC)
			q.PostRecv(32)
			q.Do(tester.Write(32))
			q.ExpectNoCompletion()
			q.ExpectReceive(q.Do(tester.Send(32)))
		}},
		{"responder/write/immediate", "A WRITE with immediate data completes a receive with the whole WRITE's length, and stores nothing in it.", fromExecute, func(t *tester.T) {
			q := t.Connect(packet.RC)
			q.ExpectMemory(q.Deliver(tester.Write(32).WithImm()), q.Deliver(tester.Write(q.ThreePackets()).WithImm()))
		}},
		{"responder/write/immediate-empty", "An empty WRITE delivers its immediate data, whatever its key.", fromZeroLength, func(t *tester.T) {
			q := t.Connect(packet.RC, tester.Destructive())
			q.PostRecv(0)
			m := q.Request(tester.Write(0).WithImm())
			m.First().RETH = packet.RETH{}
			q.Exchange(m)
			q.ExpectReceive(m)
		}},
		{"responder/send/segmented", "The packets of a SEND fill one receive, which completes only with the last.", fromExecute, func(t *tester.T) {
			q := t.Connect(packet.RC)
			q.PostRecv(q.ThreePackets())
			m := q.Request(tester.Send(q.ThreePackets()))
			q.Inject(m.Packets[:2]...)
			q.ExpectNoCompletion()
			q.Inject(m.Last())
			q.Expect(m.Responses...)
			q.ExpectReceive(m)
		}},
		{"responder/send/padding", "The padding of a SEND is neither stored nor counted.", fromExecute, func(t *tester.T) {
			q := t.Connect(packet.RC)
			for _, length := range unevenLengths(q) {
				q.Deliver(tester.Send(length))
			}
		}},
		{"responder/send/immediate", "Immediate data reaches the completion unchanged, and is no part of the payload.", fromExecute, func(t *tester.T) {
			q := t.Connect(packet.RC)
			q.Deliver(tester.Send(32).WithImm())
			q.Deliver(tester.Send(q.ThreePackets()).WithImm())
		}},
		{"responder/send/scatter", "A SEND fills the entries of a scatter list one after another.", "ibv_post_recv(3); rxe_resp.c send_data_in", func(t *tester.T) {
			needSGEs(t)
			q := t.Connect(packet.RC)
			q.PostRecvAltered(q.ThreePackets(), func(wr *agent.RecvWR) { wr.SGEs = rotated(wr.SGEs[0]) })
			m := q.Do(tester.Send(q.ThreePackets()))
			b, held := q.ExpectReceived(m)
			t.EqualBytes("the receive buffer", b.Holding(rotate(m.Data, len(m.Data)-rotation)), held)
		}},
		{"responder/send/solicited-event", "Only a message with the solicited bit wakes a queue that was armed for solicited events.", "rxe_resp.c do_complete; qib_rc.c qib_rc_rcv", func(t *tester.T) {
			t.NeedHost()
			q := t.Connect(packet.RC)
			t.Must(t.Verbs().ReqNotifyCQ(q.RecvCQ, true))
			for _, solicited := range []bool{false, true} {
				q.Deliver(tester.Work{Op: packet.OpSend, Length: 8, Solicited: solicited})
				limit := map[bool]time.Duration{false: t.Quiet(), true: t.Patience()}[solicited]
				tester.Equal(t, "completion event", solicited, t.Await(limit, func(wait time.Duration) bool {
					woken, err := t.Verbs().GetCQEvent(q.RecvCQ, wait)
					t.Must(err)
					return woken
				}))
			}
		}},
		{"responder/send/shared-queue", "QPs that share a receive queue take its receives in turn, and send an RNR NAK when it is empty.", "rxe_resp.c get_srq_wqe", func(t *tester.T) {
			if t.NeedHost().MaxSRQ == 0 {
				t.Skip("the device has no shared receive queues")
			}
			v := t.Verbs()
			srq, err := v.CreateSRQ(t.PD, agent.SRQAttr{MaxWR: tester.QueueLen, MaxSGE: 1})
			t.Must(err)
			shared := func(s *tester.Setup) { s.SRQ = srq }
			a, b := t.Connect(packet.RC, shared), t.Connect(packet.RC, shared)
			a.PostRecv(32)
			b.PostRecv(32)
			a.ExpectReceive(a.Do(tester.Send(32)))
			b.ExpectReceive(b.Do(tester.Send(32)))
			expectRNR(a, a.Request(tester.Send(32)).First())
		}},
	}
	for _, mtu := range agent.MTUs {
		cases = append(cases, goCase{
			fmt.Sprint("responder/mtu/", mtu),
			fmt.Sprintf("At an MTU of %d, WRITEs arrive and READs are answered in packets of that size.", mtu), fromReadReply,
			func(t *tester.T) {
				q := t.Connect(packet.RC, tester.MTU(mtu))
				q.AlsoExpectMemory(q.Do(tester.Write(mtu)), q.Do(tester.Write(2*mtu)))
				for _, length := range []int{mtu, mtu + 4, 3 * mtu} {
					q.Do(tester.Read(length))
				}
			},
		})
	}
	return cases
}

func needSGEs(t *tester.T) {
	if t.NeedHost().MaxSGE < tester.MaxSGEs {
		t.Skip(fmt.Sprintf("the device takes fewer than %d entries in a list", tester.MaxSGEs))
	}
}

const rotation = 7

// rotated lists a buffer in three uneven entries, with its first bytes last.
func rotated(whole qp.SGE) []qp.SGE {
	part := func(from, to uint32) qp.SGE {
		return qp.SGE{Addr: whole.Addr + uint64(from), Length: to - from, LKey: whole.LKey}
	}
	return []qp.SGE{part(rotation, whole.Length/2), part(whole.Length/2, whole.Length), part(0, rotation)}
}

func rotate(data []byte, n int) []byte { return slices.Concat(data[n:], data[:n]) }
