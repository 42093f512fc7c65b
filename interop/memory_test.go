//go:build interop

package interop

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/packet"
)

// A window lies over part of a region that allows no remote access by its own key.
type window struct {
	under *region
	key   packet.Key
	addr  uint64
}

const windowOffset, windowLength = 1024, 2048

func (e *end) window(kind agent.MWType, access agent.Access) window {
	e.t.Helper()
	under := e.regionOf(agent.MRSpec{Length: 8192, Access: agent.AccessLocalWrite | agent.AccessBindMW})
	mw, err := e.AllocMW(e.pd, kind)
	e.ok(err)
	w := window{under, mw.RKey ^ 0x55, under.Addr + windowOffset}
	wr := agent.SendWR{Opcode: agent.OpBindMW, Flags: agent.SendSignaled, Bind: agent.Bind{
		MW: mw.Handle, MR: under.Handle, Addr: w.addr, Length: windowLength, Access: access, RKey: w.key,
	}}
	if kind == agent.MWType1 {
		w.key, err = e.BindMW(e.qp.Handle, wr)
		e.ok(err)
	} else {
		e.post(wr)
	}
	require.Equal(e.t, agent.StatusSuccess, e.await(e.sendCQ, 1)[0].Status)
	return w
}

// access returns a request for the whole window, using the start of local.
func (w window) access(opcode agent.Opcode, local *region) agent.SendWR {
	return agent.SendWR{Opcode: opcode, SGEs: local.sges(0, windowLength), RemoteAddr: w.addr, RKey: w.key}
}

func TestWindowGrantsItsAccessOnly(t *testing.T) {
	for _, kind := range []agent.MWType{agent.MWType1, agent.MWType2} {
		t.Run(fmt.Sprint("type_", kind), func(t *testing.T) {
			bothWays(t, lab.IPv4, func(_ *testing.T, from, to *end) {
				from.join(to, agent.RC)
				local := from.region(windowLength)
				readable, writable := to.window(kind, agent.AccessRemoteRead), to.window(kind, agent.AccessRemoteWrite)
				from.expect(agent.StatusSuccess, readable.access(agent.OpRead, local))
				from.expect(agent.StatusSuccess, writable.access(agent.OpWrite, local))
				copy(local.want, readable.under.want[windowOffset:])
				copy(writable.under.want[windowOffset:], local.want)
				from.expect(agent.StatusRemoteAccess, readable.access(agent.OpWrite, from.region(windowLength)))
				local.check()
				readable.under.check()
				writable.under.check()
			})
		})
	}
}

// Only this way round: rxe lets an access run past its window to the end of the region.
func TestWindowBoundsTheKernelsAccess(t *testing.T) {
	from, to := kernelEnd(t, lab.GuestIPv4), gorxeEnd(t, lab.HostIPv4)
	from.join(to, agent.RC)
	w := to.window(agent.MWType2, agent.AccessRemoteWrite)
	w.addr++
	from.expect(agent.StatusRemoteAccess, w.access(agent.OpWrite, from.region(windowLength)))
	w.under.check()
}

func invalidateBySend(from, to *end, key packet.Key) {
	const length = 2500
	source, sink := from.region(length), to.region(length)
	to.receive(sink.SGE(0, length))
	from.expect(agent.StatusSuccess, agent.SendWR{Opcode: agent.OpSendInvalidate, InvalidateKey: key, SGEs: source.sges(0, length)})
	got := to.received()
	require.NotZero(to.t, got.Flags&agent.WithInvalidate)
	require.Equal(to.t, key, got.InvalidatedKey)
	sink.want = source.want
	sink.check()
}

func TestInvalidationClosesAWindow(t *testing.T) {
	for name, invalidate := range map[string]func(from, to *end, key packet.Key){
		"local": func(_, to *end, key packet.Key) {
			to.expect(agent.StatusSuccess, agent.SendWR{Opcode: agent.OpLocalInvalidate, InvalidateKey: key})
		},
		"by_send": invalidateBySend,
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, lab.IPv4, func(_ *testing.T, from, to *end) {
				from.join(to, agent.RC)
				w, first := to.window(agent.MWType2, agent.AccessRemoteWrite), from.region(windowLength)
				from.expect(agent.StatusSuccess, w.access(agent.OpWrite, first))
				copy(w.under.want[windowOffset:], first.want)
				invalidate(from, to, w.key)
				from.expect(agent.StatusRemoteAccess, w.access(agent.OpWrite, from.region(windowLength)))
				w.under.check()
			})
		})
	}
}

func TestRegionWithChosenIOVAUntilDeregistered(t *testing.T) {
	bothWays(t, lab.IPv4, func(t *testing.T, from, to *end) {
		const iova, length = 0x7_0000_0000, 5000
		from.join(to, agent.RC)
		remote := to.regionOf(agent.MRSpec{Length: length, Access: agent.AccessLocalWrite | agent.AccessRemoteWrite, IOVA: iova, HasIOVA: true})
		require.EqualValues(t, iova, remote.Addr)
		local := from.region(length)
		from.expect(agent.StatusSuccess, local.rdma(agent.OpWrite, remote, length))
		to.ok(to.DeregMR(remote.Handle))
		from.expect(agent.StatusRemoteAccess, from.region(length).rdma(agent.OpWrite, remote, length))
		remote.want = local.want
		remote.check()
	})
}

func atomicWrites(from, to *end) *workload {
	w := newWorkload(from, to, 32<<10)
	for i := range byte(8) {
		w.transfer(agent.OpWrite, agent.SendSignaled, 1500, 1)
		target, data := w.place(8), [8]byte{i, 1, 2, 3, 4, 5, 6, 7}
		copy(w.remote.want[target:], data[:])
		w.add(agent.SendWR{Opcode: agent.OpAtomicWrite, Flags: agent.SendSignaled, AtomicWrite: data}, target)
	}
	return w
}

func TestAtomicWrite(t *testing.T) {
	everyWay(t, func(_ *testing.T, from, to *end) {
		from.join(to, agent.RC)
		w := atomicWrites(from, to)
		w.run()
		w.check()
	})
}
