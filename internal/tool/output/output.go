// Package output opens the files that flags such as --pcap name.
//
// Open a file before the work starts, so that a bad name is found in time, and defer Discard.
// Then write and Close it, or Save it. A file is emptied only at the first write, so a command that
// fails to start loses nothing.
package output

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/gorxe/gorxe/internal/tool/usage"
)

// An Access says who may read a new file. One that exists keeps its permissions.
type Access os.FileMode

// The choices.
const (
	Shared  Access = 0o666 // whoever the umask allows
	Private Access = 0o600 // its owner alone: what a live device did shows its keys and data
)

// A File is the file of one flag. A nil File stands for a flag that was not given: Save, Close and Discard do nothing.
type File struct {
	flag            string
	file            *os.File
	created         bool
	started, closed bool
}

// Open opens the file that a flag names. It returns nil for an empty name.
func Open(flag, name string, access Access) (*File, error) {
	if name == "" {
		return nil, nil
	}
	_, statErr := os.Lstat(name)
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, os.FileMode(access))
	if err != nil {
		return nil, usage.Errorf("%s: %w; give a file in a folder that you can write to", flag, err)
	}
	return &File{flag: flag, file: file, created: statErr != nil}, nil
}

// Save is Open and File.Save in one, for work that is already done.
func Save(flag, name string, access Access, write func(io.Writer) error) error {
	f, err := Open(flag, name, access)
	if err != nil {
		return err
	}
	return f.Save(write)
}

// Save makes the whole content before it touches the file, and then closes it.
func (f *File) Save(write func(io.Writer) error) error {
	if f == nil {
		return nil
	}
	defer f.Discard()
	var content bytes.Buffer
	if err := write(&content); err != nil {
		return fmt.Errorf("%s: %w", f.flag, err)
	}
	_, err := f.Write(content.Bytes())
	if err := errors.Join(err, f.Close()); err != nil {
		return fmt.Errorf("the file of %s is incomplete: %w", f.flag, err)
	}
	return nil
}

func (f *File) Write(b []byte) (int, error) {
	if !f.started {
		f.started = true
		_ = f.file.Truncate(0) // a pipe cannot be, and need not be
	}
	return f.file.Write(b)
}

// Close keeps the file. Only the first call does anything.
func (f *File) Close() error {
	if f == nil || f.closed {
		return nil
	}
	f.closed = true
	return f.file.Close()
}

// Discard closes the file, and removes it if Open created it. After Close it does nothing.
func (f *File) Discard() {
	if f != nil && !f.closed && f.Close() == nil && f.created {
		_ = os.Remove(f.file.Name())
	}
}

// Same reports whether two flags would write over each other.
func (f *File) Same(other *File) bool {
	if f == nil || other == nil {
		return false
	}
	own, _ := f.file.Stat()
	theirs, _ := other.file.Stat()
	return os.SameFile(own, theirs) && own.Mode().IsRegular()
}
