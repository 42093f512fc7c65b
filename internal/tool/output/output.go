// Package output opens the files that flags such as --pcap name.
//
// Open a file before the work starts, so that a bad name is found in time, and defer Discard.
// Then write and Close it, or Save it. A file is emptied only at the first write, so a command that
// fails to start loses nothing. One that gorxe was given open, such as /dev/stdout, is never emptied.
package output

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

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

	// A regular file that we opened is ours alone, so any other change of its size is damage.
	own  bool
	size int64
	lost error
}

// Open opens the file that a flag names. It returns nil for an empty name.
func Open(flag, name string, access Access) (*File, error) {
	if name == "" {
		return nil, nil
	}
	if file := inherited(name); file != nil {
		return &File{flag: flag, file: file}, nil
	}
	_, statErr := os.Stat(name)
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, os.FileMode(access))
	if err != nil {
		return nil, usage.Errorf("%s: %w; give a file in a folder that you can write to", flag, err)
	}
	f := &File{flag: flag, file: file, created: statErr != nil}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		f.own = true
		f.size = info.Size()
	}
	if f.own && !claim(file) {
		file.Close()
		return nil, usage.Errorf("%s: another flag or another gorxe is writing to %s; give each a file of its own", flag, name)
	}
	return f, nil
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
	f.checkIntact()
	if f.own && !f.started {
		if err := f.file.Truncate(0); err != nil {
			return 0, err
		}
		f.size = 0
	}
	f.started = true
	n, err := f.file.Write(b)
	f.size += int64(n)
	return n, err
}

func (f *File) checkIntact() {
	switch info, err := f.file.Stat(); {
	case !f.own || err != nil:
	case nameless(info):
		f.lost = fmt.Errorf("%s was removed or replaced while it was open", f.file.Name())
	case info.Size() != f.size:
		f.lost = fmt.Errorf("something else wrote to %s while it was open", f.file.Name())
	}
}

// Close keeps the file, and says if it has been damaged or lost meanwhile. Only the first call does anything.
func (f *File) Close() error {
	if f == nil || f.closed {
		return nil
	}
	f.closed = true
	f.checkIntact()
	return errors.Join(f.lost, f.file.Close())
}

// Discard closes the file, and removes it if Open created it. After Close it does nothing.
func (f *File) Discard() {
	if f == nil || f.closed || f.Close() != nil || !f.created {
		return
	}
	if target, err := filepath.EvalSymlinks(f.file.Name()); err == nil {
		_ = os.Remove(target)
	}
}
