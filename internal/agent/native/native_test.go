package native_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/agent/native"
	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/cm/driver"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
)

const patience = 30 * time.Second

// An end is a session with a PD and a CQ, on a device of its own.
type end struct {
	agent.Verbs
	t       *testing.T
	device  *rxe.Device
	service netip.AddrPort
	pd      agent.PD
	cq      agent.CQ
}

func newEnd(t *testing.T) *end {
	device := rxetest.Live(t, rxe.Config{}, 64).Device
	e := &end{Verbs: native.Open(device), t: t, device: device, service: netip.AddrPortFrom(device.Addr(), 7471)}
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	e.pd, e.cq = rxetest.Must(e.AllocPD()), rxetest.Must(e.CreateCQ(64))
	return e
}

func (e *end) newQP(kind qp.Type, srq agent.SRQ) agent.QPHandle {
	return rxetest.Must(e.CreateQP(e.pd, agent.QPSpec{Type: kind, SendCQ: e.cq, RecvCQ: e.cq, SRQ: srq, Capacity: qp.Capacity{InlineLen: 16}})).Handle
}

func (e *end) expect(kind agent.CMEventKind) agent.CMEvent {
	e.t.Helper()
	event := rxetest.Must(e.GetCMEvent(patience))
	require.Equal(e.t, kind, event.Kind)
	return event
}

// connect joins two new QPs, with the same parameters at both ends.
func connect(client, server *end, params agent.ConnParams) (active, passive agent.QPHandle) {
	active, passive = client.newQP(qp.RC, 0), server.newQP(qp.RC, 0)
	rxetest.Must(server.Listen(server.service, 1))
	rxetest.Must(client.Connect(active, netip.Addr{}, server.service, params))
	require.NoError(server.t, server.Accept(server.expect(agent.CMConnectRequest).ID, passive, params))
	client.expect(agent.CMEstablished)
	server.expect(agent.CMEstablished)
	return active, passive
}

func TestReadAndAtomicRightsNeedAResponderDepth(t *testing.T) {
	for depth, want := range []qp.Access{qp.RemoteWrite, agent.AccessRemote} {
		client, server := newEnd(t), newEnd(t)
		active, passive := connect(client, server, agent.ConnParams{ResponderResources: uint8(depth), InitiatorDepth: uint8(depth)})
		for _, attr := range []qp.Attr{rxetest.Must(client.QueryQP(active)), rxetest.Must(server.QueryQP(passive))} {
			require.Equal(t, want, attr.Access&agent.AccessRemote, "at depth %d", depth)
			require.Zero(t, attr.MinRNRTimer, "librdmacm leaves it at code 0")
		}
	}
}

func TestREQSaysWhetherTheQPHasAnSRQ(t *testing.T) {
	client, server := newEnd(t), newEnd(t)
	requests := make(chan cm.Params, 2)
	require.NoError(t, rxetest.Must(driver.Of(bridge.Engine(server.device))).Do(func(m *cm.Machine) error {
		listener := rxetest.Must(m.NewEndpoint(mad.PortSpaceTCP, packet.RC, func(event cm.Event) {
			if event.Kind == cm.ConnectRequest {
				requests <- event.Peer
			}
		}))
		require.NoError(t, listener.Bind(server.service))
		return listener.Listen(0)
	}))
	for _, srq := range []agent.SRQ{0, rxetest.Must(client.CreateSRQ(client.pd, agent.SRQAttr{MaxWR: 4}))} {
		rxetest.Must(client.Connect(client.newQP(qp.RC, srq), netip.Addr{}, server.service, agent.ConnParams{}))
		require.Equal(t, srq != 0, (<-requests).SRQ)
	}
}

func TestRefusedConnectLeavesTheQPAlone(t *testing.T) {
	e := newEnd(t)
	for kind, remote := range map[qp.Type]netip.AddrPort{qp.RC: {}, qp.UC: e.service, qp.UD: e.service} {
		q := e.newQP(kind, 0)
		_, err := e.Connect(q, netip.Addr{}, remote, agent.ConnParams{})
		require.ErrorIs(t, err, rxe.ErrInvalid, kind)
		require.Equal(t, qp.Reset, rxetest.Must(e.QueryQP(q)).State, kind)
	}
}

func TestInlineDataComesFromTheRegionThatItsKeyNames(t *testing.T) {
	client, server := newEnd(t), newEnd(t)
	active, passive := connect(client, server, agent.ConnParams{RetryCount: 7})
	inbox := rxetest.Must(server.RegMR(server.pd, agent.MRSpec{Length: 1, Access: qp.LocalWrite}))
	for value := range byte(16) {
		mr := rxetest.Must(client.RegMR(client.pd, agent.MRSpec{Length: 1, HasIOVA: true, IOVA: 0x1000}))
		require.NoError(t, client.WriteMemory(mr.Handle, 0, []byte{value}))
		require.NoError(t, server.PostRecv(passive, []agent.RecvWR{{SGEs: []qp.SGE{inbox.SGE(0, 1)}}}))
		require.NoError(t, client.PostSend(active, []agent.SendWR{{Opcode: qp.Send, Flags: agent.SendInline, SGEs: []qp.SGE{mr.SGE(0, 1)}}}))
		require.Len(t, rxetest.Must(server.PollCQ(server.cq, 1, patience)), 1)
		require.Equal(t, []byte{value}, rxetest.Must(server.ReadMemory(inbox.Handle, 0, 1)))
	}
}
