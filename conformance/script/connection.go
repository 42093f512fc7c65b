package script

import (
	"github.com/gorxe/gorxe/conformance/cm"
	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

// In a script that starts with "connect cm", the device listens and the tester connects.
var cmActions = map[string]statement{
	"inject":     {"cm inject req|rtu|dreq [FIELD=VALUE...]", 1, many, false, (*Script).cmInject},
	"event":      {"cm event EVENT", 1, 1, true, (*Script).cmEvent},
	"accept":     {"cm accept", 0, 0, true, (*Script).cmAccept},
	"disconnect": {"cm disconnect", 0, 0, false, (*Script).cmDisconnect},
	"expect":     {"cm expect drep", 1, 1, true, (*Script).cmExpect},
}

func (s *Script) cmAction(words []string) step {
	if !s.isCM {
		mistakef("start the case with: connect cm")
	}
	return s.parseAs(choose("CM action", words[0], cmActions), words[1:])
}

func (s *Script) cmInject(words []string) step {
	build := choose("CM message", words[0], map[string]func(*cm.Connection) mad.Message{
		"req":  func(c *cm.Connection) mad.Message { return c.REQ() },
		"rtu":  func(c *cm.Connection) mad.Message { return &mad.RTU{LocalID: c.Local, RemoteID: c.Remote} },
		"dreq": func(c *cm.Connection) mad.Message { return c.DREQ() },
	})
	all := s.parseChanges(words[1:], false)
	return func(p *player) {
		p.send(all, []*packet.Packet{all.applyToOne(p, p.cm.Datagram(build(p.cm)))})
	}
}

func (s *Script) cmEvent(words []string) step {
	kind := choose("CM event", words[0], map[string]agent.CMEventKind{
		"none": agent.CMNone, "connect-request": agent.CMConnectRequest, "established": agent.CMEstablished, "disconnected": agent.CMDisconnected,
	})
	switch kind {
	case agent.CMNone:
		return func(p *player) { p.cm.ExpectNoEvent() }
	case agent.CMConnectRequest:
		s.requested = true
		return func(p *player) { p.cm.ExpectRequest(p.cm.REQ()) }
	}
	return func(p *player) { p.cm.ExpectEvent(kind) }
}

func (s *Script) cmAccept([]string) step {
	if !s.requested || s.accepted {
		mistakef("cm accept comes once, after: cm event connect-request")
	}
	s.accepted = true
	return func(p *player) {
		tester.Equal(p.T, "QP number in the REP", p.QPN, p.cm.Accept(p.cm.Params(nil)).QPN)
		p.startCounting()
	}
}

func (s *Script) cmDisconnect([]string) step {
	if !s.accepted {
		mistakef("cm disconnect comes after: cm accept")
	}
	return func(p *player) { p.cm.Disconnect() }
}

func (s *Script) cmExpect(words []string) step {
	expect := choose("CM message to expect", words[0], map[string]func(*cm.Connection){"drep": (*cm.Connection).ExpectDREP})
	return func(p *player) { expect(p.cm) }
}
