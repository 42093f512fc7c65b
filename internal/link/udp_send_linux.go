package link

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/link/icrc"
	"github.com/gorxe/gorxe/packet"
)

const (
	maxGSOSegments = 64
	maxGSOBytes    = 65535 - 40 - 8
	messagesAtOnce = 64
	// sendWaitMillis is how many milliseconds a send waits for a full socket to drain.
	sendWaitMillis = 20
)

// A udpSender sends each run of like packets as one GSO datagram.
type udpSender struct {
	messages
	link   *udpLink
	summer icrc.Summer
	outlet int // the one that it prefers
	runs   [][]Packet
}

func (l *udpLink) NewSender() Sender {
	return &udpSender{messages: newMessages(messagesAtOnce), link: l, outlet: int(l.senders.Add(1))}
}

func (s *udpSender) Seal(b *Batch) { s.seal(b.Packets) }

// seal splits packets into runs. The kernel gives segment i of a run the IPv4 ID i.
func (s *udpSender) seal(packets []Packet) {
	s.runs = s.runs[:0]
	for len(packets) > 0 {
		n := 1
		if s.link.mayUseGSO(&packets[0]) {
			n = runLength(packets)
		}
		run, route := packets[:n], packets[0].Route
		var port uint16
		if from := s.link.socketFor(route.Src); from != nil {
			port = from.port
		}
		for i := range run {
			run[i].Route.SrcPort = port
			run[i].ID = uint16(i)
			s.summer.Seal(route, uint16(i), run[i].Data)
		}
		s.runs = append(s.runs, run)
		packets = packets[n:]
	}
}

// runLength counts the packets at the front that GSO can send together: one
// route and one length, except that a shorter packet may end the run.
func runLength(packets []Packet) int {
	first := &packets[0]
	bytes, n := len(first.Data), 1
	for ; n < min(len(packets), maxGSOSegments); n++ {
		p := &packets[n]
		bytes += len(p.Data)
		lengthFits := len(p.Data) > 0 && len(p.Data) <= len(first.Data)
		if !lengthFits || bytes > maxGSOBytes || !sameWay(p, first) {
			break
		}
		if len(p.Data) < len(first.Data) {
			return n + 1
		}
	}
	return n
}

// sameWay reports whether two packets can share a GSO send. It ignores the source port, which a UDP socket cannot vary.
func sameWay(p, q *Packet) bool {
	a, b := p.Route, q.Route
	return p.GSO == q.GSO && (a == b || a.Dst == b.Dst && a.Src == b.Src && a.Priority == b.Priority &&
		a.TrafficClass == b.TrafficClass && a.HopLimit == b.HopLimit && a.FlowLabel == b.FlowLabel)
}

func (s *udpSender) Send(b *Batch) (failed int, err error) {
	unsent := b.Packets
	for runs := s.runs; len(runs) > 0; {
		sent, errno := s.sendRuns(runs)
		if errno != 0 && len(runs[0]) > 1 && (errno == unix.EIO || errno == unix.EINVAL) {
			// GSO can pass its probe and still be refused, by a driver or by IPsec.
			// Blame it only if the same packets get through one at a time.
			s.link.gso.Store(false)
			s.seal(unsent)
			rest := Batch{Packets: unsent}
			more, restErr := s.Send(&rest)
			if more > 0 {
				s.link.gso.Store(true)
				err = restErr
			}
			return failed + more, err
		}
		if errno != 0 {
			sent = 1
			failed += len(runs[0])
			err = fmt.Errorf("sending %d bytes to %v: %w", len(runs[0][0].Data), runs[0][0].Route.Dst, errno)
		}
		for _, run := range runs[:sent] {
			unsent = unsent[len(run):]
		}
		runs = runs[sent:]
	}
	return failed, err
}

// sendRuns makes one system call for the runs at the front that share an outlet and its settings.
// An error concerns the first of them.
func (s *udpSender) sendRuns(runs [][]Packet) (int, syscall.Errno) {
	src, want := runs[0][0].Route.Src, s.settingsFor(&runs[0][0])
	n := 0
	for ; n < min(len(runs), messagesAtOnce); n++ {
		if first := &runs[n][0]; n > 0 && (first.Route.Src != src || s.settingsFor(first) != want) {
			break
		}
		s.prepareRun(n, runs[n])
	}
	return s.sendFrom(s.link.socketFor(src), s.outlet, want, n)
}

func (s *udpSender) settingsFor(p *Packet) settings {
	return settings{
		trafficClass: p.Route.TrafficClass,
		hopLimit:     cmp.Or(p.Route.HopLimit, DefaultHopLimit),
		priority:     p.Route.Priority,
		noChecksum:   !s.link.mayUseGSO(p),
	}
}

// sendFrom sends the first n messages through an outlet of from, which may be nil.
func (m *messages) sendFrom(from *socket, preferred int, want settings, n int) (int, syscall.Errno) {
	if from == nil {
		return 0, unix.EADDRNOTAVAIL
	}
	o := from.outlets.take(preferred)
	defer o.release()
	if errno, failed := errors.AsType[syscall.Errno](o.apply(want)); failed {
		return 0, errno
	}
	return m.sendOrWait(o.fd, n)
}

// sendOrWait sends the first n messages, and waits a little if the socket is full.
// After a wait that did not help, it does not wait again until something gets through.
func (m *messages) sendOrWait(fd, n int) (int, syscall.Errno) {
	sent, errno := m.send(fd, 0, n)
	if errno == unix.EAGAIN && !m.stalled {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, sendWaitMillis)
		sent, errno = m.send(fd, 0, n)
	}
	m.stalled = errno == unix.EAGAIN
	return sent, errno
}

func (s *udpSender) prepareRun(i int, run []Packet) {
	first, last := &run[0], &run[len(run)-1]
	length := cap(first.Data) - cap(last.Data) + len(last.Data) // they lie end to end
	route := first.Route
	s.prepareSend(i, first.Data[:length], netip.AddrPortFrom(route.Dst, packet.Port))
	if len(run) > 1 {
		binary.NativeEndian.PutUint16(s.addControl(i, unix.IPPROTO_UDP, unix.UDP_SEGMENT, 2), uint16(len(first.Data)))
	}
	if route.FlowLabel != 0 {
		binary.BigEndian.PutUint32(s.addControl(i, unix.IPPROTO_IPV6, ipv6FlowInfo, 4), route.FlowLabel)
	}
}
