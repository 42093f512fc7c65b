//go:build interop

package interop

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// Faults on arrival are the only ones that a peer's own packets can be given.
func TestKernelRecoversFromFaultsIn(t *testing.T) {
	faults, err := fault.Parse("dup=any:1,drop=write:2,corrupt=send:2,reorder=write:20")
	require.NoError(t, err)
	for _, family := range lab.Families {
		t.Run(family.Name, func(t *testing.T) {
			gorxe, kernel := gorxeEndWith(t, rxe.Config{Addr: family.Host, FaultsIn: faults}), kernelEnd(t, family.Guest)
			kernel.join(gorxe, qp.RC)
			w := everyRCOperation(kernel, gorxe, 1024)
			w.run()
			w.check()
			counters := gorxe.device.Counters()
			assert.EqualValues(t, 4, counters[trace.FaultInjected])
			assert.EqualValues(t, 1, counters[trace.DropICRC]+counters[trace.DropMalformed])
			assert.NotZero(t, counters[trace.DuplicateRequest])
		})
	}
}
