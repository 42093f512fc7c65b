package responder_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

type script = rxetest.Script

func newScript(t testing.TB, adjust ...func(*rxe.Attr)) *script {
	return rxetest.NewScript(t, rxe.RC, rxe.Config{}, adjust...)
}

func TestGapDrawsOneNAK(t *testing.T) {
	s := newScript(t)
	s.Inject(s.Packet(packet.RCWriteOnly, 101, 4), s.Packet(packet.RCWriteOnly, 102, 4))
	s.Sent("NAK (sequence error) 100")
	require.Zero(t, binary.NativeEndian.Uint32(s.MR.Bytes()))
	s.Inject(s.Packet(packet.RCWriteOnly, 100, 4), s.Packet(packet.RCWriteOnly, 102, 4))
	s.Sent("ACK 100", "NAK (sequence error) 101")
}

func TestRNRIsFollowedBySilence(t *testing.T) {
	s := newScript(t)
	message := []*packet.Packet{s.Packet(packet.RCSendFirst, 100, 256), s.Packet(packet.RCSendLast, 101, 1)}
	s.Inject(message...)
	s.Sent("RNR NAK (wait 640µs) 100")
	s.Receive(1, 0, 300)
	s.Inject(message...)
	s.Sent("ACK 101")
	require.EqualValues(t, 257, s.Expect(rxe.StatusSuccess).Length)
}

func TestDuplicatesAreAnsweredButNotRunAgain(t *testing.T) {
	s := newScript(t)
	write, add := s.Packet(packet.RCWriteOnly, 100, 8), s.Packet(packet.RCFetchAdd, 101, 0)
	before := binary.NativeEndian.Uint64(write.Payload)
	s.Inject(write, add, s.Packet(packet.RCWriteOnly, 102, 0))
	s.Sent("ACK 100", "ATOMIC_ACK 101", "ACK 102")
	s.Inject(write, add)
	replay := s.Sent("ACK 100", "ATOMIC_ACK 101")[1] // the ACK stops short of the atomic
	require.Equal(t, before, replay.AtomicAckETH.Original)
	require.EqualValues(t, 2, replay.AETH.MSN)
	require.Equal(t, before+1, binary.NativeEndian.Uint64(s.MR.Bytes()))
}

func TestResumedReadStartsAfresh(t *testing.T) {
	s := newScript(t)
	rxetest.Fill(s.MR.Bytes(), 1)
	whole, rest := s.Packet(packet.RCReadRequest, 100, 700), s.Packet(packet.RCReadRequest, 101, 444)
	rest.RETH.Addr += 256
	s.Inject(whole)
	s.Sent("READ_RESPONSE First 100", "READ_RESPONSE Middle 101", "READ_RESPONSE Last 102")
	s.Inject(rest)
	require.Equal(t, s.MR.Bytes()[256:512], s.Sent("READ_RESPONSE First 101", "READ_RESPONSE Last 102")[0].Payload)
	s.Inject(whole)
	require.Len(t, s.Take(), 3)
	rest.RETH.Length++
	s.Inject(rest)
	s.Sent()
}

func TestDuplicateThatCannotBeServedIsDropped(t *testing.T) {
	s := newScript(t)
	read := s.Packet(packet.RCReadRequest, 100, 8)
	s.Inject(read)
	s.Sent("READ_RESPONSE Only 100")
	require.NoError(t, s.MR.Close())
	s.Inject(read, s.Packet(packet.RCWriteOnly, 101, 0))
	s.Sent("ACK 101")
	require.EqualValues(t, 1, s.Counters()[trace.DropRevoked])
	require.Zero(t, s.Counters()[trace.DuplicateRequest])
}

func TestKeyRevokedPartWayEndsOnlyAFirstResponse(t *testing.T) {
	for duplicate, want := range map[bool]rxe.State{false: rxe.StateError, true: rxe.StateRTS} {
		s := newScript(t)
		read := longRead(s)
		if duplicate {
			s.Inject(read)
			s.Take()
		}
		s.Inject(read)
		require.NoError(t, s.MR.Close())
		sent := s.Take()
		require.Less(t, len(sent), longReadPackets)
		require.Equal(t, !duplicate, sent[len(sent)-1].AETH.Syndrome == packet.NAKRemoteAccess)
		require.Equal(t, want, s.QP.State())
	}
}

const longReadPackets = 4096

// longRead returns a READ that is still being answered when the next packet comes.
func longRead(s *script) *packet.Packet {
	s.MR = rxetest.Must(s.PD.RegMR(make([]byte, longReadPackets*256), rxetest.AllAccess))
	return s.Packet(packet.RCReadRequest, 100, longReadPackets*256)
}

func TestAckWaitsForALongRead(t *testing.T) {
	s := newScript(t)
	s.Inject(longRead(s), s.Packet(packet.RCWriteOnly, 100+longReadPackets, 0))
	require.Less(t, s.Counters()[trace.PacketSent], uint64(longReadPackets))
	sent := s.Take()
	require.Len(t, sent, longReadPackets+1)
	for i, p := range sent {
		require.Equal(t, packet.PSN(100+i), p.PSN)
	}
}

func TestCompletionWaitsForItsACKBehindALongRead(t *testing.T) {
	s := newScript(t)
	s.Receive(1, 0, 8)
	s.Inject(longRead(s), s.Packet(packet.RCSendOnly, 100+longReadPackets, 8))
	s.Expect(rxe.StatusSuccess)
	require.EqualValues(t, longReadPackets+1, s.Counters()[trace.PacketSent])
}

func TestFlushDoesNotCountAgainstTheDepth(t *testing.T) {
	s := newScript(t, func(a *rxe.Attr) { a.ResponderDepth = 1 })
	read, flush := longRead(s), s.Packet(packet.RCFlush, 100+longReadPackets, 8)
	flush.FETH.Placement = packet.FlushGlobal
	s.Inject(read, flush)
	require.Equal(t, packet.RCReadResponseOnly, s.Take()[longReadPackets].Opcode)
}

func TestEmptyRequestsNeedNoKey(t *testing.T) {
	s := newScript(t)
	require.NoError(t, s.MR.Close())
	require.NoError(t, s.QP.PostRecv(rxe.RecvWR{}))
	for i, opcode := range []packet.Opcode{packet.RCWriteOnly, packet.RCReadRequest, packet.RCWriteOnlyImm} {
		p := s.Packet(opcode, packet.PSN(100+i), 0)
		p.RETH, p.MigReq = packet.RETH{}, i == 1
		s.Inject(p)
	}
	s.Sent("ACK 100", "READ_RESPONSE Only 101", "ACK 102")
	require.Equal(t, rxe.OpRecvWriteImm, s.Expect(rxe.StatusSuccess).Op)
}

func TestPSNAndMSNWrap(t *testing.T) {
	s := newScript(t, func(a *rxe.Attr) { a.RecvPSN = packet.MaxPSN })
	s.Inject(s.Packet(packet.RCWriteOnly, packet.MaxPSN, 1), s.Packet(packet.RCWriteOnly, 0, 1), s.Packet(packet.RCWriteOnly, packet.MaxPSN, 1))
	require.EqualValues(t, 2, s.Sent("ACK 16777215", "ACK 0", "ACK 0")[2].AETH.MSN)
	require.Zero(t, packet.MSN(1<<24-1).Next())
}

func TestEveryRefusalHasItsNAK(t *testing.T) {
	const invalid, access = "NAK (invalid request) 100", "NAK (remote access error) 100"
	regionWith := func(s *script, rights rxe.Access) rxe.Remote {
		return rxetest.Must(s.PD.RegMR(make([]byte, 64), rights)).Remote(0)
	}
	aim := func(p *packet.Packet, at rxe.Remote) {
		p.RETH.Addr, p.RETH.RKey, p.AtomicETH.Addr, p.AtomicETH.RKey = at.Addr, at.Key, at.Addr, at.Key
	}
	for name, c := range map[string]struct {
		opcode packet.Opcode
		length int
		spoil  func(*script, *packet.Packet)
		want   string
	}{
		"Middle with no First":  {packet.RCWriteMiddle, 256, nil, invalid},
		"short First":           {packet.RCWriteFirst, 252, func(_ *script, p *packet.Packet) { p.RETH.Length = 1000 }, invalid},
		"First that is all":     {packet.RCWriteFirst, 256, nil, invalid},
		"more than the MTU":     {packet.RCWriteOnly, 260, nil, invalid},
		"more than the RETH":    {packet.RCWriteOnly, 8, func(_ *script, p *packet.Packet) { p.RETH.Length = 4 }, invalid},
		"less than the RETH":    {packet.RCWriteOnly, 8, func(_ *script, p *packet.Packet) { p.RETH.Length = 12 }, invalid},
		"no padding":            {packet.RCWriteOnly, 5, func(_ *script, p *packet.Packet) { p.PadCount = 0 }, invalid},
		"READ with a payload":   {packet.RCReadRequest, 8, func(_ *script, p *packet.Packet) { p.SetPayload(make([]byte, 4)) }, invalid},
		"READ of over 2 GiB":    {packet.RCReadRequest, 8, func(_ *script, p *packet.Packet) { p.RETH.Length = 1<<31 + 1 }, invalid},
		"misaligned atomic":     {packet.RCFetchAdd, 0, func(_ *script, p *packet.Packet) { p.AtomicETH.Addr += 4 }, invalid},
		"short ATOMIC WRITE":    {packet.RCAtomicWrite, 4, nil, invalid},
		"FLUSH to nowhere":      {packet.RCFlush, 8, nil, invalid},
		"disabled on the QP":    {packet.RCWriteOnly, 8, func(s *script, _ *packet.Packet) { _ = s.QP.Modify(rxe.Attr{Access: rxe.RemoteRead}, rxe.AttrAccess) }, invalid},
		"stale key":             {packet.RCWriteOnly, 8, func(_ *script, p *packet.Packet) { p.RETH.RKey ^= 1 }, access},
		"before the region":     {packet.RCWriteOnly, 8, func(_ *script, p *packet.Packet) { p.RETH.Addr-- }, access},
		"ends past the region":  {packet.RCWriteFirst, 256, func(_ *script, p *packet.Packet) { p.RETH.Length = 64<<10 + 1 }, access},
		"range wraps":           {packet.RCReadRequest, 8, func(_ *script, p *packet.Packet) { p.RETH.Addr = 1<<64 - 4 }, access},
		"no right to write":     {packet.RCWriteOnly, 8, func(s *script, p *packet.Packet) { aim(p, regionWith(s, rxe.RemoteRead)) }, access},
		"no right to read":      {packet.RCReadRequest, 8, func(s *script, p *packet.Packet) { aim(p, regionWith(s, rxe.LocalWrite|rxe.RemoteWrite)) }, access},
		"no right to add":       {packet.RCFetchAdd, 0, func(s *script, p *packet.Packet) { aim(p, regionWith(s, rxe.LocalWrite|rxe.RemoteWrite)) }, access},
		"memory is not lasting": {packet.RCFlush, 8, func(_ *script, p *packet.Packet) { p.FETH.Placement = packet.FlushPersistent }, access},
		"region of another PD": {packet.RCReadRequest, 8, func(s *script, p *packet.Packet) {
			s.PD = rxetest.Must(s.AllocPD())
			aim(p, regionWith(s, rxe.RemoteRead))
		}, access},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			s.Receive(1, 0, 8)
			p := s.Packet(c.opcode, 100, c.length)
			if c.spoil != nil {
				c.spoil(s, p)
			}
			s.Inject(p, s.Packet(packet.RCWriteOnly, 100, 8))
			s.Sent(c.want)
			s.Expect(rxe.StatusFlushed)
			require.Equal(t, []rxe.EventKind{map[string]rxe.EventKind{invalid: rxe.EventRequestError, access: rxe.EventAccessError}[c.want]}, s.Events())
			require.Equal(t, make([]byte, 512), s.MR.Bytes()[:512])
		})
	}
}

func TestBadReceives(t *testing.T) {
	s := newScript(t)
	s.Receive(1, 0, 7)
	s.Inject(s.Packet(packet.RCSendOnly, 100, 8))
	s.Sent("NAK (invalid request) 100")
	s.Expect(rxe.StatusLocalLengthError)

	s = newScript(t)
	require.NoError(t, s.QP.PostRecv(rxe.RecvWR{SGEs: []rxe.SGE{{Length: 8}}}))
	s.Inject(s.Packet(packet.RCSendOnly, 100, 8))
	s.Sent("NAK (remote operational error) 100")
	s.Expect(rxe.StatusLocalProtectionError)
}

func TestTooManyReadsAreRefusedAfterTheResponsesOwed(t *testing.T) {
	s := newScript(t, func(a *rxe.Attr) { a.ResponderDepth = 1 })
	s.Inject(longRead(s), s.Packet(packet.RCReadRequest, 100+longReadPackets, 8))
	sent := s.Take()
	require.Len(t, sent, longReadPackets+1)
	require.Equal(t, packet.NAKInvalidRequest, sent[longReadPackets].AETH.Syndrome)
}

func TestUCGivesUpOnlyTheBrokenMessage(t *testing.T) {
	s := rxetest.NewScript(t, rxe.UC, rxe.Config{})
	s.Receive(1, 0, 1024)
	next := s.Packet(packet.UCSendOnly, 110, 9)
	s.Inject(s.Packet(packet.UCSendFirst, 100, 256), s.Packet(packet.UCSendLast, 102, 1), s.Packet(packet.UCSendFirst, 103, 256), next)
	require.Equal(t, next.Payload, s.MR.Bytes()[:s.Expect(rxe.StatusSuccess).Length])
	s.Sent()
}

func TestLostMessageLeavesItsReceiveInTheSRQ(t *testing.T) {
	for name, c := range map[string]struct {
		kind rxe.QPType
		lose func(*script)
	}{
		"datagram too long": {rxe.UD, func(s *script) { s.Inject(s.Packet(packet.UDSendOnly, 100, 1000)) }},
		"gap in a UC SEND": {rxe.UC, func(s *script) {
			s.Inject(s.Packet(packet.UCSendFirst, 100, 256), s.Packet(packet.UCSendLast, 102, 1))
		}},
		"UC SEND cut off by a WRITE": {rxe.UC, func(s *script) {
			s.Inject(s.Packet(packet.UCSendFirst, 100, 256), s.Packet(packet.UCWriteOnly, 102, 1))
		}},
		"UC WRITE with a bad key": {rxe.UC, func(s *script) {
			p := s.Packet(packet.UCWriteOnlyImm, 100, 8)
			p.RETH.RKey ^= 1
			s.Inject(p)
		}},
		"reset during a SEND": {rxe.RC, func(s *script) {
			s.Inject(s.Packet(packet.RCSendFirst, 100, 256))
			require.NoError(s.T, s.QP.Modify(rxe.Attr{State: rxe.StateReset}, rxe.AttrState))
		}},
		"closed during a SEND": {rxe.RC, func(s *script) {
			s.Inject(s.Packet(packet.RCSendFirst, 100, 256))
			require.NoError(s.T, s.QP.Close())
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			srq := rxetest.Must(s.PD.CreateSRQ(2))
			require.NoError(t, srq.PostRecv(rxe.RecvWR{ID: 0, SGEs: s.SGEs(0, 512)}, rxe.RecvWR{ID: 1, SGEs: s.SGEs(512, 512)}))
			s.QP = s.NewQP(rxe.QPConfig{Type: c.kind, SRQ: srq})
			if c.kind == rxe.UD {
				require.NoError(t, s.QP.Activate(0))
			} else {
				require.NoError(t, s.QP.Connect(rxe.Endpoint{Addr: s.Envelope.Src, QPN: 78, PSN: 100, MTU: 256}))
			}
			c.lose(s)

			s.QP = s.NewQP(rxe.QPConfig{Type: rxe.UD, SRQ: srq})
			require.NoError(t, s.QP.Activate(0))
			for id := range 2 {
				p := s.Packet(packet.UDSendOnly, packet.PSN(id), 8)
				s.Inject(p)
				require.EqualValues(t, id, s.Expect(rxe.StatusSuccess).ID)
				require.Equal(t, p.Payload, s.MR.Bytes()[512*id+rxe.GRHLen:][:8])
			}
		})
	}
}

func TestCongestionMarkOnARequestWithNoDataDrawsACNP(t *testing.T) {
	for _, opcode := range []packet.Opcode{packet.RCReadRequest, packet.RCFetchAdd, packet.RCCompareSwap, packet.RCFlush} {
		s := newScript(t)
		s.Envelope.TrafficClass = packet.ECNCongestion
		p := s.Packet(opcode, 100, 8)
		p.FETH.Placement = packet.FlushGlobal
		s.Inject(p)
		sent := s.Take()
		require.Len(t, sent, 2, opcode)
		require.Equal(t, packet.CongestionNotification, sent[0].Opcode)
	}
}

func TestCongestionMarkDrawsOneCNPAtATime(t *testing.T) {
	s := newScript(t)
	s.Envelope.TrafficClass = packet.ECNCongestion
	s.Inject(s.Packet(packet.RCWriteOnly, 100, 4), s.Packet(packet.RCWriteOnly, 101, 4))
	require.True(t, s.Sent("CNP", "ACK 100", "ACK 101")[0].BECN)
	s.Network.Run(50 * time.Microsecond)
	s.Inject(s.Packet(packet.RCWriteOnly, 102, 4))
	s.Sent("CNP", "ACK 102")
}

func TestFilterCountsEachReason(t *testing.T) {
	for kind, spoil := range map[trace.Kind]func(*script, *packet.Packet){
		trace.DropVersion:   func(_ *script, p *packet.Packet) { p.Version = 1 },
		trace.DropOpcode:    func(_ *script, p *packet.Packet) { p.Opcode = 0x15 },
		trace.DropNoQP:      func(_ *script, p *packet.Packet) { p.DestQP ^= 1 },
		trace.DropTransport: func(_ *script, p *packet.Packet) { p.Opcode = packet.UCWriteOnly },
		trace.DropState:     func(s *script, p *packet.Packet) { p.DestQP = s.NewQP(rxe.QPConfig{}).QPN() },
		trace.DropAddress:   func(s *script, _ *packet.Packet) { s.Envelope.Src = netip.MustParseAddr("192.0.2.10") },
		trace.DropPKey:      func(_ *script, p *packet.Packet) { p.PKey = 0x8001 },
		trace.DropMalformed: func(*script, *packet.Packet) {},
		trace.DropQKey: func(s *script, p *packet.Packet) {
			q := s.NewQP(rxe.QPConfig{Type: rxe.UD})
			_ = q.Activate(1)
			p.Opcode, p.DestQP = packet.UDSendOnly, q.QPN()
		},
	} {
		s := newScript(t)
		p := s.Packet(packet.RCWriteOnly, 100, 4)
		spoil(s, p)
		if roce := p.Append(nil); kind == trace.DropMalformed {
			s.InjectBytes(roce[:packet.BTHLen+8])
		} else {
			s.InjectBytes(roce)
		}
		s.Sent()
		require.EqualValues(t, 1, s.Counters()[kind], kind)
		require.Zero(t, s.Counters()[trace.PacketReceived])
	}
}

func TestZeroICRCNeedsAnExplicitOption(t *testing.T) {
	for mode, want := range map[rxe.ICRCMode][]string{"": nil, rxe.ICRCLoose: nil, rxe.ICRCOff: {"ACK 100"}} {
		s := rxetest.NewScript(t, rxe.RC, rxe.Config{ICRC: mode})
		s.Network.Inject(s.Envelope, s.Packet(packet.RCWriteOnly, 100, 4).Append(nil))
		s.Sent(want...)
		require.EqualValues(t, 1-len(want), s.Counters()[trace.DropICRC])
	}
}

func TestFlushWithTheICRCOfRxeIsAccepted(t *testing.T) {
	s := newScript(t)
	flush := s.Packet(packet.RCFlush, 100, 8)
	flush.FETH.Placement = packet.FlushGlobal
	roce := flush.Append(nil)
	flush.ICRC = crc32.Update(s.Envelope.ICRC(roce), crc32.IEEETable, roce[:len(roce)-packet.ICRCLen])
	s.Network.Inject(s.Envelope, flush.Append(nil))
	s.Sent("READ_RESPONSE Only 100")
}

// FuzzLiveQP feeds a working queue pair packets that get past the filter. Its
// input is a series of records: a length, a choice of fields to make valid, and a packet.
func FuzzLiveQP(f *testing.F) {
	for kind := range uint8(3) {
		for opcode := range packet.UDSendOnlyImm + 1 {
			if p := (packet.Packet{BTH: packet.BTH{Opcode: opcode, PSN: 100}}); opcode.Operation() != packet.OpUnknown {
				p.RETH.Length = 8
				p.SetPayload(make([]byte, 8))
				f.Add(kind, append([]byte{byte(len(p.Append(nil))), 0xff}, p.Append(nil)...))
			}
		}
	}
	f.Fuzz(func(t *testing.T, kind uint8, records []byte) {
		s := rxetest.NewScript(t, rxe.RC+rxe.QPType(kind%3), rxe.Config{}, func(a *rxe.Attr) { a.ResponderDepth = 2 })
		const guard, size = 512, 1024
		arena := make([]byte, guard+size+guard)
		s.MR = rxetest.Must(s.PD.RegMR(arena[guard:guard+size], rxetest.AllAccess))
		s.Receive(0, 0, 600)
		posted := 1
		for _, wr := range []rxe.SendWR{{Op: rxe.OpRead, SGEs: s.SGEs(0, 600)}, {Op: rxe.OpFetchAdd, SGEs: s.SGEs(0, 8)}, {Op: rxe.OpWrite, SGEs: s.SGEs(0, 600)}} {
			wr.ID = uint64(posted)
			if s.QP.PostSend(wr) == nil {
				posted++
			}
		}
		for len(records) >= 2 {
			n, fix := min(int(records[0]), len(records)-2), records[1]
			roce := bytes.Clone(records[2:][:n])
			records = records[2+n:]
			if p := new(packet.Packet); p.Decode(roce) == nil {
				makePlausible(s, p, fix)
				roce = p.Append(nil)
			}
			s.InjectBytes(roce)
			s.Network.Run(time.Duration(fix>>6) * rxetest.ScriptTimeout / 2)
		}
		require.NoError(t, s.QP.Modify(rxe.Attr{State: rxe.StateError}, rxe.AttrState))
		done, ids := make([]rxe.Completion, 8), map[uint64]bool{}
		done = done[:rxetest.Must(s.CQ.Poll(done))]
		for _, c := range done {
			ids[c.ID] = true
		}
		require.True(t, len(done) == posted && len(ids) == posted, "each request must complete exactly once: %v", done)
		require.Equal(t, make([]byte, 2*guard), append(arena[:guard:guard], arena[guard+size:]...))
	})
}

func makePlausible(s *script, p *packet.Packet, fix byte) {
	p.DestQP, p.PKey, p.Version, p.DETH.QKey = s.QP.QPN(), packet.DefaultPKey, 0, 0
	if fix&1 != 0 {
		p.PSN = 96 + p.PSN%16
	}
	if fix&2 != 0 {
		p.RETH.RKey, p.AtomicETH.RKey, p.IETH.RKey = s.MR.Key(), s.MR.Key(), s.MR.Key()
		p.RETH.Addr, p.AtomicETH.Addr = s.MR.Addr()+p.RETH.Addr, s.MR.Addr()+p.AtomicETH.Addr
	}
	if fix&4 != 0 && !p.Opcode.EndsMessage() {
		p.SetPayload(bytes.Repeat([]byte{0xff}, 256))
	}
}
