package random

import "github.com/gorxe/gorxe/conformance/tester"

// A sequence is what the tester means to do. Any sequence is valid: the model leaves out what the protocol does not allow.
type sequence struct {
	role Role
	geometry
	sight
	setsMTU bool
	depth   int
	wrapsIn int // PSNs, unless it is 0
	steps   []step
}

// A step is one message, and what befalls it.
type step struct {
	op      operation
	length  int // for a stream, in packets
	offset  int
	operand uint64 // immediate data, or what an atomic adds or stores
	matches bool   // a compare-and-swap
	joins   bool   // it goes back to back with the step before

	disturbance Disturbance
	packet      int // which one is disturbed, modulo their number
	back        int // how far a duplicate goes back, modulo how far it can
}

// A Role is the device's part in a sequence.
type Role string

// The roles.
const (
	asResponder Role = "responder"
	asRequester Role = "requester"
	asStreamer  Role = "stream"
)

// A Disturbance is what befalls a message.
type Disturbance string

// The disturbances.
const (
	undisturbed   Disturbance = "none"
	gap           Disturbance = "gap"       // a packet is lost, and NAKed
	duplicate     Disturbance = "duplicate" // some of its packets come twice
	lateDuplicate Disturbance = "late"      // it comes again after later ones, or in the middle of one
	resumed       Disturbance = "resumed"   // a READ is asked for again from its middle
	lostAnswer    Disturbance = "lost-ack"  // an ACK or a response is lost
)

// allDisturbances lists them all.
var allDisturbances = []Disturbance{undisturbed, gap, duplicate, lateDuplicate, resumed, lostAnswer}

type operation int

const (
	opWrite operation = iota
	opWriteImm
	opSend
	opSendImm
	opRead
	opFetchAdd
	opCompareSwap
)

// operations has the word that a script has for each, and a sample.
var operations = []struct {
	word string
	work tester.Work
}{
	opWrite: {"write", tester.Write(8)}, opWriteImm: {"write", tester.Write(8).WithImm()},
	opSend: {"send", tester.Send(8)}, opSendImm: {"send", tester.Send(8).WithImm()},
	opRead: {"read", tester.Read(8)}, opFetchAdd: {"fetch-add", tester.FetchAdd(1)}, opCompareSwap: {"cmp-swap", tester.CompareSwap(0, 1)},
}

func (op operation) String() string {
	if op.hasImm() {
		return operations[op].word + "+imm"
	}
	return operations[op].word
}

func (op operation) hasImm() bool   { return op == opWriteImm || op == opSendImm }
func (op operation) isSend() bool   { return op == opSend || op == opSendImm }
func (op operation) isAtomic() bool { return op == opFetchAdd || op == opCompareSwap }

// fetches reports whether its answer carries data, and so takes a place in the depth.
func (op operation) fetches() bool      { return op == opRead || op.isAtomic() }
func (op operation) stores() bool       { return op != opRead && !op.isSend() }
func (op operation) takesReceive() bool { return op.isSend() || op.hasImm() }

func (s step) overlaps(other step) bool {
	return !s.op.isSend() && !other.op.isSend() && s.offset < other.offset+other.length && other.offset < s.offset+s.length
}
