package responder_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

const hole = 256

// injectTogether has one pass of the receiver task find all the packets.
func injectTogether(s *script, packets ...*packet.Packet) {
	require.NoError(s.T, bridge.Engine(s.Device).Exclusive(func() error {
		s.Inject(packets...)
		return nil
	}))
}

func shortWrites(s *script, region *rxetest.Foreign, addrs ...uint64) (packets []*packet.Packet) {
	for i, addr := range addrs {
		p := s.Packet(packet.RCWriteOnly, packet.PSN(100+i), 8)
		p.RETH.Addr, p.RETH.RKey = addr, region.Key
		packets = append(packets, p)
	}
	return packets
}

func TestFailedCopyNAKsThePacketThatFailed(t *testing.T) {
	s := newScript(t)
	first := s.Packet(packet.RCWriteFirst, 100, 256)
	first.RETH = packet.RETH{RKey: s.RegisterForeign(hole).Key, Length: 600}
	s.Inject(first, s.Packet(packet.RCWriteMiddle, 101, 256), s.Packet(packet.RCWriteLast, 102, 88))
	s.Sent("NAK (remote access error) 101")
}

func TestMemoryOfAProcessThatHasEndedDrawsNoAnswer(t *testing.T) {
	for opcode, length := range map[packet.Opcode]int{packet.RCWriteOnly: 8, packet.RCSendOnly: 8, packet.RCReadRequest: 8, packet.RCFetchAdd: 0} {
		t.Run(opcode.String(), func(t *testing.T) {
			s := newScript(t)
			region := s.RegisterForeign(hole)
			region.Ended = true
			require.NoError(t, s.QP.PostRecv(rxe.RecvWR{SGEs: []rxe.SGE{{Length: 8, LKey: region.Key}}}))
			p := s.Packet(opcode, 100, length)
			p.RETH.Addr, p.RETH.RKey, p.AtomicETH.Addr, p.AtomicETH.RKey = 0, region.Key, 0, region.Key
			s.Inject(p, p)
			require.Empty(t, s.Take())
			require.Equal(t, qp.Error, bridge.QP(s.QP).State())
		})
	}
}

func TestShortWritesShareOneCopy(t *testing.T) {
	s := newScript(t)
	region := s.RegisterForeign(hole)
	writes := shortWrites(s, region, 0, 8, 0)
	injectTogether(s, writes...)
	for i, ack := range s.Sent("ACK 100", "ACK 101", "ACK 102") {
		require.EqualValues(t, i+1, ack.AETH.MSN)
	}
	require.Equal(t, append(writes[2].Payload, writes[1].Payload...), region.Bytes[:16])
	require.Equal(t, 1, region.Calls)
	require.EqualValues(t, 3, s.Counters()[trace.Executed])
}

func TestNothingTakesEffectAfterAShortWriteThatFailed(t *testing.T) {
	for name, next := range map[string]func(*script) *packet.Packet{
		"nothing":     nil,
		"a SEND":      func(s *script) *packet.Packet { return s.Packet(packet.RCSendOnly, 103, 8) },
		"an atomic":   func(s *script) *packet.Packet { return s.Packet(packet.RCFetchAdd, 103, 0) },
		"a duplicate": func(s *script) *packet.Packet { return s.Packet(packet.RCWriteOnly, 102, 8) },
		"a gap":       func(s *script) *packet.Packet { return s.Packet(packet.RCWriteOnly, 110, 8) },
		"a WRITE to other memory": func(s *script) *packet.Packet {
			return s.Packet(packet.RCWriteOnly, 103, 8)
		},
		"a WRITE with a bad key": func(s *script) *packet.Packet {
			p := s.Packet(packet.RCWriteOnly, 103, 8)
			p.RETH.RKey ^= 1
			return p
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			s.Receive(1, 0, 8)
			region := s.RegisterForeign(hole)
			before, own := bytes.Clone(region.Bytes), bytes.Clone(s.MR.Bytes())
			packets := shortWrites(s, region, 0, hole, 8)
			if next != nil {
				packets = append(packets, next(s))
			}
			injectTogether(s, packets...)
			require.EqualValues(t, 1, s.Sent("ACK 100", "NAK (remote access error) 101")[1].AETH.MSN)
			require.Equal(t, append(packets[0].Payload, before[8:]...), region.Bytes)
			require.Equal(t, own, s.MR.Bytes())
		})
	}
}

func TestReadSeesTheShortWriteBeforeIt(t *testing.T) {
	s := newScript(t)
	write, read := s.Packet(packet.RCWriteOnly, 100, 8), s.Packet(packet.RCReadRequest, 101, 8)
	injectTogether(s, write, read)
	sent := s.Take()
	require.Equal(t, write.Payload, sent[len(sent)-1].Payload)
}
