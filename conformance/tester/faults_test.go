package tester

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

// wrongKey is how the cases spoil a key.
const wrongKey packet.Key = 0x00550055

// A hop is a packet on its way through a mangler.
type hop struct {
	packet.Packet
	envelope packet.Envelope
	nth      int // among the packets with its opcode in its direction, from 1
	copies   int
	badICRC  bool
}

// An edit changes a hop. Seen from the tester, editing what goes to the device
// makes one that overlooks or misreads something, and editing what comes back
// makes one that says the wrong thing.
type edit func(*hop)

// A mangler is a link that makes a correct device look like a faulty one.
type mangler struct {
	link.Link
	link.Sender
	toDevice, fromDevice direction
}

type direction struct {
	edit edit
	seen [256]int
}

func (d *direction) pass(envelope packet.Envelope, roce []byte, badICRC bool, emit func(*hop)) {
	h := &hop{envelope: envelope, copies: 1, badICRC: badICRC}
	if err := h.Decode(slices.Clone(roce)); err != nil {
		panic(err)
	}
	d.seen[h.Opcode]++
	h.nth = d.seen[h.Opcode]
	if d.edit != nil {
		d.edit(h)
	}
	for range h.copies {
		emit(h)
	}
}

func (h *hop) damage(roce []byte) {
	if h.badICRC {
		roce[len(roce)-1] ^= 1
	}
}

func (m *mangler) Receive() (mangled []link.Datagram) {
	for _, d := range m.Link.Receive() {
		m.fromDevice.pass(d.Envelope, d.Data, false, func(h *hop) {
			roce := h.Append(nil)
			h.envelope.Seal(roce)
			h.damage(roce)
			mangled = append(mangled, link.Datagram{Envelope: h.envelope, Data: roce, SegmentLen: len(roce)})
		})
	}
	return mangled
}

func (m *mangler) Send(batch *link.Batch) (failed int, err error) {
	for _, p := range batch.Packets {
		envelope := p.Envelope()
		m.toDevice.pass(envelope, p.Data, !envelope.Verify(p.Data), func(h *hop) {
			one := link.NewBatch(1, 2*packet.MaxLen)
			one.AddBytes(&h.envelope, h.Append(nil))
			m.Seal(one)
			h.damage(one.Packets[0].Data)
			if n, refused := m.Sender.Send(one); n > 0 {
				failed, err = failed+n, refused
			}
		})
	}
	return failed, err
}

func mangle(r *Tester) *mangler {
	m := &mangler{Link: r.wire.link, Sender: r.wire.sender}
	r.wire.link, r.wire.sender = m, m
	return m
}

// on applies an edit to the packets with one opcode, or only to the nth of them.
func on(opcode packet.Opcode, e edit, nth ...int) edit {
	return func(h *hop) {
		if h.Opcode == opcode && (len(nth) == 0 || slices.Contains(nth, h.nth)) {
			e(h)
		}
	}
}

// onSyndrome applies an edit to the ACKs and NAKs with one syndrome.
func onSyndrome(syndrome packet.Syndrome, e edit) edit {
	return on(packet.RCAck, func(h *hop) {
		if h.AETH.Syndrome == syndrome {
			e(h)
		}
	})
}

func onCM[M mad.Message](change func(*hop, M)) edit {
	return on(packet.UDSendOnly, func(h *hop) {
		if parsed, err := mad.Parse(h.Payload); err == nil && parsed.Message.Attribute() == (*new(M)).Attribute() {
			change(h, parsed.Message.(M))
			h.Payload = parsed.Append(nil)
		}
	})
}

func drop(h *hop)  { h.copies = 0 }
func twice(h *hop) { h.copies = 2 }

func shift(n int) edit { return func(h *hop) { h.PSN = h.PSN.Add(n) } }

func syndrome(s packet.Syndrome) edit { return func(h *hop) { h.AETH.Syndrome = s } }

var faults = []struct {
	name, caughtBy       string
	says                 string // a pattern for "EXPECTED <> ACTUAL", so that the case fails for the right reason
	toDevice, fromDevice edit
}{
	{name: "ignores the ICRC", caughtBy: "responder/icrc/wrong", says: "silence <> RC ACK", toDevice: func(h *hop) { h.badICRC = false }},
	{name: "has a wrong ICRC on padded packets", caughtBy: "requester/icrc/sent", says: "^ICRC", fromDevice: func(h *hop) { h.badICRC = h.PadCount > 0 }},
	{name: "ignores the P_Key", caughtBy: "responder/pkey/other-partition", says: "silence <> RC ACK", toDevice: func(h *hop) { h.PKey = packet.DefaultPKey }},
	{name: "ignores the version", caughtBy: "responder/header/version", says: "silence <> RC ACK", toDevice: func(h *hop) { h.Version = 0 }},
	{name: "drops packets with MigReq", caughtBy: "responder/header/migreq", says: "ACK.* <> nothing", toDevice: func(h *hop) {
		if h.MigReq {
			drop(h)
		}
	}},
	{name: "answers with another P_Key", caughtBy: "responder/header/fields", says: "P_Key: 0x7fff$", fromDevice: func(h *hop) { h.PKey = 0x7fff }},
	{name: "clears Don't Fragment", caughtBy: "requester/header/dont-fragment", says: "Don't Fragment: false$", fromDevice: func(h *hop) { h.envelope.MayFragment = true }},
	{name: "varies its source port", caughtBy: "requester/header/source-port", says: "<> UDP source port", fromDevice: func(h *hop) { h.envelope.SrcPort = uint16(h.PSN) }},
	{name: "marks its own packets", caughtBy: "responder/ip/not-marked", says: "<> all 8 packets marked", fromDevice: func(h *hop) { h.envelope.TrafficClass |= packet.ECNCongestion }},
	{name: "varies its DSCP", caughtBy: "requester/ip/one-dscp", says: "<> DSCP", fromDevice: func(h *hop) { h.envelope.TrafficClass = uint8(h.PSN) << 2 }},
	{name: "varies the source port of responses", caughtBy: "responder/ip/one-source-port", says: "<> UDP source port", fromDevice: func(h *hop) { h.envelope.SrcPort = uint16(h.PSN) }},
	{name: "has one hop limit", caughtBy: "responder/ip/hop-limit", says: "of 40.* <> 64$", fromDevice: func(h *hop) { h.envelope.HopLimit = 64 }},
	{name: "answers with DSCP 0", caughtBy: "responder/ip/traffic-class", says: "DSCP: 0$", fromDevice: func(h *hop) { h.envelope.TrafficClass = 0 }},
	{name: "is ECN-capable and sends no CNP", caughtBy: "responder/ip/ecn-capable", says: "no CNP$", fromDevice: func(h *hop) {
		h.envelope.TrafficClass = packet.ECNCapable
		on(packet.CongestionNotification, drop)(h)
	}},
	{name: "answers from another address", caughtBy: "responder/ip/destination", says: "<> nothing.*came from 192.0.2.77", fromDevice: func(h *hop) {
		h.envelope.Src = netip.MustParseAddr("192.0.2.77")
	}},
	{name: "does not pad", caughtBy: "requester/send/padding", says: "padded to a multiple of 4", fromDevice: func(h *hop) { h.PadCount = 0 }},
	{name: "stores the padding", caughtBy: "responder/send/padding", says: "<> RC NAK .invalid", toDevice: func(h *hop) {
		h.SetPayload(append(h.Payload, make([]byte, h.PadCount)...))
	}},
	{name: "swaps the bytes of immediate data", caughtBy: "requester/send/immediate", says: "imm=0x4030201", fromDevice: func(h *hop) { h.ImmDt.Value = 0x04030201 }},
	{name: "marks every packet solicited", caughtBy: "requester/send/solicited", says: "<> RC SEND First.*solicited", fromDevice: func(h *hop) { h.Solicited = true }},
	{name: "puts the packet's length in the RETH", caughtBy: "requester/write/segmented", says: "<> .*length=1024", fromDevice: func(h *hop) { h.RETH.Length = uint32(len(h.Payload)) }},
	{name: "never asks for an ACK", caughtBy: "requester/header/ack-request", says: "AckReq", fromDevice: func(h *hop) { h.AckReq = false }},
	{name: "writes to the wrong address", caughtBy: "responder/write/unaligned", says: "device's region", toDevice: func(h *hop) { h.RETH.Addr &^= 3 }},
	{name: "counts packets in the MSN", caughtBy: "responder/msn/counts-messages", says: "^MSN", fromDevice: func(h *hop) { h.AETH.MSN = packet.MSN(h.PSN) }},
	{name: "acknowledges only whole messages", caughtBy: "responder/ack/on-request", says: "ACK.* <> nothing", toDevice: func(h *hop) { h.AckReq = h.Opcode.EndsMessage() }},
	{name: "sends no sequence NAK", caughtBy: "responder/gap/nak", says: "sequence error.* <> nothing", fromDevice: onSyndrome(packet.NAKSequence, drop)},
	{name: "names the wrong PSN in a NAK", caughtBy: "responder/gap/mid-message", says: "psn=1001 <> .*psn=1002", fromDevice: onSyndrome(packet.NAKSequence, shift(1))},
	{name: "repeats its NAK", caughtBy: "responder/gap/one-nak", says: "silence <> RC NAK", fromDevice: onSyndrome(packet.NAKSequence, twice)},
	{name: "ignores duplicates", caughtBy: "responder/duplicate/acknowledged", says: "ACK.* <> nothing", toDevice: on(packet.RCWriteOnly, drop, 2)},
	{name: "repeats a duplicate atomic", caughtBy: "responder/atomic/duplicate-add", says: "original=0 <> .*original=5",
		toDevice: on(packet.RCFetchAdd, shift(1), 2), fromDevice: on(packet.RCAtomicAck, shift(-1), 2)},
	{name: "skips PSN 0 at the wrap", caughtBy: "requester/wrap", says: "psn=0 .* <> .*psn=1 ", fromDevice: func(h *hop) { h.PSN = max(h.PSN, 1) }},
	{name: "has one RNR timer for all QPs", caughtBy: "responder/rnr/nak", says: "655.36ms.* <> .*1.28ms", fromDevice: on(packet.RCAck, syndrome(packet.RNRNAK(14)))},
	{name: "does not wait after an RNR NAK", caughtBy: "requester/rnr/code-zero", says: "^a wait of 655", toDevice: onSyndrome(packet.RNRNAK(0), syndrome(packet.RNRNAK(1)))},
	{name: "resends before its timeout", caughtBy: "requester/timeout/interval", says: "^a wait of", fromDevice: func(h *hop) { h.copies = 3 }},
	{name: "retries once too often", caughtBy: "requester/timeout/exhausted", says: "silence <> RC WRITE", fromDevice: on(packet.RCWriteOnly, twice, 4)},
	{name: "resends only the lost packet", caughtBy: "requester/gap/go-back", says: "psn=5002.* <> nothing", fromDevice: on(packet.RCWriteOnly, drop, 5)},
	{name: "restarts a message from its start", caughtBy: "requester/gap/mid-write", says: "Middle.* <> .*First", toDevice: onSyndrome(packet.NAKSequence, shift(-1))},
	{name: "resumes a message with a First", caughtBy: "requester/gap/same-packets", says: "Middle.* <> .*First",
		fromDevice: on(packet.RCWriteMiddle, func(h *hop) { h.Opcode = packet.RCWriteFirst }, 7)},
	{name: "resends other data", caughtBy: "requester/stream/lost-middle", says: "payload that is sent again", fromDevice: func(h *hop) {
		if h.Opcode == packet.RCWriteMiddle {
			h.Payload[0] += byte(h.nth)
		}
	}},
	{name: "skips a PSN between messages", caughtBy: "requester/stream/order", says: "PSN 5003.* <> .*psn=5004", fromDevice: func(h *hop) {
		if h.PSN >= 5003 {
			h.PSN++
		}
	}},
	{name: "completes on a partial ACK", caughtBy: "requester/ack/partial", says: "no completion <> .*SUCCESS", toDevice: on(packet.RCAck, shift(1), 1)},
	{name: "confuses the fatal NAKs", caughtBy: "requester/nak/remote-access", says: "REM_OP_ERR$", toDevice: on(packet.RCAck, syndrome(packet.NAKRemoteOperation))},
	{name: "gives all READ responses one PSN", caughtBy: "responder/read/segmented", says: "Middle.*psn=1001.* <> .*psn=1000", fromDevice: func(h *hop) { h.PSN = 1000 }},
	{name: "returns the wrong data", caughtBy: "responder/read/only", says: "at byte 31 of payload", fromDevice: on(packet.RCReadResponseOnly, func(h *hop) { h.Payload[31]++ })},
	{name: "resumes a READ at its first address", caughtBy: "requester/read/resumes", says: "<> .*psn=5002 addr=0x11223344550000", fromDevice: func(h *hop) { h.RETH.Addr = TesterAddr }},
	{name: "exchanges compare and swap", caughtBy: "requester/atomic/swap", says: "CMP_SWAP.* <> RC CMP_SWAP", fromDevice: func(h *hop) {
		h.AtomicETH.Compare, h.AtomicETH.SwapAdd = h.AtomicETH.SwapAdd, h.AtomicETH.Compare
	}},
	{name: "rounds an atomic's address", caughtBy: "responder/atomic/misaligned", says: "<> RC ATOMIC_ACK", toDevice: func(h *hop) { h.AtomicETH.Addr &^= 7 }},
	{name: "ignores the key", caughtBy: "responder/access/write-wrong-key", says: "<> RC ACK", toDevice: func(h *hop) { h.RETH.RKey ^= wrongKey }},
	{name: "checks 48 bits of an address", caughtBy: "responder/access/high-address", says: "<> RC ACK", toDevice: func(h *hop) { h.RETH.Addr &= 1<<48 - 1 }},
	{name: "is a byte too lenient with a window", caughtBy: "responder/window/type2-bounds", says: "<> RC ACK", toDevice: func(h *hop) { h.RETH.Addr-- }},
	{name: "gives the wrong NAK for bad order", caughtBy: "responder/order/middle-alone", says: "<> .*operational", fromDevice: on(packet.RCAck, syndrome(packet.NAKRemoteOperation))},
	{name: "ignores the Q_Key", caughtBy: "ud/wrong-qkey", says: "length in the completion", toDevice: func(h *hop) { h.DETH.QKey = DefaultQKey }},
	{name: "leaves its QP number out of a datagram", caughtBy: "ud/send", says: "<> .*from=0x000000", fromDevice: func(h *hop) { h.DETH.SourceQP = 0 }},
	{name: "overlooks a lost UC packet", caughtBy: "uc/loss/middle", says: "length in the completion", toDevice: on(packet.UCSendLast, shift(-1))},
	{name: "rejects with the wrong reason", caughtBy: "cm/reject/no-listener", says: "<> reason: 28", fromDevice: onCM(func(_ *hop, m *mad.REJ) { m.Reason = mad.ReasonConsumer })},
	{name: "exchanges the depths in a REP", caughtBy: "cm/accept/depths", says: `in the REP: \[1 2\]$`, fromDevice: onCM(func(_ *hop, m *mad.REP) {
		m.InitiatorDepth, m.ResponderResources = m.ResponderResources, m.InitiatorDepth
	})},
	{name: "sends one RTU only", caughtBy: "cm/connect/duplicate-rep", says: "RTU <> nothing", fromDevice: on(packet.UDSendOnly, drop, 3)},
	{name: "leaves BECN out of a CNP", caughtBy: "cnp/sent", says: "BECN: false$", fromDevice: func(h *hop) { h.BECN = false }},
	{name: "takes ECN-capable for congested", caughtBy: "cnp/only-when-marked", says: "number of CNPs", toDevice: func(h *hop) { h.envelope.TrafficClass |= packet.ECNCongestion }},
}

func TestEachFaultIsCaughtByItsCase(t *testing.T) { catchEachFault(t, 0) }

func TestEachFaultIsCaughtWithLatency(t *testing.T) { catchEachFault(t, 200*time.Millisecond) }

func catchEachFault(t *testing.T, latency time.Duration) {
	together(t, len(faults), len(faults), func(i int) (string, func(*testing.T)) {
		f := faults[i]
		return f.name, func(t *testing.T) {
			r, c := openGorxe(t, Config{}), caseNamed(t, f.caughtBy)
			if latency > 0 {
				addLatency(t, r, latency)
			}
			m := mangle(r)
			control, err := r.Run(t.Context(), c)
			require.NoError(t, err)
			require.Equal(t, Pass, control.Outcome, "without the fault: %v", control)

			// The fault ends with the case, so that the check on the device's health passes.
			faulty := c
			faulty.Script = func(t *T) {
				m.toDevice, m.fromDevice = direction{edit: f.toDevice}, direction{edit: f.fromDevice}
				defer func() { m.toDevice.edit, m.fromDevice.edit = nil, nil }()
				c.Script(t)
			}
			result, err := r.Run(t.Context(), faulty)
			require.NoError(t, err)
			require.Equal(t, Fail, result.Outcome)
			require.Regexp(t, f.says, result.Expected+" <> "+result.Actual, "%v", result)

			// A failure must not spoil the next case.
			r.Test(t, caseNamed(t, "state/both-roles"))
		}
	})
}

// renumberer is a link on which each packet's IPv4 ID is not the one that its ICRC covers.
type renumberer struct{ link.Link }

func (r renumberer) Receive() []link.Datagram {
	datagrams := r.Link.Receive()
	for i := range datagrams {
		datagrams[i].Envelope.ID++
	}
	return datagrams
}

func TestOnlyTheRawLinkCatchesAnICRCOverAnotherID(t *testing.T) {
	for _, want := range []Outcome{Pass, Fail} {
		r, err := Open(t.Context(), Config{Addr: testnet.Addr(t), DeviceAddr: testnet.Addr(t), RawLink: want == Fail}, nil)
		if errors.Is(err, os.ErrPermission) {
			t.Skip(err)
		}
		require.NoError(t, err)
		defer r.Close()
		c := caseNamed(t, "responder/icrc/sent")
		r.Test(t, c)
		r.wire.link = renumberer{r.wire.link}
		result, err := r.Run(t.Context(), c)
		require.NoError(t, err)
		require.Equal(t, want, result.Outcome)
	}
}

func TestRecoveriesThatAreWrongAreCaught(t *testing.T) {
	const lossy = "post m write 3*mtu;serve m lose=m[1]"
	subtests := map[string]func(*testing.T){}
	for name, c := range map[string]struct {
		script, says         string
		toDevice, fromDevice edit
	}{
		"goes back too far":       {script: lossy, says: "PSN 5001 again <> .*First", toDevice: onSyndrome(packet.NAKSequence, shift(-1))},
		"ignores a NAK":           {script: lossy, says: "PSN 5001 again <> nothing", toDevice: onSyndrome(packet.NAKSequence, drop)},
		"resends other data":      {script: lossy, says: "byte 0 of payload", fromDevice: on(packet.RCWriteMiddle, func(h *hop) { h.Payload[0]++ }, 2)},
		"resumes the wrong bytes": {script: "connect timeout=16;post m read 3*mtu;serve m lose=m.answer[1]", says: "psn=5001 addr", fromDevice: func(h *hop) { h.RETH.Addr = TesterAddr }},
		"acknowledges too much":   {script: "request m write 8;exchange m;repeat m", says: "from 1000 to 1000 <> .*1001", fromDevice: on(packet.RCAck, shift(1), 2)},
		"resumes with other data": {script: "request m read 2*mtu at=0;exchange m;resume m.answer[1:]", says: "byte 0 of payload", fromDevice: on(packet.RCReadResponseOnly, func(h *hop) { h.Payload[0]++ })},
	} {
		subtests[name] = func(t *testing.T) {
			r, script := openGorxe(t, Config{}), parseOne(t, c.script)
			r.Test(t, script)
			m, play := mangle(r), script.Script
			script.Script = func(t *T) {
				m.toDevice.edit, m.fromDevice.edit = c.toDevice, c.fromDevice
				defer func() { m.toDevice.edit, m.fromDevice.edit = nil, nil }()
				play(t)
			}
			result, err := r.Run(t.Context(), script)
			require.NoError(t, err)
			require.Regexp(t, c.says, result.Expected+" <> "+result.Actual, "%v", result)
		}
	}
	togetherByName(t, subtests)
}

func TestAnEarlyResendAfterALossNeedsItsOption(t *testing.T) {
	script := parseOne(t, "post a write 8;serve a lose=a;post b write 8;serve b;post c write 8;serve c")
	for early, want := range map[bool]Outcome{false: Fail, true: Pass} {
		r := openGorxe(t, Config{EarlyResend: early})
		mangle(r).fromDevice.edit = on(packet.RCWriteOnly, twice, 3)
		result, err := r.Run(t.Context(), script)
		require.NoError(t, err)
		require.Equal(t, want, result.Outcome, "%v", result)
	}
}
