package learn

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

const (
	latency    = 5 * time.Microsecond
	regionSize = 16 << 10
	regionAddr = 0x10000
	allAccess  = rxe.LocalWrite | rxe.RemoteWrite | rxe.RemoteRead | rxe.RemoteAtomic
)

// A stage is two hosts on a simulated network, and the verbs that scripts use.
// The first error is kept for Play, so that scripts read as stories.
type stage struct {
	run            *Run
	network        *sim.Network
	client, server *host
	err            error

	offstage    bool // setting up: nothing is drawn
	blocked     bool // a call is stepping the network itself
	events      int
	described   int // steps that have their state
	state       []ladder.StateRow
	unpublished []ladder.Step // drawn at the next snapshot
}

type host struct {
	side     ladder.Side
	device   *rxe.Device
	pd       *rxe.PD
	cq       *rxe.CQ
	mr       *rxe.MR
	qp       *rxe.QP
	firstPSN rxe.PSN
	qps      rxe.QPN // the number of the latest
	sends    int     // not yet completed
	repeats  int     // packets that the engine has said it is about to send again
}

func newStage(run *Run) (*stage, error) {
	network, err := sim.New(sim.Config{Latency: latency})
	if err != nil {
		return nil, err
	}
	network.Intercept(func(p sim.Packet) fault.Action { return run.settings.Faults[p.Number] })
	s := &stage{run: run, network: network, client: &host{side: ladder.Left, firstPSN: 100, qps: 0x10}, server: &host{side: ladder.Right, firstPSN: 500, qps: 0x20}}
	for _, h := range s.hosts() {
		if err := h.open(network, func(e trace.Event) { s.narrate(h, e) }); err != nil {
			s.close()
			return nil, err
		}
	}
	return s, nil
}

func (h *host) open(network *sim.Network, tracer trace.Tracer) (err error) {
	if h.device, err = network.Open(rxe.Config{Tracer: tracer}); err != nil {
		return err
	}
	if h.pd, err = h.device.AllocPD(); err != nil {
		return err
	}
	if h.mr, err = h.pd.RegMRAt(make([]byte, regionSize), allAccess, regionAddr); err != nil {
		return err
	}
	if h.cq, err = h.device.CreateCQ(64); err != nil {
		return err
	}
	return h.newQP(rxe.RC)
}

func (h *host) newQP(kind rxe.QPType) error {
	h.qps++
	q, err := h.pd.CreateQP(rxe.QPConfig{Type: kind, SendCQ: h.cq, SignalAll: true, QPN: h.qps})
	if err == nil {
		h.qp, h.sends = q, 0
	}
	return err
}

func (s *stage) hosts() [2]*host { return [2]*host{s.client, s.server} }

func (s *stage) close() {
	s.offstage = true
	for _, h := range s.hosts() {
		if h.device != nil {
			_ = h.device.Close() // fails only to save a capture, and there is none
		}
	}
}

func (s *stage) check(err error) {
	s.err = cmp.Or(s.err, err)
	s.snapshot()
}

// connect takes one host's QP to RTS.
func (s *stage) connect(h *host) {
	peer := s.hosts()[h.side.Other()]
	s.check(h.qp.Connect(peer.qp.Endpoint(), func(a *rxe.Attr) {
		a.SendPSN, a.RecvPSN, a.PathMTU, a.Timeout = h.firstPSN, peer.firstPSN, s.run.settings.MTU, s.run.settings.Timeout
	}))
}

const qkey = 0x1234

// ready gives both hosts new QPs in RTS, out of sight.
func (s *stage) ready(kind rxe.QPType) {
	s.offstage = true
	if s.client.qp.State() != rxe.StateReset || kind != rxe.RC {
		s.check(errors.Join(s.client.newQP(kind), s.server.newQP(kind)))
	}
	for _, h := range s.hosts() {
		if kind == rxe.UD {
			s.check(h.qp.Activate(qkey))
		} else {
			s.connect(h)
		}
	}
	s.offstage, s.state = false, nil
}

func (s *stage) heading(text string) { s.add(ladder.Step{Kind: ladder.Heading, Label: text}) }

// say draws something that a host's application does or sees.
func (s *stage) say(h *host, format string, args ...any) {
	s.add(ladder.Step{Kind: ladder.Local, From: h.side, Label: fmt.Sprintf(format, args...)})
	s.snapshot()
}

func (s *stage) add(step ladder.Step) {
	step.Time, step.Detail = s.network.Elapsed(), cmp.Or(step.Detail, &ladder.Detail{})
	s.run.ladder.Steps = append(s.run.ladder.Steps, step)
}

// receive has the server post buffers.
func (s *stage) receive(count int) {
	const size = 4096
	for i := range count {
		s.check(s.server.qp.PostRecv(rxe.RecvWR{SGEs: []rxe.SGE{s.server.mr.SGE(i*size, size)}}))
	}
	if count == 1 {
		s.say(s.server, "posts a receive buffer")
	} else {
		s.say(s.server, "posts %d receive buffers", count)
	}
}

// request returns a work request for length bytes at the start of both regions.
func (s *stage) request(op rxe.Op, length int) rxe.SendWR {
	return rxe.SendWR{Op: op, SGEs: []rxe.SGE{s.client.mr.SGE(0, length)}, Remote: s.server.mr.Remote(0)}
}

// text is request for a message that people can read.
func (s *stage) text(op rxe.Op, text string) rxe.SendWR {
	return s.request(op, copy(s.client.mr.Bytes(), text))
}

func (s *stage) post(wrs ...rxe.SendWR) {
	s.client.sends += len(wrs)
	s.check(s.client.qp.PostSend(wrs...))
}

// do posts work requests at the client and lets them finish.
func (s *stage) do(wrs ...rxe.SendWR) {
	s.post(wrs...)
	s.settle()
}

// wait lets virtual time pass, with a snapshot after each thing that happens.
func (s *stage) wait(d time.Duration) {
	over := false
	s.network.After(d, func() { over = true })
	for !over && s.network.Step() {
		s.snapshot()
	}
}

// blocking makes a call that steps the network itself, and then lets it settle.
func (s *stage) blocking(call func()) {
	s.blocked = true
	call()
	s.blocked = false
	s.settle()
}

// maxSteps ends a run that some setting has made endless.
const maxSteps = 600

// settle runs until the client's requests have completed and the network is empty.
func (s *stage) settle() {
	for s.client.sends > 0 && s.err == nil {
		switch {
		case len(s.run.ladder.Steps) > maxSteps:
			s.say(s.client, "and so on, for ever")
			return
		case !s.network.Step():
			s.add(ladder.Step{Kind: ladder.Local, Tone: ladder.Fault, Label: "waits for ever: with no ACK timeout, nothing notices the loss"})
			s.client.sends = 0
		}
		s.snapshot()
	}
	for before := -1; before != s.events && len(s.run.ladder.Steps) <= maxSteps; {
		before = s.events
		s.wait(latency)
	}
}
