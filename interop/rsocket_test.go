//go:build interop

package interop

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe/cm"
	"github.com/gorxe/gorxe/rxe/rsocket"
)

// An rstreamTest is one run of rstream: the client sends count transfers, and then the server does.
type rstreamTest struct{ size, count, iterations int }

// play takes one side. With -T v, each byte holds its place in the stream, and both sides check that.
func (r rstreamTest) play(t *testing.T, conn net.Conn, isClient bool) {
	require.NoError(t, conn.SetDeadline(time.Now().Add(lab.Patience)))
	start := 0
	exchange := func(size, count int) {
		want, got := make([]byte, size*count), make([]byte, size*count)
		for i := range want {
			want[i] = byte(start + i)
		}
		start += len(want)
		for _, sending := range []bool{isClient, !isClient} {
			if sending {
				for transfer := range slices.Chunk(want, size) {
					require.NoError(t, errorOf(conn.Write(transfer)))
				}
			} else {
				require.NoError(t, errorOf(io.ReadFull(conn, got)))
				require.True(t, bytes.Equal(want, got), "the data differs")
			}
		}
	}
	exchange(16, 1)
	for range r.iterations {
		exchange(r.size, r.count)
	}
	// rstream closes by itself. If it met our CloseWrite just then, it could disconnect before its last message had left.
	require.Equal(t, io.EOF, errorOf(conn.Read(make([]byte, 1))))
	require.NoError(t, conn.Close())
}

func errorOf[T any](_ T, err error) error { return err }

// inBothRoles has a Go peer at own meet a stock rstream at other, which start starts.
func (r rstreamTest) inBothRoles(t *testing.T, own, other netip.Addr, start func(t *testing.T, commandLine string) *lab.Process) {
	command := fmt.Sprintf("rstream -T v -T b -S %d -C %d -I %d", r.size, r.count, r.iterations)
	// The peer meets many keep-alives, and a lap of the buffer is no whole number of laps of the pattern.
	config := rsocket.Config{KeepAlive: time.Millisecond, ReadBuffer: 100_002}
	t.Run(fmt.Sprintf("Go serves %d x %d", r.count, r.size), func(t *testing.T) {
		port := lab.Port()
		listener := rxetest.Must(config.Listen(cmOpen(t, own).Device, uint16(port)))
		defer time.AfterFunc(lab.Patience, func() { _ = listener.Close() }).Stop()
		client := start(t, fmt.Sprintf("%s -p %d -s %v", command, port, own))
		conn, err := listener.Accept()
		require.NoError(t, err)
		r.play(t, conn, false)
		require.Contains(t, client.Succeed(), "custom")
	})
	t.Run(fmt.Sprintf("Go calls %d x %d", r.count, r.size), func(t *testing.T) {
		address, device := netip.AddrPortFrom(other, uint16(lab.Port())), cmOpen(t, own).Device
		server := start(t, fmt.Sprintf("%s -p %d -b %v", command, address.Port(), other))
		var conn net.Conn
		var err error
		lab.Eventually(t, "rstream to listen", func() bool {
			conn, err = config.Dial(rxetest.Context(t), device, address.String())
			return !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, cm.ErrTimeout)
		})
		require.NoError(t, err)
		r.play(t, conn, true)
		require.Contains(t, server.Succeed(), "custom")
	})
}

// Small transfers use up the credits, and large ones the buffers.
var (
	rstreamSmall = rstreamTest{size: 10, count: 1000, iterations: 2}
	rstreamLarge = rstreamTest{size: 300_001, count: 4, iterations: 2}
)

func TestRsocketMeetsRstreamOnKernelRxe(t *testing.T) {
	inGuest := func(t *testing.T, commandLine string) *lab.Process { return lab.StartGuest(t, "%s", commandLine) }
	rstreamSmall.inBothRoles(t, lab.HostIPv4, lab.GuestIPv4, inGuest)
	rstreamLarge.inBothRoles(t, lab.HostIPv6, lab.GuestIPv6, inGuest)
}

func TestRsocketMeetsRstreamUnderRun(t *testing.T) {
	underRun := func(t *testing.T, commandLine string) *lab.Process { return startRun(t, runServerAddr, commandLine) }
	wrapping := rstreamTest{size: 10, count: 1000, iterations: 70} // past the 16 bits that credits are counted in
	wrapping.inBothRoles(t, runClientAddr, runServerAddr, underRun)
	rstreamLarge.inBothRoles(t, runClientAddr, runServerAddr, underRun)
}
