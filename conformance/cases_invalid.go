package conformance

import (
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
)

func responderInvalidCases() []Case {
	// invalid makes a case of the packets that spoil makes of a three-packet WRITE.
	// They go with PSNs in a row, and the last must be refused.
	invalid := func(spoil func(q *QP, first, middle, last *packet.Packet) []*packet.Packet) func(*T) {
		return func(t *T) {
			q := t.Connect(packet.RC, Destructive())
			m := q.Request(Write(q.threePackets()))
			psn := m.first().PSN
			packets := spoil(q, m.Packets[0], m.Packets[1], m.Packets[2])
			for i, p := range packets {
				p.PSN = psn.Add(i)
			}
			q.expectRefusal(packet.NAKInvalidRequest, packets...)
		}
	}
	list := func(packets ...*packet.Packet) []*packet.Packet { return packets }
	resized := func(q *QP, p *packet.Packet, length int) *packet.Packet {
		return altered(p, func(p *packet.Packet) { p.SetPayload(q.t.pattern(length)) })
	}
	return []Case{
		{"responder/order/other-operation", "A SEND Last in the middle of a WRITE is an invalid request.", fromOrder,
			invalid(func(_ *QP, first, middle, last *packet.Packet) []*packet.Packet {
				last.Opcode = packet.RCSendLast
				return list(first, middle, last)
			})},
		{"responder/order/read-in-message", "A READ in the middle of a WRITE is an invalid request.", fromOrder,
			invalid(func(q *QP, first, _, _ *packet.Packet) []*packet.Packet {
				return list(first, q.Request(Read(16)).first())
			})},
		{"responder/length/short-middle", "A Middle with less than an MTU of payload is an invalid request.", fromLength,
			invalid(func(q *QP, first, middle, _ *packet.Packet) []*packet.Packet {
				return list(first, resized(q, middle, q.MTU()-4))
			})},
		{"responder/length/beyond-mtu", "A packet with more than an MTU of payload is an invalid request.", fromLength,
			invalid(func(q *QP, first, _, _ *packet.Packet) []*packet.Packet { return list(resized(q, first, q.MTU()+4)) })},
		{"responder/length/write-too-long", "A WRITE with more data than its RETH announces is an invalid request.", fromLength,
			invalid(func(q *QP, first, middle, last *packet.Packet) []*packet.Packet {
				return list(first, middle, resized(q, last, len(last.Payload)+4))
			})},
		{"responder/length/write-too-short", "A WRITE that ends before the length in its RETH is an invalid request.", "rxe_resp.c check_rkey",
			invalid(func(q *QP, first, middle, last *packet.Packet) []*packet.Packet {
				return list(first, middle, resized(q, last, len(last.Payload)-4))
			})},
		{"responder/length/empty-last", "A SEND Last with no payload is either refused or ends the message; the sources differ.", fromLength, func(t *T) {
			q := t.Connect(packet.RC, Destructive())
			q.PostRecv(2 * q.MTU())
			m := q.Request(Send(q.MTU() + 4))
			m.last().SetPayload(nil)
			q.Inject(m.Packets...)
			q.ExpectNAK(m.last().PSN, packet.NAKInvalidRequest, packet.Ack)
		}},
		{"responder/length/send-overrun", "A SEND that is longer than its receive ends the connection, and stores nothing beyond the buffer.", fromLength, func(t *T) {
			q, m := sendTooLong(t)
			q.ExpectNAK(m.first().PSN, packet.NAKInvalidRequest, packet.NAKRemoteOperation)
			b, _ := q.expectReceiveEnded(LocalLengthError, LocalOperationError, RemoteInvalidRequest)
			t.equalBytes("the memory after the receive buffer", b.initial[b.length:], t.read(b.MR)[b.length:])
			q.ExpectState(Error)
		}},
		{"responder/length/send-overrun-reported", "A SEND that is longer than its receive is an invalid request, and the receive ends with LOC_LEN_ERR.",
			"qib_rc.c qib_rc_rcv; IBM's jVerbs manual, WorkCompletion.Status", func(t *T) {
				q, m := sendTooLong(t)
				q.ExpectNAK(m.first().PSN, packet.NAKInvalidRequest)
				q.expectReceiveEnded(LocalLengthError)
			}},
		{"responder/error/bad-receive", "A SEND into a receive with a bad lkey draws a remote-operational-error NAK, and fails the receive.", "rxe_resp.c send_data_in; qib_rc.c qib_rc_rcv", func(t *T) {
			t.needHost()
			q := t.Connect(packet.RC)
			q.postRecvAltered(32, func(wr *agent.RecvWR) { wr.SGEs[0].LKey ^= wrongKey })
			q.expectRefusal(packet.NAKRemoteOperation, q.Request(Send(32)).first())
			q.expectReceiveEnded(LocalProtectionError, LocalOperationError)
		}},
		{"responder/error/ends-connection", "After a fatal NAK, nothing more is carried out or acknowledged.", "rxe_resp.c do_class_ac_error", func(t *T) {
			q := t.Connect(packet.RC, Destructive())
			bad := q.Request(Write(16)).first()
			bad.RETH.RKey ^= wrongKey
			q.expectRefusal(packet.NAKRemoteAccess, bad)
			q.nextRequest = bad.PSN
			q.Inject(q.Request(Write(16)).first(), q.Request(Write(16)).first())
			if got := q.listen(t.quiet()); got != nil && !got.isNAK() {
				t.failOn(got, "silence, or the NAK again")
			}
			q.ExpectMemory()
		}},
		{"responder/error/spares-other-qps", "A fatal error on one QP does not disturb another.", "rxe_resp.c rxe_receiver", func(t *T) {
			t.needHost()
			q, other := t.Connect(packet.RC), t.Connect(packet.RC)
			q.expectRefusal(packet.NAKInvalidRequest, altered(q.Request(Write(16)).first(), func(p *packet.Packet) { p.Opcode = packet.RCWriteLast }))
			other.ExpectMemory(other.do(Write(16)))
		}},
	}
}

func sendTooLong(t *T) (*QP, *Message) {
	t.needHost()
	q := t.Connect(packet.RC)
	q.PostRecv(32)
	m := q.Request(Send(36))
	q.Inject(m.Packets...)
	return q, m
}
