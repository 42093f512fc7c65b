package conform

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance"
)

func TestConformReadsWhatPollPrints(t *testing.T) {
	sh := shell{stderr: io.Discard}
	for command, want := range map[string]conformance.Status{"true": "", "echo success": conformance.Success, "echo IBV_WC_RETRY_EXC_ERR": conformance.RetryExceeded} {
		got, err := sh.poll(t.Context(), command)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	_, err := sh.poll(t.Context(), "echo done")
	require.ErrorContains(t, err, "one status such as SUCCESS")
}
