package stack

import (
	"debug/elf"
	"testing"

	"github.com/stretchr/testify/require"
)

// framed is the table of one amd64 function at 0x1000: push %rbp; mov %rsp,%rbp; and 28 bytes more.
var framed = []byte{
	18, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'R', 0, 1, 0x78, 16, 1, 0x03, opFrame, 7, 8, opOffset | 16, 1,
	21, 0, 0, 0, 26, 0, 0, 0, 0, 0x10, 0, 0, 32, 0, 0, 0, 0,
	opAdvance | 1, opFrameOffset, 16, opOffset | 6, 2, opAdvance | 3, opFrameRegister, 6,
}

func TestRulesFollowAPrologue(t *testing.T) {
	m := module{file: &elf.File{FileHeader: elf.FileHeader{Machine: elf.EM_X86_64}}, functions: readFunctions(framed, 0), rules: map[uint64]rule{}}
	for addr, want := range map[uint64]rule{
		0x0fff: {},
		0x1000: {fromSP, 8, 0, -8},
		0x1001: {fromSP, 16, -16, -8},
		0x101f: {fromFP, 16, -16, -8},
		0x1020: {},
	} {
		require.Equal(t, want, m.ruleAt(addr), "%#x", addr)
	}
}

// FuzzTables reads any bytes as a program's tables. A walk must move up the stack, or end.
func FuzzTables(f *testing.F) {
	for length := range len(framed) + 1 {
		f.Add(framed[:length])
	}
	f.Fuzz(func(t *testing.T, section []byte) {
		from := Registers{PC: 1, SP: 0x8000, FP: 0x8100}
		for _, function := range readFunctions(section, 0) {
			caller := function.ruleAt(function.end-1, elf.EM_X86_64).unwind(from, func(addr uint64) uint64 { return addr })
			require.True(t, caller == Registers{} || caller.SP > from.SP)
		}
	})
}
