//go:build linux && (amd64 || arm64)

// Package process reaches into another process: its memory, its descriptors
// and its relatives.
package process

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Thread is a thread of another process, named by its ID. It should be
// stopped in a system call, so that the ID stays its own.
type Thread int

// Read fills b from the thread's memory, or fails with EFAULT.
func (t Thread) Read(addr uint64, b []byte) error { return t.copy(unix.ProcessVMReadv, addr, b) }

// Write stores b in the thread's memory, or fails with EFAULT.
func (t Thread) Write(addr uint64, b []byte) error { return t.copy(unix.ProcessVMWritev, addr, b) }

// A transfer is process_vm_readv or process_vm_writev.
type transfer func(pid int, local []unix.Iovec, remote []unix.RemoteIovec, flags uint) (int, error)

func (t Thread) copy(move transfer, addr uint64, b []byte) error {
	if len(b) == 0 {
		return nil
	}
	n, _ := move(int(t), []unix.Iovec{{Base: &b[0], Len: uint64(len(b))}}, []unix.RemoteIovec{{Base: uintptr(addr), Len: len(b)}}, 0)
	if n != len(b) {
		return unix.EFAULT
	}
	return nil
}

// ReadPath returns the NUL-terminated path at addr.
func (t Thread) ReadPath(addr uint64) (string, error) {
	// No chunk crosses a page, for the page after the string may be unmapped.
	const chunk = 256
	var path []byte
	for len(path) < unix.PathMax {
		part := make([]byte, chunk-addr%chunk)
		if err := t.Read(addr, part); err != nil {
			return "", err
		}
		if end := bytes.IndexByte(part, 0); end >= 0 {
			return string(append(path, part[:end]...)), nil
		}
		path = append(path, part...)
		addr += uint64(len(part))
	}
	return "", unix.ENAMETOOLONG
}

func (t Thread) path(name string) string { return fmt.Sprintf("/proc/%d/%s", int(t), name) }

// fields is the text of a /proc file made of "name: value" lines.
type fields string

func (t Thread) readFields(name string) fields {
	text, _ := os.ReadFile(t.path(name)) // a thread that is gone has no fields
	return fields(text)
}

func (f fields) text(name string) string {
	_, rest, _ := strings.Cut(string(f), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

func (f fields) number(name string, base int) uint64 {
	n, _ := strconv.ParseUint(f.text(name), base, 64)
	return n
}
