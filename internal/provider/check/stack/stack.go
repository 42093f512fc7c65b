// Package stack finds the place in a program's source from which a verb was called.
//
// Walk follows the frames of a waiting thread by the .eh_frame tables of its files (cfi.go), so it
// needs no frame pointers. That is quick. Names and lines are slow, and are looked up only when
// a Stack is printed (symbols.go).
package stack

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/process"
)

// Registers say where a thread will go on. The zero value is a place that is not known.
type Registers struct{ PC, SP, FP uint64 }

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
	calls   []call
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

// HasCalls reports whether the stack leads to a place in the program.
func (s *Stack) HasCalls() bool { return s != nil && len(s.calls) > 0 }

// A Key is the same for stacks whose innermost calls are, in whichever process.
type Key [depth]call

// Key is quick, since it looks up no names.
func (s *Stack) Key() (k Key) {
	if s != nil {
		copy(k[:], s.calls)
	}
	return k
}

// A call is an instruction, by its address in a file.
type call struct {
	module *module
	addr   uint64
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

func (s *Stack) resolve() (places []string) {
	const most = 3
	if s == nil {
		return nil
	}
	for _, c := range s.calls {
		if len(places) > 0 && strings.HasPrefix(c.module.name, "libc.so") {
			break // the start of a thread
		}
		for _, p := range c.module.placesOf(c.addr) {
			if len(places) == 0 && p.isVerb() {
				continue
			}
			places = append(places, p.String())
			if p.function == "main" || len(places) == most {
				return places
			}
		}
	}
	return places
}

// A Walker walks stacks, and remembers the files that it has read. One goroutine may use it at a time.
type Walker struct {
	mappings map[int][]process.Mapping // by thread
	modules  map[process.MappedFile]*module
}

const (
	depth      = 5  // of the calls that are kept, outside the RDMA libraries
	mostFrames = 32 // that are walked
	mostKept   = 1 << 12
	mostFiles  = 256
)

// Forget makes the next Walk of a thread look at its mappings afresh.
func (w *Walker) Forget(thread int) { delete(w.mappings, thread) }

// Walk returns the calls that led a thread of p to r. The thread must be waiting.
func (w *Walker) Walk(p Process, thread int, memory abi.Memory, r Registers) *Stack {
	if w.modules == nil {
		w.mappings = map[int][]process.Mapping{}
		w.modules = map[process.MappedFile]*module{}
	}
	var calls [depth]call
	kept, words := 0, wordReader{memory: memory}
	for frames := 0; frames < mostFrames && kept < depth && r.PC != 0; frames++ {
		c, ok := w.locate(thread, r.PC-1) // a return address is that of the instruction after the call
		if !ok {
			break
		}
		if kept > 0 || !c.module.isRDMALibrary() {
			calls[kept] = c
			kept++
		}
		r = c.module.ruleAt(c.addr).unwind(r, words.read)
	}
	return &Stack{p, calls[:kept]}
}

func (w *Walker) locate(thread int, pc uint64) (call, bool) {
	holds := func(m process.Mapping) bool { return m.Start <= pc && pc < m.End }
	i := slices.IndexFunc(w.mappings[thread], holds)
	if i < 0 {
		if len(w.mappings) == mostKept {
			clear(w.mappings)
		}
		w.mappings[thread] = slices.DeleteFunc(slices.Collect(process.Mappings(thread)), func(m process.Mapping) bool { return m.Mode[2] != 'x' })
		i = slices.IndexFunc(w.mappings[thread], holds)
	}
	if i < 0 {
		return call{}, false
	}
	m := w.mappings[thread][i]
	file, tried := w.modules[m.MappedFile]
	if !tried && len(w.modules) < mostFiles {
		file = openModule(fmt.Sprintf("/proc/%d/root%s", thread, m.Path))
		w.modules[m.MappedFile] = file
	}
	if file == nil {
		return call{}, false
	}
	addr, ok := file.addressOf(pc - m.Start + m.Offset)
	return call{file, addr}, ok
}

// A wordReader reads a stack a page at a time.
type wordReader struct {
	memory abi.Memory
	start  uint64
	page   []byte
}

func (r *wordReader) read(addr uint64) uint64 {
	const pageSize = 4096
	if addr%8 != 0 {
		return 0
	}
	if start := addr &^ (pageSize - 1); r.page == nil || start != r.start {
		r.start, r.page = start, make([]byte, pageSize)
		_ = r.memory.Read(start, r.page) // zeros end the walk
	}
	return binary.LittleEndian.Uint64(r.page[addr-r.start:])
}
