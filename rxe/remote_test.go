package rxe_test

import (
	"io"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
)

func TestRemoteMemoryIsAReaderAtAndKeepsToItsBounds(t *testing.T) {
	_, a, b := rxetest.Simulated(t, sim.Config{}, 400)
	rxetest.Connect(t, a.QP, b.QP)
	want := rxetest.Fill(b.MR.Bytes(), 1)[100:]
	memory, before := a.QP.RemoteMemory(b.MR.Remote(100), 300), bridge.Engine(a.Device).Census().Keys
	require.NoError(t, iotest.TestReader(io.NewSectionReader(memory, 0, memory.Size()), want))

	buf := make([]byte, 10)
	n, err := memory.ReadAt(buf, 296)
	require.Equal(t, io.EOF, err)
	require.Equal(t, want[296:], buf[:n])
	for _, offset := range []int64{-1, 291, 301, 1<<63 - 1} {
		_, err = memory.WriteAt(buf, offset)
		require.ErrorIs(t, err, rxe.ErrInvalid)
	}
	require.Equal(t, 10, rxetest.Must(memory.WriteAt(buf, 290)))
	require.Equal(t, buf, want[290:])

	_, err = a.NewQP(rxe.QPConfig{Type: rxe.UC}).RemoteMemory(b.MR.Remote(0), 10).WriteAt(buf, 0)
	require.ErrorContains(t, err, "needs RC")
	_, err = a.QP.RemoteMemory(b.MR.Remote(399), 10).ReadAt(buf, 0)
	require.ErrorIs(t, err, rxe.StatusRemoteAccessError)
	require.Zero(t, rxetest.Must(a.CQ.Poll(make([]rxe.Completion, 1))))
	require.Equal(t, before, bridge.Engine(a.Device).Census().Keys)
}

func TestRemoteMemorySharesItsQueuePair(t *testing.T) {
	const goroutines, share, own = 32, 10000, 50
	a, b := rxetest.Live(t, rxe.Config{Faults: faults("loss=1%")}, 8), rxetest.Live(t, rxe.Config{}, goroutines*share)
	a.QP = a.NewQP(rxe.QPConfig{Capacity: rxe.Capacity{SendWRs: 8}})
	rxetest.Connect(t, a.QP, b.QP)
	memory := a.QP.RemoteMemory(b.MR.Remote(0), goroutines*share)
	var group sync.WaitGroup
	for i := range int64(goroutines) {
		group.Go(func() {
			for _, size := range []int{1, 64, share, 4097} {
				want, got := rxetest.Fill(make([]byte, size), uint64(i)), make([]byte, size)
				rxetest.Must(memory.WriteAt(want, i*share))
				rxetest.Must(memory.ReadAt(got, i*share))
				assert.Equal(t, want, got)
			}
		})
	}
	for id := range uint64(own) {
		require.Equal(t, id, a.Do(rxe.SendWR{ID: id, Op: rxe.OpWrite}).ID)
	}
	group.Wait()
}

func TestRemoteMemoryWaitsForRoomInTheSendQueue(t *testing.T) {
	_, a, b := rxetest.Simulated(t, sim.Config{}, 8)
	a.QP = rxetest.Must(a.PD.CreateQP(rxe.QPConfig{SendCQ: a.CQ, Capacity: rxe.Capacity{SendWRs: 1}}))
	rxetest.Connect(t, a.QP, b.QP)
	a.Post(rxe.SendWR{Op: rxe.OpWrite, Inline: []byte("unsigned"), Remote: b.MR.Remote(0)})
	got := make([]byte, 8)
	rxetest.Must(a.QP.RemoteMemory(b.MR.Remote(0), 8).ReadAt(got, 0))
	require.Equal(t, "unsigned", string(got))
}

func TestRemoteMemoryNeverWaitsForEver(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*rxetest.Host) error
		want error
	}{
		"dead peer":      {func(*rxetest.Host) error { return nil }, rxe.StatusRetryExceeded},
		"QP closed":      {func(h *rxetest.Host) error { return h.QP.Close() }, rxe.ErrClosed},
		"QP reset":       {func(h *rxetest.Host) error { return h.QP.Modify(rxe.Attr{State: rxe.StateReset}, rxe.AttrState) }, rxe.ErrState},
		"device closed":  {func(h *rxetest.Host) error { return h.Close() }, rxe.ErrClosed},
		"device removed": {func(h *rxetest.Host) error { return h.SetFaults(faults("fatal=0s")) }, rxe.ErrRemoved},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, a, b := rxetest.Simulated(t, sim.Config{Concurrent: true, Faults: fault.Spec{Loss: 1}}, 8)
				rxetest.Connect(t, a.QP, b.QP)
				result := make(chan error)
				go func() {
					_, err := a.QP.RemoteMemory(b.MR.Remote(0), 8).ReadAt(make([]byte, 8), 0)
					result <- err
				}()
				synctest.Wait()
				require.NoError(t, c.end(a))
				require.ErrorIs(t, <-result, c.want)
			})
		})
	}
}
