package requester_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/requester"
	"github.com/gorxe/gorxe/trace"
)

// PostSend refuses such a datagram, so this fills the queue itself, as a libibverbs program does.
func TestDatagramOverTheMTUSendsNothingAndIsNoError(t *testing.T) {
	c := &qp.Context{Type: qp.UD, SignalAll: true}
	c.Modify(qp.Attr{State: qp.RTS, PathMTU: 256})
	route := &packet.Envelope{Src: netip.MustParseAddr("192.0.2.1"), Dst: netip.MustParseAddr("192.0.2.2")}
	wrs := []work.Send{
		{Op: qp.Send, IsInline: true, Inline: make([]byte, 257)},
		{Op: qp.SendImm, SGEs: []qp.SGE{{Length: 1 << 31}, {Length: 1 << 31}}},
		{Op: qp.Send, IsInline: true, Inline: make([]byte, 256)},
	}
	sends := work.NewSends(len(wrs))
	for i, wr := range wrs {
		wr.ID, wr.Route = uint64(i), route
		ticket, _ := sends.Reserve(1)
		*sends.Entry(ticket) = wr
		sends.Publish(ticket)
	}

	step := turn.New(memory.NewTable(), link.NewBatch(8, 8*packet.MaxLen))
	requester.New(c, sends, nil, requester.Shared{}, nil).Transmit(step)
	require.Equal(t, qp.RTS, c.State())
	require.Len(t, step.Completions, len(wrs))
	for i, done := range step.Completions {
		require.EqualValues(t, i, done.ID)
		require.NoError(t, done.Err())
	}
	require.Len(t, step.Out.Packets, 1)
	require.EqualValues(t, 2, step.Counted(trace.DropOversize))
	require.EqualValues(t, 1, step.Counted(trace.SendCompleted))
}
