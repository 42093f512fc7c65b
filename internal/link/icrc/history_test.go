package icrc

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/packet"
)

// A receiver checks packets as a device on a UDP socket does, with --icrc loose.
type receiver struct {
	summer  Summer
	history History
	marked  bool
}

var route = packet.Envelope{Src: netip.MustParseAddr("192.0.2.1"), Dst: netip.MustParseAddr("192.0.2.2"), SrcPort: 0xc000}

func (r *receiver) seal(id uint16, length int) []byte {
	roce := make([]byte, length)
	r.summer.Seal(&route, id, roce)
	return roce
}

func (r *receiver) admits(roce []byte) bool {
	e := route
	return r.summer.Recover(&e, roce) && r.history.Admit(&e, len(roce), r.marked)
}

func (r *receiver) hear(t *testing.T, ids ...uint16) {
	for _, id := range ids {
		require.True(t, r.admits(r.seal(id, packet.MaxLen)), "ID %d", id)
	}
}

// passing counts the changes of one byte that get a packet with that ID admitted, each as the next to arrive.
func (r *receiver) passing(id uint16) (passed int) {
	roce, before := r.seal(id, packet.MaxLen), r.history
	for offset := range roce {
		for change := 1; change < 256 && offset != packet.ICRCMaskedByte; change++ {
			roce[offset] ^= byte(change)
			if r.admits(roce) {
				passed++
			}
			roce[offset] ^= byte(change)
			r.history = before
		}
	}
	return passed
}

func TestNoChangeOfOneBytePasses(t *testing.T) {
	if testing.Short() {
		t.Skip("it checks millions of packets, in one goroutine")
	}
	for name, c := range map[string]struct {
		marked  bool
		earlier []uint16
		id      uint16
	}{
		"gorxe's first packet":       {marked: true},
		"a segment of gorxe's first": {marked: true, id: 63},
		"a constant ID":              {earlier: []uint16{0x1234, 0x1234}, id: 0x1234},
		"a counting ID":              {earlier: []uint16{0xfffe, 0xffff}, id: 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := receiver{marked: c.marked}
			r.hear(t, c.earlier...)
			require.Zero(t, r.passing(c.id))
			r.hear(t, c.id)
		})
	}
	require.Len(t, aliases(), new(receiver).passing(0x4321), "a stranger's first packet shows what the others are spared")
}

func TestRepeatedDamageNeverWearsTheHistoryDown(t *testing.T) {
	for name, step := range map[string]uint16{"constant": 0, "counting": 1} {
		r := new(receiver)
		r.hear(t, 500, 500+step)
		for i := range uint16(100) {
			roce := r.seal(500+(i+2)*step, 1056)
			roce[93] ^= 0x11
			require.False(t, r.admits(roce), name)
		}
		r.hear(t, 500+102*step)
	}
}

func TestCountingSenderMayJump(t *testing.T) {
	random, r, refused := rand.New(rand.NewPCG(1, 1)), new(receiver), 0
	const jumps = 20_000
	for range jumps {
		id := uint16(random.Uint32())
		for i := range uint16(3) {
			e := packet.Envelope{ID: id + i}
			if !r.history.Admit(&e, 1056, false) {
				refused++
			}
		}
	}
	require.Less(t, refused, jumps/1000)
	for id := range 1 << 17 {
		require.True(t, r.history.Admit(&packet.Envelope{ID: uint16(id)}, packet.MaxLen, false) || id == 0)
	}
}

func TestAnotherSenderAtTheAddressLosesOnePacket(t *testing.T) {
	for _, marked := range []bool{false, true} {
		r := receiver{marked: marked}
		r.hear(t, 0, 0, 0, 0, 1, 2, 3, 0)
		require.False(t, r.admits(r.seal(7000, 64)))
		r.hear(t, 7001, 7002, 9000, 20000)
	}
}
