//go:build interop

package interop

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// resendFlushes returns a tracer that sends each FLUSH again with the ICRC that
// rxe 6.12 wants, and no other change. rxe takes a FLUSH's headers for its payload
// too, so it sums them twice and drops a correct packet. A kernel without that
// fault drops the copy instead. IPv6 has no ID to complicate the sum.
func resendFlushes(t *testing.T) trace.Tracer {
	conn, err := net.DialUDP("udp6", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(lab.GuestIPv6, packet.Port)))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return func(e trace.Event) {
		var p packet.Packet
		if e.Kind != trace.PacketSent || p.Decode(e.Packet) != nil || p.Opcode != packet.RCFlush {
			return
		}
		e.Envelope.SrcPort = conn.LocalAddr().(*net.UDPAddr).AddrPort().Port()
		headers := slices.Clone(e.Packet[:len(e.Packet)-packet.ICRCLen])
		sum := crc32.Update(e.Envelope.ICRC(e.Packet), crc32.IEEETable, headers)
		_, err := conn.Write(binary.LittleEndian.AppendUint32(headers, sum))
		assert.NoError(t, err)
	}
}

// Only this way round: Debian 12's rdma-core cannot post a FLUSH.
func TestFlushToKernel(t *testing.T) {
	from, to := gorxeEndWith(t, rxe.Config{Addr: lab.HostIPv6, Tracer: resendFlushes(t)}), kernelEnd(t, lab.GuestIPv6)
	from.join(to, agent.RC)
	require.ErrorIs(t, to.PostSend(to.qp.Handle, []agent.SendWR{{Opcode: agent.OpFlush}}), errors.ErrUnsupported)

	const length = 3000
	local, remote := from.region(length), to.region(length)
	flush := agent.SendWR{Opcode: agent.OpFlush, FlushLength: length, RemoteAddr: remote.Addr, RKey: remote.RKey}
	for range 3 {
		from.expect(agent.StatusSuccess, local.rdma(agent.OpWrite, remote, length))
		require.Equal(t, agent.CompletedFlush, from.expect(agent.StatusSuccess, flush).Opcode)
	}
	remote.want = local.want
	remote.check()

	// The kernel's refusals show that it read the length and the type as gorxe meant them.
	flush.FlushLength++
	from.expect(agent.StatusRemoteAccess, flush)
	from.join(to, agent.RC)
	noFlush := to.regionOf(agent.MRSpec{Length: 64, Access: agent.AccessLocalWrite | agent.AccessRemote})
	from.expect(agent.StatusRemoteAccess, agent.SendWR{Opcode: agent.OpFlush, FlushLength: 64, RemoteAddr: noFlush.Addr, RKey: noFlush.RKey})
}
