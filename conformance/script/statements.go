package script

import (
	"encoding/binary"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gorxe/gorxe/conformance/tester"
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
	parse       func(*Script, []string) step
}

const many = 256

var statements = map[string]statement{
	"connect":      {"connect [rc|uc|ud|cm] [SETTING=VALUE...]", 0, many, false, (*Script).connect},
	"request":      {"request NAME OPERATION [LENGTH] [OPTION...]", 2, many, false, (*Script).request},
	"post":         {"post NAME OPERATION [LENGTH] [OPTION...]", 2, many, false, (*Script).post},
	"post-receive": {"post-receive LENGTH", 1, 1, false, (*Script).postReceive},
	"move":         {"move STATE", 1, 1, false, (*Script).move},
	"inject":       {"inject PACKETS [FIELD=VALUE...]", 1, many, false, (*Script).inject},
	"wait":         {"wait TIME", 1, 1, false, (*Script).wait},
	"expect":       {"expect PACKETS [FIELD=VALUE...]", 1, many, true, (*Script).expect},
	"silence":      {"silence [TIME]", 0, 1, true, (*Script).silence},
	"exchange":     {"exchange NAME...", 1, many, true, (*Script).exchange},
	"repeat":       {"repeat NAME", 1, 1, true, (*Script).repeat},
	"resume":       {"resume NAME.answer[N:]", 1, 1, true, (*Script).resume},
	"stream":       {"stream COUNT [nak|drop]", 1, 2, true, (*Script).stream},
	"serve":        {"serve NAME... [lose=PACKETS...]", 1, many, true, (*Script).serve},
	"completion":   {"completion NAME [STATUS...], or completion none", 1, many, true, (*Script).completion},
	"received":     {"received NAME", 1, 1, true, (*Script).received},
	"memory":       {"memory [NAME...]", 0, many, true, (*Script).memory},
	"state":        {"state STATE", 1, 1, true, (*Script).state},
	"cm":           {"cm ACTION", 1, many, false, (*Script).cmAction},

	// These are here to be suggested.
	"case": {}, "rule": {}, "source": {}, "also": {},
}

func (s *Script) statement(keyword string, words []string) step {
	aside := keyword == "also"
	if aside && len(words) > 0 {
		keyword = words[0]
		words = words[1:]
	}
	kind := choose("statement", keyword, statements)
	if keyword != "connect" && s.streams != (keyword == "stream") && (s.streams || s.hasSteps) {
		mistakef("a case with a stream line has no other steps")
	}
	s.hasSteps = s.hasSteps || keyword != "connect"
	if !aside {
		return s.parseAs(kind, words)
	}
	if !kind.checks {
		mistakef("also goes before a check, as in: also memory m")
	}
	play := s.parseAs(kind, words)
	s.checks-- // it may not be made
	return func(p *player) { p.T.Aside(func() { play(p) }) }
}

func (s *Script) parseAs(kind statement, words []string) step {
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
	option func(uint64) tester.Option
}

var settings = map[string]setting{
	"mtu":           {4096, func(n uint64) tester.Option { return tester.MTU(int(n)) }},
	"psn":           {uint64(packet.MaxPSN), func(n uint64) tester.Option { return tester.FirstPSN(packet.PSN(n)) }},
	"depth":         {math.MaxUint8, func(n uint64) tester.Option { return tester.Depth(uint8(n)) }},
	"timeout":       {22, func(n uint64) tester.Option { return tester.Timeout(uint8(n)) }}, // 17 s
	"retries":       {7, func(n uint64) tester.Option { return tester.Retries(uint8(n)) }},
	"rnr-retries":   {7, func(n uint64) tester.Option { return tester.RNRRetries(uint8(n)) }},
	"rnr-timer":     {31, func(n uint64) tester.Option { return tester.RNRTimer(packet.RNRTimer(n)) }},
	"destructive":   {0, func(uint64) tester.Option { return tester.Destructive() }},
	"no-receives":   {0, func(uint64) tester.Option { return tester.NoReceives }},
	"unused":        {0, func(uint64) tester.Option { return tester.Unused }},
	"little-endian": {0, func(uint64) tester.Option { return tester.ByteOrder(binary.LittleEndian) }},
	"big-endian":    {0, func(uint64) tester.Option { return tester.ByteOrder(binary.BigEndian) }},
	"rtr":           {0, func(uint64) tester.Option { return tester.InState(qp.RTR) }},
	"rc":            {}, "uc": {}, "ud": {}, "cm": {},
}

func (s *Script) connect(words []string) step {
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
			s.isCM = name == "cm"
			s.needsHost = name != "rc"
			continue
		}
		if name == "mtu" && !slices.Contains(agent.MTUs, int(n)) {
			mistakef("mtu must be %s", tester.Either(agent.MTUs))
		}
		s.options = append(s.options, chosen.option(n))
		s.inRTR = s.inRTR || name == "rtr"
		s.knowsOrder = s.knowsOrder || name == "little-endian" || name == "big-endian"
		s.hasTimer = s.hasTimer || name == "timeout" && n != 0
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
		"matching": {packet.OpCompareSwap},
		"at":       {packet.OpWrite, packet.OpRead, packet.OpAtomicWrite, packet.OpFetchAdd, packet.OpCompareSwap}, "psn": nil, "fence": nil, "unsignaled": nil,
	}
)

// A declaration is what follows request or post.
type declaration struct {
	name       string
	work       tester.Work
	length, at value
	psn        psnValue
	matching   bool
}

func (s *Script) declare(words []string, posted bool) (d declaration) {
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
	d.length = func(*player) uint64 { return tester.WordLen }
	words = words[2:]
	if !d.work.IsAtomic() && d.work.Op != packet.OpAtomicWrite {
		if len(words) == 0 || strings.Contains(words[0], "=") {
			mistakef("a %v needs a length, such as 32 or 2*mtu+100", d.work.Op)
		}
		d.length = parseUpTo("a length", words[0], maxMessageLen)
		words = words[1:]
	}
	for _, word := range words {
		s.parseWorkOption(&d, word, posted)
	}
	if _, ok := packet.FindOpcode(s.transport, d.work.Op, packet.Only, d.work.ExtraHeader()); !ok || d.work.Imm != 0 && d.work.Invalidate != 0 {
		mistakef("%v has no such message", s.transport)
	}
	s.posted[d.name] = posted
	s.work[d.name] = d.work
	return d
}

func (s *Script) parseWorkOption(d *declaration, word string, posted bool) {
	name, text, valued := strings.Cut(word, "=")
	w := &d.work
	flags := map[string]*bool{"solicited": &w.Solicited, "fence": &w.Fence, "unsignaled": &w.Unsignaled, "matching": &d.matching}
	switch ops := choose("option", name, workOptions); {
	case ops != nil && !slices.Contains(ops, w.Op):
		mistakef("%s does not go with %v", name, w.Op)
	case posted && (name == "at" || name == "psn" || name == "matching"):
		mistakef("%s goes with request; the device chooses for what it posts", name)
	case !posted && (name == "fence" || name == "unsignaled"):
		mistakef("%s goes with post, since it never shows on the wire", name)
	case w.IsAtomic() && !s.knowsOrder && (name == "at" || name == "matching"):
		mistakef("%s on an atomic needs the device's byte order: add little-endian or big-endian to connect", name)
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

func (d declaration) sized(p *player) tester.Work {
	w := d.work
	w.Length = int(d.length(p))
	if p.Transport == packet.UD && w.Length > p.MTU() {
		p.mistaken("a UD message is at most one MTU, here %d bytes", p.MTU())
	}
	return w
}

func (s *Script) request(words []string) step {
	d := s.declare(words, false)
	return func(p *player) {
		w := d.sized(p)
		if d.psn != nil {
			p.NextRequest = d.psn(p, p.testerFirst)
		}
		at := 0
		if d.at != nil {
			at = int(d.at(p))
			p.Region.Need(p.T, at+w.Length)
		}
		if d.matching {
			w.Compare = p.ByteOrder.Uint64(p.Region.Model[at:])
		}
		switch {
		case w.Op == packet.OpSend:
			p.sends[d.name] = p.ReserveSend(w)
		case d.at == nil:
			p.messages[d.name] = p.Request(w)
		default:
			p.messages[d.name] = p.RequestAt(w, at)
		}
	}
}

func (s *Script) post(words []string) step {
	d := s.declare(words, true)
	s.posts++
	switch {
	case s.posts > tester.QueueLen:
		mistakef("a case may post at most %d messages; split it", tester.QueueLen)
	case s.inRTR:
		mistakef("a QP in RTR takes no work to send; put before this: move RTS")
	case d.work.Solicited && d.work.Op == packet.OpWrite && d.work.Imm == 0:
		mistakef("a device sets solicited only on a message that takes a receive; add imm=, or leave it out")
	}
	return func(p *player) { p.messages[d.name] = p.Post(d.sized(p)) }
}

func (s *Script) postReceive(words []string) step {
	length := parseUpTo("a length", words[0], maxMessageLen)
	s.receives++
	s.unreceived++
	if s.receives > tester.QueueLen {
		mistakef("a case may post at most %d receives; split it", tester.QueueLen)
	}
	return func(p *player) { p.PostRecv(int(length(p))) }
}

func (s *Script) move(words []string) step {
	state := choose("state to move to", words[0], map[string]qp.State{"err": qp.Error, "sqd": qp.SQD, "rts": qp.RTS})
	s.needsHost = true
	s.inRTR = false
	return func(p *player) {
		switch {
		case state == qp.SQD:
			p.Drain()
		case state == qp.RTS && p.State() == tester.State(qp.RTR.String()):
			p.Advance(qp.RTR, state)
		default:
			p.MoveTo(state)
		}
	}
}

func (s *Script) inject(words []string) step {
	line := s.parsePacketLine(words, false)
	return line.step(line.inject)
}

func (s *Script) expect(words []string) step {
	line := s.parsePacketLine(words, true)
	if k := line.bare; k != nil && k.syndrome.IsNAK() && k.syndrome != packet.NAKSequence {
		s.options = append(s.options, tester.Destructive())
	}
	return line.step(line.expect)
}

func (s *Script) wait(words []string) step {
	d := parseDuration(words[0])
	return func(p *player) { p.T.Pause(d) }
}

func (s *Script) silence(words []string) step {
	length := (*tester.T).Quiet
	if len(words) > 0 {
		d := parseDuration(words[0])
		length = func(t *tester.T) time.Duration { return d + t.RoundTrips.Slowest() }
	}
	return func(p *player) {
		p.ExpectSilenceFor(length(p.T))
		p.T.ExpectNoCNP()
	}
}

// each returns a step that visits the named messages, which must be the device's or the tester's.
func (s *Script) each(names []string, posted bool, visit func(*player, *tester.Message)) step {
	for _, name := range names {
		if choose("message", name, s.posted) != posted {
			mistakef("this line is for a message from %s, and %s is not one", map[bool]string{true: "post", false: "request"}[posted], name)
		}
	}
	return func(p *player) {
		for _, name := range names {
			visit(p, p.message(name))
		}
	}
}

func (s *Script) exchange(names []string) step {
	if s.transport != packet.RC {
		mistakef("only RC messages have an answer; did you mean inject?")
	}
	return s.each(names, false, func(p *player, m *tester.Message) {
		p.testerLatest = m.Last().PSN
		p.Exchange(m)
	})
}

func (s *Script) serve(words []string) step {
	names, losses := splitAssignments(words)
	s.hasLost = s.hasLost || len(losses) > 0 // the device may then stay wary, and resend early
	if s.hasLost {
		return s.serveLossy(names, losses)
	}
	return s.each(names, true, func(p *player, m *tester.Message) {
		p.Serve(m)
		p.noteDeviceRequest(m.Last())
	})
}

func (s *Script) completion(words []string) step {
	if len(words) == 1 && words[0] == "none" {
		return func(p *player) { p.ExpectNoCompletion() }
	}
	known := map[string]tester.Status{}
	for _, status := range ibv.Statuses {
		known[strings.ToLower(string(status))] = status
	}
	var statuses []tester.Status
	for _, word := range words[1:] {
		statuses = append(statuses, choose("status", strings.TrimPrefix(word, "ibv_wc_"), known))
	}
	play := s.each(words[:1], true, func(p *player, m *tester.Message) { p.ExpectCompletion(m, statuses...) })
	if s.work[words[0]].Unsignaled && (len(statuses) == 0 || slices.Contains(statuses, ibv.Success)) {
		mistakef("%s is unsignaled, so it completes only if it fails; give that status, or write: completion none", words[0])
	}
	return play
}

func (s *Script) received(names []string) step {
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

func (s *Script) memory(names []string) step {
	s.each(names, false, nil)
	for _, name := range names {
		if op := s.work[name].Op; op == packet.OpSend || op == packet.OpRead {
			mistakef("%s is a %v, which stores nothing in the region", name, op)
		}
	}
	return func(p *player) {
		var done []*tester.Message
		for _, name := range names {
			done = append(done, p.messages[name])
		}
		p.awaitInjected()
		p.ExpectMemory(done...)
	}
}

// awaitInjected keeps a question to the device's host from overtaking packets whose answer the script has not waited for.
func (p *player) awaitInjected() {
	if t := p.T; t.Host != nil && (t.AwaitsAnswer() || !p.InStep()) {
		t.Settle(t.Quiet())
	}
}

func (s *Script) state(words []string) step {
	state := choose("state", words[0], map[string]tester.State{"rts": tester.ReadyToSend, "sqe": tester.SendQueueError, "err": tester.Error})
	if state == tester.Error {
		s.options = append(s.options, tester.Destructive())
	}
	return func(p *player) {
		if state == tester.ReadyToSend { // the others are waited for
			p.awaitInjected()
		}
		p.ExpectState(state)
	}
}
