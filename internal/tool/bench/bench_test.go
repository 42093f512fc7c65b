package bench

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

func measure(t *testing.T, client, server rxe.Config, test Test) Result {
	near, far := net.Pipe()
	served, device := make(chan error), rxetest.Live(t, server, 8).Device
	go func() { served <- Serve(t.Context(), device, far) }()
	test.Duration = 20 * time.Millisecond
	result, err := NewClient(rxetest.Live(t, client, 8).Device, near).Run(t.Context(), test)
	require.NoError(t, err)
	require.NoError(t, near.Close())
	require.NoError(t, <-served)
	return result
}

func TestEveryOperationVerifies(t *testing.T) {
	for op := range verbs {
		size := map[bool]int{true: 8, false: 5001}[op == Atomic]
		for _, test := range []Test{{Op: op, Size: size, QPs: 3, MTU: 1024}, {Op: op, Size: 8, QPs: 1, Latency: true}} {
			result := measure(t, rxe.Config{DelayACKs: true}, rxe.Config{DelayACKs: true}, test)
			require.True(t, result.Verified, test)
			require.GreaterOrEqual(t, result.Packets, result.Messages)
			require.Positive(t, result.P50Micros)
			require.GreaterOrEqual(t, result.P99Micros, result.P50Micros)
		}
	}
}

func TestRetransmitsAreCounted(t *testing.T) {
	lossy := rxe.Config{Faults: fault.Spec{Aimed: []fault.Aim{{Action: fault.Drop, Nth: 2}}}}
	result := measure(t, lossy, rxe.Config{}, Test{Op: Write, Size: 64 << 10, QPs: 1})
	require.True(t, result.Verified)
	require.Positive(t, result.Retransmits)
}

func TestWrongDataIsNoticed(t *testing.T) {
	// A tracer sees a packet after its ICRC has been checked, and before its data is stored.
	spoiling := rxe.Config{Tracer: func(e trace.Event) {
		if e.Kind == trace.PacketReceived && packet.Opcode(e.Packet[0]).Has(packet.HasPayload) {
			e.Packet[len(e.Packet)-packet.ICRCLen-1] ^= 1
		}
	}}
	for _, op := range []Op{Write, Send} {
		require.False(t, measure(t, rxe.Config{}, spoiling, Test{Op: op, Size: 64, QPs: 1}).Verified, op)
	}
	require.False(t, measure(t, spoiling, rxe.Config{}, Test{Op: Read, Size: 64, QPs: 1}).Verified)
}
