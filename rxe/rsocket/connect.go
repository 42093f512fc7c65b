package rsocket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
)

// Config holds the settings of connections. The zero Config is ready to use.
type Config struct {
	// KeepAlive is how often an idle connection checks that its peer's device still answers. A dead peer
	// is found after that long at most, plus about 4 s of retries. It is 15 s if 0, and off if negative.
	KeepAlive time.Duration
	// ReadBuffer is how many bytes the peer can write before they are read, and WriteBuffer how many can be
	// on their way to the peer. Each is from 4 KiB to 1 GiB, or 0 for 384 KiB. A connection that is not
	// streaming holds at most 64 KiB of its WriteBuffer.
	ReadBuffer, WriteBuffer int
}

const network = "rsocket"

// withDefaults returns the Config with its zero fields filled in, or else why it cannot be used on device.
func (c Config) withDefaults(device *rxe.Device) (Config, error) {
	c.KeepAlive = cmp.Or(c.KeepAlive, 15*time.Second)
	c.ReadBuffer = cmp.Or(c.ReadBuffer, 384<<10)
	c.WriteBuffer = cmp.Or(c.WriteBuffer, 384<<10)
	switch {
	case min(c.ReadBuffer, c.WriteBuffer) < 4<<10 || max(c.ReadBuffer, c.WriteBuffer) > 1<<30:
		return c, fmt.Errorf("%w: ReadBuffer is %d and WriteBuffer is %d; each must be from 4 KiB to 1 GiB", rxe.ErrInvalid, c.ReadBuffer, c.WriteBuffer)
	case device == nil:
		return c, fmt.Errorf("%w: the device is nil", rxe.ErrInvalid)
	case device.Info().Stepped:
		return c, fmt.Errorf("%w: a stream needs goroutines, and this simulated device suits only one; set Concurrent in sim.Config", rxe.ErrInvalid)
	}
	return c, nil
}

func (c Config) forManager(prepare func(*cm.Conn) ([]byte, error)) cm.Config {
	capacity := rxe.Capacity{SendWRs: sendQueueDepth, RecvWRs: recvQueueDepth, SendSGEs: 1, RecvSGEs: 1, InlineLen: extentLen}
	return cm.Config{
		QP: rxe.QPConfig{Capacity: capacity, SignalAll: true}, Prepare: prepare,
		InitiatorDepth: cm.None, ResponderDepth: cm.None, Adjust: boundTimeout,
	}
}

// boundTimeout limits the ACK timeout, which the dialer chooses for both ends. A huge one would hide the dialer's death
// for hours.
func boundTimeout(attr *rxe.Attr) {
	const longest rxe.Timeout = 17 // 537 ms
	attr.Timeout = min(cmp.Or(attr.Timeout, longest), longest)
}

// Dial connects with the zero Config.
func Dial(ctx context.Context, device *rxe.Device, address string) (net.Conn, error) {
	return Config{}.Dial(ctx, device, address)
}

// Dial connects to "host:port", and returns a *Conn. It tries each address of a named host in turn, and an
// empty host is the device itself. Once Dial has returned, ctx has no effect on the connection.
func (c Config) Dial(ctx context.Context, device *rxe.Device, address string) (net.Conn, error) {
	c, err := c.withDefaults(device)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	peers, err := resolve(ctx, device, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	var first error
	for _, peer := range peers {
		conn, err := c.dial(ctx, device, peer)
		if err == nil {
			return conn, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, &net.OpError{Op: "dial", Net: network, Err: first} // it names the address
}

// resolve returns the addresses of a host that are of an IP version that the device has.
func resolve(ctx context.Context, device *rxe.Device, address string) (peers []netip.AddrPort, err error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil {
		return nil, err
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", cmp.Or(host, device.Addr().String()))
	if err != nil {
		return nil, err
	}
	own := device.Info().Addrs
	for _, addr := range addrs {
		if slices.ContainsFunc(own, func(a netip.Addr) bool { return a.Is4() == addr.Unmap().Is4() }) {
			peers = append(peers, netip.AddrPortFrom(addr.Unmap(), uint16(port)))
		}
	}
	if len(peers) == 0 {
		return nil, fmt.Errorf("%w: %q is at %v, and the device, at %v, has no address of the same IP version", rxe.ErrUnreachable, host, addrs, own)
	}
	return peers, nil
}

func (c Config) dial(ctx context.Context, device *rxe.Device, peer netip.AddrPort) (*Conn, error) {
	pd, err := device.AllocPD()
	if err != nil {
		return nil, err
	}
	conn := newConn(c, device)
	link, err := cm.Dial(ctx, pd, peer, c.forManager(conn.prepare))
	if err != nil {
		return nil, err
	}
	if err := conn.greet(link.PeerData()); err != nil {
		return nil, errors.Join(fmt.Errorf("connecting to %v: %w", peer, err), link.Close())
	}
	conn.start()
	return conn, nil
}

// Listen listens with the zero Config.
func Listen(device *rxe.Device, port uint16) (net.Listener, error) {
	return Config{}.Listen(device, port)
}

// Listen takes connections on a port of all of the device's addresses, or on a free one if port is 0.
// Its Accept returns a *Conn. A peer that does not speak rsockets is rejected.
func (c Config) Listen(device *rxe.Device, port uint16) (net.Listener, error) {
	l, err := c.listen(device, port)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	return listener{l}, nil
}

func (c Config) listen(device *rxe.Device, port uint16) (*cm.Listener, error) {
	c, err := c.withDefaults(device)
	if err != nil {
		return nil, err
	}
	pd, err := device.AllocPD()
	if err != nil {
		return nil, err
	}
	return cm.Listen(pd, port, c.forManager(func(link *cm.Conn) ([]byte, error) {
		conn := newConn(c, device)
		link.Value = conn
		if err := conn.greet(link.PeerData()); err != nil {
			return nil, err
		}
		return conn.prepare(link)
	}))
}

type listener struct{ inner *cm.Listener }

func (l listener) Accept() (net.Conn, error) {
	link, err := l.inner.Accept(context.Background())
	if err != nil {
		return nil, &net.OpError{Op: "accept", Net: network, Addr: l.Addr(), Err: err}
	}
	conn := link.Value.(*Conn)
	conn.start()
	return conn, nil
}

func (l listener) Close() error { return l.inner.Close() }

func (l listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.inner.Addr()) }
