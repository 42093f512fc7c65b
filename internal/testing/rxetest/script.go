package rxetest

import (
	"bytes"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
)

// A Script plays the peer of one simulated queue pair by hand, so that a test
// reads like a packet trace. Both ends start at PSN 100, with MTU 256.
type Script struct {
	*Host
	Network  *sim.Network
	Envelope packet.Envelope // of injected packets
	sent     []*packet.Packet
}

// ScriptTimeout is the ACK timeout of a Script's queue pair: code 10.
const ScriptTimeout = 4096 << 10 * time.Nanosecond

// NewScript connects a queue pair of the given type to the script.
func NewScript(t testing.TB, kind rxe.QPType, cfg rxe.Config, adjust ...func(*rxe.Attr)) *Script {
	s := &Script{Network: Must(sim.New(sim.Config{}))}
	s.Host = NewHost(t, Must(s.Network.Open(cfg)), 64<<10)
	s.Envelope = packet.Envelope{Src: netip.MustParseAddr("192.0.2.9"), Dst: s.Addr()}
	s.Network.Intercept(func(sent sim.Packet) fault.Action {
		p := new(packet.Packet)
		require.NoError(t, p.Decode(bytes.Clone(sent.Data)))
		require.True(t, sent.Envelope.Verify(sent.Data))
		s.sent = append(s.sent, p)
		return 0
	})
	s.QP = s.NewQP(rxe.QPConfig{Type: kind})
	if kind == rxe.UD {
		require.NoError(t, s.QP.Activate(0))
		return s
	}
	first := func(a *rxe.Attr) {
		a.SendPSN = 100
		a.Timeout = 10
	}
	peer := rxe.Endpoint{Addr: s.Envelope.Src, QPN: 77, PSN: 100, MTU: 256, ReadDepth: 16}
	require.NoError(t, s.QP.Connect(peer, append([]func(*rxe.Attr){first}, adjust...)...))
	return s
}

// PoseAs has the script's packets look like those of a gorxe with that mark. At first they look like another maker's.
func (s *Script) PoseAs(mark link.Mark) { s.Envelope.SrcPort = mark.Port(s.Envelope.Src) }

// Packet returns a packet for the queue pair, with a payload of n bytes that depend on its PSN.
func (s *Script) Packet(opcode packet.Opcode, psn packet.PSN, n int) *packet.Packet {
	p := &packet.Packet{BTH: packet.BTH{Opcode: opcode, PSN: psn, DestQP: s.QP.QPN(), PKey: packet.DefaultPKey, AckReq: opcode.IsRequest() && opcode.EndsMessage()}}
	p.MigReq = true
	p.AETH.Syndrome = packet.Ack
	p.RETH = packet.RETH{Addr: s.MR.Addr(), RKey: s.MR.Key(), Length: uint32(n)}
	p.AtomicETH = packet.AtomicETH{Addr: s.MR.Addr(), RKey: s.MR.Key(), SwapAdd: 1}
	if opcode.Has(packet.HasPayload) {
		p.SetPayload(Fill(make([]byte, n), uint64(psn)))
	}
	return p
}

// Acknowledge returns an ACK or a NAK.
func (s *Script) Acknowledge(psn packet.PSN, syndrome packet.Syndrome) *packet.Packet {
	p := s.Packet(packet.RCAck, psn, 0)
	p.AETH.Syndrome = syndrome
	return p
}

// Inject delivers packets with true ICRCs, one at a time.
func (s *Script) Inject(packets ...*packet.Packet) {
	for _, p := range packets {
		s.InjectBytes(p.Append(nil))
	}
}

// InjectBytes seals and delivers one packet.
func (s *Script) InjectBytes(roce []byte) {
	s.Envelope.Seal(roce)
	s.Network.Inject(s.Envelope, roce)
}

// Take returns what the device has sent since the last call.
func (s *Script) Take() (sent []*packet.Packet) {
	s.Network.Run(0)
	sent = s.sent
	s.sent = nil
	return sent
}

// Sent checks what the device has sent since the last call, each packet as in
// "SEND First 100", "READ 100 length=512" or "NAK (sequence error) 101".
func (s *Script) Sent(want ...string) []*packet.Packet {
	s.T.Helper()
	var got []string
	sent := s.Take()
	for _, p := range sent {
		switch line := fmt.Sprintf("%s %d", p.Opcode.String()[len("RC "):], p.PSN); p.Opcode {
		case packet.RCAck:
			got = append(got, fmt.Sprintf("%v %d", p.AETH.Syndrome, p.PSN))
		case packet.RCReadRequest:
			got = append(got, fmt.Sprintf("%s length=%d", line, p.RETH.Length))
		case packet.CongestionNotification:
			got = append(got, "CNP")
		default:
			got = append(got, line)
		}
	}
	require.Equal(s.T, want, got)
	return sent
}

// NoCompletion checks that the CQ is empty, without letting time pass.
func (s *Script) NoCompletion() {
	s.T.Helper()
	s.Network.After(0, func() {}) // for the empty poll to step
	require.Zero(s.T, Must(s.CQ.Poll(make([]rxe.Completion, 1))))
}
