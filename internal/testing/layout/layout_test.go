// Package layout_test holds the source to the shape that docs/architecture.md describes.
package layout_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/gorxe/gorxe/"

// sources parses every file of the product, by its path in the module.
func sources(t *testing.T) map[string]*ast.File {
	root, files := os.DirFS("../../.."), map[string]*ast.File{}
	require.NoError(t, fs.WalkDir(root, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		text, err := fs.ReadFile(root, name)
		if err == nil {
			files[name], err = parser.ParseFile(token.NewFileSet(), name, text, parser.SkipObjectResolution)
		}
		return err
	}))
	return files
}

func TestPacketPathTakesNoLockAndUsesNoChannel(t *testing.T) {
	files := sources(t)
	for _, pattern := range []string{
		"packet/*.go", "qp/*.go", "requester/*.go", "responder/*.go", "rxe/post.go", "rxe/cq.go",
		"internal/transport/ring/*.go", "internal/transport/work/*.go", "internal/transport/memory/*.go", "internal/transport/turn/*.go", "internal/transport/congestion/*.go",
		"internal/link/icrc/*.go", "internal/link/*.go", "internal/engine/*task.go", "internal/engine/work*.go", "internal/engine/filter.go",
	} {
		matched := 0
		for name, file := range files {
			if ok, _ := path.Match(pattern, name); !ok {
				continue
			}
			matched++
			ast.Inspect(file, func(node ast.Node) bool {
				switch n := node.(type) {
				case *ast.GoStmt, *ast.SendStmt, *ast.SelectStmt, *ast.ChanType:
					t.Errorf("%s has a %T", name, n)
				case *ast.SelectorExpr:
					require.NotContains(t, []string{"Lock", "RLock", "Mutex", "RWMutex"}, n.Sel.Name, name)
				}
				return true
			})
		}
		require.NotZero(t, matched, pattern)
	}
}

func TestImportsPointOneWay(t *testing.T) {
	layers := [][]string{
		{"packet"}, {"qp"}, {"requester", "responder"}, {"internal/engine"}, {"rxe", "internal/provider"}, {"conformance"}, {"cmd"},
	}
	layerOf := func(pkg string) (layer int, name string) {
		for i, names := range layers {
			if j := slices.IndexFunc(names, func(n string) bool { return strings.HasPrefix(pkg+"/", n+"/") }); j >= 0 {
				return i, names[j]
			}
		}
		return -1, ""
	}
	for name, file := range sources(t) {
		from, fromName := layerOf(path.Dir(name))
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			if pkg, ours := strings.CutPrefix(imported, module); ours && from >= 0 {
				to, toName := layerOf(pkg)
				require.True(t, to < from || toName == fromName, "%s imports %s", name, pkg)
				require.False(t, fromName == "conformance" && to == 2, "the tester must not share the engine's mistakes, but %s imports %s", name, pkg)
			}
		}
	}
}
