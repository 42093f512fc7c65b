package rxe_test

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type host = rxetest.Host

func livePair(t testing.TB, cfg rxe.Config, size int, adjust ...func(*rxe.Attr)) (a, b *host) {
	a, b = rxetest.Live(t, cfg, size), rxetest.Live(t, cfg, size)
	rxetest.Connect(t, a.QP, b.QP, adjust...)
	return a, b
}

func simPair(t testing.TB, size int, adjust ...func(*rxe.Attr)) (network *sim.Network, a, b *host) {
	network, a, b = rxetest.Simulated(t, sim.Config{}, size)
	rxetest.Connect(t, a.QP, b.QP, adjust...)
	return network, a, b
}

func mtu(bytes int) func(*rxe.Attr) { return func(a *rxe.Attr) { a.PathMTU = bytes } }

func TestEveryOperationMovesTheRightBytes(t *testing.T) {
	const size = 3 << 20
	lossy := fault.Spec{Loss: 0.01, Duplicate: 0.01, Reorder: 0.01, Corrupt: 0.01}
	quick := func(a *rxe.Attr) { a.Timeout = 12 }
	for name, pair := range map[string]func(*testing.T) (a, b *host){
		"simulated":    func(t *testing.T) (a, b *host) { _, a, b = simPair(t, size, mtu(256)); return a, b },
		"offload":      func(t *testing.T) (a, b *host) { return livePair(t, rxe.Config{}, size) },
		"no offload":   func(t *testing.T) (a, b *host) { return livePair(t, rxe.Config{NoOffload: true}, size, mtu(1024)) },
		"small buffer": func(t *testing.T) (a, b *host) { return livePair(t, rxe.Config{SocketBuffer: 208 << 10}, size) },
		"faults":       func(t *testing.T) (a, b *host) { return livePair(t, rxe.Config{Faults: lossy}, size, quick) },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := pair(t)
			for _, n := range []int{0, 1, 2, 3, 5, 256, 1025, 4096, 4097, 65536, size} {
				local, remote := a.MR.Bytes()[:n], b.MR.Bytes()[:n]
				for _, op := range []rxe.Op{rxe.OpSend, rxe.OpSendImm, rxe.OpWrite, rxe.OpWriteImm, rxe.OpRead} {
					// The test never writes the remote side, which a duplicate READ may read at any time.
					want := bytes.Clone(rxetest.Fill(local, uint64(n)+uint64(op)))
					if op == rxe.OpRead {
						copy(want, remote)
					}
					received := op != rxe.OpWrite && op != rxe.OpRead
					if received {
						b.Receive(7, 0, n)
					}
					a.Do(rxe.SendWR{Op: op, SGEs: a.SGEs(0, n), Remote: b.MR.Remote(0), Imm: 0xcafe})
					if received {
						c := b.Expect(rxe.StatusSuccess)
						require.Equal(t, []any{uint64(7), uint32(n), op != rxe.OpSend}, []any{c.ID, c.Length, c.HasImm && c.Imm == 0xcafe})
					}
					require.True(t, bytes.Equal(want, local) && bytes.Equal(want, remote), "%v of %d bytes", op, n)
				}
			}
			word := binary.NativeEndian.Uint64(b.MR.Bytes())
			a.Do(rxe.SendWR{Op: rxe.OpFetchAdd, SGEs: a.SGEs(0, 8), Remote: b.MR.Remote(0), Operand: 5})
			a.Do(rxe.SendWR{Op: rxe.OpCompareSwap, SGEs: a.SGEs(8, 8), Remote: b.MR.Remote(0), Compare: word + 5, Operand: 9})
			require.Equal(t, word, binary.NativeEndian.Uint64(a.MR.Bytes()))
			require.Equal(t, word+5, binary.NativeEndian.Uint64(a.MR.Bytes()[8:]))
			require.EqualValues(t, 9, binary.NativeEndian.Uint64(b.MR.Bytes()))
			require.Equal(t, name == "faults", b.Counters()[trace.DropICRC] > 0)
		})
	}
}
