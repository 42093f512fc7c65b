package rxe_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// patient outlasts the pauses of a busy machine.
func patient(a *rxe.Attr) { a.Timeout = 16 }

func TestManyGoroutinesShareOneQP(t *testing.T) {
	const posters, each = 4, 2000
	a, b := livePair(t, rxe.Config{DelayACKs: true}, 8*posters*each, patient)
	require.NoError(t, a.CQ.Resize(posters*each))
	ctx := rxetest.Context(t)
	var wg sync.WaitGroup
	for p := range posters {
		wg.Go(func() {
			for i := p * each; i < (p+1)*each && ctx.Err() == nil; {
				err := a.QP.PostSend(rxe.SendWR{Op: rxe.OpFetchAdd, SGEs: a.SGEs(8*i, 8), Remote: b.MR.Remote(0), Operand: 1})
				if errors.Is(err, rxe.ErrQueueFull) {
					time.Sleep(50 * time.Microsecond)
				} else if i++; !assert.NoError(t, err) {
					return
				}
			}
		})
		wg.Go(func() {
			var one [1]rxe.Completion
			for range each {
				if n, _ := a.CQ.Poll(one[:]); n == 1 {
					assert.NoError(t, one[0].Err())
				} else if !assert.NoError(t, errorOf(a.CQ.Wait(ctx))) {
					return
				}
			}
		})
	}
	wg.Wait()
	tickets := map[uint64]bool{}
	for i := range posters * each {
		tickets[binary.NativeEndian.Uint64(a.MR.Bytes()[8*i:])] = true
	}
	require.Len(t, tickets, posters*each, "every add must see a different count")
}

func TestDelayedACKLeavesWhenPollingStops(t *testing.T) {
	a, b := livePair(t, rxe.Config{DelayACKs: true}, 8, func(a *rxe.Attr) { a.Timeout = 0 })
	ctx, one := rxetest.Context(t), make([]rxe.Completion, 1)
	for range 50 {
		b.Receive(1, 0, 8)
		for range 500 {
			require.Zero(t, rxetest.Must(b.CQ.Poll(one)))
		}
		a.Post(rxe.SendWR{Op: rxe.OpSend})
		for rxetest.Must(b.CQ.Poll(one)) == 0 {
			require.NoError(t, ctx.Err())
		}
		a.Expect(rxe.StatusSuccess) // with no timeout, only that ACK can end this
	}
}

func TestJunkDoesNotDisturbAConnection(t *testing.T) {
	const size, junk = 256 << 10, 20_000
	a, b := livePair(t, rxe.Config{}, size, patient)
	// Half of the junk comes from the peer's own address, with the connection's QPN.
	conn := rxetest.Must(net.DialUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(a.Addr(), 0)), net.UDPAddrFromAddrPort(netip.AddrPortFrom(b.Addr(), packet.Port))))
	defer conn.Close()
	var done atomic.Bool
	go func() {
		defer done.Store(true)
		random := rand.New(rand.NewPCG(1, 1))
		for i := range junk {
			datagram := rxetest.Fill(make([]byte, random.IntN([]int{40, 1500, 20_000}[i%3])), uint64(i))
			if i%2 == 0 && len(datagram) >= 8 {
				datagram[0], datagram[1] = byte(random.IntN(32)), 0
				binary.BigEndian.PutUint32(datagram[4:], uint32(b.QP.QPN()))
			}
			_, _ = conn.Write(datagram)
		}
	}()
	for seed := uint64(0); seed < 3 || !done.Load(); seed++ {
		rxetest.Fill(a.MR.Bytes(), seed)
		a.Do(rxe.SendWR{Op: rxe.OpWrite, SGEs: a.SGEs(0, size), Remote: b.MR.Remote(0)})
		require.True(t, bytes.Equal(a.MR.Bytes(), b.MR.Bytes()))
	}
	require.NotZero(t, b.Counters()[trace.DropICRC])
	require.NotZero(t, b.Counters()[trace.DropMalformed])
}

// Under the race detector, writing to a region straight after closing it shows
// that the device has let go of it.
func TestTeardownWhileTrafficFlows(t *testing.T) {
	const size, depth, lanes = 32 << 10, 8, 4
	for round := range 12 {
		a, b := rxetest.Live(t, rxe.Config{}, 8), rxetest.Live(t, rxe.Config{}, 8)
		ctx := rxetest.Context(t)
		var wg sync.WaitGroup
		ready := make(chan struct{})
		for lane := range lanes {
			cq, peerCQ := rxetest.Must(a.CreateCQ(depth)), rxetest.Must(b.CreateCQ(1))
			local, remote := rxetest.Must(a.PD.RegMR(make([]byte, size), rxetest.AllAccess)), rxetest.Must(b.PD.RegMR(make([]byte, size), rxetest.AllAccess))
			q, peer := a.NewQP(rxe.QPConfig{SendCQ: cq}), b.NewQP(rxe.QPConfig{SendCQ: peerCQ})
			rxetest.Connect(t, q, peer, func(a *rxe.Attr) { a.Timeout, a.RetryCount = 11, 2 })
			wr := rxe.SendWR{Op: []rxe.Op{rxe.OpWrite, rxe.OpRead}[lane%2], SGEs: []rxe.SGE{local.SGE(0, size)}, Remote: remote.Remote(0)}
			closeAndScribble := func(closer func() error, mr *rxe.MR) func() error {
				return func() error {
					err := closer()
					if err == nil {
						clear(mr.Bytes())
					}
					return err
				}
			}
			teardowns := []func() error{
				closeAndScribble(remote.Close, remote),
				closeAndScribble(local.Close, local),
				closeAndScribble(func() error { return errors.Join(peer.Close(), peerCQ.Close()) }, remote),
				closeAndScribble(func() error { return errors.Join(q.Close(), cq.Close()) }, local),
				func() error { return q.Modify(rxe.Attr{State: rxe.StateError}, rxe.AttrState) },
				closeAndScribble(b.Close, remote),
				closeAndScribble(a.Close, local),
			}
			teardown := teardowns[(round*lanes+lane)%len(teardowns)]
			wg.Go(func() { driveUntilItBreaks(ctx, t, q, cq, wr, depth) })
			wg.Go(func() {
				<-ready
				time.Sleep(rand.N(5 * time.Millisecond))
				if err := teardown(); !errors.Is(err, rxe.ErrClosed) {
					assert.NoError(t, err)
				}
			})
		}
		close(ready)
		wg.Wait()
	}
}

// driveUntilItBreaks keeps a queue full. Every request must complete exactly once, in order, unless the queue is closed.
func driveUntilItBreaks(ctx context.Context, t *testing.T, q *rxe.QP, cq *rxe.CQ, wr rxe.SendWR, depth uint64) {
	completed, failed := uint64(0), false
	for !failed || completed < wr.ID {
		for ; !failed && wr.ID < completed+depth; wr.ID++ {
			if err := q.PostSend(wr); err != nil {
				assert.ErrorIs(t, err, rxe.ErrClosed)
				return
			}
		}
		c, err := cq.Wait(ctx)
		if c.QPN == 0 {
			assert.ErrorIs(t, err, rxe.ErrClosed)
			return
		}
		assert.Equal(t, completed, c.ID)
		assert.True(t, !failed || c.Status == rxe.StatusFlushed)
		completed, failed = completed+1, failed || err != nil
	}
}
