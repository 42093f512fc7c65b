package rsocket

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/gorxe/gorxe/rxe"
)

// The protocol, as librdmacm speaks it:
//  1. Each side's hello, in the connection manager's private data, offers a first buffer, and names a
//     table for the peer's later offers.
//  2. Everything after that is a WRITE with immediate, which is a message. Data fills the offered
//     buffers in order, each to its end.
//  3. A receiver that has room again writes an offer into the next entry of the sender's table.
//  4. Each data message takes a credit. Other messages take none, and rely on RNR retries.

// ErrProtocol is wrapped by the error of a connection whose peer broke the rsockets protocol.
var ErrProtocol = errors.New("the peer broke the rsockets protocol")

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
}

// A message is the immediate data of a WRITE: a kind in the top three bits, and a value in the rest.
type message uint32

const (
	kindMask message = 7 << 29

	kindData message = 0 << 29 // the value is the length
	// The value of kindCredit is how many data messages may have been sent in all, in its low 16 bits.
	// rdma-core's description calls it the credits granted, but the library sends this running total.
	kindCredit  message = 4 << 29
	kindControl message = 7 << 29

	disconnect message = kindControl     // the sender neither writes nor reads any more
	keepAlive  message = kindControl | 1 // only a work request's ID: it travels as an empty WRITE with no immediate
	shutdown   message = kindControl | 2 // the sender writes no more
)

func (m message) kind() message { return m & kindMask }

func (m message) value() int { return int(m &^ kindMask) }

// An extent is a piece of the peer's memory.
type extent struct {
	rxe.Remote
	Length uint32
}

const extentLen = 16

func parseExtent(order binary.ByteOrder, b []byte) extent {
	return extent{rxe.Remote{Addr: order.Uint64(b), Key: rxe.Key(order.Uint32(b[8:]))}, order.Uint32(b[12:])}
}

func (e extent) put(order binary.ByteOrder, b []byte) {
	order.PutUint64(b, e.Addr)
	order.PutUint32(b[8:], uint32(e.Key))
	order.PutUint32(b[12:], e.Length)
}

func (e extent) checkBuffer() error {
	if e.Length == 0 || e.Addr > math.MaxUint64-uint64(e.Length) {
		return violation("it offered a buffer of %d bytes at address %#x", e.Length, e.Addr)
	}
	return nil
}

// A hello is one side's private data. It is big-endian itself, whatever its flags say.
type hello struct {
	Version uint8
	Flags   uint8
	Credits uint16
	_       [4]byte // the last is the size of the table for riomap, which this package does not offer
	Table   extent  // its Length counts entries
	Buffer  extent
}

const (
	version = 1
	// flagBigEndian asks for the entries of the table in that order. We always ask for little-endian.
	flagBigEndian = 1
	// tableLen is the number of entries in our table, and the least that a peer's can have.
	tableLen = 2
)

func parseHello(data []byte) (h hello, err error) {
	if _, err := binary.Decode(data, binary.BigEndian, &h); err != nil {
		return h, err
	}
	switch {
	case h.Version != version:
		return h, violation("its private data has version %d, not %d; check that it uses rsockets on this port", h.Version, version)
	case h.Credits == 0:
		return h, violation("it granted no credits")
	case h.Table.Length < tableLen:
		return h, violation("its table has %d entries, and needs %d", h.Table.Length, tableLen)
	}
	return h, h.Buffer.checkBuffer()
}

func (h *hello) tableOrder() binary.ByteOrder {
	if h.Flags&flagBigEndian != 0 {
		return binary.BigEndian
	}
	return binary.LittleEndian
}
