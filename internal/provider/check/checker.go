//go:build linux && (amd64 || arm64)

// Package check says why a program's verbs failed, and finds what passes here but fails on a NIC.
//
// It keeps a record of each object (objects.go). From those it always explains the verbs that fail
// (verbs.go, cm.go) and the engine's incidents (incident.go, silence.go), which costs the packet path
// nothing. When it is watching, it also stands between the engine and the program's queues (send.go,
// receive.go, completion.go) and memory (region.go, buffer.go), and follows the packets (packets.go, handshake.go).
//
// The rules that only watching allows have a file for each kind: an object's life (life.go, devices.go,
// drain.go), hangs (wakeup.go, library.go), order and pages (order.go, discard.go), and what Linux or
// another NIC refuses (credentials.go, limits.go).
//
// The engine's tasks take the checker's lock, so nothing that holds it may call a control verb.
package check

import (
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/provider/check/timeline"
	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// A Checker looks after all the devices of a run.
type Checker struct {
	log      *finding.Log
	timeline *timeline.Timeline
	writes   writeLog

	walking   sync.Mutex
	walker    stack.Walker
	processes recent[process.Thread, stack.Process]

	mu            sync.Mutex
	devices       map[netip.Addr]*Device
	pids          recent[process.Thread, int]
	locked        map[int]uint64       // bytes that a NIC would pin, by process
	refusing      map[*QP]bool         // those whose refusal waits for its requester to fail
	habits        recent[int, *habits] // by process, for those that have opened a device or a channel
	living        map[uint32]*life     // by handle
	dead, deadIDs recent[uint32, *life]
	bareIDs       map[uint32]bareID
	wakers        map[uint32]*CQ    // those with a channel, by their number in a status report
	hangs         []finding.Finding // that count only if the run fails
	lastQP        int
	scratch       []byte // for hashing

	handshakes recent[commID, handshake]
	cmMessages recent[cmMessage, struct{}]
}

// New returns a checker with no devices. steps may be nil.
func New(log *finding.Log, steps *timeline.Timeline) *Checker {
	return &Checker{
		log: log, timeline: steps, walker: stack.Walker{Whole: len(log.Suppressions) > 0},
		devices: map[netip.Addr]*Device{}, locked: map[int]uint64{}, refusing: map[*QP]bool{}, wakers: map[uint32]*CQ{},
		living: map[uint32]*life{}, bareIDs: map[uint32]bareID{},
	}
}

// Watching reports whether each post and poll is to be seen, and not only what fails.
func (c *Checker) Watching() bool { return c.log.Checking || c.timeline != nil }

// A Device is the checker's record of one.
type Device struct {
	checker      *Checker
	engine       *engine.Device
	name         string
	addr         netip.Addr
	qps          map[packet.QPN]*QP
	byPeer       map[endpoint]*QP
	regions      map[packet.Key]*Region
	misfit       *finding.Finding // about the latest QP whose path MTU the link cannot carry
	misfitTold   bool
	destroyed    recent[packet.QPN, *QP]
	deregistered recent[packet.Key, *Region]
}

// Add starts to look after a device.
func (c *Checker) Add(e *engine.Device) (*Device, error) {
	d := &Device{checker: c, engine: e, addr: e.Addrs()[0], qps: map[packet.QPN]*QP{}, byPeer: map[endpoint]*QP{}, regions: map[packet.Key]*Region{}}
	c.mu.Lock()
	d.name = fmt.Sprintf("rxe%d", len(c.devices))
	c.devices[d.addr] = d
	c.mu.Unlock()
	var tracer trace.Tracer
	if c.Watching() {
		tracer = d.handleEvent
	}
	if c.timeline != nil {
		if err := e.WatchFaults(d.handleFault); err != nil {
			return nil, err
		}
	}
	return d, e.Watch(d.handleIncident, tracer)
}

// Finish reports what was still waiting to be told in full when the program ended.
func (c *Checker) Finish() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for q := range c.refusing {
		q.reportRefusal()
	}
	for _, d := range c.devices {
		if d.lostToMisfit() && !d.misfitTold {
			c.report(nil, nil, *d.misfit)
		}
	}
}

// A Site is where a thread waits for its call to be answered.
type Site struct {
	Thread    process.Thread
	Registers stack.Registers
}

// A Call is one verb being carried out.
type Call struct {
	site  Site
	verb  string
	stack *stack.Stack // nil unless the checker is watching

	// These are for the timeline, if there is one.
	began   time.Time
	outcome *string // a few words on what the verb did
}

// Begin is told of a call before it is carried out.
func (c *Checker) Begin(site Site, verb string) Call {
	call := Call{site: site, verb: verb}
	if c.timeline != nil {
		call.began = time.Now()
		call.outcome = new(string)
	}
	if c.Watching() {
		call.stack = c.walk(site, false)
	}
	return call
}

// walk reads the thread's mappings afresh if asked to, since it may have run another program by now.
func (c *Checker) walk(site Site, afresh bool) *stack.Stack {
	c.walking.Lock()
	defer c.walking.Unlock()
	p, known := c.processes.get(site.Thread)
	if afresh || !known || !site.Thread.In(p.PID) {
		p = processOf(site.Thread)
		c.processes.put(site.Thread, p)
		c.walker.Forget(int(site.Thread))
	}
	return c.walker.Walk(p, int(site.Thread), site.Thread, site.Registers)
}

func processOf(thread process.Thread) stack.Process {
	pid := thread.PID()
	return stack.Process{PID: pid, Name: process.Thread(pid).Name()}
}

// Succeeded puts a call on the timeline.
func (c *Checker) Succeeded(call Call) {
	if c.timeline != nil {
		lasting := call.verb != "ibv_req_notify_cq" // which comes as often as completions do
		c.timeline.Add(nil, timeline.Step{
			Label: call.verb + *call.outcome, Tone: ladder.Quiet, At: call.began, From: railFor(nil, nil, call.stack), Stack: call.stack, Lasting: lasting,
		})
	}
}

// did adds to the call's label on the timeline.
func (call Call) did(format string, args ...any) {
	if call.outcome != nil {
		*call.outcome = ": " + fmt.Sprintf(format, args...)
	}
}

// note puts something that happens at one end on the timeline. q and cause may be nil.
func (c *Checker) note(q *QP, cause *timeline.Step, from *stack.Stack, tone ladder.Tone, label func() string) *timeline.Step {
	if c.timeline == nil {
		return nil
	}
	return c.timeline.Add(cause, timeline.Step{Label: label(), Tone: tone, From: railFor(q, cause, from), Stack: from})
}

// railFor returns the rail for what happens at one end. Any of its arguments may be nil.
func railFor(q *QP, cause *timeline.Step, call *stack.Stack) *timeline.Rail {
	switch {
	case q != nil && q.context != nil && (call == nil || call.Process() == q.context.process):
		return q.rail
	case call == nil && cause != nil:
		return cause.From
	}
	return &timeline.Rail{Process: call.Process()}
}

// report adds a finding, and returns the one that stands for it, or nil. q and cause may be nil.
func (c *Checker) report(q *QP, cause *timeline.Step, f finding.Finding) *finding.Finding {
	if q != nil && q.context != nil {
		f.Processes = []stack.Process{q.context.process}
	}
	kept, isNew := c.log.Add(f)
	if isNew {
		c.timeline.AddFinding(cause, railFor(q, cause, finding.Origin(f.Places)), kept)
	}
	return kept
}

// pidOf returns a thread's process. That takes a while to look up, so it is trusted for as long as it is the one expected.
func (c *Checker) pidOf(thread process.Thread, expected int) int {
	pid, known := c.pids.get(thread)
	if !known || pid != expected {
		pid = thread.PID()
		c.pids.put(thread, pid)
	}
	return pid
}

func place(label string, s *stack.Stack) finding.Place { return finding.Place{Label: label, Stack: s} }

// recent is a map that keeps at least its newest few thousand entries.
type recent[K comparable, V any] struct{ newer, older map[K]V }

func (r *recent[K, V]) put(key K, value V) {
	const generation = 4096
	if r.newer == nil || len(r.newer) == generation {
		r.older = r.newer
		r.newer = map[K]V{}
	}
	r.newer[key] = value
}

func (r *recent[K, V]) get(key K) (V, bool) {
	value, found := r.newer[key]
	if !found {
		value, found = r.older[key]
	}
	return value, found
}
