package tester

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/link"
)

// A longLink delays every packet, each way.
type longLink struct {
	link.Link
	link.Sender
	delay    time.Duration
	leaving  chan delayed[link.Datagram]
	arriving []delayed[link.Datagram]
}

type delayed[V any] struct {
	due  time.Time
	what V
}

// addLatency lengthens the round trip, and has the tester meet the device anew.
func addLatency(t *testing.T, r *Tester, roundTrip time.Duration) {
	l := &longLink{Link: r.wire.link, Sender: r.wire.sender, delay: roundTrip / 2, leaving: make(chan delayed[link.Datagram], 1024)}
	var sending sync.WaitGroup
	sending.Go(func() {
		for d := range l.leaving {
			time.Sleep(time.Until(d.due))
			one := link.NewBatch(1, len(d.what.Data))
			envelope := d.what.Envelope
			one.AddBytes(&envelope, slices.Clone(d.what.Data))
			l.Seal(one)
			if !d.what.Envelope.Verify(d.what.Data) {
				SpoilICRC(one.Packets[0].Data)
			}
			_, err := l.Send(one)
			assert.NoError(t, err)
		}
	})
	t.Cleanup(func() {
		close(l.leaving)
		sending.Wait()
	})
	r.wire.link, r.wire.sender, r.RoundTrips = l, delayingSender{l}, nil
	require.NoError(t, r.MustPlay(t.Context(), checkAlive))
}

type delayingSender struct {
	link *longLink
}

func (delayingSender) Seal(batch *link.Batch) {
	for _, p := range batch.Packets {
		envelope := p.Envelope()
		envelope.Seal(p.Data)
	}
}

func (s delayingSender) Send(batch *link.Batch) (failed int, err error) {
	for _, p := range batch.Packets {
		s.link.leaving <- delayed[link.Datagram]{time.Now().Add(s.link.delay), link.Datagram{Envelope: p.Envelope(), Data: slices.Clone(p.Data)}}
	}
	return 0, nil
}

func (l *longLink) Receive() (due []link.Datagram) {
	for more := l.Link.Receive(); len(more) > 0; more = l.Link.Receive() {
		for _, d := range more {
			d.Data = slices.Clone(d.Data)
			l.arriving = append(l.arriving, delayed[link.Datagram]{time.Now().Add(l.delay), d})
		}
	}
	for len(l.arriving) > 0 && time.Now().After(l.arriving[0].due) {
		due, l.arriving = append(due, l.arriving[0].what), l.arriving[1:]
	}
	return due
}

func (l *longLink) Wait(deadline time.Time) {
	if len(l.arriving) > 0 && l.arriving[0].due.Before(deadline) {
		deadline = l.arriving[0].due
	}
	l.Link.Wait(deadline)
}

func TestSilenceIsNotProvedByADeviceThatHasJustBecomeSlow(t *testing.T) {
	t.Parallel()
	r := openGorxe(t, Config{})
	addLatency(t, r, 200*time.Millisecond)
	r.RoundTrips = nil
	mangle(r).toDevice.edit = func(h *hop) { h.Version = 0 }
	result, err := r.Run(t.Context(), caseNamed(t, "responder/header/version"))
	require.NoError(t, err)
	require.Equal(t, "silence", result.Expected, "%v", result)
}

func TestAScriptDoesNotLookBeforeItsPacketsHaveArrived(t *testing.T) {
	t.Parallel()
	r := openGorxe(t, Config{})
	addLatency(t, r, 100*time.Millisecond)
	for lines, want := range map[string]Outcome{
		"connect uc;request m write 8;inject m;memory m": Pass,
		"inject write-only;memory":                       Fail,
		"inject write-only rkey^=1;state rts":            Fail,
	} {
		result, err := r.Run(t.Context(), parseOne(t, lines))
		require.NoError(t, err, lines)
		assert.Equal(t, want, result.Outcome, "%s\n%v", lines, result)
	}
}

func TestAWaitThatLatencyHidesIsUnchecked(t *testing.T) {
	t.Parallel()
	r := openGorxe(t, Config{})
	addLatency(t, r, 200*time.Millisecond)
	result, err := r.Run(t.Context(), caseNamed(t, "requester/rnr/waits"))
	require.NoError(t, err)
	require.Equal(t, Unchecked, result.Outcome, "%v", result)
}
