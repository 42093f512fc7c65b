package agent

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gorxe/gorxe/qp"
)

// A Table gives a backend's objects their handles. Handles are never reused.
// The zero Table is empty and ready.
type Table[H ~uint32, T any] struct {
	last    H
	objects map[H]T
}

// Add stores an object under a new handle.
func (t *Table[H, T]) Add(object T) H {
	if t.objects == nil {
		t.objects = map[H]T{}
	}
	t.last++
	t.objects[t.last] = object
	return t.last
}

// Get looks a handle up.
func (t *Table[H, T]) Get(handle H) (T, error) {
	object, ok := t.objects[handle]
	if !ok {
		return object, fmt.Errorf("this session has no %T %d", handle, uint32(handle))
	}
	return object, nil
}

// Optional is Get for a handle that may be zero, which gives the zero T.
func (t *Table[H, T]) Optional(handle H) (object T, err error) {
	if handle == 0 {
		return object, nil
	}
	return t.Get(handle)
}

// DestroyAll is Remove for every object.
func (t *Table[H, T]) DestroyAll(destroy func(T) error) (err error) {
	for handle := range t.objects {
		err = errors.Join(err, t.Remove(handle, destroy))
	}
	return err
}

// Use calls f on the object behind a handle.
func (t *Table[H, T]) Use(handle H, f func(T) error) error {
	object, err := t.Get(handle)
	if err != nil {
		return err
	}
	return f(object)
}

// Remove destroys an object and, if that worked, forgets it.
func (t *Table[H, T]) Remove(handle H, destroy func(T) error) error {
	err := t.Use(handle, destroy)
	if err == nil {
		delete(t.objects, handle)
	}
	return err
}

// Find returns the handle of an object that matches, or zero.
func (t *Table[H, T]) Find(match func(T) bool) H {
	for handle, object := range t.objects {
		if match(object) {
			return handle
		}
	}
	return 0
}

// Limits on one call.
const (
	MaxRegion = 1 << 31     // bytes in a region
	maxWait   = time.Minute // how long a call may wait; a longer wait is refused
)

// CheckRegionLength refuses a region that a backend should not allocate.
func CheckRegionLength(length int) error {
	if length < 1 || int64(length) > MaxRegion {
		return fmt.Errorf("a region holds 1 to %d bytes, not %d", int64(MaxRegion), length)
	}
	return nil
}

// InlineData finds the bytes of an inline SGE among a session's regions. A device
// ignores its key, but regions may overlap in their addresses, so the one that
// the key names comes first, and then the oldest.
func InlineData[T any](regions *Table[MRHandle, T], sge qp.SGE, view func(T) (MR, []byte)) ([]byte, error) {
	var data []byte
	for _, handle := range slices.Sorted(maps.Keys(regions.objects)) {
		mr, memory := view(regions.objects[handle])
		offset := sge.Addr - mr.Addr
		if offset > uint64(len(memory)) {
			continue
		}
		part, err := Span(memory, int(offset), int(sge.Length))
		switch {
		case err != nil:
		case mr.LKey == sge.LKey:
			return part, nil
		case data == nil:
			data = part
		}
	}
	if data == nil {
		return nil, fmt.Errorf("inline data at %#x is in none of the session's regions", sge.Addr)
	}
	return data, nil
}

// Span returns length bytes of memory from offset on, or an error if they are not all there.
func Span(memory []byte, offset, length int) ([]byte, error) {
	if offset < 0 || length < 0 || length > len(memory)-offset {
		return nil, fmt.Errorf("%d bytes at offset %d lie outside a region of %d", length, offset, len(memory))
	}
	return memory[offset : offset+length], nil
}
