package link

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// WatchCarrier implements Carrier, for the interface of the first address.
func (l *udpLink) WatchCarrier(f func(up bool)) (stop func()) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return func() {}
	}
	news := os.NewFile(uintptr(fd), "rtnetlink")
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_LINK}); err != nil {
		news.Close()
		return func() {}
	}
	index := l.unicast[0].iface.Index
	look := func() {
		if all, err := syscall.NetlinkRIB(unix.RTM_GETLINK, unix.AF_UNSPEC); err == nil {
			reportCarrier(all, index, f)
		}
	}
	look()
	var reader sync.WaitGroup
	reader.Go(func() {
		buffer := make([]byte, 32<<10)
		for {
			switch n, err := news.Read(buffer); {
			case errors.Is(err, unix.ENOBUFS): // some news was lost, so what is queued is stale
				discardQueued(news, buffer)
				look()
			case err != nil:
				return
			default:
				reportCarrier(buffer[:n], index, f)
			}
		}
	})
	return func() {
		news.Close()
		reader.Wait()
	}
}

func discardQueued(socket *os.File, buffer []byte) {
	conn, _ := socket.SyscallConn() // fails only for a nil file
	_ = conn.Control(func(fd uintptr) {
		for err := error(nil); err == nil; {
			_, err = unix.Read(int(fd), buffer)
		}
	})
}

// reportCarrier calls f for each rtnetlink message about one interface. It goes by
// IFF_LOWER_UP, since IFF_RUNNING may follow the carrier up to a second late.
func reportCarrier(data []byte, index int, f func(up bool)) {
	messages, _ := syscall.ParseNetlinkMessage(data)
	for _, m := range messages {
		var info unix.IfInfomsg
		_, err := binary.Decode(m.Data, binary.NativeEndian, &info)
		// A bridge speaks of its ports in a family of its own.
		if err != nil || info.Family != unix.AF_UNSPEC || int(info.Index) != index {
			continue
		}
		switch m.Header.Type {
		case unix.RTM_NEWLINK:
			f(info.Flags&unix.IFF_LOWER_UP != 0)
		case unix.RTM_DELLINK:
			f(false)
		}
	}
}
