package cm_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/qp"
)

var resend = mad.Timeout(20).Duration()

func TestHandshakeSettlesBothQPs(t *testing.T) {
	n := newNetwork(t)
	n.listen(packet.RC, 0)
	active := n.endpoint(n.client, packet.RC)
	active.TrafficClass = 0x68
	require.NoError(t, active.Resolve(netip.AddrPortFrom(clientAddr, 0xbd63), service))
	require.Zero(t, active.QPAttributes().Access)
	require.NoError(t, active.Connect(cm.Params{
		QPN: 0x15, ResponderResources: 3, InitiatorDepth: 16, RetryCount: 5, RNRRetryCount: 200,
		SRQ: true, PrivateData: []byte("hello"), ECE: cm.ECE{VendorID: 0x2c9, Options: 9},
	}))
	require.False(t, active.QPAttributes().HasPeer)

	// The fields that the kernel chooses itself are those of testdata/kernel-rxe/rping.pcap.
	req := n.expectWire("REQ")[0].Message.(*mad.REQ)
	require.Equal(t, mad.Path{
		LocalLID: 0xffff, RemoteLID: 0xffff, Local: clientAddr, Remote: serverAddr,
		FlowLabel: 0x70b03, TrafficClass: 0x68, HopLimit: 64, ACKTimeout: 17,
	}, req.Primary)
	require.EqualValues(t, []mad.Timeout{20, 20}, []mad.Timeout{req.LocalResponseTimeout, req.RemoteResponseTimeout})
	require.EqualValues(t, 15, req.MaxRetries)

	request := n.expectEvents(n.server, cm.ConnectRequest)
	require.Equal(t, cm.Params{
		QPN: 0x15, ResponderResources: 16, InitiatorDepth: 3, RetryCount: 5, RNRRetryCount: 7,
		SRQ: true, PrivateData: padded("hello", 56), ECE: cm.ECE{VendorID: 0x2c9, Options: 9},
	}, request.Peer)
	passive := request.Endpoint
	require.Equal(t, active.LocalAddr(), passive.RemoteAddr())
	require.Equal(t, service, passive.LocalAddr())
	require.NoError(t, passive.Accept(cm.Params{
		QPN: 0x22, ResponderResources: 4, RNRRetryCount: 2, PrivateData: []byte("welcome"), ECE: cm.ECE{VendorID: 0x2c9, Options: 1},
	}))
	rep := n.expectWire("REP")[0].Message.(*mad.REP)
	require.Equal(t, cm.Params{
		QPN: 0x22, InitiatorDepth: 4, RNRRetryCount: 2, PrivateData: padded("welcome", 196), ECE: cm.ECE{VendorID: 0x2c9, Options: 1},
	}, n.expectEvents(n.client, cm.ConnectResponse).Peer)

	path := cm.Path{Local: clientAddr, Remote: serverAddr, MTU: 4096, TrafficClass: 0x68, HopLimit: 64, FlowLabel: 0x70b03}
	require.Equal(t, cm.QPAttributes{
		Access: qp.RemoteWrite, HasPeer: true, Path: path, DestQPN: 0x22, RecvPSN: req.StartingPSN, SendPSN: rep.StartingPSN,
		InitiatorDepth: 4, Timeout: 17, RetryCount: 5, RNRRetry: 2,
	}, active.QPAttributes())
	path.Local, path.Remote = serverAddr, clientAddr
	require.Equal(t, cm.QPAttributes{
		Access: qp.RemoteWrite | qp.RemoteRead | qp.RemoteAtomic, HasPeer: true, Path: path, DestQPN: 0x15,
		RecvPSN: rep.StartingPSN, SendPSN: req.StartingPSN, ResponderDepth: 4, Timeout: 17, RetryCount: 5, RNRRetry: 7,
	}, passive.QPAttributes())

	require.NoError(t, active.Confirm())
	n.expectWire("RTU")
	n.expectEvents(n.server, cm.Established)
	n.run(time.Hour)
	n.expectWire("")
}

func padded(s string, n int) []byte { return append([]byte(s), make([]byte, n-len(s))...) }

func TestEachMessageLostOrDuplicated(t *testing.T) {
	for _, tc := range []struct {
		attribute mad.Attribute
		copies    int
		wire      string
	}{
		{mad.AttrREQ, 0, "REQ REQ REP RTU DREQ DREP"},
		{mad.AttrREP, 0, "REQ REP REQ REP RTU REP RTU DREQ DREP"},
		{mad.AttrRTU, 0, "REQ REP RTU REP RTU DREQ DREP"},
		{mad.AttrDREQ, 0, "REQ REP RTU DREQ DREQ DREP"},
		{mad.AttrDREP, 0, "REQ REP RTU DREQ DREP DREQ DREP"},
		{mad.AttrREQ, 2, "REQ MRA REP RTU DREQ DREP"},
		{mad.AttrREP, 2, "REQ REP MRA RTU DREQ DREP"},
		{mad.AttrRTU, 2, "REQ REP RTU DREQ DREP"},
		{mad.AttrDREQ, 2, "REQ REP RTU DREQ DREP"},
		{mad.AttrDREP, 2, "REQ REP RTU DREQ DREP"},
	} {
		t.Run(fmt.Sprintf("%v x%d", tc.attribute, tc.copies), func(t *testing.T) {
			n := newNetwork(t)
			l := n.listen(packet.RC, 0)
			n.cooperate()
			n.first(tc.attribute, tc.copies)
			active := n.dial(packet.RC, cm.Params{QPN: 0x15})
			n.run(resend)
			require.NoError(t, active.Disconnect())
			n.run(2 * resend)
			n.expectWire(tc.wire)
			n.expectEvents(n.client, cm.ConnectResponse, cm.Disconnected, cm.TimeWaitExit)
			n.expectEvents(n.server, cm.ConnectRequest, cm.Established, cm.Disconnected, cm.TimeWaitExit)
			active.Close()
			l.Close()
			n.expectNothingLeft()
		})
	}
}

func TestLostRTUIsMadeUpFor(t *testing.T) {
	start := func(t *testing.T) (n *network, active, passive *cm.Endpoint) {
		n = newNetwork(t)
		n.listen(packet.RC, 0)
		n.cooperate()
		n.first(mad.AttrRTU, 0)
		active = n.dial(packet.RC, cm.Params{})
		n.expectWire("REQ REP RTU")
		return n, active, n.expectEvents(n.server, cm.ConnectRequest).Endpoint
	}
	t.Run("by data", func(t *testing.T) {
		n, _, passive := start(t)
		require.NoError(t, passive.Notify())
		require.ErrorIs(t, passive.Notify(), cm.ErrConnected)
		n.run(time.Hour)
		n.expectWire("")
		n.expectEvents(n.server, cm.Established)
	})
	t.Run("by a DREQ", func(t *testing.T) {
		n, active, _ := start(t)
		require.NoError(t, active.Disconnect())
		n.expectWire("DREQ DREP")
		n.expectEvents(n.server, cm.Established, cm.Disconnected)
	})
}

func TestSimultaneousDisconnect(t *testing.T) {
	n := newNetwork(t)
	n.listen(packet.RC, 0)
	active, passive := n.connect()
	require.NoError(t, active.Disconnect())
	require.NoError(t, passive.Disconnect())
	n.expectWire("DREQ DREQ DREP DREP")
	n.run(mad.Timeout(17).Duration() - 1)
	require.False(t, n.expectEvents(n.client, cm.Disconnected).TimedOut)
	require.False(t, n.expectEvents(n.server, cm.Disconnected).TimedOut)
	n.run(1)
	n.expectEvents(n.client, cm.TimeWaitExit)
	n.expectEvents(n.server, cm.TimeWaitExit)
}

func TestDREQIsAnsweredEvenIfTheOwnerDoesNot(t *testing.T) {
	n := newNetwork(t)
	n.listen(packet.RC, 0)
	active, _ := n.connect()
	n.server.react = nil
	require.NoError(t, active.Disconnect())
	n.expectWire("DREQ")
	n.run(resend)
	require.False(t, n.expectEvents(n.client, cm.Disconnected).TimedOut)
}

func TestSilence(t *testing.T) {
	t.Run("after REQ", func(t *testing.T) {
		n := newNetwork(t)
		n.cut()
		n.dial(packet.RC, cm.Params{})
		n.run(16*resend - 1)
		n.expectEvents(n.client)
		n.run(1)
		require.True(t, n.expectEvents(n.client, cm.Unreachable).TimedOut)
		rej := n.expectWire(strings.Repeat("REQ ", 16) + "REJ")[16].Message.(*mad.REJ)
		require.Equal(t, mad.ReasonTimeout, rej.Reason)
		require.Equal(t, []byte{0, 0, 0, 0, 0, 0, 0, 3}, rej.Info[:rej.InfoLen], "the kernel finds its endpoint by this GUID")
	})
	t.Run("after REP", func(t *testing.T) {
		n := newNetwork(t)
		n.listen(packet.RC, 0)
		n.dial(packet.RC, cm.Params{})
		passive := n.expectEvents(n.server, cm.ConnectRequest).Endpoint
		n.cut()
		require.NoError(t, passive.Accept(cm.Params{}))
		n.run(16 * resend)
		require.True(t, n.expectEvents(n.server, cm.Unreachable).TimedOut)
	})
	t.Run("after DREQ", func(t *testing.T) {
		n := newNetwork(t)
		n.listen(packet.RC, 0)
		active, _ := n.connect()
		n.cut()
		require.NoError(t, active.Disconnect())
		n.run(16 * resend)
		require.True(t, n.expectEvents(n.client, cm.Disconnected).TimedOut)
	})
}

func TestMRAGivesASlowOwnerTime(t *testing.T) {
	n := newNetwork(t)
	n.listen(packet.RC, 0)
	active := n.endpoint(n.client, packet.RC)
	active.ResponseTimeout = 16 // alone, that would give up after 4.3 s
	require.NoError(t, active.Resolve(netip.AddrPort{}, service))
	require.NoError(t, active.Connect(cm.Params{}))
	n.run(time.Minute)
	require.NoError(t, n.expectEvents(n.server, cm.ConnectRequest).Endpoint.Accept(cm.Params{}))
	n.run(time.Minute)
	n.expectEvents(n.client, cm.ConnectResponse)
	require.NoError(t, active.Confirm())
	n.expectEvents(n.server, cm.Established)
}

func TestBacklogAndExpiry(t *testing.T) {
	n := newNetwork(t)
	l := n.listen(packet.RC, 2)
	var dialers []*cm.Endpoint
	for qpn := range packet.QPN(3) {
		dialers = append(dialers, n.dial(packet.RC, cm.Params{QPN: qpn}))
	}
	n.expectWire("REQ REQ REQ")
	n.expectEvents(n.server, cm.ConnectRequest, cm.ConnectRequest).Endpoint.Claim()
	n.run(resend)
	require.EqualValues(t, 2, n.expectEvents(n.server, cm.ConnectRequest).Peer.QPN)

	n.run(80 * time.Second) // nobody answers any of the three
	n.expectEvents(n.server, cm.Unreachable, cm.Unreachable, cm.Unreachable)
	require.Equal(t, mad.ReasonNoResources, n.expectEvents(n.client, cm.Rejected, cm.Rejected, cm.Rejected).Reason)
	for _, e := range append(dialers, l) {
		e.Close()
	}
	n.expectNothingLeft()
}

func TestApplicationRejectSurvivesLoss(t *testing.T) {
	n := newNetwork(t)
	n.listen(packet.RC, 0)
	n.dial(packet.RC, cm.Params{})
	passive := n.expectEvents(n.server, cm.ConnectRequest).Endpoint
	require.ErrorContains(t, passive.Reject(0, make([]byte, 149)), "149 bytes of private data, but this message holds 148")
	n.first(mad.AttrREJ, 0)
	require.NoError(t, passive.Reject(0, []byte("busy")))
	passive.Close()
	n.run(resend)
	n.expectWire("REQ REJ REQ REJ")
	n.expectEvents(n.server)
	event := n.expectEvents(n.client, cm.Rejected)
	require.Equal(t, mad.ReasonConsumer, event.Reason)
	require.Equal(t, padded("busy", 148), event.Peer.PrivateData)
}

func TestBadREQs(t *testing.T) {
	for name, tc := range map[string]struct {
		spoil func(*mad.REQ)
		want  mad.Reason
	}{
		"closed port":      {func(r *mad.REQ) { r.ServiceID++ }, mad.ReasonInvalidServiceID},
		"other port space": {func(r *mad.REQ) { r.ServiceID = mad.PortSpaceIB.Service(7174) }, mad.ReasonInvalidServiceID},
		"no IP header":     {func(r *mad.REQ) { r.PrivateData[1] = 0 }, mad.ReasonInvalidServiceID},
		"UC":               {func(r *mad.REQ) { r.Transport = mad.UC }, mad.ReasonInvalidTransport},
		"XRC":              {func(r *mad.REQ) { r.ExtendedTransport = 1 }, mad.ReasonInvalidTransport},
		"third party":      {func(r *mad.REQ) { r.Primary.Local = clientAddr.Next() }, mad.ReasonInvalidGID},
		"no such MTU":      {func(r *mad.REQ) { r.MTU = 6 }, mad.ReasonInvalidMTU},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNetwork(t)
			n.listen(packet.RC, 0)
			n.copies = func(d cm.Datagram) int {
				if req, ok := d.MAD.Message.(*mad.REQ); ok {
					tc.spoil(req)
				}
				return 1
			}
			n.dial(packet.RC, cm.Params{})
			require.Equal(t, tc.want, n.expectEvents(n.client, cm.Rejected).Reason)
			n.expectEvents(n.server)
		})
	}
}

func TestMTUComesDownToThePassiveSides(t *testing.T) {
	n := newNetwork(t)
	n.server = newHost(serverAddr, 1024, 2)
	n.listen(packet.RC, 0)
	n.cooperate()
	active := n.dial(packet.RC, cm.Params{})
	n.expectWire("REQ REJ REQ REP RTU")
	require.Equal(t, 1024, active.QPAttributes().MTU)
	require.Equal(t, 1024, n.expectEvents(n.server, cm.ConnectRequest, cm.Established).Endpoint.QPAttributes().MTU)
}

// A peer's depth beyond the device's limit must not reach the QP.
func TestDepthsStayWithinTheDevice(t *testing.T) {
	n := newNetwork(t)
	n.listen(packet.RC, 0)
	n.copies = func(d cm.Datagram) int {
		switch msg := d.MAD.Message.(type) {
		case *mad.REQ:
			msg.ResponderResources, msg.InitiatorDepth = 255, 255
		case *mad.REP:
			msg.ResponderResources, msg.InitiatorDepth = 255, 255
		}
		return 1
	}
	active := n.dial(packet.RC, cm.Params{})
	passive := n.expectEvents(n.server, cm.ConnectRequest).Endpoint
	asked := passive.QPAttributes()
	require.ErrorContains(t, passive.Accept(cm.Params{InitiatorDepth: 17}), "a READ depth of 17, but the device allows 16")
	require.NoError(t, passive.Accept(cm.Params{}))
	n.settle()
	for _, a := range []cm.QPAttributes{asked, active.QPAttributes()} {
		require.Equal(t, []uint8{16, 16}, []uint8{a.ResponderDepth, a.InitiatorDepth})
	}
}

func TestStaleConnections(t *testing.T) {
	// With the same seed, the restarted client also picks the same ID again.
	for _, seed := range []uint64{1, 9} {
		t.Run(fmt.Sprint("client restarts with seed ", seed), func(t *testing.T) {
			n := newNetwork(t)
			n.listen(packet.RC, 0)
			n.connect()
			n.client = newHost(clientAddr, 4096, seed)
			n.dial(packet.RC, cm.Params{QPN: 0x15, PrivateData: []byte("again")})
			n.expectWire("REQ DREQ DREP REJ")
			require.Equal(t, mad.ReasonStaleConnection, n.expectEvents(n.client, cm.Rejected).Reason)
			n.expectEvents(n.server, cm.Disconnected)
			n.connect()
		})
	}
	t.Run("server restarts", func(t *testing.T) {
		n := newNetwork(t)
		n.listen(packet.RC, 0)
		n.connect()
		n.server = newHost(serverAddr, 4096, 9)
		n.listen(packet.RC, 0)
		n.cooperate() // hands out the same QPN again
		n.dial(packet.RC, cm.Params{QPN: 0x16})
		n.expectWire("REQ REP DREQ DREP REJ")
		n.expectEvents(n.client, cm.Rejected, cm.Disconnected)
		require.Equal(t, mad.ReasonStaleConnection, n.expectEvents(n.server, cm.ConnectRequest, cm.Rejected).Reason)
	})
}

func TestLateREQInTimeWaitMakesNoConnection(t *testing.T) {
	n := newNetwork(t)
	n.listen(packet.RC, 0)
	n.cooperate()
	active := n.dial(packet.RC, cm.Params{})
	req := n.expectWire("REQ REP RTU")[0]
	active.Close()
	n.expectWire("DREQ DREP")
	n.expectEvents(n.server, cm.ConnectRequest, cm.Established, cm.Disconnected)
	n.server.Handle(cm.Datagram{Local: serverAddr, Remote: clientAddr, MAD: req})
	require.Equal(t, mad.ReasonStaleConnection, n.expectWire("REJ")[0].Message.(*mad.REJ).Reason)
	n.expectEvents(n.server)
}

func TestOnlyThePeerCanDisconnect(t *testing.T) {
	n := newNetwork(t)
	n.listen(packet.RC, 0)
	active, _ := n.connect()
	n.cut()
	require.NoError(t, active.Disconnect())
	dreq := *n.expectWire("DREQ")[0].Message.(*mad.DREQ)
	n.server.Handle(cm.Datagram{Local: serverAddr, Remote: clientAddr.Next(), MAD: mad.MAD{Message: &dreq}})
	wrongQP, wrongID := dreq, dreq
	wrongQP.RemoteQPN++
	wrongID.LocalID++
	n.server.Handle(cm.Datagram{Local: serverAddr, Remote: clientAddr, MAD: mad.MAD{Message: &wrongQP}})
	n.server.Handle(cm.Datagram{Local: serverAddr, Remote: clientAddr, MAD: mad.MAD{Message: &wrongID}})
	n.expectEvents(n.server)
	n.server.Handle(cm.Datagram{Local: serverAddr, Remote: clientAddr, MAD: mad.MAD{Message: &dreq}})
	n.expectEvents(n.server, cm.Disconnected)
}

func TestCloseTellsThePeer(t *testing.T) {
	n := newNetwork(t)
	l := n.listen(packet.RC, 0)
	active := n.dial(packet.RC, cm.Params{QPN: 1})
	n.settle()
	active.Close()
	require.Equal(t, mad.ReasonTimeout, n.expectEvents(n.server, cm.ConnectRequest, cm.Rejected).Reason)

	active = n.dial(packet.RC, cm.Params{QPN: 2})
	require.NoError(t, n.expectEvents(n.server, cm.ConnectRequest).Endpoint.Accept(cm.Params{}))
	n.expectEvents(n.client, cm.ConnectResponse)
	active.Close()
	require.Equal(t, mad.ReasonConsumer, n.expectEvents(n.server, cm.Rejected).Reason)

	active = n.dial(packet.RC, cm.Params{QPN: 3})
	n.settle()
	l.Close()
	require.Equal(t, mad.ReasonConsumer, n.expectEvents(n.client, cm.Rejected).Reason)
	active.Close()
	n.expectNothingLeft()
}

func TestLookup(t *testing.T) {
	n := newNetwork(t)
	n.dial(packet.UD, cm.Params{})
	require.Equal(t, mad.SIDRUnsupported, n.expectEvents(n.client, cm.Unreachable).SIDRStatus)
	n.expectWire("SIDR_REQ SIDR_REP")

	n.listen(packet.UD, 0)
	n.first(mad.AttrSIDRREQ, 2)
	n.dial(packet.UD, cm.Params{PrivateData: []byte("who")})
	request := n.expectEvents(n.server, cm.ConnectRequest)
	require.Equal(t, padded("who", 180), request.Peer.PrivateData)
	n.first(mad.AttrSIDRREP, 0)
	require.NoError(t, request.Endpoint.Accept(cm.Params{QPN: 0x23, PrivateData: []byte("me")}))
	n.run(resend)
	n.expectWire("SIDR_REQ SIDR_REP SIDR_REQ SIDR_REP")
	require.Equal(t, cm.Params{QPN: 0x23, QKey: 0x01234567, PrivateData: padded("me", 136)}, n.expectEvents(n.client, cm.Established).Peer)

	n.dial(packet.UD, cm.Params{})
	require.NoError(t, n.expectEvents(n.server, cm.ConnectRequest).Endpoint.Reject(0, []byte("no")))
	refusal := n.expectEvents(n.client, cm.Unreachable)
	require.Equal(t, mad.SIDRRejected, refusal.SIDRStatus)
	require.Equal(t, padded("no", 136), refusal.Peer.PrivateData)
}

func TestPorts(t *testing.T) {
	n := newNetwork(t)
	bind := func(addr string, options cm.Options) (*cm.Endpoint, error) {
		e := n.endpoint(n.server, packet.RC)
		e.Options = options
		return e, e.Bind(netip.MustParseAddrPort(addr))
	}
	reuse := cm.Options{ReuseAddr: true}
	for _, tc := range []struct {
		first, second string
		options       cm.Options
		want          error
	}{
		{"192.0.2.2:1", "192.0.2.2:1", cm.Options{}, cm.ErrAddrInUse},
		{"192.0.2.2:1", "0.0.0.0:1", cm.Options{}, cm.ErrAddrInUse},
		{"[::]:1", "192.0.2.2:1", cm.Options{}, cm.ErrAddrInUse},
		{"[::]:1", "192.0.2.2:1", cm.Options{V6Only: true}, nil},
		{"192.0.2.2:1", "192.0.2.2:1", reuse, nil},
		{"192.0.2.2:1", "192.0.2.9:2", cm.Options{}, cm.ErrAddrNotAvailable},
	} {
		first, err := bind(tc.first, tc.options)
		require.NoError(t, err)
		second, err := bind(tc.second, tc.options)
		require.ErrorIs(t, err, tc.want, tc)
		if tc.options == reuse {
			require.ErrorIs(t, first.Listen(0), cm.ErrAddrInUse)
		}
		first.Close()
		second.Close()
	}
	require.Zero(t, n.server.Tracked())

	err := n.endpoint(n.client, packet.RC).Resolve(netip.AddrPort{}, netip.MustParseAddrPort("[2001:db8::2]:1"))
	require.ErrorContains(t, err, "needs a local address of the same IP version")

	for range 28232 {
		_, err := bind("0.0.0.0:0", cm.Options{})
		require.NoError(t, err)
	}
	_, err = bind("0.0.0.0:0", cm.Options{})
	require.ErrorContains(t, err, "all 28232 ephemeral ports are taken")
}

// FuzzMachine does calls, losses and duplications in any order. Whatever
// happens, closing everything must leave nothing behind.
func FuzzMachine(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for range 200 {
		script := make([]byte, 120)
		_, _ = random.Read(script)
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		n := newNetwork(t)
		listeners := []*cm.Endpoint{n.listen(packet.RC, 2), n.listen(packet.UD, 2)}
		endpoints := []*cm.Endpoint{n.dial(packet.RC, cm.Params{})}
		var seen []cm.Datagram
		n.server.react = func(event cm.Event) {
			if event.Kind == cm.ConnectRequest {
				endpoints = append(endpoints, event.Endpoint)
			}
		}
		for _, b := range script {
			e, arg := endpoints[max(0, len(endpoints)-1-int(b>>4&3))], int(b>>4)
			n.copies = func(d cm.Datagram) int {
				seen = append(seen, d)
				return [...]int{1, 1, 0, 2}[b>>6]
			}
			switch b & 15 {
			case 0:
				endpoints = append(endpoints, n.dial(packet.RC, cm.Params{QPN: packet.QPN(arg & 3)}))
			case 1:
				endpoints = append(endpoints, n.dial(packet.UD, cm.Params{}))
			case 2, 3, 4:
				_ = e.Accept(cm.Params{QPN: packet.QPN(arg)})
			case 5, 6, 7:
				_ = e.Confirm()
			case 8:
				_ = e.Reject(0, nil)
			case 9:
				_ = e.Notify()
			case 10:
				_ = e.Disconnect()
			case 11:
				e.Close()
			case 12:
				n.run(time.Duration(arg) * time.Second)
			default: // an old datagram turns up again
				if len(seen) > 0 {
					d := seen[max(0, len(seen)-1-arg)]
					n.carry(d, map[netip.Addr]*host{clientAddr: n.client, serverAddr: n.server}[d.Remote])
				}
			}
			n.settle()
		}
		n.copies = nil
		for _, e := range append(listeners, endpoints...) {
			e.Close()
		}
		n.expectNothingLeft()
	})
}
