// Package analyze checks and explains a capture of RoCEv2 traffic.
//
// It verifies every ICRC, pairs the two directions of each connection, follows
// their PSNs and says why each packet was sent again. It reads the capture once,
// in memory that does not grow with it.
//
// A capture is only one view of a network: it may start late, miss packets or
// see one direction. So a [Violation] is reported only when the packets that are
// present prove it, and a [Cause] only when no other would have left the same signs.
package analyze

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/internal/link/gso"
	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/packet"
)

// Options narrows an analysis. The zero value takes in everything.
type Options struct {
	// Addrs keeps the packets to or from any of these addresses.
	Addrs []netip.Addr
	// QPNs keeps the connections that have any of these QPs at either end.
	QPNs []packet.QPN
	// OnPacket, if set, is called in order with each packet that is kept.
	OnPacket func(Packet)
}

// A Packet is one RoCEv2 packet, with what the analysis made of it.
type Packet struct {
	Frame    int           // several packets share a frame if it was captured before segmentation
	Time     time.Duration // since the first frame
	Envelope packet.Envelope
	Bytes    []byte   // from the BTH on, as far as it was captured
	Length   int      // from BTH to ICRC, on the wire
	Note     string   // what is remarkable about it, if anything
	Severity Severity // of the gravest remark in Note; empty for a CM message that is only described
	Cause    Cause    // why it was sent again; empty if it was not
	Evidence int      // the earlier frame that shows that cause, if any
	Original int      // the earlier frame that it conflicts with, if any
	// Missing lists the requests that were due before this packet, and that the capture does not show there.
	Missing []Gap

	flow int // its number
}

// A Gap is a run of requests that were lost before the capture point, overtaken, or missed by the capture.
type Gap struct {
	Requester netip.Addr
	First     packet.PSN
	Count     int  // of PSNs
	Resend    bool // they were due as part of a go-back
}

// Read analyses a capture: pcap, pcapng, ERF or a hex dump, plain or gzipped. A file
// that is cut or damaged partway gives the results so far, and a Warning. The
// error is for input that cannot be analysed at all, and says what it is.
func Read(r io.Reader, options Options) (*Report, error) {
	frames, err := capture.NewReader(r)
	if err != nil {
		return nil, err
	}
	a := newAnalysis(options)
	for {
		frame, err := frames.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			if a.frames == 0 && !errors.Is(err, capture.ErrCut) {
				return nil, err
			}
			a.aboutCapture(Warning, moment{a.frames + 1, a.now}, "%v; these results cover the %s before that", err, spelling.Count(a.frames, "frame"))
			break
		}
		a.frame(frame)
	}
	if err := a.whyNotRoCEv2(); err != nil {
		return nil, err
	}
	return a.report(), nil
}

type analysis struct {
	options Options

	frames       int
	start        time.Time
	now          time.Duration
	kinds        [capture.KindCount]occurrence
	unknownLink  capture.LinkType
	copies       copyFilter
	pauses       Pauses
	pausers      map[capture.MAC]*PauseSource
	misdirected  []*misdirection
	captureNotes []Finding
	timeline     timeline
	lossy        bool // the capture has missed or moved a packet that a responder had
	scratch      []byte

	current    seen // reused, since nothing keeps a packet
	sound, bad int  // ICRCs so far
	oddICRCs   map[netip.Addr]oddICRC
	flows      flowTable
	exchanges  map[exchangeKey]*flow
	cmEvents   []cmEvent
	findings   findings
	held       []heldPacket

	historySpent int // of historyBudget
}

func newAnalysis(options Options) *analysis {
	return &analysis{
		options: options, flows: newFlowTable(), exchanges: map[exchangeKey]*flow{},
		pausers: map[capture.MAC]*PauseSource{}, oddICRCs: map[netip.Addr]oddICRC{}, timeline: timeline{width: time.Microsecond},
	}
}

// A seen is the packet being analysed.
type seen struct {
	packet.Packet
	moment
	envelope   packet.Envelope
	bytes      []byte
	length     int // on the wire
	payloadLen int // on the wire
	icrc       icrcResult
	headersCut bool // the capture stops inside the extension headers, which read as zero
	otherPort  bool // its ICRC is right for icrcPort, and not for the source port that it has
	icrcPort   uint16
	mac        capture.MAC
	known      *flow // that had its addresses and QP when it came, if any
	flow       *flow
	unseen     bool   // the history shows that the capture has not had this request before
	twin       moment // an identical packet, shortly before

	activity     Activity
	episode      *episode
	opensEpisode bool
	original     int // the frame that it conflicts with
	missing      []Gap
	shown        Packet // gathers its note
}

// A moment is a place in the capture. The zero moment is "never".
type moment struct {
	frame int
	time  time.Duration
}

func (m moment) happened() bool { return m.frame != 0 }

func (a *analysis) frame(f *capture.Frame) {
	a.frames = f.Number
	if a.start.Unix() <= 0 && (a.frames == 1 || a.now == 0 && f.Time.Year() > 1970) {
		a.start = f.Time // a leading record of metadata may have no time
	}
	// Interfaces and queues are stamped separately, so times may step back a little.
	a.now = max(a.now, f.Time.Sub(a.start))
	contents := f.Unwrap()
	a.kinds[contents.Kind].add(a.moment())
	switch contents.Kind {
	case capture.RoCEv2:
		a.datagram(f, contents)
	case capture.Pause:
		a.pause(contents)
	case capture.OtherUDP:
		a.otherUDP(contents.Data)
	case capture.UnknownLink:
		a.unknownLink = f.Link
	}
}

func (a *analysis) moment() moment { return moment{a.frames, a.now} }

func (a *analysis) datagram(f *capture.Frame, contents capture.Contents) {
	envelope, roce, err := packet.ParseEnvelope(contents.Data)
	if errors.Is(err, packet.ErrNotRoCE) || !a.wantsAddresses(envelope) {
		return
	}
	faults, length := checkIP(contents.Data)
	take := func(e packet.Envelope, roce []byte, length int, icrc icrcResult) {
		p := &a.current
		*p = seen{moment: a.moment(), envelope: e, mac: contents.Source, bytes: roce, length: length, icrc: icrc, flow: &a.flows.other}
		decoded := p.decode()
		if decoded {
			p.known = a.flows.live[keyOf(p)]
		}
		if !a.copies.isCopy(p, contents.Vantage, f.Link) {
			a.packet(f, p, decoded)
			a.noteIPFaults(p, faults)
			a.hold(p)
		}
	}
	switch {
	case err != nil:
		take(envelope, roce, length, icrcUnchecked)
	case envelope.Verify(roce):
		take(envelope, roce, len(roce), icrcGood)
	default:
		for e, segment := range gso.Segments(envelope, roce) {
			take(e, segment, len(segment), checkICRC(&e, segment))
		}
	}
}

func (a *analysis) wantsAddresses(e packet.Envelope) bool {
	addrs := a.options.Addrs
	return len(addrs) == 0 || slices.Contains(addrs, e.Src) || slices.Contains(addrs, e.Dst)
}

func (a *analysis) packet(f *capture.Frame, p *seen, decoded bool) {
	var mistake string
	if p.icrc == icrcBad {
		mistake = diagnoseICRC(p)
	}
	switch p.icrc {
	case icrcGood:
		a.sound++
	case icrcBad:
		a.bad++
	}
	// A packet with a bad ICRC may have any field wrong. But if the mistake is
	// known, or most ICRCs are bad, only the ICRC is wrong.
	credible := p.icrc != icrcBad || mistake != "" || a.bad > max(a.sound, 1)
	if decoded && credible {
		a.follow(p)
	} else if decoded {
		a.followDamaged(p)
	}
	p.flow.count(p)
	a.plot(p.flow, p.moment, p.activity)
	switch {
	case p.icrc == icrcBad:
		a.reportBadICRC(p, mistake, f.Rebuilt(&p.envelope))
	case p.otherPort:
		p.flow.otherPort.add(p.moment)
		p.flow.icrcPort = p.icrcPort
		a.annotate("", p, "its ICRC is right for UDP source port %d", p.icrcPort)
	}
	switch {
	case decoded, p.icrc == icrcBad:
	case len(p.bytes) == p.length || p.length < packet.BTHLen+packet.ICRCLen:
		a.remark(Violation, p, topicFormat, "a packet of %d bytes is too short for its headers, padding and ICRC", p.length)
	case len(p.bytes) < packet.BTHLen:
		a.kinds[capture.Cut].add(p.moment)
	}
}

// decode reports whether the packet has a BTH to go by.
func (p *seen) decode() bool {
	if len(p.bytes) == p.length {
		err := p.Decode(p.bytes)
		p.payloadLen = len(p.Payload)
		return err == nil
	}
	if len(p.bytes) < packet.BTHLen {
		return false
	}
	p.headersCut = p.DecodeHeaders(p.bytes) != nil
	if p.headersCut {
		_ = p.DecodeHeaders(append(p.bytes[:packet.BTHLen:packet.BTHLen], make([]byte, p.Opcode.HeaderLen())...))
	}
	p.payloadLen = p.length - p.Opcode.HeaderLen() - int(p.PadCount) - packet.ICRCLen
	return p.payloadLen >= 0
}

func (a *analysis) follow(p *seen) {
	if p.DestQP == packet.GSIQPN && p.Opcode == packet.UDSendOnly {
		a.cmMessage(p)
		a.checkPacket(p)
		return
	}
	f := a.flowOf(p)
	if f == nil {
		return
	}
	p.flow = f
	a.checkPacket(p)
	switch {
	case p.Opcode.IsResponse():
		a.response(f, p)
	case p.Opcode.Transport() == packet.UD && p.Opcode.IsRequest():
		f.requests.countNew(p) // PSNs mean nothing in UD
	case p.Opcode.IsRequest():
		a.request(f, p)
	}
}

// followDamaged believes a damaged packet only if it is just what was due.
func (a *analysis) followDamaged(p *seen) {
	f := p.known
	if f == nil {
		return
	}
	p.flow = f
	if s := &f.requests; p.Opcode.IsRequest() && s.started && p.PSN == s.cursor && p.Opcode.MayFollow(s.previous) {
		a.request(f, p)
	}
}

// whyNotRoCEv2 explains a capture that is plainly of something else.
func (a *analysis) whyNotRoCEv2() error {
	switch {
	case a.kinds[capture.RoCEv2].count > 0:
		return nil
	case a.kinds[capture.InfiniBand].count > 0:
		return errors.New("this is a capture of native InfiniBand, which has no Ethernet or IP headers; only RoCEv2 can be analysed")
	case a.kinds[capture.RoCEv1].count > 0:
		return errors.New("this is a capture of RoCEv1 (EtherType 0x8915), which has no IP or UDP header; " +
			"only RoCEv2 can be analysed, so choose a GID of type v2 at both ends")
	case a.frames > 0 && a.kinds[capture.UnknownLink].count == a.frames:
		return fmt.Errorf("this capture has link type %d; capture on Ethernet, or with `tcpdump -i any`", a.unknownLink)
	}
	return nil
}

func (a *analysis) wants(f *flow) bool {
	return len(a.options.QPNs) == 0 || slices.ContainsFunc(a.options.QPNs, f.involves)
}
