package stack

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"slices"
	"strings"
)

// This file reads .eh_frame, which is DWARF's call frame information. It follows only the stack
// pointer, the frame pointer and the return address, since compiled code finds its frame by no others.
// Delve has a package for this, but that stops at the first function that signs its return address on arm64.

// A rule says how to get from an instruction to its function's caller. The frame's address is the
// caller's stack pointer, and the function saves registers at offsets from that.
type rule struct {
	base             base
	offset           int64
	savedFP, savedPC int64 // 0 if it is not on the stack
}

// A base is the register that a frame's address is counted from.
type base uint8

const (
	fromUnknown base = iota
	fromSP
	fromFP
)

// unwind returns the caller's registers, or zeros.
func (u rule) unwind(r Registers, read func(uint64) uint64) Registers {
	frame := r.SP + uint64(u.offset)
	if u.base == fromFP {
		frame = r.FP + uint64(u.offset)
	}
	if u.base == fromUnknown || u.savedPC == 0 || frame <= r.SP {
		return Registers{}
	}
	const addressMask = 1<<48 - 1 // arm64 may sign a return address in the bits above
	caller := Registers{PC: read(frame+uint64(u.savedPC)) & addressMask, SP: frame, FP: r.FP}
	if u.savedFP != 0 {
		caller.FP = read(frame + uint64(u.savedFP))
	}
	return caller
}

// A common entry (CIE) holds what many functions share.
type common struct {
	codeUnit       uint64
	dataUnit       int64
	returnRegister uint64
	encoding       byte // of addresses
	augmented      bool
	program        []byte
}

// A function is one frame description entry (FDE).
type function struct {
	start, end uint64
	common     *common
	program    []byte
}

// readFunctions indexes a section that is loaded at addr. It leaves out what it cannot read.
func readFunctions(section []byte, addr uint64) (functions []function) {
	commons := map[uint64]*common{}
	for all := (cursor{section, addr}); len(all.rest) > 0; {
		start, length := all.addr, all.fixed(4)
		entry := cursor{addr: all.addr}
		entry.rest = all.take(length)
		back := entry.fixed(4)
		if back == 0 {
			commons[start] = readCommon(entry)
			continue
		}
		c := commons[start+4-back]
		if c == nil {
			continue
		}
		f := function{start: entry.address(c.encoding), common: c}
		f.end = f.start + entry.address(c.encoding&formatMask)
		if c.augmented {
			entry.take(entry.unsigned())
		}
		f.program = entry.rest
		functions = append(functions, f)
	}
	slices.SortFunc(functions, func(a, b function) int { return cmp.Compare(a.start, b.start) })
	return functions
}

func readCommon(entry cursor) *common {
	entry.take(1) // the version
	augmentation := string(entry.take(uint64(slices.Index(entry.rest, 0) + 1)))
	c := &common{codeUnit: entry.unsigned(), dataUnit: entry.signed(), returnRegister: entry.unsigned()}
	c.augmented = strings.HasPrefix(augmentation, "z")
	if c.augmented {
		data := cursor{rest: entry.take(entry.unsigned())}
		for _, letter := range augmentation {
			switch letter {
			case 'R':
				c.encoding = byte(data.fixed(1))
			case 'P':
				data.address(byte(data.fixed(1)))
			case 'L':
				data.take(1)
			}
		}
	}
	c.program = entry.rest
	return c
}

// The instructions, DW_CFA_*. The first three hold an operand in their low six bits.
const (
	opAdvance, opOffset, opRestore = 0x40, 0x80, 0xc0

	opNop, opAdvance1, opAdvance2, opAdvance4             = 0x00, 0x02, 0x03, 0x04
	opOffsetExtended, opRestoreExtended, opOffsetSigned   = 0x05, 0x06, 0x11
	opUndefined, opSameValue, opRegister                  = 0x07, 0x08, 0x09
	opRemember, opRecall                                  = 0x0a, 0x0b
	opFrame, opFrameRegister, opFrameOffset               = 0x0c, 0x0d, 0x0e
	opFrameExpression, opExpression, opSignReturn, opArgs = 0x0f, 0x10, 0x2d, 0x2e
)

// An interpreter runs a function's program as far as one instruction.
type interpreter struct {
	*common
	sp, fp uint64 // DWARF's numbers for them

	at            uint64
	rule, initial rule
	remembered    []rule
}

func (f *function) ruleAt(addr uint64, machine elf.Machine) rule {
	in := interpreter{common: f.common, sp: 7, fp: 6, at: f.start}
	if machine == elf.EM_AARCH64 {
		in.sp = 31
		in.fp = 29
	}
	for _, program := range [][]byte{f.common.program, f.program} {
		in.initial = in.rule
		for c := (cursor{rest: program}); len(c.rest) > 0 && in.at <= addr; {
			known := in.step(&c)
			if !known {
				return rule{}
			}
		}
	}
	return in.rule
}

func (in *interpreter) step(c *cursor) (known bool) {
	op := c.fixed(1)
	operand := op & 0x3f
	if op >= opAdvance {
		op -= operand
	}
	switch op {
	case opNop, opSignReturn:
	case opAdvance:
		in.at += operand * in.codeUnit
	case opAdvance1, opAdvance2, opAdvance4:
		in.at += c.fixed(1<<(op-opAdvance1)) * in.codeUnit
	case opOffset:
		in.save(operand, int64(c.unsigned()))
	case opOffsetExtended:
		in.save(c.unsigned(), int64(c.unsigned()))
	case opOffsetSigned:
		in.save(c.unsigned(), c.signed())
	case opRestore:
		in.restore(operand)
	case opRestoreExtended:
		in.restore(c.unsigned())
	case opUndefined, opSameValue:
		in.save(c.unsigned(), 0)
	case opRegister:
		in.save(c.unsigned(), 0)
		c.unsigned()
	case opExpression:
		in.save(c.unsigned(), 0)
		c.take(c.unsigned())
	case opRemember:
		in.remembered = append(in.remembered, in.rule)
	case opRecall:
		last := len(in.remembered) - 1
		if last < 0 {
			return false
		}
		in.rule = in.remembered[last]
		in.remembered = in.remembered[:last]
	case opFrame:
		in.rule.base = in.baseOf(c.unsigned())
		in.rule.offset = int64(c.unsigned())
	case opFrameRegister:
		in.rule.base = in.baseOf(c.unsigned())
	case opFrameOffset:
		in.rule.offset = int64(c.unsigned())
	case opFrameExpression:
		in.rule.base = fromUnknown
		c.take(c.unsigned())
	case opArgs:
		c.unsigned()
	default:
		return false
	}
	return true
}

func (in *interpreter) baseOf(register uint64) base {
	switch register {
	case in.sp:
		return fromSP
	case in.fp:
		return fromFP
	}
	return fromUnknown
}

func (in *interpreter) save(register uint64, units int64) {
	switch register {
	case in.fp:
		in.rule.savedFP = units * in.dataUnit
	case in.returnRegister:
		in.rule.savedPC = units * in.dataUnit
	}
}

func (in *interpreter) restore(register uint64) {
	switch register {
	case in.fp:
		in.rule.savedFP = in.initial.savedFP
	case in.returnRegister:
		in.rule.savedPC = in.initial.savedPC
	}
}

// A cursor reads little-endian bytes that are loaded at addr. Past their end it reads zeros.
type cursor struct {
	rest []byte
	addr uint64
}

func (c *cursor) take(n uint64) []byte {
	taken := c.rest[:min(n, uint64(len(c.rest)))]
	c.rest = c.rest[len(taken):]
	c.addr = c.addr + uint64(len(taken))
	return taken
}

func (c *cursor) fixed(size uint64) uint64 {
	var word [8]byte
	copy(word[:], c.take(size))
	return binary.LittleEndian.Uint64(word[:])
}

// unsigned and signed read LEB128.
func (c *cursor) unsigned() uint64 {
	value, size := binary.Uvarint(c.rest)
	c.take(uint64(max(size, 1)))
	return value
}

func (c *cursor) signed() int64 {
	start := c.addr
	value := c.unsigned()
	spare := 64 - min(7*(c.addr-start), 64)
	return int64(value<<spare) >> spare
}

const formatMask = 0x0f

// address reads a pointer in one of the encodings DW_EH_PE_*.
func (c *cursor) address(encoding byte) (addr uint64) {
	const relativeMask, toItself, unsigned4, signed4 = 0x70, 0x10, 0x03, 0x0b
	if encoding&relativeMask == toItself {
		addr = c.addr
	}
	switch encoding & formatMask {
	case unsigned4:
		return addr + c.fixed(4)
	case signed4:
		return addr + uint64(int32(c.fixed(4)))
	}
	return addr + c.fixed(8)
}
