package pingpong

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// The exchange: the client sends its address; the server connects its QP and
// sends its own; the client says done, connects its QP and sends the first message.
const (
	done            = "done\x00"
	exchangeTimeout = 10 * time.Second
)

// Resolve returns a server's address, preferring IPv4, where stock servers listen.
func Resolve(ctx context.Context, host string) (netip.Addr, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.Unmap(), nil
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("%w; give the server's IP address", err)
	}
	for _, addr := range addrs {
		if addr.Unmap().Is4() {
			return addr.Unmap(), nil
		}
	}
	return addrs[0], nil
}

// Dial makes the player the client of a server.
func (p *Player) Dial(ctx context.Context, server netip.AddrPort) error {
	conn, err := (&net.Dialer{Timeout: exchangeTimeout}).DialContext(ctx, "tcp", server.String())
	if err != nil {
		fix := "start the server first, with the same -p"
		if server.Addr().Is6() && errors.Is(err, syscall.ECONNREFUSED) {
			fix += "; a stock server listens on IPv4 only, so name it by that address and choose IPv6 with --addr"
		}
		return fmt.Errorf("%w; %s", err, fix)
	}
	p.client = true
	return exchange(ctx, conn, func() error {
		if _, err := conn.Write(p.Local.encode()); err != nil {
			return err
		}
		err := p.readAddress(conn)
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("the server hung up, as a stock one does when it cannot reach our GID %v from its own; "+
				"run it with -g N, where N is the index in `ibv_devinfo -v` of its RoCE v2 GID on this network", p.Local.GID)
		}
		if err == nil {
			_, err = io.WriteString(conn, done)
		}
		return err
	})
}

// Accept makes the player the server of the first client to connect. It closes the listener.
func (p *Player) Accept(ctx context.Context, listener net.Listener) error {
	stop := context.AfterFunc(ctx, func() { listener.Close() })
	conn, err := listener.Accept()
	if stop() {
		listener.Close()
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return exchange(ctx, conn, func() error {
		err := p.readAddress(conn)
		if err == nil {
			_, err = conn.Write(p.Local.encode())
		}
		if err == nil {
			_, err = io.ReadFull(conn, make([]byte, len(done)))
		}
		if errors.Is(err, io.EOF) {
			return errors.New("the client hung up; its own output should say why")
		}
		return err
	})
}

// exchange runs steps within a time limit, and closes conn.
func exchange(ctx context.Context, conn net.Conn, steps func() error) error {
	defer conn.Close()
	ctx, cancel := context.WithTimeoutCause(ctx, exchangeTimeout,
		fmt.Errorf("no answer in %v; is the program there a pingpong?", exchangeTimeout))
	defer cancel()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := steps(); err != nil {
		return fmt.Errorf("exchanging addresses with %v: %w", conn.RemoteAddr(), cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

// readAddress reads the peer's address and connects the QP to it.
func (p *Player) readAddress(conn net.Conn) error {
	message := make([]byte, addressLen)
	n, err := io.ReadFull(conn, message)
	if n == 0 {
		return err
	}
	if p.Remote, err = parseAddress(message[:n]); err != nil {
		return err
	}
	return p.connect()
}
