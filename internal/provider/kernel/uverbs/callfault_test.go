//go:build linux && (amd64 || arm64)

package uverbs

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/provider/callfault"
)

func TestEachCallThatCanFailHasACommand(t *testing.T) {
	for _, call := range callfault.Calls {
		if strings.HasPrefix(call, "ibv_") {
			require.Contains(t, slices.Collect(maps.Values(verbs)), call)
		}
	}
}
