//go:build interop

package interop

import (
	"bytes"
	"context"
	"net/netip"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
)

func cmOpen(t *testing.T, addr netip.Addr) *rxetest.Host {
	return rxetest.NewHost(t, rxetest.Must(rxe.Open(rxe.Config{Addr: addr})), 1<<16)
}

// cmKernel is librdmacm in the guest, with one QP and one region.
type cmKernel struct {
	agent.Verbs
	t  *testing.T
	qp agent.QP
	cq agent.CQ
	mr agent.MR
}

func newCMKernel(t *testing.T) *cmKernel {
	k := &cmKernel{Verbs: lab.Agent(t), t: t}
	pd := rxetest.Must(k.AllocPD())
	k.cq = rxetest.Must(k.CreateCQ(128))
	k.mr = rxetest.Must(k.RegMR(pd, agent.MRSpec{Length: 1 << 16, Access: qp.LocalWrite | agent.AccessRemote}))
	k.qp = rxetest.Must(k.CreateQP(pd, agent.QPSpec{
		Type: qp.RC, SendCQ: k.cq, RecvCQ: k.cq, Capacity: qp.Capacity{SendWRs: 64, RecvWRs: 1, SendSGEs: 1, RecvSGEs: 1}, SignalAll: true,
	}))
	return k
}

func (k *cmKernel) expect(kind agent.CMEventKind) agent.CMEvent {
	k.t.Helper()
	event := rxetest.Must(k.GetCMEvent(lab.Patience))
	require.Equal(k.t, kind, event.Kind)
	return event
}

// dialedBy has gorxe dial the kernel, which answers as it likes.
func (k *cmKernel) dialedBy(h *rxetest.Host, cfg cm.Config, answer func(request agent.CMEvent)) (*cm.Conn, error) {
	service := netip.AddrPortFrom(lab.GuestIPv4, uint16(lab.Port()))
	rxetest.Must(k.Listen(service, 1))
	dialed := cmDialInBackground(rxetest.Context(k.t), h, service, cfg)
	answer(k.expect(agent.CMConnectRequest))
	return dialed()
}

func cmDialInBackground(ctx context.Context, h *rxetest.Host, addr netip.AddrPort, cfg cm.Config) (wait func() (*cm.Conn, error)) {
	wait = sync.OnceValues(func() (*cm.Conn, error) { return cm.Dial(ctx, h.PD, addr, cfg) })
	go func() { _, _ = wait() }()
	return wait
}

// requireReadsBothWays has each side post far more READs than the agreed depth.
func (k *cmKernel) requireReadsBothWays(h *rxetest.Host, conn *cm.Conn) {
	const reads, size, half = 32, 1024, 32 * 1024
	ours, theirs := rxetest.Fill(h.MR.Bytes()[:half], 1), rxetest.Fill(make([]byte, half), 2)
	require.NoError(k.t, k.WriteMemory(k.mr.Handle, 0, theirs))
	var kernelReads []agent.SendWR
	var ourReads []rxe.SendWR
	for offset := 0; offset < half; offset += size {
		kernelReads = append(kernelReads, agent.SendWR{
			Opcode: qp.Read, SGEs: []qp.SGE{k.mr.SGE(half+offset, size)}, RemoteAddr: h.MR.Addr() + uint64(offset), RKey: h.MR.Key(),
		})
		ourReads = append(ourReads, rxe.SendWR{
			Op: rxe.OpRead, Flags: rxe.Signaled, SGEs: h.SGEs(half+offset, size), Remote: rxe.Remote{Addr: k.mr.Addr, Key: k.mr.RKey}.Add(offset),
		})
	}
	require.NoError(k.t, k.PostSend(k.qp.Handle, kernelReads))
	require.NoError(k.t, conn.QP().PostSend(ourReads...))
	for range reads {
		rxetest.Must(conn.CQ().Wait(rxetest.Context(k.t)))
	}
	require.Len(k.t, rxetest.Must(k.PollCQ(k.cq, reads, lab.Patience)), reads)
	require.Equal(k.t, theirs, h.MR.Bytes()[half:])
	require.Equal(k.t, ours, rxetest.Must(k.ReadMemory(k.mr.Handle, half, half)))
}

// requireAgreement checks that the two QPs mirror each other, and returns gorxe's attributes and the kernel's.
func (k *cmKernel) requireAgreement(conn *cm.Conn) (rxe.Attr, qp.Attr) {
	ours, theirs := rxetest.Must(conn.QP().Query()), rxetest.Must(k.QueryQP(k.qp.Handle))
	require.Equal(k.t,
		[]any{theirs.SendPSN, theirs.RecvPSN, theirs.PathMTU, theirs.Timeout, theirs.RetryCount, theirs.InitiatorDepth, theirs.ResponderDepth},
		[]any{ours.RecvPSN, ours.SendPSN, ours.PathMTU, ours.Timeout, ours.RetryCount, ours.ResponderDepth, ours.InitiatorDepth})
	return ours, theirs
}

func TestCMDialTheKernel(t *testing.T) {
	h, k := cmOpen(t, lab.HostIPv4), newCMKernel(t)
	hello, welcome := rxetest.Fill(make([]byte, cm.MaxDialData), 3), rxetest.Fill(make([]byte, cm.MaxAcceptData), 4)
	conn, err := k.dialedBy(h, cm.Config{PrivateData: hello, InitiatorDepth: 16, ResponderDepth: 8, RetryCount: 5, RNRRetry: 3, MTU: 2048},
		func(request agent.CMEvent) {
			require.Equal(t, agent.ConnParams{PrivateData: hello, ResponderResources: 16, InitiatorDepth: 8, RetryCount: 5, RNRRetry: 3}, request.Params)
			require.NoError(t, k.Accept(request.ID, k.qp.Handle, agent.ConnParams{PrivateData: welcome, ResponderResources: 4, InitiatorDepth: 8, RNRRetry: 2}))
		})
	require.NoError(t, err)
	id := k.expect(agent.CMEstablished).ID
	require.Equal(t, welcome, conn.PeerData())
	ours, theirs := k.requireAgreement(conn)
	require.Equal(t, []uint8{4, 5, 2, 3}, []uint8{ours.InitiatorDepth, ours.RetryCount, ours.RNRRetry, theirs.RNRRetry})
	require.Equal(t, 2048, theirs.PathMTU)
	k.requireReadsBothWays(h, conn)

	require.NoError(t, k.Disconnect(id))
	require.NoError(t, conn.Wait(rxetest.Context(t)))
	k.expect(agent.CMDisconnected)
}

func TestCMKernelDials(t *testing.T) {
	h, k := cmOpen(t, lab.HostIPv6), newCMKernel(t)
	listener := rxetest.Must(cm.Listen(h.PD, 0, cm.Config{InitiatorDepth: 4, ResponderDepth: 4, Prepare: func(c *cm.Conn) ([]byte, error) {
		return bytes.ToUpper(c.PeerData()), nil
	}}))
	id := rxetest.Must(k.Connect(k.qp.Handle, lab.GuestIPv6, listener.Addr(),
		agent.ConnParams{PrivateData: []byte("hello"), ResponderResources: 16, InitiatorDepth: 16, RetryCount: 6, RNRRetry: 1}))
	require.Equal(t, "HELLO\x00", string(k.expect(agent.CMEstablished).Params.PrivateData[:6]))
	conn := rxetest.Must(listener.Accept(rxetest.Context(t)))
	ours, _ := k.requireAgreement(conn)
	require.Equal(t, []uint8{4, 4, 6, 1}, []uint8{ours.InitiatorDepth, ours.ResponderDepth, ours.RetryCount, ours.RNRRetry})
	k.requireReadsBothWays(h, conn)

	require.NoError(t, conn.Close())
	require.Equal(t, id, k.expect(agent.CMDisconnected).ID)
}

func TestCMApplicationRejects(t *testing.T) {
	h, k := cmOpen(t, lab.HostIPv4), newCMKernel(t)
	_, err := k.dialedBy(h, cm.Config{}, func(request agent.CMEvent) { require.NoError(t, k.Reject(request.ID, []byte("busy"))) })
	require.ErrorContains(t, err, `rejected with reason 28: the application rejected the connection (private data: "busy")`)

	listener := rxetest.Must(cm.Listen(h.PD, 0, cm.Config{Prepare: func(*cm.Conn) ([]byte, error) {
		return nil, &cm.RejectError{PrivateData: []byte("closed")}
	}}))
	rxetest.Must(k.Connect(k.qp.Handle, lab.GuestIPv4, listener.Addr(), agent.ConnParams{}))
	rejected := k.expect(agent.CMRejected)
	require.EqualValues(t, mad.ReasonConsumer, rejected.Reason)
	require.Equal(t, "closed\x00", string(rejected.Params.PrivateData[:7]))
}

// The kernel finds the connection that such a REJ is about by the GUID in it. It
// reports nothing until the application accepts, which then fails. Had it not
// understood, it would send a REP, and be told that the ID is unknown.
func TestCMKernelHearsThatADialerGaveUp(t *testing.T) {
	h, k := cmOpen(t, lab.HostIPv4), newCMKernel(t)
	service := netip.AddrPortFrom(lab.GuestIPv4, uint16(lab.Port()))
	rxetest.Must(k.Listen(service, 1))
	ctx, cancel := context.WithCancel(t.Context())
	dialed := cmDialInBackground(ctx, h, service, cm.Config{})
	request := k.expect(agent.CMConnectRequest)
	cancel()
	_, err := dialed()
	require.ErrorIs(t, err, context.Canceled)
	if err := k.Accept(request.ID, k.qp.Handle, agent.ConnParams{}); err == nil { // it beat the REJ
		require.EqualValues(t, mad.ReasonTimeout, k.expect(agent.CMRejected).Reason)
	} else {
		require.ErrorContains(t, err, "nvalid argument")
	}
}
