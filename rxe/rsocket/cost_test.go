//go:build linux && !race

package rsocket

import (
	"bytes"
	"io"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
)

// The count covers every goroutine of both devices.
func TestWriteAndReadAllocateNothing(t *testing.T) {
	client, server := live(t, rxe.Config{}).connect()
	data := make([]byte, 64<<10)
	round := func() {
		rxetest.Must(0, client.SetDeadline(time.Now().Add(time.Hour)))
		rxetest.Must(client.Write(data))
		rxetest.Must(io.ReadFull(server, data))
	}
	for range 2 * recvQueueDepth { // every slot of the queues is used once
		round()
	}
	require.Zero(t, testing.AllocsPerRun(200, round))
}

func inUse() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapInuse + m.StackInuse)
}

// openIdle opens connections that have carried data both ways, and returns the bytes that each end takes.
func (b *setup) openIdle(connections int) float64 {
	before := inUse()
	for range connections {
		client, server := b.connect()
		for _, pair := range [][2]*Conn{{client, server}, {server, client}} {
			rxetest.Must(pair[0].Write([]byte("x")))
			rxetest.Must(pair[1].Read(make([]byte, 1)))
		}
	}
	return (inUse() - before) / float64(2*connections)
}

func TestIdleConnectionIsSmall(t *testing.T) {
	require.Less(t, live(t, rxe.Config{}).openIdle(100), float64(512<<10))
}

func TestConnectionIsSmallAgainAfterAStream(t *testing.T) {
	virtually(t, Config{}, func(b *setup) {
		const connections = 20
		stream := func(client, server *Conn) {
			sent := rxetest.Fill(make([]byte, 1<<20), 1)
			go func() { rxetest.Must(client.Write(sent)) }()
			got := make([]byte, len(sent))
			rxetest.Must(io.ReadFull(server, got))
			require.True(b, bytes.Equal(sent, got))
		}
		stream(b.connect()) // the devices' own buffers grow
		time.Sleep(time.Minute)
		before := inUse()
		for range connections {
			client, server := b.connect()
			for range 2 { // the second time, with a ring that has shrunk
				stream(client, server)
				stream(server, client)
				time.Sleep(3 * stagingPause)
			}
		}
		require.Less(b, (inUse()-before)/(2*connections), float64(512<<10))
	})
}

// BenchmarkIdle has both ends of 1,000 connections. An iteration is one period of the keep-alive.
func BenchmarkIdle(b *testing.B) {
	cpu := func() time.Duration {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	size, before := live(b, rxe.Config{}).openIdle(1000), cpu()
	for b.Loop() {
		time.Sleep(15 * time.Second)
	}
	b.ReportMetric(100*(cpu()-before).Seconds()/b.Elapsed().Seconds(), "%core")
	b.ReportMetric(size/1024, "KiB/end")
}

// BenchmarkStream is one stream of 64 KiB writes on loopback, to a reader in the same process.
func BenchmarkStream(b *testing.B) {
	client, server := live(b, rxe.Config{}).connect()
	data, drained := make([]byte, 64<<10), make(chan error)
	go func() {
		var err error
		for buffer := make([]byte, len(data)); err == nil; {
			_, err = server.Read(buffer)
		}
		drained <- err
	}()
	b.SetBytes(int64(len(data)))
	b.ReportAllocs()
	for b.Loop() {
		rxetest.Must(client.Write(data))
	}
	b.ReportMetric(float64(8*len(data)*b.N)/1e9/b.Elapsed().Seconds(), "Gbit/s")
	require.NoError(b, client.Close())
	require.Equal(b, io.EOF, <-drained)
}
