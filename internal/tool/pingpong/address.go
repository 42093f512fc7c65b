package pingpong

import (
	"bytes"
	"fmt"
	"net/netip"

	"github.com/gorxe/gorxe/packet"
)

// An Address is what each side tells the other over TCP before any RDMA.
type Address struct {
	LID uint16     `json:"lid"` // means nothing on Ethernet, though some NICs announce 1
	QPN packet.QPN `json:"qpn"`
	PSN packet.PSN `json:"psn"`
	GID netip.Addr `json:"gid"` // with IPv4 unmapped
}

// String has the layout that ibv_rc_pingpong prints.
func (a Address) String() string {
	return fmt.Sprintf("LID 0x%04x, QPN %v, PSN 0x%06x, GID %v", a.LID, a.QPN, uint32(a.PSN), netip.AddrFrom16(a.GID.As16()))
}

// On the wire an address is a C string of four hexadecimal fields of fixed width.
var addressLen = len(Address{}.encode())

func (a Address) encode() []byte {
	return fmt.Appendf(nil, "%04x:%06x:%06x:%x\x00", a.LID, uint32(a.QPN), uint32(a.PSN), a.GID.As16())
}

func parseAddress(message []byte) (a Address, err error) {
	var gid []byte
	_, err = fmt.Sscanf(string(message), "%4x:%6x:%6x:%x", &a.LID, &a.QPN, &a.PSN, &gid)
	a.GID, _ = netip.AddrFromSlice(gid)
	a.GID = a.GID.Unmap()
	if err != nil || !bytes.EqualFold(a.encode(), message) { // Sscanf alone would accept fields of other widths
		return Address{}, fmt.Errorf("the peer sent %q, which is not a pingpong address; is another program on that TCP port?", message)
	}
	return a, nil
}
