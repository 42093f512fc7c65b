package engine

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/link"
)

func TestOverflowWarningNamesTheSysctlOnlyForASocket(t *testing.T) {
	info := link.Info{Buffer: 2 * 212992}
	require.ErrorContains(t, overflowWarning(&info), "--socket-buffer")
	require.NotContains(t, overflowWarning(&info).Error(), "sysctl")
	info.Sockets = struct{ link.Sockets }{}
	require.ErrorContains(t, overflowWarning(&info), "net.core.rmem_max=4194304")
}
