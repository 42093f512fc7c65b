package engine

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

const idle = 0

func TestTaskTransitions(t *testing.T) {
	run, schedule, giveBack := (*task).runOrWake, (*task).schedule, (*task).giveBack
	tryRun := func(k *task) { k.tryRun() }
	borrow := func(k *task) { k.borrow() }
	for name, c := range map[string]struct {
		from          uint32
		do            func(*task)
		more          bool // the pass leaves work
		to            uint32
		passes, wakes int
	}{
		"run an idle task":                    {idle, run, false, idle, 1, 0},
		"run leaves the rest to a driver":     {idle, run, true, again, 1, 1},
		"run takes up pending work":           {again, run, false, idle, 1, 0},
		"run leaves word for the owner":       {busy, run, false, busy | again, 0, 0},
		"run gives way to a control verb":     {wanted, run, false, wanted | again, 0, 0},
		"tryRun leaves no word":               {busy, tryRun, false, busy, 0, 0},
		"schedule wakes the driver":           {idle, schedule, false, again, 0, 1},
		"schedule tells only the owner":       {busy, schedule, false, busy | again, 0, 0},
		"borrow keeps pending work":           {again, borrow, false, busy | again, 0, 0},
		"borrow gives way":                    {wanted, borrow, false, wanted, 0, 0},
		"seize keeps pending work":            {again, (*task).seize, false, busy | again, 0, 0},
		"give back with nothing to do":        {busy, giveBack, false, idle, 0, 0},
		"give back with work left":            {busy | again, giveBack, false, again, 0, 1},
		"give back to a waiting control verb": {busy | wanted, giveBack, false, wanted, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			var k task
			passes, wakes := 0, 0
			k.wake = func() { wakes++ }
			k.pass = func() bool {
				require.True(t, k.owned())
				passes++
				return c.more
			}
			k.state.Store(c.from)
			c.do(&k)
			require.Equal(t, c.to, k.state.Load())
			require.Equal(t, c.passes, passes, "passes")
			require.Equal(t, c.wakes, wakes, "wakes")
		})
	}
}

func TestSeizeWaitsForTheOwnerAndGoesNext(t *testing.T) {
	var k task
	require.True(t, k.borrow())
	seized := make(chan struct{})
	go func() {
		k.seize()
		close(seized)
	}()
	for k.state.Load()&wanted == 0 {
		runtime.Gosched()
	}
	require.EqualValues(t, busy|wanted, k.state.Load())
	k.giveBack()
	require.False(t, k.borrow())
	<-seized
	require.EqualValues(t, busy, k.state.Load())
}

func TestTaskHasOneOwnerAndForgetsNoWork(t *testing.T) {
	var (
		k        task
		brought  atomic.Int32
		owners   atomic.Int32
		woken    atomic.Bool
		done     int32 // belongs to the owner
		bringers sync.WaitGroup
	)
	own := func(work func()) {
		if n := owners.Add(1); n != 1 {
			t.Errorf("the task has %d owners", n)
		}
		work()
		runtime.Gosched()
		owners.Add(-1)
	}
	k.wake = func() { woken.Store(true) }
	k.pass = func() bool {
		own(func() { done = brought.Load() })
		return false
	}
	for range 2000 {
		woken.Store(false)
		for _, announce := range []func(){k.runOrWake, k.runOrWake, k.schedule} {
			bringers.Go(func() {
				brought.Add(1)
				announce()
			})
		}
		bringers.Go(func() {
			k.seize()
			own(func() {})
			k.giveBack()
		})
		bringers.Wait()
		if woken.Load() {
			require.False(t, k.run()) // as the driver would
		}
		require.Equal(t, brought.Load(), done)
		require.EqualValues(t, idle, k.state.Load())
	}
}
