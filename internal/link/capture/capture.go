// Package capture reads and writes packet captures.
//
// It has readers of its own because gopacket's cut link type 276 to eight bits,
// allocate whatever a length field says, and take a cut pcapng for a whole one.
package capture

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"
)

// Limits on what a capture may hold.
const (
	MaxFrame      = 256 << 10 // bytes in one frame; libpcap's own limit
	MaxBlock      = 16 << 20  // bytes in one pcapng block
	MaxInterfaces = 4096      // interfaces in one pcapng section
	MaxHexDump    = 8 << 20   // bytes of text in a hex dump
)

// ErrCut is returned when a capture ends in the middle of a record.
// The frames before that point are good.
var ErrCut = errors.New("the capture is cut short")

// A Frame is one record of a capture.
type Frame struct {
	Number    int       // counted from 1, as Wireshark does
	Time      time.Time // zero if the capture has no times
	Link      LinkType
	Interface uint32 // which of a pcapng's interfaces saw it
	Data      []byte // valid until the next call of Next
}

// A Reader yields the frames of a capture in constant memory.
type Reader struct {
	format format
	frame  Frame
}

type format interface {
	// next fills in all of f but its Number, or returns io.EOF at a clean end.
	next(f *Frame) error
}

// NewReader recognises pcap, pcapng, ERF or a hex dump, any of which may be
// compressed with gzip. For anything else, its error says what the input is.
func NewReader(r io.Reader) (*Reader, error) {
	in := newInput(r)
	if start, _ := in.Peek(2); string(start) == gzipMagic {
		unzipped, err := gzip.NewReader(in)
		if err != nil {
			return nil, fmt.Errorf("damaged gzip file: %w", err)
		}
		in = newInput(unzipped)
	}
	format, err := recognise(in)
	if err != nil {
		return nil, err
	}
	return &Reader{format: format}, nil
}

// Next returns the next frame, or io.EOF after the last.
func (r *Reader) Next() (*Frame, error) {
	if err := r.format.next(&r.frame); err != nil {
		return nil, err
	}
	r.frame.Number++
	return &r.frame, nil
}

const gzipMagic = "\x1f\x8b"

// otherFiles are what people hand over in place of a capture.
var otherFiles = []struct{ magic, what string }{
	{"\x28\xb5\x2f\xfd", "compressed with zstd; pipe it in through `zstd -dc`"},
	{"\xfd7zXZ", "compressed with xz; pipe it in through `xz -dc`"},
	{"\x04\x22\x4d\x18", "compressed with lz4; pipe it in through `lz4 -dc`"},
	{"BZh", "compressed with bzip2; pipe it in through `bzip2 -dc`"},
	{gzipMagic, "compressed with gzip twice; pipe it in through `gzip -dc`"},
	{"PK\x03\x04", "a zip archive; unpack the capture first"},
	{"snoop\x00", "a snoop capture; convert it with `editcap -F pcapng`"},
	{"GMBU", "a Network Monitor capture; convert it with `editcap -F pcapng`"},
	{"\x7fELF", "a program, not a capture"},
	{"%PDF", "a PDF document, not a capture"},
	{"\x89PNG", "a picture, not a capture"},
	{"\xff\xd8\xff", "a picture, not a capture"},
}

func recognise(in input) (format, error) {
	start, err := in.Peek(8)
	if len(start) == 0 {
		if errors.Is(err, io.EOF) {
			err = errors.New("the input is empty")
		}
		return nil, err
	}
	if len(start) >= 4 {
		if le.Uint32(start) == blockSection {
			return &pcapng{in: in}, nil
		}
		for _, order := range []binary.ByteOrder{le, be} {
			if variant, ok := pcapVariants[order.Uint32(start)]; ok {
				return newPcap(in, order, variant)
			}
		}
	}
	for _, other := range otherFiles {
		if bytes.HasPrefix(start, []byte(other.magic)) {
			return nil, errors.New("this is " + other.what)
		}
	}
	if startsERF(in) {
		return erfFile{in}, nil
	}
	return newHexDump(in)
}

// An input lends out its buffer, so that frames are not copied.
type input struct{ *bufio.Reader }

func newInput(r io.Reader) input { return input{bufio.NewReaderSize(r, 4*MaxFrame)} }

// take returns the next n bytes, which stay valid until the next read.
func (in input) take(n int) ([]byte, error) {
	b, err := in.Peek(n)
	if err != nil {
		return nil, cut(err)
	}
	_, _ = in.Discard(n) // cannot fail after Peek
	return b, nil
}

// takeFirst is take at the start of a record, where the capture may end.
func (in input) takeFirst(n int) ([]byte, error) {
	if _, err := in.Peek(1); errors.Is(err, io.EOF) {
		return nil, io.EOF
	} else if err != nil {
		return nil, cut(err)
	}
	return in.take(n)
}

func cut(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return ErrCut
	}
	return err
}

func checkFrameLength(n uint32) error {
	if n > MaxFrame {
		return fmt.Errorf("a frame claims to be %d bytes long and the limit is %d; the file is probably damaged", n, MaxFrame)
	}
	return nil
}

var le, be = binary.LittleEndian, binary.BigEndian
