//go:build interop

package interop

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/agent/native"
	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

const (
	endDepth  = 1024 // of every queue
	endQKey   = 0x1badcafe
	endAccess = agent.AccessRemote | qp.FlushGlobal
	// Every connection starts this close to the PSN wrap, so that most tests cross it.
	endPSN = packet.MaxPSN - 2
	// endQuiet is how long a test listens to be sure that nothing more comes.
	endQuiet = 100 * time.Millisecond
)

// An end is one side of a test: gorxe or the kernel behind the same verbs. Its
// methods fail the test on any error.
type end struct {
	agent.Verbs
	t              *testing.T
	device         *rxe.Device // nil for the kernel
	addr           netip.Addr
	pd             agent.PD
	sendCQ, recvCQ agent.CQ
	transport      qp.Type
	qp             agent.QP
}

func newEnd(t *testing.T, verbs agent.Verbs, addr netip.Addr) *end {
	e := &end{Verbs: verbs, t: t, addr: addr}
	var errs [3]error
	e.pd, errs[0] = e.AllocPD()
	e.sendCQ, errs[1] = e.CreateCQ(endDepth)
	e.recvCQ, errs[2] = e.CreateCQ(endDepth)
	require.Equal(t, [3]error{}, errs)
	return e
}

func kernelEnd(t *testing.T, addr netip.Addr) *end {
	return newEnd(t, lab.Agent(t), addr)
}

func gorxeEnd(t *testing.T, addr netip.Addr) *end { return gorxeEndWith(t, rxe.Config{Addr: addr}) }

func gorxeEndWith(t *testing.T, config rxe.Config) *end {
	var recent []string
	if config.Tracer == nil {
		config.Tracer = func(e trace.Event) {
			recent = append(recent[max(0, len(recent)-60):], e.Time.Format("05.000000 ")+e.String())
		}
	}
	device, err := rxe.Open(config)
	require.NoError(t, err)
	session := native.Open(device)
	t.Cleanup(func() {
		assert.NoError(t, errors.Join(session.Close(), device.Close()))
		if t.Failed() {
			counters := device.Counters()
			maps.DeleteFunc(counters, func(_ trace.Kind, count uint64) bool { return count == 0 })
			t.Logf("gorxe's counters: %v\nits last events:\n%s", counters, strings.Join(recent, "\n"))
		}
	})
	e := newEnd(t, session, config.Addr)
	e.device = device
	return e
}

// bothWays runs a test with gorxe sending to the kernel, and then the other way round.
func bothWays(t *testing.T, family lab.Family, test func(t *testing.T, from, to *end)) {
	t.Run(family.Name+"/to_kernel", func(t *testing.T) { test(t, gorxeEnd(t, family.Host), kernelEnd(t, family.Guest)) })
	t.Run(family.Name+"/from_kernel", func(t *testing.T) { test(t, kernelEnd(t, family.Guest), gorxeEnd(t, family.Host)) })
}

// everyWay is bothWays over IPv4 and IPv6.
func everyWay(t *testing.T, test func(t *testing.T, from, to *end)) {
	for _, family := range lab.Families {
		bothWays(t, family, test)
	}
}

func (e *end) ok(err error) {
	e.t.Helper()
	require.NoError(e.t, err)
}

// withQP returns a copy of the end that has a new QP, which receives from srq unless that is 0.
func (e *end) withQP(transport qp.Type, srq agent.SRQ) *end {
	e.t.Helper()
	created, err := e.CreateQP(e.pd, agent.QPSpec{
		Type: transport, SendCQ: e.sendCQ, RecvCQ: e.recvCQ, SRQ: srq,
		Capacity: qp.Capacity{SendWRs: endDepth, RecvWRs: endDepth, SendSGEs: 32, RecvSGEs: 32, InlineLen: 256},
	})
	e.ok(err)
	other := *e
	other.transport, other.qp = transport, created
	return &other
}

func (e *end) pathTo(remote netip.Addr) qp.Path {
	device, err := e.QueryDevice()
	e.ok(err)
	return qp.Path{SourceIndex: slices.Index(device.Addrs, e.addr), Dest: remote, HopLimit: 64}
}

// start takes the end's QP to RTS, aimed at a peer. The timeout, half a second,
// allows for an emulated guest on a busy machine.
func (e *end) start(peer netip.Addr, qpn packet.QPN, adjust ...func(*qp.Attr)) {
	e.t.Helper()
	attr := qp.Attr{
		State: qp.RTS, Access: endAccess, QKey: endQKey, Path: e.pathTo(peer), PathMTU: 1024,
		DestQPN: qpn, RecvPSN: endPSN, SendPSN: endPSN, InitiatorDepth: 128, ResponderDepth: 128,
		MinRNRTimer: 12, Timeout: 17, RetryCount: 7, RNRRetry: 7,
	}
	for _, f := range adjust {
		f(&attr)
	}
	e.ok(agent.Advance(e, e.qp.Handle, e.transport, qp.Reset, attr))
}

// join gives each end a new QP and connects the two.
func (e *end) join(peer *end, transport qp.Type, adjust ...func(*qp.Attr)) {
	e.t.Helper()
	*e, *peer = *e.withQP(transport, 0), *peer.withQP(transport, 0)
	e.start(peer.addr, peer.qp.QPN, adjust...)
	peer.start(e.addr, e.qp.QPN, adjust...)
}

func (e *end) state() qp.State {
	e.t.Helper()
	attr, err := e.QueryQP(e.qp.Handle)
	e.ok(err)
	return attr.State
}

// A region is registered memory, with a model of what it should hold.
type region struct {
	agent.MR
	owner *end
	want  []byte
}

// region registers random bytes that allow every access.
func (e *end) region(length int) *region {
	e.t.Helper()
	return e.regionOf(agent.MRSpec{Length: length, Access: qp.LocalWrite | qp.BindWindows | endAccess})
}

func (e *end) regionOf(spec agent.MRSpec) *region {
	e.t.Helper()
	mr, err := e.RegMR(e.pd, spec)
	e.ok(err)
	r := &region{mr, e, make([]byte, spec.Length)}
	for i := range r.want {
		r.want[i] = byte(rand.Uint32())
	}
	e.ok(e.WriteMemory(mr.Handle, 0, r.want))
	return r
}

func (r *region) sges(offset, length int) []qp.SGE {
	if length == 0 {
		return nil
	}
	return []qp.SGE{r.SGE(offset, length)}
}

func (r *region) read(offset, length int) []byte {
	r.owner.t.Helper()
	got, err := r.owner.ReadMemory(r.Handle, offset, length)
	r.owner.ok(err)
	return got
}

// check compares every byte with the model, so it also sees what should not have changed.
func (r *region) check() {
	r.owner.t.Helper()
	if got := r.read(0, r.Length); !bytes.Equal(got, r.want) {
		at := 0
		for got[at] == r.want[at] {
			at++
		}
		stop := min(at+16, len(got))
		r.owner.t.Fatalf("the region at %v differs from offset %d on: got %x, want %x", r.owner.addr, at, got[at:stop], r.want[at:stop])
	}
}

// rdma returns a signalled request that moves length bytes between the start of
// two regions. It leaves their models alone.
func (r *region) rdma(opcode qp.Op, remote *region, length int) agent.SendWR {
	return agent.SendWR{Opcode: opcode, Flags: qp.Signaled, SGEs: r.sges(0, length), RemoteAddr: remote.Addr, RKey: remote.RKey}
}

func (e *end) post(wrs ...agent.SendWR) {
	e.t.Helper()
	e.ok(e.PostSend(e.qp.Handle, wrs))
}

func (e *end) receive(sges ...qp.SGE) {
	e.t.Helper()
	e.ok(e.PostRecv(e.qp.Handle, []agent.RecvWR{{SGEs: sges}}))
}

func (e *end) await(cq agent.CQ, count int) []qp.Completion {
	e.t.Helper()
	completions, err := e.PollCQ(cq, count, lab.Patience)
	e.ok(err)
	require.Equal(e.t, count, len(completions), "completions at %v; the last were %v", e.addr, completions[max(0, len(completions)-3):])
	return completions
}

// expect posts a signalled request and requires that it ends with a status.
func (e *end) expect(status qp.Status, wr agent.SendWR) qp.Completion {
	e.t.Helper()
	wr.Flags |= qp.Signaled
	e.post(wr)
	completion := e.await(e.sendCQ, 1)[0]
	require.Equal(e.t, status.Name(), completion.Status.Name(), "status of %v", wr.Opcode)
	return completion
}

// received returns the next receive completion, which must be a success.
func (e *end) received() qp.Completion {
	e.t.Helper()
	completion := e.await(e.recvCQ, 1)[0]
	require.Equal(e.t, qp.Success.Name(), completion.Status.Name())
	return completion
}

func (e *end) expectNothing(cq agent.CQ) {
	e.t.Helper()
	completions, err := e.PollCQ(cq, 1, endQuiet)
	e.ok(err)
	require.Empty(e.t, completions)
}

// awaitEvent waits for an asynchronous event, passing over others.
func (e *end) awaitEvent(want agent.Event) {
	e.t.Helper()
	lab.Eventually(e.t, want.Kind.String(), func() bool {
		events, err := e.GetAsyncEvents(time.Second)
		e.ok(err)
		for _, event := range events {
			if event == want {
				return true
			}
		}
		return false
	})
}
