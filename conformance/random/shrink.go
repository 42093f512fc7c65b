package random

import (
	"slices"

	"github.com/gorxe/gorxe/conformance/tester"
)

// maxTries bounds the shrinking of one failure, since each try may wait seconds for an answer.
const maxTries = 200

// shrink offers fails ever simpler sequences, and goes on from each that it reports true for.
func shrink(s sequence, fails func(sequence) bool) {
	tried := map[string]bool{write(s, longTimeout).text(): true}
	for improved := true; improved; {
		improved = false
		for _, candidate := range s.simpler() {
			text := write(candidate, longTimeout).text()
			if tried[text] || len(tried) > maxTries {
				continue
			}
			tried[text] = true
			if fails(candidate) {
				s = candidate
				improved = true
				break
			}
		}
	}
}

// simplifications each make a step plainer.
var simplifications = []func(s *step, mtu int){
	func(s *step, _ int) { s.disturbance = undisturbed },
	func(s *step, _ int) { s.joins = false },
	func(s *step, _ int) {
		switch s.op {
		case opWriteImm:
			s.op = opWrite
		case opSendImm:
			s.op = opSend
		}
	},
	func(s *step, _ int) { s.length = min(s.length, tester.WordLen) },
	func(s *step, mtu int) {
		if mtu > 0 && s.length > 2*mtu {
			s.length = mtu + 1 + (s.length-1)%mtu
		}
	},
	func(s *step, mtu int) {
		if s.length > mtu {
			s.length -= mtu
		}
	},
	func(s *step, _ int) { s.offset = 0 },
	func(s *step, _ int) { s.operand = 1 },
}

// simpler returns the sequences that are one move plainer than s, the boldest first.
func (s sequence) simpler() (all []sequence) {
	add := func(change func(*sequence)) {
		other := s
		other.steps = slices.Clone(s.steps)
		change(&other)
		if len(other.steps) > 0 {
			all = append(all, other)
		}
	}
	for n := (len(s.steps) + 1) / 2; n > 0; n /= 2 {
		for i := len(s.steps) - n; i >= 0; i -= n {
			add(func(o *sequence) { o.steps = slices.Delete(o.steps, i, i+n) })
		}
	}
	// A late duplicate counts back over the steps, so it must be aimed anew when one goes.
	for i := range s.steps {
		for back := range len(s.steps) - 1 {
			add(func(o *sequence) {
				o.steps = slices.Delete(o.steps, i, i+1)
				for j := range o.steps {
					if o.steps[j].disturbance == lateDuplicate {
						o.steps[j].back = back
					}
				}
			})
		}
	}
	add(func(o *sequence) { o.wrapsIn = 0 })
	add(func(o *sequence) { o.depth = 1 })
	for _, simplify := range simplifications {
		for i := range s.steps {
			add(func(o *sequence) { simplify(&o.steps[i], s.mtu) })
		}
	}
	return all
}
