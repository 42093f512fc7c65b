//go:build interop

package interop

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

func TestUCEveryOperation(t *testing.T) {
	everyWay(t, func(_ *testing.T, from, to *end) {
		from.join(to, qp.UC)
		// Few enough packets for any socket buffer, since nothing is sent twice. The
		// last makes a completion, so all have landed before the memory is compared.
		w := newWorkload(from, to, 64<<10)
		for _, length := range []int{0, 1, 1024, 3001} {
			for _, opcode := range []qp.Op{qp.Write, qp.WriteImm, qp.SendImm, qp.Send} {
				w.transfer(opcode, qp.Signaled, length, 1)
			}
		}
		w.run()
		w.check()
	})
}

// datagramQP returns a copy of the end with a UD QP that is ready to send.
func (e *end) datagramQP() *end {
	e.t.Helper()
	ud := e.withQP(qp.UD, 0)
	ud.start(netip.Addr{}, 0)
	return ud
}

func (e *end) sendDatagram(path qp.Path, qpn packet.QPN, qkey packet.QKey, data *region) {
	e.t.Helper()
	ah, err := e.CreateAH(e.pd, path)
	e.ok(err)
	e.expect(qp.Success, agent.SendWR{
		Opcode: qp.SendImm, Imm: uint32(data.Length), SGEs: data.sges(0, data.Length), AH: ah, RemoteQPN: qpn, RemoteQKey: qkey,
	})
}

// mailbox posts a receive into dirty memory, and returns a function that waits
// for data to arrive there and returns the completion and the IP header.
func (e *end) mailbox(data *region) func() (qp.Completion, packet.Envelope) {
	e.t.Helper()
	sink := e.region(packet.GRHLen + data.Length)
	e.receive(sink.SGE(0, sink.Length))
	return func() (qp.Completion, packet.Envelope) {
		e.t.Helper()
		got := e.received()
		require.Equal(e.t, []bool{true, true, false}, []bool{got.HasGRH, got.HasImm, got.HasInvalidated})
		require.EqualValues(e.t, data.Length, got.Imm)
		require.EqualValues(e.t, sink.Length, got.Length)
		bytes := sink.read(0, sink.Length)
		require.Equal(e.t, data.want, bytes[packet.GRHLen:])
		envelope, err := packet.ParseGRH(bytes[:packet.GRHLen])
		e.ok(err)
		return got, envelope
	}
}

func TestUDReplyFromCompletion(t *testing.T) {
	everyWay(t, func(t *testing.T, from, to *end) {
		from, to = from.datagramQP(), to.datagramQP()
		for _, length := range []int{1, 1501, 4096} {
			question, answer := from.region(length), to.region(length)
			asked, answered := to.mailbox(question), from.mailbox(answer)
			from.sendDatagram(from.pathTo(to.addr), to.qp.QPN, endQKey+1, from.region(length)) // must be dropped
			from.sendDatagram(from.pathTo(to.addr), to.qp.QPN, endQKey, question)
			got, envelope := asked()
			require.Equal(t, from.qp.QPN, got.SourceQPN)
			require.Equal(t, []netip.Addr{from.addr, to.addr}, []netip.Addr{envelope.Src, envelope.Dst})
			to.sendDatagram(to.pathTo(envelope.Src), got.SourceQPN, endQKey, answer)
			answered()
		}
	})
}

func TestMulticastReachesEveryAttachedQP(t *testing.T) {
	groups := map[lab.Family]netip.Addr{lab.IPv4: netip.MustParseAddr("239.1.2.3"), lab.IPv6: netip.MustParseAddr("ff0e::1234")}
	for family, group := range groups {
		bothWays(t, family, func(t *testing.T, from, to *end) {
			if to.device == nil {
				// Attaching a QP sets only rxe's Ethernet filter; the guest's IP layer must join too.
				lab.Guest(t, "/usr/bin/ip addr add %v dev %s autojoin", group, lab.GuestLink)
				t.Cleanup(func() { lab.Guest(t, "/usr/bin/ip addr del %v/%d dev %s", group, group.BitLen(), lab.GuestLink) })
			}
			from = from.datagramQP()
			stays, leaves := to.datagramQP(), newEnd(t, to.Verbs, to.addr).datagramQP()
			data := from.region(777)
			var arrivals []func() (qp.Completion, packet.Envelope)
			for _, member := range []*end{stays, leaves} {
				member.ok(member.AttachMulticast(member.qp.Handle, group))
				arrivals = append(arrivals, member.mailbox(data))
			}
			from.sendDatagram(from.pathTo(group), packet.MulticastQPN, endQKey, data)
			for _, arrived := range arrivals {
				_, envelope := arrived()
				require.Equal(t, []netip.Addr{from.addr, group}, []netip.Addr{envelope.Src, envelope.Dst})
			}

			leaves.ok(leaves.DetachMulticast(leaves.qp.Handle, group))
			arrived, _ := stays.mailbox(data), leaves.mailbox(data)
			from.sendDatagram(from.pathTo(group), packet.MulticastQPN, endQKey, data)
			arrived()
			leaves.expectNothing(leaves.recvCQ)
		})
	}
}
