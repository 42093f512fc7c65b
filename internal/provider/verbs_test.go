//go:build linux && (amd64 || arm64)

package provider_test

import (
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
)

// Values of ibv_wc_status and ibv_event_type.
const (
	statusLocalQPOperation = 2
	statusLocalProtection  = 4
	eventCQError           = 0
	eventSRQLimit          = 15
)

func TestWrite(t *testing.T) {
	if inside(t) {
		openVerbs(t).checkWrite()
	}
}

func TestBadCommandsGetErrnos(t *testing.T) {
	if !inside(t) {
		return
	}
	v, other := openVerbs(t), openVerbs(t)
	const unmapped = 0x10
	command := func(c abi.Command) abi.IoctlAttr { return abi.IoctlAttr{ID: abi.AttrCommand, Len: 8, Data: uint64(c)} }
	readOnly := page(t)
	require.NoError(t, unix.Mprotect(readOnly, unix.PROT_READ))
	register := func(start, length uint64, access uint32) error {
		return try(v, abi.CmdRegMR, abi.RegMR{Start: start, IOVA: start, Length: length, PD: v.pd, Access: access})
	}
	q := v.createQP(v.createCQ(1, -1), 0)
	_, _, badHeader := unix.Syscall(unix.SYS_IOCTL, uintptr(v.fd), abi.VerbsIoctl, unmapped)

	for name, c := range map[string]struct{ got, want error }{
		"header pointer":     {badHeader, unix.EFAULT},
		"input pointer":      {v.ioctl(command(abi.CmdQueryPort), abi.IoctlAttr{ID: abi.AttrCoreIn, Len: 16, Data: unmapped}), unix.EFAULT},
		"output pointer":     {v.ioctl(command(abi.CmdAllocPD), abi.IoctlAttr{ID: abi.AttrCoreIn, Len: 8}, abi.IoctlAttr{ID: abi.AttrCoreOut, Len: 4, Data: unmapped}), unix.EFAULT},
		"short input":        {v.ioctl(command(abi.CmdQueryDevice)), unix.ENOSPC},
		"unknown command":    {try(v, 77, abi.Empty{}), unix.EOPNOTSUPP},
		"second context":     {try(v, abi.CmdGetContext, abi.Empty{}), unix.EINVAL},
		"port 2":             {try(v, abi.CmdQueryPort, abi.QueryPort{Port: 2}), unix.EINVAL},
		"unknown handle":     {try(v, abi.CmdDeregMR, abi.Handle{Handle: 999}), unix.ENOENT},
		"handle of a QP":     {try(v, abi.CmdDeallocPD, abi.Handle{Handle: q.handle}), unix.EINVAL},
		"another's handle":   {try(other, abi.CmdDestroyQP, abi.Object{Handle: q.handle}), unix.ENOENT},
		"PD in use":          {try(v, abi.CmdDeallocPD, abi.Handle{Handle: v.pd}), unix.EBUSY},
		"CQ in use":          {try(v, abi.CmdDestroyCQ, abi.Object{Handle: q.cq.handle}), unix.EBUSY},
		"not a channel":      {try(v, abi.CmdCreateCQ, abi.CreateCQ{CQInit: abi.CQInit{Entries: 1, CompChannel: 1}}), unix.EBADF},
		"unmapped region":    {register(unmapped, 100, 0), unix.EFAULT},
		"wrapping region":    {register(addressOf(readOnly), 1<<64-1, 0), unix.EINVAL},
		"read-only, written": {register(addressOf(readOnly), 100, allAccess), unix.EFAULT},
		"read-only, read":    {register(addressOf(readOnly), 100, 0), nil},
		"unmapped on demand": {register(unmapped, 100, abi.AccessOnDemand), nil},
		"RESET to RTS":       {try(v, abi.CmdModifyQP, abi.ModifyQP{Handle: q.handle, Mask: 1, QPAttr: abi.QPAttr{State: 3}}), unix.EINVAL},
		"truncation":         {unix.Ftruncate(v.fd, 0), unix.EPERM},
	} {
		assert.Equal(t, c.want, c.got, name)
	}
	assert.Equal(t, unix.EINVAL, v.ringDoorbell(q), "posting in RESET")
	v.checkWrite()
}

func TestAdvertisedQueueLimitsAreExact(t *testing.T) {
	if !inside(t) {
		return
	}
	v := openVerbs(t)
	limits := must[abi.DeviceAttr](v, abi.CmdQueryDevice, abi.Empty{})
	c := v.createCQ(limits.MaxCQE, -1)
	assert.Equal(t, unix.EINVAL, try(v, abi.CmdCreateCQ, abi.CreateCQ{CQInit: abi.CQInit{Entries: limits.MaxCQE + 1, CompChannel: -1}}))
	for extra, want := range []error{nil, unix.EINVAL} {
		depth, sges := limits.MaxQPWR, limits.MaxSGE
		for _, caps := range []abi.QPCaps{
			{SendWR: depth + uint32(extra), SendSGE: sges}, {RecvWR: depth + uint32(extra), RecvSGE: sges},
			{SendWR: 1, SendSGE: sges + uint32(extra)}, {RecvWR: 1, RecvSGE: sges + uint32(extra)},
		} {
			init := abi.QPInit{PD: v.pd, SendCQ: c.handle, RecvCQ: c.handle, Type: 2, Caps: caps}
			assert.Equal(t, want, try(v, abi.CmdCreateQP, abi.CreateQP{QPInit: init}), "%+v", caps)
		}
		srq := abi.SRQInit{PD: v.pd, MaxWR: limits.MaxSRQWR + uint32(extra), MaxSGE: limits.MaxSRQSGE}
		assert.Equal(t, want, try(v, abi.CmdCreateSRQ, abi.CreateSRQ{SRQInit: srq}))
	}
}

func TestUnmappedRegionGivesErrorCompletions(t *testing.T) {
	if !inside(t) {
		return
	}
	v, good, gone := openVerbs(t), page(t), page(t)
	goodMR, goneMR := v.register(good), v.register(gone)
	from, to := v.loopback(v.createCQ(7, -1)), v.loopback(v.createCQ(7, -1))
	// Unlike munmap, this keeps the address from being used for something else.
	require.NoError(t, unix.Mprotect(gone, unix.PROT_NONE))

	v.post(from, 1, opWrite, gone[:64], goneMR.LKey, addressOf(good), goodMR.RKey)
	_, status := v.poll(from.cq)
	assert.EqualValues(t, statusLocalProtection, status)

	v.post(to, 1, opWrite, good[:64], goodMR.LKey, addressOf(gone), goneMR.RKey)
	_, status = v.poll(to.cq)
	assert.NotZero(t, status)
	v.checkWrite()
}

func TestMalformedRequestGivesAnErrorCompletion(t *testing.T) {
	if !inside(t) {
		return
	}
	v, buffer := openVerbs(t), page(t)
	mr := v.register(buffer)
	for name, spoil := range map[string]func(entry []byte){
		"opcode":        func(e []byte) { native.PutUint32(e[12:], 0x100) },
		"SGE count":     func(e []byte) { native.PutUint32(e[196:], 1<<31) },
		"inline length": func(e []byte) { native.PutUint32(e[16:], 8); native.PutUint32(e[184:], 1<<20) },
	} {
		q := v.loopback(v.createCQ(7, -1))
		spoil(q.stage(9, opWrite, buffer[:8], mr.LKey, addressOf(buffer), mr.RKey))
		q.send.advance(q.send.producer())
		require.NoError(t, v.ringDoorbell(q))
		id, status := v.poll(q.cq)
		assert.EqualValues(t, 9, id, name)
		assert.EqualValues(t, statusLocalQPOperation, status, name)
	}
}

func TestScribbledQueuesHarmNobodyElse(t *testing.T) {
	if !inside(t) {
		return
	}
	v, noise := openVerbs(t), rand.NewChaCha8([32]byte{})
	buffer := page(t)
	mr := v.register(buffer)
	for range 50 {
		victim, sender := v.createQP(v.createCQ(7, -1), 0), v.createQP(v.createCQ(7, -1), 0)
		v.connect(victim, sender.number)
		v.connect(sender, victim.number)
		for _, r := range []ring{victim.recv, victim.cq.ring, victim.send} {
			_, _ = noise.Read(r)
		}
		v.post(sender, 1, opSend, buffer[:8], mr.LKey, 0, 0)
		_ = v.ringDoorbell(victim)
		_ = try(v, abi.CmdResizeCQ, abi.ResizeCQ{Handle: victim.cq.handle, Entries: 3})
		must[abi.EventsReported](v, abi.CmdDestroyQP, abi.Object{Handle: victim.handle})
		must[abi.EventsReported](v, abi.CmdDestroyQP, abi.Object{Handle: sender.handle})
	}
	v.checkWrite()
}

func readRecord(t *testing.T, fd, size int) []byte {
	t.Helper()
	record := make([]byte, size)
	n, err := unix.Read(fd, record)
	require.NoError(t, err)
	require.Equal(t, size, n)
	return record
}

func TestDestroyCountsOnlyTheEventsThatWereRead(t *testing.T) {
	if !inside(t) {
		return
	}
	v, buffer := openVerbs(t), page(t)
	mr := v.register(buffer)
	channel := int(must[abi.Handle](v, abi.CmdCreateCompChannel, abi.Empty{}).Handle)
	q := v.loopback(v.createCQ(7, channel))
	for _, arm := range []bool{true, false, true, true} {
		if arm {
			must[abi.Empty](v, abi.CmdReqNotifyCQ, abi.ReqNotifyCQ{Handle: q.cq.handle})
		}
		v.post(q, 1, opWrite, buffer[:8], mr.LKey, addressOf(buffer[8:]), mr.RKey)
		v.poll(q.cq)
	}
	must[abi.EventsReported](v, abi.CmdDestroyQP, abi.Object{Handle: q.handle})
	queued, err := unix.IoctlGetInt(channel, unix.TIOCINQ)
	require.NoError(t, err)
	assert.Equal(t, 3*8, queued)
	assert.EqualValues(t, cqUserHandle, native.Uint64(readRecord(t, channel, 8)))

	assert.Equal(t, abi.DestroyCQResp{CompEvents: 1}, must[abi.DestroyCQResp](v, abi.CmdDestroyCQ, abi.Object{Handle: q.cq.handle}))
	require.NoError(t, unix.SetNonblock(channel, true))
	_, err = unix.Read(channel, make([]byte, 8))
	assert.Equal(t, unix.EAGAIN, err, "an event for a destroyed CQ is left")
}

func TestCQOverflowIsAnAsyncEvent(t *testing.T) {
	if !inside(t) {
		return
	}
	v, buffer := openVerbs(t), page(t)
	q, mr := v.loopback(v.createCQ(1, -1)), v.register(buffer)
	for range 2 {
		v.post(q, 1, opWrite, buffer[:8], mr.LKey, addressOf(buffer[8:]), mr.RKey)
	}
	assert.Equal(t, abi.AsyncEvent{UserHandle: cqUserHandle, Type: eventCQError}, abi.Decode[abi.AsyncEvent](readRecord(t, v.asyncFD, 16)))
}

func TestSRQResizeAndLimit(t *testing.T) {
	if !inside(t) {
		return
	}
	const userHandle = 0x5151
	v, buffer, reply := openVerbs(t), page(t), page(t)
	mr := v.register(buffer)
	srq := must[abi.CreateSRQResp](v, abi.CmdCreateSRQ, abi.CreateSRQ{UserHandle: userHandle, SRQInit: abi.SRQInit{PD: v.pd, MaxWR: 3, MaxSGE: 1}}).Handle
	queue := v.mmap(abi.Decode[abi.Mapping](v.driverOut))
	queue.postRecv(11, buffer[100:200], mr.LKey)
	queue.postRecv(12, buffer[200:300], mr.LKey)

	where := abi.IoctlAttr{ID: abi.AttrDriverIn, Len: 8, Data: addressOf(reply)}
	assert.Equal(t, unix.EINVAL, try(v, abi.CmdModifySRQ, abi.ModifySRQ{Handle: srq, Mask: abi.SRQMaxWR, MaxWR: 1}, where))
	must[abi.Empty](v, abi.CmdModifySRQ, abi.ModifySRQ{Handle: srq, Mask: abi.SRQMaxWR | abi.SRQLimit, MaxWR: 15, Limit: 2}, where)
	assert.False(t, v.mmap(abi.Decode[abi.Mapping](reply)).empty())
	assert.Equal(t, abi.QuerySRQResp{MaxWR: 15, MaxSGE: 1, Limit: 2}, must[abi.QuerySRQResp](v, abi.CmdQuerySRQ, abi.Object{Handle: srq}))

	receiver, sender := v.createQP(v.createCQ(7, -1), srq), v.createQP(v.createCQ(7, -1), 0)
	v.connect(receiver, sender.number)
	v.post(v.connect(sender, receiver.number), 1, opSend, buffer[:8], mr.LKey, 0, 0)
	id, status := v.poll(receiver.cq)
	assert.Equal(t, [2]uint64{11, 0}, [2]uint64{id, uint64(status)})
	assert.Equal(t, abi.AsyncEvent{UserHandle: userHandle, Type: eventSRQLimit}, abi.Decode[abi.AsyncEvent](readRecord(t, v.asyncFD, 16)))
}

func TestClosingTheDeviceFreesItsQPs(t *testing.T) {
	if !inside(t) {
		return
	}
	v, buffer := openVerbs(t), page(t)
	mr := v.register(buffer)
	doomed := openVerbs(t)
	target, q := doomed.createQP(doomed.createCQ(7, -1), 0), v.createQP(v.createCQ(7, -1), 0)
	doomed.connect(target, q.number)
	v.connect(q, target.number)
	targetMR := doomed.register(buffer)
	write := func() uint32 {
		v.post(q, 1, opWrite, buffer[:8], mr.LKey, addressOf(buffer[8:]), targetMR.RKey)
		_, status := v.poll(q.cq)
		return status
	}
	require.Zero(t, write())

	for _, r := range []ring{target.send, target.recv, target.cq.ring} {
		require.NoError(t, unix.Munmap(r))
	}
	require.NoError(t, unix.Close(doomed.fd))
	_, err := os.NewFile(uintptr(doomed.asyncFD), "async").Read(make([]byte, 16)) // ends when all is freed
	require.Error(t, err)
	assert.NotZero(t, write())
}
