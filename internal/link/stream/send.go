package stream

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/icrc"
	"github.com/gorxe/gorxe/packet"
)

type sender struct {
	link   *Link
	summer icrc.Summer
}

// NewSender implements link.Link.
func (l *Link) NewSender() link.Sender { return &sender{link: l} }

func (s *sender) Seal(b *link.Batch) {
	for _, p := range b.Packets {
		p.Route.SrcPort = cmp.Or(p.Route.SrcPort, sourcePort)
		p.Route.HopLimit = cmp.Or(p.Route.HopLimit, link.DefaultHopLimit)
		s.summer.Seal(p.Route, p.ID, p.Data)
	}
}

func (s *sender) Send(b *link.Batch) (failed int, err error) {
	l := s.link
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range b.Packets {
		if sendErr := s.send(b.Packets[i].Envelope(), b.Packets[i].Data); sendErr != nil {
			failed = failed + 1
			err = sendErr
		}
	}
	return failed, err
}

func (s *sender) send(e packet.Envelope, roce []byte) error {
	l := s.link
	if err := l.checkLength(&e, roce); err != nil {
		return err
	}
	switch {
	case len(l.out) >= maxQueued:
		return errors.New("the simulator does not read what it is sent")
	case slices.Contains(l.info.Addrs, e.Dst):
		l.admit(e, slices.Clone(roce))
	case !l.spec.Bare:
		l.ethernet.send(&e, roce)
	case len(roce) >= packet.BTHLen+packet.ICRCLen && s.summer.Verify(&e, roce):
		// A damaged packet is dropped, as by the ICRC check that the design will have.
		l.queue(roce[:len(roce)-packet.ICRCLen])
	}
	return nil
}

// SendIP sends bytes as the IP packet of a frame, whatever they hold. The link must not be bare.
func (l *Link) SendIP(dst netip.Addr, ip []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ethernet.sendFrame(dst, append(l.ethernet.startFrame(dst), ip...))
}
