package driver_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/cm/driver"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
)

func TestListenGrace(t *testing.T) {
	const ms = time.Millisecond
	for listenAfter, want := range map[time.Duration]cm.EventKind{90 * ms: cm.ConnectRequest, 110 * ms: cm.Rejected} {
		network, err := sim.New(sim.Config{})
		require.NoError(t, err)
		device, err := network.Open(rxe.Config{})
		require.NoError(t, err)
		service, err := driver.Of(bridge.Engine(device))
		require.NoError(t, err)
		service.SetListenGrace(100 * ms)

		var events []cm.EventKind
		addr := netip.AddrPortFrom(device.Addr(), 7174)
		withEndpoint := func(use func(*cm.Endpoint)) {
			require.NoError(t, service.Do(func(m *cm.Machine) error {
				e, err := m.NewEndpoint(mad.PortSpaceTCP, packet.RC, func(e cm.Event) { events = append(events, e.Kind) })
				use(e)
				return err
			}))
		}
		withEndpoint(func(e *cm.Endpoint) {
			require.NoError(t, e.Resolve(netip.AddrPort{}, addr))
			require.NoError(t, e.Connect(cm.Params{QPN: 20}))
		})
		network.Run(listenAfter)
		withEndpoint(func(e *cm.Endpoint) {
			require.NoError(t, e.Bind(addr))
			require.NoError(t, e.Listen(0))
		})
		network.Run(100 * ms)
		assert.Equal(t, []cm.EventKind{want}, events, "listening after %v", listenAfter)
		require.NoError(t, device.Close())
	}
}
