//go:build linux && (amd64 || arm64)

// Package preload is the default interceptor of `gorxe run`: a small C library that
// ld.so loads into each program, and the socket on which it asks the supervisor
// to carry out the device's calls. c/preload.h gives the way through the C.
package preload

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/process"
)

const (
	fileName = "libgorxe.so"
	// ld.so replaces $PLATFORM with the name of a kind of processor.
	preloadSuffix = "/$PLATFORM/" + fileName
	asanOption    = "verify_asan_link_order=0"
)

// A Library is the copy of the C library that belongs to one run.
type Library struct {
	dir    string
	memory *os.File
}

// Suits reports whether a library in dir could be named in LD_PRELOAD, and reach a socket there.
func Suits(dir string) bool {
	return len(dir) < len(settings{}.Dir) && !strings.ContainsAny(dir, ": $")
}

// Install writes the library under dir. It will give filter, if there is one, to programs that it cannot serve.
// If the devices are on a private network, private has their addresses. With watching, it tells of each post and poll.
func Install(dir string, filter []unix.SockFilter, private []netip.Addr, watching bool) (*Library, error) {
	s := settings{UID: uint32(os.Geteuid()), FilterLength: uint32(len(filter)), Watching: uint32(abi.Flag(watching))}
	copy(s.Mark[:], settingsMark)
	if copy(s.Filter[:], filter) < len(filter) || !Suits(dir) {
		return nil, errors.New("the filter or the folder's name does not fit the library")
	}
	copy(s.Dir[:], dir)
	s.PrivateCount = uint32(len(private))
	for i, addr := range private {
		copy(s.Private[i].Name[:], fmt.Sprintf("rxe%d", i))
		s.Private[i].Addr = addr.As16()
	}
	var network unix.Stat_t
	_ = unix.Stat("/proc/self/ns/net", &network) // a kernel without namespaces has none
	s.Network = network.Ino
	image := bytes.Clone(nativeImage)
	copy(image[bytes.Index(image, s.Mark[:]):], abi.Encode(s))

	fd, err := unix.MemfdCreate(fileName, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("memfd_create: %w; allow it in the sandbox's profile", err)
	}
	l := &Library{dir, os.NewFile(uintptr(fd), fileName)}
	if err := l.write(image); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *Library) write(image []byte) error {
	_, err := l.memory.Write(image)
	// Any user may load the library, since a program may change to any; but none may alter it.
	err = errors.Join(err, l.memory.Chmod(0o555), l.place(nativePlatforms, image), l.place(emptyPlatforms, emptyImage))
	if err != nil {
		return fmt.Errorf("%w; set TMPDIR to a folder with free space", err)
	}
	path := l.path(nativePlatforms[0])
	// A script that expands LD_PRELOAD twice leaves nothing of $PLATFORM, and a makefile leaves LATFORM.
	if err := errors.Join(os.Symlink(path, l.path("")), os.Symlink(nativePlatforms[0], filepath.Join(l.dir, "LATFORM"))); err != nil {
		return err
	}
	if executable(path) {
		return nil
	}
	// The folder is mounted noexec, but may still hold a link.
	inMemory := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), l.memory.Fd())
	if errors.Join(os.Remove(path), os.Symlink(inMemory, path)) != nil || !executable(path) {
		return fmt.Errorf("no code may be loaded from %s; set TMPDIR to a folder that is not mounted noexec", filepath.Dir(l.dir))
	}
	return nil
}

func (l *Library) path(platform string) string { return filepath.Join(l.dir, platform, fileName) }

// place writes an image under the first of its platforms, and links the others to that.
func (l *Library) place(platforms []string, image []byte) error {
	if len(platforms) == 0 {
		return nil
	}
	folder, path := filepath.Join(l.dir, platforms[0]), l.path(platforms[0])
	err := errors.Join(os.Mkdir(folder, 0), os.Chmod(folder, 0o755), os.WriteFile(path, image, 0), os.Chmod(path, 0o555))
	for _, other := range platforms[1:] {
		err = errors.Join(err, os.Symlink(platforms[0], filepath.Join(l.dir, other)))
	}
	return err
}

func executable(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	mapped, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ|unix.PROT_EXEC, unix.MAP_PRIVATE)
	return err == nil && unix.Munmap(mapped) == nil
}

// IsAt reports whether ld.so would look for the library at path.
func (l *Library) IsAt(path string) bool {
	return strings.HasSuffix(path, fileName) && slices.ContainsFunc(nativePlatforms, func(p string) bool { return path == l.path(p) })
}

// Open opens the library, for a program that cannot see its file.
func (l *Library) Open() (fd int, err error) {
	return process.Reopen(int(l.memory.Fd()), unix.O_RDONLY)
}

// Close frees the copy in memory. The files go with their folder.
func (l *Library) Close() { l.memory.Close() }

// AddTo returns an environment in which programs load the library.
func (l *Library) AddTo(environment []string) []string {
	return appendItem(appendItem(environment, "LD_PRELOAD=", l.dir+preloadSuffix), "ASAN_OPTIONS=", asanOption)
}

func appendItem(environment []string, name, item string) []string {
	i := slices.IndexFunc(environment, func(entry string) bool { return strings.HasPrefix(entry, name) })
	switch {
	case i < 0:
		return append(environment, name+item)
	case environment[i] == name:
		environment[i] += item
	case !strings.Contains(environment[i], item):
		environment[i] += ":" + item
	}
	return environment
}

// Inherited reports whether this process was offered the library of a supervisor that will serve it.
func Inherited() bool {
	for item := range strings.FieldsFuncSeq(os.Getenv("LD_PRELOAD"), func(r rune) bool { return r == ':' || r == ' ' }) {
		if dir, ours := strings.CutSuffix(item, preloadSuffix); ours && serves(dir) {
			return true
		}
	}
	return false
}
