//go:build linux && (amd64 || arm64)

package uverbs

import (
	"bytes"
	"io"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/provider/queue"
	"github.com/gorxe/gorxe/internal/testing/kerneltest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
)

// A rig is an open context on a simulated device, so nothing reaches a real network.
type rig struct {
	kerneltest.Caller
	*testing.T
	network *sim.Network
	context *Context
}

const inAt, outAt, driverOutAt = kerneltest.InAt, kerneltest.OutAt, kerneltest.DriverOutAt

var sharedDoorbellPage = sync.OnceValues(queue.NewDoorbellPage)

func newRig(t *testing.T) *rig {
	network, err := sim.New(sim.Config{})
	require.NoError(t, err)
	simulated, err := network.Open(rxe.Config{})
	require.NoError(t, err)
	doorbellPage, err := sharedDoorbellPage()
	require.NoError(t, err)
	e := bridge.Engine(simulated)
	checker := check.New(&finding.Log{Checking: true, Output: io.Discard}, nil)
	device, err := (&Host{checker: checker, explain: func(error) {}, contexts: map[process.FileID]*Context{}, doorbells: doorbells{page: doorbellPage}}).Add(e, [8]byte{})
	require.NoError(t, err)
	r := &rig{T: t, network: network}
	require.NoError(t, device.Open(0, r.Keep))
	file, _ := r.File(0)
	r.context = device.Context(file)
	require.NoError(t, r.call(abi.CmdGetContext, abi.Encode(abi.Empty{})))

	t.Cleanup(func() {
		device.Close()
		assert.Zero(t, device.counts, "objects outlive their context")
		assert.Equal(t, engine.Census{}, e.Census())
		r.Exit()
		assert.NoError(t, simulated.Close())
	})
	return r
}

func (r *rig) call(command abi.Command, in []byte) error {
	r.WrapCommand(command, in)
	return r.context.Ioctl(&r.Caller, 0)
}

// The handles that populate makes.
const pd, mr, mw, ah, cq, srq, rc, ud = 1, 2, 3, 4, 5, 6, queue.FirstQPHandle, queue.FirstQPHandle + 1

type step struct {
	command abi.Command
	in      []byte
}

func stepOf[In any](command abi.Command, in In) step { return step{command, abi.Encode(in)} }

// population makes one of everything, and brings a QP of each type to RTS.
func population() []step {
	self, group := netip.MustParseAddr("10.0.0.1").As16(), netip.MustParseAddr("239.1.1.1").As16()
	caps := abi.QPCaps{SendWR: 3, RecvWR: 3, SendSGE: 2, RecvSGE: 2}
	modify := func(handle, mask uint32, state uint8) step {
		return stepOf(abi.CmdModifyQP, abi.ModifyQP{Handle: handle, Mask: mask, Dest: abi.QPDest{DGID: self, IsGlobal: 1, Port: 1},
			QPAttr: abi.QPAttr{State: state, Port: 1, PathMTU: 1, DestQPN: 9, Timeout: 1, MaxReadAtomic: 1}})
	}
	return []step{
		stepOf(abi.CmdAllocPD, abi.Empty{}),
		stepOf(abi.CmdRegMR, abi.RegMR{Length: 100, PD: pd, Access: 31}),
		stepOf(abi.CmdAllocMW, abi.AllocMW{PD: pd, Type: 2}),
		stepOf(abi.CmdCreateAH, abi.CreateAH{PD: pd, Attr: abi.AHAttr{DGID: self, IsGlobal: 1, Port: 1}}),
		stepOf(abi.CmdCreateCompChannel, abi.Empty{}),
		stepOf(abi.CmdCreateCQ|abi.Extended, abi.CreateCQEx{CQInit: abi.CQInit{Entries: 3, CompChannel: 2}}),
		stepOf(abi.CmdCreateXSRQ, abi.CreateXSRQ{SRQInit: abi.SRQInit{PD: pd, MaxWR: 3}}),
		stepOf(abi.CmdCreateQP, abi.CreateQP{QPInit: abi.QPInit{PD: pd, SendCQ: cq, RecvCQ: cq, Caps: caps, Type: 2}}),
		stepOf(abi.CmdCreateQP|abi.Extended, abi.CreateQPEx{QPInit: abi.QPInit{PD: pd, SendCQ: cq, RecvCQ: cq, SRQ: srq, HasSRQ: 1, Caps: caps, Type: 4}}),
		modify(rc, 0x39, 1), modify(rc, 0x129181, 2), modify(rc, 0x12e01, 3),
		modify(ud, 0x71, 1), modify(ud, 1, 2), modify(ud, 0x10001, 3),
		stepOf(abi.CmdAttachMulticast, abi.Multicast{GID: group, QP: ud}),
		stepOf(abi.CmdReqNotifyCQ, abi.ReqNotifyCQ{Handle: cq}),
		stepOf(abi.CmdResizeCQ, abi.ResizeCQ{Handle: cq, Entries: 7}),
		stepOf(abi.CmdModifySRQ, abi.ModifySRQ{Handle: srq, Mask: 3, MaxWR: 7, Limit: 1}),
	}
}

func (r *rig) populate() *rig {
	for _, s := range population() {
		require.NoError(r, r.call(s.command, s.in), "command %d", s.command)
	}
	return r
}

// FuzzCommand makes three commands, and checks that closing then frees everything.
func FuzzCommand(f *testing.F) {
	for _, s := range population() {
		f.Add(uint32(s.command), s.in, uint32(abi.CmdDeallocMW), abi.Encode(abi.Handle{Handle: mw}), written(s.command, s.in))
		f.Add(uint32(abi.CmdDestroyQP), abi.Encode(abi.Object{Handle: rc}), uint32(s.command), s.in, abi.Encode(abi.IoctlHeader{Length: 40, NumAttrs: 1}))
	}
	f.Fuzz(func(t *testing.T, first uint32, firstIn []byte, second uint32, secondIn, rawIoctl []byte) {
		r := newRig(t).populate()
		_ = r.call(abi.Command(first), firstIn)
		_ = r.call(abi.Command(second), secondIn)
		copy(r.Memory[:], rawIoctl)
		_ = r.context.Ioctl(&r.Caller, 0)
		_ = r.context.Write(&r.Caller, 0, len(rawIoctl))
		require.NoError(t, r.call(abi.CmdQueryDevice, abi.Encode(abi.Empty{})))
	})
}

// FuzzWorkRequest posts any bytes to both send queues.
func FuzzWorkRequest(f *testing.F) {
	for opcode := range byte(17) {
		entry := make([]byte, 256)
		entry[12], entry[36] = opcode, ah
		f.Add(entry, uint32(1))
	}
	f.Add(bytes.Repeat([]byte{0xff}, 1024), uint32(1<<32-1))
	f.Fuzz(func(t *testing.T, entries []byte, producer uint32) {
		r := newRig(t).populate()
		for _, handle := range []uint32{rc, ud} {
			m := r.context.objects[handle].(*queuePair).send.Mapping()
			_, _ = unix.Pwrite(r.FD(0), entries[:min(len(entries), 1024)], int64(m.Offset)+384)
			_, _ = unix.Pwrite(r.FD(0), abi.Encode(producer), int64(m.Offset)+128)
			require.NoError(t, r.call(abi.CmdPostSend, abi.Encode(abi.PostSend{QP: handle})))
		}
		for range 100 {
			r.network.Step()
		}
	})
}

func TestAdvertisedCountsAreReachedAndEnforced(t *testing.T) {
	if testing.Short() {
		t.Skip("makes 170,000 objects")
	}
	r := newRig(t).populate()
	require.NoError(t, r.call(abi.CmdQueryDevice, abi.Encode(abi.Empty{})))
	attr := abi.Decode[abi.DeviceAttr](r.Memory[outAt:])
	for command, c := range map[abi.Command]struct{ limit, made uint32 }{
		abi.CmdAllocPD: {attr.MaxPD, 1}, abi.CmdCreateAH: {attr.MaxAH, 1}, abi.CmdCreateQP: {attr.MaxQP, 2},
		abi.CmdCreateCQ | abi.Extended: {attr.MaxCQ, 1}, abi.CmdCreateXSRQ: {attr.MaxSRQ, 1},
	} {
		steps := population()
		in := steps[slices.IndexFunc(steps, func(s step) bool { return s.command == command })].in
		for ; c.made < c.limit; c.made++ {
			if err := r.call(command, in); err != nil {
				t.Fatalf("command %d failed after %d of %d: %v", command, c.made, c.limit, err)
			}
		}
		assert.Equal(t, unix.ENOMEM, r.call(command, in), "command %d", command)
	}
}

func TestContextsAreLimited(t *testing.T) {
	device := newRig(t).context.device
	var program kerneltest.Caller
	defer program.Exit()
	for range maxContexts - 1 {
		require.NoError(t, device.Open(0, program.Keep))
	}
	assert.Equal(t, unix.ENFILE, device.Open(0, program.Keep))
	program.Exit()
	require.Eventually(t, func() bool { return len(device.allContexts()) == 1 }, time.Minute, time.Millisecond)
	assert.NoError(t, device.Open(0, program.Keep))
}

func TestBadResponsePointerMakesNothing(t *testing.T) {
	r := newRig(t)
	attrs := [...]abi.IoctlAttr{
		{ID: abi.AttrCommand, Len: 8, Data: uint64(abi.CmdAllocPD)}, {ID: abi.AttrCoreIn, Len: 8}, {ID: abi.AttrCoreOut, Len: 4, Data: 1 << 40},
	}
	copy(r.Memory[:], append(abi.Encode(abi.IoctlHeader{Length: 72, NumAttrs: 3}), abi.Encode(attrs)...))
	assert.Equal(t, unix.EFAULT, r.context.Ioctl(&r.Caller, 0))
	assert.Empty(t, r.context.objects)
}

func TestAddressHandleHoldsItsDomain(t *testing.T) {
	r := newRig(t)
	for _, s := range population()[:ah] {
		require.NoError(t, r.call(s.command, s.in))
	}
	free := func(command abi.Command, handle uint32) error { return r.call(command, abi.Encode(handle)) }
	require.NoError(t, free(abi.CmdDeregMR, mr))
	require.NoError(t, free(abi.CmdDeallocMW, mw))
	assert.Equal(t, unix.EBUSY, free(abi.CmdDeallocPD, pd))
	require.NoError(t, free(abi.CmdDestroyAH, ah))
	assert.NoError(t, free(abi.CmdDeallocPD, pd))
}

func TestAddressHandleKeepsItsServiceLevel(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.call(abi.CmdAllocPD, abi.Encode(abi.Empty{})))
	attr := abi.AHAttr{DGID: netip.MustParseAddr("10.0.0.1").As16(), IsGlobal: 1, Port: 1, SL: 3}
	require.NoError(t, r.call(abi.CmdCreateAH, abi.Encode(abi.CreateAH{PD: pd, Attr: attr})))
	handle := abi.Decode[abi.Handle](r.Memory[outAt:]).Handle
	assert.EqualValues(t, 3, r.context.objects[handle].(*addressHandle).route.Priority)
}

// written gives a command the form in which it is written to the device, with its response at outAt.
func written(command abi.Command, in []byte) []byte {
	const driverOutLen = 32
	cmd := commands[command]
	if command&abi.Extended != 0 {
		return slices.Concat(abi.Encode(abi.WriteHeader{Command: command, InWords: uint16(len(in) / 8), OutWords: uint16(cmd.out / 8)}),
			abi.Encode(abi.ExtendedHeader{Response: outAt, DriverOutWords: driverOutLen / 8}), in)
	}
	body := append(slices.Clone(in), abi.Encode(uint64(driverOutAt))...)
	if cmd.out > 0 {
		copy(body, abi.Encode(uint64(outAt)))
	}
	return append(abi.Encode(abi.WriteHeader{Command: command, InWords: uint16(2 + len(body)/4), OutWords: uint16(cmd.out+driverOutLen) / 4}), body...)
}

func TestCommandsMayBeWritten(t *testing.T) {
	r := newRig(t)
	write := func(b []byte) error { return r.context.Write(&r.Caller, 0, copy(r.Memory[:], b)) }
	for _, s := range population() {
		require.NoError(t, write(written(s.command, s.in)), "command %d", s.command)
		if s.command == abi.CmdCreateQP {
			assert.EqualValues(t, rc, abi.Decode[abi.CreateQPResp](r.Memory[outAt:]).Handle)
			mappings := abi.Decode[abi.QPMappings](r.Memory[outAt+abi.Size[abi.CreateQPResp]():])
			assert.Equal(t, r.context.objects[rc].(*queuePair).send.Mapping(), mappings.Send)
		}
	}
	for _, s := range population() {
		whole := written(s.command, s.in)
		assert.Equal(t, unix.EINVAL, write(whole[:len(whole)-4]), "command %d, cut short", s.command)
	}
}

func TestIoctlOnlyLibraryIsToldWhyItFails(t *testing.T) {
	r := newRig(t)
	var explained []error
	device := r.context.device
	device.explain = func(err error) { explained = append(explained, err) }
	const getContext = 3 // a method of the device object
	copy(r.Memory[:], abi.Encode(abi.IoctlHeader{Length: 24, Method: getContext}))
	assert.Equal(t, unix.EPROTONOSUPPORT, r.context.Ioctl(&r.Caller, 0))
	assert.Empty(t, explained, "this library has sent a classic command, so it can fall back")

	require.NoError(t, device.Open(0, r.Keep))
	fresh, _ := r.File(2)
	assert.Equal(t, unix.EPROTONOSUPPORT, device.Context(fresh).Ioctl(&r.Caller, 0))
	assert.Equal(t, []error{errIoctlOnly}, explained)
}
