package link

import (
	"encoding/binary"
	"errors"
	"sync"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// WatchCarrier implements Carrier, for the interface of the first address.
func (l *udpLink) WatchCarrier(f func(up bool)) (stop func()) {
	news, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{Groups: unix.RTMGRP_LINK})
	if err != nil {
		return func() {}
	}
	index := l.unicast[0].iface.Index
	reportCarrier(dump(unix.RTM_GETLINK), index, f)
	var reader sync.WaitGroup
	reader.Go(func() {
		for lost := false; ; {
			messages, err := news.Receive()
			if err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			// Once some news has been lost, the rest may be stale, and only says when to look.
			lost = lost || err != nil
			if lost {
				messages = dump(unix.RTM_GETLINK)
			}
			reportCarrier(messages, index, f)
		}
	})
	return func() {
		news.Close()
		reader.Wait()
	}
}

// dump returns one of the host's tables, or nothing if the host does not tell.
func dump(table netlink.HeaderType) []netlink.Message {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return nil
	}
	defer conn.Close()
	all, _ := conn.Execute(netlink.Message{Header: netlink.Header{Type: table, Flags: netlink.Request | netlink.Dump}, Data: make([]byte, unix.SizeofRtGenmsg)})
	return all
}

// reportCarrier calls f for each rtnetlink message about one interface. It goes by
// IFF_LOWER_UP, since IFF_RUNNING may follow the carrier up to a second late.
func reportCarrier(messages []netlink.Message, index int, f func(up bool)) {
	for _, m := range messages {
		var info unix.IfInfomsg
		_, err := binary.Decode(m.Data, binary.NativeEndian, &info)
		// A bridge speaks of its ports in a family of its own.
		if err == nil && info.Family == unix.AF_UNSPEC && int(info.Index) == index {
			f(m.Header.Type == unix.RTM_NEWLINK && info.Flags&unix.IFF_LOWER_UP != 0)
		}
	}
}
