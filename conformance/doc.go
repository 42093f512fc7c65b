// Package conformance tests a RoCEv2 device against the protocol, over the wire.
//
// A [Tester] plays a scripted peer. It builds and checks every packet itself. It
// shares the wire formats (the opcode table, PSN arithmetic and the ICRC) and the
// link with gorxe's engine, but no state machine. The device under test is gorxe,
// anything with libibverbs that gorxe-agent can drive, or a device with one
// [FixedQP] and no host software.
//
// [Cases] returns the built-in suite. A case reads like a packet trace. With the
// device as the responder:
//
//	q := t.Connect(packet.RC)
//	m := q.Request(conformance.Write(100))
//	q.Inject(m.Packets...)
//	q.Expect(m.Responses...)
//	q.ExpectMemory(m)
//
// and as the requester:
//
//	m := q.Post(conformance.Write(100))
//	q.Expect(m.Packets...)
//	q.Inject(m.Responses...)
//	q.ExpectCompletion(m)
//
// The first expectation that is not met ends the case. [Tester.Test] runs a case
// from go test.
package conformance
