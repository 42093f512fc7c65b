// Package rxetest sets up devices and queue pairs for the project's own tests.
package rxetest

import (
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
)

// AllAccess is every right that an ordinary region can have.
const AllAccess = rxe.LocalWrite | rxe.RemoteAccess | rxe.BindWindows

// A Host is a device with one PD, CQ, region and queue pair.
type Host struct {
	T testing.TB
	*rxe.Device
	PD *rxe.PD
	CQ *rxe.CQ
	MR *rxe.MR
	QP *rxe.QP
}

// Must returns the value of a call that a test does not expect to fail.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// NewHost equips a device with a region of the given size and an RC queue pair, and closes it with the test.
func NewHost(t testing.TB, d *rxe.Device, size int) *Host {
	t.Cleanup(func() { _ = d.Close() })
	h := &Host{T: t, Device: d, PD: Must(d.AllocPD()), CQ: Must(d.CreateCQ(4096))}
	h.MR = Must(h.PD.RegMR(make([]byte, size), AllAccess))
	h.QP = h.NewQP(rxe.QPConfig{})
	return h
}

// Live returns a Host on a loopback address of its own.
func Live(t testing.TB, cfg rxe.Config, size int) *Host {
	cfg.Addr = testnet.Addr(t)
	return NewHost(t, Must(rxe.Open(cfg)), size)
}

// Simulated returns a network and two hosts on it, not yet connected.
func Simulated(t testing.TB, cfg sim.Config, size int) (network *sim.Network, a, b *Host) {
	network = Must(sim.New(cfg))
	return network, NewHost(t, Must(network.Open(rxe.Config{})), size), NewHost(t, Must(network.Open(rxe.Config{})), size)
}

// NewQP makes another queue pair, on the host's CQ unless told otherwise, that signals every send.
func (h *Host) NewQP(cfg rxe.QPConfig) *rxe.QP {
	cfg.SignalAll = true
	cfg.SendCQ = cmp.Or(cfg.SendCQ, h.CQ)
	return Must(h.PD.CreateQP(cfg))
}

// Connect connects two queue pairs with the same adjustments.
func Connect(t testing.TB, a, b *rxe.QP, adjust ...func(*rxe.Attr)) {
	t.Helper()
	require.NoError(t, a.Connect(b.Endpoint(), adjust...))
	require.NoError(t, b.Connect(a.Endpoint(), adjust...))
}

// SGEs returns a list of one piece of the host's region.
func (h *Host) SGEs(offset, length int) []rxe.SGE { return []rxe.SGE{h.MR.SGE(offset, length)} }

// Post posts sends.
func (h *Host) Post(wrs ...rxe.SendWR) {
	h.T.Helper()
	require.NoError(h.T, h.QP.PostSend(wrs...))
}

// Receive posts a receive for a piece of the region.
func (h *Host) Receive(id uint64, offset, length int) {
	h.T.Helper()
	require.NoError(h.T, h.QP.PostRecv(rxe.RecvWR{ID: id, SGEs: h.SGEs(offset, length)}))
}

// Expect waits for the next completion, which must have the given status.
func (h *Host) Expect(status rxe.Status) rxe.Completion {
	h.T.Helper()
	c, err := h.CQ.Wait(Context(h.T))
	if status == rxe.StatusSuccess {
		require.NoError(h.T, err)
	} else {
		require.ErrorIs(h.T, err, status)
	}
	return c
}

// Do posts one send and waits for it to succeed.
func (h *Host) Do(wr rxe.SendWR) rxe.Completion {
	h.T.Helper()
	h.Post(wr)
	return h.Expect(rxe.StatusSuccess)
}

// Events returns the kinds of the asynchronous events that are waiting.
func (h *Host) Events() (kinds []rxe.EventKind) {
	for e, ok := h.PollEvent(); ok; e, ok = h.PollEvent() {
		kinds = append(kinds, e.Kind)
	}
	return kinds
}

// Context returns a context whose deadline only a hung test reaches.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// Fill writes bytes that depend on seed and do not repeat with any packet size.
func Fill(b []byte, seed uint64) []byte {
	x := seed*0x9e3779b97f4a7c15 + 1
	for i := range b {
		if i%8 == 0 {
			x = x*6364136223846793005 + 1442695040888963407
		}
		b[i] = byte(x>>(i%8*8)) ^ byte(x>>56)
	}
	return b
}
