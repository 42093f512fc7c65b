package stack

import (
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"debug/gosym"
	"fmt"
	"path"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"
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
	return verbs.MatchString(p.function)
}

// isGlue reports whether the place is in what cgo and Go's runtime put between a program's own functions.
func (p place) isGlue() bool { return glue.MatchString(p.function) }

func (p place) hasName() bool { return p.function != "" }

var (
	verbs = regexp.MustCompile(`^(_*ibv_|rdma_(post|reg|dereg)_|rdma_get_(send|recv)_comp)`)
	glue  = regexp.MustCompile(`^runtime\.|_C2?func_`)
)

// readable turns the symbol of a C++ or Rust function into a name like "net::Queue::post".
func readable(symbol string) string {
	const longest = 12 // as a power of two
	return demangle.Filter(symbol, demangle.NoParams, demangle.NoTemplateParams, demangle.NoClones, demangle.NoABITags, demangle.MaxLength(longest))
}

// names is what a module says of its source.
type names struct {
	symbols []elf.Symbol
	debug   *dwarf.Data  // may be nil
	golang  *gosym.Table // likewise
}

func readNames(file *elf.File) *names {
	n := new(names)
	n.symbols, _ = file.DynamicSymbols()
	dynamic, loaded := n.symbols, file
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
	if n.debug == nil {
		n.golang = readGoNames(loaded, dynamic)
	}
	return n
}

// goTable returns the section of a Go program that has its names and lines, or nil.
func goTable(file *elf.File) *elf.Section {
	return cmp.Or(file.Section(".gopclntab"), file.Section(".data.rel.ro.gopclntab"))
}

// readGoNames is for a stripped Go program, such as those of `go test` and `go run`. Its table counts addresses from
// the start of the Go code. A function that every cgo program exports shows where that is.
func readGoNames(file *elf.File, exported []elf.Symbol) *gosym.Table {
	const landmark = "_cgo_topofstack"
	section := goTable(file)
	i := slices.IndexFunc(exported, func(s elf.Symbol) bool { return s.Name == landmark })
	if section == nil || i < 0 {
		return nil
	}
	data, _ := section.Data()
	table, err := gosym.NewTable(nil, gosym.NewLineTable(data, 0))
	if err != nil || table.LookupFunc(landmark) == nil {
		return nil
	}
	table, _ = gosym.NewTable(nil, gosym.NewLineTable(data, exported[i].Value-table.LookupFunc(landmark).Entry))
	return table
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
	places = []place{{offset: fmt.Sprintf("%s+%#x", m.name(), addr)}}
	defer ignorePanic(debug.SetPanicOnFault(true))
	if m.names == nil {
		m.names = readNames(m.file)
	}
	for _, s := range m.names.symbols {
		if elf.ST_TYPE(s.Info) == elf.STT_FUNC && addr-s.Value < s.Size {
			places[0].function = s.Name
		}
	}
	if m.names.golang != nil {
		if file, line, function := m.names.golang.PCToLine(addr); function != nil {
			return []place{{function.Name, file, line, places[0].offset}}
		}
	}
	if m.names.debug != nil {
		places = sourceOf(m.names.debug, addr, places[0])
	}
	for i, p := range places {
		places[i].function = readable(p.function)
	}
	return places
}

// sourceOf adds to p what the debug information says of addr.
func sourceOf(info *dwarf.Data, addr uint64, p place) (places []place) {
	entries := info.Reader()
	unit, err := entries.SeekPC(addr)
	if err != nil {
		return []place{p}
	}
	lines, _ := info.LineReader(unit)
	if lines == nil {
		return []place{p}
	}
	p.file, p.line = lineOf(lines, addr)
	files, symbol := lines.Files(), p.function
	for _, scope := range slices.Backward(scopesOf(info, entries, addr)) {
		p.function = nameOf(info, scope)
		if scope.Tag == dwarf.TagSubprogram {
			if readable(symbol) != symbol { // the debug information has no linkage name for a function that is local to its file
				p.function = symbol
			}
			break
		}
		places = append(places, p)
		file, _ := scope.Val(dwarf.AttrCallFile).(int64)
		line, _ := scope.Val(dwarf.AttrCallLine).(int64)
		p = place{offset: p.offset}
		if uint64(file) < uint64(len(files)) && files[file] != nil {
			p.file = files[file].Name
			p.line = int(line)
		}
	}
	return append(places, p)
}

// lineOf reads the whole table, because LineReader.SeekPC misses code that is not in order of address, such as an optimized main.
func lineOf(lines *dwarf.LineReader, addr uint64) (file string, line int) {
	row, next := dwarf.LineEntry{EndSequence: true}, dwarf.LineEntry{}
	for ; lines.Next(&next) == nil; row = next {
		if !row.EndSequence && row.File != nil && row.Address <= addr && addr < next.Address {
			file = row.File.Name
			line = row.Line
		}
	}
	return file, line
}

// scopesOf returns the function of a unit that holds addr, and then those inlined there.
func scopesOf(info *dwarf.Data, entries *dwarf.Reader, addr uint64) (scopes []*dwarf.Entry) {
	for {
		e, err := entries.Next()
		if err != nil || e == nil || e.Tag == dwarf.TagCompileUnit {
			return scopes
		}
		if e.Tag != dwarf.TagSubprogram && e.Tag != dwarf.TagInlinedSubroutine {
			continue
		}
		ranges, _ := info.Ranges(e)
		if slices.ContainsFunc(ranges, func(r [2]uint64) bool { return r[0] <= addr && addr < r[1] }) {
			scopes = append(scopes, e)
		}
	}
}

// nameOf follows an inlined copy to its original, and a definition to its declaration. It prefers
// the linkage name, which has the namespace and the class.
func nameOf(info *dwarf.Data, e *dwarf.Entry) string {
	for hops := 0; hops < 4 && e != nil; hops++ {
		if name, ok := cmp.Or(e.Val(dwarf.AttrLinkageName), e.Val(dwarf.AttrName)).(string); ok {
			return name
		}
		origin, ok := cmp.Or(e.Val(dwarf.AttrAbstractOrigin), e.Val(dwarf.AttrSpecification)).(dwarf.Offset)
		if !ok {
			break
		}
		entries := info.Reader()
		entries.Seek(origin)
		e, _ = entries.Next()
	}
	return ""
}
