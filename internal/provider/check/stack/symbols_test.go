package stack

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSymbolsAreReadable(t *testing.T) {
	for symbol, want := range map[string]string{
		"post_send":                               "post_send",
		"main.(*Conn).Write":                      "main.(*Conn).Write",
		"_ZN3net5QueueIiE4postEi":                 "net::Queue::post",
		"_ZN3net4postEv.cold":                     "net::post",
		"_ZN4rdma5Queue4post17h0123456789abcdefE": "rdma::Queue::post",
		"_RNvNtCs1234_7mycrate5queue4post":        "mycrate::queue::post",
		"_ZN3net":                                 "_ZN3net",
	} {
		require.Equal(t, want, readable(symbol))
	}
}

func TestAFileThatIsCutShortStillGivesOffsets(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it needs an ELF file")
	}
	program, err := os.ReadFile("/proc/self/exe")
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "program")
	require.NoError(t, os.WriteFile(path, program, 0o600))
	m := openModule(path, "/bin/program")
	require.NotNil(t, m)
	require.NoError(t, os.Truncate(path, 0))
	require.Equal(t, []place{{offset: "program+0x1000"}}, m.placesOf(0x1000))
}
