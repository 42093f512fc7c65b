package rxe_test

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

func setState(t testing.TB, q *rxe.QP, state rxe.State) {
	t.Helper()
	require.NoError(t, q.Modify(rxe.Attr{State: state}, rxe.AttrState))
}

func TestLateReceiveWaitsAsLongAsTheRNRCodeSays(t *testing.T) {
	for code, wait := range map[rxe.RNRTimer]time.Duration{0: 655360 * time.Microsecond, 12: 640 * time.Microsecond} {
		network, a, b := simPair(t, 8, func(a *rxe.Attr) { a.MinRNRTimer = code })
		network.After(100*time.Microsecond, func() { b.Receive(1, 0, 8) })
		a.Do(rxe.SendWR{Op: rxe.OpSend, Inline: []byte("late")})
		require.Equal(t, wait+4*5*time.Microsecond, network.Elapsed())
	}
}

func TestConnectUsesTheLowerDepthAndMTU(t *testing.T) {
	_, a, b := rxetest.Simulated(t, sim.Config{MTU: 1500}, 8)
	peer := b.QP.Endpoint()
	peer.ReadDepth, peer.MTU = 4, 4096
	require.NoError(t, a.QP.Connect(peer))
	attr := rxetest.Must(a.QP.Query())
	require.Equal(t, []int{4, 1024}, []int{int(attr.InitiatorDepth), attr.PathMTU})
	require.Equal(t, []rxe.PSN{a.QP.Endpoint().PSN, peer.PSN}, []rxe.PSN{attr.SendPSN, attr.RecvPSN})
}

func TestNumbersAreRandomUnlessChosen(t *testing.T) {
	a, b := rxetest.Live(t, rxe.Config{}, 8), rxetest.Live(t, rxe.Config{}, 8)
	distinct := map[uint32]bool{}
	for range 8 {
		for _, h := range []*host{a, b} {
			e := h.NewQP(rxe.QPConfig{}).Endpoint()
			distinct[uint32(e.QPN)], distinct[uint32(e.PSN)], distinct[uint32(rxetest.Must(h.PD.RegMR(nil, 0)).Key())] = true, true, true
		}
	}
	require.Greater(t, len(distinct), 45)
	require.EqualValues(t, 0x11, a.NewQP(rxe.QPConfig{QPN: 0x11}).QPN())
	chosen := rxe.Remote{Addr: 0x1000, Key: 0}
	require.Equal(t, chosen, rxetest.Must(a.PD.RegMRWithKey(make([]byte, 8), 0, chosen)).Remote(0))
}

func TestDatagramsAndReplies(t *testing.T) {
	for _, addrs := range [][3]string{{"192.0.2.1", "192.0.2.2", "192.0.2.3"}, {"2001:db8::1", "2001:db8::2", "2001:db8::3"}} {
		network, second := rxetest.Must(sim.New(sim.Config{})), netip.MustParseAddr(addrs[2])
		a := rxetest.NewHost(t, rxetest.Must(network.Open(rxe.Config{Addr: netip.MustParseAddr(addrs[0])})), 128)
		b := rxetest.NewHost(t, rxetest.Must(network.Open(rxe.Config{Addr: netip.MustParseAddr(addrs[1]), MoreAddrs: []netip.Addr{second}})), 128)
		for _, h := range []*host{a, b} {
			h.QP = h.NewQP(rxe.QPConfig{Type: rxe.UD})
			require.NoError(t, h.QP.Activate(7))
			rxetest.Fill(h.MR.Bytes(), 1)
			h.Receive(1, 0, 44)
		}
		to := rxe.Datagram{AH: rxetest.Must(a.PD.CreateAH(rxe.Path{Dest: second, TrafficClass: 0x68, HopLimit: 9})), QPN: b.QP.QPN(), QKey: 1 << 31}
		a.Do(rxe.SendWR{Op: rxe.OpSend, Inline: []byte("too long"), To: to})
		a.Do(rxe.SendWR{Op: rxe.OpSend, Inline: []byte("ping"), To: to})
		c := b.Expect(rxe.StatusSuccess)
		require.Equal(t, "ping", string(b.MR.Bytes()[rxe.GRHLen:c.Length]))
		require.Equal(t, packet.Envelope{Src: a.Addr(), Dst: second, TrafficClass: 0x68, HopLimit: 9}, rxetest.Must(packet.ParseGRH(b.MR.Bytes())))

		b.Do(rxe.SendWR{Op: rxe.OpSend, Inline: []byte("pong"), To: rxe.Datagram{AH: rxetest.Must(b.PD.CreateAHFromGRH(b.MR.Bytes())), QPN: c.SourceQPN, QKey: 7}})
		require.Equal(t, b.QP.QPN(), a.Expect(rxe.StatusSuccess).SourceQPN)
		require.Equal(t, second, rxetest.Must(packet.ParseGRH(a.MR.Bytes())).Src)
	}
}

func TestMulticast(t *testing.T) {
	a, b := rxetest.Live(t, rxe.Config{}, 128), rxetest.Live(t, rxe.Config{}, 128)
	own := a.Addr().As4()
	group := netip.AddrFrom4([4]byte{239, own[1], own[2], own[3]})
	a.QP = a.NewQP(rxe.QPConfig{Type: rxe.UD})
	require.NoError(t, a.QP.Activate(7))
	for i := range 2 {
		b.QP = b.NewQP(rxe.QPConfig{Type: rxe.UD})
		require.NoError(t, b.QP.Activate(7))
		require.NoError(t, b.QP.AttachMulticast(group))
		b.Receive(uint64(i), 64*i, 64)
	}
	a.Do(rxe.SendWR{Op: rxe.OpSend, Inline: []byte("all"), To: rxe.Datagram{AH: rxetest.Must(a.PD.CreateAH(rxe.Path{Dest: group})), QPN: packet.MulticastQPN, QKey: 7}})
	require.NotEqual(t, b.Expect(rxe.StatusSuccess).QPN, b.Expect(rxe.StatusSuccess).QPN)
	require.Equal(t, 2, bytes.Count(b.MR.Bytes(), []byte("all")))
	require.ErrorIs(t, b.QP.Close(), rxe.ErrBusy)
	require.NoError(t, b.QP.DetachMulticast(group))
	require.NoError(t, b.QP.Close())
}

func TestSendErrorOnUCLeavesReceivingAlone(t *testing.T) {
	_, a, b := rxetest.Simulated(t, sim.Config{}, 8)
	a.QP, b.QP = a.NewQP(rxe.QPConfig{Type: rxe.UC}), b.NewQP(rxe.QPConfig{Type: rxe.UC})
	rxetest.Connect(t, a.QP, b.QP)
	a.Receive(1, 0, 8)
	b.Receive(1, 0, 8)
	good := rxe.SendWR{Op: rxe.OpSend, Inline: []byte("x")}
	a.Post(rxe.SendWR{Op: rxe.OpSend, SGEs: []rxe.SGE{{Length: 1}}}, good)
	a.Expect(rxe.StatusLocalProtectionError)
	a.Expect(rxe.StatusFlushed)
	require.Equal(t, rxe.StateSQE, a.QP.State())
	b.Do(good)
	require.Equal(t, rxe.OpRecv, a.Expect(rxe.StatusSuccess).Op)
	setState(t, a.QP, rxe.StateRTS)
	a.Do(good)
	require.Equal(t, rxe.OpRecv, b.Expect(rxe.StatusSuccess).Op)
}

func TestSQDFinishesWhatHasBegun(t *testing.T) {
	network, a, b := simPair(t, 8)
	write := rxe.SendWR{Op: rxe.OpWrite, SGEs: a.SGEs(0, 8), Remote: b.MR.Remote(0)}
	a.Post(write)
	require.NoError(t, a.QP.Modify(rxe.Attr{State: rxe.StateSQD, NotifyDrain: true}, rxe.AttrState|rxe.AttrNotifyDrain))
	a.Post(write)
	require.True(t, rxetest.Must(a.QP.Query()).Draining)
	require.ErrorIs(t, a.QP.Modify(rxe.Attr{State: rxe.StateRTS}, rxe.AttrState), rxe.ErrState)
	require.Equal(t, rxe.Event{Kind: rxe.EventSQDrained, QP: a.QP}, rxetest.Must(a.WaitEvent(t.Context())))
	a.Expect(rxe.StatusSuccess)
	network.Run(time.Second)
	require.EqualValues(t, 1, a.Counters()[trace.PacketSent])
	require.NoError(t, a.QP.Modify(rxe.Attr{Timeout: 9}, rxe.AttrTimeout))
	setState(t, a.QP, rxe.StateRTS)
	a.Expect(rxe.StatusSuccess)
}

func TestErrorFlushesAndResetForgets(t *testing.T) {
	_, a, b := simPair(t, 8)
	send := rxe.SendWR{Op: rxe.OpSend, Inline: []byte("x")}
	a.Receive(1, 0, 8)
	a.Post(send)
	setState(t, a.QP, rxe.StateError)
	a.Receive(2, 0, 8)
	a.Post(send)
	for range 4 {
		a.Expect(rxe.StatusFlushed)
	}
	b.Receive(3, 0, 8)
	setState(t, a.QP, rxe.StateReset)
	setState(t, b.QP, rxe.StateReset)
	_, err := b.CQ.Wait(t.Context())
	require.ErrorIs(t, err, rxe.ErrDeadlock)
	rxetest.Connect(t, a.QP, b.QP)
	b.Receive(4, 0, 8)
	a.Do(send)
	require.EqualValues(t, 4, b.Expect(rxe.StatusSuccess).ID)
}

func TestFirstPacketInRTRRaisesEstablishedOnce(t *testing.T) {
	_, a, b := rxetest.Simulated(t, sim.Config{}, 8)
	require.NoError(t, a.QP.Connect(b.QP.Endpoint()))
	require.NoError(t, b.QP.Init())
	require.NoError(t, b.QP.Modify(
		rxe.Attr{State: rxe.StateRTR, Path: rxe.Path{Dest: a.Addr()}, PathMTU: 4096, DestQPN: a.QP.QPN(), RecvPSN: a.QP.Endpoint().PSN},
		rxe.AttrState|rxe.AttrPath|rxe.AttrPathMTU|rxe.AttrDestQPN|rxe.AttrRecvPSN|rxe.AttrResponderDepth|rxe.AttrMinRNRTimer))
	a.Do(rxe.SendWR{Op: rxe.OpWrite})
	a.Do(rxe.SendWR{Op: rxe.OpWrite})
	require.Equal(t, []rxe.EventKind{rxe.EventEstablished}, b.Events())
}

func TestAlternatePathIsRefusedAndLargeRetryCountsAreNot(t *testing.T) {
	_, a, b := rxetest.Simulated(t, sim.Config{}, 8)
	rxetest.Connect(t, a.QP, b.QP)
	err := a.QP.Modify(rxe.Attr{AltPath: rxe.Path{Dest: b.Addr()}, AltPort: 1}, rxe.AttrAltPath)
	require.ErrorIs(t, err, rxe.ErrInvalid)
	require.ErrorContains(t, err, "no path migration")

	a.QP = a.NewQP(rxe.QPConfig{})
	require.NoError(t, a.QP.Connect(b.NewQP(rxe.QPConfig{}).Endpoint(), func(attr *rxe.Attr) {
		attr.RetryCount = 10
		attr.RNRRetry = 10
	}))
	a.Post(rxe.SendWR{Op: rxe.OpWrite})
	a.Expect(rxe.StatusRetryExceeded)
	require.EqualValues(t, 10, a.Counters()[trace.Retry])
}

func TestSRQ(t *testing.T) {
	_, a, b := rxetest.Simulated(t, sim.Config{}, 8)
	srq := rxetest.Must(b.PD.CreateSRQ(2))
	b.QP = b.NewQP(rxe.QPConfig{SRQ: srq})
	rxetest.Connect(t, a.QP, b.QP)
	require.NoError(t, srq.PostRecv(rxe.RecvWR{ID: 0}, rxe.RecvWR{ID: 1}))
	require.ErrorIs(t, srq.PostRecv(rxe.RecvWR{}), rxe.ErrQueueFull)
	require.ErrorIs(t, srq.Resize(1), rxe.ErrInvalid)
	require.NoError(t, srq.Resize(4))
	require.NoError(t, srq.PostRecv(rxe.RecvWR{ID: 2}, rxe.RecvWR{ID: 3}))
	require.NoError(t, srq.SetLimit(3))
	for id, events := range [][]rxe.EventKind{nil, {rxe.EventSRQLimit}, nil} {
		a.Do(rxe.SendWR{Op: rxe.OpSend})
		require.EqualValues(t, id, b.Expect(rxe.StatusSuccess).ID)
		require.Equal(t, events, b.Events())
	}
	setState(t, b.QP, rxe.StateError)
	require.Equal(t, []rxe.EventKind{rxe.EventLastWQEReached}, b.Events())
	require.Zero(t, rxetest.Must(b.CQ.Poll(make([]rxe.Completion, 1))), "the SRQ keeps its receives")
	require.ErrorIs(t, srq.Close(), rxe.ErrBusy)
}

func TestCQResizeAndOverflow(t *testing.T) {
	network, a, _ := simPair(t, 8)
	require.NoError(t, a.CQ.Resize(2))
	a.Post(rxe.SendWR{ID: 0, Op: rxe.OpWrite}, rxe.SendWR{ID: 1, Op: rxe.OpWrite})
	network.Run(time.Millisecond)
	require.ErrorIs(t, a.CQ.Resize(1), rxe.ErrInvalid)
	require.NoError(t, a.CQ.Resize(3))
	a.Post(rxe.SendWR{ID: 2, Op: rxe.OpWrite}, rxe.SendWR{ID: 3, Op: rxe.OpWrite})
	network.Run(time.Millisecond)
	for id := range 3 {
		require.EqualValues(t, id, a.Expect(rxe.StatusSuccess).ID)
	}
	_, err := a.CQ.Wait(t.Context())
	require.ErrorIs(t, err, rxe.ErrOverflow)
	require.Equal(t, []rxe.EventKind{rxe.EventCQOverflow, rxe.EventFatal}, a.Events())
	require.Equal(t, rxe.StateError, a.QP.State())
}

func TestSolicitedOnlyNotification(t *testing.T) {
	_, a, b := simPair(t, 8)
	b.CQ.RequestNotify(true)
	for _, c := range []struct {
		flags rxe.SendFlags
		want  error
	}{{0, rxe.ErrDeadlock}, {rxe.Solicited, nil}, {rxe.Solicited, rxe.ErrDeadlock}} {
		b.Receive(1, 0, 8)
		a.Do(rxe.SendWR{Op: rxe.OpSend, Flags: c.flags})
		require.ErrorIs(t, b.CQ.WaitNotify(t.Context()), c.want)
	}
}

func TestCauseComesBeforeTheFlush(t *testing.T) {
	_, simA, simB := simPair(t, 8)
	liveA, liveB := livePair(t, rxe.Config{}, 8)
	for a, b := range map[*host]*host{simA: simB, liveA: liveB} {
		a.Receive(1, 0, 8)
		a.Post(rxe.SendWR{Op: rxe.OpRead, SGEs: a.SGEs(0, 8), Remote: b.MR.Remote(1)})
		a.Expect(rxe.StatusRemoteAccessError)
		a.Expect(rxe.StatusFlushed)
	}
}

func TestSecondAddressOfADualStackDevice(t *testing.T) {
	network, ip := rxetest.Must(sim.New(sim.Config{})), netip.MustParseAddr
	a := rxetest.NewHost(t, rxetest.Must(network.Open(rxe.Config{Addr: ip("192.0.2.1"), MoreAddrs: []netip.Addr{ip("2001:db8::1")}})), 64)
	b := rxetest.NewHost(t, rxetest.Must(network.Open(rxe.Config{Addr: ip("2001:db8::2")})), 64)
	a.QP = a.NewQP(rxe.QPConfig{SourceIndex: 1})
	rxetest.Connect(t, a.QP, b.QP)
	a.Do(rxe.SendWR{Op: rxe.OpWrite})

	group := ip("ff02::42%eth0")
	b.QP = b.NewQP(rxe.QPConfig{Type: rxe.UD})
	require.NoError(t, b.QP.Activate(1))
	require.NoError(t, b.QP.AttachMulticast(group))
	b.Receive(1, 0, 64)
	b.Do(rxe.SendWR{Op: rxe.OpSend, To: rxe.Datagram{AH: rxetest.Must(b.PD.CreateAH(rxe.Path{Dest: group})), QPN: rxe.MulticastQPN, QKey: 1}})
	require.Equal(t, rxe.OpRecv, b.Expect(rxe.StatusSuccess).Op)
}

func TestLiveTimeoutHasAFloor(t *testing.T) {
	a := rxetest.Live(t, rxe.Config{}, 8)
	require.NoError(t, a.QP.Connect(rxe.Endpoint{Addr: testnet.Addr(t), QPN: 2}, func(a *rxe.Attr) { a.Timeout = 1 }))
	start := time.Now()
	a.Post(rxe.SendWR{Op: rxe.OpWrite})
	a.Expect(rxe.StatusRetryExceeded)
	require.GreaterOrEqual(t, time.Since(start), 8*4*time.Millisecond)
}

func TestCountersSurviveJSON(t *testing.T) {
	_, a, _ := simPair(t, 8)
	a.Do(rxe.SendWR{Op: rxe.OpWrite})
	text := rxetest.Must(json.Marshal(a.Counters()))
	require.Contains(t, string(text), `"sent_pkts":1`)
	var back map[trace.Kind]uint64
	require.NoError(t, json.Unmarshal(text, &back))
	require.Equal(t, a.Counters(), back)
}
