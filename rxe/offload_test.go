package rxe_test

import (
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/private"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/internal/transport/peer"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// A farLink leads to another host. It sends by GSO only what it is told that it may, and can be made to renumber that.
type farLink struct {
	link.Link
	renumbers  atomic.Bool
	byGSO, bad atomic.Int32
}

func (l *farLink) Info() link.Info {
	info := l.Link.Info()
	info.Sockets = l
	return info
}

func (*farLink) OffloadTo(_, _ netip.Addr) link.Offload { return link.OffloadWhereSafe }
func (*farLink) TakeOverflows() int                     { return 0 }
func (*farLink) TakeMisdirected() []netip.Addr          { return nil }
func (l *farLink) NewSender() link.Sender               { return farSender{l.Link.NewSender(), l} }

type farSender struct {
	link.Sender
	link *farLink
}

func (s farSender) Send(b *link.Batch) (int, error) {
	for i, p := range b.Packets {
		if !p.GSO {
			continue
		}
		s.link.byGSO.Add(1)
		if i > 0 && b.Packets[i-1].GSO && s.link.renumbers.Load() {
			p.Data[len(p.Data)-1]++
			s.link.bad.Add(1)
		}
	}
	return s.Sender.Send(b)
}

type farPair struct {
	near, far *rxetest.Host
	link      *farLink
}

const farMessageLen = 64 << 10

func newFarPair(t *testing.T, farMark link.Mark, adjust ...func(*rxe.Attr)) *farPair {
	network, p := new(private.Network), &farPair{link: new(farLink)}
	open := func(addr string, attach func(link.Config) (link.Link, error)) *rxetest.Host {
		cfg := rxe.Config{Addr: netip.MustParseAddr(addr)}
		bridge.Place(&cfg, bridge.Network{Attach: attach})
		return rxetest.NewHost(t, rxetest.Must(rxe.Open(cfg)), farMessageLen)
	}
	p.near = open("192.0.2.1", func(cfg link.Config) (_ link.Link, err error) {
		p.link.Link, err = network.Attach(cfg)
		return p.link, err
	})
	p.far = open("192.0.2.2", func(cfg link.Config) (link.Link, error) {
		cfg.Mark = farMark
		return network.Attach(cfg)
	})
	p.connect(t, adjust...)
	return p
}

func (p *farPair) connect(t *testing.T, adjust ...func(*rxe.Attr)) {
	// A busy machine must not expire a timer, which would be a retry spent.
	patient := func(a *rxe.Attr) { a.Timeout, a.PathMTU = 19, 1024 }
	rxetest.Connect(t, p.near.QP, p.far.QP, append(adjust, patient)...)
}

// transfer has from do op on its peer, so many times, and checks the data.
func transfer(t *testing.T, from, to *rxetest.Host, op rxe.Op, times int) {
	for i := range times {
		rxetest.Fill(from.MR.Bytes(), uint64(i))
		from.Do(rxe.SendWR{Op: op, SGEs: from.SGEs(0, farMessageLen), Remote: to.MR.Remote(0)})
		rxetest.Must(to.QP.Query()) // orders the peer's work before this goroutine's reading
		require.Equal(t, from.MR.Bytes(), to.MR.Bytes())
	}
}

func (p *farPair) way() peer.Way { return bridge.Engine(p.near.Device).Peers()[0].Way }

// prove WRITEs until the path is proven. A probe on a busy machine can spoil a trial.
func (p *farPair) prove(t *testing.T) {
	for range 10 {
		transfer(t, p.near, p.far, rxe.OpWrite, 1)
	}
	require.Equal(t, peer.GSOProven, p.way())
}

func TestGSOGoesToAGorxeWithNoTrial(t *testing.T) {
	p := newFarPair(t, link.ClassicGorxe)
	transfer(t, p.far, p.near, rxe.OpRead, 1)
	require.Equal(t, peer.GSOToGorxe, p.way())
	require.EqualValues(t, 64, p.link.byGSO.Load())
	require.Zero(t, p.near.Counters()[trace.OffloadTried])
}

func TestForeignPeerGetsGSOOnlyOnceThePathIsProven(t *testing.T) {
	p := newFarPair(t, link.Unmarked)
	transfer(t, p.far, p.near, rxe.OpRead, 2)
	require.Equal(t, peer.PlainUntried, p.way())
	require.Zero(t, p.link.byGSO.Load())
	p.prove(t)
	before := p.link.byGSO.Load()
	transfer(t, p.far, p.near, rxe.OpRead, 1)
	require.EqualValues(t, 64, p.link.byGSO.Load()-before)
}

func TestNoTrialThatCouldNotBeRepaired(t *testing.T) {
	p := newFarPair(t, link.Unmarked, func(a *rxe.Attr) { a.RetryCount = 0 })
	transfer(t, p.near, p.far, rxe.OpWrite, 5)
	require.Zero(t, p.link.byGSO.Load())
}

func TestFailedTrialsCostNoRetryAndFewPackets(t *testing.T) {
	p := newFarPair(t, link.Unmarked)
	p.link.renumbers.Store(true)
	for range 3 { // a new connection brings no new trials
		transfer(t, p.near, p.far, rxe.OpWrite, 20)
		for _, h := range []*rxetest.Host{p.near, p.far} {
			require.NoError(t, h.QP.Close())
			h.QP = h.NewQP(rxe.QPConfig{})
		}
		p.connect(t)
	}
	require.Equal(t, peer.PlainAfterLoss, p.way())
	require.EqualValues(t, 15, p.link.byGSO.Load())
	require.Zero(t, p.near.Counters()[trace.Retry])
}

func TestProvenPathStartsToRenumber(t *testing.T) {
	for _, op := range []rxe.Op{rxe.OpWrite, rxe.OpRead} {
		p := newFarPair(t, link.Unmarked)
		p.prove(t)
		p.link.renumbers.Store(true)
		if op == rxe.OpWrite {
			transfer(t, p.near, p.far, op, 20)
		} else {
			transfer(t, p.far, p.near, op, 20)
		}
		require.Equal(t, peer.PlainAfterLoss, p.way())
		require.Positive(t, p.link.bad.Load())
		require.Less(t, p.link.bad.Load(), int32(64+16), "one message, and then only trials")
	}
}
