package fault

import (
	"fmt"
	"strings"
	"time"

	"github.com/gorxe/gorxe/internal/ibv"
)

// String writes s as Parse reads it.
func (s Spec) String() string {
	var settings []string
	add := func(format string, args ...any) { settings = append(settings, fmt.Sprintf(format, args...)) }
	actions := []string{"loss", "dup", "reorder", "corrupt", "down", "fatal"} // in the order of their bits
	for i, chance := range []float64{s.Loss, s.Duplicate, s.Reorder, s.Corrupt} {
		if chance != 0 {
			add("%s=%.12g%%", actions[i], 100*chance)
		}
	}
	for i, d := range []time.Duration{s.Delay, s.Jitter, s.CutAfter, s.DownAfter, s.UpAfter, s.FatalAfter} {
		if d != 0 {
			add("%s=%v", []string{"delay", "jitter", "cut", "down", "up", "fatal"}[i], d)
		}
	}
	actions[0] = "drop"
	for _, aim := range s.Aimed {
		for i, name := range actions {
			if aim.Action&(1<<i) != 0 {
				add("%s=%s:%d", name, kindOf(aim.Op), aim.Nth)
			}
		}
	}
	for _, f := range s.Failures {
		add("fail=%s:%d:%s", kindOf(f.Op), f.Nth, ibv.StatusOf(f.Status))
	}
	if s.Seed != 0 {
		add("seed=%d", s.Seed)
	}
	return strings.Join(settings, ",")
}
