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
		s := Share{Window: NewWindow(socketBuffer)}
		require.Equal(t, want, s.Limit())
	}
}

func TestSharesDrawOnOneAllowance(t *testing.T) {
	w := NewWindow(buffer)
	a, b := Share{Window: w}, Share{Window: w}
	require.Equal(t, 2*a.Limit(), a.Room(2*a.Limit()), "an empty window takes anything")
	a.Hold(a.Limit() - 100)
	require.Equal(t, 100, b.Room(1))
	require.Equal(t, 100, b.Room(100))
	require.Zero(t, b.Room(101))
	a.Hold(10)
	require.Equal(t, b.Limit()-10, b.Room(101))
}

func TestSharesAreWokenInTheOrderThatTheyCame(t *testing.T) {
	w := NewWindow(buffer)
	var woken []int
	shares := make([]Share, 5)
	for i := range shares {
		shares[i] = Share{Window: w, Wake: func() { woken = append(woken, i) }}
	}
	holder := &shares[0]
	holder.Hold(holder.Limit() - 1)
	shares[1].Wait(100)
	require.False(t, shares[1].OthersWait())
	require.True(t, holder.OthersWait())
	shares[2].Wait(1)
	shares[3].Wait(1)
	shares[4].Wait(1)
	shares[1].Wait(50) // keeps its place
	require.True(t, shares[1].OthersWait())
	require.Zero(t, shares[2].Room(1), "a small need does not jump the line")
	shares[3].StopWaiting()
	require.Empty(t, woken)

	holder.Hold(holder.Limit() - 50)
	require.Equal(t, 50, shares[1].Room(50))
	for _, i := range []int{1, 2, 4} {
		shares[i].StopWaiting()
	}
	require.Equal(t, []int{1, 2, 4}, woken)
	require.False(t, holder.OthersWait())
}

func TestOnlyATimeoutShrinksTwiceInOneRoundTrip(t *testing.T) {
	s := Share{Window: NewWindow(buffer)}
	s.Hold(1000)
	require.True(t, s.Shrink(Loss))
	s.Delivered(999)
	require.False(t, s.Shrink(Loss))
	require.Equal(t, 48*fullPacket, s.Limit())
	s.Delivered(1)
	require.True(t, s.Shrink(Loss))
	require.True(t, s.Shrink(Timeout))
	require.Equal(t, 12*fullPacket, s.Limit())

	require.True(t, s.Shrink(Timeout))
	require.False(t, s.Shrink(Timeout))
	require.Equal(t, 8*fullPacket, s.Limit(), "the floor")
}

func TestWindowGrowsByAPacketForEachWindowDelivered(t *testing.T) {
	s := Share{Window: NewWindow(buffer)}
	s.Shrink(Loss)
	s.Delivered(s.Limit() - 1)
	require.Equal(t, 48*fullPacket, s.Limit())
	s.Delivered(1)
	require.Equal(t, 49*fullPacket, s.Limit())
	for range 100 {
		s.Delivered(s.Limit())
	}
	require.Equal(t, 96*fullPacket, s.Limit(), "the ceiling")
}

func TestOnlyALongPathGetsMoreThanTheShortPathLimit(t *testing.T) {
	const socketBuffer = 16 << 20
	for roundTrip, want := range map[time.Duration]int{50 * time.Microsecond: shortPathLimit, 50 * time.Millisecond: usable(socketBuffer)} {
		s := Share{Window: NewAdaptiveWindow(socketBuffer)}
		for range 20 {
			s.Hold(s.Limit())
			s.Window.Path.Measured(roundTrip, false)
			s.Delivered(s.Limit())
		}
		require.Equal(t, want, s.Limit(), roundTrip)
	}
}
