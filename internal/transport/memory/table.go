package memory

import (
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/transport/protection"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// Kind is the sort of object that a key names.
type Kind uint8

// The kinds.
const (
	Region     Kind = iota // registered once, by a verb
	FastRegion             // registered and invalidated by work requests
	Window1                // bound for every QP of its domain
	Window2                // bound for one QP, and invalidated by work requests
)

func (k Kind) isWindow() bool { return k >= Window1 }

// An Extent is a stretch of memory with the address and the rights that it is known by.
type Extent struct {
	Place         // of the first byte
	IOVA   uint64 // the address of the first byte in work requests and packets
	Length uint64
	Access qp.Access
}

func (e *Extent) locate(addr, length uint64) (Place, bool) {
	offset := addr - e.IOVA
	if addr < e.IOVA || offset > e.Length || length > e.Length-offset {
		return Place{}, false
	}
	return Place{e.Space, e.Addr + offset}, true
}

// An Object is a region or a window. The top 24 bits of a key select it, and the
// low 8 must match too, so that a key from an earlier binding no longer works.
type Object struct {
	Kind   Kind
	Domain *protection.Domain
	Key    packet.Key // as first issued

	// One task may bind or invalidate while the other checks keys, so a grant
	// is never changed, only replaced. It is nil while the key is not valid.
	grant   atomic.Pointer[grant]
	windows atomic.Int32 // bound to this region
}

type grant struct {
	Extent
	key    packet.Key
	region *Object     // under a window
	owner  *qp.Context // of a type 2 window
}

// Grant makes a region's key valid for an extent.
func (o *Object) Grant(e Extent) { o.grant.Store(&grant{Extent: e, key: o.Key}) }

// Extent returns what the object's key now covers, and whether it is valid.
func (o *Object) Extent() (Extent, bool) {
	if g := o.grant.Load(); g != nil {
		return g.Extent, true
	}
	return Extent{}, false
}

// HasKey reports whether key is the one that the object now answers to.
func (o *Object) HasKey(key packet.Key) bool {
	g := o.grant.Load()
	return g != nil && g.key == key
}

// HasWindows reports whether any window is bound to the region.
func (o *Object) HasWindows() bool { return o.windows.Load() > 0 }

// replace swaps the grant for another, and keeps the regions' counts of windows right.
func (o *Object) replace(g *grant) {
	if g != nil && g.region != nil {
		g.region.windows.Add(1)
	}
	old := o.grant.Swap(g)
	if old != nil && old.region != nil {
		old.region.windows.Add(-1)
	}
}

// A Table finds objects by key. Objects are added and removed only while no task runs.
type Table struct {
	objects map[uint32]*Object
	// newest spares most packets the map. Each entry is the last object that was added with those low bits.
	newest [256]*Object
}

// NewTable returns an empty table.
func NewTable() *Table { return &Table{objects: map[uint32]*Object{}} }

func index(key packet.Key) uint32 { return uint32(key >> 8) }

// Len returns the number of objects.
func (t *Table) Len() int { return len(t.objects) }

// Find returns the object that the top 24 bits of key select, or nil.
func (t *Table) Find(key packet.Key) *Object {
	if o := t.newest[byte(index(key))]; o != nil && index(o.Key) == index(key) {
		return o
	}
	return t.objects[index(key)]
}

// Add adds an object whose key Find does not know yet.
func (t *Table) Add(o *Object) {
	t.objects[index(o.Key)] = o
	t.newest[byte(index(o.Key))] = o
}

// Remove revokes an object's key and forgets it.
func (t *Table) Remove(o *Object) {
	o.replace(nil)
	delete(t.objects, index(o.Key))
	if newest := &t.newest[byte(index(o.Key))]; *newest == o {
		*newest = nil
	}
}

func (t *Table) valid(domain *protection.Domain, key packet.Key) (*Object, *grant) {
	if o := t.Find(key); o != nil && o.Domain == domain {
		if g := o.grant.Load(); g != nil && g.key == key {
			return o, g
		}
	}
	return nil, nil
}

// Local checks a piece of a work request's own memory.
func (t *Table) Local(domain *protection.Domain, sge *qp.SGE, need qp.Access) (Place, bool) {
	o, g := t.valid(domain, sge.LKey)
	if o == nil || o.Kind.isWindow() || g.Access&need != need {
		return Place{}, false
	}
	return g.locate(sge.Addr, uint64(sge.Length))
}

// LocalList checks that a whole gather list can be read. An empty piece needs no key.
func (t *Table) LocalList(domain *protection.Domain, list []qp.SGE) bool {
	for i := range list {
		if _, ok := t.Local(domain, &list[i], 0); !ok && list[i].Length > 0 {
			return false
		}
	}
	return true
}

// A Refusal says why a peer may not touch memory. The empty Refusal permits it.
type Refusal string

// The refusals.
const (
	UnknownKey  Refusal = "the rkey is not valid in this QP's protection domain"
	OtherQP     Refusal = "the window is bound to another QP"
	NoRight     Refusal = "the rkey does not grant this access"
	OutOfBounds Refusal = "the range goes outside what the rkey covers"
)

// RemoteKey checks a peer's key and its rights, but no range.
func (t *Table) RemoteKey(c *qp.Context, key packet.Key, need qp.Access) (*Extent, Refusal) {
	switch o, g := t.valid(c.Domain, key); {
	case o == nil:
		return nil, UnknownKey
	case g.owner != nil && g.owner != c:
		return nil, OtherQP
	case g.Access&need != need:
		return nil, NoRight
	default:
		return &g.Extent, ""
	}
}

// Remote checks a peer's access to a range.
func (t *Table) Remote(c *qp.Context, key packet.Key, addr uint64, length uint32, need qp.Access) (Place, Refusal) {
	extent, refusal := t.RemoteKey(c, key, need)
	if refusal != "" {
		return Place{}, refusal
	}
	place, ok := extent.locate(addr, uint64(length))
	if !ok {
		return Place{}, OutOfBounds
	}
	return place, ""
}
