package memory

import (
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// A Binding is the argument of a work request that gives a key a new meaning.
type Binding struct {
	// Key is the new key. Its top 24 bits select the window or the fast region.
	Key packet.Key
	// Extent is what the key will cover. For a window, IOVA and Length are a
	// range of the region, and Place is not used.
	Extent
	// Region is the lkey of the region under a window.
	Region packet.Key
}

// Check says whether a region may be registered with this extent.
func (e *Extent) Check() error {
	if unknown := e.Access &^ (qp.RemoteAccess | qp.FlushPersistent | qp.LocalWrite | qp.BindWindows | qp.ZeroBased); unknown != 0 {
		return errs.New(qp.ErrInvalid, "%v has the unknown bits %#x", errs.Named("Access", "access"), uint32(unknown))
	}
	if e.Access&qp.FlushPersistent != 0 {
		return errs.New(qp.ErrInvalid, "%v, but ordinary memory is not persistent; use %v",
			errs.Named("Access has FlushPersistent", "access has IBV_ACCESS_FLUSH_PERSISTENT"), errs.Named("FlushGlobal", "IBV_ACCESS_FLUSH_GLOBAL"))
	}
	if writesRemotely(e.Access) && e.Access&qp.LocalWrite == 0 {
		return errs.New(qp.ErrInvalid, "Access has RemoteWrite or RemoteAtomic, so it needs LocalWrite too")
	}
	if e.Length > 0 && e.IOVA+(e.Length-1) < e.IOVA {
		return errs.New(qp.ErrInvalid, "%d bytes from IOVA %#x pass the end of the 64-bit address space; use a lower IOVA", e.Length, e.IOVA)
	}
	if e.Access&qp.ZeroBased != 0 && e.IOVA != 0 {
		return errs.New(qp.ErrInvalid, "IOVA is %#x; with ZeroBased it must be 0", e.IOVA)
	}
	return nil
}

func writesRemotely(a qp.Access) bool { return a&(qp.RemoteWrite|qp.RemoteAtomic) != 0 }

// FastRegister makes a fast region valid, and reports whether it could.
func (t *Table) FastRegister(c *qp.Context, b *Binding) bool {
	o := t.Find(b.Key)
	return o != nil && o.Kind == FastRegion && o.Domain == c.Domain && b.Check() == nil &&
		o.grant.CompareAndSwap(nil, &grant{Extent: b.Extent, key: b.Key})
}

// Bind points a window at part of a region, and reports whether it could. A type
// 1 window can be bound again at will, and a length of 0 unbinds it. A type 2
// window must be invalidated first.
func (t *Table) Bind(c *qp.Context, b *Binding) bool {
	window := t.Find(b.Key)
	if window == nil || !window.Kind.isWindow() || window.Domain != c.Domain {
		return false
	}
	bound := &grant{Extent: b.Extent, key: b.Key}
	switch {
	case window.Kind == Window2 && (b.Length == 0 || window.grant.Load() != nil):
		return false
	case window.Kind == Window2:
		bound.owner = c
	case b.Access&qp.ZeroBased != 0:
		return false
	case b.Length == 0:
		window.replace(nil)
		return true
	}

	region, under := t.valid(c.Domain, b.Region)
	if region == nil || region.Kind.isWindow() || under.Access&(qp.BindWindows|qp.ZeroBased) != qp.BindWindows ||
		writesRemotely(b.Access) && under.Access&qp.LocalWrite == 0 {
		return false
	}
	place, inside := under.locate(b.IOVA, b.Length)
	if !inside {
		return false
	}
	bound.Place = place
	bound.region = region
	if b.Access&qp.ZeroBased != 0 {
		bound.IOVA = 0
	}
	window.replace(bound)
	return true
}

// Invalidate revokes the key of a type 2 window, or of a fast region with no
// windows, and reports whether it could. A peer can revoke only its own connection's window.
func (t *Table) Invalidate(c *qp.Context, key packet.Key, byPeer bool) bool {
	o, g := t.valid(c.Domain, key)
	if o == nil || o.Kind != Window2 && o.Kind != FastRegion || o.HasWindows() || byPeer && g.owner != nil && g.owner != c {
		return false
	}
	o.replace(nil)
	return true
}
