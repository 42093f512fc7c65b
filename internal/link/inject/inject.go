// Package inject carries out a fault.Spec, for live links and the simulator alike.
package inject

import (
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/packet"
)

// An Injector decides the fate of each packet in a stream.
type Injector struct {
	spec   fault.Spec
	random *rand.Rand
	total  int
	counts map[packet.Operation]int
}

// New returns an Injector. Injectors with one spec but different streams make unrelated choices.
func New(spec fault.Spec, stream uint64) *Injector {
	spec.Aimed = slices.Clone(spec.Aimed)
	return &Injector{spec: spec, random: rand.New(rand.NewPCG(spec.Seed, stream)), counts: map[packet.Operation]int{}}
}

// Cut reports whether the link is dead at the given age.
func (in *Injector) Cut(age time.Duration) bool {
	s := &in.spec
	return Reached(s.CutAfter, age) || Reached(s.FatalAfter, age) || Reached(s.DownAfter, age) && !Reached(s.UpAfter, age)
}

// Reached reports whether a moment of a fault.Spec has come. There, 0 is never, and 1 ns is the start.
func Reached(moment, age time.Duration) bool { return moment != 0 && age+1 >= moment }

// Judge returns what to do to the next packet, sent when the link has the given age.
func (in *Injector) Judge(roce []byte, age time.Duration) (action fault.Action) {
	op := packet.Opcode(roce[0]).Operation()
	in.total++
	in.counts[op]++
	for _, aim := range in.spec.Aimed {
		if aim.Op == packet.OpUnknown && aim.Nth == in.total || aim.Op == op && aim.Nth == in.counts[op] {
			action |= aim.Action
		}
	}
	if in.Cut(age) {
		action |= fault.Drop
	}
	return action | in.maybe(in.spec.Loss, fault.Drop) | in.maybe(in.spec.Duplicate, fault.Duplicate) |
		in.maybe(in.spec.Reorder, fault.Reorder) | in.maybe(in.spec.Corrupt, fault.Corrupt)
}

func (in *Injector) maybe(chance float64, action fault.Action) fault.Action {
	if chance > 0 && in.random.Float64() < chance {
		return action
	}
	return 0
}

// Delay returns how long to hold a packet back. Reordering adds holdBack.
func (in *Injector) Delay(action fault.Action, holdBack time.Duration) time.Duration {
	delay := in.spec.Delay
	if in.spec.Jitter > 0 {
		delay += time.Duration(in.random.Int64N(int64(in.spec.Jitter)))
	}
	if action&fault.Reorder != 0 {
		delay += holdBack
	}
	return delay
}

// Corrupt flips one bit that the ICRC covers.
func (in *Injector) Corrupt(roce []byte) {
	i := in.random.IntN(len(roce) - 1)
	if i >= packet.ICRCMaskedByte {
		i++
	}
	roce[i] ^= 1 << in.random.IntN(8)
}

// Copies returns how many times a packet is to be delivered.
func Copies(action fault.Action) int {
	switch {
	case action&fault.Drop != 0:
		return 0
	case action&fault.Duplicate != 0:
		return 2
	}
	return 1
}

// Describe says in words what an action does.
func Describe(action fault.Action) string {
	if action&fault.Drop != 0 {
		return "dropped"
	}
	var words []string
	for i, word := range []string{"duplicated", "reordered", "corrupted"} {
		if action&(fault.Duplicate<<i) != 0 {
			words = append(words, word)
		}
	}
	return strings.Join(words, ", ")
}
