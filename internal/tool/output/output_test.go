//go:build unix

package output_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/tool/output"
	"github.com/gorxe/gorxe/internal/tool/usage"
)

func text(s string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, s)
		return err
	}
}

func requireHolds(t *testing.T, name, want string) {
	t.Helper()
	got, err := os.ReadFile(name)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func open(t *testing.T, name string) *output.File {
	t.Helper()
	f, err := output.Open("--pcap", name, output.Private)
	require.NoError(t, err)
	t.Cleanup(f.Discard)
	return f
}

func TestAFileChangesOnlyOnceThereIsContent(t *testing.T) {
	dir := t.TempDir()
	old, link := filepath.Join(dir, "old"), filepath.Join(dir, "link")
	require.NoError(t, os.WriteFile(old, []byte("precious"), 0o600))
	require.NoError(t, os.Symlink("target", link))
	for _, name := range []string{old, link, filepath.Join(dir, "new")} {
		open(t, name).Discard()
		require.Error(t, output.Save("--html", name, output.Shared, func(io.Writer) error { return errors.New("no page") }))
	}
	left, _ := filepath.Glob(filepath.Join(dir, "*"))
	require.Equal(t, []string{link, old}, left)
	requireHolds(t, old, "precious")
	require.NoError(t, output.Save("--html", old, output.Shared, text("new")))
	requireHolds(t, old, "new")
}

func TestPrivateFileIsForItsOwner(t *testing.T) {
	defer unix.Umask(unix.Umask(0o022))
	for access, want := range map[output.Access]os.FileMode{output.Private: 0o600, output.Shared: 0o644} {
		name := filepath.Join(t.TempDir(), "file")
		require.NoError(t, output.Save("--pcap", name, access, text("keys")))
		info, err := os.Stat(name)
		require.NoError(t, err)
		require.Equal(t, want, info.Mode())
	}
}

func TestAnInheritedLogIsAddedTo(t *testing.T) {
	for _, mode := range []int{0, unix.O_APPEND} {
		name := filepath.Join(t.TempDir(), "log")
		fd, err := unix.Open(name, unix.O_WRONLY|unix.O_CREAT|mode, 0o600) // as a shell does, with no O_CLOEXEC
		require.NoError(t, err)
		log := os.NewFile(uintptr(fd), name)
		fmt.Fprint(log, "before,")
		require.NoError(t, output.Save("--html", fmt.Sprint("/dev/fd/", fd), output.Private, text("page,")))
		require.NoError(t, output.Save("--junit", name, output.Private, text("report,")))
		fmt.Fprint(log, "after")
		require.NoError(t, log.Close())
		requireHolds(t, name, "before,page,report,after")
	}
}

func TestOneFileCannotServeTwoFlags(t *testing.T) {
	name := filepath.Join(t.TempDir(), "file")
	first := open(t, name)
	require.NoError(t, os.Link(name, name+"2"))
	_, err := output.Open("--html", name+"2", output.Private)
	require.ErrorContains(t, err, "give each a file of its own")
	require.True(t, usage.Is(err))
	require.NoError(t, first.Save(text("whole")))
	requireHolds(t, name, "whole")

	open(t, os.DevNull)
	open(t, os.DevNull)
}

func TestLossIsReported(t *testing.T) {
	for says, harm := range map[string]func(string) error{
		"removed or replaced":  os.Remove,
		"something else wrote": func(name string) error { return os.WriteFile(name, []byte("x"), 0o600) },
	} {
		name := filepath.Join(t.TempDir(), "file")
		f := open(t, name)
		fmt.Fprint(f, "first")
		require.NoError(t, harm(name))
		fmt.Fprint(f, "second")
		require.ErrorContains(t, f.Close(), says)
	}
}
