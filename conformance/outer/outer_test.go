package outer

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/packet"
)

func TestHostCounters(t *testing.T) {
	read := func(n int) HostCounters {
		c := HostCounters{}
		c.parse(fmt.Sprintf("Ip: Forwarding InHdrErrors\nIp: 2 %d\nUdp: NoPorts InErrors\nUdp: 7 0\n", n))
		c.parse(fmt.Sprintf("Ip6InReceives   \t9\nUdp6NoPorts  \t%d\n", 2*n))
		return c
	}
	require.Empty(t, read(3).Since(read(3)))
	require.Regexp(t, `: IpInHdrErrors rose by 2 [^;]*; Udp6NoPorts rose by 4 [^;]*$`, read(5).Since(read(3)))
}

func TestTheHostHasEveryIPv4Counter(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has them")
	}
	c := ReadHostCounters()
	for _, d := range hostDrops {
		if !strings.Contains(d.counter, "6") {
			require.Contains(t, c, d.counter)
		}
	}
}

func TestASwitchMayMarkSomePackets(t *testing.T) {
	flow := slices.Repeat([]packet.Envelope{{TrafficClass: packet.ECNCongestion}}, MinFlow)
	require.NotNil(t, NotAllMarked(flow))
	require.Nil(t, NotAllMarked(flow[1:]))
	flow[3].TrafficClass = packet.ECNCapable
	for _, check := range Checks {
		require.Nil(t, check(flow))
	}
}
