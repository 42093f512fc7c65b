package sim_test

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// A stall is what has happened to a lane since it last made progress. It is the model of
// the timeout and the two retry counts: work may fail only once they have allowed it to.
type stall struct {
	since    time.Duration
	gaps     int           // NAKs, and responses that came too early
	firstRNR time.Duration // or 0
}

// anyCounts gives a queue pair any timeout, retry count and RNR count.
func (w *world) anyCounts(a *rxe.Attr) {
	a.Timeout = rxe.Timeout(w.random.IntN(pick(w, 1, 16, 32, 32)))
	a.RetryCount = uint8(w.random.IntN(8))
	a.RNRRetry = uint8(w.random.IntN(8))
	a.MinRNRTimer = packet.RNRTimer(w.random.IntN(32))
}

// follow is told of each event at the lane's requester.
func (l *lane) follow(e trace.Event) {
	now := l.network.Elapsed()
	switch e.Kind {
	case trace.RequestStarted:
		if l.started == l.retired {
			l.stall = stall{since: now}
		}
		l.started++
	case trace.Acknowledged:
		l.stall = stall{since: now}
	case trace.RequestCompleted:
		l.stall = stall{since: now}
		l.retire()
	case trace.SequenceNAKReceived, trace.ImpliedNAK:
		l.stall.gaps++
		l.hasResent = true
	case trace.TimerExpired:
		l.hasResent = true
	case trace.RNRReceived:
		if l.stall.firstRNR == 0 {
			l.stall.firstRNR = now
		}
	case trace.RetryExceeded:
		l.checkRetriesRanOut(now)
		l.disrupted = true
	case trace.RNRRetryExceeded:
		l.checkRNRRetriesRanOut(now)
		l.disrupted = true
	}
}

func (l *lane) checkRetriesRanOut(now time.Duration) {
	attr, causes := l.from.attr, l.stall.gaps
	if attr.Timeout != 0 {
		causes += int((now - l.stall.since) / attr.Timeout.Duration())
	}
	require.Greater(l.t, causes, int(attr.RetryCount), "the work failed sooner than its retry count allows")
	require.True(l.t, l.hasAnyCounts || l.disrupted, "the usual counts ran out")
}

func (l *lane) checkRNRRetriesRanOut(now time.Duration) {
	attr := l.from.attr
	require.NotEqual(l.t, rxe.RNRRetryForever, int(attr.RNRRetry))
	if l.hasResent || l.faults.Duplicate > 0 || l.reorders() {
		return // a second copy of the packet draws a second NAK, which counts on any device
	}
	round := l.to.attr.MinRNRTimer.Duration() + 2*l.latency
	require.GreaterOrEqual(l.t, now-l.stall.firstRNR, time.Duration(attr.RNRRetry)*round, "the work failed sooner than its RNR count allows")
}

func (w *world) reorders() bool { return w.faults.Reorder > 0 || w.faults.Jitter > 0 }

// mayHang reports whether work need not end. With no ACK timer, nothing repairs every loss, and only two fast gorxes every reordering.
func (l *lane) mayHang() bool {
	if !l.reliable() || l.from.attr.Timeout != 0 {
		return false
	}
	repairsReordering := l.mode == bothFast && l.from.attr.RetryCount > 0
	return l.disrupted || l.faults.Loss > 0 || l.faults.Corrupt > 0 || !repairsReordering && (l.reorders() || l.faults.Duplicate > 0)
}
