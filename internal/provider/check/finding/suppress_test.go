package finding

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parse(t *testing.T, lines ...string) []*Suppression {
	list, err := ParseSuppressions("f", lines)
	require.NoError(t, err)
	return list
}

func TestAPatternMatchesAWholeName(t *testing.T) {
	functions := []string{"send_page", "(anonymous namespace)::Queue::operator[]", "example.com/x/y.(*Conn).Write"}
	paths := []string{"/src/qemu_tree/migration/rdma.c", "/usr/lib/libucp.so.0.0.0"}
	for pattern, want := range map[string]bool{
		"send_page": true, "send_*": true, "*_p*e": true, "send": false, "page": false, "send.page": false, "Send_page": false,
		"*Queue::operator[]": true, "(anonymous*namespace)::*": true, "*y.(*Conn).Write": true,
		"rdma.c": true, "*.c": true, "migration/rdma.c": true, "/src/*": true, "qemu_tree/*.c": true, "dma.c": false, "qemu_*": false, "/migration/rdma.c": false,
		"libucp.so": true, "libucp.so.0": true, "libucp*": true, "libucp": false, "libucp.so.1": false,
	} {
		assert.Equal(t, want, parse(t, "memlock "+pattern)[0].matches(functions, paths), pattern)
	}
}

func TestEachMistakeHasItsLineAndItsFix(t *testing.T) {
	for line, want := range map[string]string{
		"bufer-changed f":     `there is no rule "bufer-changed"; did you mean "buffer-changed"?`,
		"BUFFER_CHANGED f":    `did you mean "buffer-changed"?`,
		"buffer-changed: f":   `did you mean "buffer-changed"?`,
		"buffer-changed:f":    "write a rule, a space and a pattern",
		"memlock # f":         "write a rule, a space and a pattern",
		"memlock f g":         "give each pattern a line",
		`memlock "f"`:         "with no quotes",
		"memlock client.c:88": "line number",
		"memlock caf\xe9.c":   "save the file as UTF-8",
	} {
		_, err := ParseSuppressions("f", []string{"# a comment", "", line, "\tmemlock\tf# sound", line})
		require.ErrorContains(t, err, want, line)
		assert.Regexp(t, "^f, line 3: .*\nf, line 5: .*$", err.Error())
	}
}

func TestWhatIsSuppressedIsCountedAndDoesNotFail(t *testing.T) {
	var output, report strings.Builder
	log := Log{Checking: true, Output: &output, Suppressions: parse(t, "wrong-pd elsewhere", "buffer-changed *")}
	for range 3 {
		log.Add(Finding{Rule: BufferChanged, Severity: Error, What: "hidden"})
	}
	log.Conclude(false)
	require.False(t, log.HasErrors())
	require.Equal(t, "gorxe: --check found 0 errors and 0 warnings; 1 suppressed\n  suppressed by f:2 [buffer-changed], 3 times\n", output.String())
	require.NoError(t, log.WriteReport(&report, false))
	require.JSONEq(t, `{"findings": [], "suppressed": 1}`, report.String())

	log.Add(Finding{Rule: WrongPD, Severity: Error})
	require.True(t, log.HasErrors())
}

func TestWhatIsSuppressedLeavesRoomForTheRest(t *testing.T) {
	var output strings.Builder
	log := Log{Checking: true, Output: &output, Suppressions: parse(t, "buffer-changed *")}
	for i := range mostFindings + 1 {
		log.Add(Finding{Rule: BufferChanged, Severity: Error, Sort: fmt.Sprint(i)})
		require.False(t, log.HasErrors())
	}
	log.Add(Finding{Rule: WrongPD, Severity: Error, What: "shown"})
	log.Conclude(false)
	require.Contains(t, output.String(), "error [wrong-pd]: shown")
}
