// Package rsocket gives byte streams over RDMA as a net.Conn and a net.Listener, so
// that net/http, crypto/tls and the like run on an rxe.Device. It speaks the stream
// protocol of librdmacm's rsockets, so the peer can be a C program on a NIC.
//
//	listener, err := rsocket.Listen(server, 80)
//	conn, err := rsocket.Dial(ctx, client, "192.0.2.1:80")
//
// The ports are those of the device's connection manager, not the host's TCP ports,
// but an address is a *net.TCPAddr all the same, as it is a TCP one in librdmacm.
//
// A [Conn] behaves as a net.TCPConn does, and its errors are a *net.OpError that
// matches the same values:
//
//	io.EOF                  the peer closed, and all that it wrote has been read; never wrapped
//	net.ErrClosed           this end, or its device, was closed
//	os.ErrDeadlineExceeded  a deadline passed; the connection goes on
//	syscall.ECONNREFUSED    nobody listens on the port
//	syscall.ECONNRESET      the peer disconnected without closing the stream, so data may be missing
//	syscall.EPIPE           a Write after CloseWrite, or after the peer closed
//	syscall.ETIMEDOUT       the peer stopped answering
//
// Each connection has a goroutine, so a simulated device needs sim.Config.Concurrent.
package rsocket
