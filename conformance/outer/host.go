package outer

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// HostCounters are the host's counts of the packets that it drops before a socket sees them.
// They are empty where there is no /proc.
type HostCounters map[string]uint64

// hostDrops explains the counters, by the names that nstat(8) gives them.
var hostDrops = []struct{ counter, meaning string }{
	{"IpExtInCsumErrors", "a wrong IPv4 header checksum"},
	{"IpInHdrErrors", "a bad IPv4 header, which includes its checksum"},
	{"IpExtInTruncatedPkts", "fewer bytes than the IPv4 total length"},
	{"IpInAddrErrors", "another host's IPv4 address"},
	{"IpReasmReqds", "fragments of IPv4 packets"},
	{"UdpInCsumErrors", "a UDP checksum that is neither zero nor right"},
	{"UdpInErrors", "a bad UDP length or checksum, or a full socket"},
	{"UdpNoPorts", "a UDP destination port that nothing listens on, where RoCE uses 4791"},
	{"Ip6InHdrErrors", "a bad IPv6 header"},
	{"Ip6InTruncatedPkts", "fewer bytes than the IPv6 payload length"},
	{"Udp6InCsumErrors", "a wrong UDP checksum"},
	{"Udp6InErrors", "a bad UDP length or checksum, or a full socket"},
	{"Udp6NoPorts", "a UDP destination port that nothing listens on, where RoCE uses 4791"},
}

// ReadHostCounters returns the counts so far.
func ReadHostCounters() HostCounters {
	c := HostCounters{}
	for _, name := range []string{"snmp", "netstat", "snmp6"} {
		text, _ := os.ReadFile("/proc/net/" + name) // they are only a hint
		c.parse(string(text))
	}
	return c
}

// parse reads lines of a name and a value, or pairs of lines with a group's names and then its values.
func (c HostCounters) parse(text string) {
	var names []string
	for line := range strings.Lines(text) {
		group, rest, grouped := strings.Cut(line, ":")
		values := strings.Fields(rest)
		switch words := strings.Fields(line); {
		case !grouped && len(words) == 2:
			c[words[0]], _ = strconv.ParseUint(words[1], 10, 64)
		case names == nil:
			names = values
		default:
			for i := range min(len(names), len(values)) {
				c[group+names[i]], _ = strconv.ParseUint(values[i], 10, 64)
			}
			names = nil
		}
	}
}

// Since says which counters have risen since before, or returns "".
func (c HostCounters) Since(before HostCounters) string {
	var risen []string
	for _, d := range hostDrops {
		if c[d.counter] > before[d.counter] {
			risen = append(risen, fmt.Sprintf("%s rose by %d (%s)", d.counter, c[d.counter]-before[d.counter], d.meaning))
		}
	}
	if risen == nil {
		return ""
	}
	return "this host dropped packets, from any sender: " + strings.Join(risen, "; ")
}
