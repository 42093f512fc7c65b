package driver

import (
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/qp"
)

// QPAttr returns what the handshake has settled, as the device's verbs take it.
// own is what this side gave to Connect, or is about to give to Accept.
// The minimum RNR timer is not negotiated, and is left at code 0, as Linux leaves it.
func QPAttr(device *engine.Device, e *cm.Endpoint, own cm.Params) qp.Attr {
	settled := e.QPAttributes()
	attr := qp.Attr{
		Access: qp.RemoteAccess, Path: DevicePath(device, settled.Path), PathMTU: settled.MTU,
		DestQPN: settled.DestQPN, RecvPSN: settled.RecvPSN, SendPSN: settled.SendPSN,
		Timeout: qp.Timeout(settled.Timeout), RetryCount: settled.RetryCount, RNRRetry: settled.RNRRetry,
		// Use no more than was agreed, but serve all that was promised, whatever the peer then said.
		InitiatorDepth: min(settled.InitiatorDepth, own.InitiatorDepth), ResponderDepth: own.ResponderResources,
	}
	if attr.ResponderDepth == 0 { // as in Linux's cm_init_qp_init_attr
		attr.Access &^= qp.RemoteRead | qp.RemoteAtomic
	}
	return attr
}

// DevicePath returns a path as the device's verbs take it.
func DevicePath(device *engine.Device, p cm.Path) qp.Path {
	source := slices.IndexFunc(device.Addrs(), func(a netip.Addr) bool { return cm.SameAddr(a, p.Local) })
	return qp.Path{Dest: p.Remote, SourceIndex: source, TrafficClass: p.TrafficClass, HopLimit: p.HopLimit, FlowLabel: p.FlowLabel}
}
