package main

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/rsocket"
	"github.com/gorxe/gorxe/rxe/sim"
)

// start serves on a simulated network that loses 2% of its packets. It must be called inside a synctest bubble.
func start(t *testing.T) (server, client *rxe.Device) {
	network, err := sim.New(sim.Config{Concurrent: true, Faults: fault.Spec{Loss: 0.02}})
	require.NoError(t, err)
	open := func() *rxe.Device {
		device, err := network.Open(rxe.Config{})
		require.NoError(t, err)
		t.Cleanup(func() { _ = device.Close() })
		return device
	}
	server, client = open(), open()
	go func() { _ = serve(server) }()
	synctest.Wait()
	return server, client
}

func TestManyClientsUnderLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, device := start(t)
		client := newClient(device)
		var group sync.WaitGroup
		for i := range 20 {
			group.Go(func() {
				url, value := fmt.Sprintf("http://%v/key%d", server.Addr(), i), strings.Repeat(fmt.Sprint(i), 100_000)
				_, err := call(client, url, "")
				assert.ErrorContains(t, err, "404")
				_, err = call(client, url, value)
				assert.NoError(t, err)
				got, err := call(client, url, "")
				assert.NoError(t, err)
				assert.Equal(t, value, got)
			})
		}
		group.Wait()

		require.NoError(t, server.SetFaults(fault.Spec{Loss: 1}))
		_, err := call(client, fmt.Sprintf("http://%v/key0", server.Addr()), "lost")
		require.ErrorIs(t, err, syscall.ETIMEDOUT)
	})
}

func TestIdleClientIsDroppedAfterAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, client := start(t)
		conn, err := rsocket.Dial(t.Context(), client, server.Addr().String()+":80")
		require.NoError(t, err)
		defer conn.Close()
		began := time.Now()
		fmt.Fprint(conn, "GET /key HTTP/1.1\r\nHost: server\r\n\r\n")
		reply, err := io.ReadAll(conn)
		require.NoError(t, err)
		require.Contains(t, string(reply), "404")
		require.Equal(t, time.Hour, time.Since(began).Round(time.Minute))
	})
}
