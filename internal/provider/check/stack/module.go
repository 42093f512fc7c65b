package stack

import (
	"debug/elf"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sort"
	"strings"
	"sync"

	"golang.org/x/exp/mmap"
)

// A module is a program or a library. Its file may be gone by the time that names are wanted, and a run may have
// thousands. So it is mapped, which takes no descriptor, until no stack refers to it.
type module struct {
	path      string // as its process knows it
	inRDMA    bool
	isGo      bool
	file      *elf.File
	functions []function
	rules     map[uint64]rule

	mu     sync.Mutex
	names  *names
	places map[uint64][]place
}

// openModule opens the file at path, which its process knows by another. It returns nil for what is not a sound ELF file.
func openModule(path, knownAs string) *module {
	defer ignorePanic(debug.SetPanicOnFault(true))
	mapped, err := mmap.Open(path)
	if err != nil {
		return nil
	}
	file, err := elf.NewFile(mapped)
	if err != nil {
		return nil
	}
	m := &module{path: knownAs, file: file, isGo: goTable(file) != nil, rules: map[uint64]rule{}, places: map[uint64][]place{}}
	m.inRDMA = slices.ContainsFunc([]string{"libgorxe.", "libibverbs.", "librdmacm.", "librxe-rdmav"}, func(prefix string) bool {
		return strings.HasPrefix(m.name(), prefix)
	})
	if section := file.Section(".eh_frame"); section != nil {
		data, _ := section.Data() // with none, a walk ends here
		m.functions = readFunctions(data, section.Addr)
	}
	return m
}

// ignorePanic is deferred around debug/elf and debug/dwarf, which say that a malformed file may make them panic.
// So does reading a mapped file that has been cut short.
func ignorePanic(panickedOnFault bool) {
	_ = recover()
	debug.SetPanicOnFault(panickedOnFault)
}

func (m *module) name() string { return filepath.Base(m.path) }

// addressOf turns an offset in the file into the address that its tables use.
func (m *module) addressOf(offset uint64) (uint64, bool) {
	for _, p := range m.file.Progs {
		if p.Type == elf.PT_LOAD && offset-p.Off < p.Filesz {
			return offset - p.Off + p.Vaddr, true
		}
	}
	return 0, false
}

// unwind returns the registers of the caller of the function at addr, or zeros.
func (m *module) unwind(addr uint64, r Registers, read func(uint64) uint64) Registers {
	u := m.ruleAt(addr)
	if u == (rule{}) && m.isGo {
		// Go's functions are not in .eh_frame. They keep frame pointers, which also lead from C's stack to the goroutine's.
		return Registers{PC: read(r.FP + 8), SP: r.FP + 16, FP: read(r.FP)}
	}
	return u.unwind(r, read)
}

func (m *module) ruleAt(addr uint64) rule {
	r, known := m.rules[addr]
	if !known {
		i := sort.Search(len(m.functions), func(i int) bool { return m.functions[i].start > addr }) - 1
		if i >= 0 && addr < m.functions[i].end {
			r = m.functions[i].ruleAt(addr, m.file.Machine)
		}
		m.rules[addr] = r
	}
	return r
}
