package script

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/packet"
)

// A value is a number in a script, which may depend on the device.
type value func(*player) uint64

var symbols = map[string]value{
	"mtu":  func(p *player) uint64 { return uint64(p.MTU()) },
	"va":   func(p *player) uint64 { return p.Region.Addr },
	"end":  func(p *player) uint64 { return p.Region.End() },
	"rkey": func(p *player) uint64 { return uint64(p.Region.RKey) },
}

var signedTerm = regexp.MustCompile(`[-+][^-+]*|[^-+]+`)

// parseSum reads a sum of products, such as 2*mtu+100, and says whether it has only numbers.
func parseSum(text string) (sum value, constant bool) {
	if text == "" {
		mistakef("a number is missing")
	}
	type term struct {
		number  uint64
		symbols []value
	}
	var terms []term
	constant = true
	for _, signed := range signedTerm.FindAllString(text, -1) {
		t := term{number: 1}
		if signed[0] == '-' {
			t.number = -t.number
		}
		for factor := range strings.SplitSeq(strings.TrimLeft(signed, "+-"), "*") {
			if factor != "" && factor[0] > '9' {
				t.symbols = append(t.symbols, choose("value", factor, symbols))
				constant = false
			} else {
				t.number *= parseNumber(factor)
			}
		}
		terms = append(terms, t)
	}
	return func(p *player) (sum uint64) {
		for _, t := range terms {
			product := t.number
			for _, symbol := range t.symbols {
				product *= symbol(p)
			}
			sum += product
		}
		return sum
	}, constant
}

func parseNumber(text string) uint64 {
	digits, base := strings.ReplaceAll(text, "_", ""), 10 // a leading 0 does not mean octal
	if hex, isHex := strings.CutPrefix(digits, "0x"); isHex {
		digits = hex
		base = 16
	}
	n, err := strconv.ParseUint(digits, base, 64)
	if err != nil {
		mistakef("%.40q is no number; write it in decimal or after 0x, in at most 64 bits", text)
	}
	return n
}

// parseUpTo reads a value that must be from 0 to most.
func parseUpTo(what, text string, most uint64) value {
	const outOfRange = "%s must be from 0 to %d, and %.40s is not"
	sum, constant := parseSum(text)
	if constant && sum(nil) > most {
		mistakef(outOfRange, what, most, text)
	}
	return func(p *player) uint64 {
		n := sum(p)
		if n > most {
			p.mistaken(outOfRange, what, most, text)
		}
		return n
	}
}

// parseConstant is parseUpTo for a value that is needed before there is a QP.
func parseConstant(what, text string, most uint64) uint64 {
	if _, constant := parseSum(text); !constant {
		mistakef("%s must be a plain number here", what)
	}
	return parseUpTo(what, text, most)(nil)
}

func parseDuration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 || d > time.Minute {
		mistakef("%.40q is no time of up to a minute; write it like 250us, 40ms or 1.5s", text)
	}
	return d
}

// A selection is some of a message's packets: m, m[1], m[1:], m.answer, m.answer[-1].
type selection struct {
	text, message string
	answer        bool
	fromDevice    bool
	from, to      int // to is beyond the end if it was left out
}

var selectionSyntax = regexp.MustCompile(`^([a-z][a-z0-9_]*)(\.[a-z]*)?(?:\[(-?\d{1,5})\]|\[(-?\d{1,5})?:(-?\d{1,5})?\])?`)

const toTheEnd = 1 << 30

// parseSelection reads the selection that text starts with, and returns the rest.
func (s *Script) parseSelection(text string) (sel selection, rest string) {
	parts := selectionSyntax.FindStringSubmatch(text)
	if parts == nil {
		mistakef("%.40q names no packets; write it like m, m[0], m[1:] or m.answer", text)
	}
	sel = selection{text: parts[0], message: parts[1], to: toTheEnd}
	if parts[2] != "" {
		sel.answer = choose("part", parts[2], map[string]bool{".answer": true})
	}
	sel.fromDevice = choose("message", sel.message, s.posted) != sel.answer
	if sel.answer && s.transport != packet.RC {
		mistakef("only RC messages have an answer")
	}
	sel.from, _ = strconv.Atoi(parts[3] + parts[4]) // at most one is there, and none is 0
	if parts[3] != "" && sel.from != -1 {
		sel.to = sel.from + 1
	} else if parts[5] != "" {
		sel.to, _ = strconv.Atoi(parts[5])
	}
	return sel, text[len(parts[0]):]
}

func (sel selection) packets(p *player) []*packet.Packet {
	m := p.message(sel.message)
	all := m.Packets
	if sel.answer {
		all = m.Responses
	}
	place := func(i int) int {
		if i == toTheEnd {
			return len(all)
		} else if i < 0 {
			return len(all) + i
		}
		return i
	}
	from, to := place(sel.from), place(sel.to)
	if from < 0 || from >= to || to > len(all) {
		p.mistaken("%s is out of range: at an MTU of %d it has %s, counted from 0", sel.text, p.MTU(), spelling.Count(len(all), "packet"))
	}
	return all[from:to]
}

// A psnValue is a PSN in a script, given the first of its direction.
type psnValue func(p *player, first packet.PSN) packet.PSN

// parsePSN reads a distance from the first PSN, or from that of a packet: 3, m, m[1]+50.
func (s *Script) parsePSN(text string) psnValue {
	base := func(_ *player, first packet.PSN) packet.PSN { return first }
	if text != "" && text[0] > '9' {
		var sel selection
		sel, text = s.parseSelection(text)
		base = func(p *player, _ packet.PSN) packet.PSN { return sel.packets(p)[0].PSN }
		text = "0" + text
		if len(text) > 1 && text[1] != '+' && text[1] != '-' {
			mistakef("only + or - may follow %s in a PSN", sel.text)
		}
	}
	distance, constant := parseSum(text)
	if !constant || int64(distance(nil)) > int64(packet.MaxPSN) || int64(distance(nil)) < -int64(packet.MaxPSN) {
		mistakef("a distance between PSNs must be a plain number of at most 24 bits")
	}
	return func(p *player, first packet.PSN) packet.PSN { return base(p, first).Add(int(int64(distance(p)))) }
}
