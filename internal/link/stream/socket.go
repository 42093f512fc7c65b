package stream

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/transport/errs"
)

func listen(spec Spec) (net.Listener, error) {
	if spec.Network == "unix" {
		if err := clearPath(spec.Address); err != nil {
			return nil, err
		}
	}
	listener, err := net.Listen(spec.Network, spec.Address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, errs.WithFix(fmt.Errorf("%w: another program listens on %q", link.ErrAddrInUse, spec.Address), "stop it, or choose another socket")
	case err != nil:
		return nil, errs.WithFix(fmt.Errorf("%w: cannot listen on %q (%w)", link.ErrUnreachable, spec.Address, errors.Unwrap(err)), "choose a place that you may use")
	}
	return listener, nil
}

// clearPath removes a socket that a killed process left behind, and nothing else.
func clearPath(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return nil // listening says what is wrong, if anything is
	}
	if info.Mode().Type() != fs.ModeSocket {
		return errs.WithFix(fmt.Errorf("%w: %q exists and is not a socket", link.ErrUnreachable, path), "choose another path")
	}
	// A listener never sees a call of the wrong type, so it cannot take this one for its testbench.
	conn, err := net.Dial("unixgram", path)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return os.Remove(path)
	}
	if err == nil {
		_ = conn.Close()
	}
	return errs.WithFix(fmt.Errorf("%w: another program listens on %q", link.ErrAddrInUse, path), "stop it and remove the file, or choose another path")
}

// serve takes one caller after another, so that a simulator may be restarted.
func (l *Link) serve() {
	for {
		conn, err := l.listener.Accept()
		if err != nil {
			return
		}
		if l.plug(conn) {
			l.workers.Go(func() { l.write(conn) })
			l.unplug(l.read(conn))
		}
		_ = conn.Close()
	}
}

func (l *Link) plug(conn net.Conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return false
	}
	l.conn = conn
	l.goneAt = time.Time{}
	l.fault = nil
	l.changed.Broadcast()
	return true
}

// unplug forgets the other end. If it broke the protocol, fault says how.
func (l *Link) unplug(fault error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conn = nil
	l.fault = fault
	l.testbench = testbench{}
	l.out = nil
	if !l.closed {
		l.goneAt = time.Now()
	}
	l.visible = len(l.inbox)
	l.ethernet.forget()
	l.changed.Broadcast()
}

// read takes messages until the other end leaves, or breaks the protocol.
func (l *Link) read(conn net.Conn) (fault error) {
	for r := bufio.NewReaderSize(conn, 1<<16); fault == nil; {
		m, err := readMessage(r)
		if _, broken := errors.AsType[protocolError](err); broken {
			return err
		} else if err != nil {
			return nil
		}
		fault = l.take(m)
	}
	return fault
}

func (l *Link) take(m message) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.changed.Broadcast()
	switch {
	case m.frame == nil:
		return l.testbenchStopped(m.time)
	case (l.spec.Clock || l.spec.Reset) && !l.testbench.greeted:
		return errors.New("the other end sent a frame before its time, so it is not a testbench that knows the options clock and reset; leave them out")
	}
	l.arrive(m.frame)
	return nil
}

// write sends what is queued, so that a simulator that does not read holds nobody up.
func (l *Link) write(conn net.Conn) {
	var chunk []byte
	for {
		l.mu.Lock()
		for l.conn == conn && !l.closed && len(l.out) == 0 {
			l.changed.Wait()
		}
		if l.conn != conn || len(l.out) == 0 {
			l.mu.Unlock()
			_ = conn.Close()
			return
		}
		chunk, l.out = l.out, chunk[:0]
		l.mu.Unlock()
		_, _ = conn.Write(chunk) // if the other end has gone, read finds out
	}
}
