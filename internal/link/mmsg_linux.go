package link

import (
	"encoding/binary"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// messages is the argument of sendmmsg and recvmmsg, allocated once.
type messages struct {
	headers []mmsghdr
	parts   []messageParts
	stalled bool // the last send found the socket full
}

type mmsghdr struct {
	unix.Msghdr
	length uint32
}

type messageParts struct {
	iov     unix.Iovec
	control [160]byte
	name    [unix.SizeofSockaddrInet6]byte
}

func newMessages(n int) messages {
	m := messages{headers: make([]mmsghdr, n), parts: make([]messageParts, n)}
	for i := range m.headers {
		h, p := &m.headers[i], &m.parts[i]
		h.Name = &p.name[0]
		h.Control = &p.control[0]
		h.Iov = &p.iov
		h.SetIovlen(1)
	}
	return m
}

// prepareReceive makes message i ready to receive into buf.
func (m *messages) prepareReceive(i int, buf []byte) {
	m.setData(i, buf)
	m.headers[i].Namelen = uint32(len(m.parts[i].name))
	m.headers[i].SetControllen(len(m.parts[i].control))
}

// prepareSend makes message i carry data to dst, with no control messages yet.
func (m *messages) prepareSend(i int, data []byte, dst netip.AddrPort) {
	h, name := &m.headers[i], &m.parts[i].name
	m.setData(i, data)
	h.SetControllen(0)
	*name = [len(name)]byte{}
	binary.NativeEndian.PutUint16(name[0:], uint16(family(dst.Addr())))
	binary.BigEndian.PutUint16(name[2:], dst.Port())
	if dst.Addr().Is4() {
		*(*[4]byte)(name[4:]) = dst.Addr().As4()
		h.Namelen = unix.SizeofSockaddrInet4
	} else {
		*(*[16]byte)(name[8:]) = dst.Addr().As16()
		h.Namelen = unix.SizeofSockaddrInet6
	}
}

func (m *messages) setData(i int, data []byte) {
	m.parts[i].iov.Base = unsafe.SliceData(data)
	m.parts[i].iov.SetLen(len(data))
}

// source returns the sender of received message i.
func (m *messages) source(i int) netip.AddrPort {
	name := m.parts[i].name[:]
	port := binary.BigEndian.Uint16(name[2:])
	if binary.NativeEndian.Uint16(name) == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(name[4:])), port)
	}
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(name[8:])), port)
}

// addControl adds a control message to message i and returns the place for its value.
func (m *messages) addControl(i int, level, kind int32, size int) []byte {
	h := &m.headers[i]
	free := m.parts[i].control[h.Controllen:]
	header := (*unix.Cmsghdr)(unsafe.Pointer(&free[0]))
	header.Level = level
	header.Type = kind
	header.SetLen(unix.CmsgLen(size))
	h.SetControllen(int(h.Controllen) + unix.CmsgSpace(size))
	return free[unix.CmsgLen(0):unix.CmsgLen(size)]
}

// controls returns the control messages that came with received message i.
func (m *messages) controls(i int) controls { return m.parts[i].control[:m.headers[i].Controllen] }

type controls []byte

// next removes the first control message and returns it.
func (c *controls) next() (level, kind int32, value []byte) {
	header := (*unix.Cmsghdr)(unsafe.Pointer(&(*c)[0]))
	value = (*c)[unix.CmsgLen(0):header.Len]
	*c = (*c)[min(len(*c), unix.CmsgSpace(len(value))):]
	return header.Level, header.Type, value
}

// The sockets never block, so both calls skip the scheduler's bookkeeping.

func (m *messages) send(fd, from, to int) (int, syscall.Errno) {
	beforeSend()
	return m.call(unix.SYS_SENDMSG, unix.SYS_SENDMMSG, fd, from, to)
}

func (m *messages) receive(fd, from, to int) int {
	n, _ := m.call(unix.SYS_RECVMSG, unix.SYS_RECVMMSG, fd, from, to)
	afterReceive()
	return n
}

func (m *messages) call(forOne, forMany uintptr, fd, from, to int) (int, syscall.Errno) {
	if h := &m.headers[from]; to-from == 1 {
		length, _, errno := syscall.RawSyscall(forOne, uintptr(fd), uintptr(unsafe.Pointer(h)), 0)
		if errno != 0 {
			return 0, errno
		}
		h.length = uint32(length)
		return 1, 0
	}
	n, _, errno := syscall.RawSyscall6(forMany, uintptr(fd), uintptr(unsafe.Pointer(&m.headers[from])), uintptr(to-from), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// dropCount reads a socket's count of lost datagrams from SO_MEMINFO.
func dropCount(fd int) (total uint32, ok bool) {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, errno := syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return info[unix.SK_MEMINFO_DROPS], errno == 0
}
