package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// unevenLengths need each amount of padding.
func (q *QP) unevenLengths() []int { return []int{1, 2, 3, 5, q.MTU() + 1} }

// threePackets is the length of a message with a First, a Middle and a short Last.
func (q *QP) threePackets() int { return 2*q.MTU() + 100 }

func responderMessageCases() []Case {
	cases := []Case{
		{"responder/write/padding", "The padding of a WRITE is not stored.", fromExecute, func(t *T) {
			q := t.Connect(packet.RC)
			var done []*Message
			for _, length := range q.unevenLengths() {
				done = append(done, q.do(Write(length)))
			}
			q.ExpectMemory(done...)
		}},
		{"responder/write/takes-no-receive", "A WRITE without immediate data leaves the receive queue alone.", fromResource, func(t *T) {
			q := t.Connect(packet.RC)
			q.PostRecv(32)
			q.do(Write(32))
			q.ExpectNoCompletion()
			q.ExpectReceive(q.do(Send(32)))
		}},
		{"responder/write/immediate", "A WRITE with immediate data completes a receive with the whole WRITE's length, and stores nothing in it.", fromExecute, func(t *T) {
			q := t.Connect(packet.RC)
			q.ExpectMemory(q.deliver(Write(32).withImm()), q.deliver(Write(q.threePackets()).withImm()))
		}},
		{"responder/write/immediate-empty", "An empty WRITE delivers its immediate data, whatever its key.", fromZeroLength, func(t *T) {
			q := t.Connect(packet.RC, Destructive())
			q.PostRecv(0)
			m := q.Request(Write(0).withImm())
			m.first().RETH = packet.RETH{}
			q.exchange(m)
			q.ExpectReceive(m)
		}},
		{"responder/send/segmented", "The packets of a SEND fill one receive, which completes only with the last.", fromExecute, func(t *T) {
			q := t.Connect(packet.RC)
			q.PostRecv(q.threePackets())
			m := q.Request(Send(q.threePackets()))
			q.Inject(m.Packets[:2]...)
			q.ExpectNoCompletion()
			q.Inject(m.last())
			q.Expect(m.Responses...)
			q.ExpectReceive(m)
		}},
		{"responder/send/padding", "The padding of a SEND is neither stored nor counted.", fromExecute, func(t *T) {
			q := t.Connect(packet.RC)
			for _, length := range q.unevenLengths() {
				q.deliver(Send(length))
			}
		}},
		{"responder/send/immediate", "Immediate data reaches the completion unchanged, and is no part of the payload.", fromExecute, func(t *T) {
			q := t.Connect(packet.RC)
			q.deliver(Send(32).withImm())
			q.deliver(Send(q.threePackets()).withImm())
		}},
		{"responder/send/scatter", "A SEND fills the entries of a scatter list one after another.", "ibv_post_recv(3); rxe_resp.c send_data_in", func(t *T) {
			t.needSGEs()
			q := t.Connect(packet.RC)
			q.postRecvAltered(q.threePackets(), func(wr *agent.RecvWR) { wr.SGEs = rotated(wr.SGEs[0]) })
			m := q.do(Send(q.threePackets()))
			b, held := q.expectReceived(m)
			t.equalBytes("the receive buffer", b.holding(rotate(m.data, len(m.data)-rotation)), held)
		}},
		{"responder/send/solicited-event", "Only a message with the solicited bit wakes a queue that was armed for solicited events.", "rxe_resp.c do_complete; qib_rc.c qib_rc_rcv", func(t *T) {
			t.needHost()
			q := t.Connect(packet.RC)
			t.must(t.verbs().ReqNotifyCQ(q.recvCQ, true))
			for _, solicited := range []bool{false, true} {
				q.deliver(Work{Op: packet.OpSend, Length: 8, Solicited: solicited})
				limit := map[bool]time.Duration{false: t.quiet(), true: t.patience()}[solicited]
				equal(t, "completion event", solicited, t.await(limit, func(wait time.Duration) bool {
					woken, err := t.verbs().GetCQEvent(q.recvCQ, wait)
					t.must(err)
					return woken
				}))
			}
		}},
		{"responder/send/shared-queue", "QPs that share a receive queue take its receives in turn, and send an RNR NAK when it is empty.", "rxe_resp.c get_srq_wqe", func(t *T) {
			if t.needHost().MaxSRQ == 0 {
				t.Skip("the device has no shared receive queues")
			}
			v := t.verbs()
			srq, err := v.CreateSRQ(t.pd, agent.SRQAttr{MaxWR: queueLen, MaxSGE: 1})
			t.must(err)
			shared := func(s *setup) { s.srq = srq }
			a, b := t.Connect(packet.RC, shared), t.Connect(packet.RC, shared)
			a.PostRecv(32)
			b.PostRecv(32)
			a.ExpectReceive(a.do(Send(32)))
			b.ExpectReceive(b.do(Send(32)))
			a.expectRNR(a.Request(Send(32)).first())
		}},
	}
	for _, mtu := range agent.MTUs {
		cases = append(cases, Case{
			fmt.Sprint("responder/mtu/", mtu),
			fmt.Sprintf("At an MTU of %d, WRITEs arrive and READs are answered in packets of that size.", mtu), fromReadReply,
			func(t *T) {
				q := t.Connect(packet.RC, MTU(mtu))
				q.alsoExpectMemory(q.do(Write(mtu)), q.do(Write(2*mtu)))
				for _, length := range []int{mtu, mtu + 4, 3 * mtu} {
					q.do(Read(length))
				}
			},
		})
	}
	return cases
}

func (t *T) needSGEs() {
	if t.needHost().MaxSGE < maxSGEs {
		t.Skip(fmt.Sprintf("the device takes fewer than %d entries in a list", maxSGEs))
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
