package analyze

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/packet"
)

func (a *analysis) report() *Report {
	a.flows.pairLeftovers()
	a.release(0)
	r := &Report{
		Frames: a.frames, Copies: a.copies.count, Duration: a.now, Pauses: a.pauses,
		Connections: []Connection{}, CMEvents: []CMEvent{}, Findings: []Finding{},
	}
	listed := map[*flow]bool{}
	for _, f := range append(a.flows.all, &a.flows.stray) {
		if !a.wants(f) {
			continue
		}
		a.conclude(f)
		r.add(f)
		listed[f] = true
	}
	for _, f := range a.flows.all {
		if listed[f] && !f.management {
			r.Connections = append(r.Connections, f.connection())
			delete(listed, f.peer)
		}
	}
	for _, event := range a.cmEvents {
		if a.wants(event.flow) {
			r.CMEvents = append(r.CMEvents, event.CMEvent)
		}
	}
	for _, finding := range a.findings.listed {
		if a.wants(finding.flow) {
			r.Findings = append(r.Findings, finding.Finding)
		}
	}
	r.Findings = append(r.Findings, a.aboutTheCapture()...)
	slices.SortStableFunc(r.Findings, func(x, y Finding) int { return cmp.Compare(x.Frame, y.Frame) })
	return r
}

func (r *Report) add(f *flow) {
	r.Packets += f.packets
	r.ICRCBad += f.icrcBad
	r.ICRCUnchecked += f.icrcUnchecked
	r.SequenceNAKs += f.sequenceNAKs
	r.RNRNAKs += f.rnrNAKs
	r.Retransmits += f.requests.retransmits
	r.ECNMarks += f.ecnMarks
	r.CNPs += f.cnps
	r.Violations += f.violations
	r.Omitted += f.omitted
}

// conclude makes the findings that need the whole of a flow.
func (a *analysis) conclude(f *flow) {
	s, e := &f.requests, &f.requests.episode
	warn := func(frame int, format string, args ...any) { a.find(Warning, f, frame, topicSummary, format, args...) }
	for _, g := range s.gaps {
		a.closeGap(f, g)
	}
	stuck := e.repeats >= 1 && s.progress.frame < e.start.frame
	probedInVain := e.cause == CauseProbe && (s.lastResponse.frame < e.start.frame || s.lastAnswered.Sub(e.from) < 0)
	switch {
	case f.management:
		if f.asked > 2 && f.asked == f.packets {
			warn(f.last.frame, "%v asked %v to connect %d times, and the capture has no answer", f.src, f.dst, f.packets)
		}
	case f.said[topicFirstPSN] > 0:
	case s.stray.happened() && !s.answered && !s.onlyProbesAnswered() && (stuck || s.distance(s.stray.psn) > nearPSNs && !s.stray.syndrome.IsAck()):
		expected := s.stray.psn
		if s.stray.syndrome.IsAck() {
			expected = expected.Add(1)
		}
		warn(s.stray.frame, "wrong first PSN: %v starts at %d, but %v expects %d; one end's sq_psn must be the other's rq_psn", f.src, s.oldest, f.dst, expected)
	case stuck && e.inVain >= 2 && e.cause != CauseRNR && (e.cause == CauseTimeout || probedInVain || !s.answered):
		warn(e.start.frame, "%v: PSN %d was sent %d times and the capture ends without an answer; %s", f, e.from, e.repeats+2, f.explainSilence())
	}
	const noticeable = 100 * time.Millisecond
	if s.rnrWait >= noticeable {
		warn(f.last.frame, "%v lost %v waiting for receive buffers; post receives sooner, or lower min_rnr_timer at %v (code 0 is the longest, 655 ms)",
			f, ladder.Round(s.rnrWait), f.dst)
	}
	if peer := f.peer; peer != nil && peer.packets > 0 && f.ecnMarks > 0 && peer.cnps == 0 {
		a.find(Info, f, f.last.frame, topicSummary, "%v: switches marked congestion on %d packets and the capture has no CNP in reply, so nothing slows the sender", f, f.ecnMarks)
	}
}

func (f *flow) explainSilence() string {
	const ethernetMTU = 1500
	if f.largest > ethernetMTU {
		return fmt.Sprintf("its packets carry %d bytes, so check that every link has jumbo frames, or lower the path MTU to 1024", f.largest)
	}
	if f.requests.onlyProbesAnswered() {
		return "the responder acknowledges probes, so suspect a path MTU that is too large for the links on the way back"
	}
	return "check that the responder is at least in RTR, with this QPN, the sender's GID and the same P_Key, and that UDP port 4791 is open"
}

// aboutTheCapture makes the findings that belong to no flow.
func (a *analysis) aboutTheCapture() []Finding {
	notes := a.captureNotes
	for _, other := range []struct {
		kind     capture.Kind
		severity Severity
		format   string
	}{
		{capture.Fragment, Warning, "%d datagrams to port 4791 were fragmented by IP, which RoCEv2 forbids; lower the path MTU or raise the link's"},
		{capture.IPOptions, Warning, "%d datagrams to port 4791 have IPv4 options, which RoCEv2 forbids, and were left out"},
		{capture.RoCEv1, Info, "%d frames are RoCEv1 and were left out"},
		{capture.InfiniBand, Info, "%d frames are native InfiniBand and were left out"},
		{capture.UnknownLink, Info, "%d frames have an unknown link type and were left out"},
	} {
		if seen := a.kinds[other.kind]; seen.count > 0 {
			notes = append(notes, Finding{other.severity, seen.first, fmt.Sprintf(other.format, seen.count)})
		}
	}
	if a.flows.fullAt != 0 {
		notes = append(notes, Finding{Warning, a.flows.fullAt, fmt.Sprintf(
			"the capture has more than %d QPs and CM exchanges, the limit; for the rest only ICRCs were checked, so filter by address", maxFlows)})
	}
	return notes
}

func (f *flow) connection() Connection {
	c := Connection{Transport: f.transport.String(), Pairing: cmp.Or(f.pairing, Unpaired)}
	peer := f.peer
	if peer == nil {
		peer = &flow{flowKey: flowKey{hosts: f.reversed(), qp: f.sourceQP}}
	}
	if f.packets == f.cnps && f.pairing != PairedByCM {
		c.Transport = packet.CongestionNotification.String()
	}
	c.Ends = [2]End{f.end(peer.qp), peer.end(f.qp)}
	return c
}

func (f *flow) end(qp packet.QPN) End {
	s := &f.requests
	end := End{
		Addr: f.src, QPN: qp, Packets: f.packets, MTU: cmp.Or(f.mtu, f.agreed.mtu), DSCP: []int{},
		Operations: map[string]int{}, Bytes: s.bytes, AckDelay: s.ackDelay, Retransmits: s.retransmits, Causes: s.causes,
		RNRWait: s.rnrWait, TimeoutWait: s.timeoutWait, Missing: s.missed,
		SequenceNAKs: f.sequenceNAKs, RNRNAKs: f.rnrNAKs, FatalNAKs: f.fatalNAKs, ECNMarks: f.ecnMarks, CNPs: f.cnps,
	}
	end.AckDelay.Mean = s.meanAckDelay()
	if end.Causes == nil {
		end.Causes = map[Cause]int{}
	}
	if busy := s.lastAt - s.firstAt; busy > 0 {
		end.BitsPerSecond = float64(s.bytes) * 8 / busy.Seconds()
	}
	for op, count := range s.operations {
		if count > 0 {
			end.Operations[packet.Operation(op).String()] = count
		}
	}
	for dscp := range 64 {
		if f.dscps>>dscp&1 != 0 {
			end.DSCP = append(end.DSCP, dscp)
		}
	}
	return end
}
