package rsocket

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
	"github.com/gorxe/gorxe/rxe/sim"
)

// nettest starts subtests, which a synctest bubble forbids, so here the simulator runs in real time.
func TestConn(t *testing.T) {
	for _, loss := range []float64{0, 0.02} {
		device := rxe.Config{Faults: fault.Spec{Loss: loss}}
		for name, open := range map[string]func(*testing.T) *setup{
			"live":      func(t *testing.T) *setup { return live(t, device) },
			"simulated": func(t *testing.T) *setup { return simulated(t, Config{}, device) },
		} {
			t.Run(fmt.Sprint(name, " loss=", loss), func(t *testing.T) {
				t.Parallel()
				b := open(t)
				nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
					client, server := b.connect()
					return client, server, func() {
						_ = client.Close()
						_ = server.Close()
					}, nil
				})
			})
		}
	}
}

// skipMessages puts a quiet connection where it would be after n more messages each way.
func skipMessages(n uint16, ends ...*Conn) {
	time.Sleep(time.Minute)
	for _, c := range ends {
		c.mu.Lock()
		for _, count := range []*uint16{&c.out.sent, &c.out.limit, &c.in.received, &c.in.credited} {
			*count += n
		}
		c.mu.Unlock()
	}
}

// Small and odd buffers make every ring wrap, and tiny writes use up the credits.
func TestEveryByteArrivesInBothDirections(t *testing.T) {
	for name, c := range map[string]struct {
		config         Config
		faults         fault.Spec
		total, longest int
	}{
		"odd buffers":  {Config{ReadBuffer: 4097, WriteBuffer: 5001}, fault.Spec{Loss: 0.05, Duplicate: 0.05, Reorder: 0.05}, 500_000, 10_000},
		"large writes": {Config{}, fault.Spec{Loss: 0.02}, 3 << 20, 1 << 20},
		"tiny writes":  {Config{}, fault.Spec{}, 1000, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, server := simulated(t, c.config, rxe.Config{Faults: c.faults}).connect()
				skipMessages(1<<16-200, client, server)
				want := rxetest.Fill(make([]byte, c.total), 1)
				var group sync.WaitGroup
				group.Go(func() {
					rxetest.Must(io.Copy(server, server))
					assert.NoError(t, server.Close())
				})
				group.Go(func() {
					random := rand.New(rand.NewPCG(1, 2))
					for rest := want; len(rest) > 0; {
						rest = rest[rxetest.Must(client.Write(rest[:min(len(rest), 1+random.IntN(c.longest))])):]
					}
					assert.NoError(t, client.CloseWrite())
				})
				require.True(t, bytes.Equal(want, rxetest.Must(io.ReadAll(client))))
				group.Wait()
			})
		})
	}
}

func TestWritesOfManyGoroutinesDoNotMix(t *testing.T) {
	const writers, size = 8, 100_000
	virtually(t, Config{}, func(b *setup) {
		client, server := b.connect()
		for i := range byte(writers) {
			go func() { rxetest.Must(client.Write(bytes.Repeat([]byte{i}, size))) }()
		}
		got := make([]byte, size)
		for range writers {
			rxetest.Must(io.ReadFull(server, got))
			require.Equal(b, size, bytes.Count(got, got[:1]))
		}
	})
}

func TestCloseDeliversThoughTheDeviceClosesNext(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			b := simulated(t, Config{}, rxe.Config{Faults: fault.Spec{Seed: seed, Loss: 0.1}})
			client, server := b.connect()
			want := rxetest.Fill(make([]byte, 200_000), seed)
			rxetest.Must(client.Write(want))
			require.NoError(t, client.Close())
			require.NoError(t, b.client.Close())
			time.Sleep(time.Hour)
			require.True(t, bytes.Equal(want, rxetest.Must(io.ReadAll(server))))
			require.ErrorIs(t, errorOf(server.Write(want)), syscall.EPIPE)
			require.NoError(t, server.Close())
		})
	}
}

func TestPeerThatLeavesBeforeAcceptIsHeard(t *testing.T) {
	virtually(t, Config{}, func(b *setup) {
		client := rxetest.Must(Dial(b.Context(), b.client, b.listener.Addr().String()))
		rxetest.Must(io.WriteString(client, "gone"))
		require.NoError(b, client.Close())
		time.Sleep(time.Minute)
		require.Equal(b, "gone", string(rxetest.Must(io.ReadAll(rxetest.Must(b.listener.Accept())))))
	})
}

func TestHalfClose(t *testing.T) {
	virtually(t, Config{}, func(b *setup) {
		client, server := b.connect()
		require.NoError(b, client.CloseWrite())
		require.NoError(b, client.CloseWrite())
		require.ErrorIs(b, errorOf(client.Write([]byte("x"))), syscall.EPIPE)
		require.Empty(b, rxetest.Must(io.ReadAll(server)))
		rxetest.Must(io.WriteString(server, "reply"))
		require.NoError(b, server.CloseWrite())
		require.Equal(b, "reply", string(rxetest.Must(io.ReadAll(client))))
		require.NoError(b, client.Close())
		for _, err := range []error{client.Close(), client.CloseWrite(), client.SetDeadline(time.Now()), errorOf(client.Read(nil)), errorOf(client.Write(nil))} {
			require.ErrorIs(b, err, net.ErrClosed)
		}
	})
}

func TestDeadlineLeavesTheConnectionWhole(t *testing.T) {
	virtually(t, Config{}, func(b *setup) {
		client, server := b.connect()
		start, data := time.Now(), rxetest.Fill(make([]byte, 1<<20), 1)
		require.NoError(b, client.SetDeadline(start.Add(time.Hour)))
		n, err := client.Write(data)
		require.ErrorIs(b, err, os.ErrDeadlineExceeded)
		require.Equal(b, time.Hour, time.Since(start))
		require.ErrorIs(b, errorOf(client.Read(make([]byte, 1))), os.ErrDeadlineExceeded)

		require.NoError(b, client.SetDeadline(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)))
		go func() {
			rxetest.Must(client.Write(data[n:]))
			_ = client.Close()
		}()
		require.True(b, bytes.Equal(data, rxetest.Must(io.ReadAll(server))))
	})
}

func TestEveryBadEndIsAnErrorAfterTheData(t *testing.T) {
	const retries = 5 * time.Second
	cut := func(b *setup) error { return b.client.SetFaults(fault.Spec{CutAfter: 1}) }
	for name, c := range map[string]struct {
		keepAlive time.Duration
		end       func(*setup) error
		want      error
		within    time.Duration
	}{
		"peer dies":             {0, cut, syscall.ETIMEDOUT, 15*time.Second + retries},
		"short keep-alive":      {time.Second, cut, rxe.StatusRetryExceeded, time.Second + retries},
		"no keep-alive":         {-1, cut, os.ErrDeadlineExceeded, time.Hour},
		"peer's device closed":  {0, func(b *setup) error { return b.client.Close() }, syscall.ECONNRESET, time.Second},
		"own device is closed":  {0, func(b *setup) error { return b.server.Close() }, net.ErrClosed, 0},
		"own device is removed": {0, func(b *setup) error { return b.server.SetFaults(fault.Spec{FatalAfter: 1}) }, rxe.ErrRemoved, 0},
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, Config{KeepAlive: c.keepAlive}, func(b *setup) {
				client, server := b.connect()
				rxetest.Must(io.WriteString(client, "last words"))
				time.Sleep(10 * time.Minute) // keep-alives do no harm
				start := time.Now()
				require.NoError(b, server.SetReadDeadline(start.Add(time.Hour)))
				require.NoError(b, c.end(b))
				got, err := io.ReadAll(server)
				require.Equal(b, "last words", string(got))
				require.ErrorIs(b, err, c.want)
				require.LessOrEqual(b, time.Since(start), c.within)
				require.Equal(b, c.within > time.Second, os.IsTimeout(err))
			})
		})
	}
}

func TestCloseSaysIfDataWasLost(t *testing.T) {
	t.Parallel() // the retries take seconds
	b := live(t, rxe.Config{})
	client, _ := b.connect()
	idle, _ := b.connect()
	require.NoError(t, b.server.SetFaults(fault.Spec{CutAfter: 1}))
	rxetest.Must(io.WriteString(client, "lost"))
	var group sync.WaitGroup
	group.Go(func() { assert.ErrorIs(t, client.Close(), syscall.ETIMEDOUT) })
	group.Go(func() { assert.NoError(t, idle.Close()) })
	group.Wait()
}

// net/http closes connections under a mutex, and a Close that needed synctest's time to pass would hang it.
func TestSimulatedCloseTakesNoTime(t *testing.T) {
	virtually(t, Config{}, func(b *setup) {
		client, _ := b.connect()
		require.NoError(b, b.server.SetFaults(fault.Spec{CutAfter: 1}))
		rxetest.Must(io.WriteString(client, "lost"))
		start := time.Now()
		require.NoError(b, client.Close())
		require.Zero(b, time.Since(start))
		require.ErrorIs(b, b.client.Close(), syscall.ETIMEDOUT)
		require.ErrorIs(b, b.client.Close(), rxe.ErrClosed)
	})
}

func TestClosedConnectionsLeaveNothing(t *testing.T) {
	virtually(t, Config{}, func(b *setup) {
		before := bridge.Engine(b.server).Census()
		for i := range 20 {
			client, server := b.connect()
			rxetest.Must(io.WriteString(server, "x"))
			if i%2 == 0 {
				require.NoError(b, server.Close())
			}
			require.NoError(b, client.Close()) // which is enough to free the server's queues too
		}
		time.Sleep(time.Minute)
		require.Equal(b, before, bridge.Engine(b.server).Census())
	})
}

func TestDialTakesNames(t *testing.T) {
	network := rxetest.Must(sim.New(sim.Config{Concurrent: true}))
	device := rxetest.Must(network.Open(rxe.Config{Addr: netip.MustParseAddr("127.0.0.1")}))
	defer device.Close()
	rxetest.Must(Listen(device, 80))
	for _, address := range []string{"localhost:80", "127.0.0.1:http", ":80", "[::ffff:127.0.0.1]:80"} {
		require.Equal(t, "127.0.0.1:80", rxetest.Must(Dial(t.Context(), device, address)).RemoteAddr().String())
	}
}

func TestDialAndListenNameTheirMistakes(t *testing.T) {
	virtually(t, Config{}, func(b *setup) {
		dial := func(address string) error { return errorOf(Dial(b.Context(), b.client, address)) }
		require.ErrorIs(b, dial("10.0.0.2:1"), syscall.ECONNREFUSED)
		require.ErrorContains(b, dial("10.0.0.2"), "missing port")
		require.ErrorContains(b, dial("10.0.0.2:65536"), "invalid port")
		require.ErrorContains(b, dial("[fd00::1]:1"), "same IP version")
		require.True(b, os.IsTimeout(dial("10.9.9.9:1")))

		ctx, cancel := context.WithTimeout(b.Context(), time.Second)
		defer cancel()
		_, err := Dial(ctx, b.client, "10.9.9.9:1")
		require.ErrorIs(b, err, context.DeadlineExceeded)
		require.True(b, os.IsTimeout(err))

		pd := rxetest.Must(b.server.AllocPD())
		require.ErrorIs(b, dial(rxetest.Must(cm.Listen(pd, 0, cm.Config{})).Addr().String()), ErrProtocol)

		require.ErrorIs(b, errorOf(Listen(b.server, uint16(b.listener.Addr().(*net.TCPAddr).Port))), syscall.EADDRINUSE)
		require.ErrorContains(b, errorOf(Config{ReadBuffer: 1}.Listen(b.server, 0)), "ReadBuffer is 1")
		require.ErrorIs(b, errorOf(Listen(nil, 0)), rxe.ErrInvalid)
		stepped := rxetest.Must(rxetest.Must(sim.New(sim.Config{})).Open(rxe.Config{}))
		require.ErrorContains(b, errorOf(Listen(stepped, 0)), "set Concurrent")

		time.AfterFunc(time.Second, func() { _ = b.listener.Close() })
		require.ErrorIs(b, errorOf(b.listener.Accept()), net.ErrClosed)
	})
}
