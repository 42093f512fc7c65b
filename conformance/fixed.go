package conformance

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
)

// A FixedQP is a device with one RC queue pair that is already connected to the
// tester, and no host software. As it stands it gets the cases that need only a
// responder; each of its functions that is not nil opens up more.
type FixedQP struct {
	Addr      netip.Addr
	QPN       packet.QPN  // the device's
	TesterQPN packet.QPN  // where the device sends its packets
	PSN       packet.PSN  // the first that the device expects
	PKey      packet.PKey // of both ends
	MTU       int

	// The whole of a region that allows every operation. The cases overwrite its end.
	RKey   packet.Key
	VA     uint64
	Length int

	// Lacks lists the operations that the device's responder does not have. With
	// SEND, it must keep receives of four MTUs posted. A device that lacks WRITE is
	// taken to have no responder and no region, and needs Post or Streams.
	Lacks []packet.Operation
	// Reset, if not nil, puts the QP back as the other fields describe it. Without
	// it or Setup, the cases that would leave the QP unusable are skipped.
	Reset func(context.Context) error

	// Setup is a Reset that is told what the next case needs, and is used in its place.
	// It returns when the QP is ready, or with [errors.ErrUnsupported] to skip the case.
	Setup func(context.Context, Settings) error
	// ResetEach resets the QP before every case, not only after one that may have harmed it.
	ResetEach bool

	// Post has the device start a piece of work, and returns without waiting for it to
	// end, or with [errors.ErrUnsupported] to skip the case. It needs Reset or Setup.
	Post func(context.Context, Posting) error
	// SendPSN is the PSN of the device's first request after a reset.
	SendPSN packet.PSN
	// Poll takes the oldest completion of work that the device sent, and returns its
	// status, or "" if there is none. Without it, a case about completions is [Unchecked].
	Poll func(context.Context) (Status, error)

	// Streams says that the device sends WRITEs or SENDs by itself for as long as they
	// are acknowledged. It gets only the cases that react to what it sends.
	Streams bool
}

const minFixedRegion = 64

func (f *FixedQP) check(linkResets bool) error {
	var problem string
	switch {
	case !f.Addr.IsValid() || f.Addr.IsUnspecified() || f.Addr.IsMulticast():
		problem = "a unicast address"
	case min(f.QPN, f.TesterQPN) <= packet.GSIQPN || max(f.QPN, f.TesterQPN) >= packet.MulticastQPN:
		problem = "QP numbers from 2 to 0xfffffe at both ends"
	case max(f.PSN, f.SendPSN) > packet.MaxPSN:
		problem = "a PSN of at most 0xffffff"
	case !f.PKey.Admits(f.PKey):
		problem = "a P_Key of a full member, from 0x8001 to 0xffff"
	case !slices.Contains(agent.MTUs, f.MTU):
		problem = "an MTU of " + either(agent.MTUs)
	case f.responds() && (f.Length < minFixedRegion || f.VA > math.MaxUint64-uint64(f.Length)):
		problem = fmt.Sprintf("a region of at least %d bytes that ends inside the address space", minFixedRegion)
	case !f.responds() && f.Post == nil && !f.Streams:
		problem = "WRITE, or else a way to make it send"
	case f.Post != nil && f.Streams:
		problem = "to send either by itself or when it is told to, not both"
	case (f.Post != nil || f.ResetEach) && !f.canReset() && !linkResets:
		problem = "a way to reset it, if it is to be given work or reset before each case"
	case f.Poll != nil && f.Post == nil:
		problem = "a way to post work, if its completions are to be polled"
	default:
		return nil
	}
	return fmt.Errorf("%w: a fixed QP needs %s", ErrConfig, problem)
}

func (f *FixedQP) has(op packet.Operation) bool { return f.responds() && !slices.Contains(f.Lacks, op) }

func (f *FixedQP) responds() bool { return !f.Streams && !slices.Contains(f.Lacks, packet.OpWrite) }

func (f *FixedQP) canReset() bool { return f.Reset != nil || f.Setup != nil }

// fixed is a FixedQP in use. All cases share it, so it is kept in step between them:
//  1. open finds its PSN, and whether READs can show its memory.
//  2. connect lends it to a case, after a reset if that needs one.
//  3. recover checks that the case left it working, or has it reset.
type fixed struct {
	FixedQP
	next  packet.PSN // what it expects now
	stale bool       // it must be reset before it is used again
	fresh bool       // no case has used it since it was reset
	flow  *flowState

	// What a READ of a WRITE's bytes showed at the start.
	answersReads, readsBack bool
}

// connect lends the QP to a case, if it can be given what that asks for.
func (f *fixed) connect(q *QP, plain setup) {
	t := q.t
	settings, possible := f.settings(q.setup, plain)
	special := len(settings.Needs) > 0 && !f.Streams
	switch {
	case f.Streams && !t.streaming:
		t.Skip("the device sends by itself")
	case !possible || len(t.qps) > 0:
		t.Skip("needs an agent to set up the QP")
	case special && f.Setup == nil:
		t.Skip("needs an agent or --setup, for the QP's " + join(settings.Needs))
	case q.MTU() > t.tester.wire.maxPayload:
		t.Skip(fmt.Sprintf("the path carries payloads of at most %d bytes", t.tester.wire.maxPayload))
	case q.destructive && !f.canReset():
		t.Skip("would leave the QP unusable, and there is no way to reset it")
	}
	if !special {
		settings = f.plainSettings()
	}
	t.setUp(func() { f.prepare(q, settings) })
	t.entries = nil // the set-up is no part of the story
}

// prepare gives the QP its settings and the region known contents.
func (f *fixed) prepare(q *QP, s Settings) {
	t, first := q.t, s.PSN
	// Some settings leave no way to write to the device before the case does.
	q.untouched = !f.responds() || s.needs(needUnused) || s.QPForbids != 0 || s.RegionForbids != 0
	fills := 0
	if f.has(packet.OpRead) && !q.untouched {
		fills = packet.Count(uint32(f.region(q.MTU()).Length), q.MTU())
	}
	if s.needs(needPSN) && !q.untouched {
		s.PSN = first.Add(-1 - fills) // findPSN takes one
	}
	if f.stale || len(s.Needs) > 0 || f.ResetEach && !f.fresh {
		f.reset(t, s)
		if !q.untouched {
			f.findPSN(t)
		}
	}
	t.wasReset, f.fresh, f.stale = f.fresh, false, len(s.Needs) > 0
	f.attach(q, s.SendPSN)
	t.qps = append(t.qps, q)
	for i := range fills {
		offset := i * q.MTU()
		q.store(offset, q.region.initial[offset:min(offset+q.MTU(), q.region.Length)])
	}
	if s.needs(needPSN) {
		equal(t, "PSN that the device expects", first, q.nextRequest)
	}
}

// region is the end of the device's region, where an overrun can be tried.
func (f *fixed) region(mtu int) agent.MR {
	end := f.VA + uint64(f.Length)
	start := (end - uint64(min(f.Length, regionPackets*mtu)) + wordLen - 1) / wordLen * wordLen
	return agent.MR{Addr: start, Length: int(end - start), RKey: f.RKey}
}

func (f *fixed) attach(q *QP, sendPSN packet.PSN) {
	q.device, q.tester, q.pkey = f.QPN, f.TesterQPN, f.PKey
	if f.responds() {
		q.region = q.t.newModel(f.region(q.MTU()))
	} else {
		q.region = q.t.newModel(agent.MR{Length: regionPackets * q.MTU()})
	}
	q.startAt(f.next, sendPSN)
}

// store WRITEs one packet, and asks no more of the answer than that it be its ACK.
func (q *QP) store(offset int, data []byte) {
	m := q.requestAt(Write(len(data)), offset)
	m.first().SetPayload(data)
	copy(q.region.model[offset:], data)
	q.ask(m)
}

// ask sends a request of one packet for the tester's own ends, and returns the
// answer. The cases judge that packet's ICRC and headers; this does not.
func (q *QP) ask(m *Message) *frame {
	want := m.Responses[0]
	q.Inject(m.Packets...)
	got := q.t.take(q.t.patience(), newerThan(want.PSN.Add(-1)))
	if got == nil {
		q.t.Fail(describe(want), q.t.nothing())
	}
	if got.runt || got.isNAK() || got.Opcode != want.Opcode || got.PSN != want.PSN || len(got.Payload) != len(want.Payload) {
		q.t.failOn(got, describe(want))
	}
	q.t.timeAnswer(got)
	q.noteAnswered(got)
	return got
}

// readRegion READs the region, or says why it cannot.
func (f *fixed) readRegion(q *QP) (data []byte, whyNot string) {
	switch {
	case !f.has(packet.OpRead):
		return nil, "the device has no READ"
	case !f.answersReads:
		return nil, "the device does not answer READs"
	case !f.readsBack && q.t.asides > 0:
		return nil, "the device does not read back what was written"
	case q.failed || q.untouched || !q.inStep():
		return nil, "the QP cannot take a READ now"
	}
	story := q.t.entries
	for offset := 0; offset < q.region.Length; offset += q.MTU() {
		data = append(data, q.ask(q.requestAt(Read(min(q.MTU(), q.region.Length-offset)), offset)).Payload...)
	}
	q.t.entries = story
	return data, ""
}

// inStep reports whether the device has answered every request that was built.
func (q *QP) inStep() bool { return q.settled.Add(1) == q.nextRequest }
