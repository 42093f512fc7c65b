// Package stack finds the place in a program's source from which a verb was called.
//
// Walk follows the frames of a waiting thread (walk.go) by the .eh_frame tables of its files (cfi.go), so it
// needs no frame pointers. That is quick. Names and lines are slow, and are looked up only when
// a Stack is printed or matched (symbols.go).
package stack

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
)

// A Process is one of the run's. The zero value is one that is not known.
type Process struct {
	PID  int    `json:"pid"`
	Name string `json:"name"` // as ps shows it
}

func (p Process) String() string { return fmt.Sprintf("%d %q", p.PID, p.Name) }

// A Stack is the chain of calls that led a process to a verb. It has no calls where only the process is known.
// Nil is a stack of which nothing is known.
type Stack struct {
	process Process
	calls   []call // innermost first
	inRDMA  int    // how many of the first are in the RDMA libraries
}

// In returns the stack of which only the process is known.
func In(p Process) *Stack { return &Stack{process: p} }

// Process returns the process that made the calls.
func (s *Stack) Process() Process {
	if s == nil {
		return Process{}
	}
	return s.process
}

// A call is an instruction, by its address in a file.
type call struct {
	module *module
	addr   uint64
}

// own returns the calls from the innermost that is not in the RDMA libraries.
func (s *Stack) own() []call {
	if s == nil {
		return nil
	}
	return s.calls[s.inRDMA:]
}

// HasCalls reports whether the stack leads to a place in the program.
func (s *Stack) HasCalls() bool { return len(s.own()) > 0 }

// depth is how many of the program's calls it takes to print a stack. Some may be in wrappers, which are left out.
const depth = 8

// A Key is the same for stacks that are printed the same, in whichever process.
type Key [depth]call

// Key is quick, since it looks up no names.
func (s *Stack) Key() (k Key) {
	copy(k[:], s.own())
	return k
}

// Hash adds every call to h.
func (s *Stack) Hash(h *maphash.Hash) {
	if s != nil {
		for _, c := range s.calls {
			maphash.WriteComparable(h, c)
		}
	}
}

// Names returns the function of each call, and the paths of its source and of its program or library.
func (s *Stack) Names() (functions, paths []string) {
	if s == nil {
		return nil, nil
	}
	for _, c := range s.calls {
		paths = append(paths, c.module.path)
		for _, p := range c.module.placesOf(c.addr) {
			if p.function != "" {
				functions = append(functions, p.function)
			}
			if p.file != "" {
				paths = append(paths, p.file)
			}
		}
	}
	return functions, paths
}

// Location returns the innermost place that is not in the RDMA libraries, such as "main client.c:88".
func (s *Stack) Location() string {
	if places := s.resolve(); len(places) > 0 {
		return places[0]
	}
	return ""
}

// String returns the location and its callers.
func (s *Stack) String() string { return strings.Join(s.resolve(), ", from ") }

func (s *Stack) resolve() (texts []string) {
	const most = 3
	own := s.own()
	var places []place
	for _, c := range own[:min(depth, len(own))] {
		if len(places) > 0 && strings.HasPrefix(c.module.name(), "libc.so") {
			break // the start of a thread
		}
		places = append(places, c.module.placesOf(c.addr)...)
	}
	// A stripped Go program has names for its Go and none for its C, so cgo's wrappers cannot be told from the rest of that.
	if i := slices.IndexFunc(places, place.isGlue); i >= 0 && !slices.ContainsFunc(places[:i], place.hasName) {
		places = places[i:]
	}
	for _, p := range places {
		if p.isGlue() || len(texts) == 0 && p.isVerb() {
			continue
		}
		texts = append(texts, p.String())
		if p.function == "main" || len(texts) == most {
			break
		}
	}
	return texts
}

// InCM reports whether librdmacm has made the call, on behalf of the program.
func (s *Stack) InCM() bool {
	return s != nil && slices.ContainsFunc(s.calls[:s.inRDMA], func(c call) bool { return strings.HasPrefix(c.module.name(), "librdmacm.") })
}
