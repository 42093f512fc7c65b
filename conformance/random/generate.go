package random

import (
	"math/rand/v2"

	"github.com/gorxe/gorxe/conformance/tester"
)

const (
	maxDepth = 4
	maxSteps = 8
	retries  = 7
)

// A generator draws numbers that favour the edges, where designs go wrong.
type generator struct {
	*rand.Rand
	device *abilities
	sequence
}

func pick[V any](r *rand.Rand, choices ...V) V { return choices[r.IntN(len(choices))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func generate(r *rand.Rand, device *abilities) sequence {
	g := generator{Rand: r, device: device, sequence: sequence{role: asResponder, geometry: device.plain, sight: device.sight, depth: 1}}
	if device.streams {
		return g.stream()
	}
	ops, steps := device.answers, 1+g.IntN(maxSteps)
	disturbances := []Disturbance{undisturbed, undisturbed, gap, duplicate, lateDuplicate, lateDuplicate}
	if len(ops) == 0 || len(device.sends) > 0 && g.oneIn(4) {
		g.role = asRequester
		ops = device.sends
		steps = 1 + g.IntN(maxSteps/2)
		disturbances = []Disturbance{undisturbed, gap}
		if device.hasTimer {
			disturbances = append(disturbances, lostAnswer)
		}
	}
	if !device.slowToSet || g.oneIn(4) {
		g.settings()
	}
	for range steps {
		g.steps = append(g.steps, g.step(pick(r, ops...), pick(r, disturbances...)))
	}
	return g.sequence
}

func (g *generator) settings() {
	if others := g.device.others; len(others) > 0 && !g.oneIn(3) {
		g.geometry = pick(g.Rand, others...)
		g.setsMTU = true
	}
	g.depth = 1 + g.IntN(g.device.maxDepth)
	if g.device.setsPSN && g.oneIn(3) {
		g.wrapsIn = 1 + g.IntN(16)
	}
}

func (g *generator) step(op operation, disturbance Disturbance) step {
	s := step{op: op, disturbance: disturbance, length: tester.WordLen, packet: g.IntN(64), back: pick(g.Rand, 0, g.IntN(64)), matches: g.oneIn(2)}
	afterGap := len(g.steps) > 0 && g.steps[len(g.steps)-1].disturbance == gap // it needs a later packet to show
	s.joins = g.oneIn(2) || (afterGap || g.role == asRequester) && !g.oneIn(3)
	if op == opRead && g.role == asResponder && g.oneIn(4) {
		s.disturbance = resumed
	}
	s.operand = pick(g.Rand, g.Uint64(), g.Uint64(), 1, 1<<32-1, 1<<63, 1<<64-1)
	if !op.isAtomic() {
		s.length = min(g.messageLength(), g.longest(op))
	}
	s.offset = g.offset(s.length)
	if op.isAtomic() {
		s.offset -= s.offset % tester.WordLen
	}
	return s
}

// longest keeps a message to what every device must take, and must ask for in one piece.
func (g *generator) longest(op operation) int {
	const longestRead = 16 << 10
	switch {
	case g.role == asRequester:
		return min(6*g.mtu, longestRead)
	case op.isSend():
		return 4 * g.mtu
	}
	return g.length
}

func (g *generator) messageLength() int {
	nearly := pick(g.Rand, 0, 0, 0, -1, 1, g.IntN(9)-4)
	switch g.IntN(8) {
	case 0:
		return g.IntN(9)
	case 1:
		return g.IntN(g.mtu)
	case 2:
		return 8<<g.IntN(8) + nearly // the widths of buses, beats and cache lines
	case 3:
		return 64*(1+g.IntN(g.mtu/16)) + nearly
	case 4:
		return g.IntN(pick(g.Rand, 3, 3, 12) * g.mtu)
	}
	return g.mtu*(1+g.IntN(4)) + nearly
}

// offset places length bytes in the region.
func (g *generator) offset(length int) int {
	last := g.length - max(length, 1)
	offset := g.IntN(last + 1)
	line := pick(g.Rand, 8, 64, 256, 4096, 4096)
	boundary := offset + line - int((g.base+uint64(offset))%uint64(line))
	switch g.IntN(8) {
	case 0:
		offset = pick(g.Rand, 0, last)
	case 1:
		offset = boundary
	case 2:
		offset = boundary - length
	case 3, 4:
		offset = boundary - g.IntN(length+1)
	case 5, 6:
		if len(g.steps) > 0 {
			earlier := pick(g.Rand, g.steps...)
			offset = earlier.offset + pick(g.Rand, 0, earlier.length, g.IntN(earlier.length+1))
		}
	}
	return max(0, min(offset, last))
}

func (g *generator) stream() sequence {
	s := sequence{role: asStreamer}
	for range 1 + g.IntN(3) {
		s.steps = append(s.steps, step{length: 1 + g.IntN(12), disturbance: pick(g.Rand, undisturbed, gap, gap, gap, gap, lostAnswer)})
	}
	return s
}
