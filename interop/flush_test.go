//go:build interop

package interop

import (
	"encoding/binary"
	"errors"
	"flag"
	"hash/crc32"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
	"github.com/gorxe/gorxe/trace"
)

var newRDMACore = flag.String("rdma-core", "", "a `folder` in the lab's share with conda-forge's rdma-core, for TestFlushFromKernel")

// resendFlushes returns a tracer that sends each FLUSH again with the ICRC that
// rxe wants, and no other change. rxe takes a FLUSH's headers for its payload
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

func TestFlushToKernel(t *testing.T) {
	from, to := gorxeEndWith(t, rxe.Config{Addr: lab.HostIPv6, Tracer: resendFlushes(t)}), kernelEnd(t, lab.GuestIPv6)
	from.join(to, qp.RC)
	require.ErrorIs(t, to.PostSend(to.qp.Handle, []agent.SendWR{{Opcode: qp.Flush}}), errors.ErrUnsupported)

	const length = 3000
	local, remote := from.region(length), to.region(length)
	flush := agent.SendWR{Opcode: qp.Flush, FlushLength: length, RemoteAddr: remote.Addr, RKey: remote.RKey}
	for range 3 {
		from.expect(qp.Success, local.rdma(qp.Write, remote, length))
		require.Equal(t, qp.Flush, from.expect(qp.Success, flush).Op)
	}
	remote.want = local.want
	remote.check()

	// The kernel's refusals show that it read the length and the type as gorxe meant them.
	flush.FlushLength++
	from.expect(qp.RemoteAccessError, flush)
	from.join(to, qp.RC)
	noFlush := to.regionOf(agent.MRSpec{Length: 64, Access: qp.LocalWrite | agent.AccessRemote})
	from.expect(qp.RemoteAccessError, agent.SendWR{Opcode: qp.Flush, FlushLength: 64, RemoteAddr: noFlush.Addr, RKey: noFlush.RKey})
}

func TestFlushFromKernel(t *testing.T) {
	if *newRDMACore == "" {
		t.Skip("Debian 12's rdma-core cannot post a FLUSH; docs/interop.md says how to give -rdma-core a newer one")
	}
	prefix := filepath.Join(lab.ShareDir(), *newRDMACore)
	lab.Host(t, "gcc", "-Wall", "-Wextra", "-Werror", "-o", filepath.Join(lab.ShareDir(), "flush"), "testdata/flush/flush.c",
		"-I", prefix+"/include", "-L", prefix+"/lib", "-lrdmacm", "-libverbs")
	for _, family := range lab.Families {
		t.Run(family.Name, func(t *testing.T) {
			const length = 3000
			h := cmOpen(t, family.Host)
			region := rxetest.Must(h.PD.RegMR(make([]byte, length), rxe.LocalWrite|rxe.RemoteWrite|rxe.FlushGlobal))
			listener := rxetest.Must(cm.Listen(h.PD, 0, cm.Config{}))
			// The library looks for its providers where it was installed, which has another path in the guest.
			statuses := lab.Guest(t, "lib=/share/%s/lib; LD_LIBRARY_PATH=$lib RDMAV_DRIVERS=$lib/libibverbs/librxe /share/flush %v %d %d %d %d 2>/tmp/flush.log || ! cat /tmp/flush.log",
				*newRDMACore, family.Host, listener.Addr().Port(), region.Key(), region.Addr(), length)
			require.Equal(t, "success\nsuccess\nremote access error\n", statuses)
		})
	}
}
