package conformance_test

import (
	"io"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/conformance/script"
)

// The first release opened UTF-16 that has no byte order mark. The error's command must bring such a file back whole.
func TestUTF16WithNoMarkIsMigratedAsTheErrorSays(t *testing.T) {
	if _, err := exec.LookPath("iconv"); err != nil {
		t.Skip(err)
	}
	t.Run("known list", func(t *testing.T) {
		checkMigration(t, "# ours\r\nresponder/gap/nak  déjà vu, 第3版\r\nuc/send\r\n", conformance.ParseKnown)
	})
	t.Run("script", func(t *testing.T) {
		text := conformance.ScriptOf("responder/gap/nak") + "case né\r\nrule 第3版\r\ninject write-only\r\nexpect ack\r\n"
		checkMigration(t, text, func(r io.Reader) (cases [][]string, err error) {
			scripts, err := script.Parse("mine.case", r)
			for _, s := range scripts {
				cases = append(cases, []string{s.Name, s.Rule, s.Source, s.Text})
			}
			return cases, err
		})
	})
}

func checkMigration[V any](t *testing.T, clean string, parse func(io.Reader) (V, error)) {
	want, err := parse(strings.NewReader(clean))
	require.NoError(t, err)
	require.Len(t, want, 2)
	for name, order := range map[string]unicode.Endianness{"UTF-16LE": unicode.LittleEndian, "UTF-16BE": unicode.BigEndian} {
		stored, err := unicode.UTF16(order, unicode.IgnoreBOM).NewEncoder().String(clean)
		require.NoError(t, err)
		_, err = parse(strings.NewReader(stored))
		require.Error(t, err)
		command := strings.Fields(regexp.MustCompile("iconv -f " + name + "[^`]*").FindString(err.Error()))
		require.NotEmpty(t, command, err)

		iconv := exec.Command(command[0], command[1:]...)
		iconv.Stdin = strings.NewReader(stored)
		converted, err := iconv.Output()
		require.NoError(t, err)
		got, err := parse(strings.NewReader(string(converted)))
		require.NoError(t, err)
		require.Equal(t, want, got, name)
	}
}
