package link

import (
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// An outlet is a socket that only sends. Linux takes the priority and the choice of a checksum
// from the socket and not from each packet, so a sender holds an outlet while it uses it.
type outlet struct {
	socket
	held    atomic.Bool
	current settings
	unsure  bool // setting them failed, perhaps part-way
}

// settings are what an outlet gives to the packets that it sends.
type settings struct {
	trafficClass, hopLimit uint8
	priority               uint8
	noChecksum             bool // as NICs send; Linux refuses GSO with it
}

// outlets are the outlets of one address: one for each of a device's tasks, so that neither waits.
type outlets [2]outlet

// take holds an outlet until its release. Each sender prefers its own, which already has its settings.
func (all *outlets) take(preferred int) *outlet {
	for i := preferred; ; i++ {
		o := &all[i%len(all)]
		if o.held.CompareAndSwap(false, true) {
			return o
		}
		if i > preferred {
			runtime.Gosched()
		}
	}
}

func (o *outlet) release() { o.held.Store(false) }

// maxPriority is the highest that Linux grants an ordinary user.
const maxPriority = 6

// apply sets what differs from the current settings.
func (o *outlet) apply(want settings) error {
	if want == o.current && !o.unsure {
		return nil
	}
	var options []option
	if o.unsure || want.trafficClass != o.current.trafficClass {
		options = append(options, o.byFamily(int(want.trafficClass), ipTOS, ipv6TrafficClass))
	}
	if o.unsure || want.hopLimit != o.current.hopLimit {
		hops := int(want.hopLimit)
		options = append(options, o.byFamily(hops, ipTTL, ipv6Hops), o.byFamily(hops, ipMulticastTTL, ipv6MulticastHops))
	}
	// Setting the TOS changes the priority too.
	if o.unsure || want.priority != o.current.priority || want.trafficClass != o.current.trafficClass {
		options = append(options, option{"SO_PRIORITY", unix.SOL_SOCKET, unix.SO_PRIORITY, int(min(want.priority, maxPriority))})
	}
	if o.unsure || want.noChecksum != o.current.noChecksum {
		omit := 0
		if want.noChecksum {
			omit = 1
		}
		options = append(options, o.byFamily(omit, noChecksum, noChecksum6))
	}
	err := o.set(options...)
	o.current = want
	o.unsure = err != nil
	return err
}

var (
	ipTOS             = option{name: "IP_TOS", level: unix.IPPROTO_IP, which: unix.IP_TOS}
	ipTTL             = option{name: "IP_TTL", level: unix.IPPROTO_IP, which: unix.IP_TTL}
	ipMulticastTTL    = option{name: "IP_MULTICAST_TTL", level: unix.IPPROTO_IP, which: unix.IP_MULTICAST_TTL}
	noChecksum        = option{name: "SO_NO_CHECK", level: unix.SOL_SOCKET, which: unix.SO_NO_CHECK}
	ipv6TrafficClass  = option{name: "IPV6_TCLASS", level: unix.IPPROTO_IPV6, which: unix.IPV6_TCLASS}
	ipv6Hops          = option{name: "IPV6_UNICAST_HOPS", level: unix.IPPROTO_IPV6, which: unix.IPV6_UNICAST_HOPS}
	ipv6MulticastHops = option{name: "IPV6_MULTICAST_HOPS", level: unix.IPPROTO_IPV6, which: unix.IPV6_MULTICAST_HOPS}
	noChecksum6       = option{name: "UDP_NO_CHECK6_TX", level: unix.IPPROTO_UDP, which: unix.UDP_NO_CHECK6_TX}
)

func (o *outlet) byFamily(value int, ipv4, ipv6 option) option {
	chosen := ipv6
	if o.addr.Is4() {
		chosen = ipv4
	}
	chosen.value = value
	return chosen
}

// openOutlets gives s its outlets, each made by open.
func (s *socket) openOutlets(open func() (fd int, err error)) error {
	s.outlets = new(outlets)
	for i := range s.outlets {
		s.outlets[i].socket = socket{fd: -1, addr: s.addr, iface: s.iface}
	}
	for i := range s.outlets {
		fd, err := open()
		if err != nil {
			return err
		}
		s.outlets[i].fd = fd
	}
	return nil
}

// openUDPOutlets gives s outlets that share the port for mark, or else an unmarked port if that one is taken.
func (s *socket) openUDPOutlets(mark Mark, buffer int) error {
	s.port = mark.Port(s.addr)
	return s.openOutlets(func() (int, error) {
		fd, err := newDatagramSocket(s.addr)
		if err != nil {
			return -1, err
		}
		o := socket{fd: fd, addr: s.addr, iface: s.iface}
		err = errors.Join(o.configure(0), o.set(
			option{"SO_SNDBUF", unix.SOL_SOCKET, unix.SO_SNDBUF, buffer},
			option{"SO_REUSEPORT", unix.SOL_SOCKET, unix.SO_REUSEPORT, 1},
		))
		if err == nil {
			err = s.bindOutlet(fd)
		}
		if err != nil {
			return -1, errors.Join(err, o.close())
		}
		return fd, nil
	})
}

func (s *socket) bindOutlet(fd int) error {
	err := unix.Bind(fd, sockaddr(s.addr, int(s.port), s.iface))
	for flow := uint32(0); errors.Is(err, unix.EADDRINUSE) && flow < 1<<14; flow++ {
		s.port = FlowPort(s.addr, flow)
		err = unix.Bind(fd, sockaddr(s.addr, int(s.port), s.iface))
	}
	if err != nil {
		return fmt.Errorf("binding a UDP port to send from on %v: %w", s.addr, err)
	}
	return nil
}

// TakeMisdirected empties the outlets of the few datagrams that they have room for.
func (l *udpLink) TakeMisdirected() (senders []netip.Addr) {
	in := newMessages(1)
	for _, s := range l.unicast {
		for i := range s.outlets {
			const most = 16 // of a sender that keeps it full
			for range most {
				in.prepareReceive(0, nil)
				if in.receive(s.outlets[i].fd, 0, 1) == 0 {
					break
				}
				senders = append(senders, in.source(0).Addr())
			}
		}
	}
	return senders
}
