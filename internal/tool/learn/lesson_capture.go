package learn

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/tool/report"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// captureFrames is how many packets of the lesson's run reach its capture.
const captureFrames = 24

var answerKnob = func() *knob {
	frames := make([]int, captureFrames+1)
	for i := range frames {
		frames[i] = i
	}
	return newKnob("answer", "Your answer", func(s *Settings) *int { return &s.Answer }, func(frame int) string {
		if frame == 0 {
			return "none yet"
		}
		return fmt.Sprint("frame ", frame)
	}, frames...)
}()

var captureLesson = &Lesson{
	Name: "capture", Title: "Reading an unknown capture", knobs: []*knob{answerKnob}, noState: true,
	faults: Faults{4: fault.Drop, 18: fault.Drop}, sealed: true,
	intro: []string{
		"A real network gives you no commentary: only a capture, and a complaint that something is slow. This one was taken at " +
			"a switch, so a packet that was lost before that point is simply absent. The client is on the left.",
		"Read it in three passes. First follow the PSNs of the requests, and find where they skip or step back. Then look just " +
			"before each step back for a NAK, which names the cause. Last read the times: a long silence with no NAK is a timer.",
	},
	terms: []ladder.Term{
		{Name: "capture, frame", Pattern: "captures?|frames?", Meaning: "A file of the packets that passed one point, as tcpdump or Wireshark saves it. Its packets are called frames, and numbered from 1."},
	},
	moral: "“gorxe analyze FILE” makes these three passes for you, on a capture of any size. Save these packets to try it, or to " +
		"open them in Wireshark.",
	challenge: challenge{
		task: "The client goes back three times, for three different reasons. Which is the first frame that it sends because its ACK " +
			"timer has expired? The right answer also brings up the analysis.",
		hint: "Two of the three follow a NAK.",
		met:  func(r *Run) bool { return r.settings.Answer == r.rightFrame },
	},
	script: func(s *stage) {
		s.ready(rxe.RC)
		s.receive(1)
		s.do(s.text(rxe.OpSend, "open"))
		s.do(s.request(rxe.OpWrite, 4000))
		s.post(s.client, s.text(rxe.OpSend, "commit"))
		s.wait(time.Millisecond / 2)
		s.receive(2)
		s.settle()
		s.do(s.request(rxe.OpWrite, 2500))
		s.do(s.request(rxe.OpRead, 100))
		s.check(s.run.becomeCapture())
	},
}

// becomeCapture replaces the ladder with what a capture of the run would show.
func (r *Run) becomeCapture() error {
	r.hidden = r.settings.Faults.numbers()
	r.rightFrame = r.frameAfter(trace.TimerExpired)
	var pcap bytes.Buffer
	if err := r.WritePcap(&pcap); err != nil {
		return err
	}
	solved := r.settings.Answer == r.rightFrame
	var packets []analyze.Packet
	result, err := analyze.Read(&pcap, analyze.Options{OnPacket: func(p analyze.Packet) { packets = append(packets, p) }})
	if err != nil {
		return err
	}
	page := report.NewPage(result)
	for _, p := range packets {
		if !solved {
			p = analyze.Packet{Frame: p.Frame, Time: p.Time, Envelope: p.Envelope, Bytes: p.Bytes, Length: p.Length}
		}
		page.Add(p)
	}
	r.ladder = page.Ladder()
	if solved {
		r.findings = append(r.findings, finding{title: "The analysis", text: "This is what “gorxe analyze” makes of it.", more: page.Summary()})
	}
	return nil
}

// frameAfter returns the number, in the capture, of the first packet that was sent after an event.
func (r *Run) frameAfter(kind trace.Kind) int {
	number := 0
	frame := 1
	for _, e := range r.events {
		if e.Kind == kind {
			break
		}
		if e.Kind != trace.PacketSent {
			continue
		}
		number++
		if !slices.Contains(r.hidden, number) {
			frame++
		}
	}
	return frame
}
