package agent

import (
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// A Request describes work by what it puts on the wire.
type Request struct {
	Op                                            packet.Operation
	Imm, Invalidate, Solicited, Fence, Unsignaled bool
}

var verbsOf = map[packet.Operation]qp.Op{
	packet.OpSend: qp.Send, packet.OpWrite: qp.Write, packet.OpRead: qp.Read, packet.OpCompareSwap: qp.CompareSwap,
	packet.OpFetchAdd: qp.FetchAdd, packet.OpAtomicWrite: qp.AtomicWrite, packet.OpFlush: qp.Flush,
}

// Verb returns the opcode and the flags to post the request with.
func (r Request) Verb() (opcode qp.Op, flags qp.SendFlags) {
	for flag, set := range map[qp.SendFlags]bool{qp.Fence: r.Fence, qp.Signaled: !r.Unsignaled, qp.Solicited: r.Solicited} {
		if set {
			flags |= flag
		}
	}
	switch {
	case r.Imm && r.Op == packet.OpWrite:
		return qp.WriteImm, flags
	case r.Imm:
		return qp.SendImm, flags
	case r.Invalidate:
		return qp.SendInvalidate, flags
	}
	return verbsOf[r.Op], flags
}

// Completed returns the opcode of the request's completion.
func (r Request) Completed() qp.Op { return verbsOf[r.Op] }
