package conformance

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// A QP is a queue pair of the device, connected to the tester.
type QP struct {
	t *T
	setup
	device, tester packet.QPN
	pkey           packet.PKey
	region         *region // what the tester's requests aim at

	// The device as responder.
	nextRequest packet.PSN
	settled     packet.PSN          // the latest PSN that the device has been seen to answer
	leavesOpen  map[packet.PSN]bool // whether the request that was sent with a PSN is a First or a Middle
	receives    []*buffer
	failed      bool // it should be in ERR
	untouched   bool // a fixed QP whose region the tester could not fill

	// The device as requester.
	nextPosted packet.PSN
	posted     []*Message
	payloads   map[packet.PSN][]byte // what a fixed QP chose to send
	rnrWait    time.Duration         // that the tester last asked for

	handle         agent.QPHandle
	sendCQ, recvCQ agent.CQ
	ah             agent.AH
}

// setup is what an Option can change.
type setup struct {
	transport    packet.Transport
	attr         qp.Attr // of the device's QP
	srq          agent.SRQ
	regionLen    int
	regionAccess qp.Access
	destructive  bool

	// What an agent's QP has anyway, and a fixed QP must be told.
	namesDepth, namesTimeout, noReceives, unused bool
}

// An Option changes how [T.Connect] sets up the device's QP. On a fixed QP with
// no [FixedQP.Setup], every Option but [Destructive] and its own [MTU] skips the case.
type Option func(*setup)

// MTU sets the path MTU in bytes. The default is 1024, or the most that the device allows.
func MTU(bytes int) Option { return func(s *setup) { s.attr.PathMTU = bytes } }

// FirstPSN sets the first PSN of the requests in each direction.
func FirstPSN(psn packet.PSN) Option {
	return func(s *setup) { s.attr.RecvPSN, s.attr.SendPSN = psn, psn }
}

// Timeout sets the ACK timeout to 4.096 µs × 2^code, raised by the time scale,
// and 256 times shorter on a bench's clock.
// The default is 0: the device never resends unless it is told to.
func Timeout(code uint8) Option {
	return func(s *setup) { s.attr.Timeout, s.namesTimeout = qp.Timeout(code), true }
}

// Retries sets how often the device may resend after a timeout or a gap. The default is 6.
func Retries(n uint8) Option { return func(s *setup) { s.attr.RetryCount = n } }

// RNRRetries sets how often the device may resend after an RNR NAK. The default is 6.
func RNRRetries(n uint8) Option { return func(s *setup) { s.attr.RNRRetry = n } }

// Depth sets how many READs and atomics may be outstanding each way. The default is 1.
func Depth(n uint8) Option {
	return func(s *setup) { s.attr.InitiatorDepth, s.attr.ResponderDepth, s.namesDepth = n, n, true }
}

// Destructive says that the case may leave the QP unusable. A fixed QP gets such
// a case only if it can be reset.
func Destructive() Option { return func(s *setup) { s.destructive = true } }

// noReceives is for a case that needs the receive queue empty until it posts to it.
func noReceives(s *setup) { s.noReceives = true }

// unused is for a case that must send the QP's very first request.
func unused(s *setup) { s.unused = true }

func rnrTimer(code packet.RNRTimer) Option { return func(s *setup) { s.attr.MinRNRTimer = code } }

func inState(state qp.State) Option { return func(s *setup) { s.attr.State = state } }

func qpAccess(access qp.Access) Option { return func(s *setup) { s.attr.Access = access } }

func regionAccess(access qp.Access) Option { return func(s *setup) { s.regionAccess = access } }

const (
	defaultQKey     packet.QKey     = 0x11223344
	defaultRNRTimer packet.RNRTimer = 14
	defaultRetries                  = 6
	queueLen                        = 32
	maxSGEs                         = 3
)

var qpTypes = map[packet.Transport]qp.Type{packet.RC: qp.RC, packet.UC: qp.UC, packet.UD: qp.UD}

// Connect makes a QP on the device, ready to send, with a memory region for the
// tester's requests. It skips the case if the device has no such QP to offer.
func (t *T) Connect(transport packet.Transport, options ...Option) *QP {
	plain := setup{
		transport: transport, regionAccess: agent.AccessRemote,
		attr: qp.Attr{
			State: qp.RTS, Access: agent.AccessRemote, QKey: defaultQKey, PathMTU: min(1024, t.tester.maxMTU),
			RecvPSN: 1000, SendPSN: 5000, InitiatorDepth: 1, ResponderDepth: 1,
			MinRNRTimer: defaultRNRTimer, RetryCount: defaultRetries, RNRRetry: defaultRetries,
			Path: qp.Path{Dest: t.route.Src, HopLimit: t.route.HopLimit},
		},
	}
	if t.tester.fixed != nil {
		plain.transport, plain.attr.PathMTU = packet.RC, t.tester.maxMTU
	}
	q := &QP{t: t, setup: plain, pkey: packet.DefaultPKey}
	q.transport = transport
	for _, option := range options {
		option(&q.setup)
	}
	if q.attr.Timeout != 0 {
		q.attr.Timeout = qp.Timeout(t.scaledCode(uint8(q.attr.Timeout)))
	}
	if t.tester.fixed != nil {
		t.tester.fixed.connect(q, plain)
	} else {
		t.setUp(q.create)
	}
	return q
}

func (q *QP) create() {
	t, v := q.t, q.t.verbs()
	q.fitToDevice()
	var err error
	for _, cq := range []*agent.CQ{&q.sendCQ, &q.recvCQ} {
		*cq, err = v.CreateCQ(queueLen)
		t.must(err)
	}
	sges := min(maxSGEs, t.tester.host.MaxSGE)
	created, err := v.CreateQP(t.pd, agent.QPSpec{
		Type: qpTypes[q.transport], SendCQ: q.sendCQ, RecvCQ: q.recvCQ, SRQ: q.srq,
		MaxSendWR: queueLen, MaxRecvWR: queueLen, MaxSendSGE: sges, MaxRecvSGE: sges,
	})
	if q.transport != packet.RC {
		t.skipUnless(err, q.transport.String())
	}
	t.must(err)
	q.handle, q.device, q.tester = created.Handle, created.QPN, t.tester.nextQPN
	t.tester.nextQPN++
	t.qps = append(t.qps, q)
	q.attr.DestQPN = q.tester
	q.attr.Path.SourceIndex = slices.Index(t.tester.host.Addrs, t.route.Dst)
	q.advance(qp.Reset, q.attr.State)
	q.startAt(q.attr.RecvPSN, q.attr.SendPSN)
	if q.transport == packet.UD {
		q.ah, err = v.CreateAH(t.pd, q.attr.Path)
		t.must(err)
	}
	q.region = t.newRegion(t.pd, max(q.regionLen, regionPackets*q.MTU()), q.regionAccess)
}

func (q *QP) fitToDevice() {
	t, device := q.t, q.t.tester.host
	if q.MTU() > t.tester.maxMTU {
		t.Skip(fmt.Sprintf("the device and the path carry an MTU of at most %d", t.tester.maxMTU))
	}
	if most := min(device.MaxInitiatorDepth, device.MaxResponderDepth); int(q.attr.InitiatorDepth) > max(most, 1) {
		t.Skip(fmt.Sprintf("the device has a READ depth of %d", most))
	} else if most == 0 {
		Depth(0)(&q.setup)
	}
	if !device.Atomics {
		q.attr.Access &^= qp.RemoteAtomic
		q.regionAccess &^= qp.RemoteAtomic
	}
	if q.transport == packet.UC {
		q.attr.Access &= qp.RemoteWrite
	}
}

// scaledCode raises a timer code, of which each step doubles the time, by the time scale.
// A timer that is meant to outlast an exchange is also raised for a slow device.
func (t *T) scaledCode(code uint8) uint8 {
	scaled := int(code) + int(max(0, math.Ceil(math.Log2(t.tester.config.TimeScale))))
	if t.tester.config.stream().Clock { // simulated time is dear, and the tester takes none of it
		scaled = max(1, scaled-8)
	}
	for code >= mediumTimeout && scaled < 31 && qp.Timeout(scaled).Duration() < 4*t.tester.roundTrips.slowest() {
		scaled++
	}
	return uint8(min(31, scaled))
}

// advance takes the device's QP up from one state to another, at most RTS.
func (q *QP) advance(from, to qp.State) {
	attr := q.attr
	attr.State = to
	q.t.must(agent.Advance(q.t.verbs(), q.handle, qpTypes[q.transport], from, attr))
	if from != qp.Reset || to != qp.RTS {
		q.t.event("QP in %v", to)
	}
}

// moveTo makes a change of state that needs no other attribute.
func (q *QP) moveTo(state qp.State) {
	q.t.must(q.t.verbs().ModifyQP(q.handle, qp.Attr{State: state}, qp.AttrState))
	q.t.event("QP moved to %v", state)
}

func (q *QP) startAt(request, posted packet.PSN) {
	q.nextRequest, q.settled, q.nextPosted = request, request.Add(-1), posted
}

// MTU returns the path MTU in bytes.
func (q *QP) MTU() int { return q.attr.PathMTU }

// timeout returns the ACK timeout, or 0 if there is none.
func (q *QP) timeout() time.Duration { return q.attr.Timeout.Duration() }

// release ends the case's use of the QP, so that a fixed one can be connected anew.
func (q *QP) release() {
	if f := q.t.tester.fixed; f != nil {
		q.t.qps, f.stale = nil, true
	}
}

// A State is the state of a QP, by its name in libibverbs.
type State string

// The states that a QP's own traffic can leave it in.
const (
	ReadyToSend    State = "RTS"
	SendQueueError State = "SQE"
	Error          State = "ERR"
)

// ExpectState expects the device's QP to be in a state, or to leave RTS for it
// soon. A fixed QP cannot be asked, so there the case is [Unchecked].
func (q *QP) ExpectState(want State) {
	q.failed = want == Error
	if q.t.tester.fixed != nil {
		q.t.cannotSee("the QP's state", "that needs an agent")
		return
	}
	var got State
	q.t.await(q.patience(), func(wait time.Duration) bool {
		if got = q.state(); got == ReadyToSend && got != want {
			q.t.pause(min(wait, 2*time.Millisecond))
			return false
		}
		return true
	})
	q.t.event("QP is in %s", got)
	equal(q.t, "QP state", want, got)
}

// alsoExpectState is ExpectState where that is not the case's point.
func (q *QP) alsoExpectState(want State) { q.t.aside(func() { q.ExpectState(want) }) }

func (q *QP) state() State {
	attr, err := q.t.verbs().QueryQP(q.handle)
	q.t.must(err)
	return State(attr.State.String())
}
