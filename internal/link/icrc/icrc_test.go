package icrc

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gorxe/gorxe/packet"
)

var (
	v4 = packet.Envelope{Src: netip.MustParseAddr("192.0.2.1"), Dst: netip.MustParseAddr("192.0.2.2")}
	v6 = packet.Envelope{Src: netip.MustParseAddr("2001:db8::1"), Dst: netip.MustParseAddr("2001:db8::2")}
)

func TestAgreesWithThePlainICRCAndRecoversTheID(t *testing.T) {
	var s Summer
	rapid.Check(t, func(t *rapid.T) {
		sent := rapid.SampledFrom([]packet.Envelope{v4, v6}).Draw(t, "family")
		sent.SrcPort = rapid.Uint16().Draw(t, "port")
		seen := sent
		if sent.Dst.Is4() {
			sent.ID, sent.MayFragment = rapid.Uint16().Draw(t, "id"), rapid.Bool().Draw(t, "no DF")
			seen.ID = rapid.Uint16().Draw(t, "guess")
		}
		roce := bytes.Repeat([]byte{rapid.Byte().Draw(t, "fill")}, rapid.IntRange(16, MaxLen).Draw(t, "length"))
		s.Seal(&sent, sent.ID, roce)
		require.True(t, sent.Verify(roce))

		require.True(t, s.Recover(&seen, roce))
		require.Equal(t, sent, seen)
	})
}

func TestNoSingleBitErrorPassesForAnotherID(t *testing.T) {
	var s Summer
	// Only a bit's distance from the ID matters, except in the ICRC, so the
	// longest packet covers the body and every length covers the ICRC.
	for length := packet.BTHLen + packet.ICRCLen; length <= packet.MaxLen; length += 4 {
		roce := make([]byte, length)
		s.Seal(&v4, 0x1234, roce)
		first := (length - packet.ICRCLen) * 8
		if length == packet.MaxLen {
			first = 0
		}
		for bit := first; bit < length*8; bit++ {
			roce[bit/8] ^= 1 << (bit % 8)
			e := v4
			if passes := s.Recover(&e, roce) && !e.MayFragment; passes != (bit/8 == packet.ICRCMaskedByte) {
				t.Errorf("length %d, bit %d", length, bit)
			}
			roce[bit/8] ^= 1 << (bit % 8)
		}
	}
}
