package tester

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/gorxe/gorxe/packet"
)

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
