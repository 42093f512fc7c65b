package learn

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/draw/ladder"
)

func play(t *testing.T, name, query string) *Run {
	t.Helper()
	lesson, err := Find(name)
	require.NoError(t, err)
	run, err := lesson.Play(query)
	require.NoError(t, err, query)
	return run
}

// story is a run's labels and notes, a line for each step.
func story(r *Run) string {
	var text strings.Builder
	for _, step := range r.ladder.Steps {
		text.WriteString(step.Label + " " + step.Note + "\n")
	}
	return text.String()
}

func analysed(t *testing.T, r *Run) *analyze.Report {
	var pcap bytes.Buffer
	require.NoError(t, r.WritePcap(&pcap))
	report, err := analyze.Read(&pcap, analyze.Options{})
	require.NoError(t, err)
	return report
}

// Each lesson's prose makes claims about its run. These hold it to them.
func TestLessonsShowWhatTheyClaim(t *testing.T) {
	claims := map[string][]string{
		"rdma":         {"registers a region", "posts a WRITE", "stored 5 bytes", "succeeded", `holds "hello"`},
		"congestion":   {"ECN mark", "CNP", "halves its window"},
		"recovery":     {"WRITE Last  psn 103", "timer expired", "stored 3000 bytes"},
		"windows":      {"bind window succeeded", "stored 8 bytes", "a receive of 4 bytes", "refuses PSN 102", `holds "the data"`},
		"capture":      {"NAK (sequence error)", "RNR NAK", "READ_RESPONSE"},
		"packet":       {"SEND Only  psn 100  11 B", "a receive of 11 bytes", "ACK  psn 100"},
		"states":       {"is refused", "INIT", "RTR", "RTS", "state does not admit it", "timer expired", "succeeded", "ERR", "unused receive is flushed"},
		"operations":   {"a receive of 8 bytes", "stored 8 bytes", `holds "a parcel"`, "WRITE Only+Imm", "a receive of 10 bytes"},
		"segmentation": {"PSNs 100 to 103", "WRITE Last  psn 103  428 B", "ACK  psn 103", "PSNs 104 to 106", "READ_RESPONSE Last  psn 106"},
		"loss":         {"NAK (sequence error)  psn 101", "drops PSN 103", "goes back to PSN 101", "psn 103  928 B  again", "stored 4000 bytes"},
		"lost-ack":     {"a receive of 17 bytes", "timer expired", "is a duplicate", "succeeded"},
		"rnr":          {"RNR NAK (wait 640µs)", "wait is over", "posts a receive", "succeeded"},
		"atomics":      {"holds 41", "was 41", "saved result", "was 41", "holds 42", "holds 7"},
		"protection":   {"READ succeeded", "refuses PSN 101", "remote access error", "READ failed (flushed)", `holds "look, don't touch"`},
		"cm":           {"CM REQ", "nobody is listening", "is refused", "CM REQ", "CM REP", "CM RTU", "SEND succeeded", "CM DREQ", "CM DREP"},
		"uc-ud":        {"UC SEND Last", "has left", "follows the gap", "a receive of 100 bytes", "a receive of 140 bytes", "no receive was posted"},
	}
	require.Len(t, Lessons, len(claims))
	for name, phrases := range claims {
		run := play(t, name, "")
		rest := story(run)
		require.Equal(t, rest, story(play(t, name, "")), "a lesson repeats exactly")
		for _, phrase := range phrases {
			_, after, found := strings.Cut(rest, phrase)
			require.True(t, found, "%s lacks %q in its place:\n%s", name, phrase, story(run))
			rest = after
		}
		for _, step := range run.ladder.Steps {
			require.True(t, step.Kind == ladder.Heading || run.lesson.noState || len(step.Detail.State) > 0, "%s: %s has no state", name, step.Label)
		}
		require.Equal(t, len(run.packets)-len(run.hidden), analysed(t, run).Packets)
	}
	require.Equal(t, 1, strings.Count(story(play(t, "lost-ack", "")), "a receive of"))
}

func TestReleasedLessonsKeepTheirNumbers(t *testing.T) {
	for i, name := range strings.Fields("packet states operations segmentation loss lost-ack rnr atomics protection cm uc-ud") {
		require.Equal(t, name, play(t, fmt.Sprint(i+1), "").lesson.Name)
	}
}

// eachClick plays every run that is one click from a lesson as written.
func eachClick(t *testing.T, l *Lesson, visit func(query string, run *Run)) {
	var queries []string
	for _, k := range l.knobs {
		for _, choice := range k.choices {
			if choice.Value != k.get(l.defaults()) {
				queries = append(queries, k.name+"="+choice.Value)
			}
		}
	}
	if written := play(t, l.Name, ""); !l.sealed {
		for i := range written.packets {
			for _, h := range harms {
				queries = append(queries, "from=&faults="+written.settings.Faults.toggled(i+1, h.action).String())
			}
		}
	}
	for _, query := range queries {
		visit(query, play(t, l.Name, query))
	}
}

func TestEveryClickAndSettingHasAnAnswer(t *testing.T) {
	terms := finder(glossary())
	for _, l := range Lessons {
		written := play(t, l.Name, "")
		eachClick(t, l, func(query string, run *Run) {
			if strings.Contains(query, "faults") {
				require.NotEqual(t, written.ladder, run.ladder)
			}
			require.Zero(t, analysed(t, run).Violations, "%s?%s", l.Name, query)
			for _, word := range capitals.FindAllString(story(run), -1) {
				require.True(t, terms.MatchString(word) || common.MatchString(word), "%s?%s says %s, which the glossary lacks", l.Name, query, word)
			}
			if l.Name == "atomics" && !run.stalled {
				require.Contains(t, story(run), "holds 42", query)
			}
			if !l.sealed {
				require.Equal(t, story(run), story(play(t, l.Name, l.query(run.settings))), "the address that the page shows repeats %s?%s", l.Name, query)
			}
		})
	}
}

// Solutions has, for each lesson, what a reader does to solve its challenge: a
// list and the value to choose, or an action and the packet to take it on.
var Solutions = map[string][]string{
	"rdma":         {"drop 1"},
	"packet":       {"timeout 1"},
	"states":       {"timeout 1"},
	"operations":   {"drop 6"},
	"segmentation": {"drop 8"},
	"loss":         {"drop 2", "drop 4"},
	"lost-ack":     {"drop 4", "drop 6", "drop 8", "drop 10", "drop 12", "drop 14", "drop 16"},
	"rnr":          {"drop 2"},
	"atomics":      {"drop 4"},
	"protection":   {"drop 5"},
	"cm":           {"drop 5"},
	"uc-ud":        {"duplicate 4"},
	"congestion":   {"mark 192"},
	"recovery":     {"recovery fast", "drop 8"},
	"windows":      {"drop 3", "drop 4"},
	"capture":      {"answer 17"},
}

func TestChallengesAreSolvedOnlyByTheLastMove(t *testing.T) {
	for _, l := range Lessons {
		run := play(t, l.Name, "")
		for _, move := range Solutions[l.Name] {
			require.False(t, l.challenge.met(run), "%s before %s", l.Name, move)
			name, value, _ := strings.Cut(move, " ")
			query, _ := url.ParseQuery(l.query(run.settings))
			if name == "drop" || name == "duplicate" {
				fault, err := parseFaults(name + ":" + value)
				require.NoError(t, err)
				number := fault.numbers()[0]
				name = faultsParameter
				value = run.settings.Faults.toggled(number, fault[number]).String()
			}
			query.Set(name, value)
			query.Set(fromParameter, l.query(run.settings))
			run = play(t, l.Name, query.Encode())
		}
		require.True(t, l.challenge.met(run), "%s:\n%s", l.Name, story(run))
	}
}

// A timeout shorter than the round trip sends everything again, lost or not.
// Such a run solves a challenge of loss only if the same loss does so without the needless copies.
func TestLosingANeedlessCopySolvesNothing(t *testing.T) {
	for _, name := range []string{"operations", "loss"} {
		solved := 0
		for i := range play(t, name, "timeout=1&faults=").packets {
			query := fmt.Sprint("timeout=1&faults=drop:", i+1)
			if run := play(t, name, query); run.lesson.challenge.met(run) {
				solved++
				untimed := play(t, name, fmt.Sprintf("timeout=0&faults=drop:%d&from=%s", i+1, url.QueryEscape(query)))
				require.True(t, untimed.stalled, "%s?%s needs no repair", name, query)
			}
		}
		require.NotZero(t, solved, name)
	}
	require.False(t, rdmaLesson.challenge.met(play(t, "rdma", "faults=drop:2,drop:3")), "the data had arrived before its copy was lost")
}

func TestPlotsShowWhatTheLessonsClaim(t *testing.T) {
	early := play(t, "congestion", "mark=16").bottleneck
	never := play(t, "congestion", "mark=0").bottleneck
	require.Less(t, early.busy, 0.5)
	require.Less(t, early.meanQueueKiB, never.meanQueueKiB/4)
	require.Greater(t, never.busy, 0.95)

	require.Equal(t, 67*time.Millisecond, play(t, "recovery", "").duration().Round(time.Millisecond))
	curves := play(t, "recovery", "").findings[0].plot.Curves
	fast := curves[0].Points
	classic := curves[1].Points
	require.InEpsilon(t, fast[0].Y, classic[0].Y, 0.1, "with no loss they are alike")
	for i, p := range classic {
		if p.X >= 1 {
			require.Less(t, p.Y, classic[0].Y/10, "at %v%%", p.X)
			require.Greater(t, fast[i].Y, 5*p.Y, "at %v%%", p.X)
		}
	}
}

func TestCaptureHasOneRightAnswer(t *testing.T) {
	report := analysed(t, play(t, "capture", ""))
	require.Equal(t, captureFrames, report.Frames)
	timeout := slices.IndexFunc(report.Findings, func(f analyze.Finding) bool { return strings.Contains(f.Message, "ACK timeout expired") })
	eachClick(t, captureLesson, func(query string, run *Run) {
		right := run.settings.Answer == report.Findings[timeout].Frame
		require.Equal(t, right, captureLesson.challenge.met(run), query)
		require.Equal(t, right, strings.Contains(story(run), "sent again"), "only the right answer brings up the analysis")
	})
}

func TestFaultsFollowTheirPackets(t *testing.T) {
	run := play(t, "loss", "mtu=512&faults=drop:2,drop:5&from=")
	require.Equal(t, "drop #2 (WRITE Middle), drop #9 (NAK (sequence error))", run.faultList())
	require.Empty(t, run.notices)

	run = play(t, "loss", "mtu=4096")
	require.Equal(t, "none", run.faultList())
	require.Equal(t, []string{"This run has no packet like the earlier “WRITE Middle psn 101 1024 B”, so the fault on it (drop) is gone."}, run.notices)

	require.Equal(t, "drop #2 (ACK)", play(t, "loss", "mtu=4096&faults=drop:2").faultList(), "numbers that were typed are taken as they are")
	require.Contains(t, play(t, "loss", "faults=drop:99").notices[0], "no packet 99")
}

func TestGivingUp(t *testing.T) {
	dropAll := Faults{}
	for number := range maxFaults {
		dropAll[number+1] = fault.Drop
	}
	for _, l := range Lessons {
		if !l.sealed {
			require.Less(t, len(play(t, l.Name, "faults="+dropAll.String()).ladder.Steps), maxSteps)
		}
	}
	require.Contains(t, story(play(t, "packet", "faults="+dropAll.String())), "the SEND failed (retry count exceeded)")
	for _, name := range []string{"states", "lost-ack", "atomics"} {
		steps := play(t, name, "timeout=0").ladder.Steps
		require.Contains(t, steps[len(steps)-1].Label, "waits for ever", "nothing follows that in %s", name)
	}
}

func TestStateFollowsTheEngine(t *testing.T) {
	run := play(t, "lost-ack", "")
	state := map[string][2]string{}
	for _, row := range run.ladder.Steps[run.packets[2].step].Detail.State { // the SEND again
		state[row.Name] = row.Values
	}
	require.Equal(t, map[string][2]string{
		"Queue pair": {"RC 0x11, RTS", "RC 0x21, RTS"}, "Next PSN to send": {"101", "500"}, "Oldest unacknowledged": {"100", "–"},
		"Next PSN expected": {"500", "101"}, "Sends, receives queued": {"1, 0", "0, 1"}, "Timer, and when it ends": {"ACK 134.218 ms", "stopped"},
		"Retries, RNR retries left": {"6, no end", "7, no end"},
	}, state)
}

func FuzzSettings(f *testing.F) {
	f.Add(uint8(5), "mtu=256&timeout=1&faults=drop:2,corrupt:5,duplicate:6&from=mtu%3D512")
	f.Add(uint8(0), "lesson=nothing")
	f.Fuzz(func(t *testing.T, number uint8, query string) {
		reply := Served.Get(Lessons[int(number)%len(Lessons)].Name, query)
		require.NotEmpty(t, reply.Body)
		if reply.Err != nil && !errors.Is(reply.Err, ErrNoPage) { // the query may name another page
			require.ErrorAs(t, reply.Err, new(*SettingError))
		}
	})
}
