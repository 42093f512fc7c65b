package link

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/link/gso"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/packet"
)

// rawLink builds and sees whole IP packets, so an ICRC is checked on the true
// IPv4 ID and flags, and each QP can have its own source port.
//
// It keeps the UDP link's sockets: they claim port 4791, join groups, and stop
// the host from replying with "port unreachable". They also receive IPv6, whose
// header hides nothing that the ICRC covers.
type rawLink struct {
	*udpLink
	readers []*socket  // a raw socket for each IPv4 address and group; the UDP one for IPv6
	packets []Datagram // what Receive last returned
}

func openRaw(cfg Config) (Link, error) {
	cfg.Offload = OffloadNever
	udp, err := openUDP(cfg)
	if err != nil {
		return nil, err
	}
	l := &rawLink{udpLink: udp.(*udpLink)}
	l.inbox = newInbox(true) // over veth or loopback, a raw socket gets a GSO send whole
	l.info.SeesHeader = true
	l.info.MaxReceive = l.inbox.capacity()
	l.info.Sockets = l
	for _, s := range l.unicast {
		err = l.addReader(s)
		if err != nil {
			_ = l.Close()
			return nil, err
		}
	}
	return l, nil
}

// openRawSocket returns a raw socket bound to the address of udp, after prepare has set it up.
func openRawSocket(udp *socket, protocol int, prepare func(*socket) error) (*socket, error) {
	fd, err := unix.Socket(family(udp.addr), unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if errors.Is(err, os.ErrPermission) {
		program, _ := os.Executable()
		return nil, errs.WithFix(fmt.Errorf("the raw link needs CAP_NET_RAW (%w)", err),
			fmt.Sprintf("run as root, or run `sudo setcap cap_net_raw+ep %s` once, or use the udp link", program))
	} else if err != nil {
		return nil, fmt.Errorf("opening a raw socket for %v: %w", udp.addr, err)
	}
	s := &socket{fd: fd, addr: udp.addr, iface: udp.iface}
	err = prepare(s)
	if err == nil {
		err = os.NewSyscallError("bind", unix.Bind(fd, sockaddr(s.addr, 0, s.iface)))
	}
	if err != nil {
		_ = s.close()
		return nil, fmt.Errorf("preparing a raw socket for %v: %w", s.addr, err)
	}
	return s, nil
}

// openRawOutlets gives s IPPROTO_RAW sockets, which take whole IP packets and receive nothing.
func (s *socket) openRawOutlets(buffer int) error {
	options := []option{{"SO_SNDBUF", unix.SOL_SOCKET, unix.SO_SNDBUF, buffer}}
	if s.addr.Is6() {
		options = append(options, option{"IPV6_MULTICAST_IF", unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_IF, s.iface.Index})
	}
	return s.openOutlets(func() (int, error) {
		raw, err := openRawSocket(s, unix.IPPROTO_RAW, func(raw *socket) error { return raw.set(options...) })
		if err != nil {
			return -1, err
		}
		return raw.fd, nil
	})
}

func (l *rawLink) TakeOverflows() int { return takeOverflows(l.readers) }

func (l *rawLink) addReader(udp *socket) error {
	if udp.addr.Is6() {
		l.readers = append(l.readers, udp)
		return nil
	}
	s, err := openRawSocket(udp, unix.IPPROTO_UDP, func(s *socket) error {
		return errors.Join(s.filter(roceTo(s.addr)), s.configure(l.config.Buffer))
	})
	if err != nil {
		return err
	}
	l.readers = append(l.readers, s)
	l.forget(udp.fd)
	l.watch(s.fd)
	return udp.filter(dropAll)
}

var dropAll = []unix.SockFilter{{Code: unix.BPF_RET | unix.BPF_K}}

// roceTo is a filter for a raw socket, which would otherwise get all of the address's UDP.
func roceTo(dst netip.Addr) []unix.SockFilter {
	const dstAddrAt, dstPortAt = 16, 2
	a := dst.As4()
	return []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: dstAddrAt},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: binary.BigEndian.Uint32(a[:]), Jf: 4},
		{Code: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH}, // the length of the IP header
		{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_IND, K: dstPortAt},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: packet.Port, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 1 << 16},
		dropAll[0],
	}
}

func (s *socket) filter(program []unix.SockFilter) error {
	return os.NewSyscallError("SO_ATTACH_FILTER", unix.SetsockoptSockFprog(s.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER,
		&unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}))
}

func (l *rawLink) Receive() []Datagram {
	l.packets = l.packets[:0]
	for _, d := range l.inbox.receive(l.readers) {
		if d.Envelope.Dst.Is6() {
			l.packets = append(l.packets, d)
			continue
		}
		// IP options leave no packet: the ICRC makes no allowance for them. One
		// that was cut short is passed on, to be counted when its ICRC fails.
		envelope, roce, err := packet.ParseEnvelope(d.Data)
		if d.Envelope.Dst == envelope.Dst && !errors.Is(err, packet.ErrNotRoCE) {
			d.Envelope = envelope
		} else {
			roce = nil
		}
		for e, segment := range gso.Segments(d.Envelope, roce) {
			l.packets = append(l.packets, Datagram{Envelope: e, Data: segment, SegmentLen: len(segment), Overflowed: d.Overflowed})
			d.Overflowed = 0
		}
	}
	return l.packets
}

func (l *rawLink) Join(group netip.Addr) error {
	if err := l.udpLink.Join(group); err != nil {
		return err
	}
	if err := l.addReader(l.all[len(l.all)-1]); err != nil {
		return errors.Join(err, l.Leave(group))
	}
	return nil
}

func (l *rawLink) Leave(group netip.Addr) (err error) {
	if i := slices.IndexFunc(l.readers, func(s *socket) bool { return s.addr == group }); i >= 0 {
		if s := l.readers[i]; group.Is4() {
			l.forget(s.fd)
			err = s.close()
		}
		l.readers = slices.Delete(l.readers, i, i+1)
	}
	return errors.Join(err, l.udpLink.Leave(group))
}

func (l *rawLink) Close() error {
	err := l.udpLink.Close()
	for _, s := range l.readers {
		if s.addr.Is4() {
			err = errors.Join(err, s.close())
		}
	}
	l.readers = nil
	return err
}
