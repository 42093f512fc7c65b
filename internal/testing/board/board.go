// Package board makes a device that has verbs behave like an FPGA board with one fixed QP,
// so that the tester's support for such a board can be tested on gorxe and on the kernel.
package board

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// A Board has only a responder with no SEND and no reset, until it is given more.
type Board struct {
	conformance.FixedQP
	Tester netip.Addr
	Resets int

	verbs          agent.Verbs
	source         int // the index of its address
	pd             agent.PD
	sendCQ, recvCQ agent.CQ
	qp             agent.QPHandle
	buffer         agent.MR
}

const queueLen, bufferLen = 32, 1 << 17

// New connects a QP of the device at addr to the tester, with a region of length bytes.
func New(t testing.TB, v agent.Verbs, addr, tester netip.Addr, length int) *Board {
	device, err := v.QueryDevice()
	require.NoError(t, err)
	b := &Board{Tester: tester, verbs: v, source: slices.Index(device.Addrs, addr)}
	var errs [6]error
	b.pd, errs[0] = v.AllocPD()
	b.sendCQ, errs[1] = v.CreateCQ(2 * queueLen)
	b.recvCQ, errs[2] = v.CreateCQ(2 * queueLen)
	b.buffer, errs[3] = v.RegMR(b.pd, agent.MRSpec{Length: bufferLen, Access: qp.LocalWrite})
	var region agent.MR
	region, errs[4] = v.RegMR(b.pd, agent.MRSpec{Length: length, Access: qp.LocalWrite | agent.AccessRemote})
	var created agent.QP
	created, errs[5] = v.CreateQP(b.pd, agent.QPSpec{
		Type: qp.RC, SendCQ: b.sendCQ, RecvCQ: b.recvCQ, Capacity: qp.Capacity{SendWRs: queueLen, RecvWRs: queueLen, SendSGEs: 1, RecvSGEs: 1},
	})
	require.NoError(t, errors.Join(errs[:]...))
	b.qp = created.Handle
	b.FixedQP = conformance.FixedQP{
		Addr: addr, QPN: created.QPN, TesterQPN: 0x11, PSN: packet.MaxPSN - 100, SendPSN: 300, PKey: packet.DefaultPKey, MTU: 512,
		RKey: region.RKey, VA: region.Addr, Length: length, Lacks: []packet.Operation{packet.OpSend},
	}
	require.NoError(t, b.Restore(t.Context()))
	return b
}

// Config returns the configuration that tests the board.
func (b *Board) Config() conformance.Config {
	return conformance.Config{Fixed: &b.FixedQP, Addr: b.Tester}
}

// Equip gives the board SEND, and every way in which the tester can drive a fixed QP.
func (b *Board) Equip() {
	b.Lacks = nil
	b.Setup = b.Configure
	b.Post = b.Start
	b.Poll = b.NextStatus
}

// Restore is for [conformance.FixedQP.Reset].
func (b *Board) Restore(ctx context.Context) error {
	return b.Configure(ctx, conformance.Settings{PSN: b.PSN, SendPSN: b.SendPSN, MTU: b.MTU, Depth: 1, Retries: 6, RNRRetries: 6})
}

// Configure is for [conformance.FixedQP.Setup].
func (b *Board) Configure(_ context.Context, s conformance.Settings) error {
	if s.RegionForbids != 0 { // registering it again would change its key
		return errors.ErrUnsupported
	}
	b.Resets++
	v := b.verbs
	forbidden := map[packet.Operation]qp.Access{
		packet.OpWrite: qp.RemoteWrite, packet.OpRead: qp.RemoteRead, packet.OpFetchAdd: qp.RemoteAtomic,
	}[s.QPForbids]
	var err error
	if b.Resets > 1 { // ERR flushes the queues: the kernel's RESET mishandles work that is outstanding
		err = errors.Join(v.ModifyQP(b.qp, qp.Attr{State: qp.Error}, qp.AttrState), b.drain())
	}
	err = errors.Join(err,
		v.ModifyQP(b.qp, qp.Attr{State: qp.Reset}, qp.AttrState), b.drain(),
		agent.Advance(v, b.qp, qp.RC, qp.Reset, qp.Attr{
			State: qp.RTS, Access: agent.AccessRemote &^ forbidden, PathMTU: s.MTU, DestQPN: b.TesterQPN, RecvPSN: s.PSN, SendPSN: s.SendPSN,
			Path:           qp.Path{SourceIndex: b.source, Dest: b.Tester, HopLimit: 64, TrafficClass: s.TrafficClass},
			InitiatorDepth: s.Depth, ResponderDepth: s.Depth, MinRNRTimer: s.RNRTimer,
			Timeout: qp.Timeout(s.Timeout), RetryCount: s.Retries, RNRRetry: s.RNRRetries,
		}))
	if err != nil || s.NoReceives || len(b.Lacks) > 0 {
		return err
	}
	return v.PostRecv(b.qp, slices.Repeat([]agent.RecvWR{{SGEs: []qp.SGE{b.buffer.SGE(0, 4*s.MTU)}}}, queueLen))
}

func (b *Board) drain() error {
	_, errSend := b.verbs.PollCQ(b.sendCQ, 2*queueLen, 5*time.Millisecond)
	_, errRecv := b.verbs.PollCQ(b.recvCQ, 2*queueLen, 0)
	return errors.Join(errSend, errRecv)
}

// Start is for [conformance.FixedQP.Post].
func (b *Board) Start(_ context.Context, p conformance.Posting) error {
	var sges []qp.SGE
	if p.Length > 0 {
		sges = []qp.SGE{b.buffer.SGE(0, p.Length)}
	}
	if p.Receive {
		return b.verbs.PostRecv(b.qp, []agent.RecvWR{{SGEs: sges}})
	}
	return b.verbs.PostSend(b.qp, []agent.SendWR{tester.WorkRequest(p, sges)})
}

// NextStatus is for [conformance.FixedQP.Poll].
func (b *Board) NextStatus(context.Context) (conformance.Status, error) {
	done, err := b.verbs.PollCQ(b.sendCQ, 1, 0)
	if len(done) == 0 {
		return "", err
	}
	return ibv.StatusOf(done[0].Status), err
}
