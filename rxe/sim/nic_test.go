package sim_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/pcapgo"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
	"github.com/gorxe/gorxe/rxe/sim"
)

type captured struct {
	packet.Packet
	envelope packet.Envelope
}

// Other people's captures are not ours to ship, so they are read from beside the checkout.
func readCapture(t *testing.T, name string) (packets []*captured) {
	file, err := os.ReadFile("../../../shared/captures/public/" + name + ".pcap")
	if err != nil {
		t.Skip("no third-party captures beside the checkout")
	}
	reader := rxetest.Must(pcapgo.NewReader(bytes.NewReader(file)))
	for {
		frame, _, err := reader.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return packets
		}
		ip := gopacket.NewPacket(frame, reader.LinkType(), gopacket.Default).NetworkLayer()
		envelope, roce, err := packet.ParseEnvelope(append(bytes.Clone(ip.LayerContents()), ip.LayerPayload()...))
		require.NoError(t, err)
		c := &captured{envelope: envelope}
		require.NoError(t, c.Decode(roce))
		packets = append(packets, c)
	}
}

// A standIn is gorxe in the place of a capture's server. It chooses its own PSN and CM ID, and those alone are translated.
type standIn struct {
	*rxetest.Host
	network *sim.Network
	conn    *cm.Conn
	sent    []*captured
	shift   int // from the PSN that the NIC expected to the one that gorxe does
	id      mad.CommID
}

// The client's side of each capture is played to gorxe, whose program does what the server's did. Its packets must be the NIC's.
func TestAnswersMatchThoseOfAConnectX(t *testing.T) {
	// The NVMe server goes on to send a DREQ and leave its QP working, which package cm does not offer.
	for name, count := range map[string]int{"mellanox-cm-write": 17, "mellanox-nvme": 27} {
		for _, recovery := range []rxe.Recovery{rxe.RecoveryClassic, rxe.RecoveryFast} {
			t.Run(name+"/"+string(recovery), func(t *testing.T) {
				packets := readCapture(t, name)[:count]
				s := newStandIn(t, recovery, packets)
				for _, c := range packets {
					if c.envelope.Dst == s.Addr() {
						s.play(c)
					} else {
						s.match(c)
					}
				}
				require.Empty(t, s.sent)
			})
		}
	}
}

func newStandIn(t *testing.T, recovery rxe.Recovery, packets []*captured) *standIn {
	s := &standIn{network: rxetest.Must(sim.New(sim.Config{}))}
	s.Host = rxetest.NewHost(t, rxetest.Must(s.network.Open(rxe.Config{Addr: packets[0].envelope.Dst, Recovery: recovery})), 4096)
	s.network.Intercept(func(sent sim.Packet) fault.Action {
		c := &captured{envelope: sent.Envelope}
		require.NoError(t, c.Decode(bytes.Clone(sent.Data)))
		s.sent = append(s.sent, c)
		return 0
	})
	for _, c := range packets {
		if c.envelope.Dst == s.Addr() && c.Opcode.Has(packet.HasRETH) {
			rxetest.Must(s.PD.RegMRWithKey(make([]byte, c.RETH.Length), rxetest.AllAccess, rxe.Remote{Addr: c.RETH.Addr, Key: c.RETH.RKey}))
		}
	}
	req, rep := message[*mad.REQ](t, packets[0]), message[*mad.REP](t, packets[1])
	rxetest.Must(cm.Listen(s.PD, uint16(req.ServiceID), cm.Config{
		QP:             rxe.QPConfig{QPN: rep.QPN, SendCQ: s.CQ},
		InitiatorDepth: orNone(rep.InitiatorDepth), ResponderDepth: orNone(rep.ResponderResources), RNRRetry: orNone(rep.RNRRetryCount),
		Prepare: func(c *cm.Conn) ([]byte, error) {
			s.conn = c
			for range len(packets) {
				require.NoError(t, c.QP().PostRecv(rxe.RecvWR{SGEs: s.SGEs(0, 2048)}))
			}
			return rep.PrivateData[:], nil
		},
	}))
	return s
}

func orNone(n uint8) int {
	if n == 0 {
		return cm.None
	}
	return int(n)
}

func message[M mad.Message](t testing.TB, c *captured) M {
	m, ok := rxetest.Must(mad.Parse(c.Payload)).Message.(M)
	require.True(t, ok, "%v", &c.Packet)
	return m
}

// play delivers one of the client's packets.
func (s *standIn) play(c *captured) {
	p := c.Packet
	switch {
	case p.DestQP == packet.GSIQPN:
		m := rxetest.Must(mad.Parse(p.Payload))
		switch message := m.Message.(type) {
		case *mad.RTU:
			message.RemoteID = s.id
		case *mad.DREQ:
			message.RemoteID = s.id
		}
		p.SetPayload(m.Append(nil))
	case p.Opcode.IsRequest():
		p.PSN = p.PSN.Add(s.shift)
	}
	roce := p.Append(nil)
	c.envelope.Seal(roce)
	s.network.Inject(c.envelope, roce)
	s.network.Run(time.Microsecond)
}

// match has gorxe's program do what made the NIC send want, and compares gorxe's next packet with that.
func (s *standIn) match(want *captured) {
	t := s.T
	if want.Opcode.IsRequest() && want.DestQP != packet.GSIQPN {
		op := map[packet.Operation]rxe.Op{packet.OpSend: rxe.OpSend, packet.OpWrite: rxe.OpWrite, packet.OpRead: rxe.OpRead}[want.Opcode.Operation()]
		length := max(copy(s.MR.Bytes()[2048:], want.Payload), int(want.RETH.Length))
		wr := rxe.SendWR{Op: op, SGEs: s.SGEs(2048, length), Remote: rxe.Remote{Addr: want.RETH.Addr, Key: want.RETH.RKey}}
		require.NoError(t, s.conn.QP().PostSend(wr))
	}
	require.NotEmpty(t, s.sent, "gorxe did not send %v", &want.Packet)
	got := s.sent[0]
	s.sent = s.sent[1:]
	require.Equal(t, want.envelope.Dst, got.envelope.Dst)
	require.GreaterOrEqual(t, got.envelope.SrcPort, uint16(0xc000))
	if want.DestQP == packet.GSIQPN {
		s.matchMAD(want, got)
		return
	}
	if want.Opcode == packet.RCAck {
		got.PSN = got.PSN.Add(-s.shift)
		require.True(t, got.AETH.Syndrome.IsAck())
		got.AETH.Syndrome = want.AETH.Syndrome // gorxe gives no credits
	}
	got.ICRC = want.ICRC
	require.Equal(t, want.Append(nil), got.Append(nil), "want %v, got %v", &want.Packet, &got.Packet)
}

func (s *standIn) matchMAD(want, got *captured) {
	theirs, ours := rxetest.Must(mad.Parse(want.Payload)), rxetest.Must(mad.Parse(got.Payload))
	switch nic := theirs.Message.(type) {
	case *mad.REP:
		rep := message[*mad.REP](s.T, got)
		s.id = rep.LocalID
		s.shift = rep.StartingPSN.Sub(nic.StartingPSN)
		rep.LocalID = nic.LocalID
		rep.StartingPSN = nic.StartingPSN
		// These describe the device, and not the connection.
		rep.GUID = nic.GUID
		rep.TargetACKDelay = nic.TargetACKDelay
		rep.FlowControl = nic.FlowControl
		ours.Message = rep
	case *mad.DREP:
		drep := message[*mad.DREP](s.T, got)
		require.Equal(s.T, s.id, drep.LocalID)
		drep.LocalID = nic.LocalID
		ours.Message = drep
	}
	require.Equal(s.T, theirs, ours)
}
