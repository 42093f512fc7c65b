package analyze

import (
	"cmp"
	"time"
)

// maxIntervals is the most that a timeline has. It has more than half as many, unless the capture is very short.
const maxIntervals = 128

// An Interval is one step of a timeline.
type Interval struct {
	Time          time.Duration `json:"time_ns"` // when it starts
	Duration      time.Duration `json:"duration_ns"`
	Frame         int           `json:"frame"`           // the first that it counts; 0 if there is none
	BitsPerSecond float64       `json:"bits_per_second"` // goodput
	Activity
}

// Activity is what happened in an interval.
type Activity struct {
	Bytes       int64 `json:"bytes"`       // of payload that passed for the first time
	Retransmits int   `json:"retransmits"` // packets, counted where their go-back starts
	NAKs        int   `json:"naks"`        // of every kind
	ECNMarks    int   `json:"ecn_marks"`
	CNPs        int   `json:"cnps"`
	Pauses      int   `json:"pauses"` // frames
}

func (a *Activity) add(more Activity) {
	a.Bytes += more.Bytes
	a.Retransmits += more.Retransmits
	a.NAKs += more.NAKs
	a.ECNMarks += more.ECNMarks
	a.CNPs += more.CNPs
	a.Pauses += more.Pauses
}

// A timeline doubles the width of its intervals whenever the capture outgrows it.
type timeline struct {
	width     time.Duration
	intervals [maxIntervals]Interval
}

func (t *timeline) at(when time.Duration) *Interval {
	for when/maxIntervals >= t.width {
		var wider [maxIntervals]Interval
		for i, narrow := range t.intervals {
			wider[i/2].Frame = cmp.Or(wider[i/2].Frame, narrow.Frame)
			wider[i/2].add(narrow.Activity)
		}
		t.intervals = wider
		t.width *= 2
	}
	return &t.intervals[when/t.width]
}

func (t *timeline) add(at moment, more Activity) {
	interval := t.at(at.time)
	interval.Frame = min(cmp.Or(interval.Frame, at.frame), at.frame)
	interval.add(more)
}

// plot adds to the timeline. Until a flow is paired, a filter may not know that it wants it.
func (a *analysis) plot(f *flow, at moment, more Activity) {
	f.unplotted.add(more)
	if a.wants(f) {
		a.timeline.add(at, f.unplotted)
		f.unplotted = Activity{}
	}
}

// until returns the intervals of a capture that ends at end. One with no times has none.
func (t *timeline) until(end time.Duration) []Interval {
	if end == 0 {
		return []Interval{}
	}
	t.at(end)
	intervals := append([]Interval{}, t.intervals[:end/t.width+1]...)
	for i := range intervals {
		interval := &intervals[i]
		interval.Time = time.Duration(i) * t.width
		interval.Duration = t.width
		interval.BitsPerSecond = float64(interval.Bytes) * 8 / t.width.Seconds()
	}
	return intervals
}
