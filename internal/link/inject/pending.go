package inject

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// This file keeps the faults that are still to come: at a time, at a packet or at a work request.

// A Schedule has the moments of a fault.Spec, as ages of the link.
type Schedule struct{ Cut, Down, Up, Fatal time.Duration }

// atOnce is the earliest moment, since 0 is never.
const atOnce = time.Nanosecond

// reschedule replaces the moments that change has, which count from age.
func (in *Injector) reschedule(change Schedule, age time.Duration) {
	s := *in.schedule.Load()
	move := func(moment *time.Duration, after time.Duration) {
		if after != 0 {
			*moment = age + min(after, longestWait)
		}
	}
	move(&s.Cut, change.Cut)
	move(&s.Down, change.Down)
	move(&s.Fatal, change.Fatal)
	move(&s.Up, change.Up)
	if s.Up <= s.Down { // an up that comes first must not cancel the down
		s.Up = 0
	}
	in.schedule.Store(&s)
}

// longestWait keeps sums of times from overflowing.
const longestWait = 100 * 365 * 24 * time.Hour

// A countdown is a fault that waits for some more packets or requests of one kind.
type countdown[F any] struct {
	fault F
	op    packet.Operation
	left  int
}

type countdowns[F any] []countdown[F]

// count counts one packet or request, and takes out the faults that strike it.
func (c *countdowns[F]) count(op packet.Operation) (struck []F) {
	for i := range *c {
		if d := &(*c)[i]; d.op == op || d.op == packet.OpUnknown {
			d.left--
			if d.left == 0 {
				struck = append(struck, d.fault)
			}
		}
	}
	if struck != nil {
		*c = slices.DeleteFunc(*c, func(d countdown[F]) bool { return d.left == 0 })
	}
	return struck
}

func (c countdowns[F]) faults() (all []F) {
	for _, d := range c {
		all = append(all, d.fault)
	}
	return all
}

// add takes spec's chances and delays, and adds its other faults, whose times and counts start at age.
func (in *Injector) add(spec fault.Spec, age time.Duration) {
	in.spec = fault.Spec{
		Seed: spec.Seed, Loss: spec.Loss, Duplicate: spec.Duplicate, Reorder: spec.Reorder, Corrupt: spec.Corrupt, Delay: spec.Delay, Jitter: spec.Jitter,
	}
	in.reschedule(Schedule{spec.CutAfter, spec.DownAfter, spec.UpAfter, spec.FatalAfter}, age)
	for _, aim := range spec.Aimed {
		in.aims = append(in.aims, countdown[fault.Aim]{aim, aim.Op, aim.Nth})
	}
	for _, f := range spec.Failures {
		in.failures = append(in.failures, countdown[fault.Failure]{f, f.Op, f.Nth})
	}
}

// unused returns the faults that have done nothing by the given age.
func (in *Injector) unused(age time.Duration) fault.Spec {
	chance := func(p float64, action fault.Action) float64 {
		if in.chosen&action != 0 {
			return 0
		}
		return p
	}
	moment := func(at time.Duration) time.Duration {
		if Reached(at, age) {
			return 0
		}
		return at.Round(time.Microsecond)
	}
	s := in.schedule.Load()
	return fault.Spec{
		Loss: chance(in.spec.Loss, fault.Drop), Duplicate: chance(in.spec.Duplicate, fault.Duplicate),
		Reorder: chance(in.spec.Reorder, fault.Reorder), Corrupt: chance(in.spec.Corrupt, fault.Corrupt),
		CutAfter: moment(s.Cut), DownAfter: moment(s.Down), UpAfter: moment(s.Up), FatalAfter: moment(s.Fatal),
		Aimed: in.aims.faults(), Failures: in.failures.faults(),
	}
}

// Add adds settings, as fault.Spec.With does. Their times and counts start now, and those of earlier faults run on.
func (l *Outgoing) Add(settings string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	in := l.injector
	spec, err := in.spec.With(settings)
	if err != nil {
		return err
	}
	if spec.Seed != in.spec.Seed {
		in.random = rand.New(rand.NewPCG(spec.Seed, streamOf(l)))
	}
	in.add(spec, l.clock.Now().Sub(l.started))
	return nil
}

// Schedule returns the moments, and the time that they count from. It must not run at the same time as Set.
func (l *Outgoing) Schedule() (Schedule, clock.Time) { return *l.injector.schedule.Load(), l.started }

// JudgeRequest returns the status that a new work request is to fail with, or else success.
func (l *Outgoing) JudgeRequest(op packet.Operation) qp.Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	if struck := l.injector.failures.count(op); struck != nil {
		return struck[0].Status
	}
	return qp.Success
}

// Unused returns the faults that have done nothing yet.
func (l *Outgoing) Unused() fault.Spec {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.injector.unused(l.clock.Now().Sub(l.started))
}

// Unused returns the faults that have done nothing yet. It must not run at the same time as Receive.
func (l *Incoming) Unused() fault.Spec {
	if l.injector == nil {
		return fault.Spec{}
	}
	return l.injector.unused(l.clock.Now().Sub(l.started))
}
