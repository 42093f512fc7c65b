package bench

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"

	"github.com/gorxe/gorxe/rxe"
)

// Serve answers one client's tests until it hangs up.
func Serve(ctx context.Context, d *rxe.Device, conn net.Conn) error {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	c := newControl(conn)
	for {
		var asked request
		if err := c.decoder.Decode(&asked); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("the client did not ask for a test (%w); it must be `gorxe bench --peer`", err)
		}
		if err := serveTest(d, c, asked); err != nil {
			return err
		}
	}
}

// A target is the server's side of one test.
type target struct {
	*side
	received []uint64 // SENDs on each queue pair
	reposts  []rxe.RecvWR
}

func serveTest(d *rxe.Device, c control, asked request) error {
	reply := json.NewEncoder(c.conn).Encode
	t, err := newTarget(d, asked)
	if err != nil {
		return errors.Join(err, reply(offer{Error: err.Error()}))
	}
	defer t.close()
	if err := reply(offer{Endpoints: t.endpoints(), Region: t.mr.Remote(0)}); err != nil {
		return err
	}

	var counted tally
	var over atomic.Bool
	heard := make(chan error, 1)
	go func() {
		heard <- c.decoder.Decode(&counted)
		over.Store(true)
	}()
	// Even a passive target polls, as a latency-minded program would.
	for idle := false; err == nil && (!over.Load() || !idle); {
		idle, err = t.serve()
	}
	if err != nil {
		return errors.Join(err, reply(verdict{Error: err.Error()}))
	}
	if err := <-heard; err != nil {
		return fmt.Errorf("the client went away in mid-test: %w", err)
	}
	// A control verb waits for the device, whose last ACK left before its last completion.
	_, err = t.qps[0].Query()
	for idle := false; err == nil && !idle; {
		idle, err = t.serve()
	}
	return errors.Join(err, reply(verdict{Verified: err == nil && t.verify(counted), traffic: t.traffic()}))
}

func newTarget(d *rxe.Device, asked request) (*target, error) {
	if err := asked.Check(); err != nil {
		return nil, err
	}
	// Receives are acknowledged before they are seen and posted again, so twice the depth can be in use.
	capacity := rxe.Capacity{SendWRs: 1, RecvWRs: 1}
	if asked.Op == Send {
		capacity.RecvWRs = 3 * asked.depth()
	}
	if asked.pingPong() {
		capacity.SendWRs = spareSends
	}
	s, err := newSide(d, asked.Test, asked.Seed, capacity)
	if err != nil {
		return nil, err
	}
	if asked.Op == Read || asked.pingPong() {
		s.fill()
	}
	t := &target{side: s, received: make([]uint64, asked.QPs)}
	err = s.connect(asked.Endpoints)
	for i := 0; i < asked.QPs && asked.Op == Send && err == nil; i++ {
		err = t.postReceives(i, capacity.RecvWRs)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return t, nil
}

func (t *target) inbox(qp int) int {
	if t.pingPong() {
		return 1
	}
	return qp
}

func (t *target) postReceives(qp, n int) error {
	t.reposts = t.reposts[:0]
	for range n {
		t.reposts = append(t.reposts, rxe.RecvWR{ID: uint64(qp), SGEs: t.sges(t.inbox(qp))})
	}
	return t.qps[qp].PostRecv(t.reposts...)
}

// serve polls once, and deals with the SENDs that have come.
func (t *target) serve() (idle bool, err error) {
	done, err := t.poll()
	idle = len(done) == 0
	for len(done) > 0 && err == nil {
		qp, n := int(done[0].ID), 0
		for ; n < len(done) && int(done[n].ID) == qp; n++ {
			if int(done[n].Length) == t.Size {
				t.received[qp]++
			}
			if t.pingPong() && err == nil {
				err = t.qps[qp].PostSend(t.message(0))
			}
		}
		done = done[n:]
		err = errors.Join(err, t.postReceives(qp, n))
	}
	return idle, err
}

func (t *target) verify(counted tally) bool {
	if len(counted.Messages) != t.QPs {
		return false
	}
	for i, messages := range counted.Messages {
		switch {
		case t.Op == Send && t.received[i] != messages,
			(t.Op == Send || t.Op == Write) && !t.holdsPattern(t.bytes(t.inbox(i)), i),
			t.Op == Atomic && binary.NativeEndian.Uint64(t.bytes(i)) != messages:
			return false
		}
	}
	return true
}
