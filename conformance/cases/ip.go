package cases

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/conformance/outer"
	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/packet"
)

// annex cites statements of the RoCEv2 annex.
func annex(numbers ...int) string {
	var clauses []string
	for _, n := range numbers {
		clauses = append(clauses, fmt.Sprint("CA17-", n))
	}
	return "Annex A17, " + strings.Join(clauses, ", ")
}

// responses has the device answer WRITEs, and READs if it has READ.
func responses(t *tester.T, options ...tester.Option) (frames []*tester.Frame) {
	q := t.Connect(packet.RC, options...)
	for i := range outer.MinFlow {
		w := tester.Write(4 + 4*i)
		if i >= outer.MinFlow/2 && t.HasOperation(packet.OpRead) {
			w.Op = packet.OpRead
		}
		m := q.RequestAt(w, 0)
		q.Inject(m.Packets...)
		frames = append(frames, q.ExpectOneOf(m.Responses[0]))
	}
	return frames
}

// requests has the device send WRITEs with each amount of padding.
func requests(t *tester.T, options ...tester.Option) (frames []*tester.Frame) {
	q := requester(t, options...)
	for i := range outer.MinFlow / 2 {
		frames = append(frames, q.Serve(q.Post(tester.Write(q.MTU()+1+i)))...)
	}
	return frames
}

func expectFlow(t *tester.T, check outer.Check, frames []*tester.Frame) {
	t.NeedHeaders()
	var flow []packet.Envelope
	for _, f := range frames {
		flow = append(flow, f.Envelope)
	}
	if fault := check(flow); fault != nil {
		t.Fail(fault.Expected, fault.Actual)
	}
}

// sentHeaderCases are about the IP and UDP headers of the packets that flow makes the device send.
func sentHeaderCases(family, noun string, flow func(*tester.T, ...tester.Option) []*tester.Frame) []goCase {
	holds := func(check outer.Check) func(*tester.T) {
		return func(t *tester.T) { expectFlow(t, check, flow(t)) }
	}
	const mostRouters = 32
	return []goCase{
		{family + "/ip/well-formed", "Every " + noun + " is UDP in one IP packet with no options, a right checksum, and lengths that count the ICRC.",
			annex(2, 3, 6, 8, 10, 15, 16, 21), func(t *tester.T) { t.ExpectWellFormed(flow(t)) }},
		{family + "/ip/not-marked", "Only a switch marks a " + noun + " Congestion Experienced.", annex(5, 14), holds(outer.NotAllMarked)},
		{family + "/ip/one-dscp", "The " + noun + "s of a QP all have one DSCP.", annex(4, 13), holds(outer.OneDSCP)},
		{family + "/ip/hop-limit", "A " + noun + " leaves with the hop limit of its QP's path.", annex(9, 17), func(t *tester.T) {
			t.NeedHeaders()
			t.NeedHost()
			for _, asked := range []uint8{40, 200} {
				got := flow(t, func(s *tester.Setup) { s.Attr.Path.HopLimit = asked })[0].Envelope.HopLimit
				attr, err := t.Verbs().QueryQP(t.QPs[len(t.QPs)-1].Handle)
				t.Must(err)
				limit := attr.Path.HopLimit
				if limit != asked { // Linux takes the route's
					t.Saw("the host gives the QP a hop limit of its own, %d", limit)
				}
				if got > limit || limit-got > mostRouters {
					t.Fail(fmt.Sprintf("a hop limit of %d, less one for each router", limit), fmt.Sprint(got))
				}
			}
		}},
	}
}

func responderIPCases() []goCase {
	const ipv4Len = 20
	be := binary.BigEndian
	type edit = func(ip []byte, udpAt int) []byte
	dropped := func(only4 bool, change edit, damage func([]byte)) func(*tester.T) {
		return func(t *tester.T) {
			if only4 && t.Route.Dst.Is6() {
				t.Skip("IPv6 has no such field")
			}
			q := t.Connect(packet.RC)
			expectDropped(q, func(p *packet.Packet) { q.InjectIP(p, change, damage) })
		}
	}
	add := func(at func(udpAt int) int, n uint16) edit {
		return func(ip []byte, udpAt int) []byte {
			be.PutUint16(ip[at(udpAt):], be.Uint16(ip[at(udpAt):])+n)
			return ip
		}
	}
	inIP := func(at int) func(int) int { return func(int) int { return at } }
	inUDP := func(at int) func(int) int { return func(udpAt int) int { return udpAt + at } }
	ipLength := func(udpAt int) int {
		if udpAt == ipv4Len {
			return 2
		}
		return 4
	}
	const oneVersion, oneWord, moreFragments = 0x1000, 0x0100, 0x2000
	return append(sentHeaderCases("responder", "response", responses), []goCase{
		{"responder/ip/destination", "A response goes from the device's address to the requester's, and to UDP port 4791 whatever port the request came from.",
			annex(11, 12, 18, 19, 20), func(t *tester.T) {
				t.NeedHeaders()
				t.Route.SrcPort = 0xe123 // the udp link has a high port of its own
				t.Connect(packet.RC).Do(tester.Write(8))
			}},
		{"responder/ip/one-source-port", "The responses of a QP all have one UDP source port, so that they take one path and stay in order.", "Annex A17, on the UDP source port",
			func(t *tester.T) { expectFlow(t, outer.OneSourcePort, responses(t)) }},
		{"responder/ip/traffic-class", "A response carries the DSCP of its QP's traffic class.", annex(4, 13), func(t *tester.T) {
			t.NeedHeaders()
			const dscp = 26
			tester.Equal(t, "DSCP", dscp, responses(t, func(s *tester.Setup) { s.Attr.Path.TrafficClass = dscp << 2 })[0].Envelope.TrafficClass>>2)
		}},
		{"responder/ip/ecn-capable", "A device whose packets are ECN-capable has congestion management, so marked requests draw a CNP.", annex(5, 14, 44), func(t *tester.T) {
			t.NeedHeaders()
			t.Route.TrafficClass = packet.ECNCongestion
			capable := func(f *tester.Frame) bool { return f.Envelope.TrafficClass&packet.ECNMask != 0 }
			if !slices.ContainsFunc(responses(t), capable) {
				t.Saw("its responses are not ECN-capable")
			} else if !t.AwaitCNP(t.Patience()) {
				t.Fail("a CNP, or ECN bits of 00 in its responses", "ECN bits, and no CNP")
			}
		}},
		{"responder/ip/drops-checksum", "A packet with a wrong IPv4 header checksum is dropped.", annex(23, 24),
			dropped(true, add(inIP(0), 0), func(ip []byte) { ip[10] ^= 0x55 })},
		{"responder/ip/drops-version", "A packet with a wrong IP version is dropped.", annex(27), dropped(false, add(inIP(0), oneVersion), nil)},
		{"responder/ip/drops-options", "A packet with IPv4 options is dropped.", annex(3, 24), dropped(true, func(ip []byte, udpAt int) []byte {
			const noOperation = 1
			ip = add(ipLength, 4)(add(inIP(0), oneWord)(ip, udpAt), udpAt)
			return slices.Insert(ip, udpAt, noOperation, noOperation, noOperation, 0)
		}, nil)},
		{"responder/ip/drops-first-fragment", "A packet with More Fragments set is dropped.", annex(7, 24), dropped(true, add(inIP(6), moreFragments), nil)},
		{"responder/ip/drops-later-fragment", "A packet with a fragment offset is dropped.", annex(8, 24), dropped(true, add(inIP(6), 1), nil)},
		{"responder/ip/drops-ip-length", "A packet that is shorter than its IP length is dropped.", annex(6, 15, 24), dropped(false, add(ipLength, 64), nil)},
		{"responder/ip/drops-udp-length", "A packet whose UDP length reaches past its IP length is dropped.", annex(21, 24), dropped(false, add(inUDP(4), 64), nil)},
		{"responder/ip/drops-other-port", "A packet to another UDP port than 4791 is not taken for RoCE.", annex(20, 24), dropped(false, add(inUDP(2), 1), nil)},
		{"responder/ip/drops-other-address", "A packet to another IP address is not the device's.", annex(12, 19, 23), dropped(false, add(inUDP(-2), 0x4000), nil)},
	}...)
}
