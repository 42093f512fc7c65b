package vectors

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/big"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func config(src, dst string) Config {
	return Config{
		Src: netip.MustParseAddr(src), Dst: netip.MustParseAddr(dst), SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: net.HardwareAddr{2, 0, 0, 0, 0, 2},
		QPN: 0x22, PSN: 0xabcdef, PKey: 0xffff, RKey: 0x100, VA: 0xfedcba9876543210, MTU: 256,
	}
}

func TestVectorsHoldTogether(t *testing.T) {
	masked := map[string]bool{
		"IPv4 DSCP": true, "IPv4 ECN": true, "IPv4 TTL": true, "IPv4 Checksum": true, "UDP Checksum": true,
		"IPv6 DSCP": true, "IPv6 ECN": true, "IPv6 Flow label": true, "IPv6 Hop limit": true, "BTH F": true, "BTH B": true,
	}
	for _, c := range []Config{config("192.0.2.1", "192.0.2.2"), config("2001:db8::1", "2001:db8::2")} {
		byName := map[string]Vector{}
		for _, v := range All(c) {
			require.NotContains(t, byName, v.Name)
			byName[v.Name] = v
			require.Equal(t, crc32.ChecksumIEEE(v.Masked), v.ICRC, v.Name)
			require.Equal(t, binary.LittleEndian.Uint32(v.Frame[len(v.Frame)-4:]) == v.ICRC, v.Valid, v.Name)
			require.Equal(t, !strings.HasPrefix(v.Name, "damaged"), v.Valid, v.Name)

			// The fields alone must give back both the frame and what the ICRC covers.
			frame, covered := "", strings.Repeat("1", 64)
			for _, f := range v.Fields {
				require.Len(t, frame, f.Bit)
				value, _ := new(big.Int).SetString(f.Value, 16)
				field := fmt.Sprintf("%0*b", f.Width, value)
				frame += field
				if masked[f.Header+" "+f.Name] || f.Header == "BTH" && f.Width == 6 {
					field = strings.Repeat("1", f.Width)
				}
				if f.Header != "Ethernet" && f.Header != "ICRC" {
					covered += field
				}
			}
			require.Equal(t, bits(v.Frame), frame, v.Name)
			require.Equal(t, bits(v.Masked), covered, v.Name)
		}
		plain := byName["WRITE of 1 byte"]
		require.Contains(t, plain.Fields, Field{"RETH", "Address", 8 * (len(plain.Frame) - 24), 64, "fedcba9876543210"})
		for name, v := range byName {
			if strings.HasPrefix(name, "same ICRC") {
				require.Equal(t, plain.ICRC, v.ICRC)
				require.NotEqual(t, plain.Frame, v.Frame)
			}
		}
	}
}

func bits(b []byte) string { return fmt.Sprintf("%0*b", 8*len(b), new(big.Int).SetBytes(b)) }
