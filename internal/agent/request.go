package agent

import "github.com/gorxe/gorxe/packet"

// A Request describes work by what it puts on the wire.
type Request struct {
	Op                                            packet.Operation
	Imm, Invalidate, Solicited, Fence, Unsignaled bool
}

// verbsOf names each operation as a work request, plain and with immediate data, and as a completion.
var verbsOf = map[packet.Operation]struct {
	plain, withImm Opcode
	completed      CompletionOpcode
}{
	packet.OpSend:        {OpSend, OpSendImm, CompletedSend},
	packet.OpWrite:       {OpWrite, OpWriteImm, CompletedWrite},
	packet.OpRead:        {plain: OpRead, completed: CompletedRead},
	packet.OpCompareSwap: {plain: OpCompareSwap, completed: CompletedCompareSwap},
	packet.OpFetchAdd:    {plain: OpFetchAdd, completed: CompletedFetchAdd},
	packet.OpAtomicWrite: {plain: OpAtomicWrite, completed: CompletedAtomicWrite},
	packet.OpFlush:       {plain: OpFlush, completed: CompletedFlush},
}

// Verb returns the opcode and the flags to post the request with.
func (r Request) Verb() (opcode Opcode, flags SendFlags) {
	for flag, set := range map[SendFlags]bool{SendFence: r.Fence, SendSignaled: !r.Unsignaled, SendSolicited: r.Solicited} {
		if set {
			flags |= flag
		}
	}
	switch {
	case r.Imm:
		return verbsOf[r.Op].withImm, flags
	case r.Invalidate:
		return OpSendInvalidate, flags
	}
	return verbsOf[r.Op].plain, flags
}

// Completed returns the opcode of the request's completion.
func (r Request) Completed() CompletionOpcode { return verbsOf[r.Op].completed }
