package rxe_test

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"net"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

// analyseCapture closes the device, and reads what it captured.
func analyseCapture(t *testing.T, h *rxetest.Host, file *bytes.Buffer) (report *analyze.Report, envelopes []packet.Envelope) {
	require.NoError(t, h.Close())
	report, err := analyze.Read(file, analyze.Options{OnPacket: func(p analyze.Packet) { envelopes = append(envelopes, p.Envelope) }})
	require.NoError(t, err)
	return report, envelopes
}

func TestCaptureHoldsAPacketToTheDeviceItselfOnce(t *testing.T) {
	for name, faults := range map[string]fault.Spec{
		"no loss":  {},
		"one lost": {Aimed: []fault.Aim{{Action: fault.Drop, Op: packet.OpWrite, Nth: 2}}},
	} {
		t.Run(name, func(t *testing.T) {
			var file bytes.Buffer
			network := rxetest.Must(sim.New(sim.Config{}))
			h := rxetest.NewHost(t, rxetest.Must(network.Open(rxe.Config{Capture: &file, Faults: faults})), 32<<10)
			rxetest.Connect(t, h.QP, h.NewQP(rxe.QPConfig{}))
			h.Do(rxe.SendWR{Op: rxe.OpWrite, SGEs: h.SGEs(0, 16<<10), Remote: h.MR.Remote(16 << 10)})

			report, _ := analyseCapture(t, h, &file)
			require.EqualValues(t, h.Counters()[trace.PacketSent], report.Packets)
			require.EqualValues(t, h.Counters()[trace.Retransmitted], report.Retransmits)
			require.Equal(t, faults.IsZero(), report.Retransmits == 0)
		})
	}
}

func TestMulticastPacketIsCapturedAndCountedOnce(t *testing.T) {
	for name, c := range map[string]struct {
		qkeys    []rxe.QKey
		fromSelf bool
		outcome  trace.Kind
		takers   int
	}{
		"all take it":       {[]rxe.QKey{7, 7, 7}, false, trace.PacketReceived, 3},
		"the first refuses": {[]rxe.QKey{8, 7, 7}, false, trace.PacketReceived, 2},
		"all refuse":        {[]rxe.QKey{8, 8, 8}, false, trace.DropQKey, 0},
		"a member sent it":  {[]rxe.QKey{7, 7, 7}, true, trace.PacketReceived, 3},
	} {
		t.Run(name, func(t *testing.T) {
			var file bytes.Buffer
			network, from, _ := rxetest.Simulated(t, sim.Config{}, 8)
			h := rxetest.NewHost(t, rxetest.Must(network.Open(rxe.Config{Capture: &file})), 256)
			group := netip.MustParseAddr("239.1.2.3")
			for i, qkey := range c.qkeys {
				h.QP = h.NewQP(rxe.QPConfig{Type: rxe.UD})
				require.NoError(t, h.QP.Activate(qkey))
				require.NoError(t, h.QP.AttachMulticast(group))
				h.Receive(1, 64*i, 64)
			}
			if c.fromSelf {
				from = h
			}
			from.QP = from.NewQP(rxe.QPConfig{Type: rxe.UD})
			require.NoError(t, from.QP.Activate(7))
			to := rxe.Datagram{AH: rxetest.Must(from.PD.CreateAH(rxe.Path{Dest: group})), QPN: rxe.MulticastQPN, QKey: 7}
			from.Do(rxe.SendWR{Op: rxe.OpSend, Inline: []byte("all"), To: to})
			network.Run(time.Millisecond)

			require.Equal(t, c.takers, bytes.Count(h.MR.Bytes(), []byte("all")))
			report, _ := analyseCapture(t, h, &file)
			require.EqualValues(t, 1, report.Packets)
			counters := h.Counters()
			require.EqualValues(t, 1, counters[c.outcome])
			require.EqualValues(t, 1, counters[trace.PacketReceived]+counters[trace.DropQKey])
		})
	}
}

// A socket hides the IPv4 ID and flags, so the device knows only those that the ICRC
// was computed for. The packets come from another port of the device's own address,
// and must not be taken for its own.
func TestCaptureOfARejectedPacketPointsToTheCause(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("a live device needs Linux")
	}
	write := (&packet.Packet{BTH: packet.BTH{Opcode: packet.RCWriteOnly, DestQP: 5, PKey: packet.DefaultPKey}}).Append(nil)
	for name, c := range map[string]struct {
		roce           []byte
		clearDF, wrong bool
		outcome        trace.Kind
		finding        string
	}{
		"DF clear":   {write, true, false, trace.DropICRC, "without the IPv4 DF flag"},
		"too short":  {write[:20], false, false, trace.DropMalformed, "too short"},
		"wrong ICRC": {write, false, true, trace.DropICRC, "a guess"},
	} {
		t.Run(name, func(t *testing.T) {
			var file bytes.Buffer
			h := rxetest.Live(t, rxe.Config{Capture: &file}, 8)
			conn := rxetest.Must(net.ListenUDP("udp4", &net.UDPAddr{IP: h.Addr().AsSlice()}))
			defer conn.Close()
			e := packet.Envelope{Src: h.Addr(), Dst: h.Addr(), SrcPort: uint16(conn.LocalAddr().(*net.UDPAddr).Port), ID: 0x1234, MayFragment: c.clearDF}
			roce := bytes.Clone(c.roce)
			e.Seal(roce)
			if c.wrong {
				binary.LittleEndian.PutUint32(roce[len(roce)-packet.ICRCLen:], bits.ReverseBytes32(e.ICRC(roce))^1)
			}
			rxetest.Must(conn.WriteToUDPAddrPort(roce, netip.AddrPortFrom(h.Addr(), packet.Port)))
			require.Eventually(t, func() bool { return h.Counters()[c.outcome] == 1 }, time.Minute, time.Millisecond)

			report, envelopes := analyseCapture(t, h, &file)
			var findings string
			for _, f := range report.Findings {
				findings += f.Message
			}
			require.Contains(t, findings, c.finding)
			if !c.wrong {
				require.Zero(t, report.ICRCBad)
				require.Equal(t, e.ID, envelopes[0].ID)
				require.Equal(t, e.MayFragment, envelopes[0].MayFragment)
			}
		})
	}
}
