package script

import (
	"slices"
	"strings"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/packet"
)

// These statements are exchanges in which something was lost.

func (s *Script) needRC() {
	if s.transport != packet.RC {
		mistakef("only RC recovers from a loss")
	}
}

func (s *Script) repeat(names []string) step {
	s.needRC()
	return s.each(names, false, func(p *player, m *tester.Message) {
		if m.Responses[0].Opcode == packet.RCAck {
			p.Repeat(m)
		} else {
			p.Exchange(m)
		}
	})
}

func (s *Script) resume(words []string) step {
	sel := s.parsePackets(words[0], true)
	if !sel.answer || s.work[sel.message].Op != packet.OpRead || sel.to != toTheEnd {
		mistakef("resume takes the end of a READ's answer, as in: resume m.answer[2:]")
	}
	return func(p *player) {
		read := p.messages[sel.message]
		p.AskAgain(read, len(read.Responses)-len(sel.packets(p)))
	}
}

func (s *Script) serveLossy(names, losses []string) step {
	s.needRC()
	s.each(names, true, nil)
	var selections []selection
	for _, word := range losses {
		text, ok := strings.CutPrefix(word, "lose=")
		if !ok {
			mistakef("serve takes names, and then only lose=, as in: serve m lose=m[1]")
		}
		sel, rest := s.parseSelection(text)
		if rest != "" || !slices.Contains(names, sel.message) {
			mistakef("%.40q names no packets of the messages that this line serves", text)
		}
		if sel.answer && !s.hasTimer {
			mistakef("the device needs a timer to recover from a lost answer: add timeout= to connect")
		}
		selections = append(selections, sel)
	}
	return func(p *player) {
		var messages []*tester.Message
		for _, name := range names {
			messages = append(messages, p.messages[name])
		}
		var lost []*packet.Packet
		for _, sel := range selections {
			lost = append(lost, sel.packets(p)...)
		}
		p.ServeLossy(messages, lost)
		p.noteDeviceRequest(messages[len(messages)-1].Last())
	}
}

func (s *Script) stream(words []string) step {
	const most = 1 << 12
	if s.transport != packet.RC || s.isCM {
		mistakef("a stream needs a plain RC QP")
	}
	s.streams = true
	count := int(parseConstant("a count of packets", words[0], most))
	if len(words) == 1 {
		return func(p *player) { p.flow.Advance(count) }
	}
	nak := choose("mishap", words[1], map[string]bool{"nak": true, "drop": false})
	if !nak && !s.hasTimer {
		s.options = append(s.options, tester.Timeout(16)) // 268 ms
	}
	return func(p *player) {
		p.flow.Advance(count)
		if lost := p.flow.AwaitDue(); nak {
			p.flow.Answer(lost.PSN, packet.NAKSequence)
		}
		p.flow.Accept(p.flow.AwaitDue())
	}
}
