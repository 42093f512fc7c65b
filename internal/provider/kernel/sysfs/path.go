//go:build linux && (amd64 || arm64)

package sysfs

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// roots are the folders that the tree replaces.
var roots = []string{
	"/dev/infiniband", "/sys/class/infiniband", "/sys/class/infiniband_verbs", "/sys/class/misc/rdma_cm",
	virtual + "infiniband", virtual + "infiniband_verbs", virtual + "misc/rdma_cm",
}

// covered reports whether the tree replaces a path of the program's.
func covered(name string) bool {
	name = path.Clean(name) + "/"
	return slices.ContainsFunc(roots, func(root string) bool { return strings.HasPrefix(name, root+"/") })
}

// MayConcern reports whether a relative path is worth a closer look. The library makes the same test.
func MayConcern(name string) bool {
	return strings.Contains(name, "infiniband") || strings.Contains(name, "rdma_cm") || strings.Contains(name, "uverbs")
}

// Find follows an absolute path of the program's, and reports whether it is ours to serve. As in Linux, ".." leads
// from where a link points. That may be out of the tree, where the host's kernel cannot have come the same way.
func (t *Tree) Find(name string) (found string, ours bool) {
	found, climbed := "/", false
	for part := range strings.SplitSeq(name, "/") {
		if part == ".." && (climbed || covered(found)) {
			climbed = true
			resolved, err := t.Resolve(found + "/")
			if err != nil {
				return found + "/", covered(found) // which gives the same error again
			}
			found = resolved
		}
		found = path.Join(found, part)
	}
	if strings.HasSuffix(name, "/") || strings.HasSuffix(name, "/.") { // a final slash makes a link be followed
		found += "/"
	}
	return found, covered(found) || climbed && public(found)
}

// public reports whether a path of the host is one that any user may read, in sysfs or on the way to our folders.
// We serve no other, for the program may have fewer rights than we do.
func public(name string) bool {
	const othersRead, othersSearch = 0o4, 0o1
	name, _ = filepath.EvalSymlinks(name)
	if name != "/" && name != "/dev" && !strings.HasPrefix(name+"/", "/sys/") {
		return false
	}
	for need := os.FileMode(othersRead); name != "/"; name, need = path.Dir(name), othersSearch {
		if info, err := os.Stat(name); err != nil || info.Mode()&need == 0 {
			return false
		}
	}
	return true
}

// Locate returns where a path that is ours really is.
func (t *Tree) Locate(name string) string {
	if !covered(name) {
		return name
	}
	return t.dir + name
}

// Seen is the inverse of Locate, for a path with no links.
func (t *Tree) Seen(located string) string {
	if rest, inside := strings.CutPrefix(located+"/", t.dir+"/"); inside {
		return path.Clean("/" + rest)
	}
	return located
}

// Resolve returns a path that is ours with its links followed.
func (t *Tree) Resolve(name string) (string, error) {
	resolved, err := filepath.EvalSymlinks(t.Locate(name))
	return t.Seen(resolved), err
}
