package rsocket

import (
	"net"
	"testing"
	"testing/synctest"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
)

// A setup is two devices, and a listener on the server.
type setup struct {
	testing.TB
	config         Config
	client, server *rxe.Device
	listener       net.Listener
}

func newSetup(t testing.TB, config Config, open func() (*rxe.Device, error)) *setup {
	b := &setup{TB: t, config: config, client: rxetest.Must(open()), server: rxetest.Must(open())}
	t.Cleanup(func() {
		_ = b.client.Close()
		_ = b.server.Close()
	})
	b.listener = rxetest.Must(config.Listen(b.server, 0))
	return b
}

func live(t testing.TB, device rxe.Config) *setup {
	return newSetup(t, Config{}, func() (*rxe.Device, error) {
		device.Addr = testnet.Addr(t)
		return rxe.Open(device)
	})
}

func simulated(t testing.TB, config Config, device rxe.Config) *setup {
	network := rxetest.Must(sim.New(sim.Config{Concurrent: true}))
	return newSetup(t, config, func() (*rxe.Device, error) { return network.Open(device) })
}

// virtually runs a test on a perfect network, in virtual time.
func virtually(t *testing.T, config Config, test func(*setup)) {
	synctest.Test(t, func(t *testing.T) { test(simulated(t, config, rxe.Config{})) })
}

func (b *setup) connect() (client, server *Conn) {
	client = rxetest.Must(b.config.Dial(b.Context(), b.client, b.listener.Addr().String())).(*Conn)
	return client, rxetest.Must(b.listener.Accept()).(*Conn)
}

func errorOf[T any](_ T, err error) error { return err }
