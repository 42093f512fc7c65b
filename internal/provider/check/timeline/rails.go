package timeline

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
)

// A Rail is where a step happens: in a process, or else at something that has only a name.
type Rail struct {
	Process stack.Process
	Second  bool // the other end of a connection from the process to itself

	Name    string
	Outside bool // of the run
}

// mostProcesses bounds those whose command line and last call are kept.
const mostProcesses = 256

type process struct {
	stack.Process
	command  string
	lastCall *Step
}

func (t *Timeline) find(p stack.Process) *process {
	i := slices.IndexFunc(t.processes, func(known *process) bool { return known.Process == p })
	if i < 0 {
		return nil
	}
	return t.processes[i]
}

// noteCall runs while the process waits in the call, so its command line can be read.
func (t *Timeline) noteCall(s *Step) {
	caller := s.Stack.Process()
	if p := t.find(caller); p != nil {
		p.lastCall = s
	} else if len(t.processes) < mostProcesses {
		t.processes = append(t.processes, &process{caller, commandOf(caller), s})
	}
}

// commandOf returns a process's name and its arguments, which tell a server from its client.
func commandOf(p stack.Process) string {
	const longest = 200
	file, err := os.Open(fmt.Sprintf("/proc/%d/cmdline", p.PID))
	if err != nil {
		return p.Name
	}
	defer file.Close()
	line, _ := io.ReadAll(io.LimitReader(file, 64<<10)) // the name will do alone
	words := strings.Split(strings.TrimRight(string(line), "\x00"), "\x00")
	words[0] = path.Base(cmp.Or(words[0], p.Name))
	return shorten(strings.Join(words, " "), longest)
}

// shorten cuts out the middle, since a client often differs from its server only by a last argument.
// It also replaces the bytes that are not UTF-8.
func shorten(text string, most int) string {
	runes := []rune(text)
	if len(runes) > most {
		tail := most / 3
		runes = slices.Concat(runes[:most-tail-1], []rune("…"), runes[len(runes)-tail:])
	}
	return string(runes)
}

func (t *Timeline) nameOf(r Rail) string {
	const longest = 32
	if r.Process.PID == 0 {
		return cmp.Or(r.Name, "the device")
	}
	name := r.Process.Name
	if p := t.find(r.Process); p != nil {
		name = p.command
	}
	if r.Second {
		name = "its other end"
	}
	return fmt.Sprintf("%d: %s", r.Process.PID, shorten(name, longest))
}

// ends returns the rails that a step touches.
func (s *Step) ends() []Rail {
	switch {
	case s.heading:
		return nil
	case s.To == nil:
		return []Rail{*s.From}
	case *s.To == *s.From: // a queue pair that is connected to itself
		other := *s.To
		other.Second = !other.Second
		return []Rail{*s.From, other}
	}
	return []Rail{*s.From, *s.To}
}

// A layout says which rail of the ladder each Rail is drawn on.
type layout struct {
	names []string
	sides map[Rail]ladder.Side
}

// layOut draws the rails in the order of their first steps. If there are too many, those that matter least share the last.
func (t *Timeline) layOut(steps []*Step) layout {
	const hasCalls, hasPackets, hasFindings = 1, 2, 3
	var rails []Rail
	weight := map[Rail]int{}
	blamed := map[*Step]bool{} // the work requests of the findings, by their first steps
	for _, s := range steps {
		if s.isFinding() {
			blamed[s.first] = true
		}
	}
	for _, s := range steps {
		w := hasCalls
		if blamed[s.first] {
			w = hasFindings
		} else if s.To != nil {
			w = hasPackets
		}
		for _, r := range s.ends() {
			if weight[r] == 0 {
				rails = append(rails, r)
			}
			weight[r] = max(weight[r], w)
		}
	}
	var others []Rail
	if len(rails) > ladder.MostRails {
		byWeight := slices.Clone(rails)
		slices.SortStableFunc(byWeight, func(a, b Rail) int { return weight[b] - weight[a] })
		own := byWeight[:ladder.MostRails-1]
		others = byWeight[len(own):]
		rails = slices.DeleteFunc(rails, func(r Rail) bool { return !slices.Contains(own, r) })
	}
	l := layout{sides: map[Rail]ladder.Side{}}
	for i, r := range rails {
		l.sides[r] = ladder.Side(i)
		l.names = append(l.names, t.nameOf(r))
	}
	if others != nil {
		l.names = append(l.names, fmt.Sprintf("%d others", len(others)))
	}
	return l
}

// sideOf also reports whether the Rail has its side to itself.
func (l layout) sideOf(r Rail) (side ladder.Side, own bool) {
	if side, own = l.sides[r]; own {
		return side, true
	}
	return ladder.MostRails - 1, false
}
