package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVectorsPrintsAndSavesTheSameJSON(t *testing.T) {
	const line = "vectors --peer 2001:db8::7 --qpn 0x123456 "
	dir := filepath.Join(t.TempDir(), "new")
	startJob(t, line+dir).ends(0, "58 vectors")
	saved, err := os.ReadFile(filepath.Join(dir, "vectors.json"))
	require.NoError(t, err)
	require.Equal(t, startJob(t, line).ends(0).stdout.String(), string(saved))
	var file struct{ Vectors []struct{ Frame string } }
	require.NoError(t, json.Unmarshal(saved, &file))
	require.Regexp(t, "^020000000002.{12}86dd.*20010db8000000000000000000000007.{26}123456", file.Vectors[0].Frame)

	// A run that cannot save every file saves none.
	require.NoError(t, os.Remove(filepath.Join(dir, "vectors.vh")))
	require.NoError(t, os.Mkdir(filepath.Join(dir, "vectors.vh"), 0o700))
	startJob(t, "vectors "+dir).ends(exitUsage, "is a folder")
	kept, err := os.ReadFile(filepath.Join(dir, "vectors.json"))
	require.NoError(t, err)
	require.Equal(t, saved, kept)

	startJob(t, "vectors --addr 192.0.2.1 --peer ::1").ends(exitUsage, "different IP versions")
	startJob(t, "vectors --mac 1").ends(exitUsage, "--mac")
}
