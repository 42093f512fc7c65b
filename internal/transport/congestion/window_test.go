package congestion

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// buffer makes a window of 96 full packets.
var buffer = 256 * fullPacket

func TestWindowFitsTheSocketBuffer(t *testing.T) {
	for socketBuffer, want := range map[int]int{0: 2 * fullPacket, 256 << 10: 96 << 10, 1 << 30: shortPathLimit} {
		require.Equal(t, want, NewWindow(socketBuffer).limit)
	}
}

func TestSharesDrawOnOneAllowance(t *testing.T) {
	w := NewWindow(buffer)
	a, b := share{window: w}, share{window: w}
	require.Equal(t, 2*a.window.limit, a.room(2*a.window.limit), "an empty window takes anything")
	a.hold(a.window.limit - 100)
	require.Equal(t, 100, b.room(1))
	require.Equal(t, 100, b.room(100))
	require.Zero(t, b.room(101))
	a.hold(10)
	require.Equal(t, b.window.limit-10, b.room(101))
}

func TestSharesAreWokenInTheOrderThatTheyCame(t *testing.T) {
	w := NewWindow(buffer)
	var woken []int
	shares := make([]share, 5)
	for i := range shares {
		shares[i] = share{window: w, wake: func() { woken = append(woken, i) }}
	}
	holder := &shares[0]
	holder.hold(holder.window.limit - 1)
	shares[1].wait(100)
	require.False(t, shares[1].othersWait())
	require.True(t, holder.othersWait())
	shares[2].wait(1)
	shares[3].wait(1)
	shares[4].wait(1)
	shares[1].wait(50) // keeps its place
	require.True(t, shares[1].othersWait())
	require.Zero(t, shares[2].room(1), "a small need does not jump the line")
	shares[3].stopWaiting()
	require.Empty(t, woken)

	holder.hold(holder.window.limit - 50)
	require.Equal(t, 50, shares[1].room(50))
	for _, i := range []int{1, 2, 4} {
		shares[i].stopWaiting()
	}
	require.Equal(t, []int{1, 2, 4}, woken)
	require.False(t, holder.othersWait())
}

func TestOnlyATimeoutShrinksTwiceInOneRoundTrip(t *testing.T) {
	s := share{window: NewWindow(buffer)}
	s.hold(1000)
	require.True(t, s.window.shrink(0, Loss))
	s.window.delivered(999)
	require.False(t, s.window.shrink(0, Loss))
	require.Equal(t, 48*fullPacket, s.window.limit)
	s.window.delivered(1)
	require.True(t, s.window.shrink(0, Loss))
	require.True(t, s.window.shrink(0, Timeout))
	require.Equal(t, 12*fullPacket, s.window.limit)

	require.True(t, s.window.shrink(0, Timeout))
	require.False(t, s.window.shrink(0, Timeout))
	require.Equal(t, 8*fullPacket, s.window.limit, "the floor")
}

func TestWindowGrowsByAPacketForEachWindowDelivered(t *testing.T) {
	s := share{window: NewWindow(buffer)}
	s.window.shrink(0, Loss)
	s.window.delivered(s.window.limit - 1)
	require.Equal(t, 48*fullPacket, s.window.limit)
	s.window.delivered(1)
	require.Equal(t, 49*fullPacket, s.window.limit)
	for range 100 {
		s.window.delivered(s.window.limit)
	}
	require.Equal(t, 96*fullPacket, s.window.limit, "the ceiling")
}

func TestOnlyALongPathGetsMoreThanTheShortPathLimit(t *testing.T) {
	const socketBuffer = 16 << 20
	for roundTrip, want := range map[time.Duration]int{50 * time.Microsecond: shortPathLimit, 50 * time.Millisecond: usable(socketBuffer)} {
		path := new(Path)
		s := share{window: NewAdaptiveWindow(socketBuffer, path)}
		for range 20 {
			s.hold(s.window.limit)
			path.Measured(roundTrip, false)
			s.window.delivered(s.window.limit)
		}
		require.Equal(t, want, s.window.limit, roundTrip)
	}
}
