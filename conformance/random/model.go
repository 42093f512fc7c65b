package random

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/packet"
)

// The model is the protocol as the other end sees it. A responder:
//   - carries out each PSN once and in order, and answers in that order;
//   - may cover several SENDs and WRITEs with one ACK, but answers every READ and atomic;
//   - drops what follows a gap, and NAKs the missing PSN once;
//   - acknowledges a duplicate and stores none of it, replays an atomic, and reads memory anew for a READ.
//
// What the protocol leaves open is never asked: a READ that a later store may overtake,
// or a duplicate that has left the depth or has been resumed.
// The bytes are the tester's, which keeps a copy of the
// region. For a device that sends, the model is the tester's ServeLossy.

// A story is a sequence as lines of a case.
type story struct {
	sequence
	lines   []string
	covered []cell
	timed   bool      // it needs the device's timer
	done    []message // answered so far
}

// A message is a step with a name.
type message struct {
	step
	name               string
	packets, responses int
	resumed            bool // a device may then forget its start
}

// A part is one packet of a message.
type part struct {
	*message
	index int
}

// maxBurst is how many packets go back to back, so that no small buffer loses one.
const maxBurst = 20

func (s *story) say(format string, args ...any) {
	s.lines = append(s.lines, fmt.Sprintf(format, args...))
}

func (s *story) text() string { return "  " + strings.Join(s.lines, "\n  ") + "\n" }

func (s *story) cover(m *message, d Disturbance) {
	s.covered = append(s.covered, cell{s.role, m.op, classOf(m.length, s.mtu), d})
}

// write tells a sequence. timeout is the code for the device's timer, if that is needed.
func write(from sequence, timeout int) *story {
	s := &story{sequence: from}
	if s.role == asStreamer {
		s.stream()
		return s
	}
	bursts := s.bursts()
	for _, burst := range bursts {
		if s.role == asResponder {
			s.request(burst)
		} else {
			s.post(burst, len(bursts) == 1)
		}
	}
	if s.role == asResponder && s.memory {
		s.say("%s", strings.TrimSpace("memory "+names(s.done, "", operation.stores)))
	}
	if settings := s.settings(timeout); settings != "" {
		s.lines = slices.Insert(s.lines, 0, "connect"+settings)
	}
	return s
}

func (s *story) settings(timeout int) (text string) {
	if s.setsMTU {
		text += fmt.Sprint(" mtu=", s.mtu)
	}
	if s.depth > 1 {
		text += fmt.Sprint(" depth=", s.depth)
	}
	if s.wrapsIn > 0 {
		text += fmt.Sprintf(" psn=%#x", uint32(packet.PSN(0).Add(-s.wrapsIn)))
	}
	if s.timed {
		text += fmt.Sprintf(" timeout=%d retries=%d", timeout, retries)
	}
	if names(s.done, "", operation.isAtomic) == "" {
		return text
	}
	if s.bigEndian {
		return text + " big-endian"
	}
	return text + " little-endian"
}

// names lists the messages that are wanted, each with a suffix.
func names(messages []message, suffix string, wanted func(operation) bool) string {
	var list []string
	for _, m := range messages {
		if wanted(m.op) {
			list = append(list, m.name+suffix)
		}
	}
	return strings.Join(list, " ")
}

// bursts names the steps, and joins those that may go back to back.
func (s *story) bursts() (all [][]message) {
	for i, step := range s.steps {
		m := message{step: step, name: string(rune('a' + i)), packets: packet.Count(uint32(step.length), s.mtu), responses: 1}
		if step.op == opRead {
			m.packets, m.responses = m.responses, m.packets
		}
		if last := len(all) - 1; last >= 0 && step.joins && s.mayJoin(all[last], m) {
			all[last] = append(all[last], m)
		} else {
			all = append(all, []message{m})
		}
	}
	return all
}

func (s *story) mayJoin(burst []message, next message) bool {
	const outstanding = 3 // what any requester must manage
	if s.role == asRequester {
		return len(burst) < outstanding
	}
	packets, fetches := 0, 0
	for _, m := range append(slices.Clone(burst), next) {
		packets += max(m.packets, m.responses)
		if m.op.fetches() {
			fetches++
		}
	}
	overtakes := slices.ContainsFunc(burst, func(m message) bool {
		return m.op.fetches() && m.overlaps(next.step) && (m.op.stores() || next.op.stores())
	})
	return packets <= maxBurst && fetches <= s.depth && !overtakes
}

// declaration returns what follows request or post.
func (s *story) declaration(m message) string {
	text := m.name + " " + operations[m.op].word
	switch {
	case m.op == opFetchAdd:
		text += fmt.Sprintf(" add=%#x", m.operand)
	case m.op == opCompareSwap:
		text += fmt.Sprintf(" swap=%#x", m.operand)
		if m.matches && s.role == asResponder {
			text += " matching"
		}
	case m.op.hasImm():
		text += fmt.Sprintf(" %d imm=%#x", m.length, max(1, uint32(m.operand)))
	default:
		text += fmt.Sprint(" ", m.length)
	}
	if s.role == asResponder && !m.op.isSend() {
		text += fmt.Sprint(" at=", m.offset)
	}
	return text
}

// request sends a burst to a responder, with the first of its disturbances that is possible.
func (s *story) request(burst []message) {
	var parts []part
	for i, m := range burst {
		if m.op.takesReceive() && s.receives {
			s.say("post-receive %d", m.length)
		}
		s.say("request %s", s.declaration(m))
		for index := range m.packets {
			parts = append(parts, part{&burst[i], index})
		}
	}
	disturbed := -1
	for i := 0; i < len(burst) && disturbed < 0; i++ {
		if s.disturb(burst, i, parts) {
			disturbed = i
		}
	}
	if disturbed < 0 {
		s.exchange(parts, burst)
	}
	for i, m := range burst {
		if i != disturbed {
			s.cover(&m, undisturbed)
		}
		if m.op.takesReceive() && s.receives {
			s.say("received %s", m.name)
		}
	}
	s.done = append(s.done, burst...)
}

// disturb plays the burst with the disturbance of its ith message, or reports that it cannot.
func (s *story) disturb(burst []message, i int, parts []part) bool {
	m := &burst[i]
	index := m.packet % m.packets
	at := slices.Index(parts, part{m, index})
	switch {
	case m.disturbance == gap && at < len(parts)-1:
		s.say("inject %s", list(slices.Concat(parts[:at], parts[at+1:])))
		if earlier := names(burst[:i], ".answer", operation.fetches); earlier != "" {
			s.say("expect %s", earlier)
		}
		s.say("expect nak-sequence psn=%s", list(parts[at:at+1]))
		s.exchange(parts[at:], burst[i:])
	case m.disturbance == duplicate && !m.op.fetches():
		s.exchange(slices.Concat(parts[:at+1], parts[at-m.back%(index+1):]), burst)
	case m.disturbance == duplicate && s.mayReplay(m):
		s.exchange(parts, burst)
		s.say("repeat %s", m.name)
	case m.disturbance == resumed && m.responses > 1:
		s.exchange(parts, burst)
		m.resumed = true
		s.say("resume %s.answer[%d:]", m.name, 1+m.packet%(m.responses-1))
	case m.disturbance == lateDuplicate && i == 0 && len(s.repeatable(m)) > 0:
		if index > 0 {
			s.say("inject %s ackreq=1", list(parts[:at]))
			s.say("expect ack psn=%s", list(parts[at-1:at]))
		}
		earlier := s.repeatable(m)
		m = earlier[m.back%len(earlier)]
		s.say("repeat %s", m.name)
		s.exchange(parts[at:], burst)
		s.cover(m, lateDuplicate)
		return true
	default:
		return false
	}
	s.cover(m, m.disturbance)
	return true
}

// repeatable returns the messages whose duplicates have one right answer, even while next is under way.
// READs and atomics come first, since a device has the most to remember of them.
func (s *story) repeatable(next *message) (all []*message) {
	var others []*message
	later, fetches := []message{*next}, 0
	for i, m := range slices.Backward(s.done) {
		overwritten := m.op == opRead && slices.ContainsFunc(later, func(l message) bool { return l.op.stores() && l.overlaps(m.step) })
		if !m.op.fetches() {
			others = append(others, &s.done[i])
		} else if fetches < s.depth && !overwritten && s.mayReplay(&m) {
			all = append(all, &s.done[i])
		}
		if m.op.fetches() {
			fetches++
		}
		later = append(later, m)
	}
	return append(all, others...)
}

func (s *story) mayReplay(m *message) bool {
	return !m.resumed && (m.length > 0 || !s.dropsEmptyReplay)
}

// exchange injects packets, and expects the answers that must come for the messages.
func (s *story) exchange(parts []part, messages []message) {
	last := messages[len(messages)-1]
	if list(parts) == last.name {
		s.say("exchange %s", last.name)
		return
	}
	s.say("inject %s", list(parts))
	s.say("expect %s", strings.TrimSpace(names(messages[:len(messages)-1], ".answer", operation.fetches)+" "+last.name+".answer"))
}

// list names packets, with a range for those that follow each other.
func list(parts []part) string {
	var words []string
	for len(parts) > 0 {
		first, n := parts[0], 1
		for n < len(parts) && parts[n] == (part{first.message, first.index + n}) {
			n++
		}
		switch n {
		case first.packets:
			words = append(words, first.name)
		case 1:
			words = append(words, fmt.Sprintf("%s[%d]", first.name, first.index))
		default:
			words = append(words, fmt.Sprintf("%s[%d:%d]", first.name, first.index, first.index+n))
		}
		parts = parts[n:]
	}
	return strings.Join(words, " ")
}

// post has the device send a burst. A timer could resend it at any time, so only a burst that is alone may need one.
func (s *story) post(burst []message, alone bool) {
	line, losses := "serve", ""
	for _, m := range burst {
		s.say("post %s", s.declaration(m))
		line += " " + m.name
		switch {
		case m.disturbance == gap:
			losses += fmt.Sprintf(" lose=%s[%d]", m.name, m.packet%m.packets)
		case m.disturbance == lostAnswer && alone:
			losses += fmt.Sprintf(" lose=%s.answer[%d]", m.name, m.packet%m.responses)
			s.timed = true
		default:
			m.disturbance = undisturbed
		}
		s.cover(&m, m.disturbance)
	}
	s.say("%s%s", line, losses)
}

func (s *story) stream() {
	for _, step := range s.steps {
		s.say("stream %d%s", step.length, map[Disturbance]string{gap: " nak", lostAnswer: " drop"}[step.disturbance])
		s.covered = append(s.covered, cell{role: asStreamer, disturbance: step.disturbance})
	}
}
