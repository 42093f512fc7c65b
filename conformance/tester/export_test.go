package tester

import (
	"io"

	"github.com/gorxe/gorxe/packet"
)

// Mangle shows the packets of each direction to a function that may change them, and says which to keep.
func Mangle(r *Tester, toDevice, fromDevice func(*packet.Packet) bool) {
	filter := func(keep func(*packet.Packet) bool) edit {
		return func(h *hop) {
			if keep != nil && !keep(&h.Packet) {
				drop(h)
			}
		}
	}
	m := mangle(r)
	m.toDevice.edit, m.fromDevice.edit = filter(toDevice), filter(fromDevice)
}

var (
	CaseNamed   = caseNamed
	Cases       func() []Case
	ParseScript func(string, io.Reader) ([]Case, error)
	Together    = togetherByName
)
