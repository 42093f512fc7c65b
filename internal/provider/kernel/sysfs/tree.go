//go:build linux && (amd64 || arm64)

// Package sysfs builds the files through which programs discover RDMA devices and watch
// their ports. They are real files and links in a private directory, so a program that
// has opened one of its folders needs no further help. files.go says what they hold.
package sysfs

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// lifespan is how old a counter can be when it is read without our knowing.
const lifespan = 100 * time.Millisecond

// A Tree is the directory that holds the files.
type Tree struct {
	dir string

	mu      sync.Mutex
	devices []Device
	live    files       // as last written
	timer   *time.Timer // nil until somebody may be reading them
}

// Create writes the tree in dir, which must be absolute, and whose parent must exist.
func Create(dir string, devices []Device) (*Tree, error) {
	parent, err := filepath.EvalSymlinks(filepath.Dir(dir))
	if err != nil {
		return nil, err
	}
	dir = filepath.Join(parent, filepath.Base(dir))
	t := &Tree{dir: dir, devices: slices.Clone(devices), live: files{}}
	all := hostFiles(devices[0])
	for _, d := range devices {
		all.addAll("", d.fixedFiles())
		t.live.addAll("", d.liveFiles())
	}
	all.addAll("", t.live)
	made := map[string]bool{}
	for name, text := range all {
		if folder := path.Dir(name); !made[folder] {
			made[folder] = true
			if err := os.MkdirAll(dir+folder, 0o755); err != nil {
				return nil, err
			}
		}
		if err := t.create(name, text); err != nil {
			return nil, err
		}
	}
	return t, nil
}

const readOnly = 0o444

func (t *Tree) create(name, text string) error {
	if target, ok := strings.CutPrefix(text, linkMark); ok {
		return os.Symlink(target, t.dir+name)
	}
	if strings.HasPrefix(name, "/dev/") {
		return os.WriteFile(t.dir+name, nil, 0o666)
	}
	return os.WriteFile(t.dir+name, []byte(text+"\n"), readOnly)
}

// Opening is told of a path that a program is about to open. If that is a live file, or a folder that
// may lead to one, the files are brought up to date, and kept so: we do not see when they are read.
func (t *Tree) Opening(name string) {
	resolved, _ := t.Resolve(name)
	info, err := os.Stat(t.Locate(name))
	t.mu.Lock()
	_, isLive := t.live[resolved]
	t.mu.Unlock()
	if isLive || err == nil && info.IsDir() {
		t.refresh()
	}
}

func (t *Tree) refresh() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, d := range t.devices {
		for name, text := range d.liveFiles() {
			if t.live[name] != text && t.rewrite(name, text) == nil { // else next time
				t.live[name] = text
			}
		}
	}
	if t.timer != nil {
		t.timer.Stop()
	}
	if len(t.devices) > 0 {
		t.timer = time.AfterFunc(lifespan, t.refresh)
	}
}

// rewrite changes a file in place, for the sake of those who keep it open.
func (t *Tree) rewrite(name, text string) error {
	_ = os.Chmod(t.dir+name, readOnly|0o200) // if this fails, so does the next
	file, err := os.OpenFile(t.dir+name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_ = file.Chmod(readOnly)
	n, err := file.WriteString(text + "\n")
	if err != nil {
		return err
	}
	return file.Truncate(int64(n))
}

// Remove takes a device's files away.
func (t *Tree) Remove(d Device) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.devices = slices.DeleteFunc(t.devices, func(other Device) bool { return other.Index == d.Index })
	os.Remove(t.dir + d.VerbsPath())
	for _, object := range []string{"infiniband/" + d.Name(), "infiniband_verbs/" + path.Base(d.VerbsPath())} {
		os.Remove(t.dir + "/sys/class/" + object)
		os.RemoveAll(t.dir + virtual + object)
	}
}

// Close stops keeping the files up to date.
func (t *Tree) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.devices = nil
}
