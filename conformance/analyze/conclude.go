package analyze

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/packet"
)

func (a *analysis) report() *Report {
	a.flows.pairLeftovers()
	r := &Report{
		Frames: a.frames, Copies: a.copies.count, Duration: a.now, Pauses: a.pauses, PauseSources: a.pauseSources(),
		Filter:      Filter{append([]netip.Addr{}, a.options.Addrs...), append([]packet.QPN{}, a.options.QPNs...)},
		Connections: []Connection{}, CMEvents: []CMEvent{}, Findings: []Finding{},
	}
	wanted := slices.DeleteFunc(append(slices.Clone(a.flows.all), &a.flows.other), func(f *flow) bool { return !a.wants(f) })
	for _, f := range wanted {
		a.endEpisode(f)
	}
	for len(a.held) > 0 {
		a.release()
	}
	for _, f := range wanted {
		a.conclude(f)
	}
	a.reportUncaptured(wanted)
	r.SlowHosts = a.slowHosts(wanted)
	r.Timeline = a.timeline.until(a.now)

	a.findings.listed = slices.DeleteFunc(a.findings.listed, func(f *flowFinding) bool { return !a.wants(f.flow) })
	a.findings.keepWorst()
	r.addConnections(wanted)
	for _, event := range a.cmEvents {
		if a.wants(event.flow) {
			r.CMEvents = append(r.CMEvents, event.CMEvent)
		}
	}
	for _, finding := range a.findings.listed {
		finding.Connection = r.connectionOfFlow(finding.flow.number)
		r.Findings = append(r.Findings, finding.Finding)
	}
	a.concludeCapture(r.PauseSources)
	for _, note := range a.captureNotes {
		r.Findings = append(r.Findings, note)
		if note.Severity == Warning {
			r.Warnings++
		}
	}
	slices.SortStableFunc(r.Findings, func(x, y Finding) int { return cmp.Compare(x.Frame, y.Frame) })
	return r
}

func (r *Report) addConnections(flows []*flow) {
	r.connectionOf = map[int]int{}
	for _, f := range flows {
		r.add(f)
		if _, listed := r.connectionOf[f.number]; listed || f.management || f.number == 0 {
			continue
		}
		for _, part := range []*flow{f, f.peer, f.setUp} {
			if part != nil {
				r.connectionOf[part.number] = len(r.Connections)
			}
		}
		r.Connections = append(r.Connections, f.connection())
	}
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
	r.Warnings += f.warnings
	r.TimeLost += f.requests.lost
	r.Omitted += f.omitted
}

// conclude makes the findings that need the whole of a flow.
func (a *analysis) conclude(f *flow) {
	s := &f.requests
	e := cmp.Or(s.lastEpisode, new(episode))
	cause := e.explanation().cause
	warn := func(at moment, lost time.Duration, format string, args ...any) {
		a.record(draft{Warning, f, at, topicSummary, 0, lost}, format, args...)
	}
	for _, g := range s.gaps {
		a.closeGap(f, g)
	}
	a.concludeEnvelopes(f)
	if f.unplotted != (Activity{}) {
		a.plot(f, f.last, Activity{})
	}
	silence := longWait + s.reactionTime()
	stuck := e.repeats >= 1 && s.progress.frame < e.start.frame
	unanswered := cause == CauseTimeout || !s.answered || s.lastResponse.frame < e.start.frame || s.lastAnswered.Sub(e.from) < 0
	switch {
	case f.management:
		if f.asked > 2 && f.asked == f.packets {
			warn(f.last, 0, "%v asked %v to connect %d times, and the capture has no answer", f.src, f.dst, f.packets)
		}
	case f.said[topicFirstPSN] > 0:
	case s.unmatched.happened() && !s.answered && !s.onlyProbesAnswered() && (stuck || s.distance(s.unmatched.psn) > nearPSNs && !s.unmatched.syndrome.IsAck()):
		expected := s.unmatched.psn
		if s.unmatched.syndrome.IsAck() {
			expected = expected.Add(1)
		}
		warn(s.unmatched.moment, 0, "wrong first PSN: %v starts at %d, but %v expects %d; one end's sq_psn must be the other's rq_psn", f.src, s.oldest, f.dst, expected)
	case stuck && e.inVain >= 2 && cause != CauseRNR && unanswered:
		warn(e.start, 0, "%v: PSN %d was sent %d times and the capture ends without an answer; %s", f, e.from, e.repeats+2, a.explainSilence(f))
	case s.answered && !s.refused && s.awaitsAnswer() && a.now-s.lastResponse.time > silence && a.now-s.outstanding[0].time > silence:
		a.find(Info, f, s.lastRequest, topicGap, "%v: PSN %d has no answer in the last %v of the capture; it or its answer was lost, or the capture missed that",
			f, s.acked, ladder.Round(a.now-max(s.lastResponse.time, s.outstanding[0].time)))
	}
	const noticeable = 100 * time.Millisecond
	if s.rnrWait >= noticeable {
		warn(f.last, s.rnrWait, "%v lost %v waiting for receive buffers; post receives sooner, or lower min_rnr_timer at %v (code 0 is the longest, 655 ms)",
			f, ladder.Round(s.rnrWait), f.dst)
	}
	if peer := f.peer; peer != nil && peer.packets > 0 && f.ecnMarks > 0 && peer.cnps == 0 {
		a.find(Info, f, f.last, topicSummary, "%v: switches marked congestion on %s and the capture has no CNP in reply, so nothing slows the sender",
			f, spelling.Count(f.ecnMarks, "packet"))
	}
}

// awaitsAnswer reports whether a whole request is not yet acknowledged.
func (s *stream) awaitsAnswer() bool {
	return !s.answerCut && slices.ContainsFunc(s.outstanding, func(r sent) bool { return r.opcode.EndsMessage() && !s.acknowledges(r.psn) })
}

func (a *analysis) explainSilence(f *flow) string {
	const ethernetMTU = 1500
	if a.misdirects(f.dst, f.src) {
		return "the answers go to the wrong UDP port"
	}
	if s := &f.requests; s.progress.happened() && f.largest == s.largestAnswered {
		return fmt.Sprintf("the last progress was in frame %d, so the path or the responder failed after that, or the packet is dropped for a fault of its own", s.progress.frame)
	}
	if f.largest > ethernetMTU {
		return fmt.Sprintf("its packets carry %d bytes, so check that every link has jumbo frames, or lower the path MTU to 1024", f.largest)
	}
	if f.requests.onlyProbesAnswered() {
		return "the responder acknowledges probes, so suspect a path MTU that is too large for the links on the way back"
	}
	return "check that the responder is at least in RTR, with this QPN, the sender's GID and the same P_Key, and that UDP port 4791 is open"
}

// aboutCapture makes a finding that belongs to no flow.
func (a *analysis) aboutCapture(severity Severity, at moment, format string, args ...any) {
	a.captureNotes = append(a.captureNotes, Finding{Severity: severity, Connection: -1, Frame: at.frame, Time: at.time, Message: fmt.Sprintf(format, args...)})
}

func (a *analysis) concludeCapture(pauseSources []PauseSource) {
	for _, other := range []struct {
		kind     capture.Kind
		severity Severity
		format   string
	}{
		{capture.Cut, Warning, "the snaplen is too short, and cuts off %s before the end of a BTH; capture with -s 128 or more, or with -s 0 to check ICRCs"},
		{capture.Fragment, Warning, "the analysis left out %s to port 4791 that IP had fragmented, which RoCEv2 forbids; lower the path MTU or raise the link's"},
		{capture.IPOptions, Warning, "the analysis left out %s to port 4791 with IPv4 options, which RoCEv2 forbids"},
		{capture.RoCEv1, Info, "the analysis left out %s of RoCEv1"},
		{capture.InfiniBand, Info, "the analysis left out %s of native InfiniBand"},
		{capture.UnknownLink, Info, "the analysis left out %s of an unknown link type"},
	} {
		if seen := a.kinds[other.kind]; seen.count > 0 {
			a.aboutCapture(other.severity, seen.first, other.format, spelling.Count(seen.count, "frame"))
		}
	}
	if a.flows.fullAt.happened() {
		a.aboutCapture(Warning, a.flows.fullAt,
			"the capture has more than %d QPs and CM exchanges, the limit; for the rest only ICRCs were checked, so filter by address", maxFlows)
	}
	a.reportMisdirected()
	const named = 8
	for _, source := range pauseSources[:min(named, len(pauseSources))] {
		a.aboutCapture(Info, moment{source.Frame, source.First}, "%s sent %s over %v, so its buffers were full",
			source.Name(), spelling.Count(source.Frames, "pause frame"), ladder.Round(source.Last-source.First))
	}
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
	c.TimeLost = f.requests.lost + peer.requests.lost
	return c
}

func (f *flow) end(qp packet.QPN) End {
	s := &f.requests
	end := End{
		Addr: f.src, QPN: qp, Packets: f.packets, MTU: cmp.Or(f.mtu, f.agreed.mtu), DSCP: []int{},
		Operations: map[string]int{}, Bytes: s.bytes, Retransmits: s.retransmits, Causes: s.causes,
		RNRWait: s.rnrWait, TimeoutWait: s.timeoutWait, TimeLost: s.lost, Missing: s.missed,
		AckDelay:     Delay{s.ackDelay.samples, s.ackDelay.least, s.ackDelay.mean(), s.ackDelay.most},
		SequenceNAKs: f.sequenceNAKs, RNRNAKs: f.rnrNAKs, FatalNAKs: f.fatalNAKs, ECNMarks: f.ecnMarks, CNPs: f.cnps,
	}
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
