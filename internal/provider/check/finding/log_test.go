package finding

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAFailureGetsTheMostTellingFew(t *testing.T) {
	told := func(failed bool, severities ...Severity) (whats string) {
		var output strings.Builder
		log := Log{Output: &output}
		for i, severity := range severities {
			log.Add(Finding{Rule: VerbFailed, Severity: severity, Sort: fmt.Sprint(i), What: fmt.Sprint(i)})
		}
		log.Conclude(failed)
		for line := range strings.Lines(output.String()) {
			_, what, _ := strings.Cut(strings.TrimSpace(line), "]: ")
			whats += what
		}
		return whats
	}
	require.Equal(t, "", told(false, Error, Warning))
	require.Equal(t, "134", told(true, Warning, Error, Note, Error, Error, Error), "the first errors")
	require.Equal(t, "203", told(true, Warning, Note, Warning, Note), "the last warnings, and then notes")
}

func TestFindingsBeyondTheBoundAreCountedAndStillFail(t *testing.T) {
	var output strings.Builder
	log := Log{Checking: true, Output: &output}
	for i := range mostFindings {
		log.Add(Finding{Rule: Memlock, Severity: Warning, Sort: fmt.Sprint(i)})
	}
	require.False(t, log.HasErrors())
	log.Add(Finding{Rule: WrongPD, Severity: Error})
	log.Conclude(false)
	require.True(t, log.HasErrors())
	require.Contains(t, output.String(), "and 1 more, beyond the 1000 that are kept")
}
