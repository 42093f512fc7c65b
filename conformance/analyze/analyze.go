// Package analyze checks and explains a capture of RoCEv2 traffic.
//
// It verifies every ICRC, pairs the two directions of each connection, follows
// their PSNs and says why each packet was sent again. It reads the capture once,
// in memory that does not grow with it.
//
// A capture is only one view of a network: it may start late, miss packets or
// see one direction. So a [Violation] is reported only when the packets that are
// present prove it.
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
	// Missing lists the requests that were due before this packet, and that the capture does not show there.
	Missing []Gap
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
			a.captureNotes = append(a.captureNotes, Finding{Warning, a.frames + 1,
				fmt.Sprintf("%v; these results cover the %d frames before that", err, a.frames)})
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
	kinds        [capture.KindCount]struct{ count, first int }
	unknownLink  capture.LinkType
	copies       copyFilter
	pauses       Pauses
	captureNotes []Finding

	current    seen // reused, since nothing keeps a packet
	sound, bad int  // ICRCs so far
	flows      flowTable
	exchanges  map[exchangeKey]*flow
	cmEvents   []cmEvent
	findings   findings
	held       []heldPacket

	historySpent int // of historyBudget
}

func newAnalysis(options Options) *analysis {
	return &analysis{options: options, flows: newFlowTable(), exchanges: map[exchangeKey]*flow{}}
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
	flow       *flow

	note     string
	severity Severity
	missing  []Gap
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
	kind := &a.kinds[contents.Kind]
	kind.count++
	if kind.count == 1 {
		kind.first = f.Number
	}
	switch contents.Kind {
	case capture.RoCEv2:
		a.datagram(f, contents)
	case capture.Pause:
		a.pauses.add(contents.Data)
	case capture.UnknownLink:
		a.unknownLink = f.Link
	}
}

func (a *analysis) datagram(f *capture.Frame, contents capture.Contents) {
	envelope, roce, err := packet.ParseEnvelope(contents.Data)
	if errors.Is(err, packet.ErrNotRoCE) || !a.wantsAddresses(envelope) {
		return
	}
	byIP, byUDP := payloadLens(contents.Data)
	take := func(e packet.Envelope, roce []byte, length int, icrc icrcResult) {
		if !a.copies.isCopy(&e, roce, icrc, contents.Vantage, f.Link, a.now) {
			a.packet(f, e, roce, length, icrc, byIP-byUDP)
		}
	}
	switch {
	case err != nil:
		take(envelope, roce, byUDP, icrcUnchecked)
	case envelope.Verify(roce):
		take(envelope, roce, len(roce), icrcGood)
	default:
		for e, segment := range gso.Segments(envelope, roce) {
			take(e, segment, len(segment), checkICRC(&e, segment))
		}
	}
}

// payloadLens returns the length of the UDP payload as each header gives it, in
// a packet that ParseEnvelope accepted.
func payloadLens(ip []byte) (byIP, byUDP int) {
	const udpLen = 8
	field, counted, udp := int(be.Uint16(ip[2:])), 20+udpLen, ip[20:]
	if ip[0]>>4 == 6 {
		field, counted, udp = int(be.Uint16(ip[4:])), udpLen, ip[40:]
	}
	byUDP = int(be.Uint16(udp[4:])) - udpLen
	if field == 0 { // left for the NIC to fill in
		return byUDP, byUDP
	}
	return field - counted, byUDP
}

func (a *analysis) wantsAddresses(e packet.Envelope) bool {
	addrs := a.options.Addrs
	return len(addrs) == 0 || slices.Contains(addrs, e.Src) || slices.Contains(addrs, e.Dst)
}

// packet analyses one packet. The excess is how much longer its IP header says it is than its UDP header.
func (a *analysis) packet(f *capture.Frame, e packet.Envelope, roce []byte, length int, icrc icrcResult, excess int) {
	p := &a.current
	*p = seen{moment: moment{a.frames, a.now}, envelope: e, bytes: roce, length: length, icrc: icrc, flow: &a.flows.stray}
	decoded := p.decode()
	switch icrc {
	case icrcGood:
		a.sound++
	case icrcBad:
		a.bad++
	}
	var mistake string
	if icrc == icrcBad {
		mistake = icrcMistake(&e, roce)
	}
	// A packet with a bad ICRC may have any field wrong. But if the mistake is
	// known, or most ICRCs are bad, only the ICRC is wrong.
	credible := icrc != icrcBad || mistake != "" || a.bad > max(a.sound, 1)
	if decoded && credible {
		a.follow(p)
	} else if decoded {
		a.followDamaged(p)
	}
	p.flow.count(p)
	if icrc == icrcBad {
		a.remark(Violation, p, topicICRC, "%s", describeBadICRC(p, mistake, f.Rebuilt(&e)))
	} else if !decoded && (len(roce) == length || length < packet.BTHLen+packet.ICRCLen) {
		a.remark(Violation, p, topicFormat, "a packet of %d bytes is too short for its headers, padding and ICRC", length)
	}
	if excess != 0 {
		a.remark(Violation, p, topicFormat, "the IP header's length leaves %d bytes from BTH to ICRC, but the UDP header's leaves %d", length+excess, length)
	}
	a.hold(p)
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
	f := a.flows.live[keyOf(p)]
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

// holdBack is how many packets wait before OnPacket sees them. By then the
// filter usually knows the QP at the other end, which no packet names.
const holdBack = 1024

type heldPacket struct {
	Packet
	flow *flow
}

func (a *analysis) hold(p *seen) {
	if a.options.OnPacket == nil {
		return
	}
	a.held = append(a.held, heldPacket{Packet{p.frame, p.time, p.envelope, slices.Clone(p.bytes), p.length, p.note, p.severity, p.missing}, p.flow})
	if len(a.options.QPNs) == 0 {
		a.release(0)
	} else {
		a.release(holdBack)
	}
}

func (a *analysis) release(keep int) {
	for ; len(a.held) > keep; a.held = a.held[1:] {
		if a.wants(a.held[0].flow) {
			a.options.OnPacket(a.held[0].Packet)
		}
	}
}

func (a *analysis) wants(f *flow) bool {
	return len(a.options.QPNs) == 0 || slices.ContainsFunc(a.options.QPNs, f.involves)
}
