package conformance

import (
	"fmt"

	"github.com/gorxe/gorxe/packet"
)

func responderHeaderCases() []Case {
	damaged := func(damage func(roce []byte)) func(*T) {
		return func(t *T) {
			q := t.Connect(packet.RC)
			q.expectDropped(func(p *packet.Packet) { q.InjectDamaged(p, damage) })
		}
	}
	accepted := func(change func(*packet.Packet)) func(*T) {
		return func(t *T) {
			q := t.Connect(packet.RC)
			m := q.Request(Write(32))
			change(m.first())
			q.exchange(m)
			q.alsoExpectMemory(m)
		}
	}
	return []Case{
		{"responder/header/fields", "A response has version 0, the QP's P_Key, no solicited bit, and a length that is a multiple of four.", fromAcknowledge, func(t *T) {
			q := t.Connect(packet.RC)
			m := q.Request(Write(32))
			q.Inject(m.Packets...)
			q.checkBTH(q.expect(m.Responses[0]))
		}},
		{"responder/header/dont-fragment", "A response over IPv4 has the Don't Fragment flag.", fromIPHeader, func(t *T) {
			q := t.Connect(packet.RC)
			m := q.Request(Write(32))
			q.Inject(m.Packets...)
			t.checkDontFragment(q.expect(m.Responses[0]))
		}},
		{"responder/icrc/sent", "Every response ends in the right ICRC, which covers its padding.", fromICRC, func(t *T) {
			t.needHeaders()
			t.ignoreICRC = false
			q := t.Connect(packet.RC)
			q.do(Write(4))
			for _, length := range q.unevenLengths() {
				q.do(Read(length))
			}
		}},
		{"responder/icrc/covers-payload", "A packet whose payload no longer matches its ICRC is dropped.", fromICRC,
			damaged(func(roce []byte) { roce[packet.RCWriteOnly.HeaderLen()] ^= 1 })},
		{"responder/icrc/covers-padding", "The ICRC covers the padding too.", "rxe_icrc.c rxe_icrc_check",
			damaged(func(roce []byte) { roce[len(roce)-packet.ICRCLen-1] ^= 1 })},
		{"responder/icrc/covers-headers", "The ICRC covers the transport headers.", fromICRC,
			damaged(func(roce []byte) { roce[1] ^= 0x40 })}, // MigReq, which nothing else objects to
		{"responder/icrc/spares-congestion-bits", "The ICRC does not cover the BTH's FECN and BECN bits, which a switch may set.", fromICRC, func(t *T) {
			t.needHeaders()
			q := t.Connect(packet.RC)
			m := q.Request(Write(32))
			q.InjectDamaged(m.first(), func(roce []byte) { roce[packet.ICRCMaskedByte] = 0xc0 })
			q.Expect(m.Responses...)
		}},
		{"responder/header/migreq", "A request is accepted with MigReq set, as adapters send it.", fromFilter + "; captures of ConnectX adapters",
			accepted(func(p *packet.Packet) { p.MigReq = true })},
		{"responder/header/reserved-bits", "The reserved bits of the BTH are ignored.", fromFilter + "; " + fromCNP,
			accepted(func(p *packet.Packet) { p.Reserved4, p.Reserved8 = 0x01, 0x40 })},
		{"responder/header/truncated", "A packet too short for its opcode's headers is dropped.", "rxe_recv.c rxe_rcv", func(t *T) {
			q := t.Connect(packet.RC)
			q.expectDropped(func(p *packet.Packet) {
				p.PadCount = 0
				t.send(nil, p.Append(nil)[:packet.BTHLen+8+packet.ICRCLen])
			})
		}},
		{"responder/pkey/limited-member", "A full member of a partition accepts a packet from a limited one.", fromKeys,
			accepted(func(p *packet.Packet) { p.PKey &^= 0x8000 })},
	}
}

// expectDropped has inject spoil a WRITE, and expects that to leave no trace: no
// answer, nothing stored, and its PSN still free.
func (q *QP) expectDropped(inject func(*packet.Packet)) {
	spoilt := q.Request(Write(21)).first()
	inject(spoilt)
	q.ExpectSilence()
	q.nextRequest = spoilt.PSN
	q.alsoExpectMemory(q.do(Write(16)))
}

func (q *QP) checkBTH(f *frame) {
	equal(q.t, "transport version", 0, f.Version)
	equal(q.t, "P_Key", fmt.Sprintf("%#04x", q.pkey), fmt.Sprintf("%#04x", f.PKey))
	q.t.Saw("MigReq: %v", f.MigReq)
}

func (t *T) checkDontFragment(f *frame) {
	t.needHeaders()
	if f.envelope.Dst.Is6() {
		t.Skip("IPv6 has no such flag")
	}
	if f.badICRC && !t.tester.wire.seesHeader() {
		t.Skip("without the raw link, only a good ICRC shows the flag")
	}
	equal(t, "Don't Fragment", true, !f.envelope.MayFragment)
}
