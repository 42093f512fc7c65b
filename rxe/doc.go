// Package rxe is a RoCEv2 device in user space, with a verbs API. It needs no
// kernel module and no privileges, and talks to RoCE NICs and to Linux's rxe.
// It does not drive a NIC: every packet goes through the host's UDP stack.
//
// The objects are those of libibverbs. [Open] a [Device]; make a [PD], register
// memory in it as an [MR], and make a [CQ] and a [QP]. Swap [Endpoint] values
// with the peer by any means and call [QP.Connect], or let package rxe/cm do
// both. Then post work requests, and collect their completions with [CQ.Wait] or
// [CQ.Poll].
//
// Everything is safe for concurrent use. Posting and polling take no lock and
// allocate nothing. A call that returns an error has changed nothing. Closing a
// device frees everything on it.
//
// A peer's WRITE changes memory with no synchronization that Go can see. Read it
// only after something says that it is there: a completion for a later SEND, or
// for a WRITE with immediate.
//
// Most services need less. Package rxe/rsocket gives a net.Conn, and
// [QP.RemoteMemory] an io.ReaderAt and an io.WriterAt for a peer's region.
// Package rxe/sim offers the same devices on a simulated network, on any operating system.
package rxe
