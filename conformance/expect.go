package conformance

import (
	"fmt"
	"strings"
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
		q.t.needResponder()
	}
	q.t.prompt = prompt{at: q.t.now()}
	q.t.send(nil, encoded...)
}

func (q *QP) noteInjected(p *packet.Packet) {
	if p.Opcode.IsRequest() && p.PSN.Sub(q.settled) > 0 {
		if q.leavesOpen == nil {
			q.leavesOpen = map[packet.PSN]bool{}
		}
		q.leavesOpen[p.PSN] = !p.Opcode.EndsMessage()
	}
}

// InjectDamaged sends a packet whose bytes, from BTH to ICRC, damage has changed
// after the ICRC was computed.
func (q *QP) InjectDamaged(p *packet.Packet, damage func(roce []byte)) {
	q.t.prompt = prompt{at: q.t.now()}
	q.t.send(damage, p.Append(nil))
}

// Respond sends the device an ACK or a NAK with the given PSN.
func (q *QP) Respond(psn packet.PSN, syndrome packet.Syndrome) {
	p := q.acknowledge(q.device, psn, syndrome)
	p.AETH.MSN = q.msnAt(psn, syndrome)
	q.Inject(p)
}

// msnAt counts the device's messages that a response completes.
func (q *QP) msnAt(psn packet.PSN, syndrome packet.Syndrome) (msn packet.MSN) {
	if !syndrome.IsAck() {
		psn = psn.Add(-1)
	}
	for _, m := range q.posted {
		if len(m.Responses) > 0 && m.Responses[len(m.Responses)-1].PSN.Sub(psn) <= 0 {
			msn++
		}
	}
	return msn
}

func (q *QP) acknowledge(to packet.QPN, psn packet.PSN, syndrome packet.Syndrome) *packet.Packet {
	return &packet.Packet{BTH: packet.BTH{Opcode: packet.RCAck, PKey: q.pkey, DestQP: to, PSN: psn}, AETH: packet.AETH{Syndrome: syndrome}}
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
		last = &q.expect(want).Packet
	}
	return last
}

// expect expects any one of the choices, which must share a PSN if they are responses.
func (q *QP) expect(choices ...*packet.Packet) *frame {
	descriptions := make([]string, len(choices))
	for i, p := range choices {
		descriptions[i] = describe(p)
	}
	got := q.next(either(descriptions), q.earlierThan(choices[0]))
	for i, want := range choices {
		if describe(&got.Packet) == descriptions[i] {
			q.t.equalBytes("payload of "+descriptions[i], q.payloadFor(want, got), got.Payload)
			q.noteAnswered(got)
			return got
		}
	}
	q.t.failOn(got, either(descriptions))
	return nil
}

// earlierThan returns the latest PSN whose ACK may come before want.
func (q *QP) earlierThan(want *packet.Packet) packet.PSN {
	if want.Opcode.IsResponse() {
		return want.PSN.Add(-1)
	}
	return q.settled
}

// payloadFor returns what got must carry. A fixed QP sends what it likes, but the same each time.
func (q *QP) payloadFor(want *packet.Packet, got *frame) []byte {
	if q.payloads == nil || !want.Opcode.IsRequest() {
		return want.Payload
	}
	if _, again := q.payloads[got.PSN]; !again {
		q.payloads[got.PSN] = got.Payload
	}
	return q.payloads[got.PSN]
}

// next returns the next packet that is more than an ACK of earlier, or of something before that.
func (q *QP) next(expected string, earlier packet.PSN) *frame {
	got := q.t.take(q.patience(), newerThan(earlier))
	if got == nil {
		q.t.Fail(expected, fmt.Sprint("nothing within ", rounded(q.patience())))
	}
	q.t.timeAnswer(got)
	q.t.checkIntact(got)
	return got
}

func newerThan(psn packet.PSN) func(*frame) bool {
	return func(f *frame) bool {
		// The CM of an earlier case may still be saying goodbye.
		return f.runt || f.DestQP != packet.GSIQPN && (!f.isAck() || f.PSN.Sub(psn) > 0)
	}
}

func (f *frame) isAck() bool { return f.Opcode == packet.RCAck && f.AETH.Syndrome.IsAck() }

func (f *frame) isNAK() bool { return f.Opcode == packet.RCAck && !f.AETH.Syndrome.IsAck() }

func (q *QP) noteAnswered(f *frame) {
	psn := f.PSN
	if f.isNAK() {
		psn = psn.Add(-1)
		q.failed = q.failed || f.AETH.Syndrome != packet.NAKSequence && !f.AETH.Syndrome.IsRNR()
	}
	if f.Opcode.IsResponse() && psn.Sub(q.settled) > 0 {
		q.settled = psn
	}
}

// describe gives all that Expect compares, except the bytes of the payload.
func describe(p *packet.Packet) string {
	plain := *p
	plain.AckReq, plain.AETH.MSN = false, 0
	if p.RETH.Length == 0 && p.Opcode != packet.RCFlush {
		plain.RETH = packet.RETH{}
	}
	text := strings.Replace(plain.String(), " msn=0", "", 1)
	if p.Opcode != packet.RCAck && p.Opcode.Has(packet.HasAETH) && !p.AETH.Syndrome.IsAck() {
		text += " " + p.AETH.Syndrome.String()
	}
	if !p.Opcode.Has(packet.HasPayload) && len(p.Payload) > 0 {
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
	choices := []*packet.Packet{q.acknowledge(q.tester, psn, syndrome)}
	for _, other := range others {
		choices = append(choices, q.acknowledge(q.tester, psn, other))
	}
	if got := q.expect(choices...); len(others) > 0 {
		q.t.Saw("%v", got.AETH.Syndrome)
	}
}

// ExpectSilence expects no packet for a while, but for CNPs and repeats of earlier ACKs.
// The while is at least three of the device's round trips, and starts when it has
// answered a later request on another QP, if it can have one.
func (q *QP) ExpectSilence() { q.expectSilenceFor(q.t.quiet()) }

func (q *QP) expectSilenceFor(d time.Duration) {
	if got := q.listen(d); got != nil {
		q.t.failOn(got, "silence")
	}
}

// listen returns the packet that breaks a silence of d, or nil.
func (q *QP) listen(d time.Duration) *frame {
	q.t.settle(d)
	return q.t.take(0, newerThan(q.settled))
}

// pauseAndForget drops whatever the device sent before it can have seen the tester's last packet.
func (q *QP) pauseAndForget() {
	q.t.settle(q.t.quiet() / 2)
	q.t.inbox = nil
}

// exchange sends a request and expects the right answer to it.
func (q *QP) exchange(m *Message) *packet.Packet {
	q.Inject(m.Packets...)
	return q.Expect(m.Responses...)
}

// do is exchange for a new request.
func (q *QP) do(w Work) *Message {
	m := q.Request(w)
	q.exchange(m)
	return m
}

// serve plays a good responder to a message of the device, and expects it to complete.
// It answers each AckReq, since a requester may wait there for a window or for credits.
func (q *QP) serve(m *Message) (frames []*frame) {
	for _, want := range m.Packets {
		got := q.expect(want)
		if frames = append(frames, got); got.AckReq && want != m.last() && q.transport == packet.RC {
			q.Respond(got.PSN, packet.Ack)
		}
	}
	q.finish(m)
	return frames
}

// finish answers a message of the device, and expects it to complete unless it is unsignaled.
func (q *QP) finish(m *Message) {
	q.Inject(m.Responses...)
	if !m.work.Unsignaled {
		q.t.aside(func() { q.ExpectCompletion(m) })
	}
}

// complete is finish where the completion is the case's point.
func (q *QP) complete(m *Message) {
	q.Inject(m.Responses...)
	q.ExpectCompletion(m)
}

// expectRefusal injects packets, of which the last must draw a NAK that ends the connection.
func (q *QP) expectRefusal(syndrome packet.Syndrome, packets ...*packet.Packet) {
	q.Inject(packets...)
	q.ExpectNAK(packets[len(packets)-1].PSN, syndrome)
	q.alsoExpectState(Error)
}

// expectNotBefore fails the case if a packet came sooner than a timer allows. The
// time runs from a moment before the timer can have started, so a slow tester
// can only make it seem longer.
func (t *T) expectNotBefore(f *frame, since time.Time, wait time.Duration) {
	if took := f.at.Sub(since); early(took, wait) {
		t.Fail(fmt.Sprintf("a wait of %v before %s", rounded(wait), f.describe()),
			fmt.Sprintf("a wait of %v", rounded(took)))
	}
}

// early allows for a clock that ticks coarsely.
func early(took, due time.Duration) bool { return took < due*8/10 }
