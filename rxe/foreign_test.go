//go:build linux

package rxe_test

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// A nic plays another maker's device to a live one, through a plain socket.
type nic struct {
	*rxetest.Host
	conn     *net.UDPConn
	envelope packet.Envelope
	warnings chan error
}

func newNIC(t *testing.T, cfg rxe.Config, regionLen int) *nic {
	n := &nic{warnings: make(chan error, 16)}
	cfg.Warn = func(warning error) { n.warnings <- warning }
	n.Host = rxetest.Live(t, cfg, regionLen)
	n.envelope = packet.Envelope{Src: testnet.Addr(t), Dst: n.Addr(), SrcPort: packet.Port}
	n.conn = rxetest.Must(net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(n.envelope.Src, packet.Port))))
	t.Cleanup(func() { n.conn.Close() })
	require.NoError(t, n.conn.SetReadDeadline(time.Now().Add(time.Minute)))
	require.NoError(t, n.QP.Connect(rxe.Endpoint{Addr: n.envelope.Src, QPN: 7, MTU: 1024}, func(a *rxe.Attr) { a.Timeout = 10 }))
	return n
}

func (n *nic) send(p *packet.Packet, port uint16) {
	p.DestQP = n.QP.QPN()
	p.PKey = packet.DefaultPKey
	roce := p.Append(nil)
	n.envelope.ID++
	n.envelope.Seal(roce)
	rxetest.Must(n.conn.WriteToUDPAddrPort(roce, netip.AddrPortFrom(n.Addr(), port)))
}

func (n *nic) receive() (p packet.Packet, from netip.AddrPort) {
	buf := make([]byte, packet.MaxLen)
	length, from, err := n.conn.ReadFromUDPAddrPort(buf)
	require.NoError(n.T, err)
	require.NoError(n.T, p.Decode(buf[:length]))
	return p, from
}

// Like a ConnectX, it has no send window, asks for an ACK at the end of a message, and ignores CNPs.
// It has no ACK timer, so it hangs unless every loss draws a NAK.
func TestBurstIntoASmallBufferNeedsNoTimer(t *testing.T) {
	const total = 512
	for _, recovery := range []rxe.Recovery{rxe.RecoveryClassic, rxe.RecoveryFast} {
		for _, perMessage := range []int{total, 1} {
			n := newNIC(t, rxe.Config{Recovery: recovery, SocketBuffer: 100 << 10}, total<<10)
			data := rxetest.Fill(make([]byte, total<<10), 1)
			burst := func(from int) {
				for i := from; i < total; i++ {
					p := &packet.Packet{BTH: packet.BTH{PSN: packet.PSN(i), AckReq: i == total-1}}
					p.Opcode, _ = packet.FindOpcode(packet.RC, packet.OpWrite, packet.PositionOf(i%perMessage, perMessage), 0)
					p.RETH = packet.RETH{Addr: n.MR.Addr() + uint64(i)<<10, RKey: n.MR.Key(), Length: uint32(perMessage) << 10}
					p.SetPayload(data[i<<10:][:1024])
					n.send(p, packet.Port)
				}
			}
			for from := 0; from < total; {
				// At line rate, the burst is over before a receiver wakes.
				require.NoError(t, bridge.Engine(n.Device).Exclusive(func() error {
					burst(from)
					return nil
				}))
				answer, _ := n.receive()
				for answer.Opcode != packet.RCAck {
					answer, _ = n.receive()
				}
				from = int(answer.PSN)
				if answer.AETH.Syndrome.IsAck() {
					from++
				}
			}
			require.NoError(t, n.Close())
			require.Equal(t, data, n.MR.Bytes())
			require.Len(t, n.warnings, 1)
			require.ErrorContains(t, <-n.warnings, "net.core.rmem_max")
		}
	}
}

func TestAnswerToTheSourcePortIsNamed(t *testing.T) {
	n := newNIC(t, rxe.Config{}, 8)
	n.Post(rxe.SendWR{Op: rxe.OpWrite})
	request, from := n.receive()
	require.GreaterOrEqual(t, from.Port(), uint16(0xc000))
	n.send(&packet.Packet{BTH: packet.BTH{Opcode: packet.RCAck, PSN: request.PSN}}, from.Port())
	n.Expect(rxe.StatusRetryExceeded)
	require.NoError(t, n.Close())
	require.Len(t, n.warnings, 1)
	require.ErrorContains(t, <-n.warnings, n.envelope.Src.String()+" sends to this device's UDP source port")
	require.EqualValues(t, 1, n.Counters()[trace.DropWrongPort])
}
