package layout_test

import (
	"go/ast"
	"path"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestConnectionManagerDoesNoIO(t *testing.T) {
	files := sources(t)
	require.Contains(t, files, "internal/cm/machine.go")
	for name, file := range files {
		if path.Dir(name) != "internal/cm" {
			continue
		}
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			require.NotContains(t, []string{"net", "os", "sync", "context"}, imported, name)
			for _, folder := range []string{"internal/engine", "internal/link", "internal/cm/driver"} {
				require.False(t, strings.HasPrefix(imported, module+folder), "%s imports %s", name, imported)
			}
		}
		ast.Inspect(file, func(node ast.Node) bool {
			switch node.(type) {
			case *ast.GoStmt, *ast.ChanType:
				t.Errorf("%s has a %T", name, node)
			}
			return true
		})
	}
}
