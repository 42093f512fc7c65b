// Package learn teaches RoCE with real runs of the engine on the simulator.
// A lesson only says what the two applications do. Every packet and every
// explanation comes from the engine's trace, so changing the network changes the story.
package learn

import (
	"fmt"
	"io"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/draw/anatomy"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// A Lesson is one short scene.
type Lesson struct {
	Name  string `json:"name"`
	Title string `json:"title"`

	intro, moral string
	faults       Faults
	dissect      bool // the text lists the fields of the first packet
	script       func(*stage)
}

// Find returns the lesson with a name, or with a number in the list.
func Find(name string) (*Lesson, error) {
	var names []string
	for i, l := range Lessons {
		if strings.EqualFold(l.Name, name) || strconv.Itoa(i+1) == name {
			return l, nil
		}
		names = append(names, l.Name)
	}
	return nil, fmt.Errorf("there is no lesson %q; choose from %s", name, strings.Join(names, ", "))
}

// Settings are what a reader may change.
type Settings struct {
	MTU     int
	Timeout qp.Timeout
	Faults  Faults
}

// Faults says what the network does to packets, which are numbered from 1 as they are sent.
type Faults map[int]fault.Action

// Defaults returns the settings that the lesson was written for.
func (l *Lesson) Defaults() Settings {
	faults := Faults{}
	maps.Copy(faults, l.faults)
	return Settings{MTU: 1024, Timeout: 14, Faults: faults}
}

// A Run is a lesson that has been played.
type Run struct {
	lesson   *Lesson
	settings Settings
	ladder   ladder.Ladder
	packets  []sentPacket
}

type sentPacket struct {
	step     int // its place in the ladder
	time     time.Time
	envelope packet.Envelope
	roce     []byte
}

// Play runs the lesson. The same settings always give the same run.
func (l *Lesson) Play(settings Settings) (*Run, error) {
	s, err := newStage(&Run{lesson: l, settings: settings, ladder: ladder.Ladder{Left: "client", Right: "server"}})
	if err != nil {
		return nil, err
	}
	defer s.close()
	l.script(s)
	if s.err != nil {
		return nil, fmt.Errorf("lesson %s: %w", l.Name, s.err)
	}
	return s.run, nil
}

// WriteText prints the story and the ladder.
func (r *Run) WriteText(w io.Writer) error {
	paragraph := func(text string) string { return strings.Join(ladder.Wrap(text, 76), "\n") + "\n" }
	var out strings.Builder
	fmt.Fprintf(&out, "%s\n\n%s\n", r.lesson.Title, paragraph(r.lesson.intro))
	_ = r.ladder.WriteText(&out) // a Builder never fails
	if r.lesson.dissect {
		fmt.Fprintf(&out, "\nThe first packet, field by field:\n\n%s", anatomy.Text(r.ladder.Steps[r.packets[0].step].Detail.Headers))
	}
	_, err := fmt.Fprintf(w, "%s\n%s", &out, paragraph(r.lesson.moral))
	return err
}

// WritePcap saves every packet as it left its sender, those that were then lost included.
func (r *Run) WritePcap(w io.Writer) error {
	out := capture.NewWriter(w)
	for _, p := range r.packets {
		out.WritePacket(p.time, p.envelope, p.roce)
	}
	return out.Close()
}

// Page returns the run as a page that stands alone.
func (r *Run) Page() *ladder.Page {
	return &ladder.Page{Title: r.lesson.Title, Intro: []string{r.lesson.intro}, Ladder: r.ladder, Outro: []string{r.lesson.moral}}
}
