package tester

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/packet"
)

// A packet that the device sent may never reach the case: the link or the host
// dropped it, or it came from another address or to another port. That can explain a failure.

// noteDropped records why a packet was dropped, for the first few reasons in a case.
func (t *T) noteDropped(what string) {
	const most = 4
	if len(t.dropReasons) < most && !slices.Contains(t.dropReasons, what) {
		t.dropReasons = append(t.dropReasons, what)
		t.record(entry{fromDevice: true, at: t.Now(), event: "a packet is dropped"})
	}
}

// noteDrops asks the link for the frames that it has dropped since it was last asked.
func (t *T) noteDrops() {
	w := t.Tester.wire
	if w.stream == nil {
		return
	}
	if count, why := w.stream.Dropped(); count > w.dropped {
		w.dropped = count
		t.noteDropped(fmt.Sprint("the link dropped a frame of the device's, because ", why))
	}
}

// explain adds those reasons to an ending that they may have caused.
func (t *T) explain(end Ending) Ending {
	if end.Outcome != Fail && end.Err == nil || t.Context.Err() != nil {
		return end
	}
	if sockets := t.Tester.wire.link.Info().Sockets; sockets != nil && slices.Contains(sockets.TakeMisdirected(), t.Route.Dst) {
		t.noteDropped(fmt.Sprint("the device answers to the tester's UDP source port, and not to port ", packet.Port))
	}
	if len(t.dropReasons) == 0 {
		return end
	}
	dropReasons := strings.Join(t.dropReasons, "; ")
	if end.Err != nil {
		end.Err = fmt.Errorf("%w\nhint: %s", end.Err, dropReasons)
	} else {
		end.Actual += "; " + dropReasons
	}
	return end
}

// InjectIP sends a packet whose IP and UDP headers edit has changed. edit gets the whole IP packet and the place
// of its UDP header. The checksum and the ICRC are then made right, and damage, if not nil, has the last word.
// Only a stream link can send that, so on another the case ends as [Unchecked].
func (q *QP) InjectIP(p *packet.Packet, edit func(ip []byte, udpAt int) []byte, damage func(ip []byte)) {
	t, w := q.T, q.T.Tester.wire
	if w.stream == nil || w.stream.Spec().Bare {
		panic(Ending{Outcome: Unchecked, reason: "only --link stream:PATH, without bth, can send a malformed IP packet"})
	}
	roce := p.Append(nil)
	ip := t.Route.AppendHeaders(nil, len(roce))
	const udpLen = 8
	udpAt := len(ip) - udpLen
	ip = edit(append(ip, roce...), udpAt)
	seal(ip, len(ip)-len(roce)-udpLen, t.Route.Dst.Is4())
	if damage != nil {
		damage(ip)
	}
	t.prompt = prompt{at: t.Now()}
	t.record(entry{at: t.Now(), event: fmt.Sprintf("sends %v, PSN %d, in the IP and UDP headers %x", p.Opcode, p.PSN, ip[:len(ip)-len(roce)])})
	w.stream.SendIP(t.Route.Dst, ip)
}

// seal computes the ICRC and the IPv4 checksum over headers that an Envelope cannot describe.
func seal(ip []byte, udpAt int, is4 bool) {
	const ttlAt, checksumAt, hopLimitAt = 8, 10, 7
	masked := slices.Clone(ip[:len(ip)-packet.ICRCLen])
	ones := []int{1, udpAt + 6, udpAt + 7, udpAt + 8 + packet.ICRCMaskedByte}
	if is4 {
		ones = append(ones, ttlAt, checksumAt, checksumAt+1)
		clear(ip[checksumAt:][:2])
		var sum uint32
		for i := 0; i < udpAt; i += 2 {
			sum += uint32(binary.BigEndian.Uint16(ip[i:]))
		}
		binary.BigEndian.PutUint16(ip[checksumAt:], ^uint16((sum-1)%0xffff+1))
	} else {
		ones = append(ones, 2, 3, hopLimitAt)
		masked[0] |= 0x0f
	}
	for _, at := range ones {
		masked[at] = 0xff
	}
	binary.LittleEndian.PutUint32(ip[len(masked):], crc32.ChecksumIEEE(append(bytes.Repeat([]byte{0xff}, 8), masked...)))
}

// ExpectWellFormed expects that the IP and UDP headers of the packets that have come were right.
// The link or the host drops most that are not, and a right ICRC vouches for the lengths and the options that a socket hides.
func (t *T) ExpectWellFormed(frames []*Frame) {
	w := t.Tester.wire
	switch {
	case w.stream != nil && w.stream.Spec().Bare:
		t.CannotSee("the IP header", "that needs the stream link without bth")
	case w.stream == nil && slices.ContainsFunc(frames, func(f *Frame) bool { return f.BadICRC }):
		t.CannotSee("the IP header", "with a wrong ICRC, only --link stream:PATH shows it")
	}
}
