package layout_test

import (
	"io/fs"
	"os"
	"path"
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

var (
	// A link to a file of the project, to a heading, or to both. A URL has a colon, and so does not match.
	localLink   = regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

// anchors returns the names by which GitHub lets a link reach the headings of a page.
func anchors(page []byte) (names []string) {
	for _, match := range heading.FindAllSubmatch(page, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(string(match[1])), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}

func TestLinksLeadToAFileAndAHeading(t *testing.T) {
	root := os.DirFS("../../..")
	pages, err := fs.Glob(root, "docs/*.md")
	require.NoError(t, err)
	checked := 0
	for _, page := range append(pages, "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md") {
		text, err := fs.ReadFile(root, page)
		require.NoError(t, err)
		for _, match := range localLink.FindAllStringSubmatch(string(text), -1) {
			checked++
			file := page
			anchor := match[2]
			if match[1] != "" {
				file = path.Join(path.Dir(page), match[1])
			}
			target, err := fs.ReadFile(root, file)
			if err != nil {
				t.Errorf("%s has a broken link: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(target), anchor) {
				t.Errorf("%s links to #%s, which is no heading of %s", page, anchor, file)
			}
		}
	}
	require.NotZero(t, checked)
}
