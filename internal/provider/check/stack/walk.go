package stack

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/process"
)

// Registers say where a thread will go on. The zero value is a place that is not known.
type Registers struct{ PC, SP, FP uint64 }

// A Walker walks stacks, and remembers the latest files that it has read. One goroutine may use it at a time.
type Walker struct {
	// Whole makes it go on to the start of the thread, and not stop at the few calls that are printed.
	Whole bool

	code    map[int][]code // by thread
	modules map[version]*module
}

// code is an executable mapping.
type code struct {
	process.Mapping
	module func() *module // nil if the file cannot be read
}

const (
	mostFrames  = 128
	mostThreads = 1 << 12
	mostFiles   = 256
)

// Forget makes the next Walk of a thread look at its mappings afresh.
func (w *Walker) Forget(thread int) { delete(w.code, thread) }

// Walk returns the calls that led a thread of p to r. The thread must be waiting.
func (w *Walker) Walk(p Process, thread int, memory abi.Memory, r Registers) *Stack {
	if w.code == nil || len(w.code) >= mostThreads || len(w.modules) >= mostFiles {
		w.code = map[int][]code{}
		w.modules = map[version]*module{}
	}
	s := &Stack{process: p, calls: make([]call, 0, 2*depth)}
	words := wordReader{memory: memory}
	for r.PC != 0 && len(s.calls) < mostFrames && (w.Whole || len(s.own()) < depth) {
		c, ok := w.locate(thread, r.PC-1) // a return address is that of the instruction after the call
		if !ok {
			break
		}
		if len(s.own()) == 0 && c.module.inRDMA {
			s.inRDMA++
		}
		s.calls = append(s.calls, c)
		r = c.module.unwind(c.addr, r, words.read)
	}
	return s
}

func (w *Walker) locate(thread int, pc uint64) (call, bool) {
	holds := func(c code) bool { return c.Start <= pc && pc < c.End }
	i := slices.IndexFunc(w.code[thread], holds)
	if i < 0 {
		w.code[thread] = w.codeOf(thread)
		i = slices.IndexFunc(w.code[thread], holds)
	}
	if i < 0 {
		return call{}, false
	}
	c := w.code[thread][i]
	m := c.module()
	if m == nil {
		return call{}, false
	}
	addr, ok := m.addressOf(pc - c.Start + c.Offset)
	return call{m, addr}, ok
}

func (w *Walker) codeOf(thread int) (list []code) {
	for m := range process.Mappings(thread) {
		if m.Mode[2] == 'x' {
			list = append(list, code{m, sync.OnceValue(func() *module { return w.moduleOf(thread, m.MappedFile) })})
		}
	}
	return list
}

// A version is a file as it was at some time. A test may write one program over another.
type version struct {
	process.MappedFile
	size, modified int64
}

func (w *Walker) moduleOf(thread int, file process.MappedFile) *module {
	path := pathTo(thread, file)
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	v := version{file, info.Size(), info.ModTime().UnixNano()}
	if w.modules[v] == nil {
		w.modules[v] = openModule(path, strings.TrimPrefix(strings.TrimSuffix(file.Path, deleted), "/memfd:"))
	}
	return w.modules[v]
}

// deleted is how /proc marks a file that has no name.
const deleted = " (deleted)"

// pathTo returns a way to open a file that a thread has mapped. One with no name may be its program, or gorxe's
// library, which a program under the seccomp filter gets from a descriptor of ours.
func pathTo(thread int, file process.MappedFile) string {
	if !strings.HasSuffix(file.Path, deleted) {
		return fmt.Sprintf("/proc/%d/root%s", thread, file.Path)
	}
	links, _ := filepath.Glob("/proc/self/fd/*") // the pattern is sound
	for _, link := range slices.Insert(links, 0, fmt.Sprintf("/proc/%d/exe", thread)) {
		if target, _ := os.Readlink(link); target == file.Path {
			return link
		}
	}
	return ""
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
		r.start = start
		r.page = make([]byte, pageSize)
		_ = r.memory.Read(start, r.page) // zeros end the walk
	}
	return binary.LittleEndian.Uint64(r.page[addr-r.start:])
}
