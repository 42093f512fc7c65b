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

// layers lists the folders from the lowest to the highest. A package belongs to the longest name that it is under.
// It may import from its own folder and from lower layers, but not from another folder of its own layer.
var layers = [][]string{
	{"packet", "examples/responder"},
	{"internal/spelling", "internal/transport/clock", "internal/transport/errs", "internal/transport/protection", "internal/transport/ring"},
	{"qp"},
	{"trace"},
	{"internal/ibv"},
	{"fault"},
	{"internal/link", "internal/draw"},
	{"internal/transport"},
	{"requester", "responder"},
	{"internal/engine"},
	{"internal/cm"},
	{"internal/provider/abi", "internal/provider/process", "internal/provider/status", "internal/provider/callfault"},
	{"internal/provider/queue"},
	{"internal/provider/check"},
	{"internal/provider/intercept"},
	{"internal/provider/kernel"},
	{"rxe", "internal/provider"},
	{"internal/agent"},
	{"conformance"},
	{"internal/tool"},
	{"internal/testing"},
	{"cmd", "examples", "interop", "scripts"},
}

func layerOf(t *testing.T, pkg string) (layer int, folder string) {
	for i, folders := range layers {
		for _, f := range folders {
			if strings.HasPrefix(pkg+"/", f+"/") && len(f) > len(folder) {
				layer, folder = i, f
			}
		}
	}
	require.NotEmpty(t, folder, "%s is in no layer; put it in one of the folders of docs/architecture.md", pkg)
	return layer, folder
}

func TestImportsPointOneWay(t *testing.T) {
	for name, file := range sources(t) {
		from, fromFolder := layerOf(t, path.Dir(name))
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			pkg, ours := strings.CutPrefix(imported, module)
			if !ours {
				continue
			}
			to, toFolder := layerOf(t, pkg)
			require.True(t, to < from || toFolder == fromFolder, "%s imports %s, which is not below it", name, pkg)
			require.False(t, fromFolder == "conformance" && slices.Contains([]string{"requester", "responder"}, toFolder),
				"the tester must not share the engine's mistakes, but %s imports %s", name, pkg)
			require.False(t, path.Dir(name) == "conformance/tester" && toFolder == "conformance" && pkg != "conformance/outer",
				"the runner must know no case and no driver, but %s imports %s", name, pkg)
		}
	}
}

func TestEveryFolderIsDescribed(t *testing.T) {
	docs, err := os.ReadFile("../../../docs/architecture.md")
	require.NoError(t, err)
	folders, err := os.ReadDir("../..")
	require.NoError(t, err)
	for _, folder := range folders {
		require.Contains(t, string(docs), "| `internal/"+folder.Name()+"` |")
	}
}
