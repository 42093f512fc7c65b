package cases

import (
	"fmt"

	"github.com/gorxe/gorxe/conformance/outer"
	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/packet"
)

// served makes a case of work that the device must send as expected, and complete when it is answered.
func served(transport packet.Transport, work func(*tester.QP) []tester.Work) func(*tester.T) {
	return func(t *tester.T) {
		t.NeedPost()
		q := t.Connect(transport)
		for _, w := range work(q) {
			q.Serve(q.Post(w))
		}
	}
}

// requester connects an RC QP for a case in which the device sends the requests.
func requester(t *tester.T, options ...tester.Option) *tester.QP {
	t.NeedPost()
	return t.Connect(packet.RC, options...)
}

func requesterMessageCases() []goCase {
	cases := []goCase{
		{"requester/send/segmented", "A long SEND is a First, Middles and a Last, with PSNs in a row.", fromRequest,
			served(packet.RC, func(q *tester.QP) []tester.Work { return []tester.Work{tester.Send(3*q.MTU() + 100), tester.Send(8)} })},
		{"requester/send/empty", "An empty SEND is one packet, and takes one PSN.", fromRequest,
			served(packet.RC, func(*tester.QP) []tester.Work { return []tester.Work{tester.Send(0), tester.Send(8)} })},
		{"requester/send/immediate", "The immediate data of a SEND travels in its last packet.", fromRequest,
			served(packet.RC, func(q *tester.QP) []tester.Work {
				return []tester.Work{tester.Send(8).WithImm(), tester.Send(q.ThreePackets()).WithImm()}
			})},
		{"requester/send/invalidate", "The key that a SEND revokes travels in its last packet.", "rxe_req.c init_req_packet", func(t *tester.T) {
			if h := t.Host; h != nil && !h.WindowsType2 {
				t.Skip("the device has no keys that can be invalidated")
			}
			q := requester(t)
			for _, length := range []int{8, q.ThreePackets()} {
				q.Serve(q.Post(tester.Work{Op: packet.OpSend, Length: length, Invalidate: tester.TesterKey}))
			}
		}},
		{"requester/send/solicited", "The solicited bit is set on the last packet of a solicited message, and on no other.", fromRequest,
			served(packet.RC, func(q *tester.QP) []tester.Work {
				return []tester.Work{
					{Op: packet.OpSend, Length: q.ThreePackets(), Solicited: true},
					tester.Work{Op: packet.OpWrite, Length: 8, Solicited: true}.WithImm(),
					tester.Send(8),
				}
			})},
		{"requester/send/padding", "A payload is padded to a multiple of four bytes, and the pad count says by how much.", fromRequest,
			served(packet.RC, func(q *tester.QP) (work []tester.Work) {
				for _, length := range unevenLengths(q) {
					work = append(work, tester.Send(length))
				}
				return work
			})},
		{"requester/send/gather", "The entries of a gather list go out as one run of bytes, in full packets.", "ibv_post_send(3); rxe_req.c finish_packet", func(t *tester.T) {
			needSGEs(t)
			q := requester(t)
			m := q.PostAltered(tester.Send(q.ThreePackets()), func(wr *agent.SendWR) { wr.SGEs = rotated(wr.SGEs[0]) })
			gathered := rotate(m.Data, rotation)
			for i, p := range m.Packets {
				p.Payload = gathered[i*q.MTU():][:len(p.Payload)]
			}
			q.Serve(m)
		}},
		{"requester/write/immediate", "The immediate data of a WRITE travels in its last packet, after any RETH.", fromRequest,
			served(packet.RC, func(q *tester.QP) []tester.Work {
				return []tester.Work{tester.Write(8).WithImm(), tester.Write(q.ThreePackets()).WithImm()}
			})},
		{"requester/write/empty", "An empty WRITE is one packet, with a length of 0.", fromRequest,
			served(packet.RC, func(*tester.QP) []tester.Work { return []tester.Work{tester.Write(0), tester.Write(8)} })},
		{"requester/write/long", "A message of hundreds of packets goes out in order, given an ACK wherever it asks for one.", fromRequest, func(t *tester.T) {
			q := requester(t, tester.MTU(256))
			q.Serve(q.Post(tester.Write(300 * q.MTU())))
		}},
		{"requester/header/fields", "A request has version 0 and the QP's P_Key.", fromRequest, func(t *tester.T) {
			q := requester(t)
			checkBTH(q, q.Serve(q.Post(tester.Write(32)))[0])
		}},
		{"requester/header/ack-request", "The last packet of the last message asks for an ACK; without one it could never complete.", fromRequest, func(t *tester.T) {
			q := requester(t)
			tester.Equal(t, "AckReq on the last packet", true, q.Serve(q.Post(tester.Write(q.ThreePackets())))[2].AckReq)
		}},
		{"requester/header/dont-fragment", "A request over IPv4 has the Don't Fragment flag.", fromIPHeader, func(t *tester.T) {
			q := requester(t)
			checkDontFragment(t, q.Serve(q.Post(tester.Write(32)))[0])
		}},
		{"requester/header/source-port", "All the requests of a QP have one UDP source port, so that they take one path and stay in order.", "Annex A17, on the UDP source port; rxe_net.c prepare4", func(t *tester.T) {
			t.NeedHeaders()
			q := requester(t)
			expectFlow(t, outer.OneSourcePort, append(q.Serve(q.Post(tester.Write(q.ThreePackets()))), q.Serve(q.Post(tester.Send(8)))...))
		}},
		{"requester/header/traffic-class", "A request carries the DSCP of its QP's traffic class.", annex(4, 13) + "; rxe_net.c prepare4", func(t *tester.T) {
			t.NeedHeaders()
			const dscp = 10
			q := requester(t, func(s *tester.Setup) { s.Attr.Path.TrafficClass = dscp << 2 })
			tester.Equal(t, "DSCP", dscp, q.Serve(q.Post(tester.Write(32)))[0].Envelope.TrafficClass>>2)
		}},
		{"requester/icrc/sent", "Every request ends in the right ICRC, which covers its padding.", fromICRC, func(t *tester.T) {
			t.NeedHeaders()
			t.IgnoreICRC = false
			q := requester(t)
			for _, length := range unevenLengths(q) {
				q.Serve(q.Post(tester.Write(length)))
			}
		}},
		{"requester/wrap", "PSN 0 follows 0xffffff, in requests and in their ACKs.", fromRequest, func(t *tester.T) {
			q := requester(t, tester.FirstPSN(packet.MaxPSN-1))
			q.Serve(q.Post(tester.Write(q.ThreePackets())))
			q.Serve(q.Post(tester.Write(8)))
		}},
		{"requester/error/bad-lkey", "A SEND with a bad lkey sends nothing, and ends with LOC_PROT_ERR.", "rxe_req.c rxe_requester; IBM's jVerbs manual, WorkCompletion.Status", func(t *tester.T) {
			t.NeedHost()
			q := requester(t)
			q.ExpectCompletion(postBadKey(q), ibv.LocalProtectionError)
			q.ExpectState(tester.Error)
			q.ExpectSilence()
		}},
	}
	for _, mtu := range agent.MTUs {
		cases = append(cases, goCase{
			fmt.Sprint("requester/mtu/", mtu),
			fmt.Sprintf("At an MTU of %d, messages are cut and READs take their PSNs at that size.", mtu), fromRequest,
			func(t *tester.T) {
				q := requester(t, tester.MTU(mtu))
				for _, w := range []tester.Work{tester.Write(mtu), tester.Send(mtu + 4), tester.Read(3 * mtu), tester.Write(2 * mtu)} {
					q.Serve(q.Post(w))
				}
			},
		})
	}
	return cases
}

func postBadKey(q *tester.QP) *tester.Message {
	return q.PostAltered(tester.Send(32), func(wr *agent.SendWR) { wr.SGEs[0].LKey ^= wrongKey })
}

// sent posts work and expects its packets, but does not answer them.
func sent(q *tester.QP, w tester.Work) *tester.Message {
	m := q.Post(w)
	q.Expect(m.Packets...)
	return m
}

func requesterAckCases() []goCase {
	ignored := func(inject func(q *tester.QP, ack *packet.Packet)) func(*tester.T) {
		return func(t *tester.T) {
			q := requester(t)
			m := sent(q, tester.Write(16))
			inject(q, m.Responses[0])
			q.ExpectNoCompletion()
			q.Finish(m)
		}
	}
	cases := []goCase{
		{"requester/ack/awaited", "Work does not complete before it is acknowledged.", fromResponse, ignored(func(*tester.QP, *packet.Packet) {})},
		{"requester/ack/never-sent", "An ACK for a PSN that has not been sent is ignored.", "qib_rc.c qib_rc_rcv_resp",
			ignored(func(q *tester.QP, ack *packet.Packet) { q.Respond(ack.PSN.Add(50), packet.Ack) })},
		{"requester/ack/wrong-icrc", "An ACK with a wrong ICRC is ignored.", fromICRC,
			ignored(func(q *tester.QP, ack *packet.Packet) { q.InjectDamaged(ack, tester.SpoilICRC) })},
		{"requester/ack/other-partition", "An ACK from another partition is ignored.", fromKeys,
			ignored(func(q *tester.QP, ack *packet.Packet) {
				q.Inject(tester.Altered(ack, func(p *packet.Packet) { p.PKey ^= 0x1234 }))
			})},
		{"requester/ack/no-credits", "An ACK that offers no credits is still an ACK, and holds back no WRITE.", fromResponse + " and qib_make_rc_req", func(t *tester.T) {
			q := requester(t)
			for range 2 {
				m := sent(q, tester.Write(8))
				m.Responses[0].AETH.Syndrome = 0
				q.Complete(m)
			}
		}},
		{"requester/ack/unsignaled", "Unsignaled work that succeeds leaves no completion.", "ibv_post_send(3); rxe_comp.c do_complete", func(t *tester.T) {
			q := requester(t)
			sent(q, tester.Work{Op: packet.OpWrite, Length: 8, Unsignaled: true})
			q.Complete(sent(q, tester.Write(8)))
		}},
		{"requester/nak/unsignaled", "Unsignaled work that fails leaves a completion all the same.", "rxe_comp.c do_complete, quoting 10.7.3.1", func(t *tester.T) {
			q := requester(t)
			m := sent(q, tester.Work{Op: packet.OpWrite, Length: 8, Unsignaled: true})
			q.Respond(m.First().PSN, packet.NAKRemoteAccess)
			q.ExpectCompletion(m, ibv.RemoteAccessError)
		}},
		{"requester/nak/reserved", "A NAK with a reserved code is either dropped or ends the work with an error; the sources differ.", fromResponse, func(t *tester.T) {
			const reserved packet.Syndrome = 0x7f
			q := requester(t)
			m := sent(q, tester.Write(8))
			q.Respond(m.First().PSN, reserved)
			t.Settle(t.Quiet())
			if !q.SeesCompletions() {
				return
			}
			if got := q.NextStatus(0); got != "" {
				tester.OneOf(t, "completion status", got, ibv.RemoteOperationError, ibv.BadResponse)
				return
			}
			t.Saw("the NAK is dropped, or is slow to act")
			q.Inject(m.Responses...)
			q.ExpectCompletion(m, ibv.Success, ibv.RemoteOperationError, ibv.BadResponse)
		}},
		{"requester/nak/stale", "A fatal NAK for work that has already completed is ignored.", "rxe_comp.c check_psn; qib_rc.c qib_rc_rcv_resp", func(t *tester.T) {
			q := requester(t)
			a, b := sent(q, tester.Write(q.ThreePackets())), sent(q, tester.Write(8))
			q.Finish(a)
			q.Respond(a.First().PSN, packet.NAKRemoteAccess)
			q.Complete(b)
		}},
	}
	for _, nak := range []struct {
		name     string
		syndrome packet.Syndrome
		status   tester.Status
	}{
		{"invalid-request", packet.NAKInvalidRequest, ibv.RemoteInvalidRequest},
		{"remote-access", packet.NAKRemoteAccess, ibv.RemoteAccessError},
		{"remote-operation", packet.NAKRemoteOperation, ibv.RemoteOperationError},
	} {
		cases = append(cases, goCase{
			"requester/nak/" + nak.name, fmt.Sprintf("A %v ends the work with %s and the QP in ERR, with no retry.", nak.syndrome, nak.status), fromResponse,
			func(t *tester.T) {
				q := requester(t)
				m := sent(q, tester.Write(8))
				q.Respond(m.First().PSN, nak.syndrome)
				expectFailed(q, m, nak.status)
			},
		})
	}
	return cases
}

// expectFailed expects work to end in an error that also ends the connection.
func expectFailed(q *tester.QP, m *tester.Message, statuses ...tester.Status) {
	q.ExpectCompletion(m, statuses...)
	q.AlsoExpectState(tester.Error)
	q.ExpectSilence()
}
