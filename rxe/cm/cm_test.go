package cm_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

func TestPeerAnswersWithTheDialersDeviceClass(t *testing.T) {
	b := simulated(t, sim.Config{})
	b.client = rxetest.NewHost(t, rxetest.Must(b.network.Open(rxe.Config{TrafficClass: 0x68})), 8)
	_, server := b.connect(b.listen(cm.Config{}), cm.Config{})
	require.EqualValues(t, 0x68, rxetest.Must(server.QP().Query()).Path.TrafficClass)
}

func TestNegotiation(t *testing.T) {
	b := simulated(t, sim.Config{})
	l := b.listen(cm.Config{PrivateData: []byte("welcome"), InitiatorDepth: 9, ResponderDepth: 5, RetryCount: 1, RNRRetry: 2, MTU: 1024})
	client, server := b.connect(l, cm.Config{
		PrivateData: []byte("hello"), InitiatorDepth: 100, ResponderDepth: cm.None, RetryCount: 3, RNRRetry: cm.None, TrafficClass: 0x68,
		Adjust: func(a *rxe.Attr) { a.Timeout = 10 },
	})
	require.Equal(t, padded("hello", cm.MaxDialData), server.PeerData())
	require.Equal(t, padded("welcome", cm.MaxAcceptData), client.PeerData())
	require.Equal(t, l.Addr(), client.RemoteAddr())
	require.Equal(t, client.LocalAddr(), server.RemoteAddr())

	summary := func(c *cm.Conn) string {
		a := rxetest.Must(c.QP().Query())
		return fmt.Sprintf("%v mtu=%d class=%#x depth=%d/%d reads=%t retry=%d rnr=%d timeout=%d", a.State, a.PathMTU, a.Path.TrafficClass,
			a.InitiatorDepth, a.ResponderDepth, a.Access&rxe.RemoteRead != 0, a.RetryCount, a.RNRRetry, uint8(a.Timeout))
	}
	require.Equal(t, "RTS mtu=1024 class=0x68 depth=5/0 reads=false retry=3 rnr=2 timeout=10", summary(client))
	require.Equal(t, "RTS mtu=1024 class=0x68 depth=0/5 reads=true retry=3 rnr=0 timeout=17", summary(server))
}

// Two peers that offer different depths: the deeper must hold back, and the shallower must serve what it offered.
func TestReadsStayWithinTheAgreedDepth(t *testing.T) {
	for _, depths := range [][2]int{{16, 4}, {4, 16}, {16, 16}, {7, 5}} {
		b := simulated(t, sim.Config{})
		client, server := b.connect(b.listen(cm.Config{InitiatorDepth: depths[1], ResponderDepth: depths[1]}),
			cm.Config{InitiatorDepth: depths[0], ResponderDepth: depths[0]})
		for _, side := range []struct {
			conn     *cm.Conn
			from, to *rxetest.Host
		}{{client, b.client, b.server}, {server, b.server, b.client}} {
			outstanding, most := 0, 0
			b.network.Intercept(func(p sim.Packet) fault.Action {
				switch packet.Opcode(p.Data[0]) {
				case packet.RCReadRequest:
					outstanding++
				case packet.RCReadResponseOnly:
					outstanding--
				}
				most = max(most, outstanding)
				return 0
			})
			const reads = 64
			for range reads {
				require.NoError(t, side.conn.QP().PostSend(rxe.SendWR{Op: rxe.OpRead, Flags: rxe.Signaled, SGEs: side.from.SGEs(0, 8), Remote: side.to.MR.Remote(0)}))
			}
			for range reads {
				rxetest.Must(side.conn.CQ().Wait(t.Context()))
			}
			require.Equal(t, min(depths[0], depths[1]), most, depths)
		}
	}
}

func TestRejectsAreInWords(t *testing.T) {
	b := simulated(t, sim.Config{})
	before := b.holdings()
	var reject *cm.RejectError
	_, err := b.dial(cm.Config{})
	require.EqualError(t, err, "connecting to 10.0.0.2:7471: rejected with reason 8: nobody is listening on that port (invalid service ID)")
	require.ErrorAs(t, err, &reject)
	require.Equal(t, mad.ReasonInvalidServiceID, reject.Reason)

	l := b.listen(cm.Config{Prepare: func(c *cm.Conn) ([]byte, error) {
		rxetest.Must(c.RegMR(make([]byte, 8), 0))
		switch c.PeerData()[0] {
		case 't':
			return nil, fmt.Errorf("full: %w", &cm.RejectError{PrivateData: []byte("try later")})
		case 'b':
			return nil, &cm.RejectError{Reason: mad.ReasonResponderResources, PrivateData: []byte{0, 0, 7}}
		case 'l':
			return make([]byte, 197), nil
		}
		return nil, errors.New("not for the peer's eyes")
	}})
	for request, want := range map[string]string{
		"text":   `rejected with reason 28: the application rejected the connection (private data: "try later")`,
		"binary": "rejected with reason 27: too few responder resources (private data: 00 00 07)",
		"other":  "rejected with reason 28: the application rejected the connection",
		"long":   "rejected with reason 28: the application rejected the connection",
	} {
		_, err = b.dial(cm.Config{PrivateData: []byte(request)})
		require.EqualError(t, errors.Unwrap(err), want)
	}
	_, err = b.dial(cm.Config{PrivateData: []byte("text")})
	require.ErrorAs(t, err, &reject)
	require.Equal(t, &cm.RejectError{Reason: 28, PrivateData: padded("try later", cm.MaxRejectData)}, reject)

	_, err = l.Accept(t.Context())
	require.ErrorContains(t, err, "197 bytes of private data, but this message holds 196")
	require.NoError(t, l.Close())
	b.network.Run(time.Minute)
	require.Equal(t, before, b.holdings())
}

func TestEachMessageLostOrDuplicated(t *testing.T) {
	for _, attribute := range []mad.Attribute{mad.AttrREQ, mad.AttrREP, mad.AttrRTU, mad.AttrDREQ, mad.AttrDREP} {
		for name, harm := range map[string]fault.Action{"lost": fault.Drop, "duplicated": fault.Duplicate} {
			for _, closer := range []string{"client", "server"} {
				t.Run(fmt.Sprint(attribute, " ", name, ", ", closer, " disconnects"), func(t *testing.T) {
					b := simulated(t, sim.Config{})
					before := b.holdings()
					b.harmFirst(attribute, harm)
					l := b.listen(cm.Config{})
					first, second := b.connect(l, cm.Config{})
					if closer == "server" {
						first, second = second, first
					}
					b.say(first, second, "ping")
					b.say(second, first, "pong")
					require.NoError(t, first.Disconnect(t.Context()))
					require.ErrorIs(t, second.Err(), cm.ErrDisconnected)
					require.Equal(t, rxe.StateError, second.QP().State())
					require.Less(t, b.network.Elapsed(), 2*time.Second, "one resend should do")
					_, err := l.Accept(t.Context())
					require.ErrorIs(t, err, rxe.ErrDeadlock, "there must be no second connection")
					require.NoError(t, errors.Join(first.Close(), second.Close(), l.Close()))
					require.Equal(t, before, b.holdings())
				})
			}
		}
	}
}

// The messages that a quick, successful connection does not use.
func TestOtherMessagesLostOrDuplicated(t *testing.T) {
	for name, harm := range map[string]fault.Action{"lost": fault.Drop, "duplicated": fault.Duplicate} {
		t.Run("REJ "+name, func(t *testing.T) {
			b, asked := simulated(t, sim.Config{}), 0
			b.harmFirst(mad.AttrREJ, harm)
			b.listen(cm.Config{Prepare: func(*cm.Conn) ([]byte, error) {
				asked++
				return nil, &cm.RejectError{PrivateData: []byte("no")}
			}})
			_, err := b.dial(cm.Config{})
			require.ErrorContains(t, err, `(private data: "no")`)
			require.Equal(t, 1, asked)
		})
		t.Run("MRA "+name, func(t *testing.T) {
			b := simulated(t, sim.Config{})
			b.harmFirst(mad.AttrMRA, harm)
			client, server := b.connect(b.listen(cm.Config{Prepare: func(*cm.Conn) ([]byte, error) {
				b.network.Run(time.Minute) // far longer than a dialer waits for a silent peer
				return nil, nil
			}}), cm.Config{})
			b.say(client, server, "at last")
		})
		for _, attribute := range []mad.Attribute{mad.AttrSIDRREQ, mad.AttrSIDRREP} {
			t.Run(fmt.Sprint(attribute, " ", name), func(t *testing.T) {
				b, asked := simulated(t, sim.Config{}), 0
				b.harmFirst(attribute, harm)
				q := activeUD(b.server)
				a := rxetest.Must(cm.Announce(q, 0, func(netip.AddrPort, []byte) ([]byte, bool) { asked++; return nil, true }))
				to, _, err := cm.Lookup(t.Context(), b.client.PD, a.Addr(), nil)
				require.NoError(t, err)
				require.Equal(t, q.QPN(), to.QPN)
				require.Equal(t, 1, asked)
			})
		}
	}
}

func TestFirstPacketStandsInForTheRTU(t *testing.T) {
	b := simulated(t, sim.Config{})
	b.onMessage(func(m mad.Message) fault.Action {
		return map[mad.Attribute]fault.Action{mad.AttrRTU: fault.Drop}[m.Attribute()]
	})
	l := b.listen(cm.Config{})
	client := rxetest.Must(b.dial(cm.Config{}))
	require.NoError(t, client.QP().PostSend(rxe.SendWR{Op: rxe.OpWrite, Inline: []byte("early"), Remote: b.server.MR.Remote(0)}))
	server := rxetest.Must(l.Accept(t.Context()))
	require.Less(t, b.network.Elapsed(), time.Millisecond)
	require.Equal(t, "early", string(b.server.MR.Bytes()[:5]))
	b.say(server, client, "hello")
}

func TestRandomFaults(t *testing.T) {
	for seed := range uint64(100) {
		b := simulated(t, sim.Config{Seed: seed, Faults: fault.Spec{Loss: 0.15, Duplicate: 0.2, Reorder: 0.2}})
		before := b.holdings()
		l := b.listen(cm.Config{})
		client, server := b.connect(l, cm.Config{})
		if seed%2 == 0 {
			require.NoError(t, server.Close()) // its DREQ crosses the client's
		}
		require.NoError(t, client.Disconnect(t.Context()), seed)
		b.network.Run(time.Minute)
		require.Error(t, server.Err(), seed)
		require.NoError(t, errors.Join(client.Close(), server.Close(), l.Close()))
		require.Equal(t, before, b.holdings(), seed)
	}
}

func TestThousandCyclesLeaveNothing(t *testing.T) {
	cycles := func(b *setup) {
		l := b.listen(cm.Config{})
		for i := range 1000 {
			client, server := b.connect(l, cm.Config{})
			b.say(client, server, "ping")
			switch i % 3 {
			case 0:
				require.NoError(b, client.Disconnect(rxetest.Context(b)))
			case 1:
				require.NoError(b, server.Close())
				require.NoError(b, client.Wait(rxetest.Context(b)))
			}
			require.NoError(b, errors.Join(client.Close(), server.Close()))
		}
		require.NoError(b, l.Close())
	}
	t.Run("simulated", func(t *testing.T) {
		b := simulated(t, sim.Config{})
		before := b.holdings()
		cycles(b)
		require.NotEqual(t, before, b.holdings(), "the last connections should be in time-wait")
		b.network.Run(time.Second)
		require.Equal(t, before, b.holdings())
		require.False(t, b.network.Step(), "something is still scheduled")
	})
	t.Run("live", func(t *testing.T) {
		b := live(t)
		before, goroutines := b.holdings(), goleak.IgnoreCurrent()
		cycles(b)
		require.Eventually(t, func() bool { return before == b.holdings() }, time.Minute, 50*time.Millisecond)
		// The devices are still open, and their watch on the carrier starts a goroutine for each read of its socket.
		goleak.VerifyNone(t, goroutines, goleak.IgnoreTopFunction("github.com/mdlayher/socket.rwT[...].func2"))
	})
}

func TestManyGoroutines(t *testing.T) {
	b := live(t)
	l := b.listen(cm.Config{Prepare: func(c *cm.Conn) ([]byte, error) {
		return c.PeerData(), c.QP().PostRecv(rxe.RecvWR{})
	}})
	var clients, servers sync.WaitGroup
	ctx := rxetest.Context(t)
	servers.Go(func() {
		for c, err := l.Accept(ctx); err == nil; c, err = l.Accept(ctx) {
			servers.Go(func() {
				_, err := c.CQ().Wait(ctx)
				assert.NoError(t, errors.Join(err, c.Close())) // its DREQ follows hard on its ACK
			})
		}
	})
	for id := range byte(16) {
		clients.Go(func() {
			for range 30 {
				c, err := b.dial(cm.Config{PrivateData: []byte{id}})
				if !assert.NoError(t, err) {
					return
				}
				assert.Equal(t, id, c.PeerData()[0])
				assert.NoError(t, c.QP().PostSend(rxe.SendWR{Op: rxe.OpSend, Flags: rxe.Signaled}))
				_, err = c.CQ().Wait(ctx)
				assert.NoError(t, errors.Join(err, c.Wait(ctx), c.Close()))
			}
		})
	}
	clients.Wait()
	require.NoError(t, l.Close())
	servers.Wait()
}

func TestClosingTheDeviceDisconnects(t *testing.T) {
	b := live(t)
	l := b.listen(cm.Config{})
	client, server := b.connect(l, cm.Config{})
	require.NoError(t, client.QP().PostRecv(rxe.RecvWR{}))
	require.NoError(t, b.server.Close())
	_, err := client.CQ().Wait(rxetest.Context(t))
	require.ErrorIs(t, err, rxe.StatusFlushed)
	require.ErrorIs(t, client.Err(), cm.ErrDisconnected)

	_, err = l.Accept(t.Context())
	require.ErrorIs(t, err, rxe.ErrClosed)
	require.ErrorIs(t, server.Err(), rxe.ErrClosed)
	require.ErrorIs(t, server.Disconnect(t.Context()), rxe.ErrClosed)
	_, err = cm.Listen(b.server.PD, 0, cm.Config{})
	require.ErrorIs(t, err, rxe.ErrClosed)
	require.NoError(t, errors.Join(server.Close(), l.Close()))
}

// While another goroutine has the requester task, the DREQs pile up in QP1's send queue, beyond one burst.
func TestClosingABusyDeviceDisconnectsEveryPeer(t *testing.T) {
	var holdNextPacket atomic.Bool
	held := make(chan struct{})
	b := &setup{T: t, client: rxetest.Live(t, rxe.Config{}, 8)}
	b.server = rxetest.Live(t, rxe.Config{Tracer: func(e trace.Event) {
		if e.Kind == trace.RequestStarted && holdNextPacket.Swap(false) {
			close(held)
			time.Sleep(100 * time.Millisecond) // if Close comes later than this, the test only shows less
		}
	}}, 8)
	l := b.listen(cm.Config{})
	clients := make([]*cm.Conn, 200)
	var server *cm.Conn
	for i := range clients {
		clients[i], server = b.connect(l, cm.Config{})
	}

	holdNextPacket.Store(true)
	var poster sync.WaitGroup
	poster.Go(func() { assert.NoError(t, server.QP().PostSend(rxe.SendWR{Op: rxe.OpWrite})) })
	<-held
	require.NoError(t, b.server.Close())
	poster.Wait()
	for i, client := range clients {
		require.NoError(t, client.Wait(rxetest.Context(t)), "connection %d", i)
	}
}

func TestBacklog(t *testing.T) {
	b := simulated(t, sim.Config{})
	l := b.listen(cm.Config{Backlog: 2})
	first, second := rxetest.Must(b.dial(cm.Config{})), rxetest.Must(b.dial(cm.Config{}))
	_, err := b.dial(cm.Config{})
	require.ErrorIs(t, err, cm.ErrTimeout)
	require.ErrorContains(t, err, "UDP port 4791")
	require.Equal(t, 17*time.Second, b.network.Elapsed().Truncate(time.Second))

	var accepted *cm.Conn
	b.network.After(5*time.Second, func() { accepted = rxetest.Must(l.Accept(t.Context())) })
	third := rxetest.Must(b.dial(cm.Config{}))
	b.network.Run(time.Millisecond) // for its RTU
	require.NoError(t, l.Close())
	require.NoError(t, errors.Join(second.Wait(t.Context()), third.Wait(t.Context())))
	b.say(first, accepted, "still here")
}

func TestAbandonedHandshakesExpire(t *testing.T) {
	for name, heard := range map[string]fault.Action{"the listener hears": 0, "the listener does not hear": fault.Drop} {
		t.Run(name, func(t *testing.T) {
			b := simulated(t, sim.Config{})
			b.listen(cm.Config{})
			before := b.holdings()
			ctx, cancel := context.WithCancel(t.Context())
			b.onMessage(func(m mad.Message) fault.Action {
				if m.Attribute() == mad.AttrREP {
					cancel()
					return fault.Drop
				}
				return map[mad.Attribute]fault.Action{mad.AttrREJ: heard}[m.Attribute()]
			})
			_, err := cm.Dial(ctx, b.client.PD, netip.AddrPortFrom(b.server.Addr(), port), cm.Config{})
			require.ErrorIs(t, err, context.Canceled)
			b.network.Run(2 * time.Second)
			require.Equal(t, heard == 0, before == b.holdings())
			b.network.Run(time.Minute)
			require.Equal(t, before, b.holdings())
		})
	}
}

func TestUCWithSharedQueuesOverIPv6(t *testing.T) {
	network := rxetest.Must(sim.New(sim.Config{}))
	open := func(v4, v6 string) *rxetest.Host {
		cfg := rxe.Config{Addr: netip.MustParseAddr(v4), MoreAddrs: []netip.Addr{netip.MustParseAddr(v6)}}
		return rxetest.NewHost(t, rxetest.Must(network.Open(cfg)), 64)
	}
	b := &setup{t, network, open("10.0.0.1", "fd00::1"), open("10.0.0.2", "fd00::2")}
	srq := rxetest.Must(b.server.PD.CreateSRQ(4))
	require.NoError(t, srq.PostRecv(rxe.RecvWR{SGEs: b.server.SGEs(0, 64)}))
	l := b.listen(cm.Config{QP: rxe.QPConfig{Type: rxe.UC, SendCQ: b.server.CQ, SRQ: srq}, LocalAddr: netip.MustParseAddr("fd00::2")})
	uc := cm.Config{QP: rxe.QPConfig{Type: rxe.UC}}
	_, err := b.dial(uc)
	require.ErrorContains(t, err, "reason 8", "nobody listens on the IPv4 address")

	client := rxetest.Must(cm.Dial(t.Context(), b.client.PD, l.Addr(), uc))
	require.Equal(t, "fd00::1", client.LocalAddr().Addr().String())
	require.NoError(t, client.QP().PostSend(rxe.SendWR{Op: rxe.OpSend, Inline: []byte("hi")}))
	arrived, server := b.server.Expect(rxe.StatusSuccess), rxetest.Must(l.Accept(t.Context()))
	require.Equal(t, server.QP().QPN(), arrived.QPN)
	require.NoError(t, server.Close())
	_, err = b.server.CQ.Poll(nil)
	require.NoError(t, err, "a shared CQ stays open")
}

func activeUD(h *rxetest.Host) *rxe.QP {
	q := h.NewQP(rxe.QPConfig{Type: rxe.UD})
	require.NoError(h.T, q.Activate(cm.QKey))
	return q
}

func TestLookup(t *testing.T) {
	b := simulated(t, sim.Config{})
	b.client.QP, b.server.QP = activeUD(b.client), activeUD(b.server)
	a := rxetest.Must(cm.Announce(b.server.QP, port, func(from netip.AddrPort, data []byte) ([]byte, bool) {
		return []byte("hello " + from.Addr().String()), data[0] == 'y'
	}))
	to, data, err := cm.Lookup(t.Context(), b.client.PD, a.Addr(), []byte("y"))
	require.NoError(t, err)
	require.Equal(t, padded("hello 10.0.0.1", cm.MaxAnswerData), data)
	b.server.Receive(0, 0, 64)
	b.client.Do(rxe.SendWR{Op: rxe.OpSend, Inline: []byte("ping"), To: to})
	require.EqualValues(t, rxe.GRHLen+4, b.server.Expect(rxe.StatusSuccess).Length)

	_, _, err = cm.Lookup(t.Context(), b.client.PD, a.Addr(), []byte("n"))
	require.EqualError(t, err, `looking up 10.0.0.2:7471: refused with status 2: the application rejected the lookup (private data: "hello 10.0.0.1")`)
	require.NoError(t, a.Close())
	_, _, err = cm.Lookup(t.Context(), b.client.PD, a.Addr(), nil)
	var refusal *cm.LookupError
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, mad.SIDRUnsupported, refusal.Status)
}

func TestMalformedMADsAreDroppedAndCounted(t *testing.T) {
	b := simulated(t, sim.Config{})
	l := b.listen(cm.Config{})
	b.client.QP = b.client.NewQP(rxe.QPConfig{Type: rxe.UD})
	require.NoError(t, b.client.QP.Activate(packet.GSIQKey))
	to := rxe.Datagram{AH: rxetest.Must(b.client.PD.CreateAH(rxe.Path{Dest: b.server.Addr()})), QPN: packet.GSIQPN, QKey: packet.GSIQKey}
	const rounds = 100 // enough to go through every receive buffer
	lengths := []int{0, 255, 256, 257, 4096}
	for range rounds {
		for _, n := range lengths {
			b.client.Do(rxe.SendWR{Op: rxe.OpSend, SGEs: b.client.SGEs(0, n), To: to})
		}
		b.network.Run(time.Millisecond)
	}
	require.EqualValues(t, rounds*len(lengths), b.server.Counters()[trace.DropMAD])
	client, server := b.connect(l, cm.Config{})
	b.say(client, server, "unharmed")
}

func TestMistakesAreNamed(t *testing.T) {
	b := simulated(t, sim.Config{})
	l := b.listen(cm.Config{})
	before := b.holdings()
	for want, cfg := range map[string]cm.Config{
		"InitiatorDepth is 129":     {InitiatorDepth: 129},
		"RetryCount is 8":           {RetryCount: 8},
		"Backlog is 1025":           {Backlog: 1025},
		"MTU is 1500":               {MTU: 1500},
		"use Announce and Lookup":   {QP: rxe.QPConfig{Type: rxe.UD}},
		"SendWRs is -1":             {QP: rxe.QPConfig{Capacity: rxe.Capacity{SendWRs: -1}}},
		"197 bytes of private data": {PrivateData: make([]byte, 197)},
		"not 10.9.9.9":              {LocalAddr: netip.MustParseAddr("10.9.9.9")},
		"the same device":           {QP: rxe.QPConfig{RecvCQ: rxetest.Must(rxetest.Must(b.network.Open(rxe.Config{})).CreateCQ(1))}},
	} {
		_, err := b.dial(cfg)
		require.ErrorContains(t, err, want)
		_, err = cm.Listen(b.server.PD, 0, cfg)
		require.ErrorContains(t, err, want)
	}
	for addr, want := range map[string]string{"0.0.0.0:1": "not a peer's address", "[fd00::1]:1": "same IP version", "239.1.1.1:1": "multicast group"} {
		_, err := cm.Dial(t.Context(), b.client.PD, netip.MustParseAddrPort(addr), cm.Config{})
		require.ErrorContains(t, err, want)
	}
	_, err := b.dial(cm.Config{Prepare: func(*cm.Conn) ([]byte, error) { return make([]byte, 57), nil }})
	require.ErrorContains(t, err, "57 bytes of private data, but this message holds 56")
	_, err = cm.Listen(b.server.PD, l.Addr().Port(), cm.Config{})
	require.ErrorIs(t, err, rxe.ErrAddrInUse)
	_, err = cm.Listen(nil, 0, cm.Config{})
	require.ErrorIs(t, err, rxe.ErrInvalid)
	_, err = cm.Announce(b.server.QP, 0, nil)
	require.ErrorContains(t, err, "it must be UD")
	require.Equal(t, before, b.holdings())
}
