package conformance

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// open resets the device if it can, and checks that it works.
func (f *fixed) open(ctx context.Context, r *Tester) error {
	if err := r.errand(ctx, f.restart); err != nil || !f.has(packet.OpRead) {
		return err
	}
	from := f.next
	survey := r.play(ctx, func(t *T) {
		q := f.borrow(t)
		q.store(0, f.mark())
		got := q.ask(q.requestAt(Read(wordLen), 0))
		f.answersReads, f.readsBack = true, slices.Equal(got.Payload, f.mark())
		f.next = q.nextRequest
	})
	switch {
	case survey.ending.outcome != Fail:
		return survey.ending.err
	case f.canReset():
		return r.errand(ctx, f.restart)
	}
	return r.errand(ctx, func(t *T) { f.catchUp(t, from, from.Add(2)) })
}

// recover gets the QP ready for the case after last, and fails last if it broke the device.
func (f *fixed) recover(ctx context.Context, r *Tester, last *T) error {
	failed := last.ending.outcome == Fail || last.ending.inSetUp
	if f.Streams {
		f.stale = failed && f.canReset()
		return nil // each case starts by taking new packets
	}
	if len(last.qps) == 0 {
		return nil
	}
	q := last.qps[0]
	f.stale = f.stale || len(q.posted) > 0
	midMessage := q.inStep() && q.leavesOpen[q.settled]
	harmless := !failed && !q.destructive && !q.failed && q.inStep() && !midMessage
	switch {
	case failed && f.canReset():
		return r.errand(ctx, f.restart)
	case f.stale || !f.responds():
		return nil
	case !harmless && f.canReset():
		return r.errand(ctx, f.restart)
	case midMessage:
		return fmt.Errorf("the case left %v in the middle of a message, where it must refuse any other: restart it, and then finish the message in the case, or give the tester a way to reset it", r)
	}
	check := r.play(ctx, func(t *T) {
		if from := q.settled.Add(1); q.nextRequest.Sub(from) <= maxCatchUp {
			f.catchUp(t, from, q.nextRequest)
		} else {
			f.next = from
			f.findPSN(t)
		}
		f.checkProgress(t)
	})
	if check.ending.outcome != Fail {
		return check.ending.err
	}
	if harmless && last.ending.outcome != Skip {
		last.blame(check)
	}
	if f.canReset() {
		return r.errand(ctx, f.restart)
	}
	return fmt.Errorf("%v no longer answers as it should (expected %s, but got %s): restart it, and then give the tester a way to reset it, or leave out the operations that it lacks",
		r, check.ending.expected, check.ending.actual)
}

// restart resets the QP if it can, and checks that it works.
func (f *fixed) restart(t *T) {
	if f.responds() {
		f.reset(t, f.plainSettings())
		f.findPSN(t)
		f.checkProgress(t)
		return
	}
	f.stale = f.canReset()
	if f.Streams {
		openFlow(t).close()
	} else {
		f.checkSends(t)
	}
}

// reset gives the QP its settings, if there is a way to, and forgets what it sent before.
func (f *fixed) reset(t *T, s Settings) {
	var err error
	f.stale = f.canReset() // until it has worked
	if f.Setup != nil {
		err = f.Setup(t.ctx, s)
	} else if f.Reset != nil {
		err = f.Reset(t.ctx)
	}
	if errors.Is(err, errors.ErrUnsupported) && len(s.Needs) > 0 {
		t.Skip("the device cannot be given this case's " + join(s.Needs))
	} else if err != nil {
		t.stop(fmt.Errorf("resetting the device: %w", err))
	}
	f.next, f.stale, f.fresh, f.flow = s.PSN, false, f.canReset(), nil
	t.pause(t.quiet())
	t.inbox, t.cnps = f.newStream(t.inbox), nil
}

// newStream returns those of the packets that a streaming device has sent since its reset.
func (f *fixed) newStream(arrived []*frame) []*frame {
	for i, got := range slices.Backward(arrived) {
		if f.Streams && got.PSN == f.SendPSN {
			return arrived[i:]
		}
	}
	return nil
}

// borrow returns the QP for the tester's own errands.
func (f *fixed) borrow(t *T) *QP {
	q := &QP{t: t, setup: setup{attr: qp.Attr{PathMTU: f.MTU}}}
	f.attach(q, f.SendPSN)
	return q
}

// mark returns bytes that the region does not hold yet.
func (f *fixed) mark() []byte { return binary.BigEndian.AppendUint64(nil, ^uint64(f.next)) }

// probe returns a small WRITE.
func (f *fixed) probe(t *T, psn packet.PSN) *packet.Packet {
	q := f.borrow(t)
	q.nextRequest = psn
	return q.Request(Write(4)).first()
}

// maxCatchUp is more PSNs than a case leaves unanswered, unless it has jumped ahead.
const maxCatchUp = 64

// catchUp sends a WRITE for each PSN that the device may be waiting for, so that
// it ends up in a known place wherever a case left it.
func (f *fixed) catchUp(t *T, from, to packet.PSN) {
	if from.Sub(to) > 0 { // a script went on with PSNs of its own
		to = from
	}
	for psn := from; psn != to; psn = psn.Add(1) {
		t.send(nil, f.probe(t, psn).Append(nil))
	}
	if t.knock(f.probe(t, to), acknowledges(to)) == nil {
		t.Fail(fmt.Sprintf("an ACK of a WRITE with PSN %d", to), "none within "+t.patience().String())
	}
	f.next = to.Add(1)
}

func acknowledges(psn packet.PSN) func(*frame) bool {
	return func(f *frame) bool { return f.isAck() && f.PSN == psn }
}

// checkProgress asks for more than an ACK, which a stuck device may still send: a
// whole packet must be taken, and be there to READ if that worked at the start.
func (f *fixed) checkProgress(t *T) {
	q := f.borrow(t)
	data := t.pattern(min(f.MTU, q.region.Length))
	copy(data, f.mark())
	q.store(0, data)
	if f.readsBack {
		t.equalBytes("what was just written", f.mark(), q.ask(q.requestAt(Read(wordLen), 0)).Payload)
	}
	f.next = q.nextRequest
}

// checkSends is checkProgress for a device with no responder.
func (f *fixed) checkSends(t *T) {
	q := t.Connect(packet.RC)
	f.stale = true
	for _, w := range []Work{Write(wordLen), Send(wordLen)} {
		err := f.Post(t.ctx, Posting{Work: w, VA: testerAddr, RKey: testerKey})
		if errors.Is(err, errors.ErrUnsupported) {
			continue
		} else if err != nil {
			t.stop(fmt.Errorf("posting work: %w", err))
		}
		t.prompt = prompt{at: t.now(), posted: true}
		got := t.take(t.patience(), func(got *frame) bool { return got.Opcode.IsRequest() })
		if got == nil {
			t.stop(fmt.Errorf("%v sends nothing when it is given a %v: check that it sends to %v, and that UDP port %d is open", t.tester, w.Op, t.route.Src, packet.Port))
		}
		t.timeAnswer(got)
		q.Respond(got.PSN, packet.Ack)
		if got.PSN != f.SendPSN || got.DestQP != f.TesterQPN {
			t.stop(fmt.Errorf("%v starts with PSN %d to QP %v, not PSN %d to QP %v: check --local-psn and --local-qpn", t.tester, got.PSN, got.DestQP, f.SendPSN, f.TesterQPN))
		}
		return
	}
}

// findPSN finds the PSN that the device expects. That has moved on from the
// configured one if the device has been tested before.
func (f *fixed) findPSN(t *T) {
	got := t.knock(f.probe(t, f.next), func(got *frame) bool { return got.Opcode == packet.RCAck })
	if got == nil {
		t.stop(fmt.Errorf("%v does not acknowledge a WRITE to QP %v with PSN %d and P_Key %#x: check these, that the device sends to QP %v at %v, and that UDP port %d is open both ways",
			t.tester, f.QPN, f.next, uint16(f.PKey), f.TesterQPN, t.route.Src, packet.Port))
	}
	if got.isAck() && !f.canReset() {
		// That may have been the ACK of a duplicate. Only the NAK for a gap is exact.
		const farAhead = 1 << 22
		got = cmp.Or(t.knock(f.probe(t, got.PSN.Add(farAhead)), newerThan(got.PSN)), got)
	}
	switch {
	case got.isAck():
		f.next = got.PSN.Add(1)
	case got.AETH.Syndrome == packet.NAKSequence:
		f.catchUp(t, got.PSN, got.PSN)
	default:
		t.stop(fmt.Errorf("%v answers a WRITE to its region with %v: check the key, address and length, and restart the device", t.tester, got.describe()))
	}
}
