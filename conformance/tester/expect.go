package tester

import (
	"fmt"
	"time"

	"github.com/gorxe/gorxe/packet"
)

// Inject sends packets to the device back to back, each with every field as it
// stands and a true ICRC.
func (q *QP) Inject(packets ...*packet.Packet) {
	encoded := make([][]byte, len(packets))
	for i, p := range packets {
		encoded[i] = p.Append(nil)
		if p.Opcode == packet.RCAck && p.AETH.Syndrome.IsRNR() {
			q.rnrWait = p.AETH.Syndrome.RNRTimer().Duration()
		}
		q.noteInjected(p)
	}
	if len(packets) > 0 && packets[0].Opcode.IsRequest() {
		q.T.needResponder()
	}
	q.T.prompt = prompt{at: q.T.Now()}
	q.T.Transmit(nil, encoded...)
}

func (q *QP) noteInjected(p *packet.Packet) {
	if q.T.Fixed != nil && p.Opcode.IsRequest() && p.PSN.Sub(q.Settled) > 0 {
		if q.leavesOpen == nil {
			q.leavesOpen = map[packet.PSN]bool{}
		}
		q.leavesOpen[p.PSN] = !p.Opcode.EndsMessage()
	}
}

// InjectDamaged sends a packet whose bytes, from BTH to ICRC, damage has changed
// after the ICRC was computed.
func (q *QP) InjectDamaged(p *packet.Packet, damage func(roce []byte)) {
	q.T.prompt = prompt{at: q.T.Now()}
	q.T.Transmit(damage, p.Append(nil))
}

// Respond sends the device an ACK or a NAK with the given PSN.
func (q *QP) Respond(psn packet.PSN, syndrome packet.Syndrome) {
	p := q.Acknowledge(q.QPN, psn, syndrome)
	p.AETH.MSN = q.MSNAt(psn, syndrome)
	q.Inject(p)
}

// MSNAt counts the device's messages that a response completes.
func (q *QP) MSNAt(psn packet.PSN, syndrome packet.Syndrome) (msn packet.MSN) {
	if !syndrome.IsAck() {
		psn = psn.Add(-1)
	}
	for _, m := range q.Posted {
		if len(m.Responses) > 0 && m.Responses[len(m.Responses)-1].PSN.Sub(psn) <= 0 {
			msn++
		}
	}
	return msn
}

// Acknowledge returns an ACK or a NAK to either end.
func (q *QP) Acknowledge(to packet.QPN, psn packet.PSN, syndrome packet.Syndrome) *packet.Packet {
	return &packet.Packet{BTH: packet.BTH{Opcode: packet.RCAck, PKey: q.PKey, DestQP: to, PSN: psn}, AETH: packet.AETH{Syndrome: syndrome}}
}

// Expect expects these packets next, in this order, and returns the last as it arrived.
//
// It compares opcodes, QP numbers, PSNs, the solicited bit, extension headers and
// payloads. It leaves out what is the sender's choice: AckReq, MigReq, credits,
// the MSN, and the address and key of an empty request. It passes over CNPs, and
// over ACKs of earlier packets, which a responder may send unasked.
func (q *QP) Expect(packets ...*packet.Packet) *packet.Packet {
	var last *packet.Packet
	for _, want := range packets {
		last = &q.ExpectOneOf(want).Packet
	}
	return last
}

// ExpectOneOf expects any one of the choices, which must share a PSN if they are responses.
func (q *QP) ExpectOneOf(choices ...*packet.Packet) *Frame {
	descriptions := make([]string, len(choices))
	for i, p := range choices {
		descriptions[i] = Describe(p)
	}
	got := q.Next(Either(descriptions), q.EarlierThan(choices[0]))
	for i, want := range choices {
		if matches(want, &got.Packet) {
			q.T.EqualBytes("payload of "+descriptions[i], q.payloadFor(want, got), got.Payload)
			q.NoteAnswered(got)
			return got
		}
	}
	q.T.FailOn(got, Either(descriptions))
	return nil
}

// EarlierThan returns the latest PSN whose ACK may come before want.
func (q *QP) EarlierThan(want *packet.Packet) packet.PSN {
	replay := want.Opcode != packet.RCAck && want.PSN.Sub(q.Settled) <= 0
	if want.Opcode.IsResponse() && !replay {
		return want.PSN.Add(-1)
	}
	return q.Settled
}

// payloadFor returns what got must carry. A fixed QP sends what it likes, but the same each time.
func (q *QP) payloadFor(want *packet.Packet, got *Frame) []byte {
	if q.payloads == nil || !want.Opcode.IsRequest() {
		return want.Payload
	}
	if _, again := q.payloads[got.PSN]; !again {
		q.payloads[got.PSN] = got.Payload
	}
	return q.payloads[got.PSN]
}

// Next returns the next packet that is more than an ACK of earlier, or of something before that.
func (q *QP) Next(expected string, earlier packet.PSN) *Frame {
	got := q.T.Take(q.Patience(), NewerThan(earlier))
	if got == nil {
		q.T.FailSilent(expected, q.Patience())
	}
	q.T.TimeAnswer(got)
	q.T.CheckIntact(got)
	return got
}

// NewerThan returns a filter for [T.Take] that accepts any packet but the ACKs up to psn.
func NewerThan(psn packet.PSN) func(*Frame) bool {
	return func(f *Frame) bool {
		// A CM connection of an earlier case may still be sending its DREQ.
		return f.runt || f.DestQP != packet.GSIQPN && (!f.IsAck() || f.PSN.Sub(psn) > 0)
	}
}

// IsAck reports whether the packet is a plain ACK.
func (f *Frame) IsAck() bool { return f.Opcode == packet.RCAck && f.AETH.Syndrome.IsAck() }

// IsNAK reports whether it is a NAK of any kind.
func (f *Frame) IsNAK() bool { return f.Opcode == packet.RCAck && !f.AETH.Syndrome.IsAck() }

// NoteAnswered records how far a response shows the device to have come.
func (q *QP) NoteAnswered(f *Frame) {
	psn := f.PSN
	if f.IsNAK() {
		psn = psn.Add(-1)
		q.Failed = q.Failed || f.AETH.Syndrome != packet.NAKSequence && !f.AETH.Syndrome.IsRNR()
	}
	if f.Opcode.IsResponse() && psn.Sub(q.Settled) > 0 {
		q.Settled = psn
	}
}

// matches reports whether two packets agree in all that Expect compares, except the bytes of the payload.
func matches(a, b *packet.Packet) bool {
	has := a.Opcode.Has
	touchesMemory := a.RETH.Length != 0 || a.Opcode == packet.RCFlush
	x, y := &a.AtomicETH, &b.AtomicETH
	return a.Opcode == b.Opcode && a.DestQP == b.DestQP && a.PSN == b.PSN && a.Solicited == b.Solicited && len(a.Payload) == len(b.Payload) &&
		(!has(packet.HasDETH) || a.DETH.QKey == b.DETH.QKey && a.DETH.SourceQP == b.DETH.SourceQP) &&
		(!has(packet.HasRETH) || a.RETH.Length == b.RETH.Length && (!touchesMemory || a.RETH.Addr == b.RETH.Addr && a.RETH.RKey == b.RETH.RKey)) &&
		(!has(packet.HasAtomicETH) || x.Addr == y.Addr && x.RKey == y.RKey && x.SwapAdd == y.SwapAdd) &&
		(a.Opcode != packet.RCCompareSwap || x.Compare == y.Compare) &&
		(!has(packet.HasAETH) || a.AETH.Syndrome == b.AETH.Syndrome || a.AETH.Syndrome.IsAck() && b.AETH.Syndrome.IsAck()) &&
		(!has(packet.HasAtomicAckETH) || a.AtomicAckETH.Original == b.AtomicAckETH.Original) &&
		(!has(packet.HasImmDt) || a.ImmDt.Value == b.ImmDt.Value) &&
		(!has(packet.HasIETH) || a.IETH.RKey == b.IETH.RKey)
}

// ExpectSame fails the case unless the packet that is named matches want.
func (t *T) ExpectSame(what string, want *packet.Packet, got *Frame) {
	if got.runt || !matches(want, &got.Packet) {
		t.Fail(what+": "+Describe(want), what+": "+got.Describe())
	}
}

// Describe returns the fields that Expect compares, as text.
func Describe(p *packet.Packet) string {
	plain := *p
	plain.AckReq = false
	text := plain.String()
	switch {
	case p.Opcode == packet.RCAck:
		text = fmt.Sprintf("RC %v qp=%v psn=%d", p.AETH.Syndrome, p.DestQP, p.PSN)
	case p.Opcode == packet.RCAtomicAck:
		text = fmt.Sprintf("%v qp=%v psn=%d original=%d", p.Opcode, p.DestQP, p.PSN, p.AtomicAckETH.Original)
	case p.Opcode.Has(packet.HasAETH):
		text = fmt.Sprintf("%v qp=%v psn=%d", p.Opcode, p.DestQP, p.PSN)
	}
	if p.Opcode != packet.RCAck && p.Opcode.Has(packet.HasAETH) && !p.AETH.Syndrome.IsAck() {
		text += " " + p.AETH.Syndrome.String()
	}
	if len(p.Payload) > 0 && (!p.Opcode.Has(packet.HasPayload) || p.Opcode.Has(packet.HasAETH)) {
		text += fmt.Sprintf(" payload=%d", len(p.Payload))
	}
	if p.Solicited {
		text += " solicited"
	}
	return text
}

// ExpectNAK expects a NAK with the given PSN. If several syndromes are right, the
// result says which was seen.
func (q *QP) ExpectNAK(psn packet.PSN, syndrome packet.Syndrome, others ...packet.Syndrome) {
	choices := []*packet.Packet{q.Acknowledge(q.TesterQPN, psn, syndrome)}
	for _, other := range others {
		choices = append(choices, q.Acknowledge(q.TesterQPN, psn, other))
	}
	if got := q.ExpectOneOf(choices...); len(others) > 0 {
		q.T.Saw("%v", got.AETH.Syndrome)
	}
}

// ExpectSilence expects no packet for a while, but for CNPs and repeats of earlier ACKs.
// The while is at least three of the device's round trips, and starts when it has
// answered a later request on another QP, if it can have one.
func (q *QP) ExpectSilence() { q.ExpectSilenceFor(q.T.Quiet()) }

// ExpectSilenceFor is ExpectSilence for a given time.
func (q *QP) ExpectSilenceFor(d time.Duration) {
	if got := q.Listen(d); got != nil {
		q.T.FailOn(got, "silence")
	}
}

// Listen returns the packet that breaks a silence of d, or nil.
func (q *QP) Listen(d time.Duration) *Frame {
	q.T.Settle(d)
	return q.T.Take(0, NewerThan(q.Settled))
}

// PauseAndForget drops whatever the device sent before it can have seen the tester's last packet.
func (q *QP) PauseAndForget() {
	q.T.Settle(q.T.Quiet() / 2)
	q.T.Inbox = nil
}

// Exchange sends a request and expects the right answer to it.
func (q *QP) Exchange(m *Message) *packet.Packet {
	q.Inject(m.Packets...)
	return q.Expect(m.Responses...)
}

// Do is Exchange for a new request.
func (q *QP) Do(w Work) *Message {
	m := q.Request(w)
	q.Exchange(m)
	return m
}

// Serve plays a good responder to a message of the device, and expects it to complete.
// It answers each AckReq, since a requester may wait there for a window or for credits.
func (q *QP) Serve(m *Message) (frames []*Frame) {
	for _, want := range m.Packets {
		got := q.ExpectOneOf(want)
		frames = append(frames, got)
		if got.AckReq && want != m.Last() && q.Transport == packet.RC {
			q.Respond(got.PSN, packet.Ack)
		}
	}
	q.Finish(m)
	return frames
}

// Finish answers a message of the device, and expects it to complete unless it is unsignaled.
func (q *QP) Finish(m *Message) {
	q.Inject(m.Responses...)
	q.alsoExpectCompletion(m)
}

func (q *QP) alsoExpectCompletion(m *Message) {
	if !m.work.Unsignaled {
		q.T.Aside(func() { q.ExpectCompletion(m) })
	}
}

// Complete is Finish where the completion is the case's point.
func (q *QP) Complete(m *Message) {
	q.Inject(m.Responses...)
	q.ExpectCompletion(m)
}

// ExpectRefusal injects packets, of which the last must draw a NAK that ends the connection.
func (q *QP) ExpectRefusal(syndrome packet.Syndrome, packets ...*packet.Packet) {
	q.Inject(packets...)
	q.ExpectNAK(packets[len(packets)-1].PSN, syndrome)
	q.AlsoExpectState(Error)
}

// ExpectNotBefore fails the case if a packet came sooner than a timer allows. The
// time runs from a moment before the timer can have started, so a slow tester
// can only make it seem longer.
func (t *T) ExpectNotBefore(f *Frame, since time.Time, wait time.Duration) {
	if took := f.At.Sub(since); Early(took, wait) {
		t.Fail(fmt.Sprintf("a wait of %v before %s", Rounded(wait), f.Describe()),
			fmt.Sprintf("a wait of %v", Rounded(took)))
	}
}

// Early allows for a clock that ticks coarsely.
func Early(took, due time.Duration) bool { return took < due*8/10 }

// SpoilICRC is damage for InjectDamaged.
func SpoilICRC(roce []byte) { roce[len(roce)-1] ^= 0x10 }

// ShortRNRWait is the code of the shortest wait that an RNR NAK can ask for.
const ShortRNRWait packet.RNRTimer = 1

// Ask sends a one-packet request that is not itself under test, and returns the
// answer. It does not check the answer's ICRC and headers, which other cases do.
func (q *QP) Ask(m *Message) *Frame {
	want := m.Responses[0]
	q.Inject(m.Packets...)
	got := q.T.Take(q.T.Patience(), NewerThan(want.PSN.Add(-1)))
	if got == nil {
		q.T.FailSilent(Describe(want), q.T.Patience())
	}
	if got.runt || got.IsNAK() || got.Opcode != want.Opcode || got.PSN != want.PSN || len(got.Payload) != len(want.Payload) {
		q.T.FailOn(got, Describe(want))
	}
	q.T.TimeAnswer(got)
	q.NoteAnswered(got)
	return got
}

// InStep reports whether the device has answered every request that was built.
func (q *QP) InStep() bool { return q.Settled.Add(1) == q.NextRequest }

// MidMessage reports whether the device has taken a message's first packets, and waits for the rest.
func (q *QP) MidMessage() bool { return q.InStep() && q.leavesOpen[q.Settled] }
