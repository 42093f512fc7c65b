//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/qp"
)

// fixedPeer starts gorxe peer against a kernel QP, which stands in for an FPGA.
func fixedPeer(t *testing.T, family lab.Family, kernel *end, flags string) *lab.Process {
	const localQPN = 0x1234
	kernel.start(family.Host, localQPN, func(attr *qp.Attr) { attr.SendPSN, attr.RecvPSN, attr.PathMTU = 100, 200, 512 })
	return lab.StartGorxe(t, strings.Fields(fmt.Sprintf("peer --peer %v --qpn %v --local-qpn %d --local-psn 100 --psn 200 --mtu 512 --timeout 500ms %s",
		family.Guest, kernel.qp.QPN, localQPN, flags))...)
}

// counting returns the default pattern.
func counting(length int) []byte {
	data := make([]byte, length)
	for i := range data {
		data[i] = byte(i)
	}
	return data
}

func TestPeerIssuesToKernel(t *testing.T) {
	for _, family := range lab.Families {
		t.Run(family.Name, func(t *testing.T) {
			kernel := kernelEnd(t, family.Guest).withQP(qp.RC, 0)
			region, inbox := kernel.region(10_000), kernel.region(3*3001)
			gorxe := fixedPeer(t, family, kernel, fmt.Sprintf("--rkey %v --va %#x --length 10000 --size 3001 --count 3 --depth 2 --verify write read send",
				region.RKey, region.Addr))
			for i := range 3 {
				kernel.receive(inbox.SGE(i*3001, 3001))
				require.EqualValues(t, 3001, kernel.received().Length)
				copy(inbox.want[i*3001:], counting(3001))
			}
			require.Contains(t, gorxe.Succeed(), "3 READ, 3 SEND, 3 WRITE; 27009 bytes; 3 of 3 matched")
			copy(region.want, counting(3*3001))
			region.check()
			inbox.check()
		})
	}
}

func TestPeerServesKernel(t *testing.T) {
	for _, family := range lab.Families {
		t.Run(family.Name, func(t *testing.T) {
			const key, va = 0x5678, 0x8000_0000
			kernel, dump := kernelEnd(t, family.Guest).withQP(qp.RC, 0), filepath.Join(lab.TempDir(t), "region")
			local := kernel.region(8192)
			gorxe := fixedPeer(t, family, kernel, fmt.Sprintf("--rkey %#x --va %#x --length 8192 --verify --count 6 --dump %s", key, va, dump))
			gorxe.WaitFor("waiting for requests")
			kernel.post(
				agent.SendWR{Opcode: qp.Read, SGEs: local.sges(0, 3000), RKey: key, RemoteAddr: va},
				agent.SendWR{Opcode: qp.WriteImm, Flags: qp.Fence, Imm: 0xfeed, SGEs: local.sges(5, 2000), RKey: key, RemoteAddr: va + 4096 + 5},
				agent.SendWR{Opcode: qp.Send, SGEs: local.sges(0, 1500)},
				agent.SendWR{Opcode: qp.Write, SGEs: local.sges(4000, 1000), RKey: key, RemoteAddr: va + 7000},
				agent.SendWR{Opcode: qp.AtomicWrite, RKey: key, RemoteAddr: va + 8},
				agent.SendWR{Opcode: qp.FetchAdd, Flags: qp.Signaled, SGEs: local.sges(8000, 8), CompareAdd: 0x0101010101010101, RKey: key, RemoteAddr: va + 8},
			)
			require.Equal(t, qp.Success, kernel.await(kernel.sendCQ, 1)[0].Status)
			require.Equal(t, 1, gorxe.Wait(), "the plain WRITE carried random bytes")
			require.Regexp(t, `
READ 3000 bytes at 0x80000000
WRITE 2000 bytes at 0x80001005, immediate 0x0000feed: verified
SEND 1500 bytes: verified
WRITE 1000 bytes at 0x80001b58: MISMATCH: .*
ATOMIC_WRITE 8 bytes at 0x80000008
FETCH_ADD 8 bytes at 0x80000008
`, gorxe.Stdout())

			want := counting(8192)
			copy(want[7000:], local.want[4000:5000])
			copy(want[8:], []byte{1, 1, 1, 1, 1, 1, 1, 1})
			got, err := os.ReadFile(dump)
			require.NoError(t, err)
			require.Equal(t, want, got)
		})
	}
}
