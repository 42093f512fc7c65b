package conform

import (
	"errors"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/internal/testing/testnet"
)

func TestACaseMustPassWithBothRecoveries(t *testing.T) {
	failsIf := func(name string, fast bool) conformance.Case {
		return conformance.Case{Name: name, Script: func(t *conformance.T) {
			if t.Config.FastRecovery == fast {
				t.Fail("this", "that")
			}
		}}
	}
	dir := t.TempDir()
	report, err := Plan{
		Config:         conformance.Config{Addr: testnet.Addr(t), DeviceAddr: testnet.Addr(t), CaptureDir: dir},
		Cases:          []conformance.Case{failsIf("a", true), failsIf("b", false), {Name: "c", Script: func(*conformance.T) {}}},
		BothRecoveries: true, Progress: func(string) {},
	}.Run(t.Context())
	require.NoError(t, err)
	require.Equal(t, []int{1, 2, 0}, []int{report.Pass, report.Fail, report.NotRun})
	require.Contains(t, report.Cases[0].Seen, "with fast recovery")
	require.Equal(t, filepath.Join(dir, "fast", "a.pcap"), report.Cases[0].Capture)
	require.Equal(t, filepath.Join(dir, "b.pcap"), report.Cases[1].Capture)
}

func TestThePageHasEveryPartAndNoMarkupOfTheUsers(t *testing.T) {
	const markup = "<img src=x>"
	r := &Report{Device: markup, Cases: []conformance.Result{
		{Name: "a/b/one", Outcome: conformance.Pass, Source: "CA17-10, CA17-9", Seen: []string{"it is little-endian"}},
		{Name: "a/b/" + markup, Outcome: conformance.Fail, Source: "quoting CA17-9", Rule: markup, Expected: "an ACK", Ladder: "the ladder " + markup},
		{Name: "c/three", Outcome: conformance.Unchecked, Reason: "no READ"},
	}}
	r.finish(3, time.Second, errors.New(markup))
	var page strings.Builder
	require.NoError(t, r.WriteHTML(&page))
	require.NotContains(t, page.String(), markup)
	text := regexp.MustCompile(`</td><td[^>]*>`).ReplaceAllString(page.String(), " ")
	for _, part := range []string{
		`>a/b 1 1 0 0 0<.*\n.*>c 0 0 0 1`, `>CA17-9 1 1 .*\n.*>CA17-10 1 0`, `href="#case2"`, `(?s)id="case2".*Expected: an ACK.*the ladder`,
		`it is little-endian \(a/b/one\)`, `no READ \(c/three\)`, "stopped early",
	} {
		require.Regexp(t, part, text)
	}
}
