package analyze

import (
	"hash/crc32"
	"math/bits"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

// A script writes a conversation between QP 0x11 at a and QP 0x22 at b.
type script struct {
	t      testing.TB
	addrs  [2]netip.Addr
	class  uint8
	now    time.Duration
	tick   time.Duration
	frames []frame
}

func newScript(t testing.TB) *script {
	return &script{t: t, tick: 10 * time.Microsecond, addrs: [2]netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2")}}
}

func (s *script) envelope(from int) packet.Envelope {
	return packet.Envelope{Src: s.addrs[from], Dst: s.addrs[1-from], SrcPort: packet.Port, HopLimit: 64, TrafficClass: s.class}
}

func (s *script) put(from int, packets ...*packet.Packet) *script {
	for _, p := range packets {
		if p.DestQP == 0 {
			p.DestQP = [2]packet.QPN{0x22, 0x11}[from]
		}
		e, roce := s.envelope(from), p.Append(nil)
		e.Seal(roce)
		s.raw(e, roce)
	}
	return s
}

func (s *script) raw(e packet.Envelope, roce []byte) *script {
	header := unhex("020000000001 020000000002 0800")
	if e.Dst.Is6() {
		be.PutUint16(header[12:], 0x86dd)
	}
	s.frames = append(s.frames, frame{at: s.now, data: append(e.AppendHeaders(header, len(roce)), roce...)})
	return s.wait(s.tick)
}

func (s *script) a(p ...*packet.Packet) *script { return s.put(0, p...) }
func (s *script) b(p ...*packet.Packet) *script { return s.put(1, p...) }
func (s *script) report() *Report               { return analyse(s.t, pcapOf(ethernetLink, s.frames)) }

func (s *script) wait(d time.Duration) *script {
	s.now += d
	return s
}

// connect has a expect PSN 500 and b expect PSN 100, with b serving depth READs.
func (s *script) connect(mtu int, depth uint8) *script {
	return s.a(cm(&mad.REQ{LocalID: 1, QPN: 0x11, StartingPSN: 500, MTU: mad.MTUOf(mtu), InitiatorDepth: 16})).
		b(cm(&mad.REP{LocalID: 2, RemoteID: 1, QPN: 0x22, StartingPSN: 100, ResponderResources: depth}))
}

func request(opcode packet.Opcode, psn packet.PSN, size int) *packet.Packet {
	p := &packet.Packet{BTH: packet.BTH{Opcode: opcode, PSN: psn, PKey: packet.DefaultPKey, AckReq: opcode.EndsMessage()}}
	p.RETH.Length = uint32(size)
	if opcode.Has(packet.HasPayload) {
		p.SetPayload(make([]byte, size))
	}
	return p
}

func send(psn packet.PSN) *packet.Packet { return request(packet.RCSendOnly, psn, 8) }
func read(psn packet.PSN) *packet.Packet { return request(packet.RCReadRequest, psn, 8) }
func data(psn packet.PSN) *packet.Packet { return request(packet.RCReadResponseOnly, psn, 8) }

func ack(psn packet.PSN, syndrome packet.Syndrome) *packet.Packet {
	return with(request(packet.RCAck, psn, 0), func(p *packet.Packet) { p.AETH.Syndrome = syndrome })
}

func cm(m mad.Message) *packet.Packet {
	return with(request(packet.UDSendOnly, 0, 0), func(p *packet.Packet) {
		p.DestQP, p.DETH.SourceQP, p.DETH.QKey = packet.GSIQPN, packet.GSIQPN, packet.GSIQKey
		p.SetPayload(mad.MAD{Message: m}.Append(nil))
	})
}

func with(p *packet.Packet, change func(*packet.Packet)) *packet.Packet {
	change(p)
	return p
}

func requireOnly(t *testing.T, r *Report, severity Severity, want string) {
	t.Helper()
	found := slices.Concat(bySeverity(r, Violation), bySeverity(r, Warning))
	require.Len(t, found, 1, want)
	require.Contains(t, found[0], want)
	require.Equal(t, found, bySeverity(r, severity))
}

const timeout = 67 * time.Millisecond

func TestViolations(t *testing.T) {
	announcing := func(n uint32) *packet.Packet {
		return with(request(packet.RCWriteFirst, 1, 256), func(p *packet.Packet) { p.RETH.Length = n })
	}
	for want, packets := range map[string][]*packet.Packet{
		"transport version 1":       {with(send(1), func(p *packet.Packet) { p.Version = 1 })},
		"padded to a multiple of 4": {with(send(1), func(p *packet.Packet) { p.Payload = p.Payload[:5] })},
		"carries one MTU":           {request(packet.RCSendFirst, 1, 1000)},
		"largest MTU":               {request(packet.RCSendOnly, 1, 4100)},
		"is empty":                  {request(packet.RCSendFirst, 1, 256), request(packet.RCSendLast, 2, 0)},
		"should have none":          {with(read(1), func(p *packet.Packet) { p.SetPayload([]byte("data")) })},
		"2 GiB at most":             {with(read(1), func(p *packet.Packet) { p.RETH.Length = 1<<31 + 1 })},
		"reserved syndrome":         {ack(1, 0x40)},
		"cannot follow RC SEND Fir": {request(packet.RCSendFirst, packet.MaxPSN, 256), send(0)},
		"cannot follow RC SEND Onl": {send(1), request(packet.RCSendLast, 2, 8)},
		"to 264 bytes, but":         {announcing(300), request(packet.RCWriteLast, 2, 8)},
		"its RETH announced 256":    {announcing(256)},
		"show an MTU of 256":        {request(packet.RCSendFirst, 1, 256), request(packet.RCSendMiddle, 2, 512)},
		"malformed MAD":             {with(cm(&mad.RTU{}), func(p *packet.Packet) { p.Payload = p.Payload[:100] })},
	} {
		requireOnly(t, newScript(t).a(packets...).report(), Violation, want)
	}
	s := newScript(t)
	requireOnly(t, s.raw(s.envelope(0), make([]byte, 8)).report(), Violation, "too short")
}

func TestMisconfigurations(t *testing.T) {
	start := func() *script { return newScript(t) }
	first := func(psn packet.PSN, mtu int) *packet.Packet { return request(packet.RCSendFirst, psn, mtu) }
	big := func() *packet.Packet { return request(packet.RCSendOnly, 1, 4096) }
	reject := &mad.REJ{Reason: mad.ReasonConsumer}
	copy(reject.PrivateData[:], "<b>busy")
	req := func() *packet.Packet { return cm(&mad.REQ{LocalID: 1, MTU: 3}) }
	for want, s := range map[string]*script{
		"4096 bytes of payload, so suspect unequal MTUs":         start().a(first(1, 4096)).b(ack(1, packet.NAKInvalidRequest)),
		"packets of 4096 bytes and 10.0.0.2 uses an MTU of 1024": start().a(send(1)).b(ack(1, packet.Ack), first(7, 1024)).a(first(2, 4096)),
		"though CM agreed on 1024":                               start().connect(1024, 1).a(first(100, 4096)),
		"starts at 500, but 10.0.0.2 said in CM that it expects 100000": start().a(cm(&mad.REQ{LocalID: 1, QPN: 0x11, StartingPSN: 500, MTU: 3})).
			b(cm(&mad.REP{RemoteID: 1, QPN: 0x22, StartingPSN: 100000})).a(send(500)),
		"starts at 900000, but 10.0.0.2 expects 5": start().a(send(900000)).b(ack(5, packet.NAKSequence)),
		"starts at 9, but 10.0.0.2 expects 5":      start().a(send(9)).b(ack(5, packet.NAKSequence)).a(send(9)).wait(timeout).a(send(9)),
		"starts at 0, but 10.0.0.2 expects 100": start().a(send(0)).b(ack(99, packet.Ack)).wait(timeout).a(send(0)).b(ack(99, packet.Ack)).
			wait(timeout).a(send(0)).b(ack(99, packet.Ack)),
		"3 READs and atomics were outstanding, and it offered 2": start().connect(1024, 2).a(read(100), read(101), read(102)).b(ack(102, packet.NAKInvalidRequest)),
		"the rkey is wrong": start().a(read(1)).b(ack(1, packet.NAKRemoteAccess)),
		"sent 4 times and the capture ends without an answer; its packets carry 4096": start().a(big()).wait(timeout).a(big()).wait(timeout).a(big()).wait(timeout).a(big()),
		"P_Key 0x8001":           start().a(send(1)).b(with(ack(1, packet.Ack), func(p *packet.Packet) { p.PKey = 0x8001 }), with(send(4), func(p *packet.Packet) { p.PKey = 0x8001 })),
		`private data "<b>busy"`: start().b(cm(reject)),
		"to connect 3 times":     start().a(req()).wait(time.Second).a(req()).wait(time.Second).a(req()),
		"opcode 0x1f":            start().a(request(0x1f, 1, 0), request(0x1f, 2, 0)),
	} {
		requireOnly(t, s.report(), Warning, want)
	}
}

func TestTimeLostToRNRIsTotalled(t *testing.T) {
	s := newScript(t)
	for _, code := range []packet.RNRTimer{0, 12} {
		// Linux rxe follows an RNR NAK with a sequence NAK for the next packet.
		s.a(send(1), send(2)).b(ack(1, packet.RNRNAK(code)), ack(1, packet.NAKSequence)).wait(code.Duration() - 2*s.tick)
	}
	r := s.a(send(1), send(2)).b(ack(2, packet.Ack)).report()
	end := r.Connections[0].Ends[0]
	require.Equal(t, 2, r.RNRNAKs)
	require.Equal(t, map[Cause]int{CauseRNR: 4}, end.Causes)
	require.Equal(t, 655360*time.Microsecond+640*time.Microsecond, end.RNRWait)
	requireOnly(t, r, Warning, "lost 656ms waiting for receive buffers")
}

func TestCauses(t *testing.T) {
	start := func() *script { return newScript(t) }
	for name, c := range map[string]struct {
		*script
		want map[Cause]int
	}{
		"lost ACK":           {start().a(send(1)).b(ack(1, packet.Ack)).wait(timeout).a(send(1)), map[Cause]int{CauseTimeout: 1}},
		"lost response":      {start().a(read(1), read(2)).b(data(2)).a(read(1), read(2)), map[Cause]int{CauseImpliedNAK: 2}},
		"across the wrap":    {start().a(send(packet.MaxPSN), send(0)).b(ack(packet.MaxPSN, packet.NAKSequence)).a(send(packet.MaxPSN), send(0)), map[Cause]int{CauseSequenceNAK: 2}},
		"first packet lost":  {start().a(send(2)).b(ack(1, packet.NAKSequence)).a(send(1), send(2)), map[Cause]int{CauseSequenceNAK: 2}},
		"NAK not captured":   {start().a(send(1), send(3), send(2), send(3)), map[Cause]int{CauseUnknown: 2}},
		"overtaken":          {start().a(send(1), send(3), send(2), send(4)), map[Cause]int{}},
		"doubled on the way": {start().a(send(1), send(1), send(2), send(2)), map[Cause]int{}},
		"ACK stamped first":  {start().a(send(1)).b(ack(1, packet.Ack), ack(2, packet.Ack)).a(send(2)), map[Cause]int{}},
	} {
		r := c.report()
		require.Equal(t, c.want, r.Connections[0].Ends[0].Causes, name)
		require.Zero(t, r.Connections[0].Ends[0].Missing, name)
		require.Empty(t, slices.Concat(bySeverity(r, Warning), bySeverity(r, Violation)), name)
	}
}

func TestQPsBetweenTwoHostsArePaired(t *testing.T) {
	pairs := func(r *Report) map[[2]packet.QPN]Pairing {
		found := map[[2]packet.QPN]Pairing{}
		for _, c := range r.Connections {
			found[[2]packet.QPN{c.Ends[0].QPN, c.Ends[1].QPN}] = c.Pairing
		}
		return found
	}
	r := newScript(t).a(to(21, send(5)), to(22, send(7000))).b(to(12, ack(7000, packet.Ack)), to(11, ack(5, packet.Ack))).report()
	require.Equal(t, map[[2]packet.QPN]Pairing{{11, 21}: PairedByPSN, {12, 22}: PairedByPSN}, pairs(r))

	// Some libraries start every QP at PSN 0. Then only the order is left to go by.
	r = newScript(t).a(to(21, send(0)), to(22, send(0))).b(to(11, ack(0, packet.Ack)), to(12, ack(0, packet.Ack))).report()
	require.Equal(t, map[[2]packet.QPN]Pairing{{11, 21}: PairedByGuess, {12, 22}: PairedByGuess}, pairs(r))
}

func TestReusedQPIsANewConnection(t *testing.T) {
	r := newScript(t).a(send(1)).b(ack(1, packet.Ack)).a(send(5000000)).b(ack(5000000, packet.Ack)).report()
	require.Len(t, r.Connections, 2)
	require.Zero(t, r.Retransmits)
}

func TestCongestion(t *testing.T) {
	s := newScript(t)
	s.class = 26<<2 | packet.ECNCongestion
	s.a(send(1), send(2))
	s.class = 48 << 2
	s.b(request(packet.CongestionNotification, 0, 0), ack(2, packet.Ack))
	for _, control := range []string{"0101 0008 0000 0000 0000 ffff 0000 0000 0000 0000", "0101 0008" + strings.Repeat("0000", 8), "0001 ffff"} {
		s.frames = append(s.frames, frame{at: s.now, data: unhex("0180c2000001 020000000002 8808" + control)})
	}
	r := s.report()
	require.Equal(t, []int{2, 1}, []int{r.ECNMarks, r.CNPs})
	require.Equal(t, Pauses{PFC: [8]int{3: 1}, Link: 1}, r.Pauses)
	require.Equal(t, []int{26}, r.Connections[0].Ends[0].DSCP)
}

// The mistakes are made here from the bytes on the wire, apart from the code that finds them.
func TestICRCMistakesAreNamed(t *testing.T) {
	type span struct{ from, to int }
	masks := map[string]span{"TOS": {1, 2}, "TTL": {8, 9}, "header checksum": {10, 12}, "UDP checksum": {26, 28}, "BTH byte 4": {32, 33}}
	s := newScript(t)
	e := s.envelope(0)
	e.ID = 0x1234
	roce := with(request(packet.RCSendOnly, 1, 5), func(p *packet.Packet) { p.DestQP = 0x22 }).Append(nil)
	covered := func(except string) []byte {
		b := append(e.AppendHeaders(nil, len(roce)), roce[:len(roce)-4]...)
		for name, field := range masks {
			if name != except {
				copy(b[field.from:field.to], "\xff\xff")
			}
		}
		return append(unhex("ffffffffffffffff"), b...)
	}
	right, sum := covered(""), crc32.ChecksumIEEE
	require.Equal(t, e.ICRC(roce), sum(right))
	mistakes := map[string]uint32{
		"wrong byte order":   bits.ReverseBytes32(sum(right)),
		"final inversion":    ^sum(right),
		"wrong bit order":    bits.Reverse32(sum(right)),
		"pad omitted":        sum(right[:len(right)-3]),
		"no leading ones":    sum(right[8:]),
		"does not compute":   0,
		"fits ID 0xabcd":     sum(slices.Concat(right[:12], unhex("abcd"), right[14:])),
		"fits ID 0x0000":     sum(slices.Concat(right[:12], unhex("0000"), right[14:])),
		"DF flag":            sum(slices.Concat(right[:14], unhex("00"), right[15:])),
		"no usual mistake":   sum(right) ^ 0x00010000,
		"and the byte order": bits.ReverseBytes32(sum(right[8:])),
	}
	for name := range masks {
		mistakes[name] = sum(covered(name))
	}
	for want, icrc := range mistakes {
		le.PutUint32(roce[len(roce)-4:], icrc)
		r := newScript(t).raw(e, roce).report()
		require.Equal(t, 1, r.ICRCBad)
		requireOnly(t, r, Violation, want)
	}
}

func TestKernelsFlushICRCIsNamed(t *testing.T) {
	s := newScript(t)
	e, roce := s.envelope(0), with(request(packet.RCFlush, 1, 0), func(p *packet.Packet) { p.DestQP = 0x22 }).Append(nil)
	le.PutUint32(roce[len(roce)-4:], crc32.Update(e.ICRC(roce), crc32.IEEETable, roce[:len(roce)-4]))
	requireOnly(t, s.raw(e, roce).report(), Violation, "summed twice")
}

func TestDamagedHeaderMakesNoConnection(t *testing.T) {
	s := newScript(t).a(send(1), send(2), send(3))
	s.frames[1].data[14+20+8+6] ^= 1 // in the destination QP
	r := s.report()
	require.Len(t, r.Connections, 1)
	requireOnly(t, r, Violation, "probably damaged")
}

// TestMemoryIsBounded meets every limit, with a new QP or a fault in each packet.
func TestMemoryIsBounded(t *testing.T) {
	a, s := newAnalysis(Options{}), newScript(t)
	number := 0
	heapAfter := func(packets int) int64 {
		for range packets {
			number++
			s.frames = s.frames[:0]
			s.a(with(send(packet.PSN(2*number)), func(p *packet.Packet) { p.DestQP, p.Version = packet.QPN(2+number%2*number), 1 }))
			a.frame(&capture.Frame{Number: number, Link: capture.LinkEthernet, Data: s.frames[0].data})
		}
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	full := heapAfter(80000)
	require.Less(t, heapAfter(80000)-full, int64(1<<20))
	r := a.report()
	require.Equal(t, 160000, r.Packets)
	require.Len(t, r.Connections, maxFlows)
	require.Len(t, bySeverity(r, Violation), maxFindings)
	require.Contains(t, bySeverity(r, Warning)[0], "more than 20000 QPs")
}
