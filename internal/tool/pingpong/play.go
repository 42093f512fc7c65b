package pingpong

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/internal/tool/idle"
	"github.com/gorxe/gorxe/rxe"
)

// Result describes a finished run.
type Result struct {
	Local            Address `json:"local"`
	Remote           Address `json:"remote"`
	Iterations       int     `json:"iterations"`
	Bytes            int64   `json:"bytes"` // in both directions
	Seconds          float64 `json:"seconds"`
	MbitPerSecond    float64 `json:"mbit_per_second"`
	UsecPerIteration float64 `json:"usec_per_iteration"`
}

// Play exchanges the messages.
func (p *Player) Play(ctx context.Context) (Result, error) {
	ctx, cancel := idle.Context(ctx, p.device, p.config.Idle, p.silence())
	defer cancel()
	if p.client {
		fill(p.data(p.buffers[0]))
	}
	start := time.Now()
	if sent, received, err := p.exchangeAll(ctx); err != nil {
		return Result{}, fmt.Errorf("after %d of %s: %w", min(sent, received), spelling.Count(p.config.Iterations, "iteration"), err)
	}
	seconds, count := time.Since(start).Seconds(), p.config.Iterations
	total := 2 * int64(p.config.Size) * int64(count)
	return Result{p.Local, p.Remote, count, total, seconds, float64(total) * 8 / 1e6 / seconds, seconds * 1e6 / float64(count)}, nil
}

func (p *Player) silence() error {
	cause := "check that it is running, that both sides have the same --qp and -n, and that UDP port 4791 gets through"
	if p.config.Type != rxe.RC {
		cause += fmt.Sprintf("; %v never resends, so one packet lost, or refused for want of the same -s and -m, also ends the run", p.config.Type)
	}
	return fmt.Errorf("nothing came from %v for %v; %s", p.Remote.GID, p.config.Idle, cause)
}

// exchangeAll sends each message once the previous one has completed. The client
// is one message ahead, and the server answers what it has received.
func (p *Player) exchangeAll(ctx context.Context) (sent, received int, err error) {
	lead, started := 0, 0
	if p.client {
		lead = 1
	}
	for count := p.config.Iterations; sent < count || received < count; {
		if started == sent && started < min(received+lead, count) {
			if err := p.postSend(started); err != nil {
				return sent, received, err
			}
			started++
		}
		c, err := p.next(ctx)
		if err != nil {
			return sent, received, err
		}
		if c.Op == rxe.OpSend {
			sent++
			continue
		}
		if err := errors.Join(p.check(c, p.receiveBuffer(received)), p.postReceive()); err != nil {
			return sent, received, err
		}
		received++
	}
	return sent, received, nil
}

// A client sends from one buffer and receives in the other. A server uses them in turn.
func (p *Player) receiveBuffer(message int) *rxe.MR {
	if p.client {
		return p.buffers[1]
	}
	return p.buffers[message%2]
}

func (p *Player) data(buffer *rxe.MR) []byte { return buffer.Bytes()[p.header:] }

func (p *Player) postReceive() error {
	buffer := p.receiveBuffer(p.posted)
	p.posted++
	return p.qp.PostRecv(rxe.RecvWR{SGEs: []rxe.SGE{buffer.SGE(0, p.header+p.config.Size)}})
}

func (p *Player) postSend(message int) error {
	buffer := p.receiveBuffer(message)
	if p.client {
		buffer = p.buffers[0]
	}
	return p.qp.PostSend(rxe.SendWR{Op: rxe.OpSend, SGEs: []rxe.SGE{buffer.SGE(p.header, p.config.Size)}, To: p.to})
}

// next returns the next completion, which has succeeded.
func (p *Player) next(ctx context.Context) (rxe.Completion, error) {
	var (
		polled [1]rxe.Completion
		err    error
	)
	if p.config.Events {
		polled[0], err = p.cq.Wait(ctx)
	} else {
		for n := 0; n == 0 && err == nil; {
			if n, err = p.cq.Poll(polled[:]); n == 0 && err == nil {
				err = ctx.Err()
			}
		}
	}
	switch c := polled[0]; {
	case c.Status == rxe.StatusRetryExceeded:
		return c, fmt.Errorf("%v is silent: %w; both sides need the same --qp and -n, and a slow peer needs a longer --timeout", p.Remote.GID, c.Status)
	case c.Status == rxe.StatusFlushed:
		return c, errors.New("the peer sent a request that this side had to refuse; both sides need the same -m and -s")
	case c.Status != rxe.StatusSuccess:
		return c, fmt.Errorf("%v failed: %w; both sides need the same -m and -s", c.Op, c.Status)
	case err != nil && ctx.Err() != nil:
		return c, context.Cause(ctx)
	}
	return polled[0], err
}

// fill makes a message in which a byte out of place shows. A stock server's -c
// wants only a zero at the start of each of its pages, which are 4 KiB or a multiple.
func fill(data []byte) {
	for i := range data {
		if i%4096 != 0 {
			data[i] = byte(1 + rand.IntN(255))
		}
	}
}

func (p *Player) check(c rxe.Completion, buffer *rxe.MR) error {
	if size := int(c.Length) - p.header; size != p.config.Size {
		return fmt.Errorf("a message of %d bytes came, not %d; both sides need the same -s", size, p.config.Size)
	}
	data := p.data(buffer)
	switch {
	case !p.config.Check:
	case p.client:
		if want := p.data(p.buffers[0]); !bytes.Equal(data, want) {
			at := 0
			for data[at] == want[at] {
				at++
			}
			return fmt.Errorf("invalid data: byte %d came back as %#02x, not %#02x", at, data[at], want[at])
		}
		clear(data) // so that the next reply must write all of it again
	default:
		for at, page := 0, os.Getpagesize(); at < len(data); at += page {
			if data[at] != 0 {
				return fmt.Errorf("invalid data in page %d; a stock client marks its pages only with -c", at/page)
			}
		}
	}
	return nil
}
