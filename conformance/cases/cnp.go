package cases

import (
	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/packet"
)

func cnpCases() []goCase {
	return []goCase{
		{"cnp/sent", "Requests marked Congestion Experienced draw a CNP to the sender's QP: opcode 0x81, BECN, PSN 0 and 16 bytes of zeros.", annex(44) + "; " + fromCNP, func(t *tester.T) {
			q := t.Connect(packet.RC)
			if !drawsCNP(q, tester.Write(4)) {
				t.Skip("the device sends no CNPs")
			}
			got := t.CNPs[0]
			t.CheckIntact(got)
			t.ExpectSame("CNP", cnp(q, q.TesterQPN), got)
			tester.Equal(t, "BECN", true, got.BECN)
			tester.Equal(t, "body of the CNP", packet.CNP{}.Reserved, got.CNP.Reserved)
			checkBTH(q, got)
		}},
		{"cnp/marked-read", "A READ request marked Congestion Experienced is answered as usual, and may draw a CNP.", fromCNP, func(t *tester.T) {
			q := t.Connect(packet.RC)
			if !drawsCNP(q, tester.Read(4)) {
				t.Saw("no CNP")
				return
			}
			t.Saw("a CNP")
			t.ExpectSame("CNP", cnp(q, q.TesterQPN), t.CNPs[0])
		}},
		{"cnp/only-when-marked", "Packets that are only ECN-capable draw no CNP.", fromCNP, func(t *tester.T) {
			q := t.Connect(packet.RC)
			t.Route.TrafficClass = packet.ECNCapable
			q.Do(tester.Write(q.ThreePackets()))
			q.ExpectSilence()
			tester.Equal(t, "number of CNPs", 0, len(t.CNPs))
		}},
		{"cnp/is-no-response", "A CNP completes no work, and may slow a sender but does not stop it.", annex(45, 46) + "; " + fromCNP + "; " + fromStateFilter, func(t *tester.T) {
			q := requester(t, tester.FirstPSN(0))
			m := sent(q, tester.Write(8))
			q.Inject(cnp(q, q.QPN))
			q.ExpectNoCompletion()
			q.Finish(m)
			q.Serve(q.Post(tester.Write(20 * q.MTU())))
		}},
	}
}

// drawsCNP sends a few requests marked Congestion Experienced. It waits only briefly, since a device need not send a CNP.
func drawsCNP(q *tester.QP, w tester.Work) bool {
	q.T.Route.TrafficClass = packet.ECNCongestion
	for range 4 {
		q.Do(w)
	}
	return q.T.AwaitCNP(10*q.T.MinQuiet + q.T.Quiet())
}

func cnp(q *tester.QP, to packet.QPN) *packet.Packet {
	return &packet.Packet{BTH: packet.BTH{Opcode: packet.CongestionNotification, PKey: q.PKey, BECN: true, DestQP: to}}
}
