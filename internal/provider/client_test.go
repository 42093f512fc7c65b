//go:build linux && (amd64 || arm64)

package provider_test

import (
	"encoding/binary"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/kernel/sysfs"
)

// This file is a small libibverbs, so that tests can do what the real one never would.

var native = binary.NativeEndian

func open(t *testing.T, path string) int {
	t.Helper()
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	return fd
}

func deviceAddr(t *testing.T) netip.Addr {
	text, err := os.ReadFile(sysfs.MarkerPath)
	require.NoError(t, err)
	return netip.MustParseAddr(strings.TrimSpace(string(text)))
}

// page returns memory that the Go runtime will not move.
func page(t *testing.T) []byte {
	b, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	return b
}

func addressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(&b[0]))) }

type verbs struct {
	t                  *testing.T
	fd, asyncFD        int
	pd                 uint32
	in, out, driverOut []byte
}

func openVerbs(t *testing.T) *verbs {
	v := &verbs{t: t, fd: open(t, verbsPath), in: page(t), out: page(t), driverOut: page(t)}
	v.asyncFD = int(must[abi.GetContextResp](v, abi.CmdGetContext, abi.Empty{}).AsyncFD)
	v.pd = must[abi.Handle](v, abi.CmdAllocPD, abi.Empty{}).Handle
	return v
}

func (v *verbs) ioctl(attrs ...abi.IoctlAttr) error {
	request := abi.Encode(abi.IoctlHeader{Length: uint16(24 + 16*len(attrs)), Method: abi.MethodInvokeWrite, NumAttrs: uint16(len(attrs))})
	for _, a := range attrs {
		request = append(request, abi.Encode(a)...)
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(v.fd), abi.VerbsIoctl, uintptr(unsafe.Pointer(&request[0]))); errno != 0 {
		return errno
	}
	return nil
}

func try[In any](v *verbs, command abi.Command, in In, more ...abi.IoctlAttr) error {
	clear(v.in)
	input := abi.IoctlAttr{ID: abi.AttrCoreIn, Len: uint16(copy(v.in, abi.Encode(in))), Data: addressOf(v.in)}
	if input.Len <= 8 {
		input.Data = native.Uint64(v.in)
	}
	return v.ioctl(append([]abi.IoctlAttr{
		{ID: abi.AttrCommand, Len: 8, Data: uint64(command)}, input,
		{ID: abi.AttrCoreOut, Len: 512, Data: addressOf(v.out)},
		{ID: abi.AttrDriverOut, Len: 64, Data: addressOf(v.driverOut)},
	}, more...)...)
}

func must[Out, In any](v *verbs, command abi.Command, in In, more ...abi.IoctlAttr) Out {
	v.t.Helper()
	require.NoError(v.t, try(v, command, in, more...), "command %d", command)
	return abi.Decode[Out](v.out)
}

const allAccess = 15

func (v *verbs) register(b []byte) abi.RegMRResp {
	return must[abi.RegMRResp](v, abi.CmdRegMR, abi.RegMR{Start: addressOf(b), Length: uint64(len(b)), IOVA: addressOf(b), PD: v.pd, Access: allAccess})
}

// A ring is a mapped struct rxe_queue_buf.
type ring []byte

func (v *verbs) mmap(m abi.Mapping) ring {
	b, err := unix.Mmap(v.fd, int64(m.Offset), int(m.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(v.t, err)
	return b
}

func (r ring) producer() *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&r[128])) }
func (r ring) consumer() *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&r[256])) }
func (r ring) entry(i uint32) []byte    { return r[384+i<<native.Uint32(r):][:1<<native.Uint32(r)] }
func (r ring) advance(i *atomic.Uint32) { i.Store((i.Load() + 1) & native.Uint32(r[4:])) }
func (r ring) empty() bool              { return r.producer().Load() == r.consumer().Load() }

type cq struct {
	handle uint32
	ring
}

const cqUserHandle = 0xc0c0

func (v *verbs) createCQ(entries uint32, channel int) cq {
	resp := must[abi.CreateCQResp](v, abi.CmdCreateCQ, abi.CreateCQ{CQInit: abi.CQInit{UserHandle: cqUserHandle, Entries: entries, CompChannel: int32(channel)}})
	return cq{resp.Handle, v.mmap(abi.Decode[abi.Mapping](v.driverOut))}
}

func (v *verbs) waitFor(c cq) {
	v.t.Helper()
	require.Eventually(v.t, func() bool { return !c.empty() }, patience, time.Millisecond, "no completion")
}

// poll returns the next completion's ID and status.
func (v *verbs) poll(c cq) (id uint64, status uint32) {
	v.t.Helper()
	v.waitFor(c)
	defer c.advance(c.consumer())
	entry := c.entry(c.consumer().Load())
	return native.Uint64(entry), native.Uint32(entry[8:])
}

type queuePair struct {
	handle, number uint32
	cq             cq
	send, recv     ring
}

const qpUserHandle = 0x9090

// createQP makes an RC QP. Its receives come from srq, unless that is 0.
func (v *verbs) createQP(c cq, srq uint32) queuePair {
	resp := must[abi.CreateQPResp](v, abi.CmdCreateQP, abi.CreateQP{QPInit: abi.QPInit{
		UserHandle: qpUserHandle, PD: v.pd, SendCQ: c.handle, RecvCQ: c.handle, SRQ: srq, HasSRQ: abi.Flag(srq != 0), SignalAll: 1, Type: 2,
		Caps: abi.QPCaps{SendWR: 7, RecvWR: 7, SendSGE: 1, RecvSGE: 1},
	}})
	mappings := abi.Decode[abi.QPMappings](v.driverOut)
	q := queuePair{handle: resp.Handle, number: resp.QPN, cq: c, send: v.mmap(mappings.Send)}
	if srq == 0 {
		q.recv = v.mmap(mappings.Recv)
	}
	return q
}

// connect brings q to RTS, towards a QP of the same device.
func (v *verbs) connect(q queuePair, peer uint32) queuePair {
	const toInit, toRTR, toRTS = 0x39, 0x129181, 0x12e01 // the masks of ibv_rc_pingpong
	m := abi.ModifyQP{
		Handle: q.handle, Dest: abi.QPDest{DGID: deviceAddr(v.t).As16(), IsGlobal: 1, Port: 1, HopLimit: 1},
		QPAttr: abi.QPAttr{
			Port: 1, Access: allAccess, PathMTU: 3, DestQPN: peer, MaxReadAtomic: 1, MaxDestReadAtomic: 1,
			MinRNRTimer: 12, Timeout: 16, RetryCount: 6, RNRRetry: 7,
		},
	}
	for _, m.Mask = range []uint32{toInit, toRTR, toRTS} {
		m.State++
		must[abi.Empty](v, abi.CmdModifyQP, m)
	}
	return q
}

// loopback returns a QP that is connected to itself.
func (v *verbs) loopback(c cq) queuePair {
	q := v.createQP(c, 0)
	return v.connect(q, q.number)
}

const opWrite, opSend = 0, 2

func putSGE(entry []byte, dma int, b []byte, key uint32) {
	native.PutUint32(entry[dma:], uint32(len(b)))
	native.PutUint32(entry[dma+12:], 1)
	native.PutUint64(entry[dma+24:], addressOf(b))
	native.PutUint32(entry[dma+32:], uint32(len(b)))
	native.PutUint32(entry[dma+36:], key)
}

// stage adds a request to the send queue, and returns its entry.
func (q queuePair) stage(id uint64, opcode uint32, from []byte, lkey uint32, to uint64, rkey uint32) []byte {
	entry := q.send.entry(q.send.producer().Load())
	clear(entry)
	native.PutUint64(entry, id)
	native.PutUint32(entry[12:], opcode)
	native.PutUint64(entry[24:], to)
	native.PutUint32(entry[32:], rkey)
	putSGE(entry, 184, from, lkey)
	return entry
}

func (v *verbs) ringDoorbell(q queuePair) error {
	_, err := unix.Write(v.fd, append(abi.Encode(abi.WriteHeader{Command: abi.CmdPostSend, InWords: 8, OutWords: 1}),
		abi.Encode(abi.PostSend{Response: addressOf(v.out), QP: q.handle})...))
	return err
}

func (v *verbs) post(q queuePair, id uint64, opcode uint32, from []byte, lkey uint32, to uint64, rkey uint32) {
	q.stage(id, opcode, from, lkey, to, rkey)
	q.send.advance(q.send.producer())
	require.NoError(v.t, v.ringDoorbell(q))
}

func (r ring) postRecv(id uint64, into []byte, key uint32) {
	entry := r.entry(r.producer().Load())
	native.PutUint64(entry, id)
	putSGE(entry, 16, into, key)
	r.advance(r.producer())
}

// checkWrite proves that the context works, with an RDMA WRITE on a new QP.
func (v *verbs) checkWrite() {
	v.t.Helper()
	q, buffer := v.loopback(v.createCQ(7, -1)), page(v.t)
	mr := v.register(buffer)
	copy(buffer, "hello")
	v.post(q, 7, opWrite, buffer[:5], mr.LKey, addressOf(buffer[100:]), mr.RKey)
	id, status := v.poll(q.cq)
	require.Equal(v.t, [2]uint64{7, 0}, [2]uint64{id, uint64(status)})
	require.Equal(v.t, "hello", string(buffer[100:105]))
}

// A cmChannel is an open rdma_cm device.
type cmChannel struct {
	t   *testing.T
	fd  int
	out []byte
}

func openCM(t *testing.T) cmChannel { return cmChannel{t, open(t, sysfs.CMPath), page(t)} }

func tryCM[In any](c cmChannel, command abi.CMCommand, in In) error {
	body := abi.Encode(in)
	_, err := unix.Write(c.fd, append(abi.Encode(abi.CMHeader{Command: command, In: uint16(len(body)), Out: 512}), body...))
	return err
}

func (c cmChannel) createID() uint32 {
	require.NoError(c.t, tryCM(c, abi.CMCreateID, abi.CreateID{UserHandle: 1, Response: addressOf(c.out), PortSpace: 0x106}))
	return native.Uint32(c.out)
}

func (c cmChannel) bind(id uint32, port uint16) error {
	return tryCM(c, abi.CMBindIP, abi.BindIP{ID: id, Addr: abi.SockAddrOf(netip.AddrPortFrom(deviceAddr(c.t), port))})
}

func (c cmChannel) getEvent() (abi.CMEvent, error) {
	err := tryCM(c, abi.CMGetEvent, abi.GetEvent{Response: addressOf(c.out)})
	return abi.Decode[abi.CMEvent](c.out), err
}
