package conformance

import (
	"time"

	"github.com/gorxe/gorxe/packet"
)

func cnpCases() []Case {
	return []Case{
		{"cnp/sent", "Requests marked Congestion Experienced draw a CNP to the sender's QP: opcode 0x81, BECN, PSN 0 and 16 bytes of zeros.", fromCNP, func(t *T) {
			q := t.Connect(packet.RC)
			t.route.TrafficClass = packet.ECNCongestion
			for range 4 {
				q.do(Write(4))
			}
			if !t.awaitCNP(t.cnpWait()) {
				t.Skip("the device sends no CNPs")
			}
			got := t.cnps[0]
			t.checkIntact(got)
			equal(t, "CNP", describe(q.cnp(q.tester)), got.describe())
			equal(t, "BECN", true, got.BECN)
			equal(t, "body of the CNP", packet.CNP{}.Reserved, got.CNP.Reserved)
			q.checkBTH(got)
		}},
		{"cnp/marked-read", "A READ request marked Congestion Experienced is answered as usual, and may draw a CNP.", fromCNP, func(t *T) {
			q := t.Connect(packet.RC)
			t.route.TrafficClass = packet.ECNCongestion
			for range 4 {
				q.do(Read(4))
			}
			if !t.awaitCNP(t.cnpWait()) {
				t.Saw("no CNP")
				return
			}
			t.Saw("a CNP")
			equal(t, "CNP", describe(q.cnp(q.tester)), t.cnps[0].describe())
		}},
		{"cnp/only-when-marked", "Packets that are only ECN-capable draw no CNP.", fromCNP, func(t *T) {
			q := t.Connect(packet.RC)
			t.route.TrafficClass = packet.ECNCapable
			q.do(Write(q.threePackets()))
			q.ExpectSilence()
			equal(t, "number of CNPs", 0, len(t.cnps))
		}},
		{"cnp/is-no-response", "A CNP completes no work, and may slow a sender but does not stop it.", fromCNP + "; " + fromStateFilter, func(t *T) {
			q := requester(t, FirstPSN(0))
			m := q.sent(Write(8))
			q.Inject(q.cnp(q.device))
			q.ExpectNoCompletion()
			q.finish(m)
			q.serve(q.Post(Write(20 * q.MTU())))
		}},
	}
}

// cnpWait is for a CNP that a device need not send.
func (t *T) cnpWait() time.Duration { return 10*t.tester.quiet + t.quiet() }

// awaitCNP reports whether a CNP has come, or comes soon.
func (t *T) awaitCNP(limit time.Duration) bool {
	return t.await(limit, func(wait time.Duration) bool {
		if len(t.cnps) == 0 {
			t.collect(wait)
		}
		return len(t.cnps) > 0
	})
}

func (q *QP) cnp(to packet.QPN) *packet.Packet {
	return &packet.Packet{BTH: packet.BTH{Opcode: packet.CongestionNotification, PKey: q.pkey, BECN: true, DestQP: to}}
}
