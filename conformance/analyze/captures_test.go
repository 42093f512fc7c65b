package analyze

import (
	"bytes"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/packet"
)

var kernelCaptures = map[string]struct{ packets, connections int }{
	"atomic-bw": {10, 1}, "cm-reject": {2, 0}, "rc-pingpong": {40, 1}, "rc-pingpong-ipv6": {24, 1}, "read-bw": {20, 1}, "rping": {41, 1},
	"uc-pingpong": {32, 1}, "ud-pingpong": {8, 1}, "udaddy": {6, 1}, "write-bw": {20, 1}, "write-loss": {131, 1},
}

func kernelCapture(t testing.TB, name string) []byte {
	file, err := os.ReadFile(filepath.Join("../../testdata/kernel-rxe", name+".pcap"))
	require.NoError(t, err)
	return file
}

func analyse(t testing.TB, file []byte, options ...Options) *Report {
	t.Helper()
	r, err := Read(bytes.NewReader(file), append(options, Options{})[0])
	require.NoError(t, err)
	return r
}

func bySeverity(r *Report, severity Severity) (messages []string) {
	for _, f := range r.Findings {
		if f.Severity == severity {
			messages = append(messages, f.Message)
		}
	}
	return messages
}

func TestKernelCapturesAreClean(t *testing.T) {
	for name, want := range kernelCaptures {
		r := analyse(t, kernelCapture(t, name))
		require.Equal(t, want.packets, r.Packets, name)
		require.Len(t, r.Connections, want.connections, name)
		require.Zero(t, r.ICRCBad+r.ICRCUnchecked+r.Violations, name)
		if name != "write-loss" && name != "cm-reject" {
			require.Empty(t, r.Findings, name)
		}
	}
}

func TestEachRetransmissionIsExplained(t *testing.T) {
	notes := map[int]string{}
	r := analyse(t, kernelCapture(t, "write-loss"), Options{OnPacket: func(p Packet) { notes[p.Frame] = p.Note }})
	require.Equal(t, 5, r.SequenceNAKs)
	require.Equal(t, 31, r.Retransmits)
	writer := r.Connections[0].Ends[0]
	require.Equal(t, map[Cause]int{CauseSequenceNAK: 22, CauseTimeout: 9}, writer.Causes)
	require.Equal(t, map[string]int{"WRITE": 20}, writer.Operations)
	require.EqualValues(t, 20*4000, writer.Bytes)
	require.InDelta(t, 0.134, writer.TimeoutWait.Seconds(), 0.001)
	require.Contains(t, notes[90], "sequence NAK in frame 89")
	require.Contains(t, notes[91], "go-back-N")
	require.Contains(t, notes[148], "timeout expired after 66ms")
	require.Empty(t, notes[125], "a new packet that crossed the NAK")
}

func TestRejectIsInWords(t *testing.T) {
	r := analyse(t, kernelCapture(t, "cm-reject"))
	require.Len(t, r.CMEvents, 2)
	require.Contains(t, bySeverity(r, Warning)[0], "reason 8: nobody is listening")
}

func TestFilters(t *testing.T) {
	file := pcapOf(ethernetLink, append(framesOf(t, "rping"), framesOf(t, "write-bw")...))
	for _, qp := range []packet.QPN{0x18, 0x24} { // the requester's appears only in the ACKs
		shown := 0
		r := analyse(t, file, Options{QPNs: []packet.QPN{qp}, OnPacket: func(Packet) { shown++ }})
		require.Equal(t, []int{20, 20, 1, 0}, []int{r.Packets, shown, len(r.Connections), len(r.CMEvents)})
	}
	r := analyse(t, file, Options{QPNs: []packet.QPN{0x15}})
	require.Equal(t, []int{41, 5}, []int{r.Packets, len(r.CMEvents)})
	require.Equal(t, 61, analyse(t, file, Options{Addrs: []netip.Addr{netip.MustParseAddr("192.0.2.2")}}).Packets)
	require.Zero(t, analyse(t, file, Options{Addrs: []netip.Addr{netip.MustParseAddr("192.0.2.9")}}).Packets)
}

func FuzzRead(f *testing.F) {
	for _, name := range []string{"cm-reject", "udaddy", "rping", "atomic-bw", "rc-pingpong-ipv6"} {
		f.Add(kernelCapture(f, name))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		shown := 0
		if r, err := Read(bytes.NewReader(file), Options{OnPacket: func(Packet) { shown++ }}); err == nil {
			require.Equal(t, r.Packets, shown)
		}
	})
}

// FuzzConversation gets past the ICRC, which random bytes never do.
func FuzzConversation(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x40\x00\x02\x02\x01\x01\x11\x01\x60\x00\x01\x01\x40\x01\x11\x02\x1f"))
	f.Fuzz(func(t *testing.T, program []byte) {
		s := newScript(t)
		for ; len(program) >= 4; program = program[4:] {
			p := request(packet.Opcode(program[1]), packet.PSN(0).Add(int(int8(program[2]))), 4*int(program[3]))
			p.AETH.Syndrome, p.RETH.Length = packet.Syndrome(program[3]), uint32(program[3])<<(program[0]>>3)
			s.wait(s.tick<<(program[0]>>4)).put(int(program[0]&1), p)
		}
		r := s.report()
		require.Equal(t, len(s.frames), r.Packets+r.Copies)
		require.LessOrEqual(t, r.Retransmits, r.Packets)
	})
}

func BenchmarkRead(b *testing.B) {
	s := newScript(b)
	for psn := range packet.PSN(10000) {
		s.a(request(packet.RCSendOnly, psn, 1024)).b(ack(psn, packet.Ack))
	}
	file := pcapOf(ethernetLink, s.frames)
	b.SetBytes(int64(len(file)))
	for b.Loop() {
		_, _ = Read(bytes.NewReader(file), Options{})
	}
}
