//go:build linux && (amd64 || arm64)

package preload

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/process"
)

// A Server answers the library in each of the supervisor's descendants.
type Server struct {
	// Handle carries out a system call and answers it. It is called from many goroutines.
	Handle func(*Call)
	// Adopt takes over the listener of a seccomp filter that the library has installed.
	// If the thread that did so ends once it has spawned a child, spawnerLives reports whether it is still there.
	Adopt func(listener int, spawnerLives func() bool)
	// DoorbellPage is the descriptor of the doorbell page.
	DoorbellPage int
	// Explain is told why a call has been refused.
	Explain func(error)

	listeners []*net.UnixListener
}

// addresses lists the two ways to the server of the library in dir. Neither is there in every namespace.
func addresses(dir string) []*net.UnixAddr {
	return []*net.UnixAddr{{Net: "unixpacket", Name: "@" + dir}, {Net: "unixpacket", Name: dir + "/socket"}}
}

// Listen starts to serve the library in dir.
func (s *Server) Listen(dir string) error {
	for _, addr := range addresses(dir) {
		listener, err := net.ListenUnix(addr.Net, addr)
		if err != nil {
			s.Close()
			return fmt.Errorf("%w; allow Unix sockets in the sandbox's profile, or use --intercept seccomp", err)
		}
		s.listeners = append(s.listeners, listener)
		go s.accept(listener)
	}
	return os.Chmod(dir+"/socket", 0o777) // descent decides who is served, not the user
}

// Close takes no more connections.
func (s *Server) Close() {
	for _, listener := range s.listeners {
		listener.Close()
	}
}

func (s *Server) accept(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // no descriptor is free
			time.Sleep(10 * time.Millisecond)
		case process.TakeDescriptors(perConnection) != nil:
			s.refuse(&connection{UnixConn: conn})
		default:
			go s.welcome(conn)
		}
	}
}

// welcome serves a new connection, if it comes from one of the run's programs.
func (s *Server) welcome(conn *net.UnixConn) {
	defer process.ReturnDescriptors(perConnection)
	defer conn.Close()
	leave := process.Work.Enter()
	pid := peerOf(conn)
	ours := process.IsDescendant(pid)
	leave()
	if ours {
		s.serve(&connection{conn, pid})
	}
}

// perConnection is the connection's own descriptor, and one that its request brings or needs.
const perConnection = 2

// refuse fails the first request. A program that only wanted the filter runs without, and may never miss the device.
func (s *Server) refuse(c *connection) {
	defer c.Close()
	_ = c.SetDeadline(time.Now().Add(100 * time.Millisecond))
	r, fd, err := c.receive()
	if fd >= 0 {
		unix.Close(fd)
	}
	if err == nil && r.Kind == requestCall {
		s.Explain(process.Shortage())
	}
	c.send(reply{replyRefused, -int64(unix.EMFILE)})
}

// peerOf returns the ID of the process that connected, or 0.
func peerOf(conn *net.UnixConn) (pid int) {
	raw, _ := conn.SyscallConn() // fails only for a nil connection
	_ = raw.Control(func(fd uintptr) {
		if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			pid = int(peer.Pid)
		}
	})
	return pid
}

// serve answers requests until the connection ends, or one makes no sense.
func (s *Server) serve(c *connection) {
	var err error
	for err == nil {
		c.awaitRequest()
		err = s.answer(c)
	}
}

func (s *Server) answer(c *connection) error {
	leave := process.Work.Enter()
	defer leave()
	r, fd, err := c.receive()
	switch {
	case err != nil:
		return err
	case r.Kind == requestCall:
		s.Handle(&Call{process.ThreadOf(c.pid, int(r.Thread)), int(r.Number), r.Args, r.Registers, c})
	case r.Kind == requestHello:
		c.send(reply{replyResult, 0})
	case r.Kind == requestListener && fd >= 0:
		thread := process.ThreadOf(c.pid, int(r.Thread))
		s.Adopt(fd, func() bool { return r.Number == 1 && thread.In(c.pid) })
		c.send(reply{replyResult, 0})
	case r.Kind == requestDoorbellPage:
		c.send(reply{replyResult, c.give(s.DoorbellPage, true)})
	default:
		return errMalformed
	}
	return nil
}

// serves reports whether the server of the library in dir answers this process.
func serves(dir string) bool {
	for _, addr := range addresses(dir) {
		conn, err := net.DialUnix(addr.Net, nil, addr)
		if err != nil {
			continue
		}
		defer conn.Close()
		_, _ = conn.Write(abi.Encode(request{Kind: requestHello}))
		n, _ := conn.Read(make([]byte, abi.Size[reply]()))
		return n > 0
	}
	return false
}
