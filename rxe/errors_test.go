package rxe_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

func errorOf[T any](_ T, err error) error { return err }

func TestBadConnectNamesTheCauseAndChangesNothing(t *testing.T) {
	dest := func(addr string) func(*rxe.Attr) {
		return func(a *rxe.Attr) { a.Path.Dest = netip.MustParseAddr(addr) }
	}
	for _, c := range []struct {
		adjust func(*rxe.Attr)
		is     error
		says   string
	}{
		{mtu(4096), rxe.ErrMTU, "carries 1500; use path MTU 1024 at both ends"},
		{mtu(1000), rxe.ErrInvalid, "PathMTU is 1000; it must be 256, 512, 1024, 2048 or 4096"},
		{dest("fe80::1"), rxe.ErrUnreachable, "fe80::1 is link-local, but ours is 10.0.0.1"},
		{dest("::"), rxe.ErrUnreachable, "index with -g"},
		{dest("2001:db8::1"), rxe.ErrUnreachable, "different IP versions"},
		{dest("239.0.0.1"), rxe.ErrInvalid, "only a UD QP"},
		{func(a *rxe.Attr) { a.Timeout = 32 }, rxe.ErrInvalid, "Timeout is 32; it must be from 0 to 31"},
		{func(a *rxe.Attr) { a.InitiatorDepth = 129 }, rxe.ErrInvalid, "InitiatorDepth is 129; it must be from 0 to 128"},
		{func(a *rxe.Attr) { a.SendPSN = 1 << 24 }, rxe.ErrInvalid, "SendPSN is 16777216"},
		{func(a *rxe.Attr) { a.Path.SourceIndex = 1 }, rxe.ErrInvalid, "SourceIndex is 1"},
	} {
		_, a, b := rxetest.Simulated(t, sim.Config{MTU: 1500}, 8)
		before := rxetest.Must(a.QP.Query())
		err := a.QP.Connect(b.QP.Endpoint(), c.adjust)
		require.ErrorIs(t, err, c.is)
		require.ErrorContains(t, err, c.says)
		require.Equal(t, before, rxetest.Must(a.QP.Query()))
	}
}

func TestBadArguments(t *testing.T) {
	network, a, _ := simPair(t, 8)
	fresh, good := a.NewQP(rxe.QPConfig{}), rxe.SendWR{Op: rxe.OpWrite}
	huge := rxe.SGE{Length: 1 << 31}
	for says, c := range map[string]struct{ err, is error }{
		"only to RESET, INIT":          {fresh.Modify(rxe.Attr{State: rxe.StateRTS}, rxe.AttrState), rxe.ErrState},
		"needs Access, PKeyIndex":      {fresh.Modify(rxe.Attr{State: rxe.StateInit}, rxe.AttrState|rxe.AttrPort), rxe.ErrInvalid},
		"cannot set PathMTU":           {a.QP.Modify(rxe.Attr{PathMTU: 256}, rxe.AttrPathMTU), rxe.ErrInvalid},
		"connect it first":             {fresh.PostSend(good), rxe.ErrState},
		"call Init or Connect":         {fresh.PostRecv(rxe.RecvWR{}), rxe.ErrState},
		"to StateReset first":          {a.QP.Connect(fresh.Endpoint()), rxe.ErrState},
		"request 2 of 2":               {a.QP.PostSend(good, rxe.SendWR{Op: rxe.OpRecv}), rxe.ErrInvalid},
		"at most 32":                   {a.QP.PostSend(rxe.SendWR{SGEs: make([]rxe.SGE, 33)}), rxe.ErrInvalid},
		"at most 512":                  {a.QP.PostSend(rxe.SendWR{Inline: make([]byte, 513)}), rxe.ErrInvalid},
		"at most 2 GiB":                {a.QP.PostSend(rxe.SendWR{SGEs: []rxe.SGE{huge, {Length: 1}}}), rxe.ErrInvalid},
		"exactly 8":                    {a.QP.PostSend(rxe.SendWR{Op: rxe.OpFetchAdd}), rxe.ErrInvalid},
		"Binding must come":            {a.QP.PostSend(rxe.SendWR{Op: rxe.OpBindWindow}), rxe.ErrInvalid},
		"never fit a queue of depth":   {a.QP.PostSend(make([]rxe.SendWR, 129)...), rxe.ErrInvalid},
		"needs LocalWrite":             {errorOf(a.PD.RegMR(nil, rxe.RemoteWrite)), rxe.ErrInvalid},
		"use a lower IOVA":             {errorOf(a.PD.RegMRAt(make([]byte, 8), 0, 1<<64-4)), rxe.ErrInvalid},
		"shares its top 24 bits":       {errorOf(a.PD.RegMRWithKey(nil, 0, rxe.Remote{Key: a.MR.Key() ^ 1})), rxe.ErrBusy},
		"belongs to another QP":        {errorOf(a.PD.CreateQP(rxe.QPConfig{SendCQ: a.CQ, QPN: fresh.QPN()})), rxe.ErrBusy},
		"SRQ is a zero value":          {errorOf(a.PD.CreateQP(rxe.QPConfig{SendCQ: a.CQ, SRQ: new(rxe.SRQ)})), rxe.ErrInvalid},
		"SourceIndex is 1":             {errorOf(a.PD.CreateQP(rxe.QPConfig{SendCQ: a.CQ, SourceIndex: 1})), rxe.ErrInvalid},
		"SendCQ is nil":                {errorOf(a.PD.CreateQP(rxe.QPConfig{})), rxe.ErrInvalid},
		"SendWRs is 1048577":           {errorOf(a.PD.CreateQP(rxe.QPConfig{SendCQ: a.CQ, Capacity: rxe.Capacity{SendWRs: rxe.MaxWRs + 1}})), rxe.ErrInvalid},
		"from 1 to 1048576":            {errorOf(a.CreateCQ(rxe.MaxCQEntries + 1)), rxe.ErrInvalid},
		"the CQ still has QPs":         {a.CQ.Close(), rxe.ErrBusy},
		"the PD still has":             {a.PD.Close(), rxe.ErrBusy},
		"one unicast address":          {errorOf(network.Open(rxe.Config{Addr: netip.IPv4Unspecified()})), rxe.ErrInvalid},
		"strict, loose or off":         {errorOf(network.Open(rxe.Config{ICRC: "lax"})), rxe.ErrInvalid},
		"fast or classic":              {errorOf(network.Open(rxe.Config{Recovery: "quick"})), rxe.ErrInvalid},
		"both set; keep one":           {errorOf(network.Open(rxe.Config{Offload: true, NoOffload: true})), rxe.ErrInvalid},
		"Loss is 5":                    {errorOf(network.Open(rxe.Config{Faults: fault.Spec{Loss: 5}})), rxe.ErrInvalid},
		"another simulated device has": {errorOf(network.Open(rxe.Config{Addr: a.Addr()})), rxe.ErrAddrInUse},
	} {
		require.ErrorIs(t, c.err, c.is, says)
		require.ErrorContains(t, c.err, says)
	}
	require.Zero(t, a.Counters()[trace.PacketSent], "a refused list posts nothing")
	a.Post(make([]rxe.SendWR, 128)...)
	require.ErrorIs(t, a.QP.PostSend(good), rxe.ErrQueueFull)
}

func TestLiveAddressErrors(t *testing.T) {
	a := rxetest.Live(t, rxe.Config{}, 8)
	err := errorOf(rxe.Open(rxe.Config{Addr: a.Addr()}))
	require.ErrorIs(t, err, rxe.ErrAddrInUse)
	require.ErrorContains(t, err, "UDP port 4791")
	require.ErrorIs(t, errorOf(rxe.Open(rxe.Config{Addr: netip.MustParseAddr("203.0.113.77")})), rxe.ErrUnreachable)
}

func TestClosedObjects(t *testing.T) {
	a, b := livePair(t, rxe.Config{}, 8)
	waited := make(chan error)
	go func() { waited <- errorOf(b.CQ.Wait(t.Context())) }()
	require.NoError(t, b.Close())
	require.ErrorIs(t, <-waited, rxe.ErrClosed)
	for _, closer := range []interface{ Close() error }{a.QP, a.MR, a.CQ, a.PD, a.Device} {
		require.NoError(t, closer.Close())
		require.ErrorIs(t, closer.Close(), rxe.ErrClosed)
	}
	for _, h := range []*host{a, b} {
		for _, err := range []error{
			h.QP.PostSend(rxe.SendWR{}), h.QP.PostRecv(rxe.RecvWR{}), errorOf(h.QP.Query()), errorOf(h.CQ.Poll(nil)),
			errorOf(h.PD.RegMR(nil, 0)), errorOf(h.AllocPD()), errorOf(h.CreateCQ(1)), errorOf(h.PD.CreateSRQ(1)),
		} {
			require.ErrorIs(t, err, rxe.ErrClosed)
		}
	}
}
