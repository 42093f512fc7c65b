package layout_test

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A quoted path, such as `internal/engine`, `requester/begin.go` or `task.go`, or a package and one of its names.
var quotedPath = regexp.MustCompile("`((?:internal|rxe|cmd|scripts|lab|testdata|examples)/[\\w./-]*?|[\\w/-]+\\.go)(?:\\.[A-Z]\\w*)?`")

func TestDocsNameOnlyFilesThatExist(t *testing.T) {
	root := os.DirFS("../../..")
	var tree []string
	require.NoError(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if name == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		tree = append(tree, "/"+name)
		return err
	}))
	pages, err := fs.Glob(root, "docs/*.md")
	require.NoError(t, err)
	checked := 0
	for _, page := range append(pages, "README.md") {
		text, err := fs.ReadFile(root, page)
		require.NoError(t, err)
		for _, match := range quotedPath.FindAllStringSubmatch(string(text), -1) {
			checked++
			ending := "/" + strings.TrimSuffix(match[1], "/")
			if !slices.ContainsFunc(tree, func(name string) bool { return strings.HasSuffix(name, ending) }) {
				t.Errorf("%s names %s, which does not exist", page, match[1])
			}
		}
	}
	require.NotZero(t, checked)
}
