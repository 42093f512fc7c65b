package requester_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

const timeout = rxetest.ScriptTimeout

func newScript(t *testing.T, adjust ...func(*rxe.Attr)) *rxetest.Script {
	return rxetest.NewScript(t, rxe.RC, rxe.Config{}, adjust...)
}

func request(s *rxetest.Script, op rxe.Op, length int) rxe.SendWR {
	return rxe.SendWR{Op: op, SGEs: s.SGEs(0, length), Remote: rxe.Remote{Addr: 0x1000, Key: 5}}
}

func TestTimeoutResendsFromOldestUnackedAcrossTheWrap(t *testing.T) {
	s := newScript(t, func(a *rxe.Attr) { a.SendPSN, a.RetryCount = 0xfffffe, 1 })
	s.Post(request(s, rxe.OpSend, 700))
	s.Sent("SEND First 16777214", "SEND Middle 16777215", "SEND Last 0")
	s.Network.Run(time.Millisecond)
	s.Inject(s.Acknowledge(0xfffffe, packet.Ack)) // progress restarts the timer
	s.Network.Run(timeout - 1)
	s.Sent()
	s.Network.Run(1)
	s.Sent("SEND Middle 16777215", "SEND Last 0")
	s.Expect(rxe.StatusRetryExceeded)
	s.Sent()
	require.Equal(t, rxe.StateError, s.QP.State())
}

func TestRetryCountSevenRunsOut(t *testing.T) {
	s := newScript(t)
	s.Post(request(s, rxe.OpSend, 1), request(s, rxe.OpSend, 1))
	require.ErrorContains(t, s.Expect(rxe.StatusRetryExceeded).Err(), "UDP port 4791")
	s.Expect(rxe.StatusFlushed)
	require.Len(t, s.Take(), 2*8)
	require.Equal(t, 8*timeout, s.Network.Elapsed())
}

func TestOneGapCostsOneResend(t *testing.T) {
	s := newScript(t)
	s.Post(request(s, rxe.OpWrite, 700))
	s.Take()
	s.Inject(s.Acknowledge(101, packet.NAKSequence), s.Acknowledge(101, packet.NAKSequence))
	s.Sent("WRITE Middle 101", "WRITE Last 102")
}

func TestSequenceNAKAfterRNRNeitherHurriesNorCosts(t *testing.T) {
	s := newScript(t, func(a *rxe.Attr) { a.RetryCount, a.RNRRetry = 0, 2 })
	s.Post(request(s, rxe.OpSend, 300))
	for range 2 {
		s.Sent("SEND First 100", "SEND Last 101")
		s.Inject(s.Acknowledge(100, packet.RNRNAK(20)), s.Acknowledge(100, packet.NAKSequence))
		s.Network.Run(10240*time.Microsecond - 1)
		s.Sent()
		s.Network.Run(1)
		s.Inject(s.Acknowledge(100, packet.NAKSequence)) // one that was slow
	}
	s.Inject(s.Acknowledge(100, packet.RNRNAK(20)))
	s.Expect(rxe.StatusRNRRetryExceeded)
}

func TestAckForAnUnsentPSNIsDiscarded(t *testing.T) {
	s := newScript(t)
	s.Post(request(s, rxe.OpSend, 1))
	s.Inject(s.Acknowledge(101, packet.Ack))
	s.NoCompletion()
	require.EqualValues(t, 1, s.Counters()[trace.DropUnsentResponse])
}

func TestHardwareHabitsInAnAck(t *testing.T) {
	s := newScript(t)
	for i, migrated := range []bool{false, true} {
		s.Post(request(s, rxe.OpSend, 1))
		ack := s.Acknowledge(packet.PSN(100+i), 0) // no credits
		ack.MigReq, ack.Reserved4, ack.Reserved8, s.Envelope.SrcPort = migrated, 0x21, 0x41, 69
		s.Inject(ack)
		s.Expect(rxe.StatusSuccess)
	}
}

func TestPlainAckCannotCompleteAReadOrAnAtomic(t *testing.T) {
	for op, again := range map[rxe.Op]string{rxe.OpRead: "READ 100 length=8", rxe.OpFetchAdd: "FETCH_ADD 100"} {
		s := newScript(t)
		s.Post(request(s, op, 8))
		s.Inject(s.Acknowledge(100, packet.Ack))
		s.Sent(again, again)
		s.NoCompletion()
	}
}

func TestHoleInAReadIsAskedForAtOnceAndMayResumeWithAMiddle(t *testing.T) {
	s := newScript(t)
	s.Post(request(s, rxe.OpRead, 1000))
	s.Sent("READ 100 length=1000")
	responses := []*packet.Packet{
		s.Packet(packet.RCReadResponseFirst, 100, 256), s.Packet(packet.RCReadResponseMiddle, 101, 256),
		s.Packet(packet.RCReadResponseMiddle, 102, 256), s.Packet(packet.RCReadResponseLast, 103, 232),
	}
	s.Inject(responses[0], responses[2], responses[3])
	require.EqualValues(t, 0x1100, s.Sent("READ 101 length=744")[0].RETH.Addr)
	s.Inject(responses[1:]...)
	s.Expect(rxe.StatusSuccess)
	for i, p := range responses {
		require.Equal(t, p.Payload, s.MR.Bytes()[256*i:][:len(p.Payload)])
	}
}

func TestSplitReadKeepsItsBoundariesOnRetry(t *testing.T) {
	// This buffer makes a window of 16 packets, and so pieces of 8.
	s := rxetest.NewScript(t, rxe.RC, rxe.Config{SocketBuffer: 16 << 10})
	fenced := request(s, rxe.OpSend, 1)
	fenced.Flags = rxe.Fence
	s.Post(request(s, rxe.OpRead, 20*256), fenced)
	s.Sent("READ 100 length=2048", "READ 108 length=2048")
	s.Inject(s.Packet(packet.RCReadResponseFirst, 100, 256))
	s.Network.Run(timeout)
	s.Sent("READ 101 length=1792", "READ 108 length=2048")
	for psn := packet.PSN(101); psn < 120; psn++ {
		opcode := packet.RCReadResponseMiddle
		if psn == 107 || psn == 115 || psn == 119 {
			opcode = packet.RCReadResponseLast
		}
		if psn == 119 {
			s.Sent("READ 116 length=1024")
		}
		s.Inject(s.Packet(opcode, psn, 256))
	}
	s.Sent("SEND Only 120")
}

func TestDepthIsNeverExceeded(t *testing.T) {
	for _, depth := range []uint8{1, 4, 128} {
		s := newScript(t, func(a *rxe.Attr) { a.InitiatorDepth = depth })
		for range min(int(depth)+2, 128) {
			s.Post(request(s, rxe.OpRead, 1))
		}
		require.Len(t, s.Take(), int(depth))
		s.Inject(s.Packet(packet.RCReadResponseOnly, 100, 1))
		s.Post(request(s, rxe.OpRead, 1))
		require.Len(t, s.Take(), 1)
	}
}

func TestWorkWaitsBehindAnEmptyRead(t *testing.T) {
	s := newScript(t)
	s.Post(request(s, rxe.OpRead, 0), request(s, rxe.OpRead, 0), request(s, rxe.OpWrite, 1))
	s.Sent("READ 100 length=0", "READ 101 length=0")
	s.Inject(s.Packet(packet.RCReadResponseOnly, 100, 0), s.Packet(packet.RCReadResponseOnly, 101, 0))
	s.Sent("WRITE Only 102")
}

func TestResponsesThatDoNotFit(t *testing.T) {
	for name, c := range map[string]struct {
		op     rxe.Op
		opcode packet.Opcode
		length int
	}{
		"data for a SEND":     {rxe.OpSend, packet.RCReadResponseOnly, 8},
		"data for an atomic":  {rxe.OpFetchAdd, packet.RCReadResponseOnly, 8},
		"a result for a READ": {rxe.OpRead, packet.RCAtomicAck, 0},
		"too much data":       {rxe.OpRead, packet.RCReadResponseOnly, 12},
		"too little data":     {rxe.OpRead, packet.RCReadResponseOnly, 4},
		"no end":              {rxe.OpRead, packet.RCReadResponseFirst, 8},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			s.Post(request(s, c.op, 8))
			s.Inject(s.Packet(c.opcode, 100, c.length))
			s.Expect(rxe.StatusBadResponse)
			require.Equal(t, make([]byte, 16), s.MR.Bytes()[:16])
		})
	}
}

func TestFatalNAKFailsTheRequestThatItNames(t *testing.T) {
	for syndrome, status := range map[packet.Syndrome]rxe.Status{
		packet.NAKInvalidRequest: rxe.StatusRemoteInvalidRequest, packet.NAKRemoteAccess: rxe.StatusRemoteAccessError,
		packet.NAKRemoteOperation: rxe.StatusRemoteOperationError,
	} {
		s := newScript(t)
		s.Post(request(s, rxe.OpWrite, 1), request(s, rxe.OpWrite, 1), request(s, rxe.OpWrite, 1))
		s.Inject(s.Acknowledge(101, syndrome))
		s.Expect(rxe.StatusSuccess)
		s.Expect(status)
		s.Expect(rxe.StatusFlushed)
	}
}

func TestReservedSyndromeIsDropped(t *testing.T) {
	s := newScript(t)
	s.Post(request(s, rxe.OpWrite, 1), request(s, rxe.OpRead, 1))
	s.Take()
	response := s.Packet(packet.RCReadResponseOnly, 101, 1)
	for _, syndrome := range []packet.Syndrome{0x40, 0x5f, 0x64, 0x7f} {
		response.AETH.Syndrome = syndrome
		s.Inject(s.Acknowledge(101, syndrome), response)
	}
	s.NoCompletion()
	s.Sent()
	require.EqualValues(t, 8, s.Counters()[trace.DropReservedNAK])
	response.AETH.Syndrome = packet.Ack
	s.Inject(response)
	s.Expect(rxe.StatusSuccess)
	s.Expect(rxe.StatusSuccess)
}

func TestBadLKeyOfAReadOrAnAtomicFailsOnTheResponse(t *testing.T) {
	for _, c := range []struct {
		op       rxe.Op
		length   int
		sent     string
		response packet.Opcode
	}{
		{rxe.OpRead, 8, "READ 100 length=8", packet.RCReadResponseOnly},
		{rxe.OpRead, 600, "READ 100 length=600", packet.RCReadResponseFirst},
		{rxe.OpFetchAdd, 8, "FETCH_ADD 100", packet.RCAtomicAck},
		{rxe.OpCompareSwap, 8, "CMP_SWAP 100", packet.RCAtomicAck},
	} {
		for _, stale := range []bool{false, true} {
			s := newScript(t)
			wr, readOnly := request(s, c.op, c.length), rxetest.Must(s.PD.RegMR(s.MR.Bytes(), 0))
			if stale {
				wr.SGEs[0].LKey ^= 1
			} else {
				wr.SGEs[0] = readOnly.SGE(0, c.length)
			}
			s.Post(wr)
			s.Sent(c.sent)
			s.NoCompletion()
			response := s.Packet(c.response, 100, min(256, c.length))
			response.AtomicAckETH.Original = 1
			s.Inject(response)
			s.Expect(rxe.StatusLocalProtectionError)
			require.Equal(t, rxe.StateError, s.QP.State())
			require.Equal(t, make([]byte, c.length), s.MR.Bytes()[:c.length])
		}
	}
}

func TestDefectiveRequestFailsInOrderAndSendsNothing(t *testing.T) {
	for name, spoil := range map[string]func(*rxetest.Script, *rxe.SendWR){
		"key":       func(_ *rxetest.Script, wr *rxe.SendWR) { wr.SGEs[0].LKey ^= 1 },
		"range":     func(s *rxetest.Script, wr *rxe.SendWR) { wr.SGEs[0].Addr += uint64(len(s.MR.Bytes())) - 1 },
		"later SGE": func(s *rxetest.Script, wr *rxe.SendWR) { wr.SGEs = append(s.SGEs(0, 60000), rxe.SGE{Length: 1}) },
		"other PD": func(s *rxetest.Script, wr *rxe.SendWR) {
			wr.SGEs[0] = rxetest.Must(rxetest.Must(s.AllocPD()).RegMR(make([]byte, 8), 0)).SGE(0, 8)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			bad := request(s, rxe.OpSend, 8)
			spoil(s, &bad)
			s.Post(request(s, rxe.OpSend, 1), bad, request(s, rxe.OpSend, 1))
			s.NoCompletion()
			s.Inject(s.Acknowledge(100, packet.Ack))
			s.Expect(rxe.StatusSuccess)
			s.Expect(rxe.StatusLocalProtectionError)
			s.Expect(rxe.StatusFlushed)
			s.Sent("SEND Only 100")
		})
	}
}

func TestCNPHalvesTheWindow(t *testing.T) {
	s := rxetest.NewScript(t, rxe.RC, rxe.Config{SocketBuffer: 128 << 10})
	s.Post(request(s, rxe.OpWrite, 64<<10))
	sent := s.Take()
	require.Len(t, sent, 128)
	require.True(t, sent[127].AckReq, "the packet that fills the window must ask for an ACK")
	cnp := s.Packet(packet.CongestionNotification, 0, 0)
	s.Inject(cnp, cnp, s.Acknowledge(sent[127].PSN, packet.Ack))
	require.Len(t, s.Take(), 64) // two CNPs in one round trip count once
}

func TestDeadQPGivesUpItsShareOfTheWindow(t *testing.T) {
	s := rxetest.NewScript(t, rxe.RC, rxe.Config{SocketBuffer: 16 << 10}, func(a *rxe.Attr) { a.Timeout = 0 })
	s.Post(request(s, rxe.OpWrite, 64<<10))
	s.Take()
	s.QP = s.NewQP(rxe.QPConfig{})
	require.NoError(t, s.QP.Connect(rxe.Endpoint{Addr: s.Envelope.Src, QPN: 78}, func(a *rxe.Attr) { a.SendPSN = 5 }))
	s.Post(request(s, rxe.OpSend, 1))
	s.Sent()
	s.Network.Run(20 * time.Millisecond)
	s.Sent("SEND Only 5")
}
