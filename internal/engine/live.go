package engine

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
)

// A liveDriver gives each task a goroutine. They carry bulk work and timers, and
// everything when the application is not polling. While it is, they stay out of
// its way: handing a packet from one thread to another takes several times as
// long as the packet's whole trip over loopback.
type liveDriver struct {
	device     *Device
	goroutines sync.WaitGroup

	requesterWakeup chan struct{}
	armed           atomic.Int64 // the clock.Time at which the requester goroutine will wake

	receiverWakeup chan struct{}
	napping        atomic.Bool  // the receiver goroutine is off the link, and looks again after a nap
	lastPoll       atomic.Int64 // a clock.Time
	streak         atomic.Int32 // polls in quick succession
	sleepers       atomic.Int32 // goroutines in wait
	restUntil      clock.Time   // the receiver goroutine's own
}

const (
	// An application counts as polling after pollStreak calls, each within pollGap of the last.
	pollStreak = 8
	pollGap    = 300 * time.Microsecond
	nap        = time.Millisecond
	// linger is how long the receiver goroutine keeps reading before it sleeps, since an answer
	// usually comes sooner than a sleep would end. After a burst, it keeps reading for streamLinger.
	linger       = 50 * time.Microsecond
	streamLinger = 200 * time.Microsecond
	// politeLinger takes the place of both for a device that yields the CPU to other processes while it waits.
	politeLinger = 500 * time.Microsecond
	// If one yield took longer than timeSlice, the goroutine does not yield again for restFactor times as long.
	timeSlice  = 1500 * time.Microsecond
	restFactor = 10
)

func newLiveDriver(d *Device) *liveDriver {
	l := &liveDriver{device: d, requesterWakeup: make(chan struct{}, 1), receiverWakeup: make(chan struct{}, 1)}
	l.armed.Store(int64(clock.Never))
	return l
}

func (l *liveDriver) start() {
	l.goroutines.Go(l.serveReceiver)
	l.goroutines.Go(l.serveRequester)
}

func (l *liveDriver) stop() {
	l.device.link.Interrupt()
	l.goroutines.Wait()
}

// wakeReceiver and wakeRequester do nothing during a nap. The application's next poll does the work, or else the
// receiver goroutine does when the nap ends.
func (l *liveDriver) wakeReceiver() {
	if !l.napping.Load() {
		l.device.link.Interrupt()
	}
}

func (l *liveDriver) wakeRequester() {
	if !l.napping.Load() {
		nudge(l.requesterWakeup)
	}
}

func (l *liveDriver) deadlineMoved(to clock.Time) {
	if int64(to) < l.armed.Load() {
		nudge(l.requesterWakeup)
	}
}

func (l *liveDriver) beingPolled() bool { return l.napping.Load() }

func (l *liveDriver) applicationPolls() bool {
	return l.streak.Load() >= pollStreak && l.device.clock.Now().Sub(clock.Time(l.lastPoll.Load())) < pollGap
}

func (l *liveDriver) serveReceiver() {
	d := l.device
	timer := time.NewTimer(nap)
	defer timer.Stop()
	mayLinger := runtime.GOMAXPROCS(0) > 1
	var seen int64 // lastReceived, when this goroutine last yielded to a sleeper
	for !d.closed.Load() {
		if l.applicationPolls() {
			l.napWhilePolled(timer)
		}
		more := d.receive()
		if received := d.receiver.lastReceived.Load(); received != seen && l.sleepers.Load() > 0 {
			// A goroutine that this pass woke is queued on this thread, and another takes a while to steal it.
			seen = received
			runtime.Gosched()
		}
		switch {
		case more:
		case d.receiver.owned():
			runtime.Gosched() // the link stays readable until its owner gets to it
		case mayLinger && l.lingers():
		default:
			d.link.Wait(time.Time{})
		}
	}
}

// lingers reports whether the next packet is worth waiting for without sleeping.
func (l *liveDriver) lingers() bool {
	d := l.device
	now, yield := d.clock.Now(), d.yieldCPU.Load()
	sinceBurst := now.Sub(clock.Time(d.receiver.lastBurst.Load()))
	if yield == nil {
		worthIt := sinceBurst < streamLinger || now.Sub(clock.Time(d.receiver.lastReceived.Load())) < linger
		if worthIt {
			runtime.Gosched() // the goroutine that will cause the next packet may be waiting for this thread
		}
		return worthIt
	}
	if now < l.restUntil || sinceBurst >= politeLinger {
		return false
	}
	(*yield)()
	if away := d.clock.Now().Sub(now); away > timeSlice {
		l.restUntil = now.Add(restFactor * away) // another process hogs the CPU, and only a thread that has slept can preempt it
	}
	return true
}

func (l *liveDriver) napWhilePolled(timer *time.Timer) {
	l.napping.Store(true)
	defer l.napping.Store(false)
	for l.applicationPolls() {
		timer.Reset(nap)
		select {
		case <-timer.C:
		case <-l.receiverWakeup:
		case <-l.device.done:
			return
		}
	}
}

func (l *liveDriver) serveRequester() {
	d := l.device
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-l.requesterWakeup:
		case <-timer.C:
			// If the whole process was held up, the awaited ACK may be sitting unread.
			if d.receive() {
				l.wakeReceiver()
			}
		case <-d.done:
			return
		}
		for d.requester.run() && !l.napping.Load() {
			continue
		}
		// Until armed is set anew, any move of the deadline wakes this goroutine again.
		l.armed.Store(int64(clock.Never))
		deadline, now := d.requester.firstDeadline(), d.clock.Now()
		l.armed.Store(int64(deadline))
		timer.Stop()
		if deadline != clock.Never {
			timer.Reset(max(deadline.Sub(now), linger)) // the task's owner may be firing it this moment
		}
	}
}

func (l *liveDriver) poll() (worked bool) {
	d := l.device
	now := d.clock.Now()
	previous := clock.Time(l.lastPoll.Swap(int64(now.Add(nap)))) // a pass may take a while
	switch {
	case now.Sub(previous) > pollGap:
		l.streak.Store(1)
	case l.streak.Load() < pollStreak:
		streak := l.streak.Add(1)
		if streak >= pollStreak {
			l.wakeReceiver() // so that it leaves the link
		}
	}

	ran, left := d.receiver.tryRun()
	if !ran {
		runtime.Gosched() // its owner may be waiting for this very CPU
	} else if left {
		l.wakeReceiver()
	}
	worked = d.receiver.lastReceived.Load() >= int64(now)
	if d.requester.pending() || now >= d.requester.firstDeadline() {
		d.requester.runOrWake()
		worked = true
	}
	if worked {
		now = d.clock.Now()
	}
	l.lastPoll.Store(int64(now))
	return worked
}

func (l *liveDriver) stopPolling() {
	l.streak.Store(0)
	if l.napping.Load() {
		nudge(l.receiverWakeup)
	}
}

func (l *liveDriver) wait(ctx context.Context, signal *Signal, ready func() bool) error {
	if ready() {
		return nil
	}
	l.stopPolling()
	l.sleepers.Add(1)
	defer l.sleepers.Add(-1)
	return l.device.sleep(ctx, signal, ready)
}
