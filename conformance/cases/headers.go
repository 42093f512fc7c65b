package cases

import (
	"fmt"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/packet"
)

func responderHeaderCases() []goCase {
	damaged := func(damage func(roce []byte)) func(*tester.T) {
		return func(t *tester.T) {
			q := t.Connect(packet.RC)
			expectDropped(q, func(p *packet.Packet) { q.InjectDamaged(p, damage) })
		}
	}
	accepted := func(change func(*packet.Packet)) func(*tester.T) {
		return func(t *tester.T) {
			q := t.Connect(packet.RC)
			m := q.Request(tester.Write(32))
			change(m.First())
			q.Exchange(m)
			q.AlsoExpectMemory(m)
		}
	}
	return []goCase{
		{"responder/header/fields", "A response has version 0, the QP's P_Key, no solicited bit, and a length that is a multiple of four.", fromAcknowledge, func(t *tester.T) {
			q := t.Connect(packet.RC)
			m := q.Request(tester.Write(32))
			q.Inject(m.Packets...)
			checkBTH(q, q.ExpectOneOf(m.Responses[0]))
		}},
		{"responder/header/dont-fragment", "A response over IPv4 has the Don't Fragment flag.", fromIPHeader, func(t *tester.T) {
			q := t.Connect(packet.RC)
			m := q.Request(tester.Write(32))
			q.Inject(m.Packets...)
			checkDontFragment(t, q.ExpectOneOf(m.Responses[0]))
		}},
		{"responder/icrc/sent", "Every response ends in the right ICRC, which covers its padding.", fromICRC, func(t *tester.T) {
			t.NeedHeaders()
			t.IgnoreICRC = false
			q := t.Connect(packet.RC)
			q.Do(tester.Write(4))
			for _, length := range unevenLengths(q) {
				q.Do(tester.Read(length))
			}
		}},
		{"responder/icrc/covers-payload", "A packet whose payload no longer matches its ICRC is dropped.", fromICRC,
			damaged(func(roce []byte) { roce[packet.RCWriteOnly.HeaderLen()] ^= 1 })},
		{"responder/icrc/covers-padding", "The ICRC covers the padding too.", "rxe_icrc.c rxe_icrc_check",
			damaged(func(roce []byte) { roce[len(roce)-packet.ICRCLen-1] ^= 1 })},
		{"responder/icrc/covers-headers", "The ICRC covers the transport headers.", fromICRC,
			damaged(func(roce []byte) { roce[1] ^= 0x40 })}, // MigReq, which nothing else objects to
		{"responder/icrc/spares-congestion-bits", "The ICRC does not cover the BTH's FECN and BECN bits, which a switch may set.", annex(22, 29) + "; rxe_icrc.c rxe_icrc_hdr", func(t *tester.T) {
			t.NeedHeaders()
			q := t.Connect(packet.RC)
			m := q.Request(tester.Write(32))
			q.InjectDamaged(m.First(), func(roce []byte) { roce[packet.ICRCMaskedByte] = 0xc0 })
			q.Expect(m.Responses...)
		}},
		{"responder/header/migreq", "A request is accepted with MigReq set, as adapters send it.", fromFilter + "; captures of ConnectX adapters",
			accepted(func(p *packet.Packet) { p.MigReq = true })},
		{"responder/header/reserved-bits", "The reserved bits of the BTH are ignored.", fromFilter + "; " + fromCNP,
			accepted(func(p *packet.Packet) {
				p.Reserved4 = 0x01
				p.Reserved8 = 0x40
			})},
		{"responder/header/truncated", "A packet too short for its opcode's headers is dropped.", "rxe_recv.c rxe_rcv", func(t *tester.T) {
			q := t.Connect(packet.RC)
			expectDropped(q, func(p *packet.Packet) {
				p.PadCount = 0
				t.Transmit(nil, p.Append(nil)[:packet.BTHLen+8+packet.ICRCLen])
			})
		}},
		{"responder/pkey/limited-member", "A full member of a partition accepts a packet from a limited one.", fromKeys,
			accepted(func(p *packet.Packet) { p.PKey &^= 0x8000 })},
	}
}

// expectDropped has inject spoil a WRITE, and expects that to leave no trace: no
// answer, nothing stored, and its PSN still free.
func expectDropped(q *tester.QP, inject func(*packet.Packet)) {
	spoilt := q.Request(tester.Write(21)).First()
	inject(spoilt)
	q.ExpectSilence()
	q.NextRequest = spoilt.PSN
	q.AlsoExpectMemory(q.Do(tester.Write(16)))
}

func checkBTH(q *tester.QP, f *tester.Frame) {
	tester.Equal(q.T, "transport version", 0, f.Version)
	tester.Equal(q.T, "P_Key", fmt.Sprintf("%#04x", q.PKey), fmt.Sprintf("%#04x", f.PKey))
	q.T.Saw("MigReq: %v", f.MigReq)
}

func checkDontFragment(t *tester.T, f *tester.Frame) {
	t.NeedHeaders()
	if f.Envelope.Dst.Is6() {
		t.Skip("IPv6 has no such flag")
	}
	if f.BadICRC && !t.SeesHeader {
		t.Skip("without the raw link, only a good ICRC shows the flag")
	}
	tester.Equal(t, "Don't Fragment", true, !f.Envelope.MayFragment)
}
