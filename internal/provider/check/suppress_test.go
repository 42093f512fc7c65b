//go:build programs && linux

package check_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASuppressionHidesOnlyTheStacksThatItNames(t *testing.T) {
	t.Parallel()
	// Both callers reach the mistake through the same twenty calls.
	path := buildScene(t, `
		void descend(int n) { if (n > 0) descend(n - 1); else ibv_reg_mr(pd, buffer, 1, IBV_ACCESS_REMOTE_WRITE); }
		void on_purpose(void) { descend(20); }
		void by_mistake(void) { descend(20); }
		int main(void) { set_scene(); on_purpose(); by_mistake(); on_purpose(); }`)
	for text, want := range map[string]struct {
		status  int
		summary string
	}{
		"region-access on_purpose":                     {exitFindings, `1 error and 0 warnings; 1 suppressed\n  error \[region-access\], in .*\n  suppressed by .*:1 \[region-access\], 2 times`},
		"wrong-pd descend":                             {exitFindings, `1 error and 0 warnings; 0 suppressed\n  error \[region-access\], 3 times`},
		"\ufeffregion-access on_*\r\n* by_mistake\r\n": {0, "0 errors and 0 warnings; 1 suppressed"},
		"region-access scene.c":                        {0, "0 errors and 0 warnings; 1 suppressed"},
		"region-access libibverbs.so":                  {0, "0 errors and 0 warnings; 1 suppressed"},
	} {
		r := run(t, "--check-suppress", write(t, "check.supp", text), path)
		assert.Equal(t, want.status, r.status, text)
		assert.Regexp(t, want.summary, r.output, text)
	}
}

func TestABadSuppressionFileStartsNothingAndIsKept(t *testing.T) {
	t.Parallel()
	const text = "# a comment\nmemloc main\n"
	file := write(t, "check.supp", text)
	for want, args := range map[string][]string{
		`check.supp, line 2: there is no rule "memloc"`: {"--check-suppress", file},
		"no such file":                {"--check-suppress", file + ".missing"},
		"larger than 1 MiB":           {"--check-suppress", "/dev/zero"},
		"give each a file of its own": {"--check-suppress", file, "--check-report", file},
	} {
		r := run(t, append(args, "echo", "started")...)
		assert.NotZero(t, r.status)
		assert.Contains(t, r.output, want)
		assert.NotContains(t, r.output, "started")
	}
	kept, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, text, string(kept))
}
