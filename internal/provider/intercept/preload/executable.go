//go:build linux && (amd64 || arm64)

package preload

import (
	"bytes"
	"debug/elf"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// An Executable is what the library can do for a program.
type Executable int

// The kinds of executable. c/executable.c tells them apart for every program but the first.
const (
	Ordinary Executable = iota // it makes its calls through the C library
	OwnCalls                   // static, Go or set-user-ID: it needs the filter, but its children may not
	Foreign                    // for another C library or processor: it must not be offered the library
)

// Examine looks at a program, or at the interpreter of a script. What cannot be run counts as Ordinary.
func Examine(path string) Executable {
	const deepestScript, longestLine = 5, 256 // as in Linux
	for range deepestScript {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() {
			break
		}
		file, err := os.Open(path)
		if errors.Is(err, fs.ErrPermission) {
			return OwnCalls // the filter serves whatever it may be
		}
		start, _ := io.ReadAll(io.LimitReader(file, longestLine))
		kind := examineELF(file)
		file.Close()
		line, isScript := bytes.CutPrefix(start, []byte("#!"))
		words := strings.Fields(string(line))
		if !isScript || len(words) == 0 {
			return kind
		}
		path = words[0]
	}
	return Ordinary
}

func examineELF(file *os.File) Executable {
	program, err := elf.NewFile(file)
	if err != nil {
		return Ordinary
	}
	if program.Class != elf.ELFCLASS64 || program.Machine != nativeMachine {
		return Foreign
	}
	dynamic, isGo := false, false
	for _, segment := range program.Progs {
		if segment.Type != elf.PT_INTERP && segment.Type != elf.PT_NOTE {
			continue
		}
		content, _ := io.ReadAll(io.LimitReader(segment.Open(), 4096))
		switch {
		case segment.Type == elf.PT_NOTE:
			const buildIDNote = "\x04\x00\x00\x00Go\x00\x00" // its type and its name
			isGo = isGo || bytes.Contains(content, []byte(buildIDNote))
		case bytes.Contains(content, []byte("/ld-linux")):
			dynamic = true
		default:
			return Foreign
		}
	}
	if !dynamic || isGo || gainsPrivileges(int(file.Fd())) {
		return OwnCalls
	}
	return Ordinary
}

// gainsPrivileges reports whether ld.so will ignore LD_PRELOAD.
func gainsPrivileges(fd int) bool {
	var file unix.Stat_t
	_ = unix.Fstat(fd, &file) // it is open
	uid, gid := os.Geteuid(), os.Getegid()
	if file.Mode&unix.S_ISUID != 0 {
		uid = int(file.Uid)
	}
	if file.Mode&unix.S_ISGID != 0 {
		gid = int(file.Gid)
	}
	_, noCapabilities := unix.Fgetxattr(fd, "security.capability", nil)
	return uid != os.Getuid() || gid != os.Getgid() || uid != 0 && noCapabilities == nil
}
