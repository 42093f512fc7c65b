package rxe_test

import (
	"bytes"
	"flag"
	"hash/crc32"
	"math/bits"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

var (
	soak = flag.Duration("soak", time.Second, "how long TestSoak runs")
	huge = flag.Bool("huge", false, "run TestLargestMessage at its full 2 GiB, which needs 4 GiB of memory")
)

func liveHeap() uint64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// Each queue pair WRITEs fresh bytes, READs them back, and SENDs what it read.
func TestSoak(t *testing.T) {
	const qps, most = 100, 32 << 10
	cfg := rxe.Config{Faults: fault.Spec{Loss: 0.01, Duplicate: 0.01, Reorder: 0.01}}
	a, b := rxetest.Live(t, cfg, 2*qps*most), rxetest.Live(t, cfg, 2*qps*most)
	var senders, receivers [qps]*rxe.QP
	var lengths [qps]int
	random, moved := rand.New(rand.NewPCG(1, 1)), 0
	start := func(i int) {
		n, first, second := random.IntN(most+1), 2*i*most, (2*i+1)*most
		lengths[i] = n
		rxetest.Fill(a.MR.Bytes()[first:][:n], random.Uint64())
		require.NoError(t, receivers[i].PostRecv(rxe.RecvWR{SGEs: b.SGEs(second, n)}))
		require.NoError(t, senders[i].PostSend(
			rxe.SendWR{Op: rxe.OpWrite, SGEs: a.SGEs(first, n), Remote: b.MR.Remote(first)},
			rxe.SendWR{Op: rxe.OpRead, SGEs: a.SGEs(second, n), Remote: b.MR.Remote(first)},
			rxe.SendWR{Op: rxe.OpSend, SGEs: a.SGEs(second, n), Flags: rxe.Fence | rxe.Signaled, ID: uint64(i)},
		))
	}
	for i := range qps {
		senders[i], receivers[i] = rxetest.Must(a.PD.CreateQP(rxe.QPConfig{SendCQ: a.CQ})), b.NewQP(rxe.QPConfig{})
		rxetest.Connect(t, senders[i], receivers[i], func(a *rxe.Attr) { a.PathMTU = 256 << (i % 5) })
		start(i)
	}
	began, settled, done := time.Now(), uint64(0), make([]rxe.Completion, qps)
	for running := qps; running > 0; {
		c, err := a.CQ.Wait(t.Context())
		require.NoError(t, err)
		i := int(c.ID)
		want := a.MR.Bytes()[2*i*most:][:lengths[i]]
		require.True(t, bytes.Equal(want, b.MR.Bytes()[(2*i+1)*most:][:len(want)]), "QP %d delivered the wrong bytes", i)
		for _, received := range done[:rxetest.Must(b.CQ.Poll(done))] {
			require.NoError(t, received.Err())
		}
		if moved += 3 * len(want); settled == 0 && time.Since(began) > *soak/4 {
			settled = liveHeap()
		}
		if time.Since(began) < *soak {
			start(i)
		} else {
			running--
		}
	}
	final := liveHeap()
	t.Logf("%d MiB moved, %d packets sent again; heap %d KiB after a quarter, %d KiB at the end", moved>>20, a.Counters()[trace.Retransmitted], settled>>10, final>>10)
	require.Less(t, final, settled+2<<20)
	require.NotZero(t, a.Counters()[trace.Retransmitted])
}

func TestLargestMessage(t *testing.T) {
	size := 16 << 20
	if *huge {
		size = int(min(rxe.MaxMessageLen, uint(1<<(bits.UintSize-1)-1)))
	}
	// At the smallest MTU, 2 GiB takes half of all PSNs.
	a, b := livePair(t, rxe.Config{}, size, mtu(256), patient)
	for _, op := range []rxe.Op{rxe.OpWrite, rxe.OpRead} {
		source, target := a.MR.Bytes(), b.MR.Bytes()
		if op == rxe.OpRead {
			source, target = target, source
		}
		want := crc32.ChecksumIEEE(rxetest.Fill(source, uint64(op)))
		require.EqualValues(t, size, a.Do(rxe.SendWR{Op: op, SGEs: a.SGEs(0, size), Remote: b.MR.Remote(0)}).Length)
		require.Equal(t, want, crc32.ChecksumIEEE(target))
	}
}
