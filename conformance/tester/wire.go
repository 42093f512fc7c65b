package tester

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/gorxe/gorxe/conformance/outer"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/icrc"
	"github.com/gorxe/gorxe/internal/link/stream"
	"github.com/gorxe/gorxe/packet"
)

// A wire is the tester's sockets. Like a NIC, it sends one packet to a datagram.
type wire struct {
	link         link.Link
	stream       *stream.Link // the same link, if it is one
	sender       link.Sender
	route        packet.Envelope
	maxPayload   int
	summer       icrc.Summer
	dropped      int                // frames that a stream link has dropped
	hostCounters outer.HostCounters // as they were at the start, or at the last failure
	overflowed   int                // packets that the tester had no room for
}

func openWire(config Config, device netip.Addr) (*wire, error) {
	l, err := openLink(config, device)
	if err != nil {
		return nil, err
	}
	const sourcePort = 0xc000
	w := &wire{link: l, sender: l.NewSender(), hostCounters: outer.ReadHostCounters()}
	w.stream, _ = l.(*stream.Link)
	w.route = packet.Envelope{Src: l.Info().Addrs[0], Dst: device.WithZone(""), SrcPort: sourcePort, HopLimit: link.DefaultHopLimit}
	mtu, err := l.PathMTU(w.route.Src, device)
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	w.maxPayload = mtu - link.Overhead(device)
	return w, nil
}

func openLink(config Config, device netip.Addr) (l link.Link, err error) {
	open := func(addr netip.Addr) (link.Link, error) {
		return link.Open(link.Config{Kind: config.linkKind(), Addrs: []netip.Addr{addr}, Offload: link.OffloadNever})
	}
	addr := config.Addr
	switch {
	case addr.IsValid() && (addr.Is4() != device.Is4() || addr == device):
		return nil, fmt.Errorf("%w: the tester at %v cannot talk to a device at %v; give it another address of the device's family", ErrConfig, addr, device)
	case config.Stream != "":
		return openStream(config, device)
	case addr.IsValid():
	case device.Is4() && device.IsLoopback():
		return onFreeLoopback(device, open)
	default:
		if addr, err = link.SourceFor(device); err != nil {
			return nil, err
		}
	}
	return open(addr)
}

func (c *Config) linkKind() link.Kind {
	if c.RawLink {
		return link.Raw
	}
	return link.UDP
}

// onFreeLoopback calls open with each 127.0.0.x but one, until its port is free.
func onFreeLoopback[V any](except netip.Addr, open func(netip.Addr) (V, error)) (opened V, err error) {
	for x := range byte(254) {
		if addr := netip.AddrFrom4([4]byte{127, 0, 0, x + 1}); addr != except {
			if opened, err = open(addr); !errors.Is(err, link.ErrAddrInUse) {
				break
			}
		}
	}
	return opened, err
}

// A Frame is a packet as it crossed the wire.
type Frame struct {
	packet.Packet
	At        time.Time
	Envelope  packet.Envelope
	bytes     []byte
	nth       int  // among those that the device has sent in the case
	runt      bool // too short to decode
	BadICRC   bool
	afterLoss bool // the tester may have lost packets of the case that came before it
}

func (w *wire) newFrame(envelope packet.Envelope, roce []byte) *Frame {
	f := &Frame{At: w.now(), Envelope: envelope, bytes: slices.Clone(roce)}
	f.runt = f.Decode(f.bytes) != nil
	return f
}

// Transmit sends encoded packets back to back. tamper, if not nil, gets each once it has its ICRC.
func (t *T) Transmit(tamper func(roce []byte), packets ...[]byte) {
	t.Collect(0)
	size := 0
	for _, roce := range packets {
		size += len(roce)
	}
	w, batch := t.Tester.wire, link.NewBatch(len(packets), size)
	for _, roce := range packets {
		batch.AddBytes(&t.Route, roce)
	}
	w.sender.Seal(batch)
	for _, p := range batch.Packets {
		if tamper != nil {
			tamper(p.Data)
		}
		f := w.newFrame(p.Envelope(), p.Data)
		f.BadICRC = !f.Envelope.Verify(f.bytes)
		if f.BadICRC || t.Route != w.route {
			t.NeedHeaders()
		}
		t.record(entry{frame: f})
	}
	if _, err := w.sender.Send(batch); errors.Is(err, syscall.EMSGSIZE) {
		t.Skip("the path cannot carry this packet: " + err.Error())
	} else if err != nil {
		t.Stop(err)
	}
}

// Collect moves what has arrived to the inbox, waiting up to wait for the first packet.
func (t *T) Collect(wait time.Duration) {
	w := t.Tester.wire
	if wait > 0 {
		w.link.Wait(w.now().Add(wait))
	}
	if w.stream != nil && w.stream.Err() != nil {
		t.Stop(w.stream.Err())
	}
	const maxBatches = 64
	for range maxBatches {
		datagrams := w.link.Receive()
		t.noteDrops()
		if len(datagrams) == 0 {
			return
		}
		for _, d := range datagrams {
			w.overflowed += d.Overflowed
			if d.Envelope.Src == t.Route.Dst {
				t.admit(w.newFrame(d.Envelope, d.Data))
			} else {
				t.noteDropped(fmt.Sprintf("a packet came from %v, which is not the device's address", d.Envelope.Src))
			}
		}
	}
}

// now is the tester's only clock.
func (w *wire) now() time.Time {
	if w.stream != nil {
		return w.stream.Now()
	}
	return time.Now()
}

func (w *wire) judgeICRC(f *Frame) {
	switch {
	case f.runt:
	case w.link.Info().SeesHeader:
		f.BadICRC = !f.Envelope.Verify(f.bytes)
	default:
		f.BadICRC = !w.summer.Recover(&f.Envelope, f.bytes)
	}
}
