package engine

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/qp"
)

// Attach delivers a multicast group's datagrams to a UD queue pair. Attaching twice does nothing.
func (q *QP) Attach(group netip.Addr) error {
	d, group := q.device, group.Unmap().WithZone("")
	return q.exclusive(func() error {
		members := d.groups[group]
		switch {
		case q.Type() != qp.UD:
			return errs.Invalidf("QP %v is %v; only a UD QP can join a group", q.Number(), q.Type())
		case !group.IsMulticast():
			return errs.Invalidf("%v is not a multicast address; use one in 224.0.0.0/4 or ff00::/8", group)
		case slices.Contains(members, q):
			return nil
		case len(members) >= MaxQPsPerGroup, members == nil && len(d.groups) >= MaxGroups:
			return fmt.Errorf("%w: a device can have %d groups of %d QPs each; detach some", ErrLimit, MaxGroups, MaxQPsPerGroup)
		case members == nil:
			if err := d.link.Join(group); err != nil {
				return err
			}
			d.receiver.schedule() // its goroutine must wait on the new socket too
		}
		d.groups[group] = append(members, q)
		q.groups++
		return nil
	})
}

// Detach undoes Attach.
func (q *QP) Detach(group netip.Addr) error {
	d, group := q.device, group.Unmap().WithZone("")
	return q.exclusive(func() error {
		members := d.groups[group]
		i := slices.Index(members, q)
		if i < 0 {
			return errs.Invalidf("QP %v is not attached to %v", q.Number(), group)
		}
		q.groups--
		d.groups[group] = slices.Delete(members, i, i+1)
		if len(members) > 1 {
			return nil
		}
		delete(d.groups, group)
		return d.link.Leave(group)
	})
}
