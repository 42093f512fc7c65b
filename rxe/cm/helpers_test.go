package cm_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	core "github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/cm/driver"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
	"github.com/gorxe/gorxe/rxe/sim"
)

const port = 7471

// A setup is two hosts, and their network if it is simulated.
type setup struct {
	*testing.T
	network        *sim.Network
	client, server *rxetest.Host
}

func simulated(t *testing.T, cfg sim.Config) *setup {
	network, client, server := rxetest.Simulated(t, cfg, 1<<16)
	return &setup{t, network, client, server}
}

func live(t *testing.T) *setup {
	return &setup{T: t, client: rxetest.Live(t, rxe.Config{}, 4096), server: rxetest.Live(t, rxe.Config{}, 4096)}
}

func (b *setup) listen(cfg cm.Config) *cm.Listener {
	l, err := cm.Listen(b.server.PD, port, cfg)
	require.NoError(b, err)
	return l
}

func (b *setup) dial(cfg cm.Config) (*cm.Conn, error) {
	return cm.Dial(rxetest.Context(b), b.client.PD, netip.AddrPortFrom(b.server.Addr(), port), cfg)
}

func (b *setup) connect(l *cm.Listener, cfg cm.Config) (client, server *cm.Conn) {
	b.Helper()
	client, err := b.dial(cfg)
	require.NoError(b, err)
	server, err = l.Accept(rxetest.Context(b))
	require.NoError(b, err)
	return client, server
}

// say sends text over a connection and checks that it arrives.
func (b *setup) say(from, to *cm.Conn, text string) {
	b.Helper()
	inbox := rxetest.Must(to.RegMR(make([]byte, len(text)), rxe.LocalWrite))
	require.NoError(b, to.QP().PostRecv(rxe.RecvWR{SGEs: []rxe.SGE{inbox.SGE(0, len(text))}}))
	require.NoError(b, from.QP().PostSend(rxe.SendWR{Op: rxe.OpSend, Flags: rxe.Signaled, Inline: []byte(text)}))
	for _, c := range []*cm.Conn{to, from} {
		_, err := c.CQ().Wait(rxetest.Context(b))
		require.NoError(b, err)
	}
	require.Equal(b, text, string(inbox.Bytes()))
}

// onMessage has f decide the fate of each CM message.
func (b *setup) onMessage(f func(mad.Message) fault.Action) {
	b.network.Intercept(func(sent sim.Packet) fault.Action {
		var p packet.Packet
		require.NoError(b, p.Decode(sent.Data))
		if p.DestQP != packet.GSIQPN {
			return 0
		}
		return f(rxetest.Must(mad.Parse(p.Payload)).Message)
	})
}

// harmFirst harms the first message of a kind, and checks at the end that there was one.
func (b *setup) harmFirst(attribute mad.Attribute, harm fault.Action) {
	done := false
	b.onMessage(func(m mad.Message) fault.Action {
		if done || m.Attribute() != attribute {
			return 0
		}
		done = true
		return harm
	})
	b.Cleanup(func() { require.True(b, done, "no %v was sent", attribute) })
}

// holdings is everything that connections can leave behind on a device.
type holdings struct {
	engine.Census
	endpoints int
	timer     bool
}

func (b *setup) holdings() (both [2]holdings) {
	for i, host := range []*rxetest.Host{b.client, b.server} {
		device, h := bridge.Engine(host.Device), &both[i]
		require.NoError(b, rxetest.Must(driver.Of(device)).Do(func(m *core.Machine) error {
			h.endpoints = m.Tracked()
			h.timer = m.Deadline() != clock.Never
			return nil
		}))
		h.Census = device.Census()
	}
	return both
}

func padded(s string, n int) []byte { return append([]byte(s), make([]byte, n-len(s))...) }
