package sim_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// These tests play other makers' devices to gorxe. The ConnectX that bursts needs a socket, and is in package rxe.

func inBothModes(t *testing.T, test func(*testing.T, *rxetest.Script)) {
	for _, recovery := range []rxe.Recovery{rxe.RecoveryClassic, rxe.RecoveryFast} {
		t.Run(string(recovery), func(t *testing.T) {
			test(t, rxetest.NewScript(t, rxe.RC, rxe.Config{Recovery: recovery}, func(a *rxe.Attr) { a.Timeout = 14 }))
		})
	}
}

// injectTogether has the packets arrive while the device is busy, so that it takes them in one pass.
func injectTogether(s *rxetest.Script, packets ...*packet.Packet) {
	require.NoError(s.T, bridge.Engine(s.Device).Exclusive(func() error {
		s.Inject(packets...)
		return nil
	}))
}

// Like fpga-network-stack, it asks for an ACK with every packet, and frees one of its slots for each ACK, whatever its PSN.
func TestSenderThatCountsAcks(t *testing.T) {
	for _, slots := range []int{16, 500} {
		inBothModes(t, func(t *testing.T, s *rxetest.Script) {
			psn, answered := packet.PSN(100), packet.PSN(100)
			for range 4 {
				var requests []*packet.Packet
				for i := range slots {
					opcode := packet.RCWriteOnly
					if i%100 == 7 {
						opcode = packet.RCReadRequest
					}
					requests = append(requests, s.Packet(opcode, psn, 64))
					psn++
				}
				injectTogether(s, requests...)
				for _, answer := range s.Take() {
					require.Equal(t, answered, answer.PSN)
					answered++
					require.EqualValues(t, answered-100, answer.AETH.MSN)
				}
				require.Equal(t, psn, answered, "a slot is lost for good")
			}
		})
	}
}

func TestAcksBehindALongReadKeepTheirNumberAndOrder(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *rxetest.Script) {
		const long = 256
		injectTogether(s, s.Packet(packet.RCReadRequest, 100, long*256),
			s.Packet(packet.RCWriteOnly, 100+long, 0), s.Packet(packet.RCWriteOnly, 101+long, 0),
			s.Packet(packet.RCReadRequest, 102+long, 8), s.Packet(packet.RCWriteOnly, 103+long, 0))
		answers := s.Take()
		require.Len(t, answers, long+4)
		for i, answer := range answers {
			require.EqualValues(t, 100+i, answer.PSN)
		}
	})
}

// It takes 10 ms to fetch a READ's data, and drops the READ in hand if an earlier duplicate comes (C9-110).
// It has no ACK of its own for a WRITE that a READ follows.
func TestResponderThatFollowsC9110(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *rxetest.Script) {
		expected := packet.PSN(100)
		for _, ops := range [][]rxe.Op{{rxe.OpRead}, {rxe.OpRead}, {rxe.OpWrite, rxe.OpRead}} {
			for _, op := range ops {
				s.Post(rxe.SendWR{Op: op, SGEs: s.SGEs(0, 64)})
			}
			s.Network.Run(10 * time.Millisecond)
			var inHand *packet.Packet
			for _, p := range s.Take() {
				inHand = nil
				if p.PSN == expected {
					inHand = p
					expected++
				}
			}
			require.NotNil(t, inHand, "a duplicate has cancelled the READ")
			s.Inject(s.Packet(packet.RCReadResponseOnly, inHand.PSN, 64))
			for range ops {
				s.Expect(rxe.StatusSuccess)
			}
		}
		require.Zero(t, s.Counters()[trace.Retransmitted])
	})
}

func TestCNPSlowsReadResponsesForAWhile(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *rxetest.Script) {
		const packets = 4096
		s.MR = rxetest.Must(s.PD.RegMR(make([]byte, packets*256), rxetest.AllAccess))
		psn := packet.PSN(100)
		read := func(cnps int) time.Duration {
			s.Network.Run(time.Second)
			for range cnps {
				s.Network.Run(time.Millisecond)
				s.Inject(s.Packet(packet.CongestionNotification, 0, 0))
			}
			start := s.Network.Elapsed()
			s.Inject(s.Packet(packet.RCReadRequest, psn, packets*256))
			for end := psn + packets; ; s.Network.Run(10 * time.Microsecond) {
				for _, response := range s.Take() {
					require.Equal(t, psn, response.PSN)
					psn++
				}
				if psn == end {
					return s.Network.Elapsed() - start
				}
				require.Less(t, s.Network.Elapsed()-start, time.Second)
			}
		}
		once := read(1)
		require.Greater(t, once, time.Millisecond)
		require.Greater(t, read(3), 2*once)
		require.Zero(t, read(0), "the rate rises again")
	})
}

func TestOnlyWhatIsPacedIsECNCapable(t *testing.T) {
	for kind, want := range map[rxe.QPType]uint8{rxe.RC: packet.ECNCapable, rxe.UC: 0, rxe.UD: 0} {
		var classes []uint8
		s := rxetest.NewScript(t, kind, rxe.Config{TrafficClass: 0x6b, Tracer: func(e trace.Event) {
			if e.Kind == trace.PacketSent {
				classes = append(classes, e.Envelope.TrafficClass)
			}
		}})
		to := rxe.Datagram{AH: rxetest.Must(s.PD.CreateAH(rxe.Path{Dest: s.Envelope.Src})), QPN: 77}
		s.Post(rxe.SendWR{Op: rxe.OpSend, To: to})
		require.Equal(t, []uint8{0x68 | want}, classes, fmt.Sprint(kind))
	}
}
