package conformance

import (
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// A statement is a kind of line. Its parse is given from least to most words.
type statement struct {
	usage       string
	least, most int
	checks      bool // the device can fail it
	parse       func(*script, []string) step
}

const many = 256

var statements = map[string]statement{
	"connect":      {"connect [rc|uc|ud|cm] [SETTING=VALUE...]", 0, many, false, (*script).connect},
	"request":      {"request NAME OPERATION [LENGTH] [OPTION...]", 2, many, false, (*script).request},
	"post":         {"post NAME OPERATION [LENGTH] [OPTION...]", 2, many, false, (*script).post},
	"post-receive": {"post-receive LENGTH", 1, 1, false, (*script).postReceive},
	"move":         {"move STATE", 1, 1, false, (*script).move},
	"inject":       {"inject PACKETS [FIELD=VALUE...]", 1, many, false, (*script).inject},
	"wait":         {"wait TIME", 1, 1, false, (*script).wait},
	"expect":       {"expect PACKETS [FIELD=VALUE...]", 1, many, true, (*script).expect},
	"silence":      {"silence [TIME]", 0, 1, true, (*script).silence},
	"exchange":     {"exchange NAME...", 1, many, true, (*script).exchange},
	"serve":        {"serve NAME...", 1, many, true, (*script).serve},
	"completion":   {"completion NAME [STATUS...], or completion none", 1, many, true, (*script).completion},
	"received":     {"received NAME", 1, 1, true, (*script).received},
	"memory":       {"memory [NAME...]", 0, many, true, (*script).memory},
	"state":        {"state STATE", 1, 1, true, (*script).state},
	"cm":           {"cm ACTION", 1, many, false, (*script).cmAction},

	// These are here to be suggested.
	"case": {}, "rule": {}, "source": {}, "also": {},
}

func (s *script) statement(keyword string, words []string) step {
	aside := keyword == "also"
	if aside && len(words) > 0 {
		keyword, words = words[0], words[1:]
	}
	kind := choose("statement", keyword, statements)
	if !aside {
		return s.parseAs(kind, words)
	}
	if !kind.checks {
		mistakef("also goes before a check, as in: also memory m")
	}
	play := s.parseAs(kind, words)
	s.checks-- // it may not be made
	return func(p *player) { p.t.aside(func() { play(p) }) }
}

func (s *script) parseAs(kind statement, words []string) step {
	if len(words) < kind.least || len(words) > kind.most {
		mistakef("write this line as: %s", kind.usage)
	}
	if kind.checks {
		s.checks++
	}
	return kind.parse(s, words)
}

// A setting is one of connect's. If most is 0, it takes no value.
type setting struct {
	most   uint64
	option func(uint64) Option
}

var settings = map[string]setting{
	"mtu":         {4096, func(n uint64) Option { return MTU(int(n)) }},
	"psn":         {uint64(packet.MaxPSN), func(n uint64) Option { return FirstPSN(packet.PSN(n)) }},
	"depth":       {math.MaxUint8, func(n uint64) Option { return Depth(uint8(n)) }},
	"timeout":     {22, func(n uint64) Option { return Timeout(uint8(n)) }}, // 17 s
	"retries":     {7, func(n uint64) Option { return Retries(uint8(n)) }},
	"rnr-retries": {7, func(n uint64) Option { return RNRRetries(uint8(n)) }},
	"rnr-timer":   {31, func(n uint64) Option { return rnrTimer(packet.RNRTimer(n)) }},
	"destructive": {0, func(uint64) Option { return Destructive() }},
	"no-receives": {0, func(uint64) Option { return noReceives }},
	"unused":      {0, func(uint64) Option { return unused }},
	"rtr":         {0, func(uint64) Option { return inState(qp.RTR) }},
	"rc":          {}, "uc": {}, "ud": {}, "cm": {},
}

func (s *script) connect(words []string) step {
	if len(s.steps) > 0 {
		mistakef("connect comes once, before the case's other steps; a new case starts with: case NAME")
	}
	for i, word := range words {
		name, text, valued := strings.Cut(word, "=")
		chosen := choose("setting", name, settings)
		var n uint64
		switch {
		case valued && chosen.most == 0:
			mistakef("%s takes no value", name)
		case chosen.most > 0:
			n = parseConstant(name, text, chosen.most)
		case chosen.option == nil && i > 0:
			mistakef("%s must come right after connect", name)
		case chosen.option == nil:
			s.transport = map[string]packet.Transport{"uc": packet.UC, "ud": packet.UD}[name]
			s.isCM, s.needsHost = name == "cm", name != "rc"
			continue
		}
		if name == "mtu" && !slices.Contains(agent.MTUs, int(n)) {
			mistakef("mtu must be %s", either(agent.MTUs))
		}
		s.options, s.inRTR = append(s.options, chosen.option(n)), s.inRTR || name == "rtr"
	}
	return func(*player) {}
}

const maxMessageLen = 1 << 20

var (
	messageName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,39}$`)
	operations  = map[string]packet.Operation{
		"send": packet.OpSend, "write": packet.OpWrite, "read": packet.OpRead,
		"fetch-add": packet.OpFetchAdd, "cmp-swap": packet.OpCompareSwap, "atomic-write": packet.OpAtomicWrite,
	}
	// workOptions lists the operations that each option goes with; none means all.
	workOptions = map[string][]packet.Operation{
		"imm": {packet.OpSend, packet.OpWrite}, "invalidate": {packet.OpSend}, "solicited": {packet.OpSend, packet.OpWrite},
		"add": {packet.OpFetchAdd}, "compare": {packet.OpCompareSwap}, "swap": {packet.OpCompareSwap},
		"at": {packet.OpWrite, packet.OpRead, packet.OpAtomicWrite}, "psn": nil, "fence": nil, "unsignaled": nil,
	}
)

// A declaration is what follows request or post.
type declaration struct {
	name       string
	work       Work
	length, at value
	psn        psnValue
}

func (s *script) declare(words []string, posted bool) (d declaration) {
	d.name = words[0]
	_, taken := s.posted[d.name]
	_, isKind := kinds[s.transport][d.name]
	switch {
	case !messageName.MatchString(d.name) || isKind || d.name == "none":
		mistakef("%.40q cannot name a message; use a letter and then letters, digits or _, and not the name of a packet", d.name)
	case taken:
		mistakef("there is already a message %q; give this one another name", d.name)
	}
	d.work.Op = choose("operation", words[1], operations)
	d.length, words = func(*player) uint64 { return wordLen }, words[2:]
	if !d.work.isAtomic() && d.work.Op != packet.OpAtomicWrite {
		if len(words) == 0 || strings.Contains(words[0], "=") {
			mistakef("a %v needs a length, such as 32 or 2*mtu+100", d.work.Op)
		}
		d.length, words = parseUpTo("a length", words[0], maxMessageLen), words[1:]
	}
	for _, word := range words {
		s.parseWorkOption(&d, word, posted)
	}
	if _, ok := packet.FindOpcode(s.transport, d.work.Op, packet.Only, d.work.extraHeader()); !ok || d.work.Imm != 0 && d.work.Invalidate != 0 {
		mistakef("%v has no such message", s.transport)
	}
	s.posted[d.name], s.work[d.name] = posted, d.work
	return d
}

func (s *script) parseWorkOption(d *declaration, word string, posted bool) {
	name, text, valued := strings.Cut(word, "=")
	w := &d.work
	flags := map[string]*bool{"solicited": &w.Solicited, "fence": &w.Fence, "unsignaled": &w.Unsignaled}
	switch ops := choose("option", name, workOptions); {
	case ops != nil && !slices.Contains(ops, w.Op):
		mistakef("%s does not go with %v", name, w.Op)
	case posted && (name == "at" || name == "psn"):
		mistakef("%s goes with request; the device chooses for what it posts", name)
	case !posted && (name == "fence" || name == "unsignaled"):
		mistakef("%s goes with post, since it never shows on the wire", name)
	case flags[name] != nil && valued:
		mistakef("%s takes no value", name)
	case flags[name] != nil:
		*flags[name] = true
	case name == "at":
		d.at = parseUpTo(name, text, maxMessageLen)
	case name == "psn":
		d.psn = s.parsePSN(text)
	case name == "compare":
		w.Compare = parseConstant(name, text, math.MaxUint64)
	case name == "add" || name == "swap":
		w.SwapAdd = parseConstant(name, text, math.MaxUint64)
	case parseConstant(name, text, math.MaxUint32) == 0:
		mistakef("a message's %s must not be 0; set that field as you inject it", name)
	case name == "imm":
		w.Imm = uint32(parseConstant(name, text, math.MaxUint32))
	default:
		w.Invalidate = packet.Key(parseConstant(name, text, math.MaxUint32))
	}
}

func (d declaration) sized(p *player) Work {
	w := d.work
	w.Length = int(d.length(p))
	if p.transport == packet.UD && w.Length > p.MTU() {
		p.mistaken("a UD message is at most one MTU, here %d bytes", p.MTU())
	}
	return w
}

func (s *script) request(words []string) step {
	d := s.declare(words, false)
	return func(p *player) {
		w := d.sized(p)
		if d.psn != nil {
			p.nextRequest = d.psn(p, p.testerFirst)
		}
		if d.at == nil {
			p.messages[d.name] = p.Request(w)
		} else {
			p.region.need(p.t, int(d.at(p))+w.Length)
			p.messages[d.name] = p.requestAt(w, int(d.at(p)))
		}
	}
}

func (s *script) post(words []string) step {
	d := s.declare(words, true)
	s.posts++
	switch {
	case s.posts > queueLen:
		mistakef("a case may post at most %d messages; split it", queueLen)
	case s.inRTR:
		mistakef("a QP in RTR takes no work to send; put before this: move RTS")
	case d.work.Solicited && d.work.Op == packet.OpWrite && d.work.Imm == 0:
		mistakef("a device sets solicited only on a message that takes a receive; add imm=, or leave it out")
	}
	return func(p *player) { p.messages[d.name] = p.Post(d.sized(p)) }
}

func (s *script) postReceive(words []string) step {
	length := parseUpTo("a length", words[0], maxMessageLen)
	s.receives++
	s.unreceived++
	if s.receives > queueLen {
		mistakef("a case may post at most %d receives; split it", queueLen)
	}
	return func(p *player) { p.PostRecv(int(length(p))) }
}

func (s *script) move(words []string) step {
	state := choose("state to move to", words[0], map[string]qp.State{"err": qp.Error, "sqd": qp.SQD, "rts": qp.RTS})
	s.needsHost, s.inRTR = true, false
	return func(p *player) {
		switch {
		case state == qp.SQD:
			p.drain()
		case state == qp.RTS && p.state() == State(qp.RTR.String()):
			p.advance(qp.RTR, state)
		default:
			p.moveTo(state)
		}
	}
}

func (s *script) inject(words []string) step { return s.parsePacketLine(words, false).inject }

func (s *script) expect(words []string) step {
	line := s.parsePacketLine(words, true)
	if k := line.bare; k != nil && k.syndrome.IsNAK() && k.syndrome != packet.NAKSequence {
		s.options = append(s.options, Destructive())
	}
	return line.expect
}

func (s *script) wait(words []string) step {
	d := parseDuration(words[0])
	return func(p *player) { p.t.pause(d) }
}

func (s *script) silence(words []string) step {
	if len(words) == 0 {
		return func(p *player) { p.ExpectSilence() }
	}
	d := parseDuration(words[0])
	return func(p *player) { p.expectSilenceFor(d + p.t.tester.roundTrips.slowest()) }
}

// each returns a step that visits the named messages, which must be the device's or the tester's.
func (s *script) each(names []string, posted bool, visit func(*player, *Message)) step {
	for _, name := range names {
		if choose("message", name, s.posted) != posted {
			mistakef("this line is for a message from %s, and %s is not one", map[bool]string{true: "post", false: "request"}[posted], name)
		}
	}
	return func(p *player) {
		for _, name := range names {
			visit(p, p.messages[name])
		}
	}
}

func (s *script) exchange(names []string) step {
	if s.transport != packet.RC {
		mistakef("only RC messages have an answer; did you mean inject?")
	}
	return s.each(names, false, func(p *player, m *Message) {
		p.testerLatest = m.last().PSN
		p.exchange(m)
	})
}

func (s *script) serve(names []string) step {
	return s.each(names, true, func(p *player, m *Message) {
		p.serve(m)
		p.deviceLatest = m.last().PSN.Add(p.psnsOf(m.last()) - 1)
	})
}

func (s *script) completion(words []string) step {
	if len(words) == 1 && words[0] == "none" {
		return func(p *player) { p.ExpectNoCompletion() }
	}
	known := map[string]Status{}
	for _, status := range ibv.Statuses {
		known[strings.ToLower(string(status))] = status
	}
	var statuses []Status
	for _, word := range words[1:] {
		statuses = append(statuses, choose("status", strings.TrimPrefix(word, "ibv_wc_"), known))
	}
	play := s.each(words[:1], true, func(p *player, m *Message) { p.ExpectCompletion(m, statuses...) })
	if s.work[words[0]].Unsignaled && (len(statuses) == 0 || slices.Contains(statuses, Success)) {
		mistakef("%s is unsignaled, so it completes only if it fails; give that status, or write: completion none", words[0])
	}
	return play
}

func (s *script) received(names []string) step {
	play := s.each(names, false, (*player).ExpectReceive)
	if w := s.work[names[0]]; w.Op != packet.OpSend && w.Imm == 0 {
		mistakef("%s takes no receive; only a send does, or a write with imm=", names[0])
	}
	if s.unreceived == 0 {
		mistakef("no receive is left for it; add a post-receive before the message is injected")
	}
	s.unreceived--
	return play
}

func (s *script) memory(names []string) step {
	s.each(names, false, nil)
	for _, name := range names {
		if op := s.work[name].Op; op == packet.OpSend || op == packet.OpRead {
			mistakef("%s is a %v, which stores nothing in the region", name, op)
		}
	}
	return func(p *player) {
		var done []*Message
		for _, name := range names {
			done = append(done, p.messages[name])
		}
		p.awaitInjected()
		p.ExpectMemory(done...)
	}
}

// awaitInjected keeps a question to the device's host from overtaking packets whose answer the script has not waited for.
func (p *player) awaitInjected() {
	if t := p.t; t.tester.host != nil && (!t.prompt.at.IsZero() || !p.inStep()) {
		t.settle(t.quiet())
	}
}

func (s *script) state(words []string) step {
	state := choose("state", words[0], map[string]State{"rts": ReadyToSend, "sqe": SendQueueError, "err": Error})
	if state == Error {
		s.options = append(s.options, Destructive())
	}
	return func(p *player) {
		if state == ReadyToSend { // the others are waited for
			p.awaitInjected()
		}
		p.ExpectState(state)
	}
}
