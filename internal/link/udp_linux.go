package link

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// udpLink is the default link: ordinary UDP sockets, one for each address.
type udpLink struct {
	*waiter
	config  Config
	info    Info
	unicast []*socket // fixed once open, so senders may read it at any time
	all     []*socket // unicast, then the multicast groups
	gso     atomic.Bool
	nearby  nearby
	senders atomic.Int32 // made so far
	inbox   inbox
}

func openUDP(cfg Config) (Link, error) {
	w, err := newWaiter()
	if err != nil {
		return nil, err
	}
	l := &udpLink{waiter: w, config: cfg, info: Info{MTU: math.MaxInt, Offload: cfg.Offload != OffloadNever}}
	l.info.Sockets = l
	for _, addr := range cfg.Addrs {
		if err := l.addAddress(addr); err != nil {
			_ = l.Close()
			return nil, err
		}
	}
	l.gso.Store(l.info.Offload)
	l.inbox = newInbox(cfg.Offload != OffloadNever)
	l.info.MaxReceive = l.inbox.capacity()
	return l, nil
}

func (l *udpLink) addAddress(addr netip.Addr) error {
	iface, err := InterfaceOf(addr)
	if err != nil {
		return err
	}
	s, err := bindSocket(addr, iface, l.config.Buffer)
	if err != nil {
		return err
	}
	l.unicast = append(l.unicast, s)
	l.all = append(l.all, s)
	l.info.Addrs = append(l.info.Addrs, s.addr)
	l.info.MTU = min(l.info.MTU, iface.MTU)
	l.info.Buffer, err = unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
	if err != nil {
		return fmt.Errorf("reading SO_RCVBUF: %w", err)
	}
	l.info.Offload = l.info.Offload && s.enableOffload()
	l.watch(s.fd)
	if l.config.Kind == Raw {
		return s.openRawOutlets(l.config.Buffer)
	}
	return s.openUDPOutlets(l.config.Mark, l.config.Buffer)
}

func (l *udpLink) Info() Info {
	info := l.info
	info.Offload = l.gso.Load()
	return info
}

func (l *udpLink) Receive() []Datagram { return l.inbox.receive(l.all) }

func (l *udpLink) TakeOverflows() int { return takeOverflows(l.all) }

func (l *udpLink) socketFor(src netip.Addr) *socket {
	for _, s := range l.unicast {
		if s.addr == src {
			return s
		}
	}
	return nil
}

func (l *udpLink) PathMTU(src, dst netip.Addr) (int, error) {
	s := l.socketFor(src)
	if s == nil {
		return 0, notLocalError(src)
	}
	if src.Is4() && !src.IsLoopback() {
		l.nearby.learn(dst)
	}
	return s.pathMTU(dst)
}

func (l *udpLink) Join(group netip.Addr) error {
	i := slices.IndexFunc(l.unicast, func(s *socket) bool { return s.addr.Is4() == group.Is4() })
	if i < 0 {
		return fmt.Errorf("%w: the device has no address in the family of group %v; open it with one", ErrUnreachable, group)
	}
	s, err := bindSocket(group, l.unicast[i].iface, l.config.Buffer)
	if err != nil {
		return err
	}
	l.watch(s.fd)
	l.all = append(l.all, s)
	return nil
}

func (l *udpLink) Leave(group netip.Addr) error {
	i := slices.IndexFunc(l.all, func(s *socket) bool { return s.addr == group })
	if i < 0 {
		return nil
	}
	s := l.all[i]
	l.all = slices.Delete(l.all, i, i+1)
	l.forget(s.fd)
	return s.close()
}

func (l *udpLink) Close() error {
	err := l.close()
	for _, s := range l.all {
		err = errors.Join(err, s.close())
	}
	l.all = nil
	return err
}
