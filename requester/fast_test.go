package requester_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

const (
	roundTrip  = 20 * time.Microsecond
	probeDelay = 3 * roundTrip
)

// newFastScript measures the round trip with PSN 100.
func newFastScript(t *testing.T, peer link.Mark, adjust ...func(*rxe.Attr)) *rxetest.Script {
	s := rxetest.NewScript(t, rxe.RC, rxe.Config{Recovery: rxe.RecoveryFast}, adjust...)
	s.PoseAs(peer)
	s.Post(rxe.SendWR{Op: rxe.OpSend})
	s.Sent("SEND Only 100")
	s.Network.Run(roundTrip)
	s.Inject(s.Acknowledge(100, packet.Ack))
	s.Expect(rxe.StatusSuccess)
	return s
}

func TestProbeMendsALostTail(t *testing.T) {
	s := newFastScript(t, link.FastGorxe)
	s.Post(rxe.SendWR{Op: rxe.OpSend, SGEs: s.SGEs(0, 700)})
	s.Sent("SEND First 101", "SEND Middle 102", "SEND Last 103")
	s.Network.Run(probeDelay - 1)
	s.Sent()
	s.Network.Run(1)
	require.True(t, s.Sent("SEND First 101")[0].AckReq)
	s.Inject(s.Acknowledge(101, packet.Ack))
	s.Sent("SEND Middle 102", "SEND Last 103")
	s.Inject(s.Acknowledge(103, packet.Ack))
	s.Expect(rxe.StatusSuccess)
	require.Zero(t, s.Counters()[trace.Retry])
}

func TestReadIsRepeatedOnlyOnceItIsKnownToBeLost(t *testing.T) {
	s := newFastScript(t, link.FastGorxe)
	read := rxe.SendWR{Op: rxe.OpRead, SGEs: s.SGEs(0, 8)}
	s.Post(read)
	s.Sent("READ 101 length=8")
	s.Network.Run(probeDelay)
	require.Zero(t, s.Sent("WRITE Only 100")[0].RETH.Length)
	s.Inject(s.Packet(packet.RCReadResponseOnly, 101, 8)) // the peer was only slow
	s.Expect(rxe.StatusSuccess)

	s.Post(read)
	s.Sent("READ 102 length=8")
	s.Network.Run(2 * probeDelay)
	s.Sent("WRITE Only 101")
	s.Inject(s.Acknowledge(100, packet.Ack)) // for the first probe
	s.Sent()
	s.Inject(s.Acknowledge(101, packet.Ack))
	s.Sent("READ 102 length=8")
}

func TestDeadPeerDrawsFewProbesAndFailsOnTime(t *testing.T) {
	s := newFastScript(t, link.FastGorxe, func(a *rxe.Attr) { a.RetryCount = 2 })
	start := s.Network.Elapsed()
	s.Post(rxe.SendWR{Op: rxe.OpSend, SGEs: s.SGEs(0, 64*256)})
	s.Expect(rxe.StatusRetryExceeded)
	require.Equal(t, 3*rxetest.ScriptTimeout, s.Network.Elapsed()-start)
	require.Less(t, len(s.Take()), 64+3*12)
}

func TestNoProbeWithoutATimeout(t *testing.T) {
	s := newFastScript(t, link.FastGorxe, func(a *rxe.Attr) { a.Timeout = 0 })
	s.Post(rxe.SendWR{Op: rxe.OpSend})
	s.Network.Run(time.Hour)
	s.Sent("SEND Only 101")
}

func TestGapsAreGivenTimeOnceOneHasClosedByItself(t *testing.T) {
	s := newFastScript(t, link.FastGorxe)
	s.Post(rxe.SendWR{Op: rxe.OpSend, SGEs: s.SGEs(0, 700)})
	s.Take()
	s.Inject(s.Acknowledge(101, packet.NAKSequence))
	s.Sent("SEND First 101", "SEND Middle 102", "SEND Last 103")
	s.Inject(s.Acknowledge(103, packet.Ack)) // far too soon to be for the resend
	s.Expect(rxe.StatusSuccess)

	s.Post(rxe.SendWR{Op: rxe.OpSend, SGEs: s.SGEs(0, 300)})
	s.Take()
	s.Inject(s.Acknowledge(104, packet.NAKSequence))
	s.Network.Run(roundTrip - 1)
	s.Sent()
	s.Network.Run(1)
	s.Sent("SEND First 104", "SEND Last 105")
}

func TestReadIsProbedAfterAnOutage(t *testing.T) {
	s := newFastScript(t, link.FastGorxe)
	s.Post(rxe.SendWR{Op: rxe.OpRead, SGEs: s.SGEs(0, 8)})
	s.Network.Run(rxetest.ScriptTimeout) // many probes are lost, and then the resend
	s.Take()
	s.Network.Run(probeDelay)
	s.Sent("WRITE Only 100")
	s.Inject(s.Acknowledge(100, packet.Ack))
	s.Sent("READ 101 length=8")
}

func TestForeignPeerGetsNoDuplicateWhileItOwesAResult(t *testing.T) {
	for _, ops := range [][]rxe.Op{{rxe.OpRead}, {rxe.OpFetchAdd}, {rxe.OpWrite, rxe.OpRead}} {
		s := newFastScript(t, link.Unmarked)
		for _, op := range ops {
			s.Post(rxe.SendWR{Op: op, SGEs: s.SGEs(0, 8)})
		}
		s.Network.Run(rxetest.ScriptTimeout - 1)
		require.Len(t, s.Take(), len(ops))
	}
}

func TestProbeNeverCostsAnRNRRetry(t *testing.T) {
	limited := func(a *rxe.Attr) { a.RNRRetry = 3 }
	for _, op := range []rxe.Op{rxe.OpSend, rxe.OpWriteImm} {
		for peer, want := range map[link.Mark][]string{link.Unmarked: nil, link.FastGorxe: {"WRITE Only 100"}} {
			s := newFastScript(t, peer, limited)
			s.Post(rxe.SendWR{Op: op})
			s.Take()
			s.Network.Run(probeDelay)
			s.Sent(want...)
		}
	}
}

func TestOneSlowAckOfAForeignPeerIsNoLoss(t *testing.T) {
	s := newFastScript(t, link.Unmarked)
	for range 4 {
		s.Post(rxe.SendWR{Op: rxe.OpWrite})
	}
	s.Take()
	s.Network.Run(probeDelay)
	s.Sent("WRITE Only 101")
	s.Inject(s.Acknowledge(101, packet.Ack))
	s.Network.Run(2 * probeDelay)
	s.Sent("WRITE Only 102")
	s.Inject(s.Acknowledge(102, packet.Ack))
	s.Sent("WRITE Only 103", "WRITE Only 104")
}

func TestWithoutATimeoutWhatWasOvertakenIsStillSentAgain(t *testing.T) {
	s := newFastScript(t, link.FastGorxe, func(a *rxe.Attr) { a.Timeout = 0 })
	s.Post(rxe.SendWR{Op: rxe.OpWrite}, rxe.SendWR{Op: rxe.OpWrite})
	s.Take()
	s.Network.Run(roundTrip)
	s.Inject(s.Acknowledge(101, packet.Ack))
	s.Inject(s.Acknowledge(101, packet.NAKSequence)) // 102 came first and was dropped, and the ACK overtook this
	s.Network.Run(probeDelay)
	s.Sent("WRITE Only 102")
}

func TestFirstBurstThatMeetsAnRNRNAKStillTimesThePath(t *testing.T) {
	s := rxetest.NewScript(t, rxe.RC, rxe.Config{Recovery: rxe.RecoveryFast}, func(a *rxe.Attr) {
		a.Timeout = 0
		a.RNRRetry = 3
	})
	s.PoseAs(link.FastGorxe)
	s.Post(rxe.SendWR{Op: rxe.OpSend})
	s.Network.Run(roundTrip)
	s.Inject(s.Acknowledge(100, packet.RNRNAK(1)))
	s.Network.Run(packet.RNRTimer(1).Duration() + probeDelay)
	s.Sent("SEND Only 100", "SEND Only 100", "WRITE Only 99")
}

func TestReadThatIsNeverAnsweredIsNotRepeatedForEver(t *testing.T) {
	s := newFastScript(t, link.FastGorxe, func(a *rxe.Attr) { a.Timeout = 0 })
	s.Post(rxe.SendWR{Op: rxe.OpRead, SGEs: s.SGEs(0, 8)})
	s.Inject(s.Acknowledge(101, packet.NAKSequence))
	for probes := 0; s.Network.Step(); {
		if sent := s.Take(); len(sent) > 0 && sent[len(sent)-1].Opcode == packet.RCWriteOnly {
			s.Inject(s.Acknowledge(100, packet.Ack))
			probes++
		}
		require.Less(t, probes, 30)
	}
	require.NotZero(t, s.Counters()[trace.ProbeFoundLoss])
}

func TestSlowPeerStillGetsNewWork(t *testing.T) {
	s := newFastScript(t, link.Unmarked, func(a *rxe.Attr) { a.Timeout = 0 })
	s.Post(rxe.SendWR{Op: rxe.OpWrite})
	s.Network.Run(time.Second)
	s.Post(rxe.SendWR{Op: rxe.OpWrite})
	s.Sent("WRITE Only 101", "WRITE Only 102")
}

func TestForeignPeerIsNeverProbedWithoutATimeout(t *testing.T) {
	s := newFastScript(t, link.Unmarked, func(a *rxe.Attr) { a.Timeout = 0 })
	s.Post(rxe.SendWR{Op: rxe.OpWrite})
	s.Inject(s.Acknowledge(101, packet.NAKSequence))
	s.Network.Run(time.Second)
	s.Sent("WRITE Only 101", "WRITE Only 101")
}
