package peer

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

func TestHeaderWatchNamesEachFaultOnce(t *testing.T) {
	for want, envelope := range map[string]func(i int) packet.Envelope{
		"":                       func(int) packet.Envelope { return packet.Envelope{TrafficClass: packet.ECNCapable} },
		"Congestion Experienced": func(int) packet.Envelope { return packet.Envelope{TrafficClass: packet.ECNCongestion} },
		"DSCP 0, and then 1":     func(i int) packet.Envelope { return packet.Envelope{TrafficClass: uint8(i) << 2} },
		"port 0, and then 1":     func(i int) packet.Envelope { return packet.Envelope{SrcPort: uint16(i)} },
		"Don't Fragment":         func(int) packet.Envelope { return packet.Envelope{MayFragment: true} },
	} {
		for _, count := range []int{2, 30} {
			var said []string
			w := HeaderWatch{Say: func(s string) { said = append(said, s) }}
			for i := range count {
				w.Trace(trace.Event{Kind: trace.PacketReceived, Packet: []byte{byte(packet.RCAck)}, Envelope: envelope(i)})
			}
			w.Finish()
			require.Len(t, said, min(1, len(want)), want)
			require.Contains(t, strings.Join(said, ""), want)
		}
	}
}
