package tester

import (
	"encoding/binary"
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
	T *T
	Setup
	QPN, TesterQPN packet.QPN
	PKey           packet.PKey
	Region         *Region // what the tester's requests aim at

	// The device as responder.
	NextRequest packet.PSN
	Settled     packet.PSN          // the latest PSN that the device has been seen to answer
	requests    []request           // that the tester has built
	leavesOpen  map[packet.PSN]bool // whether the request that a fixed QP was sent with a PSN is a First or a Middle
	Receives    []*Buffer
	Failed      bool // it should be in ERR

	// The device as requester.
	NextPosted packet.PSN
	Posted     []*Message
	payloads   map[packet.PSN][]byte // what a fixed QP chose to send
	rnrWait    time.Duration         // that the tester last asked for

	Handle         agent.QPHandle
	SendCQ, RecvCQ agent.CQ
	AH             agent.AH
}

// Setup is what an Option can change.
type Setup struct {
	Transport    packet.Transport
	Attr         qp.Attr // of the device's QP
	SRQ          agent.SRQ
	RegionLen    int
	RegionAccess qp.Access
	ByteOrder    binary.ByteOrder // of the device's atomics, if it is known
	Destructive  bool

	// What an agent's QP has anyway, and a fixed QP must be told.
	NamesDepth, NamesTimeout, NoReceives, Unused bool
}

// An Option changes how [T.Connect] sets up the device's QP. On a fixed QP with
// no [FixedQP.Setup], every Option but [Destructive] and its own [MTU] skips the case.
type Option func(*Setup)

// MTU sets the path MTU in bytes. The default is 1024, or the most that the device allows.
func MTU(bytes int) Option { return func(s *Setup) { s.Attr.PathMTU = bytes } }

// FirstPSN sets the first PSN of the requests in each direction.
func FirstPSN(psn packet.PSN) Option {
	return func(s *Setup) {
		s.Attr.RecvPSN = psn
		s.Attr.SendPSN = psn
	}
}

// Timeout sets the ACK timeout to 4.096 µs × 2^code, raised by the time scale,
// and 256 times shorter on a testbench's clock.
// The default is 0: the device never resends unless it is told to.
func Timeout(code uint8) Option {
	return func(s *Setup) {
		s.Attr.Timeout = qp.Timeout(code)
		s.NamesTimeout = true
	}
}

// Retries sets how often the device may resend after a timeout or a gap. The default is 6.
func Retries(n uint8) Option { return func(s *Setup) { s.Attr.RetryCount = n } }

// RNRRetries sets how often the device may resend after an RNR NAK. The default is 6.
func RNRRetries(n uint8) Option { return func(s *Setup) { s.Attr.RNRRetry = n } }

// Depth sets how many READs and atomics may be outstanding each way. The default is 1.
func Depth(n uint8) Option {
	return func(s *Setup) {
		s.Attr.InitiatorDepth = n
		s.Attr.ResponderDepth = n
		s.NamesDepth = true
	}
}

// Destructive says that the case may leave the QP unusable. A fixed QP gets such
// a case only if it can be reset.
func Destructive() Option { return func(s *Setup) { s.Destructive = true } }

// NoReceives is for a case that needs the receive queue empty until it posts to it.
func NoReceives(s *Setup) { s.NoReceives = true }

// Unused is for a case that must send the QP's very first request.
func Unused(s *Setup) { s.Unused = true }

// ByteOrder says how the device keeps an atomic's word in memory. Atomics may then aim
// anywhere in the region, and mix with WRITEs and READs.
func ByteOrder(order binary.ByteOrder) Option { return func(s *Setup) { s.ByteOrder = order } }

// RNRTimer sets the code in the device's RNR NAKs.
func RNRTimer(code packet.RNRTimer) Option { return func(s *Setup) { s.Attr.MinRNRTimer = code } }

// InState stops the QP short of RTS.
func InState(state qp.State) Option { return func(s *Setup) { s.Attr.State = state } }

// QPAccess sets what the QP permits.
func QPAccess(access qp.Access) Option { return func(s *Setup) { s.Attr.Access = access } }

// RegionAccess sets what the region permits.
func RegionAccess(access qp.Access) Option { return func(s *Setup) { s.RegionAccess = access } }

// What a QP has unless an option says otherwise.
const (
	DefaultQKey     packet.QKey     = 0x11223344
	DefaultRNRTimer packet.RNRTimer = 14
	DefaultRetries                  = 6
	QueueLen                        = 32
	MaxSGEs                         = 3
)

var qpTypes = map[packet.Transport]qp.Type{packet.RC: qp.RC, packet.UC: qp.UC, packet.UD: qp.UD}

// Connect makes a QP on the device, ready to send, with a memory region for the
// tester's requests. It skips the case if the device has no such QP to offer.
func (t *T) Connect(transport packet.Transport, options ...Option) *QP {
	plain := Setup{
		Transport: transport, RegionAccess: agent.AccessRemote,
		Attr: qp.Attr{
			State: qp.RTS, Access: agent.AccessRemote, QKey: DefaultQKey, PathMTU: min(1024, t.MaxMTU),
			RecvPSN: 1000, SendPSN: 5000, InitiatorDepth: 1, ResponderDepth: 1,
			MinRNRTimer: DefaultRNRTimer, RetryCount: DefaultRetries, RNRRetry: DefaultRetries,
			Path: qp.Path{Dest: t.Route.Src, HopLimit: t.Route.HopLimit},
		},
	}
	if t.Fixed != nil {
		plain.Transport = packet.RC
		plain.Attr.PathMTU = t.MaxMTU
	}
	q := &QP{T: t, Setup: plain, PKey: packet.DefaultPKey}
	q.Transport = transport
	for _, option := range options {
		option(&q.Setup)
	}
	if q.Attr.Timeout != 0 {
		q.Attr.Timeout = qp.Timeout(t.ScaledCode(uint8(q.Attr.Timeout)))
	}
	if t.Fixed != nil {
		t.Tester.driver.Lend(q, plain)
	} else {
		t.Preliminary(q.create)
	}
	return q
}

func (q *QP) create() {
	t, v := q.T, q.T.Verbs()
	q.fitToDevice()
	var err error
	for _, cq := range []*agent.CQ{&q.SendCQ, &q.RecvCQ} {
		*cq, err = v.CreateCQ(QueueLen)
		t.Must(err)
	}
	sges := min(MaxSGEs, t.Host.MaxSGE)
	created, err := v.CreateQP(t.PD, agent.QPSpec{
		Type: qpTypes[q.Transport], SendCQ: q.SendCQ, RecvCQ: q.RecvCQ, SRQ: q.SRQ,
		Capacity: qp.Capacity{SendWRs: QueueLen, RecvWRs: QueueLen, SendSGEs: sges, RecvSGEs: sges},
	})
	if q.Transport != packet.RC {
		t.SkipUnless(err, q.Transport.String())
	}
	t.Must(err)
	q.Handle = created.Handle
	q.QPN = created.QPN
	q.TesterQPN = t.Tester.nextQPN
	t.Tester.nextQPN++
	t.QPs = append(t.QPs, q)
	q.Attr.DestQPN = q.TesterQPN
	q.Attr.Path.SourceIndex = slices.Index(t.Host.Addrs, t.Route.Dst)
	q.Advance(qp.Reset, q.Attr.State)
	q.StartAt(q.Attr.RecvPSN, q.Attr.SendPSN)
	if q.Transport == packet.UD {
		q.AH, err = v.CreateAH(t.PD, q.Attr.Path)
		t.Must(err)
	}
	q.Region = t.NewRegion(t.PD, max(q.RegionLen, RegionPackets*q.MTU()), q.RegionAccess)
}

func (q *QP) fitToDevice() {
	t, device := q.T, q.T.Host
	if q.MTU() > t.MaxMTU {
		t.Skip(fmt.Sprintf("the device and the path carry an MTU of at most %d", t.MaxMTU))
	}
	if most := min(device.MaxInitiatorDepth, device.MaxResponderDepth); int(q.Attr.InitiatorDepth) > max(most, 1) {
		t.Skip(fmt.Sprintf("the device has a READ depth of %d", most))
	} else if most == 0 {
		Depth(0)(&q.Setup)
	}
	if !device.Atomics {
		q.Attr.Access &^= qp.RemoteAtomic
		q.RegionAccess &^= qp.RemoteAtomic
	}
	if q.Transport == packet.UC {
		q.Attr.Access &= qp.RemoteWrite
	}
}

// ScaledCode raises a timer code, of which each step doubles the time, by the time scale.
// A timer that is meant to outlast an exchange is also raised for a slow device.
func (t *T) ScaledCode(code uint8) uint8 {
	const outlasting = 15 // 134 ms
	scaled := int(code) + int(max(0, math.Ceil(math.Log2(t.Config.TimeScale))))
	if t.Config.stream().Clock { // a simulator is slow, and the tester needs no simulated time to answer
		scaled = max(1, scaled-8)
	}
	for code >= outlasting && scaled < 31 && qp.Timeout(scaled).Duration() < 4*t.RoundTrips.Slowest() {
		scaled++
	}
	return uint8(min(31, scaled))
}

// Advance takes the device's QP up from one state to another, at most RTS.
func (q *QP) Advance(from, to qp.State) {
	attr := q.Attr
	attr.State = to
	q.T.Must(agent.Advance(q.T.Verbs(), q.Handle, qpTypes[q.Transport], from, attr))
	if from != qp.Reset || to != qp.RTS {
		q.T.Event("QP in %v", to)
	}
}

// MoveTo makes a change of state that needs no other attribute.
func (q *QP) MoveTo(state qp.State) {
	q.T.Must(q.T.Verbs().ModifyQP(q.Handle, qp.Attr{State: state}, qp.AttrState))
	q.T.Event("QP moved to %v", state)
}

// StartAt sets the PSNs of the tester's next request and of the device's.
func (q *QP) StartAt(request, posted packet.PSN) {
	q.NextRequest = request
	q.Settled = request.Add(-1)
	q.NextPosted = posted
}

// MTU returns the path MTU in bytes.
func (q *QP) MTU() int { return q.Attr.PathMTU }

// Release ends the case's use of the QP, so that a fixed one can be connected anew.
func (q *QP) Release() {
	if q.T.Fixed != nil {
		q.T.QPs = nil
		q.T.Tester.driver.Spoil()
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
	q.Failed = want == Error
	if q.T.Fixed != nil {
		q.T.CannotSee("the QP's state", "that needs an agent")
		return
	}
	var got State
	q.T.Await(q.Patience(), func(wait time.Duration) bool {
		got = q.State()
		if got == ReadyToSend && got != want {
			q.T.Pause(min(wait, 2*time.Millisecond))
			return false
		}
		return true
	})
	q.T.Event("QP is in %s", got)
	Equal(q.T, "QP state", want, got)
}

// AlsoExpectState is ExpectState where that is not the case's point.
func (q *QP) AlsoExpectState(want State) { q.T.Aside(func() { q.ExpectState(want) }) }

// State asks the device's host for the QP's state.
func (q *QP) State() State {
	attr, err := q.T.Verbs().QueryQP(q.Handle)
	q.T.Must(err)
	return State(attr.State.String())
}

// Drain moves the QP to SQD, a state that some devices lack.
func (q *QP) Drain() {
	err := q.T.Verbs().ModifyQP(q.Handle, qp.Attr{State: qp.SQD, NotifyDrain: true}, qp.AttrState|qp.AttrNotifyDrain)
	q.T.SkipUnless(err, "SQD")
	q.T.Event("QP moved to SQD")
}

// ThreePackets is the length of a message with a First, a Middle and a short Last.
func (q *QP) ThreePackets() int { return 2*q.MTU() + 100 }
