package abi

import (
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/qp"
)

// Port is the number of the device's only port.
const Port = 1

// QPType translates an ibv_qp_type, and reports whether a program may have one.
func QPType(qpType uint8) (qp.Type, bool) {
	t := qp.Type(qpType)
	return t, t == qp.RC || t == qp.UC || t == qp.UD
}

// MTUCode returns the ibv_mtu for 256 to 4096 bytes, and 0 for 0.
func MTUCode(bytes int) uint8 { return uint8(mad.MTUOf(bytes)) }

// MTUBytes is the inverse of MTUCode. A code out of range gives 0.
func MTUBytes(code uint8) int { return mad.MTU(code).Bytes() }

// PortStates returns the logical and the physical state of a port.
func PortStates(active bool) (logical, physical uint8) {
	if active {
		return PortActive, PortLinkUp
	}
	return PortDown, PortDisabled
}

// Rights returns access flags without those that say how memory is kept. Programs give them to queue pairs too.
func Rights(flags uint32) qp.Access {
	return qp.Access(flags &^ (AccessOnDemand | AccessHugeTLB | AccessOptional))
}
