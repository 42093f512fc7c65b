//go:build interop

package interop

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// A window lies over part of a region that allows no remote access by its own key.
type window struct {
	under *region
	key   packet.Key
	addr  uint64
}

const windowOffset, windowLength = 1024, 2048

func (e *end) window(kind agent.MWType, access qp.Access) window {
	e.t.Helper()
	under := e.regionOf(agent.MRSpec{Length: 8192, Access: qp.LocalWrite | qp.BindWindows})
	mw, err := e.AllocMW(e.pd, kind)
	e.ok(err)
	w := window{under, mw.RKey ^ 0x55, under.Addr + windowOffset}
	wr := agent.SendWR{Opcode: qp.BindWindow, Flags: qp.Signaled, Bind: agent.Bind{
		MW: mw.Handle, MR: under.Handle, Addr: w.addr, Length: windowLength, Access: access, RKey: w.key,
	}}
	if kind == agent.MWType1 {
		w.key, err = e.BindMW(e.qp.Handle, wr)
		e.ok(err)
	} else {
		e.post(wr)
	}
	require.Equal(e.t, qp.Success, e.await(e.sendCQ, 1)[0].Status)
	return w
}

// access returns a request for the whole window, using the start of local.
func (w window) access(opcode qp.Op, local *region) agent.SendWR {
	return agent.SendWR{Opcode: opcode, SGEs: local.sges(0, windowLength), RemoteAddr: w.addr, RKey: w.key}
}

func TestWindowGrantsItsAccessOnly(t *testing.T) {
	for _, kind := range []agent.MWType{agent.MWType1, agent.MWType2} {
		t.Run(fmt.Sprint("type_", kind), func(t *testing.T) {
			bothWays(t, lab.IPv4, func(_ *testing.T, from, to *end) {
				from.join(to, qp.RC)
				local := from.region(windowLength)
				readable, writable := to.window(kind, qp.RemoteRead), to.window(kind, qp.RemoteWrite)
				from.expect(qp.Success, readable.access(qp.Read, local))
				from.expect(qp.Success, writable.access(qp.Write, local))
				copy(local.want, readable.under.want[windowOffset:])
				copy(writable.under.want[windowOffset:], local.want)
				from.expect(qp.RemoteAccessError, readable.access(qp.Write, from.region(windowLength)))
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
	from.join(to, qp.RC)
	w := to.window(agent.MWType2, qp.RemoteWrite)
	w.addr++
	from.expect(qp.RemoteAccessError, w.access(qp.Write, from.region(windowLength)))
	w.under.check()
}

func invalidateBySend(from, to *end, key packet.Key) {
	const length = 2500
	source, sink := from.region(length), to.region(length)
	to.receive(sink.SGE(0, length))
	from.expect(qp.Success, agent.SendWR{Opcode: qp.SendInvalidate, InvalidateKey: key, SGEs: source.sges(0, length)})
	got := to.received()
	require.True(to.t, got.HasInvalidated)
	require.Equal(to.t, key, got.InvalidatedKey)
	sink.want = source.want
	sink.check()
}

func TestInvalidationClosesAWindow(t *testing.T) {
	for name, invalidate := range map[string]func(from, to *end, key packet.Key){
		"local": func(_, to *end, key packet.Key) {
			to.expect(qp.Success, agent.SendWR{Opcode: qp.LocalInvalidate, InvalidateKey: key})
		},
		"by_send": invalidateBySend,
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, lab.IPv4, func(_ *testing.T, from, to *end) {
				from.join(to, qp.RC)
				w, first := to.window(agent.MWType2, qp.RemoteWrite), from.region(windowLength)
				from.expect(qp.Success, w.access(qp.Write, first))
				copy(w.under.want[windowOffset:], first.want)
				invalidate(from, to, w.key)
				from.expect(qp.RemoteAccessError, w.access(qp.Write, from.region(windowLength)))
				w.under.check()
			})
		})
	}
}

func TestRegionWithChosenIOVAUntilDeregistered(t *testing.T) {
	bothWays(t, lab.IPv4, func(t *testing.T, from, to *end) {
		const iova, length = 0x7_0000_0000, 5000
		from.join(to, qp.RC)
		remote := to.regionOf(agent.MRSpec{Length: length, Access: qp.LocalWrite | qp.RemoteWrite, IOVA: iova, HasIOVA: true})
		require.EqualValues(t, iova, remote.Addr)
		local := from.region(length)
		from.expect(qp.Success, local.rdma(qp.Write, remote, length))
		to.ok(to.DeregMR(remote.Handle))
		from.expect(qp.RemoteAccessError, from.region(length).rdma(qp.Write, remote, length))
		remote.want = local.want
		remote.check()
	})
}

func atomicWrites(from, to *end) *workload {
	w := newWorkload(from, to, 32<<10)
	for i := range byte(8) {
		w.transfer(qp.Write, qp.Signaled, 1500, 1)
		target, data := w.place(8), [8]byte{i, 1, 2, 3, 4, 5, 6, 7}
		copy(w.remote.want[target:], data[:])
		w.add(agent.SendWR{Opcode: qp.AtomicWrite, Flags: qp.Signaled, AtomicWrite: data}, target)
	}
	return w
}

func TestAtomicWrite(t *testing.T) {
	everyWay(t, func(_ *testing.T, from, to *end) {
		from.join(to, qp.RC)
		w := atomicWrites(from, to)
		w.run()
		w.check()
	})
}
