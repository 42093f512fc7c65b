package rxe

import (
	"fmt"
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/internal/transport/memory"
)

// An MR is a memory region: a slice that work requests and peers can name by key and address. The address is not the
// slice's real one, so peers learn nothing of this process's layout.
type MR struct {
	whenClosed //nolint:unused // package bridge calls its method
	device     *Device
	object     *memory.Object
	view       atomic.Pointer[regionView]
}

type regionView struct {
	bytes []byte
	addr  uint64
}

// Remote is a place in a peer's memory: what it must tell us for a READ, a WRITE or an atomic.
type Remote struct {
	Addr uint64 `json:"addr"`
	Key  Key    `json:"key"`
}

// Add returns the place offset bytes further on.
func (r Remote) Add(offset int) Remote { return Remote{r.Addr + uint64(offset), r.Key} }

// RegMR registers buf, with a random key and a random page-aligned address, or
// address 0 with ZeroBased. Atomics are also atomic against sync/atomic, on
// words that are 8-byte aligned in buf's own memory.
func (pd *PD) RegMR(buf []byte, access Access) (*MR, error) {
	var addr uint64
	if access&ZeroBased == 0 {
		const base, pages = 1 << 46, 1<<45 - 1<<12
		addr = base | pd.device.engine.Uint64()&pages
	}
	return pd.RegMRAt(buf, access, addr)
}

// RegMRAt registers buf under a chosen address, its IOVA.
func (pd *PD) RegMRAt(buf []byte, access Access, addr uint64) (*MR, error) {
	object, err := pd.device.engine.Register(pd.domain, extentOf(addr, access, buf))
	if err != nil {
		return nil, err
	}
	return pd.newMR(object, buf, addr), nil
}

// RegMRWithKey registers buf under a chosen address and key, for a peer whose numbers are fixed.
func (pd *PD) RegMRWithKey(buf []byte, access Access, at Remote) (*MR, error) {
	object, err := pd.device.engine.RegisterWithKey(pd.domain, extentOf(at.Addr, access, buf), at.Key)
	if err != nil {
		return nil, err
	}
	return pd.newMR(object, buf, at.Addr), nil
}

func (pd *PD) newMR(object *memory.Object, buf []byte, addr uint64) *MR {
	mr := &MR{device: pd.device, object: object}
	mr.view.Store(&regionView{buf, addr})
	return mr
}

func extentOf(addr uint64, access Access, parts ...[]byte) memory.Extent {
	space := memory.NewSlices(parts...)
	return memory.Extent{Place: memory.Place{Space: space}, IOVA: addr, Length: space.Len(), Access: access}
}

// Rereg gives the region another PD, memory and rights, and keeps its key and
// address. Pass the present ones for what is not to change.
func (mr *MR) Rereg(pd *PD, buf []byte, access Access) error {
	if pd == nil || pd.device != mr.device {
		return errs.Invalidf("the PD must belong to the region's device")
	}
	addr := mr.Addr()
	if err := mr.device.engine.Reregister(mr.object, pd.domain, extentOf(addr, access, buf)); err != nil {
		return err
	}
	mr.view.Store(&regionView{buf, addr})
	return nil
}

// Close deregisters the region, or returns ErrBusy if windows are bound to it.
// Once it returns nil, the device never touches the memory again; a request that
// still names it fails.
func (mr *MR) Close() error {
	if err := mr.device.engine.Deregister(mr.object); err != nil {
		return err
	}
	bridge.Closed(mr)
	return nil
}

// Key returns the region's key, which is both its lkey and its rkey.
func (mr *MR) Key() Key { return mr.object.Key }

// Addr returns the address of the region's first byte.
func (mr *MR) Addr() uint64 { return mr.view.Load().addr }

// Bytes returns the registered memory.
func (mr *MR) Bytes() []byte { return mr.view.Load().bytes }

// SGE returns length bytes of the region from offset on. Like slicing, it panics if they are not all inside.
func (mr *MR) SGE(offset, length int) SGE {
	view := mr.view.Load()
	inside := offset >= 0 && length >= 0 && length <= len(view.bytes)-offset
	if !inside || int64(length) > MaxMessageLen {
		panic(fmt.Sprintf("rxe: an SGE of %d bytes at offset %d must lie inside its region of %d bytes, and be at most 2 GiB", length, offset, len(view.bytes)))
	}
	return SGE{Addr: view.addr + uint64(offset), Length: uint32(length), LKey: mr.Key()}
}

// Remote returns what a peer needs to reach the region at offset.
func (mr *MR) Remote(offset int) Remote { return Remote{mr.Addr(), mr.Key()}.Add(offset) }
