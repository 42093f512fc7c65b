//go:build linux && (amd64 || arm64)

// Package kerneltest stands in for a supervised program, inside a test's own process.
package kerneltest

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/process"
)

// A Caller has a small memory of its own, with addresses from 0, and shares
// the test's descriptors.
type Caller struct {
	Memory [4096]byte
	given  []int
}

func (c *Caller) slice(addr uint64, length int) ([]byte, error) {
	if !c.Mapped(addr, uint64(length), true) {
		return nil, unix.EFAULT
	}
	return c.Memory[addr:][:length], nil
}

// Read copies from Memory.
func (c *Caller) Read(addr uint64, b []byte) error {
	from, err := c.slice(addr, len(b))
	copy(b, from)
	return err
}

// Write copies to Memory.
func (c *Caller) Write(addr uint64, b []byte) error {
	to, err := c.slice(addr, len(b))
	copy(to, b)
	return err
}

// Mapped reports whether a range lies in Memory.
func (c *Caller) Mapped(addr, length uint64, _ bool) bool {
	return addr <= uint64(len(c.Memory)) && length <= uint64(len(c.Memory))-addr
}

// PID returns the test's.
func (*Caller) PID() int { return os.Getpid() }

// OpenSpace returns the test's, in which the addresses of Memory are not mapped.
func (*Caller) OpenSpace() (*process.Space, error) { return process.Thread(os.Getpid()).OpenSpace() }

// GiveFD keeps a copy of fd. The copies are numbered from 0.
func (c *Caller) GiveFD(fd int) (int, error) {
	kept, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	c.given = append(c.given, kept)
	return len(c.given) - 1, nil
}

// Keep is GiveFD for a device's Open.
func (c *Caller) Keep(fd int) error {
	_, err := c.GiveFD(fd)
	return err
}

// FD returns the test's own descriptor for one that was given.
func (c *Caller) FD(number int) int { return c.given[number] }

// File identifies a descriptor that was given.
func (c *Caller) File(number int) (process.FileID, error) {
	if number < 0 || number >= len(c.given) {
		return "", unix.ENOENT
	}
	return process.IDOf(c.given[number])
}

// Exit closes the descriptors.
func (c *Caller) Exit() {
	for _, fd := range c.given {
		unix.Close(fd)
	}
	c.given = nil
}

// ShowContext does nothing.
func (*Caller) ShowContext(uint64) {}

// ShowRegion does nothing.
func (*Caller) ShowRegion(uint64) {}

// ShowDestroyed does nothing.
func (*Caller) ShowDestroyed(_, _ uint32) {}

// ShowDestroyedID does nothing.
func (*Caller) ShowDestroyedID(uint64) {}

// Site names the test's process, at no known place.
func (*Caller) Site() check.Site { return check.Site{Thread: process.Thread(os.Getpid())} }

// Where in Memory a wrapped command has its input and its responses.
const (
	InAt        = 1024
	OutAt       = 2048
	DriverOutAt = 3072
)

// WrapCommand puts at address 0 the ioctl that carries a command of the verbs device.
func (c *Caller) WrapCommand(command abi.Command, in []byte) {
	input := abi.IoctlAttr{ID: abi.AttrCoreIn, Len: uint16(copy(c.Memory[InAt:OutAt], in)), Data: InAt}
	if input.Len <= 8 {
		input.Data = abi.Decode[uint64](in)
	}
	attrs := [...]abi.IoctlAttr{
		{ID: abi.AttrCommand, Len: 8, Data: uint64(command)}, input,
		{ID: abi.AttrCoreOut, Len: 512, Data: OutAt},
		{ID: abi.AttrDriverIn, Len: 8, Data: DriverOutAt},
		{ID: abi.AttrDriverOut, Len: 64, Data: DriverOutAt},
	}
	header := abi.IoctlHeader{Length: uint16(24 + 16*len(attrs)), NumAttrs: uint16(len(attrs))}
	copy(c.Memory[:], append(abi.Encode(header), abi.Encode(attrs)...))
}
