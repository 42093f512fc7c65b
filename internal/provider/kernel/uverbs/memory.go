//go:build linux && (amd64 || arm64)

package uverbs

import (
	"fmt"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/provider/queue"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/internal/transport/protection"
	"github.com/gorxe/gorxe/qp"
)

// A domain is a protection domain.
type domain struct {
	protection.Domain
	addressHandles int
}

func (*domain) kind() kind { return kindPD }

func (d *domain) destroy(c *Context) error {
	if d.addressHandles > 0 {
		return fmt.Errorf("%w: the PD still has address handles; destroy them first", engine.ErrBusy)
	}
	return c.device.engine.FreeDomain(&d.Domain)
}

func (r *request) allocPD(abi.Empty) (abi.Handle, error) {
	handle, err := create(r, func(uint32) (*domain, error) { return new(domain), nil })
	return abi.Handle{Handle: handle}, err
}

// A space is the memory of a process that has regions.
type space struct {
	*process.Space
	pid          int
	regions      int
	doorbellPage *queue.DoorbellPage
}

// Gather implements memory.Space.
func (s *space) Gather(spans []memory.Span) int {
	s.doorbellPage.NoteWork()
	return s.Space.Gather(spans)
}

// Scatter implements memory.Space.
func (s *space) Scatter(spans []memory.Span) int {
	s.doorbellPage.NoteWork()
	return s.Space.Scatter(spans)
}

func (r *request) useSpace() (*space, error) {
	pid := r.caller.PID()
	s := r.spaces[pid]
	if s == nil || !s.Alive() {
		opened, err := r.caller.OpenSpace()
		if err != nil {
			return nil, err
		}
		s = &space{Space: opened, pid: pid, doorbellPage: r.device.doorbells.page}
		r.spaces[pid] = s
	}
	s.regions++
	return s, nil
}

func (c *Context) releaseSpace(s *space) {
	s.regions--
	if s.regions > 0 {
		return
	}
	s.Close()
	if c.spaces[s.pid] == s {
		delete(c.spaces, s.pid)
	}
}

// A region is a memory region.
type region struct {
	*memory.Object
	space  *space
	pd     *domain
	given  abi.RegMR
	record *check.Region

	context *Context
	number  uint64 // 0 unless a NIC would pin it
	guard   *guard // nil until one is needed

	beforeRemap []process.Mapping // the shared memory that the latest mremap found here
}

func (*region) kind() kind { return kindMR }

func (m *region) destroy(c *Context) error {
	err := c.device.engine.Deregister(m.Object)
	if err == nil {
		c.device.pinned.remove(m)
		c.releaseSpace(m.space)
	}
	return err
}

func (m *region) destroyed(call check.Call) { m.record.Deregistered(call) }

func (r *request) registerMR(in abi.RegMR) (out abi.RegMRResp, err error) {
	pd, err := lookup[*domain](r.Context, in.PD)
	if err != nil {
		return out, err
	}
	extent := memory.Extent{IOVA: in.IOVA, Length: in.Length, Access: abi.Rights(in.Access)}
	if extent.Access&qp.ZeroBased != 0 {
		extent.IOVA = 0
	}
	// Nothing is pinned, so every region is paged on demand. But only one that says so may have holes.
	switch onDemand := in.Access&abi.AccessOnDemand != 0; {
	case onDemand && in.Length == math.MaxUint64: // a whole address space, which rxe does not offer either
		return out, check.Refuse(unix.EINVAL, "this device cannot register a whole address space; give a range")
	case (in.Start^in.IOVA)%uint64(os.Getpagesize()) != 0:
		return out, check.Refuse(unix.EINVAL, "addr is %#x and iova is %#x; they must have the same offset in a page", in.Start, in.IOVA)
	case in.Start+in.Length < in.Start:
		return out, check.Refuse(unix.EINVAL, "%d bytes from %#x pass the end of the address space", in.Length, in.Start)
	case extent.Check() != nil:
		return out, check.BadRegion(extent)
	case !onDemand && !r.caller.Mapped(in.Start, in.Length, extent.Access&(qp.LocalWrite|qp.BindWindows) != 0):
		return out, check.Refuse(unix.EFAULT, "%#x..%#x is not all mapped, or cannot be written although the access flags allow that", in.Start, in.Start+in.Length)
	}
	out.Handle, err = create(r, func(uint32) (*region, error) {
		s, err := r.useSpace()
		if err != nil {
			return nil, err
		}
		extent.Place = memory.Place{Space: s, Addr: in.Start}
		record := r.record.NewRegion(r.call, s.pid, in, extent)
		extent.Space = record.Space()
		m := &region{space: s, pd: pd, given: in, record: record, context: r.Context}
		if extent.Access&qp.BindWindows != 0 { // a window keeps the space that its region had
			m.addGuard(&extent)
		}
		if m.Object, err = r.device.engine.Register(&pd.Domain, extent); err != nil {
			r.releaseSpace(s)
			return nil, err
		}
		out.LKey = uint32(m.Key)
		out.RKey = uint32(m.Key)
		record.Registered(m.Key)
		if in.Access&abi.AccessOnDemand == 0 && in.Length > 0 {
			r.device.pinned.add(m)
			r.caller.ShowRegion(m.number)
		}
		return m, nil
	})
	return out, err
}

// A window is a memory window.
type window struct {
	*memory.Object
	pd *domain
}

func (*window) kind() kind { return kindMW }

func (w *window) destroy(c *Context) error { return c.device.engine.Deregister(w.Object) }

func (r *request) allocMW(in abi.AllocMW) (out abi.AllocMWResp, err error) {
	pd, err := lookup[*domain](r.Context, in.PD)
	windowKind, ok := map[uint8]memory.Kind{1: memory.Window1, 2: memory.Window2}[in.Type]
	if err != nil {
		return out, err
	}
	if !ok {
		return out, check.Mistake(finding.VerbFailed, "type is %d; it must be IBV_MW_TYPE_1 or IBV_MW_TYPE_2", in.Type)
	}
	out.Handle, err = create(r, func(uint32) (*window, error) {
		o, err := r.device.engine.AllocKey(&pd.Domain, windowKind)
		if err == nil {
			out.RKey = uint32(o.Key)
		}
		return &window{o, pd}, err
	})
	return out, err
}
