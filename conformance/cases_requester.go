package conformance

import (
	"fmt"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
)

// served makes a case of work that the device must send as expected, and complete when it is answered.
func served(transport packet.Transport, work func(*QP) []Work) func(*T) {
	return func(t *T) {
		t.needPost()
		q := t.Connect(transport)
		for _, w := range work(q) {
			q.serve(q.Post(w))
		}
	}
}

// requester connects an RC QP for a case in which the device sends the requests.
func requester(t *T, options ...Option) *QP {
	t.needPost()
	return t.Connect(packet.RC, options...)
}

func requesterMessageCases() []Case {
	cases := []Case{
		{"requester/send/segmented", "A long SEND is a First, Middles and a Last, with PSNs in a row.", fromRequest,
			served(packet.RC, func(q *QP) []Work { return []Work{Send(3*q.MTU() + 100), Send(8)} })},
		{"requester/send/empty", "An empty SEND is one packet, and takes one PSN.", fromRequest,
			served(packet.RC, func(*QP) []Work { return []Work{Send(0), Send(8)} })},
		{"requester/send/immediate", "The immediate data of a SEND travels in its last packet.", fromRequest,
			served(packet.RC, func(q *QP) []Work { return []Work{Send(8).withImm(), Send(q.threePackets()).withImm()} })},
		{"requester/send/invalidate", "The key that a SEND revokes travels in its last packet.", "rxe_req.c init_req_packet", func(t *T) {
			if h := t.tester.host; h != nil && !h.WindowsType2 {
				t.Skip("the device has no keys that can be invalidated")
			}
			q := requester(t)
			for _, length := range []int{8, q.threePackets()} {
				q.serve(q.Post(Work{Op: packet.OpSend, Length: length, Invalidate: testerKey}))
			}
		}},
		{"requester/send/solicited", "The solicited bit is set on the last packet of a solicited message, and on no other.", fromRequest,
			served(packet.RC, func(q *QP) []Work {
				return []Work{
					{Op: packet.OpSend, Length: q.threePackets(), Solicited: true},
					Work{Op: packet.OpWrite, Length: 8, Solicited: true}.withImm(),
					Send(8),
				}
			})},
		{"requester/send/padding", "A payload is padded to a multiple of four bytes, and the pad count says by how much.", fromRequest,
			served(packet.RC, func(q *QP) (work []Work) {
				for _, length := range q.unevenLengths() {
					work = append(work, Send(length))
				}
				return work
			})},
		{"requester/send/gather", "The entries of a gather list go out as one run of bytes, in full packets.", "ibv_post_send(3); rxe_req.c finish_packet", func(t *T) {
			t.needSGEs()
			q := requester(t)
			m := q.postAltered(Send(q.threePackets()), func(wr *agent.SendWR) { wr.SGEs = rotated(wr.SGEs[0]) })
			gathered := rotate(m.data, rotation)
			for i, p := range m.Packets {
				p.Payload = gathered[i*q.MTU():][:len(p.Payload)]
			}
			q.serve(m)
		}},
		{"requester/write/immediate", "The immediate data of a WRITE travels in its last packet, after any RETH.", fromRequest,
			served(packet.RC, func(q *QP) []Work { return []Work{Write(8).withImm(), Write(q.threePackets()).withImm()} })},
		{"requester/write/empty", "An empty WRITE is one packet, with a length of 0.", fromRequest,
			served(packet.RC, func(*QP) []Work { return []Work{Write(0), Write(8)} })},
		{"requester/write/long", "A message of hundreds of packets goes out in order, given an ACK wherever it asks for one.", fromRequest, func(t *T) {
			q := requester(t, MTU(256))
			q.serve(q.Post(Write(300 * q.MTU())))
		}},
		{"requester/header/fields", "A request has version 0 and the QP's P_Key.", fromRequest, func(t *T) {
			q := requester(t)
			q.checkBTH(q.serve(q.Post(Write(32)))[0])
		}},
		{"requester/header/ack-request", "The last packet of the last message asks for an ACK; without one it could never complete.", fromRequest, func(t *T) {
			q := requester(t)
			equal(t, "AckReq on the last packet", true, q.serve(q.Post(Write(q.threePackets())))[2].AckReq)
		}},
		{"requester/header/dont-fragment", "A request over IPv4 has the Don't Fragment flag.", fromIPHeader, func(t *T) {
			q := requester(t)
			t.checkDontFragment(q.serve(q.Post(Write(32)))[0])
		}},
		{"requester/header/source-port", "All the requests of a QP have one UDP source port, so that they take one path and stay in order.", "rxe_net.c prepare4", func(t *T) {
			t.needHeaders()
			q := requester(t)
			frames := append(q.serve(q.Post(Write(q.threePackets()))), q.serve(q.Post(Send(8)))...)
			for _, f := range frames {
				equal(t, "UDP source port", frames[0].envelope.SrcPort, f.envelope.SrcPort)
			}
		}},
		{"requester/header/traffic-class", "A request carries the DSCP of its QP's traffic class.", "rxe_net.c prepare4", func(t *T) {
			t.needHeaders()
			const dscp = 10
			q := requester(t, func(s *setup) { s.attr.Path.TrafficClass = dscp << 2 })
			equal(t, "DSCP", dscp, q.serve(q.Post(Write(32)))[0].envelope.TrafficClass>>2)
		}},
		{"requester/icrc/sent", "Every request ends in the right ICRC, which covers its padding.", fromICRC, func(t *T) {
			t.needHeaders()
			t.ignoreICRC = false
			q := requester(t)
			for _, length := range q.unevenLengths() {
				q.serve(q.Post(Write(length)))
			}
		}},
		{"requester/wrap", "PSN 0 follows 0xffffff, in requests and in their ACKs.", fromRequest, func(t *T) {
			q := requester(t, FirstPSN(packet.MaxPSN-1))
			q.serve(q.Post(Write(q.threePackets())))
			q.serve(q.Post(Write(8)))
		}},
		{"requester/error/bad-lkey", "A SEND with a bad lkey sends nothing, and ends with LOC_PROT_ERR.", "rxe_req.c rxe_requester; IBM's jVerbs manual, WorkCompletion.Status", func(t *T) {
			t.needHost()
			q := requester(t)
			q.ExpectCompletion(q.postBadKey(), LocalProtectionError)
			q.ExpectState(Error)
			q.ExpectSilence()
		}},
	}
	for _, mtu := range agent.MTUs {
		cases = append(cases, Case{
			fmt.Sprint("requester/mtu/", mtu),
			fmt.Sprintf("At an MTU of %d, messages are cut and READs take their PSNs at that size.", mtu), fromRequest,
			func(t *T) {
				q := requester(t, MTU(mtu))
				for _, w := range []Work{Write(mtu), Send(mtu + 4), Read(3 * mtu), Write(2 * mtu)} {
					q.serve(q.Post(w))
				}
			},
		})
	}
	return cases
}

func (q *QP) postBadKey() *Message {
	return q.postAltered(Send(32), func(wr *agent.SendWR) { wr.SGEs[0].LKey ^= wrongKey })
}

// sent posts work and expects its packets, but does not answer them.
func (q *QP) sent(w Work) *Message {
	m := q.Post(w)
	q.Expect(m.Packets...)
	return m
}

func requesterAckCases() []Case {
	ignored := func(inject func(q *QP, ack *packet.Packet)) func(*T) {
		return func(t *T) {
			q := requester(t)
			m := q.sent(Write(16))
			inject(q, m.Responses[0])
			q.ExpectNoCompletion()
			q.finish(m)
		}
	}
	cases := []Case{
		{"requester/ack/awaited", "Work does not complete before it is acknowledged.", fromResponse, ignored(func(*QP, *packet.Packet) {})},
		{"requester/ack/never-sent", "An ACK for a PSN that has not been sent is ignored.", "qib_rc.c qib_rc_rcv_resp",
			ignored(func(q *QP, ack *packet.Packet) { q.Respond(ack.PSN.Add(50), packet.Ack) })},
		{"requester/ack/wrong-icrc", "An ACK with a wrong ICRC is ignored.", fromICRC,
			ignored(func(q *QP, ack *packet.Packet) { q.InjectDamaged(ack, spoilICRC) })},
		{"requester/ack/other-partition", "An ACK from another partition is ignored.", fromKeys,
			ignored(func(q *QP, ack *packet.Packet) {
				q.Inject(altered(ack, func(p *packet.Packet) { p.PKey ^= 0x1234 }))
			})},
		{"requester/ack/no-credits", "An ACK that offers no credits is still an ACK, and holds back no WRITE.", fromResponse + " and qib_make_rc_req", func(t *T) {
			q := requester(t)
			for range 2 {
				m := q.sent(Write(8))
				m.Responses[0].AETH.Syndrome = 0
				q.complete(m)
			}
		}},
		{"requester/ack/unsignaled", "Unsignaled work that succeeds leaves no completion.", "ibv_post_send(3); rxe_comp.c do_complete", func(t *T) {
			q := requester(t)
			q.sent(Work{Op: packet.OpWrite, Length: 8, Unsignaled: true})
			q.complete(q.sent(Write(8)))
		}},
		{"requester/nak/unsignaled", "Unsignaled work that fails leaves a completion all the same.", "rxe_comp.c do_complete, quoting 10.7.3.1", func(t *T) {
			q := requester(t)
			m := q.sent(Work{Op: packet.OpWrite, Length: 8, Unsignaled: true})
			q.Respond(m.first().PSN, packet.NAKRemoteAccess)
			q.ExpectCompletion(m, RemoteAccessError)
		}},
		{"requester/nak/reserved", "A NAK with a reserved code is either dropped or ends the work with an error; the sources differ.", fromResponse, func(t *T) {
			const reserved packet.Syndrome = 0x7f
			q := requester(t)
			m := q.sent(Write(8))
			q.Respond(m.first().PSN, reserved)
			t.settle(t.quiet())
			if !q.seesCompletions() {
				return
			}
			if got := q.nextStatus(0); got != "" {
				oneOf(t, "completion status", got, RemoteOperationError, BadResponse)
				return
			}
			t.Saw("the NAK is dropped, or is slow to act")
			q.Inject(m.Responses...)
			q.ExpectCompletion(m, Success, RemoteOperationError, BadResponse)
		}},
		{"requester/nak/stale", "A fatal NAK for work that has already completed is ignored.", "rxe_comp.c check_psn; qib_rc.c qib_rc_rcv_resp", func(t *T) {
			q := requester(t)
			a, b := q.sent(Write(q.threePackets())), q.sent(Write(8))
			q.finish(a)
			q.Respond(a.first().PSN, packet.NAKRemoteAccess)
			q.complete(b)
		}},
	}
	for _, nak := range []struct {
		name     string
		syndrome packet.Syndrome
		status   Status
	}{
		{"invalid-request", packet.NAKInvalidRequest, RemoteInvalidRequest},
		{"remote-access", packet.NAKRemoteAccess, RemoteAccessError},
		{"remote-operation", packet.NAKRemoteOperation, RemoteOperationError},
	} {
		cases = append(cases, Case{
			"requester/nak/" + nak.name, fmt.Sprintf("A %v ends the work with %s and the QP in ERR, with no retry.", nak.syndrome, nak.status), fromResponse,
			func(t *T) {
				q := requester(t)
				m := q.sent(Write(8))
				q.Respond(m.first().PSN, nak.syndrome)
				q.expectFailed(m, nak.status)
			},
		})
	}
	return cases
}

// expectFailed expects work to end in an error that also ends the connection.
func (q *QP) expectFailed(m *Message, statuses ...Status) {
	q.ExpectCompletion(m, statuses...)
	q.alsoExpectState(Error)
	q.ExpectSilence()
}
