package script

import (
	"encoding/hex"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/packet"
)

// A field is a part of a packet's headers, as a number.
type field struct {
	most   uint64
	header packet.Parts // that it is in, unless that is the BTH
	get    func(*packet.Packet) uint64
	set    func(*packet.Packet, uint64)
}

func number[N ~uint8 | ~uint16 | ~uint32 | ~uint64](bits int, header packet.Parts, in func(*packet.Packet) *N) field {
	return field{
		math.MaxUint64 >> (64 - bits), header,
		func(p *packet.Packet) uint64 { return uint64(*in(p)) },
		func(p *packet.Packet, n uint64) { *in(p) = N(n) },
	}
}

func flag(in func(*packet.Packet) *bool) field {
	return field{
		1, 0,
		func(p *packet.Packet) uint64 { return map[bool]uint64{true: 1}[*in(p)] },
		func(p *packet.Packet, n uint64) { *in(p) = n != 0 },
	}
}

// inRETHOrAtomicETH picks a field that both headers have.
func inRETHOrAtomicETH[N any](p *packet.Packet, reth, atomic *N) *N {
	if p.Opcode.Has(packet.HasAtomicETH) {
		return atomic
	}
	return reth
}

var fields = map[string]field{
	"opcode":      number(8, 0, func(p *packet.Packet) *packet.Opcode { return &p.Opcode }),
	"solicited":   flag(func(p *packet.Packet) *bool { return &p.Solicited }),
	"migreq":      flag(func(p *packet.Packet) *bool { return &p.MigReq }),
	"pad":         number(2, 0, func(p *packet.Packet) *uint8 { return &p.PadCount }),
	"version":     number(4, 0, func(p *packet.Packet) *uint8 { return &p.Version }),
	"pkey":        number(16, 0, func(p *packet.Packet) *packet.PKey { return &p.PKey }),
	"fecn":        flag(func(p *packet.Packet) *bool { return &p.FECN }),
	"becn":        flag(func(p *packet.Packet) *bool { return &p.BECN }),
	"reserved4":   number(6, 0, func(p *packet.Packet) *uint8 { return &p.Reserved4 }),
	"qp":          number(24, 0, func(p *packet.Packet) *packet.QPN { return &p.DestQP }),
	"ackreq":      flag(func(p *packet.Packet) *bool { return &p.AckReq }),
	"reserved8":   number(7, 0, func(p *packet.Packet) *uint8 { return &p.Reserved8 }),
	"psn":         number(24, 0, func(p *packet.Packet) *packet.PSN { return &p.PSN }),
	"qkey":        number(32, packet.HasDETH, func(p *packet.Packet) *packet.QKey { return &p.DETH.QKey }),
	"source-qp":   number(24, packet.HasDETH, func(p *packet.Packet) *packet.QPN { return &p.DETH.SourceQP }),
	"placement":   number(4, packet.HasFETH, func(p *packet.Packet) *packet.FlushPlacement { return &p.FETH.Placement }),
	"selectivity": number(2, packet.HasFETH, func(p *packet.Packet) *packet.FlushSelectivity { return &p.FETH.Selectivity }),
	"va": number(64, packet.HasRETH|packet.HasAtomicETH, func(p *packet.Packet) *uint64 {
		return inRETHOrAtomicETH(p, &p.RETH.Addr, &p.AtomicETH.Addr)
	}),
	"rkey": number(32, packet.HasRETH|packet.HasAtomicETH, func(p *packet.Packet) *packet.Key {
		return inRETHOrAtomicETH(p, &p.RETH.RKey, &p.AtomicETH.RKey)
	}),
	"length":     number(32, packet.HasRETH, func(p *packet.Packet) *uint32 { return &p.RETH.Length }),
	"swap":       number(64, packet.HasAtomicETH, func(p *packet.Packet) *uint64 { return &p.AtomicETH.SwapAdd }),
	"add":        number(64, packet.HasAtomicETH, func(p *packet.Packet) *uint64 { return &p.AtomicETH.SwapAdd }),
	"compare":    number(64, packet.HasAtomicETH, func(p *packet.Packet) *uint64 { return &p.AtomicETH.Compare }),
	"syndrome":   number(8, packet.HasAETH, func(p *packet.Packet) *packet.Syndrome { return &p.AETH.Syndrome }),
	"msn":        number(24, packet.HasAETH, func(p *packet.Packet) *packet.MSN { return &p.AETH.MSN }),
	"original":   number(64, packet.HasAtomicAckETH, func(p *packet.Packet) *uint64 { return &p.AtomicAckETH.Original }),
	"imm":        number(32, packet.HasImmDt, func(p *packet.Packet) *uint32 { return &p.ImmDt.Value }),
	"invalidate": number(32, packet.HasIETH, func(p *packet.Packet) *packet.Key { return &p.IETH.RKey }),

	// These are no numbers in a header; parseChanges has a case for each.
	"payload": {header: packet.HasPayload}, "data": {header: packet.HasPayload}, "icrc": {}, "tclass": {}, "hop-limit": {},
}

// A kind is a packet that belongs to no message, by the name that a script gives it.
type kind struct {
	opcode   packet.Opcode
	syndrome packet.Syndrome
}

// kindsOf names opcodes as in write-only-imm, after uc- or another transport unless it is the given one.
func kindsOf(transport packet.Transport) map[string]kind {
	kinds := map[string]kind{}
	spell := strings.NewReplacer(" ", "-", "_", "-", "+", "-")
	add := func(opcode packet.Opcode, name string, syndrome packet.Syndrome) {
		kinds[name] = kind{opcode, syndrome}
		if short, own := strings.CutPrefix(name, strings.ToLower(transport.String())+"-"); own {
			kinds[short] = kinds[name]
		}
	}
	for i := range 256 {
		opcode := packet.Opcode(i)
		if name := spell.Replace(strings.ToLower(opcode.String())); opcode == packet.RCReadRequest {
			add(opcode, name+"-request", 0)
		} else if opcode.Operation() != packet.OpUnknown {
			add(opcode, name, packet.Ack)
		}
	}
	for name, syndrome := range map[string]packet.Syndrome{
		"nak-sequence": packet.NAKSequence, "nak-invalid-request": packet.NAKInvalidRequest, "nak-remote-access": packet.NAKRemoteAccess,
		"nak-remote-operation": packet.NAKRemoteOperation, "nak-rnr": packet.RNRNAK(tester.ShortRNRWait),
	} {
		add(packet.RCAck, "rc-"+name, syndrome)
	}
	return kinds
}

var kinds = map[packet.Transport]map[string]kind{packet.RC: kindsOf(packet.RC), packet.UC: kindsOf(packet.UC), packet.UD: kindsOf(packet.UD)}

// barePayload is the length of a packet's payload, and of what it asks for, unless the script says.
const barePayload = 16

// build returns a packet of the kind with the likeliest fields.
func (k kind) build(p *player, fromDevice bool) *packet.Packet {
	b := &packet.Packet{
		BTH:       packet.BTH{Opcode: k.opcode, PKey: p.PKey, DestQP: p.QPN, AckReq: k.opcode.IsRequest() && k.opcode.EndsMessage() && p.Transport == packet.RC},
		DETH:      packet.DETH{QKey: p.Attr.QKey, SourceQP: p.TesterQPN},
		FETH:      packet.FETH{Placement: packet.FlushGlobal},
		RETH:      packet.RETH{Addr: p.Region.Addr, RKey: p.Region.RKey, Length: barePayload},
		AtomicETH: packet.AtomicETH{Addr: p.Region.Addr, RKey: p.Region.RKey},
		AETH:      packet.AETH{Syndrome: k.syndrome},
	}
	switch {
	case k.opcode == packet.RCAtomicWrite:
		b.SetPayload(p.T.Pattern(tester.WordLen))
	case k.opcode.Has(packet.HasPayload) && k.opcode.EndsMessage():
		b.SetPayload(p.T.Pattern(barePayload))
	case k.opcode.Has(packet.HasPayload):
		b.SetPayload(p.T.Pattern(p.MTU()))
		b.RETH.Length += uint32(p.MTU())
	}
	switch request := k.opcode.IsRequest(); {
	case k.opcode == packet.CongestionNotification:
		b.BECN = true
	case request && fromDevice:
		b.PSN = p.deviceLatest.Add(1)
	case request:
		b.PSN = p.NextRequest
	case fromDevice && k.syndrome == packet.NAKSequence:
		b.PSN = p.NextRequest
	case fromDevice:
		b.PSN = p.testerLatest
	default:
		b.PSN = p.deviceLatest
	}
	if fromDevice {
		b.DestQP = p.TesterQPN
		b.DETH.SourceQP = p.QPN
	}
	return b
}

// A change is FIELD=VALUE on a line, or the same with +=, -= or ^=.
type change struct {
	name string
	field
	apply func(*player, *packet.Packet)
}

// changes is all of a line's, with those that concern more than the packet.
type changes struct {
	list             []change
	badICRC          bool
	tclass, hopLimit value
}

var assignment = regexp.MustCompile(`^([^=]*?)([-+^]?)=(.*)$`)

// splitAssignments returns the words before the first that has =, and the rest.
func splitAssignments(words []string) (plain, assignments []string) {
	if i := slices.IndexFunc(words, assignment.MatchString); i >= 0 {
		return words[:i], words[i:]
	}
	return words, nil
}

func (s *Script) parseChanges(words []string, fromDevice bool) (all changes) {
	for _, word := range words {
		parts := assignment.FindStringSubmatch(word)
		if parts == nil {
			mistakef("%.40q comes after a field; name the packets first, and then the fields as in psn=3", word)
		}
		name, operator, text := parts[1], parts[2], parts[3]
		c := change{name: name, field: choose("field", name, fields)}
		switch {
		case all.has(name):
			mistakef("%s is given twice", name)
		case c.set == nil && operator != "":
			mistakef("%s takes only =", name)
		case fromDevice && c.set == nil && c.header == 0:
			mistakef("%s is only for packets that the tester injects", name)
		case name == "icrc":
			all.badICRC = choose("kind of ICRC", text, map[string]bool{"bad": true, "good": false})
		case name == "tclass":
			all.tclass = parseUpTo(name, text, math.MaxUint8)
		case name == "hop-limit":
			all.hopLimit = parseUpTo(name, text, math.MaxUint8)
		default:
			c.apply = s.parseChange(c, operator, text, fromDevice)
			all.list = append(all.list, c)
		}
	}
	// The opcode decides which headers there are, and a new payload sets the pad count.
	rank := func(c change) int { return map[string]int{"opcode": -2, "payload": -1, "data": -1}[c.name] }
	slices.SortStableFunc(all.list, func(a, b change) int { return rank(a) - rank(b) })
	return all
}

// maxPayload is more than any MTU, so that a script can exceed one.
const maxPayload = 8192

func (s *Script) parseChange(c change, operator, text string, fromDevice bool) func(*player, *packet.Packet) {
	switch {
	case c.name == "payload":
		length := parseUpTo(c.name, text, maxPayload)
		return func(p *player, b *packet.Packet) { b.SetPayload(p.T.Pattern(int(length(p)))) }
	case c.name == "data":
		data, err := hex.DecodeString(strings.ReplaceAll(strings.TrimPrefix(text, "0x"), "_", ""))
		if err != nil || len(data) > maxPayload {
			mistakef("data takes up to %d bytes as pairs of hexadecimal digits, such as 00ff10", maxPayload)
		}
		return func(_ *player, b *packet.Packet) { b.SetPayload(data) }
	case c.name == "opcode" && operator == "" && text != "" && text[0] > '9':
		opcode := choose("opcode", text, kinds[s.transport]).opcode
		return func(_ *player, b *packet.Packet) { b.Opcode = opcode }
	case c.name == "psn" && operator == "":
		psn := s.parsePSN(text)
		return func(p *player, b *packet.Packet) {
			if b.Opcode.IsResponse() == fromDevice {
				b.PSN = psn(p, p.testerFirst)
			} else {
				b.PSN = psn(p, p.deviceFirst)
			}
		}
	}
	operand := parseUpTo(c.name, text, c.most)
	return func(p *player, b *packet.Packet) {
		old, n := c.get(b), operand(p)
		c.set(b, map[string]uint64{"": n, "+": old + n, "-": old - n, "^": old ^ n}[operator]&c.most)
	}
}

func (all changes) has(name string) bool {
	return slices.ContainsFunc(all.list, func(c change) bool { return c.name == name })
}

// apply returns a changed copy of a packet, and adds the fields that the packet has to found.
func (all changes) apply(p *player, b *packet.Packet, found map[string]bool) *packet.Packet {
	b = new(*b)
	for _, c := range all.list {
		if c.isIn(b) {
			c.apply(p, b)
			found[c.name] = true
		}
	}
	return b
}

// checkFound stops the run if the line changes a field that none of its packets has.
func (all changes) checkFound(p *player, found map[string]bool, example packet.Opcode) {
	for _, c := range all.list {
		if !found[c.name] {
			p.mistaken("%v has no %s", example, c.name)
		}
	}
}

func (all changes) applyToOne(p *player, b *packet.Packet) *packet.Packet {
	found := map[string]bool{}
	b = all.apply(p, b, found)
	all.checkFound(p, found, b.Opcode)
	return b
}

func (f field) isIn(b *packet.Packet) bool { return f.header == 0 || b.Opcode.Has(f.header) }

// A packetLine is what follows inject or expect: one packet of a kind, or parts of messages.
type packetLine struct {
	changes
	bare       *kind
	selections []selection
	fromDevice bool
}

func (s *Script) parsePacketLine(words []string, fromDevice bool) packetLine {
	names, assignments := splitAssignments(words)
	line := packetLine{fromDevice: fromDevice}
	if len(names) == 0 {
		mistakef("name a message or a kind of packet first, such as write-only or ack")
	}
	for _, name := range names {
		if k, isKind := kinds[s.transport][name]; isKind && len(names) == 1 {
			line.bare = &k
		} else if isKind {
			mistakef("%s needs a line to itself, and its fields need =, as in psn=3", name)
		} else {
			line.selections = append(line.selections, s.parsePackets(name, fromDevice))
		}
	}
	line.changes = s.parseChanges(assignments, fromDevice)
	if line.bare == nil && fromDevice && line.has("payload") {
		mistakef("a message's payload is known already; give data=, or expect a kind of packet")
	}
	for _, c := range line.list {
		if line.bare != nil && !line.has("opcode") && !c.isIn(&packet.Packet{BTH: packet.BTH{Opcode: line.bare.opcode}}) {
			mistakef("%s has no %s", names[0], c.name)
		}
	}
	return line
}

func (s *Script) parsePackets(word string, fromDevice bool) selection {
	if _, named := s.posted[word]; !named && !strings.ContainsAny(word, ".[") {
		choices := slices.Concat(slices.Sorted(maps.Keys(s.posted)), slices.Sorted(maps.Keys(kinds[s.transport])))
		mistakef("there is no message or kind of packet %.40q; %s", word, spelling.Suggest(word, choices))
	}
	sel, rest := s.parseSelection(word)
	switch {
	case rest != "":
		mistakef("%.40q names no packets; write it like m, m[0], m[1:] or m.answer", word)
	case sel.fromDevice && !fromDevice:
		mistakef("%s comes from the device; did you mean to expect it?", word)
	case !sel.fromDevice && fromDevice:
		mistakef("%s comes from the tester; did you mean to inject it?", word)
	}
	return sel
}

// maxBatch bounds the packets that are in memory for one line, which may name a million.
const maxBatch = 1 << 14

// eachBatch gives use the line's packets, with their fields changed.
func (line packetLine) eachBatch(p *player, use func([]*packet.Packet)) {
	if line.bare != nil {
		use([]*packet.Packet{line.barePacket(p)})
		return
	}
	var batch []*packet.Packet
	found := map[string]bool{}
	for _, sel := range line.selections {
		if len(batch) >= maxBatch {
			use(batch)
			batch = nil
		}
		for _, b := range sel.packets(p) {
			batch = append(batch, line.apply(p, b, found))
		}
	}
	line.checkFound(p, found, batch[0].Opcode)
	use(batch)
}

func (line packetLine) step(use func(*player, []*packet.Packet)) step {
	return func(p *player) {
		line.eachBatch(p, func(batch []*packet.Packet) { use(p, batch) })
	}
}

func (line packetLine) barePacket(p *player) *packet.Packet {
	b := line.applyToOne(p, line.bare.build(p, line.fromDevice))
	if b.Opcode.Has(packet.HasPayload) && b.Opcode.EndsMessage() && !line.has("length") {
		b.RETH.Length = uint32(len(b.Payload))
	}
	if !line.has("msn") {
		b.AETH.MSN = p.MSNAt(b.PSN, b.AETH.Syndrome)
	}
	return b
}

// psnsOf counts those that a request takes.
func (p *player) psnsOf(b *packet.Packet) int {
	if b.Opcode == packet.RCReadRequest {
		return packet.Count(b.RETH.Length, p.MTU())
	}
	return 1
}

func (p *player) noteDeviceRequest(b *packet.Packet) { p.deviceLatest = b.PSN.Add(p.psnsOf(b) - 1) }

func (line packetLine) inject(p *player, packets []*packet.Packet) {
	if b := packets[0]; line.bare != nil && b.Opcode.IsRequest() {
		p.T.NeedOperation(line.bare.opcode.Operation())
		if b.PSN == p.NextRequest {
			p.NextRequest = b.PSN.Add(p.psnsOf(b))
		}
	}
	p.send(line.changes, packets)
}

func (p *player) send(all changes, packets []*packet.Packet) {
	route := p.T.Route
	if all.tclass != nil {
		p.T.Route.TrafficClass = uint8(all.tclass(p))
	}
	if all.hopLimit != nil {
		p.T.Route.HopLimit = uint8(all.hopLimit(p))
	}
	for _, b := range packets {
		if b.Opcode.IsRequest() {
			p.testerLatest = b.PSN
		}
		if all.badICRC {
			p.InjectDamaged(b, tester.SpoilICRC)
		}
	}
	if !all.badICRC {
		p.Inject(packets...)
	}
	p.T.Route = route
}

func (line packetLine) expect(p *player, packets []*packet.Packet) {
	for _, want := range packets {
		var got *tester.Frame
		if line.bare != nil {
			got = line.expectKind(p, want)
		} else {
			got = p.ExpectOneOf(want)
		}
		for _, c := range line.list {
			if c.get != nil && c.isIn(want) {
				tester.Equal(p.T, c.name+" of "+got.Opcode.String(), shown(c.get(want)), shown(c.get(&got.Packet)))
			}
		}
		if line.has("data") && want.Opcode.Has(packet.HasPayload) {
			p.T.EqualBytes("the payload", want.Payload, got.Payload)
		} else if line.has("payload") {
			tester.Equal(p.T, "length of the payload", len(want.Payload), len(got.Payload))
		}
		if got.Opcode.IsRequest() {
			p.noteDeviceRequest(&got.Packet)
		} else if got.Opcode.Operation() == packet.OpReadResponse {
			p.testerLatest = got.PSN.Add(1) // where the next response is due
		}
	}
}

func shown(n uint64) string {
	if n < 10 {
		return fmt.Sprint(n)
	}
	return fmt.Sprintf("%d (%#[1]x)", n)
}

// expectKind compares only the opcode, the QP, the PSN, and what kind of ACK or NAK it is.
func (line packetLine) expectKind(p *player, want *packet.Packet) *tester.Frame {
	name := want.Opcode.String()
	if s := want.AETH.Syndrome; want.Opcode == packet.RCAck && s.IsRNR() {
		name = "RC RNR NAK"
	} else if want.Opcode == packet.RCAck {
		name = "RC " + s.String()
	}
	outline := fmt.Sprintf("%s qp=%v psn=%d", name, want.DestQP, want.PSN)
	var got *tester.Frame
	if want.Opcode == packet.CongestionNotification {
		got = p.nextCNP()
	} else {
		got = p.Next(outline, p.EarlierThan(want))
	}
	a, b := want.AETH.Syndrome, got.AETH.Syndrome
	sameKind := want.Opcode != packet.RCAck || a == b || a.IsAck() && b.IsAck() || a.IsRNR() && b.IsRNR()
	if got.Opcode != want.Opcode || got.DestQP != want.DestQP || got.PSN != want.PSN || !sameKind {
		p.T.FailOn(got, outline)
	}
	p.NoteAnswered(got)
	return got
}

func (p *player) nextCNP() *tester.Frame {
	t := p.T
	if !t.AwaitCNP(t.Patience()) {
		t.FailSilent("a CNP", t.Patience())
	}
	got := t.CNPs[0]
	t.CNPs = t.CNPs[1:]
	t.CheckIntact(got)
	return got
}
