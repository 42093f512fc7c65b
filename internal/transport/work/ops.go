package work

import (
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// Traits is how a kind of send work request behaves.
type Traits struct {
	Wire  packet.Operation // OpUnknown if it sends nothing
	Extra packet.Parts     // the header that ends its message, if any
	// Response is what it waits for, if a plain ACK will not do.
	Response packet.Operation
	// Fetches is set if the response is stored in the request's SGEs.
	Fetches bool

	types uint8 // a bit for each qp.Type that can do it
}

const (
	reliable  = 1 << qp.RC
	connected = reliable | 1<<qp.UC
	anyType   = connected | 1<<qp.UD | 1<<qp.GSI
)

var traits = [256]Traits{
	qp.Send:            {Wire: packet.OpSend, types: anyType},
	qp.SendImm:         {Wire: packet.OpSend, Extra: packet.HasImmDt, types: anyType},
	qp.SendInvalidate:  {Wire: packet.OpSend, Extra: packet.HasIETH, types: reliable},
	qp.Write:           {Wire: packet.OpWrite, types: connected},
	qp.WriteImm:        {Wire: packet.OpWrite, Extra: packet.HasImmDt, types: connected},
	qp.Read:            {Wire: packet.OpRead, Response: packet.OpReadResponse, Fetches: true, types: reliable},
	qp.CompareSwap:     {Wire: packet.OpCompareSwap, Response: packet.OpAtomicAck, Fetches: true, types: reliable},
	qp.FetchAdd:        {Wire: packet.OpFetchAdd, Response: packet.OpAtomicAck, Fetches: true, types: reliable},
	qp.Flush:           {Wire: packet.OpFlush, Response: packet.OpReadResponse, types: reliable},
	qp.AtomicWrite:     {Wire: packet.OpAtomicWrite, Response: packet.OpReadResponse, types: reliable},
	qp.LocalInvalidate: {types: connected},
	qp.BindWindow:      {types: connected},
	qp.FastRegister:    {types: connected},
}

// TraitsOf returns the traits of op.
func TraitsOf(op qp.Op) *Traits { return &traits[op] }

// AllowedOn reports whether a queue pair of type t can do it.
func (tr *Traits) AllowedOn(t qp.Type) bool { return tr.types>>t&1 != 0 }

// IsLocal reports whether it sends no packet.
func (tr *Traits) IsLocal() bool { return tr.Wire == packet.OpUnknown }

// NeedsResource reports whether it waits for more than a plain ACK. Such a request
// takes one of the peer's responder resources, and so a slot of the initiator depth.
func (tr *Traits) NeedsResource() bool { return tr.Response != packet.OpUnknown }

// IsAtomic reports whether it concerns exactly one 8-byte word.
func (tr *Traits) IsAtomic() bool {
	return tr.Response == packet.OpAtomicAck || tr.Wire == packet.OpAtomicWrite
}

// WordLen is the size and the alignment of an atomic's word.
const WordLen = 8
