//go:build linux && (amd64 || arm64)

package check_test

import (
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/kernel/uverbs"
	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/testing/kerneltest"
	"github.com/gorxe/gorxe/qp"
)

var aWrite = request{op: qp.Write, flags: qp.Signaled, remote: 1024, length: 64}

func either[T any](mended bool, wrong, right T) T {
	if mended {
		return right
	}
	return wrong
}

// played has a wrong and a mended program under each name. A name starts with the one finding of the wrong program.
var played = map[string]func(p *player, mended bool){
	"error out-of-range": func(p *player, mended bool) {
		p.connect()
		p.post(request{op: qp.Write, remote: regionLen - 64, length: either[uint32](mended, 65, 64)})
		p.await()
	},
	"error region-access": func(p *player, mended bool) {
		p.connect()
		p.post(request{op: qp.Read, remote: 64, length: 64, rkey: p.register(128, either(mended, qp.LocalWrite, qp.RemoteRead)).RKey})
		p.await()
	},
	"error no-receive": func(p *player, mended bool) {
		p.connect()
		if mended {
			p.receive(p.b.recv, abi.NoticeRecvPosted, p.b.Handle)
		}
		p.post(request{op: qp.Send, length: 64})
		p.await()
	},
	"error buffer-changed": func(p *player, mended bool) {
		p.connect()
		p.post(aWrite)
		p.memory[either(mended, 63, 64)]++
		p.await()
	},
	"error send-queue-overflow": func(p *player, mended bool) {
		p.connect()
		for range 4 {
			p.post(request{op: qp.Write, flags: either(mended, 0, qp.Signaled), remote: 64, length: 64})
			p.await()
		}
	},
	"error use-after-destroy": func(p *player, mended bool) {
		must[abi.Empty](p, abi.CmdDestroyQP, abi.Object{Handle: either(mended, p.a, p.b).Handle})
		handle := p.a.Handle
		p.recreate()
		_ = p.try(abi.CmdQueryQP, abi.Encode(abi.Object{Handle: handle}))
	},
	"error use-after-destroy: twice, with the library's mark": func(p *player, mended bool) {
		must[abi.Empty](p, abi.CmdDeregMR, p.mr.Handle)
		if !mended {
			assert.Equal(p.t, unix.ENOENT, p.try(abi.CmdDeregMR, abi.Encode(p.mr.Handle|abi.DestroyedBit)))
		}
	},
	"error wrong-device": func(p *player, mended bool) {
		p.open()
		p.init.PD = p.pd
		p.init.SendCQ = p.cq.handle
		p.init.RecvCQ = either(mended, p.init.RecvCQ, p.cq.handle)
		_ = p.try(abi.CmdCreateQP, abi.Encode(abi.CreateQP{QPInit: p.init}))
	},
	"error region-discarded": func(p *player, mended bool) {
		p.connect()
		start := addressOf(p.memory) + either[uint64](mended, 0, regionLen/2)
		p.host.Discard(os.Getpid(), uverbs.Unmapping{Site: p.Site(), Start: start, End: start + regionLen/2, Newest: math.MaxUint64}, false)
		p.post(aWrite)
		p.await()
	},
	"error used-after-fork": func(p *player, mended bool) {
		creator := check.Site{Thread: process.Thread(either(mended, os.Getppid(), os.Getpid()))}
		p.checker.NewChannel(creator).CheckCaller(p.Site(), "rdma_create_id")
	},
	"warning lost-wakeup": func(p *player, mended bool) {
		p.connect()
		p.post(aWrite)
		if !mended {
			p.letPacketsArrive()
		}
		p.arm()
		p.letPacketsArrive()
		time.Sleep(300 * time.Millisecond)
		p.interrupt()
	},
	"warning work-discarded": func(p *player, mended bool) {
		p.connect()
		p.post(aWrite)
		if mended {
			p.await()
		}
		p.move(p.a, qp.Reset)
	},
	"warning qp-not-drained": func(p *player, mended bool) {
		p.connect()
		p.post(aWrite)
		p.letPacketsArrive()
		if mended {
			p.poll()
		}
		must[abi.Empty](p, abi.CmdDestroyQP, abi.Object{Handle: p.a.Handle})
		p.poll()
	},
	"warning qp-not-drained: on an SRQ": func(p *player, mended bool) {
		p.init.HasSRQ = 1
		p.init.SRQ = must[abi.CreateSRQResp](p, abi.CmdCreateSRQ, abi.CreateSRQ{SRQInit: abi.SRQInit{PD: p.pd, MaxWR: 3, MaxSGE: 1}}).Handle
		ring := p.ring(abi.Decode[abi.Mapping](p.Memory[kerneltest.DriverOutAt:]))
		p.recreate()
		p.connect()
		p.receive(ring, abi.NoticeSRQPosted, p.init.SRQ)
		p.post(request{op: qp.Send, length: 64})
		p.await()
		if mended {
			p.move(p.b, qp.Error)
		}
		must[abi.Empty](p, abi.CmdDestroyQP, abi.Object{Handle: p.b.Handle})
		p.receive(ring, abi.NoticeSRQPosted, p.init.SRQ)
	},
	"warning nic-limits: SGEs":   withCaps(abi.QPCaps{RecvSGE: 14}, abi.QPCaps{RecvSGE: 13}),
	"warning nic-limits: inline": withCaps(abi.QPCaps{Inline: 102}, abi.QPCaps{Inline: 101}),
	"warning nic-limits: depth":  withCaps(abi.QPCaps{RecvWR: 8193}, abi.QPCaps{RecvWR: 8192}),
	"warning nic-limits: a CQ": func(p *player, mended bool) {
		if mended {
			must[abi.Empty](p, abi.CmdQueryDevice, abi.Empty{})
		}
		p.init.RecvCQ = p.createCQ(1 << 16).handle
		p.recreate()
		p.connect()
	},
	"warning nic-limits: an empty region": func(p *player, mended bool) { p.register(either[uint64](mended, 0, 1), 0) },
}

func withCaps(wrong, right abi.QPCaps) func(*player, bool) {
	return func(p *player, mended bool) {
		p.init.Caps = either(mended, wrong, right)
		p.recreate()
		p.connect()
	}
}

func TestAWrongProgramDrawsItsFindingAndAMendedOneNone(t *testing.T) {
	for name, play := range played {
		t.Run(name, func(t *testing.T) {
			want, _, _ := strings.Cut(name, ":")
			wrong, mended := newPlayer(t, true), newPlayer(t, true)
			play(wrong, false)
			play(mended, true)
			assert.Equal(t, []string{want}, wrong.findings())
			assert.Empty(t, mended.findings())
		})
	}
}

func TestWhichRequestsNeedAFence(t *testing.T) {
	read := request{op: qp.Read, flags: qp.Signaled, local: 0, remote: 1024, length: 64}
	add := request{op: qp.FetchAdd, flags: qp.Signaled, local: 0, remote: 1024, length: 8}
	write := func(local, remote uint64, flags qp.SendFlags) request {
		return request{op: qp.Write, flags: flags, local: local, remote: remote, length: 64}
	}
	for name, c := range map[string]struct {
		requests []request
		missing  bool
	}{
		"a WRITE to the last byte that is read":  {[]request{read, write(64, 1087, 0)}, true},
		"a WRITE just past that":                 {[]request{read, write(64, 1088, 0)}, false},
		"a WRITE of the last byte that is read":  {[]request{read, write(63, 2048, 0)}, true},
		"a WRITE of what an atomic fetches":      {[]request{add, write(0, 2048, 0)}, true},
		"an atomic on what is read":              {[]request{read, add}, true},
		"a fence on the WRITE":                   {[]request{read, write(0, 1024, qp.Fence)}, false},
		"a fence on a request between":           {[]request{read, write(64, 2048, qp.Fence), write(0, 1024, 0)}, false},
		"a fence on the READ, which is no use":   {[]request{{op: qp.Read, flags: qp.Fence, remote: 1024, length: 64}, write(64, 1024, 0)}, true},
		"a READ after a WRITE":                   {[]request{write(64, 1024, 0), read}, false},
		"READs and atomics as a benchmark posts": {[]request{add, add, read}, false},
	} {
		t.Run(name, func(t *testing.T) {
			together, inTurn := newPlayer(t, true), newPlayer(t, true)
			together.connect()
			inTurn.connect()
			for _, r := range c.requests {
				together.post(r)
				r.flags |= qp.Signaled
				inTurn.post(r)
				inTurn.await()
			}
			together.await()
			assert.Equal(t, either(c.missing, nil, []string{"warning missing-fence"}), together.findings())
			assert.Empty(t, inTurn.findings())
		})
	}
}

func TestWithNoFlagOnlyWhatFailsIsRecorded(t *testing.T) {
	p := newPlayer(t, false)
	for _, name := range []string{"warning nic-limits: SGEs", "warning nic-limits: an empty region"} {
		played[name](p, false)
	}
	require.Empty(t, p.findings())
	played["error wrong-device"](p, false)
	assert.Equal(t, []string{"error verb-failed"}, p.findings())
}
