package agent

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// socketID is inet_diag_sockid, of sock_diag(7).
type socketID struct {
	SrcPort, DstPort [2]byte
	Src, Dst         [16]byte
	Interface        uint32
	Cookie           uint64
}

// diagRequest is inet_diag_req_v2 in a netlink message.
type diagRequest struct {
	Header           unix.NlMsghdr
	Family, Protocol uint8
	_                [6]byte
	ID               socketID
}

// diagAnswer is inet_diag_msg in a netlink message.
type diagAnswer struct {
	Header        unix.NlMsghdr
	Family, State uint8
	_             [2]byte
	ID            socketID
	_             [3]uint32
	UID, Inode    uint32
}

// ownerOf asks the kernel which user has the TCP socket that is connected from client to server.
func ownerOf(client, server netip.AddrPort) (uid int, err error) {
	const anyCookie = 1<<64 - 1
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, ID: socketID{Cookie: anyCookie}}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if client.Addr().Unmap().Is4() {
		request.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request.ID.SrcPort[:], client.Port())
	binary.BigEndian.PutUint16(request.ID.DstPort[:], server.Port())
	copy(request.ID.Src[:], client.Addr().Unmap().AsSlice())
	copy(request.ID.Dst[:], server.Addr().Unmap().AsSlice())

	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	kernel := os.NewFile(uintptr(fd), "sock_diag")
	defer kernel.Close()
	if err := binary.Write(kernel, binary.NativeEndian, request); err != nil {
		return 0, err
	}
	var answer diagAnswer
	message := make([]byte, binary.Size(answer))
	if _, err := kernel.Read(message); err != nil {
		return 0, err
	}
	if _, err := binary.Decode(message, binary.NativeEndian, &answer); err != nil {
		return 0, err
	}
	if answer.Header.Type == unix.NLMSG_ERROR {
		return 0, os.NewSyscallError("sock_diag", syscall.Errno(-binary.NativeEndian.Uint32(message[unix.SizeofNlMsghdr:])))
	}
	// The kernel gives a socket that its owner has closed to root, and may answer with a listener on the client's port.
	if answer.Inode == 0 || answer.State != unix.BPF_TCP_ESTABLISHED {
		return 0, errors.New("the client has closed its end")
	}
	return int(answer.UID), nil
}
