package analyze

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

func TestProbesAreNamedAndBreakNoRule(t *testing.T) {
	var findings []string
	for name, faults := range map[string]fault.Spec{"loss": {Loss: 0.05}, "everything": {Loss: 0.03, Duplicate: 0.02, Reorder: 0.02}} {
		for _, seed := range []uint64{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 85, 113} { // the last two lose the packet whose PSN a probe takes
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				run := simulateWith(t, seed, faults, rxe.RecoveryFast)
				r := analyse(t, run.wire.Bytes())
				require.Empty(t, bySeverity(r, Violation))
				require.Empty(t, bySeverity(r, Warning))
				requireNoViolationInAPoorCapture(t, run.wire.Bytes(), seed)
				for i, end := range ends(t, r) {
					// A probe right behind its original looks like the network's duplicate, and is not counted.
					resent, probes := int(run.counters[i][trace.Retransmitted]), int(run.counters[i][trace.ProbeSent])
					require.LessOrEqual(t, end.Retransmits, resent)
					require.GreaterOrEqual(t, end.Retransmits, resent-probes)
					require.Equal(t, run.operations[i], end.Operations)
					require.Zero(t, end.Missing)
				}
				findings = append(findings, bySeverity(r, Info)...)
			})
		}
	}
	all := strings.Join(findings, "\n")
	require.True(t, strings.Contains(all, ": a probe after"), "a packet sent again as a probe")
	require.True(t, strings.Contains(all, ": the probe in frame"), "a READ sent again after an empty probe")
}

func TestAProbeForALostFirstRequestIsNoWrongFirstPSN(t *testing.T) {
	s := newScript(t).connect(1024, 1).a(request(packet.RCWriteOnly, 99, 0)).b(ack(99, packet.Ack))
	r := s.a(read(100)).wait(time.Millisecond).b(data(100)).report()
	require.Empty(t, bySeverity(r, Violation))
	require.Empty(t, bySeverity(r, Warning))
}

func TestAnsweredProbesOfAFirstReadThatIsNeverAnsweredAreNoWrongFirstPSN(t *testing.T) {
	for _, s := range []*script{newScript(t), newScript(t).connect(1024, 1)} {
		s.a(read(100))
		for range 4 {
			s.wait(4 * time.Millisecond).a(request(packet.RCWriteOnly, 99, 0)).b(ack(99, packet.Ack)).a(read(100))
		}
		requireOnly(t, s.report(), Warning, "PSN 100 was sent 5 times and the capture ends without an answer; the responder acknowledges probes")
	}
}
