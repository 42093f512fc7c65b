// Package fixed lends one QP that has no host software to case after case.
package fixed

import (
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
)

// fixed is a FixedQP in use. All cases share it, so it is kept in step between them:
//  1. open finds its PSN, and whether READs can show its memory.
//  2. lend gives it to a case, after a reset if that needs one.
//  3. recover checks that the case left it working, or has it reset.
type fixed struct {
	*tester.FixedQP
	next      packet.PSN // what it expects now
	stale     bool       // it must be reset before it is used again
	fresh     bool       // no case has used it since it was reset
	untouched bool       // the tester could not fill its region for this case

	// What a READ of a WRITE's bytes showed at the start.
	answersReads, readsBack bool
}

// New returns the driver of a fixed QP.
func New(described *tester.FixedQP) tester.Driver { return &fixed{FixedQP: described} }

// Lend gives the QP to a case, if it can be given what that asks for.
func (f *fixed) Lend(q *tester.QP, plain tester.Setup) {
	t := q.T
	settings, possible := f.settings(q.Setup, plain)
	special := len(settings.Needs) > 0 && !f.Streams
	switch {
	case f.Streams && !t.Streaming:
		t.Skip("the device sends by itself")
	case !possible || len(t.QPs) > 0:
		t.Skip("needs an agent to set up the QP")
	case special && f.Setup == nil:
		t.Skip("needs an agent or --setup, for the QP's " + join(settings.Needs))
	case q.MTU() > t.MaxPayload:
		t.Skip(fmt.Sprintf("the path carries payloads of at most %d bytes", t.MaxPayload))
	case q.Destructive && !f.CanReset():
		t.Skip("would leave the QP unusable, and there is no way to reset it")
	}
	if !special {
		settings = f.plainSettings()
	}
	t.OwnSettings = special
	t.Unrecorded(func() { t.Preliminary(func() { f.prepare(q, settings) }) })
}

// prepare gives the QP its settings and the region known contents.
func (f *fixed) prepare(q *tester.QP, s tester.Settings) {
	t, first := q.T, s.PSN
	// Some settings leave no way to write to the device before the case does.
	f.untouched = !f.Responds() || slices.Contains(s.Needs, tester.NeedUnused) || s.QPForbids != 0 || s.RegionForbids != 0
	fills := 0
	if f.Has(packet.OpRead) && !f.untouched {
		fills = packet.Count(uint32(f.region(q.MTU()).Length), q.MTU())
	}
	if slices.Contains(s.Needs, tester.NeedPSN) && !f.untouched {
		s.PSN = first.Add(-1 - fills) // findPSN takes one
	}
	if f.stale || len(s.Needs) > 0 || f.ResetEach && !f.fresh {
		f.reset(t, s)
		if !f.untouched {
			f.findPSN(t)
		}
	}
	t.WasReset = f.fresh
	f.fresh = false
	f.stale = len(s.Needs) > 0
	f.attach(q, s.SendPSN)
	t.QPs = append(t.QPs, q)
	for i := range fills {
		offset := i * q.MTU()
		store(q, offset, q.Region.Initial[offset:min(offset+q.MTU(), q.Region.Length)])
	}
	if slices.Contains(s.Needs, tester.NeedPSN) {
		tester.Equal(t, "PSN that the device expects", first, q.NextRequest)
	}
}

// region is the end of the device's region, where an overrun can be tried.
func (f *fixed) region(mtu int) agent.MR {
	end := f.VA + uint64(f.Length)
	start := (end - uint64(min(f.Length, tester.RegionPackets*mtu)) + tester.WordLen - 1) / tester.WordLen * tester.WordLen
	return agent.MR{Addr: start, Length: int(end - start), RKey: f.RKey}
}

func (f *fixed) attach(q *tester.QP, sendPSN packet.PSN) {
	mr := agent.MR{Length: tester.RegionPackets * q.MTU()}
	if f.Responds() {
		mr = f.region(q.MTU())
	}
	q.Attach(mr, f.next, sendPSN)
}

func (f *fixed) Spoil() { f.stale = true }

// store WRITEs one packet, and asks no more of the answer than that it be its ACK.
func store(q *tester.QP, offset int, data []byte) {
	m := q.RequestAt(tester.Write(len(data)), offset)
	m.First().SetPayload(data)
	copy(q.Region.Model[offset:], data)
	q.Ask(m)
}

// ReadRegion READs the region, or says why it cannot.
func (f *fixed) ReadRegion(q *tester.QP, aside bool) (data []byte, whyNot string) {
	switch {
	case !f.Has(packet.OpRead):
		return nil, "the device has no READ"
	case !f.answersReads:
		return nil, "the device does not answer READs"
	case !f.readsBack && aside:
		return nil, "the device does not read back what was written"
	case q.Failed || f.untouched || !q.InStep():
		return nil, "the QP cannot take a READ now"
	}
	q.T.Unrecorded(func() {
		for offset := 0; offset < q.Region.Length; offset += q.MTU() {
			data = append(data, q.Ask(q.RequestAt(tester.Read(min(q.MTU(), q.Region.Length-offset)), offset)).Payload...)
		}
	})
	return data, ""
}
