package incident

import (
	"fmt"

	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/internal/transport/protection"
	"github.com/gorxe/gorxe/qp"
)

// explainList says what is wrong with a request's own buffers.
func explainList(keys *memory.Table, domain *protection.Domain, list []qp.SGE, need qp.Access) Reason {
	var first Target
	for _, sge := range list {
		if sge.Length == 0 {
			continue
		}
		target := Target{sge.LKey, sge.Addr, uint64(sge.Length), need}
		if reason, found := explainKey(keys, domain, "lkey", target); found {
			return reason
		}
		if first.Length == 0 {
			first = target
		}
	}
	return Reason{Unmapped, first, errs.Say("the keys are right, but the buffer is no longer mapped, or its protection has changed")}
}

// explainKey says why a key does not grant a target, if it does not.
func explainKey(keys *memory.Table, domain *protection.Domain, name string, t Target) (_ Reason, found bool) {
	because := func(cause Cause, format string, args ...any) (Reason, bool) {
		return Reason{cause, t, errs.Say("%s %v %v", name, t.Key, errs.Say(format, args...))}, true
	}
	o := keys.Find(t.Key)
	if o == nil {
		return because(UnknownKey, "names no region on this device")
	}
	e, valid := o.Extent()
	end, limit := t.Addr+t.Length, e.IOVA+e.Length
	switch {
	case !valid:
		return because(UnknownKey, "has been invalidated, or was never bound")
	case !o.HasKey(t.Key):
		return because(UnknownKey, "differs in its low byte from the key that is now valid")
	case name == "lkey" && o.Kind >= memory.Window1:
		return because(UnknownKey, "is a window's, and a buffer needs its region's")
	case o.Domain != domain:
		return because(OtherDomain, "belongs to another PD than the queue does")
	case e.Access&t.Need != t.Need:
		return because(RegionRights, "does not allow %s", rights(t.Need))
	case t.Addr < e.IOVA && end > e.IOVA:
		return because(OutOfRange, "is for %#x..%#x, and the request starts %s before that", e.IOVA, limit, bytes(e.IOVA-t.Addr))
	case t.Addr < e.IOVA || t.Addr > limit:
		return because(OutOfRange, "is for %#x..%#x, and the request is for %#x..%#x", e.IOVA, limit, t.Addr, end)
	case end > limit:
		return because(OutOfRange, "is for %#x..%#x, and the request ends %s past that", e.IOVA, limit, bytes(end-limit))
	}
	return Reason{}, false
}

func bytes(n uint64) string {
	if n == 1 {
		return "1 byte"
	}
	return fmt.Sprintf("%d bytes", n)
}

func rights(need qp.Access) string {
	switch need {
	case qp.LocalWrite:
		return "local writes"
	case qp.RemoteWrite:
		return "remote writes"
	case qp.RemoteRead:
		return "remote reads"
	case qp.RemoteAtomic:
		return "remote atomics"
	}
	return "this FLUSH"
}
