// Package demo has two devices do each kind of RDMA operation once, and draws the packets.
package demo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// A Demo records one run. Give each device its Tracer, then call Run.
type Demo struct {
	mu     sync.Mutex // the devices trace from their own goroutines
	start  time.Time
	last   time.Duration
	ladder ladder.Ladder
	result Result
}

// A Result is what happened, for JSON.
type Result struct {
	Client     netip.Addr  `json:"client"`
	Server     netip.Addr  `json:"server"`
	Simulated  bool        `json:"simulated"`
	Operations []Operation `json:"operations"`
	OK         bool        `json:"ok"`
}

// An Operation is one work request and the packets that it caused.
type Operation struct {
	Name    string   `json:"name"`
	Packets []string `json:"packets"`
	Outcome string   `json:"outcome"`
}

// Tracer returns the tracer for the client (Left) or the server (Right).
func (d *Demo) Tracer(side ladder.Side) trace.Tracer {
	return func(e trace.Event) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if len(d.result.Operations) == 0 {
			return
		}
		if d.start.IsZero() {
			d.start = e.Time
		}
		d.last = max(d.last, e.Time.Sub(d.start))
		var p packet.Packet
		switch {
		case e.Kind == trace.PacketSent && p.Decode(e.Packet) == nil:
			d.ladder.Steps = append(d.ladder.Steps, ladder.Packet(d.last, side, &p))
			op := &d.result.Operations[len(d.result.Operations)-1]
			op.Packets = append(op.Packets, p.String())
		case e.Kind == trace.FaultInjected:
			d.note(side, "injected fault, "+e.Detail)
		case e.Kind == trace.Retry:
			d.note(side, "sends again: "+e.Detail)
		}
	}
}

func (d *Demo) note(side ladder.Side, text string) {
	d.ladder.Steps = append(d.ladder.Steps, ladder.Step{Kind: ladder.Local, Time: d.last, From: side, Label: text})
}

func (d *Demo) locked(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

// Outcome returns what has happened so far. Call it once the devices are closed.
func (d *Demo) Outcome() (*ladder.Ladder, Result) { return &d.ladder, d.result }

// A host is a device with what every RDMA program needs.
type host struct {
	cq *rxe.CQ
	mr *rxe.MR
	qp *rxe.QP
}

func newHost(device *rxe.Device) (h host, err error) {
	pd, err := device.AllocPD()
	if err != nil {
		return h, err
	}
	if h.mr, err = pd.RegMR(make([]byte, 8192), rxe.LocalWrite|rxe.RemoteWrite|rxe.RemoteRead|rxe.RemoteAtomic); err != nil {
		return h, err
	}
	if h.cq, err = device.CreateCQ(8); err != nil {
		return h, err
	}
	h.qp, err = pd.CreateQP(rxe.QPConfig{SendCQ: h.cq, SignalAll: true})
	return h, err
}

// Run connects the devices and does a SEND, a WRITE, a READ and an atomic.
func (d *Demo) Run(ctx context.Context, clientDevice, serverDevice *rxe.Device) error {
	d.locked(func() {
		d.result.Client = clientDevice.Addr()
		d.result.Server = serverDevice.Addr()
		d.ladder.Left = "client " + d.result.Client.String()
		d.ladder.Right = "server " + d.result.Server.String()
	})
	client, clientErr := newHost(clientDevice)
	server, serverErr := newHost(serverDevice)
	if err := errors.Join(clientErr, serverErr); err != nil {
		return err
	}
	readable := func(a *rxe.Attr) {
		a.PathMTU = 1024
		a.SendPSN = 1
		a.RecvPSN = 1
	}
	if err := errors.Join(client.qp.Connect(server.qp.Endpoint(), readable), server.qp.Connect(client.qp.Endpoint(), readable)); err != nil {
		return err
	}
	for _, act := range script(ctx, client, server) {
		d.locked(func() {
			d.result.Operations = append(d.result.Operations, Operation{Name: act.name})
			d.ladder.Steps = append(d.ladder.Steps, ladder.Step{Kind: ladder.Heading, Label: act.name + " " + act.purpose})
		})
		outcome, err := act.perform()
		if err != nil {
			return fmt.Errorf("%s: %w", act.name, err)
		}
		d.locked(func() {
			d.result.Operations[len(d.result.Operations)-1].Outcome = outcome
			d.note(act.side, outcome)
		})
	}
	d.locked(func() { d.result.OK = true })
	return nil
}

type act struct {
	name, purpose string
	side          ladder.Side // where its effect shows
	perform       func() (outcome string, err error)
}

var errWrongBytes = errors.New("the bytes that arrived are not those that were sent")

func script(ctx context.Context, client, server host) []act {
	const greeting, text, counter, size = 0, 64, 4096, 2500 // places in both regions
	ours, theirs := client.mr.Bytes(), server.mr.Bytes()
	message := []byte(strings.Repeat("RDMA ", size/5))
	do := func(wr rxe.SendWR, at, length int) error {
		wr.SGEs = []rxe.SGE{client.mr.SGE(at, length)}
		wr.Remote = server.mr.Remote(at)
		if err := client.qp.PostSend(wr); err != nil {
			return err
		}
		_, err := client.cq.Wait(ctx)
		return err
	}
	unless := func(right bool, err error) error {
		if err == nil && !right {
			return errWrongBytes
		}
		return err
	}
	binary.NativeEndian.PutUint64(theirs[counter:], 41)

	return []act{
		{"SEND", "delivers a message to a buffer that the server has posted", ladder.Right, func() (string, error) {
			if err := server.qp.PostRecv(rxe.RecvWR{SGEs: []rxe.SGE{server.mr.SGE(greeting, text)}}); err != nil {
				return "", err
			}
			n := copy(ours[greeting:], "hello, RoCE")
			if err := do(rxe.SendWR{Op: rxe.OpSend}, greeting, n); err != nil {
				return "", err
			}
			received, err := server.cq.Wait(ctx)
			got := theirs[greeting:][:received.Length]
			return fmt.Sprintf("received %q", got), unless(slices.Equal(got, ours[greeting:][:n]), err)
		}},
		{"WRITE", "puts data straight into the server's memory, one MTU to a packet", ladder.Right, func() (string, error) {
			if err := do(rxe.SendWR{Op: rxe.OpWrite}, text, copy(ours[text:], message)); err != nil {
				return "", err
			}
			return fmt.Sprintf("%d bytes are in place; no server code ran", size), unless(slices.Equal(theirs[text:][:size], message), nil)
		}},
		{"READ", "fetches it back with one request", ladder.Left, func() (string, error) {
			clear(ours)
			if err := do(rxe.SendWR{Op: rxe.OpRead}, text, size); err != nil {
				return "", err
			}
			return fmt.Sprintf("the same %d bytes are back", size), unless(slices.Equal(ours[text:][:size], message), nil)
		}},
		{"FETCH_ADD", "changes a word of the server's memory atomically", ladder.Right, func() (string, error) {
			if err := do(rxe.SendWR{Op: rxe.OpFetchAdd, Operand: 1}, counter, 8); err != nil {
				return "", err
			}
			was, is := binary.NativeEndian.Uint64(ours[counter:]), binary.NativeEndian.Uint64(theirs[counter:])
			return fmt.Sprintf("the counter went from %d to %d", was, is), unless(was == 41 && is == 42, nil)
		}},
	}
}
