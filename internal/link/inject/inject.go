// Package inject carries out a fault.Spec, for live links and the simulator alike.
package inject

import (
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/packet"
)

// An Injector decides the fate of each packet in a stream.
type Injector struct {
	spec   fault.Spec // for its chances and delays
	random *rand.Rand
	chosen fault.Action // the random faults that have struck

	schedule atomic.Pointer[Schedule] // Cut may run beside the other methods
	aims     countdowns[fault.Aim]
	failures countdowns[fault.Failure]
}

// New returns an Injector. Injectors with one spec but different streams make unrelated choices.
func New(spec fault.Spec, stream uint64) *Injector {
	in := &Injector{random: rand.New(rand.NewPCG(spec.Seed, stream))}
	in.schedule.Store(new(Schedule))
	in.add(spec, 0)
	return in
}

// Cut reports whether the link is dead at the given age.
func (in *Injector) Cut(age time.Duration) bool {
	s := in.schedule.Load()
	return Reached(s.Cut, age) || Reached(s.Fatal, age) || Reached(s.Down, age) && !Reached(s.Up, age)
}

// Reached reports whether a moment of a fault.Spec has come. There, 0 is never, and 1 ns is the start.
func Reached(moment, age time.Duration) bool { return moment != 0 && age+1 >= moment }

// Judge returns what to do to the next packet, sent when the link has the given age.
func (in *Injector) Judge(roce []byte, age time.Duration) (action fault.Action) {
	for _, aim := range in.aims.count(packet.Opcode(roce[0]).Operation()) {
		action |= aim.Action
	}
	if action&fault.Down != 0 {
		in.reschedule(Schedule{Down: atOnce}, age)
	}
	if action&fault.Fatal != 0 {
		in.reschedule(Schedule{Fatal: atOnce}, age)
	}
	if in.Cut(age) {
		action |= fault.Drop
	}
	return action | in.maybe(in.spec.Loss, fault.Drop) | in.maybe(in.spec.Duplicate, fault.Duplicate) |
		in.maybe(in.spec.Reorder, fault.Reorder) | in.maybe(in.spec.Corrupt, fault.Corrupt)
}

func (in *Injector) maybe(chance float64, action fault.Action) fault.Action {
	if chance > 0 && in.random.Float64() < chance {
		in.chosen |= action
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
