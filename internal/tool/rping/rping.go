// Package rping speaks the protocol of librdmacm's rping. In each ping the
// server does all the copying, and the client only says where:
//
//	client                        server
//	SEND: my source  -->
//	                 <--          READ the source
//	                 <--          SEND: go on
//	SEND: my sink    -->
//	                 <--          WRITE the same bytes to the sink
//	                 <--          SEND: done
package rping

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
)

// rping's defaults and limits.
const (
	DefaultPort = 7174
	DefaultSize = 64
	MinSize     = 23
	MaxSize     = 65535
)

// Options say how to ping.
type Options struct {
	Size     int  // of each ping; only the client's matters
	Count    int  // the client stops after this many; never if 0
	Validate bool // compare the data with what it should be
	// Show, if set, is given each ping's text.
	Show func(text []byte)
}

// A place is what every message holds, though the server's means nothing.
type place struct {
	rxe.Remote
	size uint32
}

const messageLen = 16

func (p place) encode() []byte {
	b := binary.BigEndian.AppendUint64(nil, p.Addr)
	b = binary.BigEndian.AppendUint32(b, uint32(p.Key))
	return binary.BigEndian.AppendUint32(b, p.size)
}

func decodePlace(b []byte) (place, error) {
	if len(b) != messageLen {
		return place{}, fmt.Errorf("the peer sent %d bytes, but rping's messages have %d; check that it is running rping", len(b), messageLen)
	}
	return place{rxe.Remote{Addr: binary.BigEndian.Uint64(b), Key: rxe.Key(binary.BigEndian.Uint32(b[8:]))}, binary.BigEndian.Uint32(b[12:])}, nil
}

// fill writes the text of the n-th ping: its number, the characters from 'A' to
// 'z' over and over, starting one further on each time, and a zero.
func fill(buf []byte, n int) {
	const first, span = 'A', 'z' - 'A' + 1
	rest := buf[copy(buf, fmt.Sprintf("rdma-ping-%d: ", n)):]
	for i := range rest {
		rest[i] = byte(first + (n+i)%span)
	}
	buf[len(buf)-1] = 0
}

// A session is either side of a connection. It never has more than one thing to wait for.
type session struct {
	*cm.Conn
	Options
	inbox *rxe.MR
}

func newSession(conn *cm.Conn, options Options) (*session, error) {
	// Room to spare, so that a stranger's message is reported rather than refused.
	inbox, err := conn.RegMR(make([]byte, 4096), rxe.LocalWrite)
	if err != nil {
		return nil, err
	}
	s := &session{conn, options, inbox}
	return s, s.postRecv()
}

func (s *session) postRecv() error {
	return s.QP().PostRecv(rxe.RecvWR{SGEs: []rxe.SGE{s.inbox.SGE(0, len(s.inbox.Bytes()))}})
}

func (s *session) await(ctx context.Context, op rxe.Op) (rxe.Completion, error) {
	c, err := s.CQ().Wait(ctx)
	switch {
	case errors.Is(err, rxe.StatusFlushed):
		return c, cmp.Or(s.Err(), err)
	case err == nil && c.Op != op:
		return c, fmt.Errorf("the peer sent a message out of turn: got %v while waiting for %v; check that it is running rping", c.Op, op)
	}
	return c, err
}

func (s *session) send(p place) error {
	return s.QP().PostSend(rxe.SendWR{Op: rxe.OpSend, Inline: p.encode()})
}

func (s *session) receive(ctx context.Context) (place, error) {
	c, err := s.await(ctx, rxe.OpRecv)
	if err != nil {
		return place{}, err
	}
	p, err := decodePlace(s.inbox.Bytes()[:c.Length])
	if err != nil {
		return place{}, err
	}
	return p, s.postRecv()
}

// inspect shows and validates the data of the n-th ping.
func (s *session) inspect(data []byte, n int) error {
	if s.Show != nil {
		text, _, _ := bytes.Cut(data, []byte{0})
		s.Show(text)
	}
	if !s.Validate {
		return nil
	}
	want := make([]byte, len(data))
	fill(want, n)
	for i := range want {
		if data[i] != want[i] {
			return fmt.Errorf("data mismatch in ping %d: byte %d of %d is %#02x, not %#02x", n, i, len(data), data[i], want[i])
		}
	}
	return nil
}

// runClient returns how many pings came back.
func runClient(ctx context.Context, conn *cm.Conn, options Options) (pings int, err error) {
	s, err := newSession(conn, options)
	if err != nil {
		return 0, err
	}
	source, err := conn.RegMR(make([]byte, s.Size), rxe.RemoteRead)
	if err != nil {
		return 0, err
	}
	sink, err := conn.RegMR(make([]byte, s.Size), rxe.LocalWrite|rxe.RemoteWrite)
	if err != nil {
		return 0, err
	}
	for ; s.Count == 0 || pings < s.Count; pings++ {
		if err := ctx.Err(); err != nil {
			return pings, err
		}
		fill(source.Bytes(), pings)
		for _, mr := range []*rxe.MR{source, sink} {
			if err := s.send(place{mr.Remote(0), uint32(s.Size)}); err != nil {
				return pings, err
			}
			if _, err := s.receive(ctx); err != nil {
				return pings, err
			}
		}
		if err := s.inspect(sink.Bytes(), pings); err != nil {
			return pings, err
		}
	}
	return pings, nil
}

// runServer returns how many pings it answered, once the client has disconnected.
func runServer(ctx context.Context, conn *cm.Conn, options Options) (pings int, err error) {
	s, err := newSession(conn, options)
	if err != nil {
		return 0, err
	}
	buffer, err := conn.RegMR(make([]byte, MaxSize), rxe.LocalWrite)
	for err == nil {
		if err = s.answer(ctx, buffer, pings); err == nil {
			pings++
		}
	}
	if errors.Is(err, cm.ErrDisconnected) {
		return pings, nil
	}
	return pings, err
}

func (s *session) answer(ctx context.Context, buffer *rxe.MR, n int) error {
	source, err := s.receive(ctx)
	if err != nil {
		return err
	}
	if source.size == 0 || source.size > MaxSize {
		return fmt.Errorf("the client offers %d bytes; a ping has from 1 to %d", source.size, MaxSize)
	}
	if err := s.copy(ctx, rxe.OpRead, buffer, source); err != nil {
		return err
	}
	if err := s.inspect(buffer.Bytes()[:source.size], n); err != nil {
		return err
	}
	sink, err := s.receive(ctx)
	if err != nil {
		return err
	}
	sink.size = min(sink.size, source.size)
	return s.copy(ctx, rxe.OpWrite, buffer, sink)
}

// copy READs or WRITEs the client's place, and tells the client to go on.
func (s *session) copy(ctx context.Context, op rxe.Op, buffer *rxe.MR, p place) error {
	wr := rxe.SendWR{Op: op, Flags: rxe.Signaled, SGEs: []rxe.SGE{buffer.SGE(0, int(p.size))}, Remote: p.Remote}
	if err := s.QP().PostSend(wr); err != nil {
		return err
	}
	if _, err := s.await(ctx, op); err != nil {
		return err
	}
	return s.send(place{})
}
