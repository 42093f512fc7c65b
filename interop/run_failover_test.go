//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
)

func TestRunFailoverExample(t *testing.T) {
	program := filepath.Join(lab.TempDir(t), "failover")
	lab.Host(t, "cc", "-o", program, "../examples/failover/failover.c", "-libverbs", "-lrdmacm")
	require.NoError(t, os.Chmod(program, 0o755))
	start := func(t *testing.T, flags string, messages int) *lab.Process {
		return startJob(t, "--devices 2 "+flags, "", fmt.Sprintf(`%[1]s receive %[2]d &
			%[1]s send %[2]d 127.0.0.1 127.0.0.2 || { kill $!; exit 1; }; wait $!`, program, messages))
	}

	for flags, reason := range map[string]string{
		"--private --faults rxe0:down":        "port error",
		"--addr 127.0.0.1 --faults rxe0:down": "port error",
		"--private --faults rxe0:fatal":       ".+", // the event, a flush or a refused post, whichever it meets first
	} {
		t.Run(flags, func(t *testing.T) {
			var messages int
			output := inTime(t, regexp.MustCompile(`on rxe1 from message [1-9]`), func(delay time.Duration) string {
				const pace = 10 * time.Millisecond // the example's, so the stream outlasts the delay
				messages = int(delay/pace) + 10
				return start(t, fmt.Sprintf("%s=%v", flags, delay), messages).Succeed()
			})
			assert.Regexp(t, "on rxe0 from message 0\n(.*\n)*sender: leaving 127.0.0.1: "+reason+"\n", output)
			assert.Contains(t, output, fmt.Sprintf("sender: all %d acknowledged, the last on rxe1", messages))
			assert.Contains(t, output, fmt.Sprintf("receiver: all %d, each once and in order", messages))
		})
	}
	t.Run("no fault", func(t *testing.T) {
		assert.Contains(t, start(t, "--private", 10).Succeed(), "the last on rxe0")
	})
	t.Run("both ports down", func(t *testing.T) {
		job := start(t, "--private --faults down=0s", 10)
		assert.Equal(t, 1, job.Wait())
		assert.Contains(t, job.Output(), "no address is left, at message 0")
	})
}
