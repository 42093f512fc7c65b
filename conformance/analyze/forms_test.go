package analyze

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket/pcapgo"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/packet"
)

type frame struct {
	at    time.Duration
	data  []byte // Ethernet
	iface uint32
}

const ethernetLink = 1

// framesOf reads a kernel capture with gopacket's reader, which is not the one under test.
func framesOf(t testing.TB, name string) (frames []frame) {
	r, err := pcapgo.NewReader(bytes.NewReader(kernelCapture(t, name)))
	require.NoError(t, err)
	for {
		data, info, err := r.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return frames
		}
		require.NoError(t, err)
		frames = append(frames, frame{at: time.Duration(info.Timestamp.UnixNano()), data: data})
	}
}

func words(order binary.AppendByteOrder, values ...uint32) (b []byte) {
	for _, v := range values {
		b = order.AppendUint32(b, v)
	}
	return b
}

func pcapOf(link uint32, frames []frame) []byte { return pcapIn(le, time.Nanosecond, link, frames) }

func pcapIn(order binary.AppendByteOrder, tick time.Duration, link uint32, frames []frame) []byte {
	magic := map[time.Duration]uint32{time.Microsecond: 0xa1b2c3d4, time.Nanosecond: 0xa1b23c4d}[tick]
	file := append(order.AppendUint16(order.AppendUint16(words(order, magic), 2), 4), words(order, 0, 0, 1<<18, link)...)
	for _, f := range frames {
		file = append(file, words(order, uint32(f.at/time.Second), uint32(f.at%time.Second/tick), uint32(len(f.data)), uint32(len(f.data)))...)
		file = append(file, f.data...)
	}
	return file
}

func pcapngIn(order binary.AppendByteOrder, resolution byte, ticks func(time.Duration) uint64, frames []frame) []byte {
	block := func(kind uint32, parts ...[]byte) []byte {
		body := slices.Concat(parts...)
		body = append(body, make([]byte, -len(body)&3)...)
		return slices.Concat(words(order, kind, uint32(len(body)+12)), body, words(order, uint32(len(body)+12)))
	}
	halves := func(a, b uint16) []byte { return order.AppendUint16(order.AppendUint16(nil, a), b) }
	iface := block(1, halves(ethernetLink, 0), words(order, 0), halves(9, 1), []byte{resolution, 0, 0, 0}, halves(0, 0))
	file := slices.Concat(block(0x0a0d0d0a, words(order, 0x1a2b3c4d), halves(1, 0), words(order, ^uint32(0), ^uint32(0))),
		iface, block(4, halves(0, 0)), iface)
	for _, f := range frames {
		at := ticks(f.at)
		file = append(file, block(6, words(order, f.iface, uint32(at>>32), uint32(at), uint32(len(f.data)), uint32(len(f.data))), f.data)...)
	}
	return file
}

func nanoseconds(d time.Duration) uint64 { return uint64(d) }

func each(frames []frame, change func(b []byte) []byte) []frame {
	frames = slices.Clone(frames)
	for i := range frames {
		frames[i].data = change(slices.Clone(frames[i].data))
	}
	return frames
}

// twice follows each frame with a copy from a second interface.
func twice(frames, copies []frame) (both []frame) {
	for i, f := range frames {
		both = append(both, f, frame{f.at, copies[i].data, 1})
	}
	return both
}

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func tagged(tags string) func([]byte) []byte {
	return func(b []byte) []byte { return slices.Insert(b, 12, unhex(tags)...) }
}

func tunnel(protocol byte, header string) func([]byte) []byte {
	return func(b []byte) []byte {
		outer := unhex("020000000001 020000000002 0800 45000000 00004000 40000000 0a000001 0a000002" + header)
		be.PutUint16(outer[16:], uint16(len(outer)-14+len(b)))
		outer[23] = protocol
		if protocol == 17 {
			be.PutUint16(outer[38:], uint16(len(outer)-34+len(b)))
		}
		return append(outer, b...)
	}
}

func cooked(b []byte) []byte {
	return slices.Concat(unhex("0000 0001 0006"), b[6:12], []byte{0, 0}, b[12:])
}

func cooked2(index byte) func([]byte) []byte {
	return func(b []byte) []byte {
		return slices.Concat(b[12:14], []byte{0, 0, 0, 0, 0, index}, unhex("0001 00 06"), b[6:12], []byte{0, 0}, b[14:])
	}
}

func erfRecords(frames []frame, kind byte, extensions string) []frame {
	frames = slices.Clone(frames)
	for i, f := range frames {
		body := slices.Concat(unhex(extensions), []byte{0, 0}, f.data, make([]byte, -(2+len(f.data))&7))
		header := append(words(le, uint32(uint64(f.at%time.Second)<<32/1e9), uint32(f.at/time.Second)), kind, 4)
		frames[i].data = slices.Concat(header, words(be, uint32(16+len(body))<<16), be.AppendUint16(nil, uint16(len(f.data))), body)
	}
	return frames
}

func erfOf(frames []frame, kind byte, extensions string) (file []byte) {
	for _, f := range erfRecords(frames, kind, extensions) {
		file = append(file, f.data...)
	}
	return file
}

func gzipped(file []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(file)
	_ = w.Close()
	return out.Bytes()
}

func losslessForms(frames []frame) map[string][]byte {
	ethernet := func(change func([]byte) []byte) []byte { return pcapOf(ethernetLink, each(frames, change)) }
	withFCS := func(b []byte) []byte { return le.AppendUint32(b, crc32.ChecksumIEEE(b)) }
	return map[string][]byte{
		"big-endian pcap":   pcapIn(be, time.Microsecond, ethernetLink, frames),
		"pcapng":            pcapngIn(le, 6, func(d time.Duration) uint64 { return uint64(d / time.Microsecond) }, frames),
		"big-endian pcapng": pcapngIn(be, 9, nanoseconds, frames),
		"binary resolution": pcapngIn(le, 0x80|32, func(d time.Duration) uint64 {
			return uint64(d/time.Second)<<32 + (uint64(d%time.Second)<<32+1e9-1)/1e9
		}, frames),
		"two sections":   append(pcapngIn(le, 9, nanoseconds, frames[:1]), pcapngIn(be, 9, nanoseconds, frames[1:])...),
		"gzip":           gzipped(pcapOf(ethernetLink, frames)),
		"gzipped pcapng": gzipped(pcapngIn(le, 9, nanoseconds, frames)),
		"VLAN":           ethernet(tagged("8100 6064")),
		"QinQ":           ethernet(tagged("88a8 0001 8100 6064")),
		"cooked":         pcapOf(113, each(frames, cooked)),
		"cooked 2":       pcapOf(276, each(frames, cooked2(2))),
		"raw IP":         pcapOf(101, each(frames, func(b []byte) []byte { return b[14:] })),
		"VXLAN":          ethernet(tunnel(17, "c000 12b5 0000 0000 08000000 00002a00")),
		"Geneve":         ethernet(tunnel(17, "c000 17c1 0000 0000 0000 6558 00002a00")),
		"Geneve options": ethernet(tunnel(17, "c000 17c1 0000 0000 0240 6558 00002a00 0102 80 01 00010002")),
		"ERF":            erfOf(frames, 2, ""),
		"ERF extensions": erfOf(frames, 0x80|20, "9100000000000000 1100000000000000"),
		"ERF in pcap":    pcapOf(197, erfRecords(frames, 2, "")),
		"ERSPAN I":       ethernet(tunnel(47, "0000 88be")),
		"ERSPAN II":      ethernet(tunnel(47, "1000 88be 00000001 10000001 00000000")),
		"ERSPAN III":     ethernet(tunnel(47, "1000 22eb 00000001 20000001 00000000 00000000")),
		"ERSPAN III+":    ethernet(tunnel(47, "1000 22eb 00000001 20000001 00000000 00000001 0c000000 00000000")),
		"FCS":            ethernet(withFCS),
		"declared FCS":   pcapOf(ethernetLink|0x24000000, each(frames, withFCS)),
	}
}

func TestLosslessFormsGiveTheSameReport(t *testing.T) {
	for name := range kernelCaptures {
		want := analyse(t, kernelCapture(t, name))
		for form, file := range losslessForms(framesOf(t, name)) {
			require.Equal(t, want, analyse(t, file), "%s as %s", name, form)
		}
	}
}

// Wireshark must find the same packets in each form, or the form is only our idea of it.
func TestWiresharkReadsTheForms(t *testing.T) {
	if _, err := exec.LookPath("tshark"); err != nil {
		t.Skip("tshark is not installed")
	}
	frames := framesOf(t, "rping")
	var want strings.Builder
	analyse(t, kernelCapture(t, "rping"), Options{OnPacket: func(p Packet) { fmt.Fprintln(&want, be.Uint32(p.Bytes[8:])&uint32(packet.MaxPSN)) }})
	for _, form := range []string{"Geneve options", "ERF extensions", "ERF in pcap"} {
		name := filepath.Join(t.TempDir(), "capture")
		require.NoError(t, os.WriteFile(name, losslessForms(frames)[form], 0o600))
		got, err := exec.CommandContext(t.Context(), "tshark", "-r", name, "-Y", "infiniband", "-T", "fields", "-e", "infiniband.bth.psn").Output()
		require.NoError(t, err, form)
		require.Equal(t, want.String(), string(got), form)
	}
}

func TestERFMetadataIsAFrameWithNoTime(t *testing.T) {
	metadata, padding := unhex("0000000000000000 1b04 0018 0000 0008 0000000000000000"), unhex("0000000000000000 3004 0010 0000 0000")
	want := analyse(t, kernelCapture(t, "rping"))
	r := analyse(t, slices.Concat(metadata, padding, erfOf(framesOf(t, "rping"), 2, "")))
	require.Equal(t, want.Frames+1, r.Frames)
	require.Equal(t, want.Duration, r.Duration)
	require.Empty(t, r.Findings)
}

// essence is a report without what depends on frame numbers and times.
func essence(r *Report) string {
	text := fmt.Sprint(r.Packets, r.ICRCBad, r.ICRCUnchecked, r.SequenceNAKs, r.Retransmits, r.Violations, len(r.CMEvents), len(bySeverity(r, Warning)))
	for _, c := range r.Connections {
		for _, end := range c.Ends {
			text += fmt.Sprintln(end.Addr, end.QPN, end.Packets, end.Operations, end.Bytes, end.MTU, end.Missing)
		}
	}
	return text
}

func TestFrameSeenTwiceCountsOnce(t *testing.T) {
	for name, want := range kernelCaptures {
		frames := framesOf(t, name)
		for form, file := range map[string][]byte{
			"pcapng":   pcapngIn(le, 9, nanoseconds, twice(frames, frames)),
			"cooked":   pcapOf(113, twice(each(frames, cooked), each(frames, cooked))),
			"cooked 2": pcapOf(276, twice(each(frames, cooked2(2)), each(frames, cooked2(3)))),
			"VLAN":     pcapOf(ethernetLink, twice(frames, each(frames, tagged("8100 6064")))),
		} {
			r := analyse(t, file)
			require.Equal(t, essence(analyse(t, kernelCapture(t, name))), essence(r), "%s as %s", name, form)
			require.Equal(t, want.packets, r.Copies)
		}
	}
}

// joined merges runs of packets into one datagram each, as GSO and GRO show them.
func joined(frames []frame) (out []frame) {
	var first packet.Envelope
	var run []byte
	size := 0
	for _, f := range frames {
		e, roce, err := packet.ParseEnvelope(f.data[14:])
		next := first
		if size > 0 && e.Dst.Is4() {
			next.ID += uint16(len(run) / size)
		}
		if err != nil || e != next || len(roce) > size || len(run)%size != 0 {
			first, run, size = e, slices.Clone(roce), len(roce)
			out = append(out, f)
			continue
		}
		run = append(run, roce...)
		out[len(out)-1].data = append(first.AppendHeaders(slices.Clone(f.data[:14]), len(run)), run...)
	}
	return out
}

func TestGSOSendIsSplit(t *testing.T) {
	merged := 0
	for name := range kernelCaptures {
		frames := framesOf(t, name)
		gso := joined(frames)
		merged += len(frames) - len(gso)
		require.Equal(t, essence(analyse(t, kernelCapture(t, name))), essence(analyse(t, pcapOf(ethernetLink, gso))), name)
	}
	require.Greater(t, merged, 100)
}

func TestHexDumpGivesTheSameReport(t *testing.T) {
	for name := range kernelCaptures {
		var canonical, stream strings.Builder
		for _, f := range framesOf(t, name) {
			canonical.WriteString(hex.Dump(f.data))
			fmt.Fprintf(&stream, "%x\n", f.data)
		}
		for _, dump := range []string{canonical.String(), stream.String()} {
			require.Equal(t, essence(analyse(t, kernelCapture(t, name))), essence(analyse(t, []byte(dump))), name)
		}
	}
}

func partialForms(frames []frame) map[string][]frame {
	forms := map[string][]frame{}
	for _, snaplen := range []int{42, 50, 54, 56, 64, 68, 74, 96, 128, 200} {
		cut := func(b []byte) []byte { return b[:min(len(b), snaplen)] }
		forms[fmt.Sprint("snaplen ", snaplen)] = each(frames, cut)
		forms[fmt.Sprint("GSO and snaplen ", snaplen)] = each(joined(frames), cut)
	}
	for _, sender := range [][]byte{frames[0].data[:6], frames[0].data[6:12]} {
		forms[fmt.Sprintf("only from %x", sender)] = slices.DeleteFunc(slices.Clone(frames), func(f frame) bool { return !bytes.Equal(f.data[6:12], sender) })
	}
	for i := range frames {
		forms[fmt.Sprint("start at ", i)] = frames[i:]
		forms[fmt.Sprint("end at ", i)] = frames[:i]
		forms[fmt.Sprint("without ", i)] = slices.Delete(slices.Clone(frames), i, i+1)
		forms[fmt.Sprint("without five from ", i)] = slices.Delete(slices.Clone(frames), i, min(len(frames), i+5))
	}
	return forms
}

func TestPartialFormsBlameNobody(t *testing.T) {
	skipIfShort(t)
	for name := range kernelCaptures {
		whole := analyse(t, kernelCapture(t, name))
		forms := partialForms(framesOf(t, name))
		for _, form := range slices.Sorted(maps.Keys(forms)) {
			r := analyse(t, pcapOf(ethernetLink, forms[form]))
			require.Empty(t, bySeverity(r, Violation), "%s, %s", name, form)
			warnings := slices.DeleteFunc(bySeverity(r, Warning), func(w string) bool {
				return strings.Contains(form, "snaplen") && strings.Contains(w, "the snaplen is too short")
			})
			require.Subset(t, bySeverity(whole, Warning), warnings, "%s, %s", name, form)
			require.LessOrEqual(t, r.Retransmits, whole.Retransmits, "%s, %s", name, form)
			if strings.Contains(form, "snaplen") && name != "write-loss" {
				require.Empty(t, bySeverity(r, Info), "%s, %s", name, form)
			}
		}
	}
}

func TestShortSnaplenLeavesICRCsUnchecked(t *testing.T) {
	r := analyse(t, pcapOf(ethernetLink, partialForms(framesOf(t, "write-loss"))["snaplen 96"]))
	require.Equal(t, []int{131, 106, 0, 5, 31}, []int{r.Packets, r.ICRCUnchecked, r.ICRCBad, r.SequenceNAKs, r.Retransmits})
	require.EqualValues(t, 80000, r.Connections[0].Ends[0].Bytes)
}

func TestMissedPacketIsPutDownToTheCapture(t *testing.T) {
	r := analyse(t, pcapOf(ethernetLink, partialForms(framesOf(t, "write-bw"))["without 20"]))
	require.Len(t, r.Findings, 1)
	require.Contains(t, r.Findings[0].Message, "the capture missed it and the devices did not")
	require.Equal(t, 1, r.Connections[0].Ends[0].Missing)
}

func TestCutFileGivesResultsSoFar(t *testing.T) {
	frames := framesOf(t, "rping")
	for _, file := range [][]byte{pcapOf(ethernetLink, frames), pcapngIn(le, 9, nanoseconds, frames), erfOf(frames, 2, "")} {
		r := analyse(t, file[:len(file)-3])
		require.Equal(t, 40, r.Packets)
		require.Equal(t, []Finding{{Severity: Warning, Frame: 41, Connection: -1, Time: r.Duration, Message: "the capture is cut short; these results cover the 40 frames before that"}}, r.Findings)

		zipped := gzipped(file)
		r = analyse(t, zipped[:len(zipped)*3/4])
		require.Greater(t, r.Packets, 10)
		require.Contains(t, bySeverity(r, Warning)[0], "cut short")
	}
}

func TestOtherInputIsNamed(t *testing.T) {
	one := func(link uint32, data string) []byte { return pcapOf(link, []frame{{data: unhex(data)}}) }
	huge := one(ethernetLink, "00")
	le.PutUint32(huge[32:], 1<<31)
	for want, file := range map[string][]byte{
		"empty":                       nil,
		"no hex dump":                 []byte("Dear diary,\nnothing to add.\n"),
		"binary data":                 {1, 0, 2, 3, 4, 5, 6, 7, 8},
		"zstd":                        unhex("28b52ffd 00000000"),
		"RoCEv1":                      one(ethernetLink, "020000000001 020000000002 8915 60000000"),
		"native InfiniBand":           one(247, "0002 0001"),
		"of native InfiniBand":        one(197, "0000000000000000 1504 0020 0000 0010"),
		"link type 105":               one(105, "00"),
		"and the limit is 262144":     huge,
		"ICRC covers the IP and UDP ": []byte("04 40 ff ff 00 00 00 11 80 00 00 01 aa bb cc dd"),
	} {
		_, err := Read(bytes.NewReader(file), Options{})
		require.ErrorContains(t, err, want)
	}
}
