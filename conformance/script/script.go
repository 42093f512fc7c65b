// Package script reads cases that are written as text.
package script

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gorxe/gorxe/conformance/cm"
	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/packet"
)

// A case as text, which docs/cases.md describes, becomes a Case in three steps:
//  1. Parse cuts the file into cases, and those into lines of words.
//  2. Each line's statement (statements.go) checks its words, and returns a step.
//  3. The Case's Script plays the steps in order, with the same calls as a case in Go.

// The bounds of a script.
const (
	maxScriptSize = 1 << 20
	maxSteps      = 4096 // in one case

)

// Cases reads cases in the text format of docs/cases.md. The file's name is for
// messages, and names a case that has no name of its own. An error gives the line.
func Cases(file string, r io.Reader) ([]tester.Case, error) {
	scripts, err := Parse(file, r)
	cases := make([]tester.Case, len(scripts))
	for i, s := range scripts {
		cases[i] = s.Case
	}
	return cases, err
}

// A Script is a case that was read from text.
type Script struct {
	tester.Case
	Text  string
	steps []step
	lines []string // FILE:NUMBER of each step

	// What its lines have said so far.
	transport       packet.Transport
	options         []tester.Option
	posted          map[string]bool        // for each message, whether the device sends it
	work            map[string]tester.Work // and what it is, but for its length
	posts, receives int
	unreceived      int
	checks          int
	needsHost, isCM bool
	knowsOrder      bool // the byte order of atomics
	hasLost         bool // a packet, in a serve
	hasTimer        bool
	streams         bool
	hasSteps        bool // other than connect
	inRTR           bool
	accepted        bool // its CM connection
	requested       bool
}

// A step is one line, ready to be played.
type step func(*player)

// A mistake is what is wrong with a line. The parser panics with it.
type mistake string

func mistakef(format string, args ...any) { panic(mistake(fmt.Sprintf(format, args...))) }

// A scriptReader is a file that is being read.
type scriptReader struct {
	file         string
	lines        []string
	at           int // the index of the line in hand
	start        int // and of the first line of the case in hand
	scripts      []*Script
	names        map[string]bool
	rule, source []string // the words so far, of the case in hand
}

// Parse is [Cases], and keeps the text of each.
func Parse(file string, r io.Reader) (scripts []*Script, err error) {
	p := scriptReader{file: file, names: map[string]bool{}}
	if p.lines, err = tester.ReadLines(r, maxScriptSize); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	defer func() {
		switch stopped := recover().(type) {
		case nil:
		case mistake:
			scripts = nil
			err = fmt.Errorf("%s: %s", p.position(), stopped)
		default:
			panic(stopped)
		}
	}()
	for ; p.at < len(p.lines); p.at++ {
		p.parseLine(strings.TrimSpace(p.lines[p.at]))
	}
	if len(p.scripts) == 0 {
		return nil, fmt.Errorf("%s:1: there is no case in it; `gorxe conform --show responder/gap/nak` prints one", file)
	}
	p.endCase()
	return p.scripts, nil
}

func (p *scriptReader) position() string { return fmt.Sprintf("%s:%d", p.file, p.at+1) }

// longestName is not part of caseName, which would then take milliseconds to compile whenever gorxe starts.
const longestName = 200

var (
	caseName        = regexp.MustCompile(`^[\pL\pN_][\pL\pN_./-]*$`)
	spacedOperators = regexp.MustCompile(`\s*([-+^]?=|[-+*])\s*`)
)

func (p *scriptReader) parseLine(line string) {
	code, _, _ := strings.Cut(line, "#")
	words := strings.Fields(code)
	if len(words) == 0 {
		return
	}
	keyword := strings.ToLower(words[0])
	if keyword == "case" {
		if len(words) != 2 || !caseName.MatchString(words[1]) || utf8.RuneCountInString(words[1]) > longestName {
			mistakef("a case takes one name, of letters, digits and / . _ -, such as mine/lost-packet")
		}
		p.beginCase(words[1])
		return
	}
	if len(p.scripts) == 0 {
		base := filepath.Base(p.file)
		p.beginCase(strings.Join(strings.Fields(strings.TrimSuffix(base, filepath.Ext(base))), "-"))
	}
	s, prose := p.scripts[len(p.scripts)-1], strings.Fields(line)[1:]
	switch {
	case keyword == "rule":
		p.rule = append(p.rule, prose...)
	case keyword == "source":
		p.source = append(p.source, prose...)
	case len(s.steps) == maxSteps:
		mistakef("a case may have at most %d steps; split it", maxSteps)
	default:
		rest := spacedOperators.ReplaceAllString(strings.ToLower(strings.Join(words[1:], " ")), "$1")
		s.steps = append(s.steps, s.statement(keyword, strings.Fields(rest)))
		s.lines = append(s.lines, p.position())
	}
}

func (p *scriptReader) beginCase(name string) {
	if p.names[name] {
		mistakef("there is already a case %.80q in this file", name)
	}
	if len(p.scripts) > 0 {
		p.endCase()
	}
	s := &Script{Case: tester.Case{Name: name}, posted: map[string]bool{}, work: map[string]tester.Work{}}
	s.Script = s.play
	p.names[name] = true
	p.scripts = append(p.scripts, s)
	p.start = p.at
}

func (p *scriptReader) endCase() {
	s := p.scripts[len(p.scripts)-1]
	s.Text = strings.TrimSpace(strings.Join(p.lines[p.start:p.at], "\n")) + "\n"
	s.Rule = strings.Join(p.rule, " ")
	s.Source = cmp.Or(strings.Join(p.source, " "), fmt.Sprintf("%s:%d", p.file, p.start+1))
	p.rule = nil
	p.source = nil
	if s.checks == 0 {
		p.at = p.start
		mistakef("case %.80q checks nothing, so it could never fail; add a line such as expect, silence or memory", s.Name)
	}
}

// A player is a script in progress.
type player struct {
	*tester.QP
	flow     *tester.Flow
	cm       *cm.Connection
	messages map[string]*tester.Message        // all but the tester's SENDs
	sends    map[string]func() *tester.Message // which are built when a line needs them
	recent   map[string]*tester.Message        // SENDs that have been built

	// What PSNs count from, and the latest request: the tester's, and the device's.
	testerFirst, deviceFirst   packet.PSN
	testerLatest, deviceLatest packet.PSN
}

func (s *Script) play(t *tester.T) {
	if s.needsHost {
		t.NeedHost()
	} else if s.posts > 0 {
		t.NeedPost()
	}
	p := &player{messages: map[string]*tester.Message{}, sends: map[string]func() *tester.Message{}, recent: map[string]*tester.Message{}}
	switch {
	case s.streams:
		p.flow = tester.OpenFlow(t, s.options...)
		defer p.flow.Close()
		p.QP = p.flow.QP
	case s.isCM:
		p.cm = cm.Listening(t, s.options...)
		p.QP = p.cm.QP
	default:
		p.QP = t.Connect(s.transport, s.options...)
	}
	p.startCounting()
	for i, step := range s.steps {
		t.Line = s.lines[i]
		step(p)
	}
	t.Line = ""
}

// message returns a message that an earlier line has declared. The region and the send queue
// bound the others, but a case may declare gigabytes of SENDs, so only a few of those are kept.
func (p *player) message(name string) *tester.Message {
	if m := cmp.Or(p.messages[name], p.recent[name]); m != nil {
		return m
	}
	if len(p.recent) == tester.QueueLen {
		clear(p.recent)
	}
	p.recent[name] = p.sends[name]()
	return p.recent[name]
}

func (p *player) startCounting() {
	p.testerFirst = p.NextRequest
	p.testerLatest = p.NextRequest.Add(-1)
	p.deviceFirst = p.NextPosted
	p.deviceLatest = p.NextPosted.Add(-1)
}

// mistaken ends the run for a mistake that only playing the line could show.
func (p *player) mistaken(format string, args ...any) {
	p.T.Stop(fmt.Errorf("%s: %s", p.T.Line, fmt.Sprintf(format, args...)))
}

// choose looks a word up, and suggests another if it is not there.
func choose[V any](what, word string, choices map[string]V) V {
	value, ok := choices[word]
	if !ok {
		mistakef("there is no %s %.40q; %s", what, word, spelling.Suggest(word, slices.Sorted(maps.Keys(choices))))
	}
	return value
}
