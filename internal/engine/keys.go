package engine

import (
	"fmt"

	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/internal/transport/protection"
	"github.com/gorxe/gorxe/packet"
)

// A protection domain is just new(protection.Domain).

// FreeDomain retires a protection domain that nothing uses.
func (d *Device) FreeDomain(domain *protection.Domain) error {
	return d.Exclusive(func() error { return retire("PD", &domain.Freed, domain.Users, "QPs, SRQs, regions or windows") })
}

func use(domain *protection.Domain) error {
	if domain.Freed {
		return fmt.Errorf("%w: the PD no longer exists", ErrClosed)
	}
	domain.Users++
	return nil
}

// Register makes a region with a random key.
func (d *Device) Register(domain *protection.Domain, extent memory.Extent) (*memory.Object, error) {
	return d.addKey(&memory.Object{Kind: memory.Region, Domain: domain}, true, extent)
}

// RegisterWithKey makes a region with a chosen key.
func (d *Device) RegisterWithKey(domain *protection.Domain, extent memory.Extent, key packet.Key) (*memory.Object, error) {
	return d.addKey(&memory.Object{Kind: memory.Region, Domain: domain, Key: key}, false, extent)
}

// AllocKey makes a window or a fast region, whose key is not valid until a work request makes it so.
func (d *Device) AllocKey(domain *protection.Domain, kind memory.Kind) (*memory.Object, error) {
	return d.addKey(&memory.Object{Kind: kind, Domain: domain}, true, memory.Extent{})
}

func (d *Device) addKey(o *memory.Object, random bool, extent memory.Extent) (*memory.Object, error) {
	if err := extent.Check(); err != nil {
		return nil, err
	}
	err := d.Exclusive(func() error {
		switch {
		case d.keys.Len() >= MaxKeys:
			return fmt.Errorf("%w: the device has %d regions and windows; close some", ErrLimit, MaxKeys)
		case !random && d.keys.Find(o.Key) != nil:
			return fmt.Errorf("%w: key %v shares its top 24 bits with another; choose another", ErrBusy, o.Key)
		}
		if err := use(o.Domain); err != nil {
			return err
		}
		for random && (o.Key>>8 == 0 || d.keys.Find(o.Key) != nil) {
			o.Key = packet.Key(d.Uint64())
		}
		if o.Kind == memory.Region {
			o.Grant(extent)
		}
		d.keys.Add(o)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return o, nil
}

func (d *Device) checkUnused(o *memory.Object) error {
	switch {
	case d.keys.Find(o.Key) != o:
		return fmt.Errorf("%w: the region or window with key %v no longer exists", ErrClosed, o.Key)
	case o.HasWindows():
		return errs.New(ErrBusy, "windows are bound to the region with key %v; invalidate or %v them first", o.Key, errs.Named("close", "destroy"))
	}
	return nil
}

// Reregister changes a region's domain and extent, and keeps its key.
func (d *Device) Reregister(region *memory.Object, domain *protection.Domain, extent memory.Extent) error {
	if err := extent.Check(); err != nil {
		return err
	}
	return d.Exclusive(func() error {
		if err := d.checkUnused(region); err != nil {
			return err
		}
		if err := use(domain); err != nil {
			return err
		}
		region.Domain.Users--
		region.Domain = domain
		region.Grant(extent)
		return nil
	})
}

// Deregister removes a region or a window. Once it returns, the memory is never touched through that key again.
func (d *Device) Deregister(o *memory.Object) error {
	return d.Exclusive(func() error {
		if err := d.checkUnused(o); err != nil {
			return err
		}
		d.keys.Remove(o)
		o.Domain.Users--
		return nil
	})
}
