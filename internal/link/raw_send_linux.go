package link

import (
	"cmp"
	"fmt"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/link/icrc"
	"github.com/gorxe/gorxe/packet"
)

// A rawSender writes the IP and UDP headers of each packet itself.
type rawSender struct {
	messages
	link    *rawLink
	summer  icrc.Summer
	lastID  uint16
	scratch [messagesAtOnce][]byte
}

func (l *rawLink) NewSender() Sender {
	return &rawSender{messages: newMessages(messagesAtOnce), link: l}
}

func (s *rawSender) Seal(b *Batch) {
	for i := range b.Packets {
		p := &b.Packets[i]
		p.Route.SrcPort = cmp.Or(p.Route.SrcPort, packet.Port)
		p.Route.HopLimit = cmp.Or(p.Route.HopLimit, DefaultHopLimit)
		// IDs count up, as a NIC's do, but skip 0: the kernel may replace that (raw(7)).
		s.lastID = max(s.lastID+1, 1)
		p.ID = s.lastID
		s.summer.Seal(p.Route, p.ID, p.Data)
	}
}

func (s *rawSender) Send(b *Batch) (failed int, err error) {
	for unsent := b.Packets; len(unsent) > 0; {
		sent, errno := s.sendFront(unsent)
		if errno != 0 {
			sent, failed = 1, failed+1
			err = fmt.Errorf("sending %d bytes to %v: %w", len(unsent[0].Data), unsent[0].Route.Dst, errno)
		}
		unsent = unsent[sent:]
	}
	return failed, err
}

// sendFront makes one system call for the packets at the front that share a
// source. An error concerns the first of them.
func (s *rawSender) sendFront(packets []Packet) (int, syscall.Errno) {
	for _, from := range s.link.writers {
		n := 0
		for ; n < min(len(packets), messagesAtOnce) && packets[n].Route.Src == from.addr; n++ {
			p := &packets[n]
			envelope := p.Envelope()
			s.scratch[n] = append(envelope.AppendHeaders(s.scratch[n][:0], len(p.Data)), p.Data...)
			s.prepareSend(n, s.scratch[n], netip.AddrPortFrom(envelope.Dst, 0))
		}
		if n > 0 {
			return s.sendPatiently(from.fd, n)
		}
	}
	return 0, unix.EADDRNOTAVAIL
}
