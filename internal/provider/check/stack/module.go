package stack

import (
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"sync"
)

// A module is a program or a library. Its file stays open, for it may be gone by the time that names are wanted.
type module struct {
	name      string
	file      *elf.File
	functions []function
	rules     map[uint64]rule

	mu     sync.Mutex
	names  *names
	places map[uint64][]place
}

// openModule returns nil for what is not a sound ELF file.
func openModule(path string) *module {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	defer ignorePanic()
	file, err := elf.Open(path)
	if err != nil {
		return nil
	}
	m := &module{name: filepath.Base(path), file: file, rules: map[uint64]rule{}, places: map[uint64][]place{}}
	if section := file.Section(".eh_frame"); section != nil {
		data, _ := section.Data() // with none, a walk ends here
		m.functions = readFunctions(data, section.Addr)
	}
	return m
}

// ignorePanic is deferred around debug/elf and debug/dwarf, which say that a malformed file may make them panic.
func ignorePanic() { _ = recover() }

func (m *module) isRDMALibrary() bool {
	return slices.ContainsFunc([]string{"libgorxe.", "libibverbs.", "librdmacm.", "librxe-rdmav"}, func(prefix string) bool {
		return strings.HasPrefix(m.name, prefix)
	})
}

// addressOf turns an offset in the file into the address that its tables use.
func (m *module) addressOf(offset uint64) (uint64, bool) {
	for _, p := range m.file.Progs {
		if p.Type == elf.PT_LOAD && offset-p.Off < p.Filesz {
			return offset - p.Off + p.Vaddr, true
		}
	}
	return 0, false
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
