package agent

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// socketID is inet_diag_sockid, of sock_diag(7).
type socketID struct {
	SrcPort, DstPort [2]byte
	Src, Dst         [16]byte
	Interface        uint32
	Cookie           uint64
}

// diagRequest is inet_diag_req_v2.
type diagRequest struct {
	Family, Protocol uint8
	_                [6]byte
	ID               socketID
}

// diagAnswer is inet_diag_msg.
type diagAnswer struct {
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
	if client.Addr().Unmap().Is4() {
		request.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request.ID.SrcPort[:], client.Port())
	binary.BigEndian.PutUint16(request.ID.DstPort[:], server.Port())
	copy(request.ID.Src[:], client.Addr().Unmap().AsSlice())
	copy(request.ID.Dst[:], server.Addr().Unmap().AsSlice())

	kernel, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err != nil {
		return 0, err
	}
	defer kernel.Close()
	data, _ := binary.Append(nil, binary.NativeEndian, request) // it has a fixed size
	replies, err := kernel.Execute(netlink.Message{Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request}, Data: data})
	if err != nil {
		return 0, err
	}
	var answer diagAnswer
	if _, err := binary.Decode(replies[0].Data, binary.NativeEndian, &answer); err != nil {
		return 0, err
	}
	// The kernel gives a socket that its owner has closed to root, and may answer with a listener on the client's port.
	if answer.Inode == 0 || answer.State != unix.BPF_TCP_ESTABLISHED {
		return 0, errors.New("the client has closed its end")
	}
	return int(answer.UID), nil
}
