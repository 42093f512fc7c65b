// Package cm is the RDMA connection manager's protocol. It has no sockets,
// clocks, goroutines or locks; package driver runs it on a device.
//
// A [Machine] serves one device. Whoever runs it repeats these steps:
//  1. Advance tells it the time, and it acts on the deadlines that have passed.
//  2. Handle gives it a datagram, or the owner of an endpoint calls a method.
//  3. PollTransmit and PollEvent hand back what came of that, until both are empty.
//  4. Deadline says when to come back.
//
// An [Endpoint] is what librdmacm calls an rdma_cm_id. It never touches a queue
// pair: its owner moves the QP, with the values from [Endpoint.QPAttributes].
//
//	active side                       passive side
//	Resolve, Connect   -- REQ -->     (Bind, Listen) ConnectRequest
//	ConnectResponse    <-- REP --     QP to RTR or RTS, Accept
//	QP to RTS, Confirm -- RTU -->     Established
//	Disconnect         -- DREQ -->    Disconnected
//	Disconnected       <-- DREP --    Disconnect
//
// A UD endpoint goes through the first two lines only, with SIDR messages, and
// the active side gets Established.
//
// Read endpoint.go for the states, then follow a connection through port.go, active.go, passive.go and disconnect.go.
// reject.go and timer.go handle failures, attributes.go works out the QP's attributes, and sidr.go is the UD exchange.
package cm
