package fixed

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/packet"
)

// Open resets the device if it can, and checks that it works.
func (f *fixed) Open(ctx context.Context, r *tester.Tester) error {
	if err := r.MustPlay(ctx, f.restart); err != nil || !f.Has(packet.OpRead) {
		return err
	}
	from := f.next
	survey := r.Play(ctx, func(t *tester.T) {
		q := f.borrow(t)
		store(q, 0, f.mark())
		got := q.Ask(q.RequestAt(tester.Read(tester.WordLen), 0))
		f.readsBack = slices.Equal(got.Payload, f.mark())
		f.answersReads = true
		f.next = q.NextRequest
	})
	switch {
	case survey.Ending.Outcome != tester.Fail:
		return survey.Ending.Err
	case f.CanReset():
		return r.MustPlay(ctx, f.restart)
	}
	return r.MustPlay(ctx, func(t *tester.T) { f.catchUp(t, f.borrow(t), from, from.Add(2)) })
}

// Recover gets the QP ready for the case after last, and fails last if it broke the device.
func (f *fixed) Recover(ctx context.Context, r *tester.Tester, last *tester.T) error {
	failed := last.Ending.Outcome == tester.Fail || last.Ending.InSetUp
	if f.Streams {
		f.stale = failed && f.CanReset()
		return nil // each case starts by taking new packets
	}
	if len(last.QPs) == 0 {
		return nil
	}
	q := last.QPs[0]
	f.stale = f.stale || len(q.Posted) > 0
	midMessage := q.MidMessage()
	harmless := !failed && !q.Destructive && !q.Failed && q.InStep() && !midMessage
	switch {
	case failed && f.CanReset():
		return r.MustPlay(ctx, f.restart)
	case f.stale || !f.Responds():
		return nil
	case !harmless && f.CanReset():
		return r.MustPlay(ctx, f.restart)
	case midMessage:
		return fmt.Errorf("the case left %v in the middle of a message, where it must refuse any other: restart it, and then finish the message in the case, or give the tester a way to reset it", r)
	}
	check := r.Play(ctx, func(t *tester.T) {
		if from := q.Settled.Add(1); q.NextRequest.Sub(from) <= maxCatchUp {
			f.catchUp(t, q, from, q.NextRequest)
		} else {
			f.next = from
			f.findPSN(t)
		}
		f.checkProgress(t)
	})
	if check.Ending.Outcome != tester.Fail {
		return check.Ending.Err
	}
	if harmless && last.Ending.Outcome != tester.Skip {
		last.Blame(check)
	}
	if f.CanReset() {
		return r.MustPlay(ctx, f.restart)
	}
	return fmt.Errorf("%v no longer answers as it should (expected %s, but got %s): restart it, and then give the tester a way to reset it, or leave out the operations that it lacks",
		r, check.Ending.Expected, check.Ending.Actual)
}

// restart resets the QP if it can, and checks that it works.
func (f *fixed) restart(t *tester.T) {
	if f.Responds() {
		f.reset(t, f.plainSettings())
		f.findPSN(t)
		f.checkProgress(t)
		return
	}
	f.stale = f.CanReset()
	if f.Streams {
		tester.OpenFlow(t).Close()
	} else {
		f.checkSends(t)
	}
}

// reset gives the QP its settings, if there is a way to, and forgets what it sent before.
func (f *fixed) reset(t *tester.T, s tester.Settings) {
	var err error
	f.stale = f.CanReset() // until it has worked
	if f.Setup != nil {
		err = f.Setup(t.Context, s)
	} else if f.Reset != nil {
		err = f.Reset(t.Context)
	}
	if errors.Is(err, errors.ErrUnsupported) && len(s.Needs) > 0 {
		t.Skip("the device cannot be given this case's " + join(s.Needs))
	} else if err != nil {
		t.Stop(fmt.Errorf("resetting the device: %w", err))
	}
	f.next = s.PSN
	f.stale = false
	f.fresh = f.CanReset()
	t.Pause(t.Quiet())
	t.ForgetArrivals()
}

// borrow returns the QP for the tester's own checks.
func (f *fixed) borrow(t *tester.T) *tester.QP {
	q := &tester.QP{T: t}
	q.Attr.PathMTU = f.MTU
	f.attach(q, f.SendPSN)
	return q
}

// mark returns bytes that the region does not hold yet.
func (f *fixed) mark() []byte { return binary.BigEndian.AppendUint64(nil, ^uint64(f.next)) }

// probe returns a small WRITE.
func (f *fixed) probe(t *tester.T, psn packet.PSN) *packet.Packet {
	q := f.borrow(t)
	q.NextRequest = psn
	return q.Request(tester.Write(4)).First()
}

// maxCatchUp is more PSNs than a case leaves unanswered, unless it has jumped ahead.
const maxCatchUp = 64

// catchUp sends a WRITE for each PSN that the device may be waiting for, so that
// it ends up in a known place wherever a case left it. A message of q's that it may have begun gets its own segments.
func (f *fixed) catchUp(t *tester.T, q *tester.QP, from, to packet.PSN) {
	if from.Sub(to) > 0 { // a script went on with PSNs of its own
		to = from
	}
	for psn := from; psn != to; psn = psn.Add(1) {
		t.Transmit(nil, cmp.Or(q.Segment(psn), f.probe(t, psn)).Append(nil))
	}
	if t.SendUntil(f.probe(t, to), acknowledges(to)) == nil {
		t.Fail(fmt.Sprintf("an ACK of a WRITE with PSN %d", to), "none within "+t.Patience().String())
	}
	f.next = to.Add(1)
}

func acknowledges(psn packet.PSN) func(*tester.Frame) bool {
	return func(f *tester.Frame) bool { return f.IsAck() && f.PSN == psn }
}

// checkProgress asks for more than an ACK, which a stuck device may still send: a
// whole packet must be taken, and be there to READ if that worked at the start.
func (f *fixed) checkProgress(t *tester.T) {
	q := f.borrow(t)
	data := t.Pattern(min(f.MTU, q.Region.Length))
	copy(data, f.mark())
	store(q, 0, data)
	if f.readsBack {
		t.EqualBytes("what was just written", f.mark(), q.Ask(q.RequestAt(tester.Read(tester.WordLen), 0)).Payload)
	}
	f.next = q.NextRequest
}

// checkSends is checkProgress for a device with no responder.
func (f *fixed) checkSends(t *tester.T) {
	q := t.Connect(packet.RC)
	f.stale = true
	for _, w := range []tester.Work{tester.Write(tester.WordLen), tester.Send(tester.WordLen)} {
		if !t.TryPost(tester.Posting{Work: w, VA: tester.TesterAddr, RKey: tester.TesterKey}) {
			continue
		}
		got := t.Take(t.Patience(), func(got *tester.Frame) bool { return got.Opcode.IsRequest() })
		if got == nil {
			t.Stop(fmt.Errorf("%v sends nothing when it is given a %v: check that it sends to %v, and that UDP port %d is open", t.Tester, w.Op, t.Route.Src, packet.Port))
		}
		t.TimeAnswer(got)
		q.Respond(got.PSN, packet.Ack)
		if got.PSN != f.SendPSN || got.DestQP != f.TesterQPN {
			t.Stop(fmt.Errorf("%v starts with PSN %d to QP %v, not PSN %d to QP %v: check --local-psn and --local-qpn", t.Tester, got.PSN, got.DestQP, f.SendPSN, f.TesterQPN))
		}
		return
	}
}

// findPSN finds the PSN that the device expects. That has moved on from the
// configured one if the device has been tested before.
func (f *fixed) findPSN(t *tester.T) {
	got := t.SendUntil(f.probe(t, f.next), func(got *tester.Frame) bool { return got.Opcode == packet.RCAck })
	if got == nil {
		t.Stop(fmt.Errorf("%v does not acknowledge a WRITE to QP %v with PSN %d and P_Key %#x: check these, that the device sends to QP %v at %v, and that UDP port %d is open both ways",
			t.Tester, f.QPN, f.next, uint16(f.PKey), f.TesterQPN, t.Route.Src, packet.Port))
	}
	if got.IsAck() && !f.CanReset() {
		// That may have been the ACK of a duplicate. Only the NAK for a gap is exact.
		const farAhead = 1 << 22
		got = cmp.Or(t.SendUntil(f.probe(t, got.PSN.Add(farAhead)), tester.NewerThan(got.PSN)), got)
	}
	switch {
	case got.IsAck():
		f.next = got.PSN.Add(1)
	case got.AETH.Syndrome == packet.NAKSequence:
		f.catchUp(t, f.borrow(t), got.PSN, got.PSN)
	default:
		t.Stop(fmt.Errorf("%v answers a WRITE to its region with %v: check the key, address and length, and restart the device", t.Tester, got.Describe()))
	}
}
