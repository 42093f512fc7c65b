package analyze

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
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
