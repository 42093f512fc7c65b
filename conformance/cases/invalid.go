package cases

import (
	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/packet"
)

func responderInvalidCases() []goCase {
	// invalid makes a case of the packets that spoil makes of a three-packet WRITE.
	// They go with PSNs in a row, and the last must be refused.
	invalid := func(spoil func(q *tester.QP, first, middle, last *packet.Packet) []*packet.Packet) func(*tester.T) {
		return func(t *tester.T) {
			q := t.Connect(packet.RC, tester.Destructive())
			m := q.Request(tester.Write(q.ThreePackets()))
			psn := m.First().PSN
			packets := spoil(q, m.Packets[0], m.Packets[1], m.Packets[2])
			for i, p := range packets {
				p.PSN = psn.Add(i)
			}
			q.ExpectRefusal(packet.NAKInvalidRequest, packets...)
		}
	}
	list := func(packets ...*packet.Packet) []*packet.Packet { return packets }
	resized := func(q *tester.QP, p *packet.Packet, length int) *packet.Packet {
		return tester.Altered(p, func(p *packet.Packet) { p.SetPayload(q.T.Pattern(length)) })
	}
	return []goCase{
		{"responder/order/other-operation", "A SEND Last in the middle of a WRITE is an invalid request.", fromOrder,
			invalid(func(_ *tester.QP, first, middle, last *packet.Packet) []*packet.Packet {
				last.Opcode = packet.RCSendLast
				return list(first, middle, last)
			})},
		{"responder/order/read-in-message", "A READ in the middle of a WRITE is an invalid request.", fromOrder,
			invalid(func(q *tester.QP, first, _, _ *packet.Packet) []*packet.Packet {
				return list(first, q.Request(tester.Read(16)).First())
			})},
		{"responder/length/short-middle", "A Middle with less than an MTU of payload is an invalid request.", fromLength,
			invalid(func(q *tester.QP, first, middle, _ *packet.Packet) []*packet.Packet {
				return list(first, resized(q, middle, q.MTU()-4))
			})},
		{"responder/length/beyond-mtu", "A packet with more than an MTU of payload is an invalid request.", fromLength,
			invalid(func(q *tester.QP, first, _, _ *packet.Packet) []*packet.Packet {
				return list(resized(q, first, q.MTU()+4))
			})},
		{"responder/length/write-too-long", "A WRITE with more data than its RETH announces is an invalid request.", fromLength,
			invalid(func(q *tester.QP, first, middle, last *packet.Packet) []*packet.Packet {
				return list(first, middle, resized(q, last, len(last.Payload)+4))
			})},
		{"responder/length/write-too-short", "A WRITE that ends before the length in its RETH is an invalid request.", "rxe_resp.c check_rkey",
			invalid(func(q *tester.QP, first, middle, last *packet.Packet) []*packet.Packet {
				return list(first, middle, resized(q, last, len(last.Payload)-4))
			})},
		{"responder/length/empty-last", "A SEND Last with no payload is either refused or ends the message; the sources differ.", fromLength, func(t *tester.T) {
			q := t.Connect(packet.RC, tester.Destructive())
			q.PostRecv(2 * q.MTU())
			m := q.Request(tester.Send(q.MTU() + 4))
			m.Last().SetPayload(nil)
			q.Inject(m.Packets...)
			q.ExpectNAK(m.Last().PSN, packet.NAKInvalidRequest, packet.Ack)
		}},
		{"responder/length/send-overrun", "A SEND that is longer than its receive ends the connection, and stores nothing beyond the buffer.", fromLength, func(t *tester.T) {
			q, m := sendTooLong(t)
			q.ExpectNAK(m.First().PSN, packet.NAKInvalidRequest, packet.NAKRemoteOperation)
			b, _ := q.ExpectReceiveEnded(ibv.LocalLengthError, ibv.LocalOperationError, ibv.RemoteInvalidRequest)
			t.EqualBytes("the memory after the receive buffer", b.Initial[b.Length:], t.ReadMemory(b.MR)[b.Length:])
			q.ExpectState(tester.Error)
		}},
		{"responder/length/send-overrun-reported", "A SEND that is longer than its receive is an invalid request, and the receive ends with LOC_LEN_ERR.",
			"qib_rc.c qib_rc_rcv; IBM's jVerbs manual, WorkCompletion.Status", func(t *tester.T) {
				q, m := sendTooLong(t)
				q.ExpectNAK(m.First().PSN, packet.NAKInvalidRequest)
				q.ExpectReceiveEnded(ibv.LocalLengthError)
			}},
		{"responder/error/bad-receive", "A SEND into a receive with a bad lkey draws a remote-operational-error NAK, and fails the receive.", "rxe_resp.c send_data_in; qib_rc.c qib_rc_rcv", func(t *tester.T) {
			t.NeedHost()
			q := t.Connect(packet.RC)
			q.PostRecvAltered(32, func(wr *agent.RecvWR) { wr.SGEs[0].LKey ^= wrongKey })
			q.ExpectRefusal(packet.NAKRemoteOperation, q.Request(tester.Send(32)).First())
			q.ExpectReceiveEnded(ibv.LocalProtectionError, ibv.LocalOperationError)
		}},
		{"responder/error/ends-connection", "After a fatal NAK, nothing more is carried out or acknowledged.", "rxe_resp.c do_class_ac_error", func(t *tester.T) {
			q := t.Connect(packet.RC, tester.Destructive())
			bad := q.Request(tester.Write(16)).First()
			bad.RETH.RKey ^= wrongKey
			q.ExpectRefusal(packet.NAKRemoteAccess, bad)
			q.NextRequest = bad.PSN
			q.Inject(q.Request(tester.Write(16)).First(), q.Request(tester.Write(16)).First())
			if got := q.Listen(t.Quiet()); got != nil && !got.IsNAK() {
				t.FailOn(got, "silence, or the NAK again")
			}
			q.ExpectMemory()
		}},
		{"responder/error/spares-other-qps", "A fatal error on one QP does not disturb another.", "rxe_resp.c rxe_receiver", func(t *tester.T) {
			t.NeedHost()
			q, other := t.Connect(packet.RC), t.Connect(packet.RC)
			q.ExpectRefusal(packet.NAKInvalidRequest, tester.Altered(q.Request(tester.Write(16)).First(), func(p *packet.Packet) { p.Opcode = packet.RCWriteLast }))
			other.ExpectMemory(other.Do(tester.Write(16)))
		}},
	}
}

func sendTooLong(t *tester.T) (*tester.QP, *tester.Message) {
	t.NeedHost()
	q := t.Connect(packet.RC)
	q.PostRecv(32)
	m := q.Request(tester.Send(36))
	q.Inject(m.Packets...)
	return q, m
}
