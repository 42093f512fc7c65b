package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/internal/tool/idle"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

const (
	// targetReceives is enough for a burst of UC SENDs, which no RNR NAK can hold back.
	targetReceives = 4096
	// linger is the silence that ends a run after its last operation: by then a
	// long READ has been answered, and a requester that missed an ACK has asked again.
	linger = 300 * time.Millisecond
)

// A Target serves a region that starts as the pattern, and reports what the peer does to it.
//
// The verbs tell an application nothing of a READ or a WRITE, so a Target watches
// the device's trace: give Trace to the device as its tracer.
type Target struct {
	tally               // these belong to Trace until the device is closed
	write *packet.RETH  // of the WRITE under way, if it has several packets
	last  packet.Packet // the latest packet
	next  packet.PSN    // where the next message starts

	device        *rxe.Device
	conn          connection
	region, inbox *rxe.MR
	reached       chan struct{} // closed at operation number Count
	refusal       chan string   // why the QP failed
}

// NewTarget returns a target that is not yet started.
func NewTarget(config Config) *Target {
	return &Target{tally: newTally(config), next: config.LocalPSN, reached: make(chan struct{}), refusal: make(chan string, 1)}
}

// Start makes the QP ready, and returns the region's address and key.
func (t *Target) Start(device *rxe.Device) (_ rxe.Remote, err error) {
	t.device = device
	if t.conn, err = newConnection(device, t.Config, targetReceives); err != nil {
		return rxe.Remote{}, err
	}
	if t.region, err = t.conn.pd.RegMRWithKey(t.Pattern.make(t.Length), rxe.LocalWrite|rxe.RemoteAccess, t.Region); err != nil {
		return rxe.Remote{}, err
	}
	// Every receive uses one buffer: Trace has checked a SEND before the next begins.
	if t.inbox, err = t.conn.pd.RegMR(make([]byte, max(t.Size, 1)), rxe.LocalWrite); err != nil {
		return rxe.Remote{}, err
	}
	for range targetReceives {
		if err := t.postReceive(); err != nil {
			return rxe.Remote{}, err
		}
	}
	return t.region.Remote(0), t.conn.connect(t.Config)
}

func (t *Target) postReceive() error {
	return t.conn.qp.PostRecv(rxe.RecvWR{SGEs: []rxe.SGE{t.inbox.SGE(0, t.Size)}})
}

// Trace follows the responder's decisions.
func (t *Target) Trace(e trace.Event) {
	switch e.Kind {
	case trace.PacketReceived:
		if t.last.Decode(e.Packet) == nil && t.startsLongWrite() {
			t.write = new(t.last.RETH)
		}
	case trace.Executed:
		t.executed(e.Value)
		if t.summary.total == t.Count {
			close(t.reached)
		}
	case trace.FatalNAKSent:
		select {
		case t.refusal <- fmt.Sprintf("%s (%v)", e.Detail, &t.last):
		default:
		}
	}
}

// startsLongWrite reports whether the responder takes the latest packet as a WRITE's First. On RC, it ignores
// one from beyond a gap, and a repeat, whose address a faulty device may have changed.
func (t *Target) startsLongWrite() bool {
	return t.last.Opcode == packet.UCWriteFirst || t.last.Opcode == packet.RCWriteFirst && t.last.PSN == t.next && t.write == nil
}

// executed reports the message that the latest packet finished.
func (t *Target) executed(length int) {
	op := Operation{Kind: t.last.Opcode.Operation(), Addr: t.last.RETH.Addr, Length: length}
	if !t.last.Opcode.StartsMessage() && t.write != nil {
		op.Addr = t.write.Addr
	}
	t.write = nil
	if t.last.Opcode.Has(packet.HasImmDt) {
		op.Imm = new(t.last.ImmDt.Value)
	}
	t.next = t.last.PSN.Add(1)
	var data []byte
	var offset int
	switch op.Kind {
	case packet.OpSend:
		data = t.inbox.Bytes()[:length]
	case packet.OpWrite:
		if length > 0 { // an empty WRITE may name any address
			offset = int(op.Addr - t.Region.Addr)
			data = t.region.Bytes()[offset:][:length]
		}
	case packet.OpRead:
		t.next = t.last.PSN.Add(packet.Count(uint32(length), t.MTU))
	case packet.OpCompareSwap, packet.OpFetchAdd:
		op.Addr = t.last.AtomicETH.Addr
		op.Length = 8
	default:
		op.Length = int(t.last.RETH.Length)
	}
	t.add(op, data, offset)
}

var errIdle = errors.New("idle")

// Serve returns when ctx ends, after Count operations, after Idle without a
// packet, or when a bad request has ended the connection. It stops the QP, and
// returns what was done and the region.
func (t *Target) Serve(ctx context.Context) (Summary, []byte, error) {
	ctx, cancel := idle.Context(ctx, t.device, t.Idle, errIdle)
	defer cancel()
	failed := make(chan error, 1)
	go func() { failed <- t.repost(ctx) }()

	var err error
	select {
	case err = <-failed:
	case <-t.reached:
		quiet, stop := idle.Context(ctx, t.device, linger, errIdle)
		<-quiet.Done()
		stop()
		cancel()
		err = <-failed
	}
	if closeErr := t.conn.qp.Close(); closeErr != nil {
		return Summary{}, nil, closeErr
	}
	select {
	case why := <-t.refusal:
		err = fmt.Errorf("refused a request, which ends the connection: %s; check --rkey, --va, --length, --size and --mtu against the peer's", why)
	default:
	}
	if err == nil && t.summary.total < t.Count {
		err = fmt.Errorf("stopped after %d of %s; if the peer sent more, check the QPNs and --local-psn, and look at --trace",
			t.summary.total, spelling.Count(t.Count, "operation"))
	}
	return t.summary, t.region.Bytes(), cmp.Or(err, t.verdict())
}

// repost replaces each receive that is used, until ctx ends or the QP fails.
func (t *Target) repost(ctx context.Context) error {
	for {
		c, err := t.conn.cq.Wait(ctx)
		if err == nil {
			err = t.postReceive()
		} else if c.Status == rxe.StatusSuccess && ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
	}
}
