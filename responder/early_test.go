package responder_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

func newFastScript(t *testing.T, peer link.Mark) *script {
	s := rxetest.NewScript(t, rxe.RC, rxe.Config{Recovery: rxe.RecoveryFast})
	s.PoseAs(peer)
	return s
}

func TestEarlyRequestsRunInOrderOnceTheGapCloses(t *testing.T) {
	s := newFastScript(t, link.FastGorxe)
	s.Receive(1, 0, 1000)
	first, middle, last := s.Packet(packet.RCSendFirst, 100, 256), s.Packet(packet.RCSendMiddle, 101, 256), s.Packet(packet.RCSendLast, 102, 9)
	s.Inject(last, middle, last, s.Packet(packet.RCSendOnly, 5000, 0))
	s.Sent("NAK (sequence error) 100")
	s.NoCompletion()
	require.EqualValues(t, 2, s.Counters()[trace.KeptEarly], "neither a copy, nor one far ahead")
	s.Inject(first)
	s.Sent("ACK 102")
	require.EqualValues(t, 521, s.Expect(rxe.StatusSuccess).Length)
	require.Equal(t, append(append(first.Payload, middle.Payload...), last.Payload...), s.MR.Bytes()[:521])
}

func TestNothingIsKeptBehindAnRNRNAK(t *testing.T) {
	s := newFastScript(t, link.FastGorxe)
	s.Inject(s.Packet(packet.RCSendOnly, 100, 0), s.Packet(packet.RCWriteOnly, 101, 8))
	s.Take()
	s.Receive(1, 0, 8)
	s.Inject(s.Packet(packet.RCSendOnly, 100, 0))
	s.Sent("ACK 100")
}

func TestEarlyReadWaitsForItsResend(t *testing.T) {
	s := newFastScript(t, link.FastGorxe)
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

func TestNothingIsKeptUnlessThePeerIsAFastGorxe(t *testing.T) {
	for name, c := range map[string]struct {
		mark  link.Mark
		habit func(*script, *packet.Packet)
	}{
		"foreign":                {link.Unmarked, func(*script, *packet.Packet) {}},
		"classic":                {link.ClassicGorxe, func(*script, *packet.Packet) {}},
		"marked, but IDs count":  {link.FastGorxe, func(s *script, _ *packet.Packet) { s.Envelope.ID = 4000 }},
		"marked, but no MigReq":  {link.FastGorxe, func(_ *script, p *packet.Packet) { p.MigReq = false }},
		"marked, but has credit": {link.FastGorxe, func(s *script, _ *packet.Packet) { s.Inject(s.Acknowledge(99, 5)) }},
	} {
		s := newFastScript(t, c.mark)
		early := s.Packet(packet.RCWriteOnly, 101, 8)
		c.habit(s, early)
		s.Inject(early, s.Packet(packet.RCWriteOnly, 100, 8))
		s.Sent("NAK (sequence error) 100", "ACK 100")
		require.Zero(t, s.Counters()[trace.KeptEarly], name)
	}
}

// A sender with fixed numbers starts one PSN too high and dies. Another takes its place, again and again.
func TestKeptRequestsDoNotOutliveTheirSender(t *testing.T) {
	s := newFastScript(t, link.FastGorxe)
	for psn := packet.PSN(100); psn < 106; psn += 2 {
		dead, live := s.Packet(packet.RCWriteOnly, psn+1, 8), s.Packet(packet.RCWriteOnly, psn+1, 8)
		live.Payload[0]++
		s.Inject(dead)
		s.Network.Run(time.Millisecond)
		s.Inject(s.Packet(packet.RCWriteOnly, psn, 0), live)
		require.Equal(t, live.Payload, s.MR.Bytes()[:8])
	}
	require.EqualValues(t, 3, s.Counters()[trace.KeptEarly])
}

func TestIdleQPGivesKeptRequestsBack(t *testing.T) {
	s := newFastScript(t, link.FastGorxe)
	s.Inject(s.Packet(packet.RCWriteOnly, 101, 8))
	require.Equal(t, 1, bridge.Engine(s.Device).Census().EarlyPackets)
	s.Network.Run(3 * time.Millisecond)
	require.Zero(t, bridge.Engine(s.Device).Census().EarlyPackets)
}
