//go:build linux && (amd64 || arm64)

// Package netlink reads and writes netlink messages (message.go), asks the host
// about routes and neighbours (route.go), and stands in for a socket to the kernel (socket.go).
package netlink

import (
	"iter"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
)

// A Message is a header and what follows it.
type Message struct {
	unix.NlMsghdr
	Body []byte
}

// Messages yields those of a datagram. Like the kernel, it stops at a length that cannot be right.
func Messages(datagram []byte) iter.Seq[Message] {
	return func(yield func(Message) bool) {
		for len(datagram) >= unix.NLMSG_HDRLEN {
			header := abi.Decode[unix.NlMsghdr](datagram)
			length := int(header.Len)
			if length < unix.NLMSG_HDRLEN || length > len(datagram) || !yield(Message{header, datagram[unix.NLMSG_HDRLEN:length]}) {
				return
			}
			datagram = datagram[min(aligned(length), len(datagram)):]
		}
	}
}

// Encode returns the message's bytes, with its length filled in.
func (m Message) Encode() []byte {
	m.Len = uint32(unix.NLMSG_HDRLEN + len(m.Body))
	return slices.Concat(abi.Encode(m.NlMsghdr), m.Body, make([]byte, aligned(len(m.Body))-len(m.Body)))
}

func aligned(length int) int { return (length + 3) &^ 3 }

// Attributes holds the values in a message's body, by their type.
type Attributes map[uint16][]byte

// Parse ignores whatever follows the last whole attribute, as Linux does and netlink.UnmarshalAttributes does not.
func Parse(body []byte) Attributes {
	found := Attributes{}
	for len(body) >= unix.NLA_HDRLEN {
		header := abi.Decode[unix.NlAttr](body)
		length := int(header.Len)
		if length < unix.NLA_HDRLEN || length > len(body) {
			break
		}
		found[header.Type&^(unix.NLA_F_NESTED|unix.NLA_F_NET_BYTEORDER)] = body[unix.NLA_HDRLEN:length]
		body = body[min(aligned(length), len(body)):]
	}
	return found
}

// Uint32 returns an attribute's value, and whether there is one.
func (a Attributes) Uint32(kind uint16) (uint32, bool) {
	return abi.Decode[uint32](a[kind]), len(a[kind]) >= 4
}

// Bytes encodes an attribute. To nest others in it, give them as its parts.
func Bytes(kind uint16, parts ...[]byte) []byte {
	b, _ := netlink.MarshalAttributes([]netlink.Attribute{{Type: kind, Data: slices.Concat(parts...)}}) // it fails only beyond 64 KiB
	return b
}

// Number encodes an attribute that holds a number, as wide as its type.
func Number[T ~uint8 | ~uint32 | ~uint64](kind uint16, value T) []byte {
	return Bytes(kind, abi.Encode(value))
}

// String encodes an attribute that holds text.
func String(kind uint16, text string) []byte { return Bytes(kind, []byte(text), []byte{0}) }
