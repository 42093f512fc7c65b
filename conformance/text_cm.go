package conformance

import (
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

// In a script that starts with "connect cm", the device listens and the tester connects.
var cmActions = map[string]statement{
	"inject":     {"cm inject req|rtu|dreq [FIELD=VALUE...]", 1, many, false, (*script).cmInject},
	"event":      {"cm event EVENT", 1, 1, true, (*script).cmEvent},
	"accept":     {"cm accept", 0, 0, true, (*script).cmAccept},
	"disconnect": {"cm disconnect", 0, 0, false, (*script).cmDisconnect},
	"expect":     {"cm expect drep", 1, 1, true, (*script).cmExpect},
}

func (s *script) cmAction(words []string) step {
	if !s.isCM {
		mistakef("start the case with: connect cm")
	}
	return s.parseAs(choose("CM action", words[0], cmActions), words[1:])
}

func (s *script) cmInject(words []string) step {
	build := choose("CM message", words[0], map[string]func(*connection) mad.Message{
		"req":  func(c *connection) mad.Message { return c.req() },
		"rtu":  func(c *connection) mad.Message { return &mad.RTU{LocalID: c.local, RemoteID: c.remote} },
		"dreq": func(c *connection) mad.Message { return c.dreq() },
	})
	all := s.parseChanges(words[1:], false)
	return func(p *player) { p.send(all, all.applied(p, []*packet.Packet{p.cm.datagram(build(p.cm))})) }
}

func (s *script) cmEvent(words []string) step {
	kind := choose("CM event", words[0], map[string]agent.CMEventKind{
		"none": agent.CMNone, "connect-request": agent.CMConnectRequest, "established": agent.CMEstablished, "disconnected": agent.CMDisconnected,
	})
	switch kind {
	case agent.CMNone:
		return func(p *player) { p.cm.expectNoEvent() }
	case agent.CMConnectRequest:
		s.requested = true
		return func(p *player) { p.cm.expectRequest(p.cm.req()) }
	}
	return func(p *player) { p.cm.expectEvent(kind) }
}

func (s *script) cmAccept([]string) step {
	if !s.requested || s.accepted {
		mistakef("cm accept comes once, after: cm event connect-request")
	}
	s.accepted = true
	return func(p *player) {
		equal(p.t, "QP number in the REP", p.device, p.cm.accept(p.cm.params(nil)).QPN)
		p.startCounting()
	}
}

func (s *script) cmDisconnect([]string) step {
	if !s.accepted {
		mistakef("cm disconnect comes after: cm accept")
	}
	return func(p *player) { p.cm.disconnect() }
}

func (s *script) cmExpect(words []string) step {
	expect := choose("CM message to expect", words[0], map[string]func(*connection){"drep": (*connection).expectDREP})
	return func(p *player) { expect(p.cm) }
}
