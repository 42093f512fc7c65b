package learn

import (
	"cmp"
	"fmt"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

const (
	socketBuffer = 512 << 10 // which sets the largest window
	regionSize   = 16 << 10
	regionAddr   = 0x10000
	allAccess    = rxe.LocalWrite | rxe.RemoteWrite | rxe.RemoteRead | rxe.RemoteAtomic
)

// A stage is two hosts on a simulated network, and the ladder that is being drawn of them.
// The first error is kept for Play, so that scripts read as stories.
type stage struct {
	run            *Run
	network        *sim.Network
	client, server *host
	latency        time.Duration
	err            error

	aims  []aim            // the faults that have yet to meet their packets
	alike map[identity]int // how many such packets have been sent

	offstage    bool // setting up: nothing is drawn
	bulk        bool // there are too many packets, so only the first CNPs and events are drawn
	blocked     bool // a call is stepping the network itself
	modifying   bool // the program, not the device or CM, is changing a QP's state
	described   int  // steps that have their state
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
	recovery rxe.Recovery
	firstPSN rxe.PSN
	qps      rxe.QPN // the number of the latest
	sends    int     // not yet completed

	repeats      int        // packets that the engine has said it is about to send again
	last         trace.Kind // of the event before
	lastArrival  []byte
	sawDuplicate bool // in this UC message
}

func newStage(run *Run, config sim.Config, aims []aim) (*stage, error) {
	network, err := sim.New(config)
	if err != nil {
		return nil, err
	}
	s := &stage{
		run: run, network: network, latency: config.Latency, aims: aims, alike: map[identity]int{},
		client: &host{side: ladder.Left, firstPSN: 100, qps: 0x10}, server: &host{side: ladder.Right, firstPSN: 500, qps: 0x20},
	}
	network.Intercept(s.intercept)
	for _, h := range s.hosts() {
		device := rxe.Config{SocketBuffer: socketBuffer, Recovery: run.settings.Recovery, Tracer: func(e trace.Event) { s.narrate(h, e) }}
		if err := h.open(network, device); err != nil {
			s.close()
			return nil, err
		}
	}
	return s, nil
}

func (h *host) open(network *sim.Network, config rxe.Config) (err error) {
	h.recovery = config.Recovery
	if h.device, err = network.Open(config); err != nil {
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
		h.qp = q
		h.sends = 0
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

func (s *stage) heading(text string) { s.add(ladder.Step{Kind: ladder.Heading, Label: text}) }

// say draws something that a host's application sees.
func (s *stage) say(h *host, format string, args ...any) { s.calls(h, call{}, format, args...) }

// calls draws something that a host's application does, with the call that does it.
func (s *stage) calls(h *host, c call, format string, args ...any) {
	s.add(localStep(h, c, fmt.Sprintf(format, args...)))
	s.snapshot()
}

func localStep(h *host, c call, text string) ladder.Step {
	return ladder.Step{Kind: ladder.Local, From: h.side, Label: text, Code: c.name, Detail: &ladder.Detail{Code: c.code}}
}

// bulkSteps is how much of a bulk transfer is drawn.
const bulkSteps = 11

func (s *stage) add(step ladder.Step) {
	if s.run.stalled || s.bulk && len(s.run.ladder.Steps) >= bulkSteps {
		return
	}
	step.Time = s.network.Elapsed()
	step.Detail = cmp.Or(step.Detail, &ladder.Detail{})
	s.run.ladder.Steps = append(s.run.ladder.Steps, step)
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
	if s.run.stalled {
		return
	}
	s.blocked = true
	call()
	s.blocked = false
	s.settle()
}

// maxSteps ends a run that some setting has made endless.
const maxSteps = 600

// settle runs until the requests have completed and the network is empty.
func (s *stage) settle() {
	for s.client.sends+s.server.sends > 0 && s.err == nil && !s.run.stalled {
		switch {
		case len(s.run.ladder.Steps) > maxSteps:
			s.stall("and so on, for ever")
		case !s.network.Step():
			s.stall("waits for ever: with no ACK timeout, nothing notices the loss")
		}
		s.snapshot()
	}
	for before := -1; before != len(s.run.events) && len(s.run.ladder.Steps) <= maxSteps; {
		before = len(s.run.events)
		s.wait(s.latency)
	}
}

// stall ends the story. The script goes on, but no more of it is drawn.
func (s *stage) stall(why string) {
	s.add(ladder.Step{Kind: ladder.Local, Tone: ladder.Fault, Label: why})
	s.run.stalled = true
}
