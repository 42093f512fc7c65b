package random

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
)

// abilities is what a device can be asked to do.
type abilities struct {
	answers, sends []operation
	streams        bool // it sends by itself, and does nothing else

	plain    geometry   // of a QP with no settings
	others   []geometry // at the other MTUs
	maxDepth int
	setsPSN  bool
	hasTimer bool
	// slowToSet is true if a setting costs a reset.
	slowToSet bool

	sight
}

// sight is what the tester knows and sees of a device, beyond its packets.
type sight struct {
	bigEndian bool // its atomics
	memory    bool
	receives  bool
	// dropsEmptyReplay is a known failure, which sequences then keep clear of.
	dropsEmptyReplay bool
}

// geometry is a QP's MTU and region.
type geometry struct {
	mtu    int
	base   uint64 // the address, if it is always the same
	length int
}

// A surveyor tries things on a device. Only a skip means that it cannot do one: a failure is for the sequences to find.
type surveyor struct {
	ctx    context.Context
	tester *tester.Tester
	err    error
}

func (s *surveyor) can(try func(*tester.T)) bool {
	if s.err != nil {
		return false
	}
	var result tester.Result
	result, s.err = s.tester.Run(s.ctx, tester.Case{Name: "random/survey", Script: try})
	discard(result)
	return result.Outcome == tester.Pass || result.Outcome == tester.Fail
}

func (s *surveyor) canSet(options ...tester.Option) bool {
	return s.can(func(t *tester.T) { t.Connect(packet.RC, options...) })
}

func (s *surveyor) geometry(options ...tester.Option) (g geometry, ok bool) {
	ok = s.can(func(t *tester.T) {
		q := t.Connect(packet.RC, options...)
		g = geometry{mtu: q.MTU(), length: q.Region.Length}
		if t.Fixed != nil {
			g.base = q.Region.Addr
		}
	})
	return g, ok
}

func survey(ctx context.Context, t *tester.Tester) (a abilities, err error) {
	if t.Fixed != nil && t.Fixed.Streams {
		return abilities{streams: true}, nil
	}
	s := &surveyor{ctx: ctx, tester: t}
	a.plain, _ = s.geometry()
	for _, mtu := range agent.MTUs {
		if g, ok := s.geometry(tester.MTU(mtu)); ok && g != a.plain {
			a.others = append(a.others, g)
		}
	}
	a.maxDepth = 1
	for a.maxDepth < maxDepth && s.canSet(tester.Depth(uint8(a.maxDepth+1))) {
		a.maxDepth++
	}
	a.setsPSN = s.canSet(tester.FirstPSN(packet.MaxPSN))
	a.slowToSet = t.Fixed != nil
	for op, kind := range operations {
		if s.can(func(t *tester.T) { needOperation(t, operation(op)) }) {
			a.answers = append(a.answers, operation(op))
		}
		if s.can(func(t *tester.T) {
			t.NeedPost()
			q := t.Connect(packet.RC)
			q.Serve(q.Post(kind.work))
		}) {
			a.sends = append(a.sends, operation(op))
		}
	}
	a.hasTimer = len(a.sends) > 0 && s.canSet(tester.Timeout(shortTimeout), tester.Retries(retries))
	a.receives = t.Host != nil
	_, a.dropsEmptyReplay = t.Config.Known["responder/read/duplicate-empty"]
	a.memory = t.Host != nil || slices.Contains(a.answers, opRead)
	if slices.Contains(a.answers, opFetchAdd) {
		s.can(func(t *tester.T) { a.bigEndian = isBigEndian(t) })
	}
	if s.err == nil && (a.plain.mtu == 0 || len(a.answers)+len(a.sends) == 0) {
		return a, fmt.Errorf("%v can neither answer nor send any request; the fixed cases say why", t)
	}
	return a, s.err
}

func needOperation(t *tester.T, op operation) {
	t.NeedOperation(operations[op].work.Op)
	if op.takesReceive() {
		t.NeedOperation(packet.OpSend)
	}
}

// isBigEndian has an atomic fetch a word that a WRITE has stored.
func isBigEndian(t *tester.T) bool {
	q := t.Connect(packet.RC)
	write := q.RequestAt(tester.Write(tester.WordLen), 0)
	q.Exchange(write)
	return q.Ask(q.Request(tester.FetchAdd(0))).AtomicAckETH.Original == binary.BigEndian.Uint64(write.Data)
}
