//go:build linux && (amd64 || arm64)

package preload

import (
	"bytes"
	"debug/elf"
	"slices"
)

// hide makes the loader pass over some of the functions that a library exports, so that a
// program calls the C library's own. The loader skips a symbol that has no section and no value.
func hide(image []byte, functions ...string) error {
	file, err := elf.NewFile(bytes.NewReader(image))
	if err != nil {
		return err
	}
	symbols, err := file.DynamicSymbols()
	if err != nil {
		return err
	}
	const sectionAt, sizeAt = 6, 16 // in an Elf64_Sym, whose value lies between them
	table := image[file.SectionByType(elf.SHT_DYNSYM).Offset:]
	for i, symbol := range symbols {
		if slices.Contains(functions, symbol.Name) {
			entry := table[(i+1)*elf.Sym64Size:] // the list leaves out the first
			clear(entry[sectionAt:sizeAt])
		}
	}
	return nil
}
