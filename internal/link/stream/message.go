package stream

import (
	"encoding/binary"
	"fmt"
	"io"
)

var be = binary.BigEndian

// Each message starts with a 32-bit word. That is a frame's length, as QEMU has it,
// or one of these, which no length can be. A 64-bit value follows them.
const (
	wordTime  = 0x8000_0001 // from the testbench: it has stopped at this nanosecond
	wordRun   = 0x8000_0002 // to the testbench: run until this nanosecond, or until the design has sent a frame
	wordReset = 0x8000_0003 // to the testbench: reset the design, to expect this PSN
)

const (
	// runFree, as the value of wordRun, tells the testbench never to stop.
	runFree = 1<<64 - 1
	// maxTime keeps sums of times from overflowing. It is 73 years.
	maxTime = 1 << 61
	// maxMessage is more than any frame, even one that a guest has not segmented.
	maxMessage = 1 << 17
)

// A message is what the other end sent: a frame, or else its time.
type message struct {
	frame []byte
	time  int64
}

// A protocolError is a message after which the stream cannot be followed.
type protocolError string

func (e protocolError) Error() string { return string(e) }

func readMessage(r io.Reader) (m message, err error) {
	var head [8]byte
	if _, err := io.ReadFull(r, head[:4]); err != nil {
		return m, err
	}
	switch word := be.Uint32(head[:]); {
	case word == wordTime:
		_, err = io.ReadFull(r, head[:])
		if err == nil && be.Uint64(head[:]) > maxTime {
			return m, protocolError(fmt.Sprintf("the testbench's time is %#x; send nanoseconds, most significant byte first", be.Uint64(head[:])))
		}
		m.time = int64(be.Uint64(head[:]))
	case word > maxMessage:
		return m, protocolError(fmt.Sprintf("the other end sent % x where a frame's length belongs; "+
			"put 4 bytes of length before each frame, most significant first", head[:4]))
	default:
		m.frame = make([]byte, word)
		_, err = io.ReadFull(r, m.frame)
	}
	return m, err
}

func appendFrame(b, frame []byte) []byte {
	return append(be.AppendUint32(b, uint32(len(frame))), frame...)
}

func appendControl(b []byte, word uint32, value uint64) []byte {
	return be.AppendUint64(be.AppendUint32(b, word), value)
}
