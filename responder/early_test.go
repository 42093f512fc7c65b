package responder_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

func TestEarlyRequestsRunInOrderOnceTheGapCloses(t *testing.T) {
	s := rxetest.NewScript(t, rxe.RC, rxe.Config{Recovery: rxe.RecoveryFast})
	s.Receive(1, 0, 1000)
	first, middle, last := s.Packet(packet.RCSendFirst, 100, 256), s.Packet(packet.RCSendMiddle, 101, 256), s.Packet(packet.RCSendLast, 102, 9)
	s.Inject(last, middle, last, s.Packet(packet.RCSendOnly, 5000, 0))
	s.Sent("NAK (sequence error) 100")
	s.NoCompletion()
	require.EqualValues(t, 2, s.Counters()[trace.KeptEarly], "neither a copy, nor one far ahead")
	s.Inject(first)
	s.Sent("ACK 101") // the Last waits for its resend
	s.NoCompletion()
	s.Inject(last)
	s.Sent("ACK 102")
	require.EqualValues(t, 521, s.Expect(rxe.StatusSuccess).Length)
	require.Equal(t, append(append(first.Payload, middle.Payload...), last.Payload...), s.MR.Bytes()[:521])
}

func TestNothingIsKeptBehindAnRNRNAK(t *testing.T) {
	s := rxetest.NewScript(t, rxe.RC, rxe.Config{Recovery: rxe.RecoveryFast})
	s.Inject(s.Packet(packet.RCSendOnly, 100, 0), s.Packet(packet.RCWriteOnly, 101, 8))
	s.Take()
	s.Receive(1, 0, 8)
	s.Inject(s.Packet(packet.RCSendOnly, 100, 0))
	s.Sent("ACK 100")
}

func TestEarlyReadWaitsForItsResend(t *testing.T) {
	s := rxetest.NewScript(t, rxe.RC, rxe.Config{Recovery: rxe.RecoveryFast})
	lost, write, read := s.Packet(packet.RCWriteOnly, 100, 8), s.Packet(packet.RCWriteOnly, 101, 8), s.Packet(packet.RCReadRequest, 102, 300)
	s.Inject(write, read, s.Packet(packet.RCFetchAdd, 104, 0), s.Packet(packet.RCWriteOnly, 105, 8))
	s.Sent("NAK (sequence error) 100")
	s.Inject(lost)
	s.Sent("ACK 101")
	s.Inject(write)
	s.Sent("ACK 101")
	s.Inject(read)
	s.Sent("READ_RESPONSE First 102", "READ_RESPONSE Last 103")
	s.Inject(s.Packet(packet.RCFetchAdd, 104, 0))
	require.EqualValues(t, 105, s.Take()[1].PSN, "the WRITE behind them was kept")
}

func TestKeptLastRunsOnceTheRequesterHasMovedOn(t *testing.T) {
	s := rxetest.NewScript(t, rxe.RC, rxe.Config{Recovery: rxe.RecoveryFast})
	s.Receive(1, 0, 1000)
	s.Inject(s.Packet(packet.RCSendLast, 101, 9), s.Packet(packet.RCSendFirst, 100, 256))
	s.Sent("NAK (sequence error) 100")
	s.Inject(s.Packet(packet.RCWriteOnly, 102, 8))
	s.Sent("ACK 102")
	s.Expect(rxe.StatusSuccess)
}

func TestAckOfADuplicateStopsShortOfALast(t *testing.T) {
	s := rxetest.NewScript(t, rxe.RC, rxe.Config{Recovery: rxe.RecoveryFast})
	s.Receive(1, 0, 1000)
	first, last := s.Packet(packet.RCSendFirst, 100, 256), s.Packet(packet.RCSendLast, 102, 9)
	s.Inject(first, s.Packet(packet.RCSendMiddle, 101, 256), last)
	s.Sent("ACK 102")
	s.Inject(first)
	s.Sent("ACK 101")
	s.Inject(last)
	s.Sent("ACK 102")
	first.AckReq = true // a probe
	s.Inject(first)
	s.Sent("ACK 102")
}
