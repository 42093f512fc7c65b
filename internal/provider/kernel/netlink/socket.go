//go:build linux && (amd64 || arm64)

package netlink

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A stand-in is a real netlink socket of the one protocol that has no kernel behind it, so it can be bound,
// polled and read with no help. Only what the program sends has to be caught, and we keep no record of it.

// standInPermissions marks a stand-in. It is NETLINK_PERMISSIONS of intercept/preload/c/protocol.h.
const standInPermissions = 0o1604

// NewStandIn returns a stand-in of a type that socket(2) takes.
func NewStandIn(kind int) (int, error) {
	if unix.Access(socketList, unix.R_OK) != nil {
		return 0, unix.EPROTONOSUPPORT
	}
	fd, err := unix.Socket(unix.AF_NETLINK, kind|unix.SOCK_CLOEXEC, unix.NETLINK_USERSOCK)
	if err == nil && unix.Fchmod(fd, standInPermissions) != nil {
		unix.Close(fd)
		return 0, unix.EPROTONOSUPPORT
	}
	return fd, err
}

const socketList = "/proc/self/net/netlink"

// PortOfStandIn returns where a socket is bound, if it is a stand-in that has been.
func PortOfStandIn(inode uint64, mode uint32) (port uint32, ok bool) {
	if mode != unix.S_IFSOCK|standInPermissions {
		return 0, false
	}
	// The list leaves out a socket that is not bound, but can also pass over one while others are closing.
	const readings = 50
	for i := 0; i < readings && !ok; i++ {
		port, ok = listedPort(inode)
	}
	return port, ok
}

func listedPort(inode uint64) (port uint32, ok bool) {
	const portColumn, inodeColumn = 2, 9
	list, _ := os.ReadFile(socketList)
	for line := range strings.Lines(string(list)) {
		if columns := strings.Fields(line); len(columns) > inodeColumn && columns[inodeColumn] == strconv.FormatUint(inode, 10) {
			number, err := strconv.ParseUint(columns[portColumn], 10, 32)
			return uint32(number), err == nil
		}
	}
	return 0, false
}

// waiting bounds the deliveries that wait for their readers, since each keeps a descriptor.
var waiting = make(chan struct{}, 64)

// Deliver sends messages to a stand-in. Those that do not fit in its buffer follow as it is read.
func Deliver(port uint32, messages []Message) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_USERSOCK)
	if err != nil {
		return unix.ENOBUFS
	}
	sendAll := func() error {
		for len(messages) > 0 {
			messages[0].Pid = port
			if err := unix.Sendto(fd, messages[0].Encode(), unix.MSG_DONTWAIT, &unix.SockaddrNetlink{Pid: port}); err == nil {
				messages = messages[1:]
			} else if !errors.Is(err, unix.EINTR) {
				return err
			}
		}
		return nil
	}
	if err := sendAll(); !errors.Is(err, unix.EAGAIN) {
		unix.Close(fd)
		return err
	}
	select {
	case waiting <- struct{}{}:
		go func() {
			// A blocking send would tie up a thread. The error changes when the reader has gone.
			for errors.Is(sendAll(), unix.EAGAIN) {
				time.Sleep(10 * time.Millisecond)
			}
			unix.Close(fd)
			<-waiting
		}()
		return nil
	default:
		unix.Close(fd)
		return unix.ENOBUFS
	}
}
