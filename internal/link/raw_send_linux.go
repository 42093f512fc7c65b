package link

import (
	"cmp"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/gorxe/gorxe/internal/link/icrc"
)

// A rawSender writes the IP and UDP headers of each packet itself.
type rawSender struct {
	messages
	link    *rawLink
	summer  icrc.Summer
	outlet  int // the one that it prefers
	lastID  uint16
	scratch [messagesAtOnce][]byte
}

func (l *rawLink) NewSender() Sender {
	return &rawSender{messages: newMessages(messagesAtOnce), link: l, outlet: int(l.senders.Add(1))}
}

func (s *rawSender) Seal(b *Batch) {
	for i := range b.Packets {
		p := &b.Packets[i]
		if p.Route.SrcPort == 0 {
			p.Route.SrcPort = Unmarked.Port(p.Route.Src)
		}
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
			sent = 1
			failed++
			err = fmt.Errorf("sending %d bytes to %v: %w", len(unsent[0].Data), unsent[0].Route.Dst, errno)
		}
		unsent = unsent[sent:]
	}
	return failed, err
}

// sendFront makes one system call for the packets at the front that share a
// source and a priority. An error concerns the first of them.
func (s *rawSender) sendFront(packets []Packet) (int, syscall.Errno) {
	first := packets[0].Route
	n := 0
	for ; n < min(len(packets), messagesAtOnce); n++ {
		p := &packets[n]
		if p.Route.Src != first.Src || p.Route.Priority != first.Priority {
			break
		}
		envelope := p.Envelope()
		s.scratch[n] = append(envelope.AppendHeaders(s.scratch[n][:0], len(p.Data)), p.Data...)
		s.prepareSend(n, s.scratch[n], netip.AddrPortFrom(envelope.Dst, 0))
	}
	return s.sendFrom(s.link.socketFor(first.Src), s.outlet, settings{priority: first.Priority}, n)
}
