package cm_test

import (
	"context"
	"errors"
	"net"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
	"github.com/gorxe/gorxe/rxe/sim"
)

// blocked starts a call that should wait, and returns a function that gives its error.
func blocked(t *testing.T, call func(context.Context) error) func() error {
	ctx, result := rxetest.Context(t), make(chan error, 1)
	go func() { result <- call(ctx) }()
	time.Sleep(5 * time.Millisecond) // the result is the same if it is late
	return func() error { return <-result }
}

func TestRemovalEndsEverythingThatWaits(t *testing.T) {
	b := live(t)
	l := b.listen(cm.Config{})
	_, server := b.connect(l, cm.Config{})
	require.NoError(t, server.QP().PostRecv(rxe.RecvWR{}))
	require.NoError(t, b.client.SetFaults(fault.Spec{Loss: 1}))
	calls := []func(context.Context) error{
		server.Wait,
		func(ctx context.Context) error { return errorOf(server.CQ().Wait(ctx)) },
		func(ctx context.Context) error { return errorOf(l.Accept(ctx)) },
		func(ctx context.Context) error {
			return errorOf(cm.Dial(ctx, b.server.PD, server.RemoteAddr(), cm.Config{}))
		},
		func(ctx context.Context) error {
			_, _, err := cm.Lookup(ctx, b.server.PD, server.RemoteAddr(), nil)
			return err
		},
	}
	var results []func() error
	for _, call := range calls {
		results = append(results, blocked(t, call))
	}
	require.NoError(t, b.server.SetFaults(fault.Spec{FatalAfter: 1}))
	for i, result := range results {
		require.ErrorIs(t, result(), rxe.ErrRemoved, i)
	}
	require.ErrorIs(t, server.Err(), rxe.ErrRemoved)
	require.ErrorIs(t, server.Disconnect(t.Context()), rxe.ErrRemoved)
	require.ErrorIs(t, errorOf(cm.Listen(b.server.PD, 0, cm.Config{})), rxe.ErrRemoved)
	require.NoError(t, errors.Join(server.Close(), l.Close()))
}

func errorOf[T any](_ T, err error) error { return err }

func TestFailedQueuePairEndsItsConnection(t *testing.T) {
	t.Run("retries run out", func(t *testing.T) {
		b := simulated(t, sim.Config{})
		client, server := b.connect(b.listen(cm.Config{}), cm.Config{})
		require.NoError(t, b.network.SetFaults(fault.Spec{Loss: 1}))
		require.NoError(t, client.QP().PostSend(rxe.SendWR{Op: rxe.OpSend}))
		for _, err := range []error{client.Wait(t.Context()), errorOf(client.CQ().Wait(t.Context()))} {
			require.ErrorIs(t, err, rxe.StatusRetryExceeded)
			require.ErrorIs(t, err, syscall.ETIMEDOUT)
			require.True(t, os.IsTimeout(err))
		}

		require.NoError(t, b.network.SetFaults(fault.Spec{}))
		require.ErrorIs(t, client.Disconnect(t.Context()), rxe.StatusRetryExceeded)
		require.NoError(t, server.Wait(t.Context()), "Disconnect still tells the peer")
		b.network.Run(time.Minute)
		require.ErrorIs(t, client.Err(), rxe.StatusRetryExceeded)
	})
	t.Run("both ends of a refused request wake", func(t *testing.T) {
		b := live(t)
		client, server := b.connect(b.listen(cm.Config{}), cm.Config{})
		clientResult, serverResult := blocked(t, client.Wait), blocked(t, server.Wait)
		require.NoError(t, client.QP().PostSend(rxe.SendWR{Op: rxe.OpWrite, Inline: []byte("x")}))
		require.ErrorIs(t, clientResult(), rxe.StatusRemoteAccessError)
		require.ErrorIs(t, serverResult(), rxe.StatusRemoteAccessError)
	})
}

func TestUnconfirmedDisconnectIsATimeout(t *testing.T) {
	b := simulated(t, sim.Config{})
	client, _ := b.connect(b.listen(cm.Config{}), cm.Config{})
	require.NoError(t, b.network.SetFaults(fault.Spec{Loss: 1}))
	requireTimeout(t, client.Disconnect(t.Context()))
	require.ErrorIs(t, client.Err(), cm.ErrTimeout)
	require.NotErrorIs(t, client.Err(), cm.ErrDisconnected)
}

func TestOrderlyEndReportsNoFailure(t *testing.T) {
	b := simulated(t, sim.Config{})
	client, server := b.connect(b.listen(cm.Config{}), cm.Config{})
	require.NoError(t, errors.Join(client.QP().PostRecv(rxe.RecvWR{}), server.QP().PostRecv(rxe.RecvWR{})))
	require.NoError(t, client.Disconnect(t.Context()))
	for _, c := range []*cm.Conn{client, server} {
		_, err := c.CQ().Wait(t.Context())
		require.ErrorIs(t, err, rxe.StatusFlushed)
		require.ErrorIs(t, err, cm.ErrDisconnected)
		require.NotContains(t, err.Error(), "fail")
		require.NoError(t, c.QP().Err())
	}
}

func requireTimeout(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.Implements(t, (*net.Error)(nil), err)
	require.True(t, os.IsTimeout(err))
}

func TestErrorsMatchTheStandardLibrarys(t *testing.T) {
	b := simulated(t, sim.Config{})
	_, err := b.dial(cm.Config{})
	require.ErrorIs(t, errorOf(cm.Dial(t.Context(), b.client.PD, b.listen(cm.Config{Prepare: refuse}).Addr(), cm.Config{})), syscall.ECONNREFUSED)
	requireTimeout(t, err) // the server had no connection manager yet

	l := rxetest.Must(cm.Listen(b.server.PD, 0, cm.Config{}))
	_, _, err = cm.Lookup(t.Context(), b.client.PD, l.Addr(), nil)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.False(t, os.IsTimeout(err))
	require.ErrorIs(t, errorOf(cm.Listen(b.server.PD, port, cm.Config{})), syscall.EADDRINUSE)

	past, cancel := context.WithDeadline(t.Context(), time.Time{})
	defer cancel()
	_, err = cm.Dial(past, b.client.PD, l.Addr(), cm.Config{})
	requireTimeout(t, err)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	require.NoError(t, l.Close())
	require.ErrorIs(t, errorOf(l.Accept(t.Context())), net.ErrClosed)
	require.ErrorIs(t, rxe.ErrUnsupported, errors.ErrUnsupported)
}

func refuse(*cm.Conn) ([]byte, error) { return nil, &cm.RejectError{} }

func TestClosedRegionLetsGoOfItsBuffer(t *testing.T) {
	b := simulated(t, sim.Config{})
	client, _ := b.connect(b.listen(cm.Config{}), cm.Config{})
	mr := rxetest.Must(client.RegMR(make([]byte, 4096), rxe.LocalWrite))
	buffer := weak.Make(&mr.Bytes()[0])
	require.NoError(t, mr.Close())
	runtime.GC()
	require.Nil(t, buffer.Value())
	require.NoError(t, client.Close())
}
