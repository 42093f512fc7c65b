package fault

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorxe/gorxe/packet"
)

// Parse reads a Spec from settings separated by commas:
//
//	loss=1%  dup=0.5%  reorder=1%  corrupt=0.1%   random faults; 0.01 means 1% too
//	seed=7                                        which random faults
//	delay=2ms  jitter=1ms                         for every packet
//	cut=2s                                        the link goes dead after this long
//	down=2s  up=5s                                the port goes down, and comes back
//	fatal=3s                                      the device is removed
//	drop=write:3  dup=ack:1  corrupt=any:10       the n-th packet of one kind
//
// The kinds are any, send, write, read, cmp_swap, fetch_add, flush, atomic_write,
// read_response, ack, atomic_ack and cnp.
func Parse(text string) (Spec, error) {
	s, err := Spec{}.With(text)
	if err == nil {
		err = s.checkOrder()
	}
	if err != nil {
		return Spec{}, err
	}
	return s, nil
}

// With returns s with more settings, written as for Parse. Each replaces the
// value that s has for it, except that aimed faults add up. Since more may
// follow, the order of down, up and fatal is left to Check.
func (s Spec) With(text string) (Spec, error) {
	s.Aimed = slices.Clone(s.Aimed)
	given := map[string]bool{}
	for setting := range strings.SplitSeq(text, ",") {
		name, value, _ := strings.Cut(strings.ToLower(setting), "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if name == "" && value == "" {
			continue
		}
		if name == "drop" {
			name = "loss"
		}
		err := s.set(name, value)
		if aimed := strings.Contains(value, ":"); err == nil && !aimed {
			if given[name] {
				err = errors.New("it is set twice; keep one")
			}
			given[name] = true
		}
		if err != nil {
			return Spec{}, fmt.Errorf("%w: %q: %w", ErrSpec, strings.TrimSpace(setting), err)
		}
	}
	if err := s.checkRanges(); err != nil {
		return Spec{}, err
	}
	return s, nil
}

func (s *Spec) set(name, value string) (err error) {
	switch name {
	case "loss":
		return s.setFault(&s.Loss, Drop, value)
	case "dup":
		return s.setFault(&s.Duplicate, Duplicate, value)
	case "reorder":
		return s.setFault(&s.Reorder, Reorder, value)
	case "corrupt":
		return s.setFault(&s.Corrupt, Corrupt, value)
	case "delay":
		s.Delay, err = parseTime(value)
	case "jitter":
		s.Jitter, err = parseTime(value)
	case "cut":
		s.CutAfter, err = parseMoment(value)
	case "down":
		s.DownAfter, err = parseMoment(value)
	case "up":
		s.UpAfter, err = parseMoment(value)
	case "fatal":
		s.FatalAfter, err = parseMoment(value)
	case "seed":
		if s.Seed, err = strconv.ParseUint(value, 10, 64); err != nil {
			return errors.New("the seed must be a whole number, such as 7")
		}
	default:
		return errors.New("the settings are loss (or drop), dup, reorder, corrupt, delay, jitter, cut, down, up, fatal and seed, as in loss=1%,seed=7")
	}
	return err
}

func parseTime(value string) (time.Duration, error) {
	d, err := time.ParseDuration(value)
	if err != nil {
		return 0, errors.New("give a time with its unit, such as 500us, 2ms or 3s")
	}
	return d, nil
}

// parseMoment reads 0s, which means from the start, as the earliest time that is not "never".
func parseMoment(value string) (time.Duration, error) {
	d, err := parseTime(value)
	return cmp.Or(d, time.Nanosecond), err
}

func (s *Spec) setFault(chance *float64, action Action, value string) error {
	if kind, nth, aimed := strings.Cut(value, ":"); aimed {
		return s.addAim(action, strings.TrimSpace(kind), strings.TrimSpace(nth))
	}
	number, percent := strings.CutSuffix(value, "%")
	p, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if percent {
		p /= 100
	}
	// A bare 1 could mean 1% or every packet, so it must be spelled out.
	if err != nil || !isChance(p) || !percent && p == 1 {
		return errors.New("give a chance from 0% to 100%, such as 1% or 0.01, or one packet, such as write:3")
	}
	*chance = p
	return nil
}

func (s *Spec) addAim(action Action, kind, nth string) error {
	n, err := strconv.Atoi(nth)
	if err != nil || n < 1 {
		return errors.New("packets are counted from 1, as in write:3")
	}
	var kinds []string
	for op := packet.OpUnknown; op <= packet.OpCNP; op++ {
		name := strings.ToLower(op.String())
		if op == packet.OpUnknown {
			name = "any"
		}
		if name == kind {
			s.Aimed = append(s.Aimed, Aim{action, op, n})
			return nil
		}
		kinds = append(kinds, name)
	}
	return fmt.Errorf("the kinds of packet are %s", strings.Join(kinds, ", "))
}
