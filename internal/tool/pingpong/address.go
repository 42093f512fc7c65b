package pingpong

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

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
var (
	fieldWidths = [...]int{4, 6, 6, 32}
	addressLen  = len(Address{}.encode())
)

func (a Address) encode() []byte {
	return fmt.Appendf(nil, "%04x:%06x:%06x:%x\x00", a.LID, uint32(a.QPN), uint32(a.PSN), a.GID.As16())
}

func parseAddress(message []byte) (Address, error) {
	malformed := fmt.Errorf("the peer sent %q, which is not a pingpong address; is another program on that TCP port?", message)
	text, terminated := strings.CutSuffix(string(message), "\x00")
	fields := strings.Split(text, ":")
	if !terminated || len(fields) != len(fieldWidths) {
		return Address{}, malformed
	}
	var numbers [3]uint64
	for i, field := range fields {
		if _, err := hex.DecodeString(field); err != nil || len(field) != fieldWidths[i] {
			return Address{}, malformed
		}
		if i < len(numbers) {
			numbers[i], _ = strconv.ParseUint(field, 16, 32)
		}
	}
	gid, _ := hex.DecodeString(fields[3])
	return Address{uint16(numbers[0]), packet.QPN(numbers[1]), packet.PSN(numbers[2]), netip.AddrFrom16([16]byte(gid)).Unmap()}, nil
}
