//go:build interop

package interop

import (
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
)

func markPath(path *qp.Path) { path.TrafficClass, path.HopLimit, path.FlowLabel = 26<<2, 9, 0xabcde }

// tcpdump and tshark observe the traffic, so nothing here rests on gorxe's own parser.
func TestPathMarksReachTheWire(t *testing.T) {
	for family, want := range map[lab.Family]string{lab.IPv4: "26 9", lab.IPv6: "26 9 0x0abcde"} {
		t.Run(family.Name, func(t *testing.T) {
			gorxe, kernel := gorxeEnd(t, family.Host), kernelEnd(t, family.Guest)
			gorxe.join(kernel, qp.RC, func(attr *qp.Attr) { markPath(&attr.Path) })
			local, remote := gorxe.region(3000), kernel.region(3000)
			saved := captureLink(t, "5", "udp port 4791 and src host "+family.Host.String())

			gorxe.expect(qp.Success, local.rdma(qp.Write, remote, 3000)) // three packets in one GSO send
			kernel.expect(qp.Success, remote.rdma(qp.Write, local, 1))   // an ACK
			path := gorxe.pathTo(kernel.addr)
			markPath(&path)
			gorxe.datagramQP().sendDatagram(path, 0x123, endQKey, gorxe.region(10))

			got := tsharkFields(t, saved(), "ip.dsfield.dscp", "ip.ttl", "ipv6.tclass.dscp", "ipv6.hlim", "ipv6.flow")
			require.Equal(t, []string{want, want, want, want, want}, got)
		})
	}
}

// The flow label is left out: rxe always sends 0.
func TestPathMarksReachTheGRH(t *testing.T) {
	// The kernel replaces a path's hop limit with its route's.
	const setHopLimit = "echo %d | tee /proc/sys/net/ipv4/ip_default_ttl /proc/sys/net/ipv6/conf/%s/hop_limit"
	lab.Guest(t, setHopLimit, 9, lab.GuestLink)
	t.Cleanup(func() { lab.Guest(t, setHopLimit, 64, lab.GuestLink) })
	everyWay(t, func(t *testing.T, from, to *end) {
		from, to = from.datagramQP(), to.datagramQP()
		data, path := from.region(10), from.pathTo(to.addr)
		markPath(&path)
		arrived := to.mailbox(data)
		from.sendDatagram(path, to.qp.QPN, endQKey, data)
		_, envelope := arrived()
		require.Equal(t, path.TrafficClass, envelope.TrafficClass&^packet.ECNMask)
		require.Equal(t, path.HopLimit, envelope.HopLimit)
	})
}

// rxe drops a packet whose source is not its QP's peer, so each connection proves its own address.
func TestSeveralGIDsOnOneDevice(t *testing.T) {
	second := netip.MustParseAddr("192.0.2.33")
	lab.Host(t, "ip", "addr", "add", second.String()+"/24", "dev", lab.HostLink)
	t.Cleanup(func() { lab.Host(t, "ip", "addr", "del", second.String()+"/24", "dev", lab.HostLink) })
	gorxe := gorxeEndWith(t, rxe.Config{Addr: lab.HostIPv4, MoreAddrs: []netip.Addr{lab.HostIPv6, second}})

	var workloads []*workload
	for local, remote := range map[netip.Addr]netip.Addr{lab.HostIPv4: lab.GuestIPv4, lab.HostIPv6: lab.GuestIPv6, second: lab.GuestIPv4} {
		near, far := newEnd(t, gorxe.Verbs, local), kernelEnd(t, remote)
		near.join(far, qp.RC)
		workloads = append(workloads, newWorkload(near, far, 32<<10), newWorkload(far, near, 32<<10))
	}
	for _, w := range workloads {
		for _, opcode := range rcTransfers {
			w.transfer(opcode, qp.Signaled, 2501, 1)
		}
		w.run()
		w.check()
	}
}

func TestRawLinkAgainstKernel(t *testing.T) {
	for _, family := range lab.Families {
		t.Run(family.Name, func(t *testing.T) {
			gorxe, kernel := gorxeEndWith(t, rxe.Config{Addr: family.Host, Link: rxe.LinkRaw}), kernelEnd(t, family.Guest)
			gorxe.join(kernel, qp.RC)
			saved := captureLink(t, "1", "udp dst port 4791 and src host "+family.Host.String())
			for _, w := range []*workload{everyRCOperation(gorxe, kernel, 1024), everyRCOperation(kernel, gorxe, 1024)} {
				w.run()
				w.check()
			}
			port, err := strconv.Atoi(tsharkFields(t, saved(), "udp.srcport")[0])
			require.NoError(t, err)
			require.GreaterOrEqual(t, port, 0xc000)
		})
	}
}

func TestPortEventsFollowTheInterface(t *testing.T) {
	ip := func(args string) { lab.Host(t, "ip", strings.Fields(args)...) }
	ip("link add near type veth peer name far")
	t.Cleanup(func() { ip("link del near") })
	ip("addr add 198.51.100.1/24 dev near")
	ip("link set far up")
	ip("link set near up")
	e := gorxeEnd(t, netip.MustParseAddr("198.51.100.1")).datagramQP()

	// The device is idle. To take the far end down is to pull the cable.
	for _, end := range []string{"near", "far"} {
		ip("link set " + end + " down")
		e.awaitEvent(agent.Event{Kind: qp.EventPortError})
		ip("link set " + end + " up")
		e.awaitEvent(agent.Event{Kind: qp.EventPortActive})
	}
}
