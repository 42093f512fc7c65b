//go:build linux && (amd64 || arm64)

package provider_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReportToStandardOutputKeepsTheLog(t *testing.T) {
	t.Parallel()
	log := filepath.Join(t.TempDir(), "log")
	script := `{ echo before; "$0" run --private --check-report /dev/stdout echo during; echo after; } >"$1"`
	require.NoError(t, command(t, "sh", "-c", script, gorxe, log).Run())
	text, err := os.ReadFile(log)
	require.NoError(t, err)
	require.Regexp(t, `^before\nduring\n\{\n  "findings": \[\][^}]*\}\nafter\n$`, string(text))
}

func TestLostCaptureIsReported(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "file")
	for _, c := range []struct {
		args   []string
		status int
		says   string
	}{
		{[]string{"--pcap", "/dev/full", "sh", "-c", "exit 3"}, 3, "the capture is incomplete"},
		{[]string{"--pcap", file, "rm", file}, 125, "removed or replaced"},
		{[]string{"--pcap", file, "--html", file, "true"}, 2, "give each a file of its own"},
	} {
		cmd := run(t, c.args...)
		output, _ := cmd.CombinedOutput()
		require.Equal(t, c.status, cmd.ProcessState.ExitCode(), "%s", output)
		require.Contains(t, string(output), c.says)
		require.NoFileExists(t, file)
	}
}
