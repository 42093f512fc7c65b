package fault

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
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
//	down=write:300  fatal=send:10                 at that packet, in place of a time
//	fail=send:9:RETRY_EXC_ERR                     the n-th work request of one kind ends so
//
// Alone, down, up and fatal mean at once.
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
// value that s has for it, except that aimed faults and failures add up. Since more may
// follow, the order of down, up and fatal is left to Check.
func (s Spec) With(text string) (Spec, error) {
	s.Aimed = slices.Clone(s.Aimed)
	s.Failures = slices.Clone(s.Failures)
	given := map[string]bool{}
	for setting := range strings.SplitSeq(text, ",") {
		name, value, hasValue := strings.Cut(strings.ToLower(setting), "=")
		name = strings.TrimSpace(name)
		value = strings.TrimSpace(value)
		if name == "" && value == "" {
			continue
		}
		if name == "drop" {
			name = "loss"
		}
		if !hasValue && slices.Contains([]string{"down", "up", "fatal"}, name) {
			value = "0s"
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
		return s.setMoment(&s.DownAfter, Down, value)
	case "up":
		s.UpAfter, err = parseMoment(value)
	case "fatal":
		return s.setMoment(&s.FatalAfter, Fatal, value)
	case "fail":
		return s.addFailure(value)
	case "seed":
		s.Seed, err = strconv.ParseUint(value, 10, 64)
		if err != nil {
			return errors.New("the seed must be a whole number, such as 7")
		}
	default:
		return errors.New("the settings are loss (or drop), dup, reorder, corrupt, delay, jitter, cut, down, up, fatal, fail and seed, as in loss=1%,seed=7")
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

func (s *Spec) setMoment(moment *time.Duration, action Action, value string) (err error) {
	if strings.Contains(value, ":") {
		return s.addAim(action, value)
	}
	*moment, err = parseMoment(value)
	if err != nil {
		return fmt.Errorf("%w, or a packet, such as write:300", err)
	}
	return nil
}

func (s *Spec) setFault(chance *float64, action Action, value string) error {
	if strings.Contains(value, ":") {
		return s.addAim(action, value)
	}
	number, percent := strings.CutSuffix(value, "%")
	p, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if percent {
		p /= 100
	}
	ambiguous := !percent && p == 1 // a bare 1 could mean 1% or every packet
	if err != nil || !isChance(p) || ambiguous {
		return errors.New("give a chance from 0% to 100%, such as 1% or 0.01, or one packet, such as write:3")
	}
	*chance = p
	return nil
}

func (s *Spec) addAim(action Action, value string) error {
	kind, nth, _ := strings.Cut(value, ":")
	n, err := strconv.Atoi(strings.TrimSpace(nth))
	if err != nil || n < 1 {
		return errors.New("packets are counted from 1, as in write:3")
	}
	kinds := kindsUpTo(packet.OpCNP)
	op := slices.Index(kinds, strings.TrimSpace(kind))
	if op < 0 {
		return fmt.Errorf("the kinds of packet are %s", strings.Join(kinds, ", "))
	}
	s.Aimed = append(s.Aimed, Aim{action, packet.Operation(op), n})
	return nil
}

func (s *Spec) addFailure(value string) error {
	kind, rest, _ := strings.Cut(value, ":")
	nth, status, _ := strings.Cut(rest, ":")
	kind = strings.TrimSpace(kind)
	kinds := kindsUpTo(packet.OpAtomicWrite)
	op := slices.Index(kinds, kind)
	switch {
	case strings.HasPrefix(kind, "ibv_") || strings.HasPrefix(kind, "rdma_"):
		return errors.New("only the --faults of `gorxe run` and `gorxe fault` can fail a call; here, name a work request, as in fail=send:9")
	case op < 0:
		return fmt.Errorf("give a call, as in fail=ibv_reg_mr:40, or a kind of work request, as in fail=send:9; %s", spelling.Suggest(kind, kinds))
	}
	n, err := strconv.Atoi(strings.TrimSpace(nth))
	if err != nil || n < 1 {
		return fmt.Errorf("work requests are counted from 1, as in fail=%s:9", kind)
	}
	ending, err := parseStatus(status)
	s.Failures = append(s.Failures, Failure{packet.Operation(op), n, ending})
	return err
}

func parseStatus(text string) (qp.Status, error) {
	name := strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), "IBV_WC_")
	if i := slices.Index(ibv.Statuses, cmp.Or(ibv.Status(name), ibv.RetryExceeded)); i > 0 {
		return qp.Status(i), nil
	}
	var failures []string
	for _, status := range ibv.Statuses[1:] {
		failures = append(failures, string(status))
	}
	return 0, fmt.Errorf("that is not the status of a failure; %s", spelling.Suggest(name, failures))
}

// kindsUpTo names the operations, each at its own number. Those of requests come first.
func kindsUpTo(last packet.Operation) (kinds []string) {
	for op := range last + 1 {
		kinds = append(kinds, kindOf(op))
	}
	return kinds
}

func kindOf(op packet.Operation) string {
	if op == packet.OpUnknown {
		return "any"
	}
	return strings.ToLower(op.String())
}
