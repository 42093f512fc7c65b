package bench

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/gorxe/gorxe/rxe"
)

// A Client runs tests against one server.
type Client struct {
	device *rxe.Device
	control
}

// NewClient returns a client that reaches its server through conn.
func NewClient(d *rxe.Device, conn net.Conn) *Client { return &Client{d, newControl(conn)} }

type control struct {
	conn    net.Conn
	decoder *json.Decoder
}

func newControl(conn net.Conn) control { return control{conn, json.NewDecoder(conn)} }

// patience is how long the server may take to prepare or check the largest test.
const patience = time.Minute

func (c control) ask(question, answer any) error {
	_ = c.conn.SetDeadline(time.Now().Add(patience))
	err := json.NewEncoder(c.conn).Encode(question)
	if err == nil {
		err = c.decoder.Decode(answer)
	}
	if err != nil {
		return fmt.Errorf("the peer did not answer (%w); check that it runs `gorxe bench --listen`", err)
	}
	return nil
}

// A run is the client's side of one test.
type run struct {
	*side
	region    rxe.Remote
	start     time.Time
	messages  []uint64 // completed on each queue pair
	latencies samples
}

// Run measures one test.
func (c *Client) Run(ctx context.Context, t Test) (Result, error) {
	// The echo of a SEND can overtake the ACK for it, so the queue has room to spare.
	s, err := newSide(c.device, t, rand.Uint64(), rxe.Capacity{SendWRs: t.depth() + spareSends, RecvWRs: 2})
	if err != nil {
		return Result{}, err
	}
	defer s.close()
	defer context.AfterFunc(ctx, func() { _ = c.conn.Close() })()
	if t.Op == Write || t.Op == Send {
		s.fill()
	}
	var offered offer
	if err := c.ask(request{t, s.seed, s.endpoints()}, &offered); err != nil {
		return Result{}, err
	}
	if offered.Error != "" {
		return Result{}, fmt.Errorf("the peer refused: %s", offered.Error)
	}
	if err := s.connect(offered.Endpoints); err != nil {
		return Result{}, err
	}

	r := &run{side: s, region: offered.Region, messages: make([]uint64, t.QPs), latencies: newSamples(), start: time.Now()}
	if t.pingPong() {
		err = r.bounce(ctx)
	} else {
		err = r.stream(ctx)
	}
	elapsed := time.Since(r.start)
	if err != nil {
		return Result{}, err
	}
	var judged verdict
	if err := c.ask(tally{r.messages}, &judged); err != nil {
		return Result{}, err
	}
	if judged.Error != "" {
		return Result{}, fmt.Errorf("the peer failed: %s", judged.Error)
	}
	return r.result(elapsed, judged), nil
}

// spareSends covers the SENDs of a ping-pong that are answered but not yet acknowledged, as after a lost ACK.
const spareSends = 64

// A request's ID holds its queue pair, and the time that it was posted.
const qpBits = 14

// stream keeps every queue pair's pipe full until the time is up, then drains them.
func (r *run) stream(ctx context.Context) error {
	batch, outstanding := make([]rxe.SendWR, r.batch()), 0
	filledFor := -1
	post := func(i int, now time.Duration) error {
		if filledFor != i {
			wr := r.message(i)
			wr.Remote = r.region.Add(i * r.Size)
			filledFor = i
			for j := range batch {
				batch[j] = wr
			}
		}
		last := &batch[len(batch)-1]
		last.ID = uint64(now)<<qpBits | uint64(i)
		last.Flags = rxe.Signaled
		outstanding++
		return r.qps[i].PostSend(batch...)
	}
	for range r.depth() / len(batch) {
		for i := range r.qps {
			if err := post(i, time.Since(r.start)); err != nil {
				return err
			}
		}
	}
	for outstanding > 0 {
		done, err := r.await(ctx)
		if err != nil {
			return err
		}
		for i := range done {
			now, qp := time.Since(r.start), int(done[i].ID%(1<<qpBits))
			r.latencies.add(now - time.Duration(done[i].ID>>qpBits))
			r.messages[qp] += uint64(len(batch))
			if outstanding--; now >= r.Duration {
				continue
			}
			if err := post(qp, now); err != nil {
				return err
			}
		}
	}
	return nil
}

// bounce sends a message, and waits for the server to send it back.
func (r *run) bounce(ctx context.Context) error {
	q, ping, inbox := r.qps[0], r.message(0), rxe.RecvWR{SGEs: r.sges(1)}
	if err := q.PostRecv(inbox); err != nil {
		return err
	}
	for sent := time.Since(r.start); sent < r.Duration || r.messages[0] == 0; r.messages[0]++ {
		if err := errors.Join(q.PostSend(ping), q.PostRecv(inbox)); err != nil {
			return err
		}
		if _, err := r.await(ctx); err != nil {
			return err
		}
		now := time.Since(r.start)
		r.latencies.add((now - sent) / 2)
		sent = now
	}
	return nil
}

// await polls until there is a completion.
func (r *run) await(ctx context.Context) ([]rxe.Completion, error) {
	for polls := 1; ; polls++ {
		if done, err := r.poll(); len(done) > 0 || err != nil {
			return done, errors.Join(err, ctx.Err())
		}
		if polls%4096 != 0 {
			continue
		}
		// A server that dies after its ACK leaves no timer running here.
		if r.pingPong() && time.Since(r.start) > r.Duration+10*time.Second {
			return nil, errors.New("the peer stopped answering; check that it is still running")
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
}

func (r *run) result(elapsed time.Duration, judged verdict) Result {
	ours := r.traffic()
	result := Result{
		Op: r.Op, Size: r.Size, MTU: r.MTU, QPs: r.QPs, Verified: judged.Verified && r.verify(),
		Packets: ours.Packets + judged.Packets, Retransmits: ours.Retransmits + judged.Retransmits,
	}
	for _, n := range r.messages {
		result.Messages += n
	}
	result.MsgsPerS = float64(result.Messages) / elapsed.Seconds()
	result.MiBPerS = result.MsgsPerS * float64(r.Size) / (1 << 20)
	result.SlowestQP = float64(slices.Min(r.messages)) * float64(r.QPs) / float64(result.Messages)
	result.P50Micros = r.latencies.percentile(50)
	result.P99Micros = r.latencies.percentile(99)
	return result
}

// verify checks what came back to this side.
func (r *run) verify() bool {
	for i := range r.qps {
		switch {
		case r.Op == Read && !r.holdsPattern(r.bytes(i), i),
			r.Op == Atomic && binary.NativeEndian.Uint64(r.bytes(i)) != r.messages[i]-1,
			r.pingPong() && !r.holdsPattern(r.bytes(1), 0):
			return false
		}
	}
	return true
}
