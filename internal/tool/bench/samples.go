package bench

import (
	"slices"
	"time"
)

// samples keeps an even selection of any number of durations, in bounded memory.
type samples struct {
	kept         []time.Duration
	seen, stride int
}

func newSamples() samples { return samples{kept: make([]time.Duration, 0, 1<<16), stride: 1} }

func (s *samples) add(d time.Duration) {
	if s.seen++; s.seen%s.stride != 0 {
		return
	}
	s.kept = append(s.kept, d)
	if len(s.kept) == cap(s.kept) {
		for i := range len(s.kept) / 2 {
			s.kept[i] = s.kept[2*i+1]
		}
		s.kept = s.kept[:len(s.kept)/2]
		s.stride = 2 * s.stride
	}
}

// percentile returns microseconds.
func (s *samples) percentile(p int) float64 {
	slices.Sort(s.kept)
	return float64(s.kept[len(s.kept)*p/100]) / float64(time.Microsecond)
}
