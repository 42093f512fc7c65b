package rxe

import (
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/internal/transport/memory"
)

// A rebindable is the key of a window or a fast region, which work requests bind to memory. Its low byte changes each
// time, so that a peer which kept the old key is refused.
type rebindable struct {
	device     *Device
	object     *memory.Object
	generation atomic.Uint32
}

func (r *rebindable) init(pd *PD, kind memory.Kind) (err error) {
	r.device = pd.device
	r.object, err = pd.device.engine.AllocKey(pd.domain, kind)
	return err
}

func (r *rebindable) nextKey() Key {
	first := r.object.Key
	return first&^0xff | (first+Key(r.generation.Add(1)))&0xff
}

// A Binding gives a window or a fast region its memory, its rights and a fresh key. It takes effect when a work request
// that carries it is executed, in order with the others on the queue pair.
type Binding struct {
	device  *Device
	op      Op
	binding *memory.Binding // a pointer, so that posting does not make a request's SGEs escape to the heap
}

func (b *Binding) isFor(op Op, d *Device) bool { return b != nil && b.op == op && b.device == d }

// Remote returns the key and the address that the memory will have.
func (b *Binding) Remote() Remote {
	if b.binding.Access&ZeroBased != 0 {
		return Remote{0, b.binding.Key}
	}
	return Remote{b.binding.IOVA, b.binding.Key}
}

// WindowType says how a memory window is bound.
type WindowType uint8

// The types of window.
const (
	// WindowType1 works on every queue pair of its PD. It can be bound again at
	// any time, and a binding of length 0 revokes it.
	WindowType1 WindowType = 1
	// WindowType2 works only on the queue pair that bound it. OpLocalInvalidate
	// or the peer's OpSendInvalidate revokes it, and must before it is bound again.
	WindowType2 WindowType = 2
)

// An MW is a memory window: a key of its own, with rights of its own, for part of a region.
type MW struct{ key rebindable }

// AllocMW makes a window that is not bound.
func (pd *PD) AllocMW(t WindowType) (*MW, error) {
	kind, ok := map[WindowType]memory.Kind{WindowType1: memory.Window1, WindowType2: memory.Window2}[t]
	if !ok {
		return nil, errs.Invalidf("the window type is %d; it must be WindowType1 or WindowType2", t)
	}
	mw := new(MW)
	if err := mw.key.init(pd, kind); err != nil {
		return nil, err
	}
	return mw, nil
}

// Binding returns a binding of the window, under a fresh key, to part of a region
// that has BindWindows. Post it with OpBindWindow. Only type 2 can be ZeroBased.
func (mw *MW) Binding(part SGE, access Access) *Binding {
	return &Binding{mw.key.device, OpBindWindow, &memory.Binding{
		Key: mw.key.nextKey(), Region: part.LKey,
		Extent: memory.Extent{IOVA: part.Addr, Length: uint64(part.Length), Access: access},
	}}
}

// Close revokes and frees the window.
func (mw *MW) Close() error { return mw.key.device.engine.Deregister(mw.key.object) }

// A FastMR is a region that work requests register and invalidate, with no
// control verb. Storage protocols use one for each command.
type FastMR struct{ key rebindable }

// AllocFastMR makes a fast region that is not registered.
func (pd *PD) AllocFastMR() (*FastMR, error) {
	mr := new(FastMR)
	if err := mr.key.init(pd, memory.FastRegion); err != nil {
		return nil, err
	}
	return mr, nil
}

// Binding returns a registration, under a fresh key, of the pages as one range
// from addr on. They may have any lengths. Post it with OpFastRegister, after the
// last one has been invalidated.
func (mr *FastMR) Binding(addr uint64, access Access, pages ...[]byte) *Binding {
	return &Binding{mr.key.device, OpFastRegister, &memory.Binding{Key: mr.key.nextKey(), Extent: extentOf(addr, access, pages...)}}
}

// Close revokes and frees the region.
func (mr *FastMR) Close() error { return mr.key.device.engine.Deregister(mr.key.object) }
