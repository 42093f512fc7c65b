package learn

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/draw/plot"
	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

// A Run is a lesson that has been played.
type Run struct {
	lesson   *Lesson
	settings Settings // its Faults are those that met a packet
	notices  []string // about faults that met none

	ladder   ladder.Ladder
	packets  []sentPacket
	events   []trace.Event // without their packets
	stalled  bool          // it would never have ended
	findings []finding
	hidden   []int // the packets that the reader is not to see, by number

	// What particular lessons measure.
	bottleneck bottleneck
	rightFrame int
}

type sentPacket struct {
	identity
	label    string
	step     int // its place in the ladder, if it is drawn
	time     time.Time
	envelope packet.Envelope
	roce     []byte
}

// A finding is what a lesson makes of its run. It comes after the ladder.
type finding struct {
	title, text string
	plot        *plot.Plot
	more        []ladder.Block
}

// Play runs the lesson with the settings of a query such as "mtu=512&faults=drop:2".
// The same query always gives the same run. A mistake in it is a [*SettingError].
func (l *Lesson) Play(query string) (*Run, error) {
	settings, numbering, err := l.parse(query)
	if err != nil {
		return nil, &SettingError{err}
	}
	if numbering == nil || len(settings.Faults) == 0 {
		return l.play(settings, settings.Faults.byNumber())
	}
	earlier, err := l.play(*numbering, numbering.Faults.byNumber())
	if err != nil {
		return nil, err
	}
	return l.play(settings, settings.Faults.asIn(earlier))
}

func (l *Lesson) play(settings Settings, aims []aim) (*Run, error) {
	settings.Faults = Faults{}
	run := &Run{lesson: l, settings: settings, ladder: ladder.Ladder{Left: "client (requester)", Right: "server (responder)"}}
	network := sim.Config{Latency: 5 * time.Microsecond}
	if l.network != nil {
		network = l.network(settings)
	}
	s, err := newStage(run, network, aims)
	if err != nil {
		return nil, err
	}
	defer s.close()
	l.script(s)
	if s.err != nil {
		return nil, fmt.Errorf("lesson %s: %w", l.Name, s.err)
	}
	for _, missed := range s.aims {
		run.notices = append(run.notices, fmt.Sprintf("This run has no %s, so the fault on it (%s) is gone.", missed.name, harmOf(missed.action).name))
	}
	return run, nil
}

// WritePcap saves the packets as they left their senders, those that were then lost included.
func (r *Run) WritePcap(w io.Writer) error {
	out := capture.NewWriter(w)
	for i, p := range r.packets {
		if !slices.Contains(r.hidden, i+1) {
			out.WritePacket(p.time, p.envelope, p.roce)
		}
	}
	return out.Close()
}

// changed reports whether the run differs from the one that the lesson was written for.
func (r *Run) changed() bool {
	written := r.lesson.defaults()
	played := r.settings
	played.Answer = written.Answer // which only the challenge reads
	return r.lesson.query(played) != r.lesson.query(written)
}

// account says in a sentence what happened.
func (r *Run) account() string {
	var facts []string
	for _, fact := range []struct {
		count int
		noun  string
	}{
		{len(r.packets), "packet"},
		{r.count(trace.SequenceNAKSent) + r.count(trace.RNRSent) + r.count(trace.FatalNAKSent), "NAK"},
		{r.count(trace.TimerExpired), "timeout"},
	} {
		if fact.count > 0 {
			facts = append(facts, spelling.Count(fact.count, fact.noun))
		}
	}
	ending := "No work request fails."
	switch failure := r.failure(); {
	case r.stalled:
		ending = "The client never finishes."
	case failure != "":
		ending = fmt.Sprintf("The client's %s.", failure)
	}
	return fmt.Sprintf("It has %s. %s", strings.Join(facts, ", "), ending)
}

// The rest are the questions that challenges ask.

// all returns the events of a kind, at both ends.
func (r *Run) all(kind trace.Kind) []trace.Event {
	return slices.DeleteFunc(slices.Clone(r.events), func(e trace.Event) bool { return e.Kind != kind })
}

func (r *Run) count(kind trace.Kind) int { return len(r.all(kind)) }

func (r *Run) saw(kind trace.Kind) bool { return r.count(kind) > 0 }

// lost counts the dropped packets whose labels start with some words.
func (r *Run) lost(label string) (count int) {
	for number, action := range r.settings.Faults {
		if action == fault.Drop && strings.HasPrefix(r.packets[number-1].label, label) {
			count++
		}
	}
	return count
}

// lostOriginal reports whether a packet whose label starts with some words was dropped the first
// time that it was sent. To lose only a later copy, as of a needless resend, leaves nothing to repair.
func (r *Run) lostOriginal(label string) bool {
	return slices.ContainsFunc(r.settings.Faults.numbers(), func(number int) bool {
		p := r.packets[number-1]
		return r.settings.Faults[number] == fault.Drop && p.repeats == 0 && strings.HasPrefix(p.label, label)
	})
}

// lostOnly is lostOriginal for a run with no other fault. An empty label stands for any packet.
func (r *Run) lostOnly(label string) bool {
	return len(r.settings.Faults) == 1 && r.lostOriginal(label)
}

// failure describes the first work request that failed, or returns "".
func (r *Run) failure() string {
	for _, e := range r.all(trace.RequestCompleted) {
		if e.Status != rxe.StatusSuccess {
			return fmt.Sprintf("%v fails (%s)", e.Op, e.Status.Name())
		}
	}
	return ""
}

// duration is the time from the first packet to the last completion of a request.
func (r *Run) duration() time.Duration {
	done := r.all(trace.RequestCompleted)
	if len(done) == 0 {
		return 0
	}
	return done[len(done)-1].Time.Sub(r.packets[0].time)
}

func (r *Run) succeeded() bool { return !r.stalled && r.failure() == "" }
