//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

const peers, qpsEach, messageLen, messages = 32, 8, 1 << 20, 2

// runIncast has many devices WRITE to one, and then that one READ from them all.
func runIncast(ctx context.Context) (err error) {
	printHeading("Incast", "Socket buffer", "QPs that failed", "Median QP done", "Last QP done", "Overflows")
	for _, buffer := range []int{208 << 10, 4 << 20} {
		for _, op := range []rxe.Op{rxe.OpWrite, rxe.OpRead} {
			err = errors.Join(err, oneIncast(ctx, rxe.Config{SocketBuffer: buffer}, op))
		}
	}
	return err
}

type end struct {
	qp *rxe.QP
	cq *rxe.CQ
	mr *rxe.MR
}

func newEnd(d *rxe.Device) end {
	pd, cq := rxetest.Must(d.AllocPD()), rxetest.Must(d.CreateCQ(messages))
	mr := rxetest.Must(pd.RegMR(make([]byte, messageLen), rxe.LocalWrite|rxe.RemoteAccess))
	return end{rxetest.Must(pd.CreateQP(rxe.QPConfig{SendCQ: cq, SignalAll: true})), cq, mr}
}

func (e end) transfer(ctx context.Context, op rxe.Op, peer end) error {
	for range messages {
		if err := e.qp.PostSend(rxe.SendWR{Op: op, SGEs: []rxe.SGE{e.mr.SGE(0, messageLen)}, Remote: peer.mr.Remote(0)}); err != nil {
			return err
		}
		if _, err := e.cq.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

func oneIncast(ctx context.Context, cfg rxe.Config, op rxe.Op) error {
	devices := make([]*rxe.Device, 1+peers)
	for i := range devices {
		devices[i] = rxetest.Must(rxe.Open(cfg))
	}
	defer func() {
		for _, d := range devices {
			_ = d.Close()
		}
	}()
	hub, pairs := devices[0], make([][2]end, peers*qpsEach)
	for i := range pairs {
		from, to := newEnd(devices[1+i/qpsEach]), newEnd(hub)
		if err := errors.Join(from.qp.Connect(to.qp.Endpoint()), to.qp.Connect(from.qp.Endpoint())); err != nil {
			return err
		}
		if op == rxe.OpRead {
			from, to = to, from
		}
		pairs[i] = [2]end{from, to}
	}
	var running sync.WaitGroup
	var failed atomic.Int32
	start, took := time.Now(), make([]time.Duration, len(pairs))
	for i, pair := range pairs {
		running.Go(func() {
			if pair[0].transfer(ctx, op, pair[1]) != nil {
				failed.Add(1)
			}
			took[i] = time.Since(start).Round(time.Millisecond)
		})
	}
	running.Wait()
	slices.Sort(took)
	printRow(op.String(), fmt.Sprint(cfg.SocketBuffer>>10, " KiB"), fmt.Sprint(failed.Load(), " of ", len(took)),
		took[len(took)/2].String(), took[len(took)-1].String(), fmt.Sprint(hub.Counters()[trace.SocketOverflow]))
	if failed.Load() > 0 {
		return fmt.Errorf("queue pairs failed in the incast of %vs", op)
	}
	return nil
}
