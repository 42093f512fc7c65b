package anatomy

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/packet"
)

var envelopes = []packet.Envelope{
	{Src: netip.MustParseAddr("10.0.0.1"), Dst: netip.MustParseAddr("10.0.0.2"), TrafficClass: 26<<2 | 2},
	{Src: netip.MustParseAddr("fd00::1"), Dst: netip.MustParseAddr("fd00::2"), TrafficClass: 26<<2 | 2},
}

func TestFieldsAgreeWithThePacketPackage(t *testing.T) {
	p := packet.Packet{
		BTH:  packet.BTH{PSN: 1, DestQP: 2, AckReq: true, PKey: 3},
		DETH: packet.DETH{QKey: 4, SourceQP: 5}, FETH: packet.FETH{Selectivity: 1, Placement: 2},
		RETH: packet.RETH{Addr: 6, RKey: 7, Length: 8}, AtomicETH: packet.AtomicETH{Addr: 9, SwapAdd: 10, Compare: 11},
		AETH: packet.AETH{Syndrome: packet.NAKSequence, MSN: 12}, AtomicAckETH: packet.AtomicAckETH{Original: 13},
		ImmDt: packet.ImmDt{Value: 14}, IETH: packet.IETH{RKey: 15},
	}
	values := map[string]string{}
	for opcode := range 256 {
		p.Opcode = packet.Opcode(opcode)
		e := envelopes[opcode%2]
		roce := p.Append(nil)
		bits := 0
		for _, h := range Dissect(e, roce, len(roce)) {
			for _, f := range h.Fields {
				bits += f.Width()
				values[h.Name+" "+f.Name] = f.Value
			}
		}
		require.Equal(t, 8*(len(e.AppendHeaders(nil, 0))+len(roce)), bits, "%v: every bit is in one field", p.Opcode)
	}
	for field, want := range map[string]string{
		"IPv4 DSCP": "26", "IPv6 DSCP": "26", "IPv6 ECN": "2", "IPv4 Source": "10.0.0.1", "IPv6 Destination": "fd00::2", "UDP Destination port": "4791",
		"BTH PSN": "1", "BTH Destination QP": "0x000002", "BTH A": "1", "BTH P_Key": "0x3", "DETH Q_Key": "0x4", "DETH Source QP": "0x000005",
		"FETH Sel": "1", "FETH Place": "2", "RETH Address": "0x6", "RETH R_Key": "0x00000007", "RETH Length": "8",
		"AtomicETH Address": "0x9", "AtomicETH Swap or add": "10", "AtomicETH Compare": "11", "AETH Syndrome": "NAK (sequence error)",
		"AETH MSN": "12", "AtomicAckETH Original": "13", "ImmDt Value": "0xe", "IETH R_Key": "0x0000000f", "ICRC ICRC": "00 00 00 00 (wrong)",
	} {
		require.Equal(t, want, values[field], field)
	}
}

func FuzzDissect(f *testing.F) {
	f.Add([]byte("\x0a\x30\xff\xff\x00\x00\x00\x11\x80\x00\x00\x01 and then some more bytes"), uint8(0))
	f.Fuzz(func(t *testing.T, roce []byte, cutOff uint8) {
		text := Text(Dissect(envelopes[cutOff%2], roce, len(roce)+int(cutOff)))
		require.Equal(t, len(roce) >= packet.BTHLen, strings.Contains(text, "\nBTH: "))
		if len(roce) >= packet.BTHLen+packet.ICRCLen {
			require.Contains(t, ExplainICRC(envelopes[0], roce), fmt.Sprintf("0x%08x", envelopes[0].ICRC(roce)))
		}
	})
}
