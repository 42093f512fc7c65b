package stack

import (
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A place is as much as is known of where a call is.
type place struct {
	function string
	file     string
	line     int
	offset   string // "ib_send_bw+0x1a2b", for addr2line
}

func (p place) String() string {
	switch {
	case p.line > 0:
		return fmt.Sprintf("%s %s:%d", cmp.Or(p.function, p.offset), path.Base(p.file), p.line)
	case p.function != "":
		return fmt.Sprintf("%s (%s)", p.function, p.offset)
	}
	return p.offset
}

// isVerb reports whether the place is in one of the functions that the RDMA headers put into a program.
func (p place) isVerb() bool {
	if p.line > 0 {
		return strings.HasSuffix(p.file, "infiniband/verbs.h") || strings.HasSuffix(p.file, "rdma/rdma_verbs.h")
	}
	verb, _ := regexp.MatchString(`^(_*ibv_|rdma_(post|reg|dereg)_|rdma_get_(send|recv)_comp)`, p.function)
	return verb
}

// names is what a module says of its source.
type names struct {
	symbols []elf.Symbol
	debug   *dwarf.Data // may be nil
}

func readNames(file *elf.File) *names {
	n := new(names)
	n.symbols, _ = file.DynamicSymbols()
	if file.Section(".debug_info") == nil {
		if apart, err := elf.Open(debugPath(file)); err == nil {
			defer apart.Close()
			file = apart
		}
	}
	if all, err := file.Symbols(); err == nil {
		n.symbols = all
	}
	n.debug, _ = file.DWARF()
	return n
}

// debugPath returns where a distribution's debug package would put the file's debug information.
func debugPath(file *elf.File) string {
	const noteHeaderLen = 16
	section := file.Section(".note.gnu.build-id")
	if section == nil {
		return ""
	}
	note, _ := section.Data()
	if len(note) <= noteHeaderLen {
		return ""
	}
	id := note[noteHeaderLen:]
	return fmt.Sprintf("/usr/lib/debug/.build-id/%x/%x.debug", id[:1], id[1:])
}

// placesOf returns the places of an instruction, innermost first. There are several if functions were inlined.
func (m *module) placesOf(addr uint64) []place {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.places[addr] == nil {
		m.places[addr] = m.lookUp(addr)
	}
	return m.places[addr]
}

func (m *module) lookUp(addr uint64) (places []place) {
	places = []place{{offset: fmt.Sprintf("%s+%#x", m.name, addr)}}
	defer ignorePanic()
	if m.names == nil {
		m.names = readNames(m.file)
	}
	for _, s := range m.names.symbols {
		if elf.ST_TYPE(s.Info) == elf.STT_FUNC && addr-s.Value < s.Size {
			places[0].function = s.Name
		}
	}
	if m.names.debug == nil {
		return places
	}
	return sourceOf(m.names.debug, addr, places[0])
}

// sourceOf adds to p what the debug information says of addr.
func sourceOf(debug *dwarf.Data, addr uint64, p place) (places []place) {
	entries := debug.Reader()
	unit, err := entries.SeekPC(addr)
	if err != nil {
		return []place{p}
	}
	lines, _ := debug.LineReader(unit)
	if lines == nil {
		return []place{p}
	}
	p.file, p.line = lineOf(lines, addr)
	files := lines.Files()
	for _, scope := range slices.Backward(scopesOf(debug, entries, addr)) {
		p.function = nameOf(debug, scope)
		if scope.Tag == dwarf.TagSubprogram {
			break
		}
		places = append(places, p)
		file, _ := scope.Val(dwarf.AttrCallFile).(int64)
		line, _ := scope.Val(dwarf.AttrCallLine).(int64)
		p = place{offset: p.offset}
		if uint64(file) < uint64(len(files)) && files[file] != nil {
			p.file, p.line = files[file].Name, int(line)
		}
	}
	return append(places, p)
}

// lineOf reads the whole table, because LineReader.SeekPC misses code that is not in order of address, such as an optimized main.
func lineOf(lines *dwarf.LineReader, addr uint64) (file string, line int) {
	row, next := dwarf.LineEntry{EndSequence: true}, dwarf.LineEntry{}
	for ; lines.Next(&next) == nil; row = next {
		if !row.EndSequence && row.File != nil && row.Address <= addr && addr < next.Address {
			file, line = row.File.Name, row.Line
		}
	}
	return file, line
}

// scopesOf returns the function of a unit that holds addr, and then those inlined there.
func scopesOf(debug *dwarf.Data, entries *dwarf.Reader, addr uint64) (scopes []*dwarf.Entry) {
	for {
		e, err := entries.Next()
		if err != nil || e == nil || e.Tag == dwarf.TagCompileUnit {
			return scopes
		}
		if e.Tag != dwarf.TagSubprogram && e.Tag != dwarf.TagInlinedSubroutine {
			continue
		}
		ranges, _ := debug.Ranges(e)
		if slices.ContainsFunc(ranges, func(r [2]uint64) bool { return r[0] <= addr && addr < r[1] }) {
			scopes = append(scopes, e)
		}
	}
}

// nameOf follows an inlined copy to its original, and a definition to its declaration.
func nameOf(debug *dwarf.Data, e *dwarf.Entry) string {
	for hops := 0; hops < 4 && e != nil; hops++ {
		if name, ok := e.Val(dwarf.AttrName).(string); ok {
			return name
		}
		origin, ok := cmp.Or(e.Val(dwarf.AttrAbstractOrigin), e.Val(dwarf.AttrSpecification)).(dwarf.Offset)
		if !ok {
			break
		}
		entries := debug.Reader()
		entries.Seek(origin)
		e, _ = entries.Next()
	}
	return ""
}
