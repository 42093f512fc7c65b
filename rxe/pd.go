package rxe

import (
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/internal/transport/protection"
	"github.com/gorxe/gorxe/packet"
)

// A PD is a protection domain. A key works only on the queue pairs of its own PD.
type PD struct {
	ownedBy
	device *Device
	domain *protection.Domain
}

// AllocPD makes a protection domain.
func (d *Device) AllocPD() (*PD, error) {
	if err := d.engine.CheckOpen(); err != nil {
		return nil, err
	}
	return &PD{bridge.OwnedBy(d), d, new(protection.Domain)}, nil
}

// Close frees the PD, or returns ErrBusy if anything in it is still open.
func (pd *PD) Close() error { return pd.device.engine.FreeDomain(pd.domain) }

// An AH is an address handle: a checked Path, for UD sends. It needs no closing.
type AH struct {
	device *Device
	route  *packet.Envelope
}

// CreateAH makes an address handle.
func (pd *PD) CreateAH(path Path) (*AH, error) {
	if err := pd.device.engine.CheckOpen(); err != nil {
		return nil, err
	}
	route, err := pd.device.engine.Route(path)
	if err != nil {
		return nil, err
	}
	return &AH{pd.device, route}, nil
}

// Dest returns the address that the handle sends to.
func (ah *AH) Dest() netip.Addr { return ah.route.Dst }

// CreateAHFromGRH makes a handle for replying to a datagram. grh is the first
// GRHLen bytes of the receive buffer; the completion has the sender's QPN.
func (pd *PD) CreateAHFromGRH(grh []byte) (*AH, error) {
	e, err := packet.ParseGRH(grh)
	if err != nil {
		return nil, errs.Invalidf("grh holds no IP header; pass the first %d bytes of a UD receive's buffer", GRHLen)
	}
	addrs := pd.device.engine.Addrs()
	source := slices.Index(addrs, e.Dst)
	if source < 0 { // it was sent to a group
		source = max(0, slices.IndexFunc(addrs, func(a netip.Addr) bool { return a.Is4() == e.Src.Is4() }))
	}
	return pd.CreateAH(Path{Dest: e.Src, SourceIndex: source, TrafficClass: e.TrafficClass &^ packet.ECNMask, FlowLabel: e.FlowLabel})
}
