package link

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"sync"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// WatchCarrier implements Carrier, for the interface of the first address.
func (l *udpLink) WatchCarrier(up, addressed func(bool)) (stop func()) {
	news, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{Groups: unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR})
	if err != nil {
		return func() {}
	}
	index, addr := l.unicast[0].iface.Index, l.Info().Addrs[0].WithZone("")
	isOurs := func(m netlink.Message) bool { return concernsAddress(m, index, addr) }
	listed := func() bool { return slices.ContainsFunc(dump(unix.RTM_GETADDR), isOurs) }
	followsAddress := listed() // most of 127/8 is never listed, and cannot go
	reportCarrier(dump(unix.RTM_GETLINK), index, up)
	var reader sync.WaitGroup
	reader.Go(func() {
		for lost := false; ; {
			messages, err := news.Receive()
			if err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			// Once a notification has been lost, the others may be out of date. From then on each one only prompts a
			// fresh dump.
			lost = lost || err != nil
			if lost {
				messages = dump(unix.RTM_GETLINK)
			}
			reportCarrier(messages, index, up)
			if i := slices.IndexFunc(messages, isOurs); i >= 0 {
				addressed(messages[i].Header.Type == unix.RTM_NEWADDR)
			} else if lost && followsAddress {
				addressed(listed())
			}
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
		// A bridge describes its ports in an address family of its own, and messages about addresses have the family of
		// IP.
		if err == nil && info.Family == unix.AF_UNSPEC && int(info.Index) == index {
			f(m.Header.Type == unix.RTM_NEWLINK && info.Flags&unix.IFF_LOWER_UP != 0)
		}
	}
}

// concernsAddress reports whether an rtnetlink message is about one address of one interface.
func concernsAddress(m netlink.Message, index int, addr netip.Addr) bool {
	var info unix.IfAddrmsg
	n, err := binary.Decode(m.Data, binary.NativeEndian, &info)
	isAboutAddress := m.Header.Type == unix.RTM_NEWADDR || m.Header.Type == unix.RTM_DELADDR
	if !isAboutAddress || err != nil || int(info.Index) != index {
		return false
	}
	attributes, _ := netlink.UnmarshalAttributes(m.Data[n:])
	return slices.ContainsFunc(attributes, func(a netlink.Attribute) bool {
		return (a.Type == unix.IFA_LOCAL || a.Type == unix.IFA_ADDRESS) && slices.Equal(a.Data, addr.AsSlice())
	})
}
