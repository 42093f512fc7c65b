package learn

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/draw/ladder"
)

func play(t *testing.T, name string, change func(*Settings)) *Run {
	t.Helper()
	lesson, err := Find(name)
	require.NoError(t, err)
	settings := lesson.Defaults()
	if change != nil {
		change(&settings)
	}
	run, err := lesson.Play(settings)
	require.NoError(t, err, "%+v", settings)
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
		run := play(t, name, nil)
		rest := story(run)
		require.Equal(t, rest, story(play(t, name, nil)), "a lesson repeats exactly")
		for _, phrase := range phrases {
			_, after, found := strings.Cut(rest, phrase)
			require.True(t, found, "%s lacks %q in its place:\n%s", name, phrase, story(run))
			rest = after
		}
		for _, step := range run.ladder.Steps {
			require.True(t, step.Kind == ladder.Heading || len(step.Detail.State) > 0, "%s: %s has no state", name, step.Label)
		}
		require.Len(t, run.packets, analysed(t, run).Packets)
	}
	require.Equal(t, 1, strings.Count(story(play(t, "lost-ack", nil)), "a receive of"))
}

func TestEveryClickAndSettingHasAnAnswer(t *testing.T) {
	for _, l := range Lessons {
		plain := play(t, l.Name, nil)
		for number := 1; number <= len(plain.packets); number++ {
			for _, h := range harms {
				if l.faults[number] == h.action {
					continue
				}
				run := play(t, l.Name, func(s *Settings) { s.Faults[number] = h.action })
				require.NotEqual(t, plain.ladder, run.ladder)
				require.Zero(t, analysed(t, run).Violations, "%s, %s %d", l.Name, h.name, number)
				if l.Name == "atomics" {
					require.Contains(t, story(run), "holds 42", "%s %d", h.name, number)
				}
			}
		}
		for i, timeout := range timeouts {
			run := play(t, l.Name, func(s *Settings) { s.MTU, s.Timeout = mtus[i], timeout })
			require.Zero(t, analysed(t, run).Violations)
		}
	}
}

func TestGivingUp(t *testing.T) {
	dropAll := func(s *Settings) {
		for number := range maxFaults {
			s.Faults[number+1] = fault.Drop
		}
	}
	for _, l := range Lessons {
		require.Less(t, len(play(t, l.Name, dropAll).ladder.Steps), maxSteps)
	}
	require.Contains(t, story(play(t, "packet", dropAll)), "the SEND failed (retry count exceeded)")
	require.Contains(t, story(play(t, "lost-ack", func(s *Settings) { s.Timeout = 0 })), "waits for ever")
}

func TestStateFollowsTheEngine(t *testing.T) {
	run := play(t, "lost-ack", nil)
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

func TestHandler(t *testing.T) {
	tooMany := Faults{}
	for number := range maxFaults + 1 {
		tooMany[number+1] = fault.Drop
	}
	for address, want := range map[string]struct {
		status int
		text   string
	}{
		"http://localhost/":                                  {http.StatusFound, "/packet"},
		"http://127.0.0.1:1/loss":                            {http.StatusOK, "NAK (sequence error)"},
		"http://127.0.0.1:1/loss?faults=&mtu=4096":           {http.StatusOK, "WRITE Only  psn 100  4000 B"},
		"http://127.0.0.1:1/nothing":                         {http.StatusNotFound, "choose from packet, states"},
		"http://127.0.0.1:1/loss?mtu=1500":                   {http.StatusBadRequest, "one of [256 512 1024 2048 4096]"},
		"http://127.0.0.1:1/loss?faults=burn:1":              {http.StatusBadRequest, "as in drop:2"},
		"http://127.0.0.1:1/loss?faults=" + tooMany.String(): {http.StatusBadRequest, "32 faults at most"},
		"http://example.com/loss":                            {http.StatusForbidden, "localhost"},
	} {
		reply := httptest.NewRecorder()
		Handler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, address, nil))
		require.Equal(t, want.status, reply.Code, address)
		require.Contains(t, reply.Body.String(), want.text, address)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add(uint8(4), "mtu=256&timeout=1&faults=drop:2,corrupt:5,duplicate:6")
	f.Fuzz(func(t *testing.T, number uint8, text string) {
		lesson := Lessons[int(number)%len(Lessons)]
		query, _ := url.ParseQuery(text)
		if settings, err := parseSettings(query, lesson.Defaults()); err == nil {
			require.NotEmpty(t, play(t, lesson.Name, func(s *Settings) { *s = settings }).livePage().Ladder.Steps)
		}
	})
}
