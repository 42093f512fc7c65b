// Package cm connects queue pairs by address and port, with the RDMA connection
// manager. It talks to whatever uses librdmacm or the kernel's rdma_cm: rping,
// NVMe over Fabrics, perftest with -R, and so on.
//
// [Listen], [Listener.Accept] and [Dial] work as they do for TCP, and give each
// side a [Conn] whose queue pair is ready. A listener answers in the background,
// so Dial can return before Accept is called, and one goroutine can play both
// sides, on live devices or on package rxe/sim.
//
// [Conn.RemoteMemory] reads and writes a peer's region with no work requests.
// For a byte stream, use package rxe/rsocket.
//
// For UD there are no connections: [Announce] gives a queue pair a port, and
// [Lookup] finds it.
//
// The ports belong to the device, and have nothing to do with the host's TCP and
// UDP ports. A device's connection manager starts at the first call here, and
// answers until the device is closed, which also disconnects every Conn.
// Everything is safe for concurrent use.
package cm
