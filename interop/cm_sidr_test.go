//go:build interop

package interop

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
)

// udaddy's client looks the server up and sends its datagrams, with its own QPN
// as immediate data. The server then sends as many back.
const (
	udaddyPort              = 7174 // it has no flag for another
	udaddyCount, udaddySize = 5, 100
)

type udaddyPeer struct{ *rxetest.Host }

func newUdaddyPeer(t *testing.T, addr netip.Addr) udaddyPeer {
	h := cmOpen(t, addr)
	h.QP = h.NewQP(rxe.QPConfig{Type: rxe.UD, RecvCQ: h.CQ, SendCQ: rxetest.Must(h.CreateCQ(udaddyCount))})
	require.NoError(t, h.QP.Activate(cm.QKey))
	for range udaddyCount {
		h.Receive(0, 0, rxe.GRHLen+udaddySize)
	}
	return udaddyPeer{h}
}

func (p udaddyPeer) send(to rxe.Datagram) {
	for range udaddyCount {
		p.Post(rxe.SendWR{Op: rxe.OpSendImm, Imm: uint32(p.QP.QPN()), Inline: make([]byte, udaddySize), To: to})
	}
}

// receive returns the sender's QPN.
func (p udaddyPeer) receive() (from rxe.QPN) {
	for range udaddyCount {
		c := p.Expect(rxe.StatusSuccess)
		require.EqualValues(p.T, rxe.GRHLen+udaddySize, c.Length)
		require.EqualValues(p.T, c.SourceQPN, c.Imm)
		from = c.SourceQPN
	}
	return from
}

func TestCMUdaddy(t *testing.T) {
	for _, family := range lab.Families {
		t.Run(family.Name+"/gorxe serves", func(t *testing.T) {
			p := newUdaddyPeer(t, family.Host)
			rxetest.Must(cm.Announce(p.QP, udaddyPort, nil))
			client := lab.StartGuest(t, "udaddy -s %v -C %d -S %d", family.Host, udaddyCount, udaddySize)
			from := p.receive()
			p.send(rxe.Datagram{AH: rxetest.Must(p.PD.CreateAHFromGRH(p.MR.Bytes())), QPN: from, QKey: cm.QKey})
			require.Contains(t, client.Succeed(), "data transfers complete")
		})
		t.Run(family.Name+"/gorxe calls", func(t *testing.T) {
			p := newUdaddyPeer(t, family.Host)
			server := lab.StartGuest(t, "udaddy -b %v -C %d -S %d", family.Guest, udaddyCount, udaddySize)
			cmWaitGuestListening(t, udaddyPort)
			to, _, err := cm.Lookup(rxetest.Context(t), p.PD, netip.AddrPortFrom(family.Guest, udaddyPort), nil)
			require.NoError(t, err)
			p.send(to)
			require.Equal(t, to.QPN, p.receive())
			require.Contains(t, server.Succeed(), "data transfers complete")
		})
	}
}

func TestCMLookupOfAClosedPort(t *testing.T) {
	h := cmOpen(t, lab.HostIPv4)
	_, _, err := cm.Lookup(rxetest.Context(t), h.PD, netip.AddrPortFrom(lab.GuestIPv4, uint16(lab.Port())), nil)
	var refusal *cm.LookupError
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, mad.SIDRUnsupported, refusal.Status)

	client := lab.StartGuest(t, "udaddy -s %v", lab.HostIPv4)
	require.NotZero(t, client.Wait())
	require.Contains(t, client.Output(), "RDMA_CM_EVENT_UNREACHABLE, error: 1")
}
