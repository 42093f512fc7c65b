//go:build linux && (amd64 || arm64)

package check_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"os"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/kernel/uverbs"
	"github.com/gorxe/gorxe/internal/provider/queue"
	"github.com/gorxe/gorxe/internal/provider/status"
	"github.com/gorxe/gorxe/internal/testing/kerneltest"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
)

// A player plays a program and its libibverbs, on a simulated device. It starts with a PD, a CQ that has a channel,
// a region, and two RC QPs in RESET.
type player struct {
	kerneltest.Caller
	t       *testing.T
	network *sim.Network
	log     *finding.Log
	checker *check.Checker
	host    *uverbs.Host
	device  *uverbs.Device
	gid     [16]byte

	context *uverbs.Context
	fd      int // the number of its descriptor
	memory  []byte
	pd      uint32
	mr      abi.RegMRResp
	cq      playedCQ
	init    abi.QPInit
	a, b    playedQP
}

type playedCQ struct {
	handle uint32
	ring   playedRing
}

type playedQP struct {
	abi.CreateQPResp
	send, recv playedRing
}

const regionLen = 1 << 17

func newPlayer(t *testing.T, checking bool) *player {
	p := &player{t: t, log: &finding.Log{Checking: checking, Output: io.Discard}}
	var err error
	p.network, err = sim.New(sim.Config{})
	require.NoError(t, err)
	simulated, err := p.network.Open(rxe.Config{})
	require.NoError(t, err)
	page, err := queue.NewDoorbellPage()
	require.NoError(t, err)
	e := bridge.Engine(simulated)
	p.gid = e.Addrs()[0].As16()
	p.checker = check.New(p.log, nil)
	p.host = uverbs.NewHost(page, p.checker, func(error) {})
	p.device, err = p.host.Add(e, [8]byte{})
	require.NoError(t, err)
	p.memory = p.mmap(-1, 0, regionLen, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	t.Cleanup(func() {
		p.host.Close()
		p.Exit()
		require.NoError(t, simulated.Close())
	})

	p.open()
	p.mr = p.register(regionLen, qp.LocalWrite|qp.RemoteWrite|qp.RemoteRead|qp.RemoteAtomic)
	p.init = abi.QPInit{PD: p.pd, SendCQ: p.cq.handle, RecvCQ: p.cq.handle, Type: uint8(qp.RC), Caps: abi.QPCaps{SendWR: 3, RecvWR: 3, SendSGE: 1, RecvSGE: 1}}
	p.recreate()
	return p
}

// Mapped lets a region be in the test's own memory.
func (*player) Mapped(_, _ uint64, _ bool) bool { return true }

// Site has a place that is not 0, as a call through the preloaded library has.
func (p *player) Site() check.Site {
	site := p.Caller.Site()
	site.Registers.PC = 1
	return site
}

func (p *player) mmap(fd int, offset uint64, size, flags int) []byte {
	memory, err := unix.Mmap(fd, int64(offset), size, unix.PROT_READ|unix.PROT_WRITE, flags)
	require.NoError(p.t, err)
	p.t.Cleanup(func() { _ = unix.Munmap(memory) })
	return memory
}

func addressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(&b[0]))) }

func (p *player) try(command abi.Command, in []byte) error {
	p.WrapCommand(command, in)
	return p.context.Ioctl(p, 0)
}

func must[Out, In any](p *player, command abi.Command, in In) Out {
	p.t.Helper()
	require.NoError(p.t, p.try(command, abi.Encode(in)))
	return abi.Decode[Out](p.Memory[kerneltest.OutAt:])
}

// open opens a context, with a PD and a CQ, and uses it from now on.
func (p *player) open() {
	require.NoError(p.t, p.device.Open(os.Getpid(), func(fd int) (err error) {
		p.fd, err = p.GiveFD(fd)
		return err
	}))
	file, _ := p.File(p.fd)
	p.context = p.host.Context(file)
	must[abi.Empty](p, abi.CmdGetContext, abi.Empty{})
	p.pd = must[abi.Handle](p, abi.CmdAllocPD, abi.Empty{}).Handle
	p.cq = p.createCQ(15)
}

func (p *player) createCQ(entries uint32) playedCQ {
	const handleAt = 24
	object := p.mmap(-1, 0, 512, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS) // its struct ibv_cq
	channel := must[abi.Handle](p, abi.CmdCreateCompChannel, abi.Empty{}).Handle
	in := abi.CQInit{UserHandle: addressOf(object), Entries: entries, CompChannel: int32(channel)}
	handle := must[abi.CreateCQResp](p, abi.CmdCreateCQ, abi.CreateCQ{CQInit: in}).Handle
	binary.NativeEndian.PutUint32(object[handleAt:], handle)
	return playedCQ{handle, p.ring(abi.Decode[abi.Mapping](p.Memory[kerneltest.DriverOutAt:]))}
}

func (p *player) register(length uint64, access qp.Access) abi.RegMRResp {
	start := addressOf(p.memory)
	return must[abi.RegMRResp](p, abi.CmdRegMR, abi.RegMR{Start: start, IOVA: start, Length: length, PD: p.pd, Access: uint32(access)})
}

func (p *player) recreate() {
	for _, q := range []*playedQP{&p.a, &p.b} {
		q.CreateQPResp = must[abi.CreateQPResp](p, abi.CmdCreateQP, abi.CreateQP{QPInit: p.init})
		rings := abi.Decode[abi.QPMappings](p.Memory[kerneltest.DriverOutAt:])
		q.send = p.ring(rings.Send)
		q.recv = p.ring(rings.Recv)
	}
}

func (p *player) connect() {
	masks := map[qp.State]qp.AttrMask{
		qp.Init: qp.AttrPKeyIndex | qp.AttrPort | qp.AttrAccess,
		qp.RTR:  qp.AttrPath | qp.AttrPathMTU | qp.AttrDestQPN | qp.AttrRecvPSN | qp.AttrResponderDepth | qp.AttrMinRNRTimer,
		qp.RTS:  qp.AttrSendPSN | qp.AttrTimeout | qp.AttrRetryCount | qp.AttrRNRRetry | qp.AttrInitiatorDepth,
	}
	for state := qp.Init; state <= qp.RTS; state++ {
		for handle, peer := range map[uint32]uint32{p.a.Handle: p.b.QPN, p.b.Handle: p.a.QPN} {
			must[abi.Empty](p, abi.CmdModifyQP, abi.ModifyQP{
				Handle: handle, Mask: uint32(masks[state] | qp.AttrState), Dest: abi.QPDest{DGID: p.gid, IsGlobal: 1, Port: 1},
				QPAttr: abi.QPAttr{
					State: uint8(state), Port: 1, PathMTU: 3, DestQPN: peer, Timeout: 14, RetryCount: 7, MaxReadAtomic: 4, MaxDestReadAtomic: 4,
					Access: uint32(qp.RemoteWrite | qp.RemoteRead | qp.RemoteAtomic),
				},
			})
		}
	}
}

func (p *player) move(q playedQP, state qp.State) {
	must[abi.Empty](p, abi.CmdModifyQP, abi.ModifyQP{Handle: q.Handle, Mask: uint32(qp.AttrState), QPAttr: abi.QPAttr{State: uint8(state)}})
}

// A playedRing is a struct rxe_queue_buf.
type playedRing []byte

const maskAt, producerAt, consumerAt, entriesAt = 4, 128, 256, 384

func (p *player) ring(m abi.Mapping) playedRing {
	if m.Size == 0 {
		return nil
	}
	return p.mmap(p.FD(p.fd), m.Offset, int(m.Size), unix.MAP_SHARED)
}

func (r playedRing) word(at int) uint32 { return binary.NativeEndian.Uint32(r[at:]) }

func (r playedRing) advance(at int) {
	binary.NativeEndian.PutUint32(r[at:], (r.word(at)+1)&r.word(maskAt))
}

func (r playedRing) push(entry []byte) {
	copy(r[entriesAt+r.word(producerAt)<<r.word(0):], entry)
	r.advance(producerAt)
}

// dmaInfo is a struct rxe_dma_info with one SGE.
type dmaInfo struct {
	Length, _, _, SGEs, _, _ uint32
	SGE                      abi.SGE
}

// A request is a work request of a. Its addresses are offsets in the region, whose keys it has unless it names another.
type request struct {
	op            qp.Op
	flags         qp.SendFlags
	local, remote uint64
	length        uint32
	rkey          uint32
}

func (p *player) dma(offset uint64, length uint32) dmaInfo {
	return dmaInfo{Length: length, SGEs: 1, SGE: abi.SGE{Addr: addressOf(p.memory) + offset, Length: length, LKey: p.mr.LKey}}
}

func (p *player) post(r request) {
	if r.rkey == 0 {
		r.rkey = p.mr.RKey
	}
	p.a.send.push(abi.Encode(struct { // rxe_send_wqe
		_                     [12]byte
		Op, Flags, Invalidate uint32
		RemoteAddr            uint64
		RKey                  uint32
		_                     [12]byte
		AtomicKey             uint32
		_                     [132]byte
		DMA                   dmaInfo
	}{
		Op: uint32(r.op), Flags: uint32(r.flags), Invalidate: r.rkey, RemoteAddr: addressOf(p.memory) + r.remote,
		RKey: r.rkey, AtomicKey: r.rkey, DMA: p.dma(r.local, r.length),
	}))
	must[abi.Empty](p, abi.CmdPostSend, abi.PostSend{QP: p.a.Handle})
}

// receive posts one on a ring, and tells of it as the preloaded library does.
func (p *player) receive(ring playedRing, notice abi.Command, handle uint32) {
	ring.push(append(make([]byte, 16), abi.Encode(p.dma(regionLen/2, 64))...))
	must[abi.Empty](p, notice, abi.Notice{Handle: handle})
}

func (p *player) letPacketsArrive() { p.network.Run(time.Millisecond) }

// poll takes every completion that waits.
func (p *player) poll() {
	for ring := p.cq.ring; ring.word(consumerAt) != ring.word(producerAt); {
		ring.advance(consumerAt)
		must[abi.Empty](p, abi.NoticePolled, abi.Notice{Handle: p.cq.handle})
	}
}

func (p *player) await() {
	p.letPacketsArrive()
	p.poll()
}

func (p *player) arm() { must[abi.Empty](p, abi.CmdReqNotifyCQ, abi.ReqNotifyCQ{Handle: p.cq.handle}) }

func (p *player) interrupt() {
	var now status.Report
	p.host.Status(&now, true)
	p.checker.ExplainFailure(&now)
}

// findings lists those of a run that has failed, as in "warning missing-fence".
func (p *player) findings() (list []string) {
	var text bytes.Buffer
	var report struct {
		Findings []struct{ Severity, Rule string }
	}
	require.NoError(p.t, p.log.WriteReport(&text, true))
	require.NoError(p.t, json.Unmarshal(text.Bytes(), &report))
	for _, f := range report.Findings {
		list = append(list, f.Severity+" "+f.Rule)
	}
	return list
}
