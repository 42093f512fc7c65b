// Package learn teaches RoCE with real runs of the engine on the simulator.
// A lesson only says what the two applications do. Every packet and every
// explanation comes from the engine's trace, so changing the network changes the story.
//
// A [Site] answers a request for a page in three stages:
//  1. settings.go reads the query.
//  2. The lesson's script acts on a stage, and narrate.go turns the engine's events into steps.
//  3. page.go puts the run between the lesson's text and its challenge.
package learn

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/rxe/sim"
)

// A Lesson is one short scene.
type Lesson struct {
	Name   string `json:"name"`
	Title  string `json:"title"`
	Number int    `json:"number"`

	intro     []string      // true of every run
	picture   *picture      // under the intro
	terms     []ladder.Term // the words that it is the first to use
	moral     string        // true of the run as written
	tries     []string
	challenge challenge

	knobs  []*knob
	faults Faults // in the run as written
	sealed bool   // the reader cannot change the faults

	noState bool // the page has no table of state
	dissect bool // the text lists the fields of the first packet

	network func(Settings) sim.Config // nil for one that only takes time
	script  func(*stage)
}

// A challenge is a task for the reader, which a run meets or does not.
type challenge struct {
	task, hint string
	met        func(*Run) bool
}

// Lessons is the course, in order. Addresses and scripts depend on the names
// and numbers, so a new lesson goes at the end.
var Lessons = numbered(
	rdmaLesson, packetLesson, statesLesson, operationsLesson, segmentationLesson,
	lossLesson, lostACKLesson, rnrLesson, atomicsLesson, protectionLesson, cmLesson, unreliableLesson,
	congestionLesson, recoveryLesson, windowsLesson, captureLesson,
)

func numbered(lessons ...*Lesson) []*Lesson {
	for i, l := range lessons {
		l.Number = i
	}
	return lessons
}

// Find returns the lesson with a name or a number.
func Find(name string) (*Lesson, error) {
	var names []string
	for _, l := range Lessons {
		if strings.EqualFold(l.Name, name) || strconv.Itoa(l.Number) == name {
			return l, nil
		}
		names = append(names, l.Name)
	}
	return nil, fmt.Errorf("there is no lesson %q; choose from %s", name, strings.Join(names, ", "))
}

// glossary returns the terms of the whole course, in the order of their introduction.
func glossary() (terms []ladder.Term) {
	for _, l := range Lessons {
		terms = append(terms, l.terms...)
	}
	return terms
}
