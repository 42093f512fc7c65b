//go:build linux

package rxe_test

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// A UDP socket hides the IPv4 ID, and 15 changes of this byte have the effect on the ICRC of another ID.
const weakByte = 93

func TestDamagedByteIsNeverDelivered(t *testing.T) {
	for name, c := range map[string]struct {
		mark    link.Mark
		earlier int
	}{"fast gorxe": {link.FastGorxe, 0}, "classic gorxe": {link.ClassicGorxe, 0}, "a constant ID": {link.Unmarked, 2}} {
		for _, kind := range []rxe.QPType{rxe.RC, rxe.UC, rxe.UD} {
			t.Run(name+"/"+kind.String(), func(t *testing.T) {
				h, src := rxetest.Live(t, rxe.Config{}, 1024), testnet.Addr(t)
				e := packet.Envelope{Src: src, Dst: h.Addr(), SrcPort: c.mark.Port(src), ID: 0}
				conn := rxetest.Must(net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(src, e.SrcPort))))
				defer conn.Close()
				h.QP = h.NewQP(rxe.QPConfig{Type: kind})
				if kind == rxe.UD {
					require.NoError(t, h.QP.Activate(0))
				} else {
					require.NoError(t, h.QP.Connect(rxe.Endpoint{Addr: src, QPN: 7, MTU: 1024}))
				}
				sent := uint64(0)
				send := func(change byte) {
					opcode, _ := packet.FindOpcode(kind.Transport(), packet.OpSend, packet.Only, 0)
					p := packet.Packet{BTH: packet.BTH{Opcode: opcode, DestQP: h.QP.QPN(), PKey: packet.DefaultPKey, MigReq: true}}
					p.SetPayload(make([]byte, 128))
					roce := p.Append(nil)
					e.Seal(roce)
					roce[weakByte] ^= change
					rxetest.Must(conn.WriteToUDPAddrPort(roce, netip.AddrPortFrom(h.Addr(), packet.Port)))
					sent++
				}
				received := func() uint64 {
					require.Eventually(t, func() bool {
						counters := h.Counters()
						return counters[trace.PacketReceived]+counters[trace.DropICRC] == sent
					}, time.Minute, 100*time.Microsecond)
					return h.Counters()[trace.PacketReceived]
				}
				for range c.earlier {
					send(0)
				}
				for change := 1; change < 256; change++ {
					send(byte(change))
				}
				require.EqualValues(t, c.earlier, received())
				send(0)
				require.EqualValues(t, c.earlier+1, received())
			})
		}
	}
}
