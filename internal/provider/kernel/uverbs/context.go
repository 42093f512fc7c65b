//go:build linux && (amd64 || arm64)

package uverbs

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/kernel/pipe"
	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/provider/queue"
)

// A Context is one opening of a device: an ibv_context.
type Context struct {
	device  *Device
	arena   *queue.Arena
	file    process.FileID
	origin  Origin
	async   atomic.Pointer[pipe.Pipe] // nil before GET_CONTEXT
	classic atomic.Bool               // libibverbs has sent a classic command
	ahs     sync.Map                  // *addressHandle by handle, for the requester task

	mu       sync.Mutex
	closed   bool
	record   *check.Context // nil before GET_CONTEXT
	objects  map[uint32]object
	origins  map[object]Origin
	channels map[process.FileID]*pipe.Pipe
	spaces   map[int]*space // by PID: a forked child can register memory too
}

func newContext(d *Device, arena *queue.Arena, pid int) *Context {
	return &Context{
		device: d, arena: arena, origin: d.newOrigin(pid), origins: map[object]Origin{},
		objects: map[uint32]object{}, channels: map[process.FileID]*pipe.Pipe{}, spaces: map[int]*space{},
	}
}

// A kind is a sort of object. An object depends only on those of later kinds.
type kind int

const (
	kindQP kind = iota
	kindMW
	kindMR
	kindAH
	kindSRQ
	kindCQ
	kindPD
	kinds
)

// limits bounds the objects of all processes together. Each queue is a
// mapping, and Linux gives a process 65,530 of those unless told otherwise.
var limits = [kinds]int{
	kindQP: queue.DoorbellSlots, kindCQ: 1 << 14, kindSRQ: 1 << 13,
	kindMR: engine.MaxKeys / 2, kindMW: engine.MaxKeys / 4,
	kindPD: 1 << 16, kindAH: 1 << 16,
}

// An object is what a handle names.
type object interface {
	kind() kind
	// destroy frees the object, unless something depends on it.
	destroy(*Context) error
}

// create makes an object, if the device has room for it, and returns its handle.
func create[T object](r *request, build func(handle uint32) (T, error)) (uint32, error) {
	var none T
	c := r.Context
	if !c.device.count(none.kind(), +1) {
		return 0, check.Refuse(unix.ENOMEM, "the run already has %d objects of this kind, which is the most; destroy some", limits[none.kind()])
	}
	handle := c.newHandle(none.kind())
	o, err := build(handle)
	if err != nil {
		c.release(none.kind(), handle)
		return 0, err
	}
	c.objects[handle] = o
	c.record.Made(r.call, described[none.kind()].kind, handle)
	if none.kind() != kindAH { // which are not listed, and may be made for each datagram
		c.origins[o] = c.device.newOrigin(r.caller.PID())
	}
	return handle, nil
}

func (c *Context) newHandle(k kind) uint32 {
	if k == kindQP {
		return c.device.doorbells.reserve()
	}
	for {
		handle := c.device.handles.Add(1) % queue.FirstQPHandle
		if handle != 0 && c.objects[handle] == nil {
			return handle
		}
	}
}

// release gives back an object's place in the device.
func (c *Context) release(k kind, handle uint32) {
	if k == kindQP {
		c.device.doorbells.release(handle)
	}
	c.device.count(k, -1)
}

func (d *Device) count(k kind, delta int) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.counts[k]+delta > limits[k] {
		return false
	}
	d.counts[k] += delta
	return true
}

// lookup returns the context's object of type T.
func lookup[T object](c *Context, handle uint32) (T, error) {
	o, ok := c.objects[handle].(T)
	if !ok {
		return o, c.record.Missing(handle, errNoSuchObject)
	}
	return o, nil
}

// remove destroys the context's object of type T, and returns what is left of it.
func remove[T object](c *Context, call check.Call, handle uint32) (o T, err error) {
	if c.objects[handle] == nil {
		return o, c.record.Missing(handle, check.Refuse(unix.ENOENT, "the object has been destroyed already"))
	}
	if o, err = lookup[T](c, handle); err != nil {
		return o, err
	}
	if err = o.destroy(c); err == nil {
		delete(c.objects, handle)
		if recorded, ok := object(o).(interface{ destroyed(check.Call) }); ok {
			recorded.destroyed(call)
		}
		c.record.Freed(call, handle)
		delete(c.origins, o)
		c.release(o.kind(), handle)
	}
	return o, err
}

// close frees whatever the program has left.
func (c *Context) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	c.closed = true
	c.keepRemains()
	c.device.mu.Lock()
	delete(c.device.contexts, c.file)
	c.device.mu.Unlock()
	for _, o := range c.objects {
		if q, ok := o.(*queuePair); ok {
			for group := range q.groups {
				_ = q.Detach(group) // it is attached
			}
		}
	}
	for k := range kinds {
		for handle, o := range c.objects {
			if o.kind() == k {
				_, _ = remove[object](c, check.Call{}, handle) // what depended on it is gone
			}
		}
	}
	c.closePipes()
}

func (c *Context) closePipes() {
	for _, channel := range c.channels {
		channel.Close()
	}
	if async := c.async.Load(); async != nil {
		async.Close()
	}
}

// Device returns the device that was opened.
func (c *Context) Device() *Device { return c.device }
