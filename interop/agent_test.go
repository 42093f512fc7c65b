//go:build interop

package interop

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/qp"
)

func TestLabReportsStatusAndPassesSignals(t *testing.T) {
	p := lab.StartGuest(t, `trap 'echo caught; exit 7' INT; echo "it's ready"; sleep 30 & wait`)
	p.WaitFor("it's ready")
	p.Signal(syscall.SIGINT)
	require.Equal(t, 7, p.Wait())
	require.Contains(t, p.Output(), "caught")
}

func (e *end) awaitCM(kind agent.CMEventKind) agent.CMEvent {
	e.t.Helper()
	event, err := e.GetCMEvent(lab.Patience)
	e.ok(err)
	require.Equal(e.t, kind.String(), event.Kind.String())
	return event
}

func TestAgentRejectsConnectsAndDisconnects(t *testing.T) {
	everyWay(t, func(t *testing.T, client, server *end) {
		service := netip.AddrPortFrom(server.addr, uint16(lab.Port()))
		listener, err := server.Listen(service, 1)
		server.ok(err)
		params := agent.ConnParams{PrivateData: []byte("hello"), ResponderResources: 4, InitiatorDepth: 4, RetryCount: 7, RNRRetry: 7}
		connect := func() (id, request agent.CMID) {
			client = client.withQP(qp.RC, 0)
			id, err := client.Connect(client.qp.Handle, client.addr, service, params)
			client.ok(err)
			event := server.awaitCM(agent.CMConnectRequest)
			require.Equal(t, listener, event.Listener)
			require.Equal(t, "hello", strings.TrimRight(string(event.Params.PrivateData), "\x00"))
			return id, event.ID
		}

		_, request := connect()
		server.ok(server.Reject(request, []byte("no")))
		rejection := client.awaitCM(agent.CMRejected)
		require.Equal(t, 28, rejection.Reason)
		require.Equal(t, "no", strings.TrimRight(string(rejection.Params.PrivateData), "\x00"))

		id, request := connect()
		server = server.withQP(qp.RC, 0)
		server.ok(server.Accept(request, server.qp.Handle, params))
		require.Equal(t, id, client.awaitCM(agent.CMEstablished).ID)
		require.Equal(t, request, server.awaitCM(agent.CMEstablished).ID)
		w := newWorkload(client, server, 64<<10)
		for _, opcode := range rcTransfers {
			w.transfer(opcode, qp.Signaled, 9001, 1)
		}
		w.run()
		w.check()

		client.ok(client.Disconnect(id))
		server.awaitCM(agent.CMDisconnected)
		server.ok(server.Disconnect(request))
		client.awaitCM(agent.CMDisconnected)
	})
}

// The verbs that put nothing on the wire must mean the same in both backends.
func TestAgentControlVerbs(t *testing.T) {
	bothWays(t, lab.IPv4, func(t *testing.T, e, peer *end) {
		device, err := e.QueryDevice()
		e.ok(err)
		require.Contains(t, device.Addrs, e.addr)
		require.Equal(t, 4096, device.ActiveMTU)

		var want qp.Attr
		e.join(peer, qp.RC, func(attr *qp.Attr) {
			attr.InitiatorDepth, attr.ResponderDepth, attr.RetryCount, attr.RNRRetry, attr.QKey = 2, 4, 5, 6, 0
			if attr.Path.Dest == peer.addr {
				want = *attr
			}
		})
		got, err := e.QueryQP(e.qp.Handle)
		e.ok(err)
		got.Port, got.Capacity, got.CurrentState = 0, qp.Capacity{}, 0 // only gorxe reports these
		require.Equal(t, want, got)
		e.ok(e.ModifyQP(e.qp.Handle, qp.Attr{State: qp.SQD, NotifyDrain: true}, qp.AttrState|qp.AttrNotifyDrain))
		require.Equal(t, qp.SQD, e.state())

		require.ErrorContains(t, e.DestroyQP(99), "no agent.QPHandle 99")
		r := e.region(16)
		_, err = e.ReadMemory(r.Handle, 8, 9)
		require.ErrorContains(t, err, "outside a region of 16")
		require.ErrorContains(t, e.PostSend(e.qp.Handle, []agent.SendWR{{Opcode: qp.Send, Flags: agent.SendInline, SGEs: r.sges(8, 9)}}), "none of the session's regions")

		r.MR, err = e.ReregMR(r.Handle, e.pd, qp.LocalWrite)
		if e.device == nil {
			require.ErrorIs(t, err, errors.ErrUnsupported, "Debian 12's rxe provider has no ibv_rereg_mr")
			return
		}
		e.ok(err)
		peer.expect(qp.RemoteAccessError, peer.region(16).rdma(qp.Write, r, 16))
	})
}

func TestAgentFreesWhatADroppedConnectionLeft(t *testing.T) {
	resources := func() string { return lab.Guest(t, "rdma resource show rxe0") }
	address, token := lab.AgentAddress(t)
	before := resources()

	// The session runs through a relay, which can then be cut without a goodbye.
	relay, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer relay.Close()
	far, err := net.Dial("tcp", address)
	require.NoError(t, err)
	defer far.Close()
	go func() {
		if near, err := relay.Accept(); err == nil {
			defer near.Close()
			go func() { _, _ = io.Copy(far, near) }()
			_, _ = io.Copy(near, far)
		}
	}()
	client, err := agent.Dial(t.Context(), relay.Addr().String(), token, time.Minute)
	require.NoError(t, err)

	e := newEnd(t, client, lab.GuestIPv4)
	e.join(newEnd(t, client, lab.GuestIPv4), qp.RC)
	e.window(agent.MWType2, qp.RemoteRead)
	e.ok(e.AttachMulticast(e.datagramQP().qp.Handle, netip.MustParseAddr("ff0e::1")))
	require.NotEqual(t, before, resources())
	require.NoError(t, far.Close())
	lab.Eventually(t, "the kernel's objects to go", func() bool { return resources() == before })
}

func TestAgentRefusesBadStarts(t *testing.T) {
	lab.AgentAddress(t) // puts the program in the guest
	for flags, want := range map[string]string{
		"--listen 192.0.2.2:0":             "needs a token: set GORXE_AGENT_TOKEN",
		"--listen 127.0.0.1:0 -d mlx5_0":   `no RDMA device "mlx5_0", only rxe0`,
		"--listen 127.0.0.1:0 --ib-port 2": "ibv_query_port 2",
	} {
		p := lab.StartGuest(t, "/tmp/gorxe-agent %s", flags)
		require.NotZero(t, p.Wait())
		require.Contains(t, p.Output(), want)
	}
}
