//go:build programs && browser && linux

package check_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/browser"
)

// A reader looks at the pages of --html. With $SCREENSHOTS set to a folder, it saves what it sees.
type reader struct {
	*browser.Tab
	program string // testdata/page.c
}

func TestPage(t *testing.T) {
	r := reader{browser.Start(t), filepath.Join(bin, "page")}
	mustRun("gcc", "-g", "-Wall", "-Wextra", "-Werror", "-Wno-unused", "-o", r.program, "testdata/page.c", "-libverbs", "-lrdmacm")
	for name, test := range map[string]func(*testing.T, reader){
		"each end of rping has its rail":           rpingHasTwoRails,
		"a refused connection has a direction":     refusalHasADirection,
		"many processes fit":                       manyProcessesFit,
		"a loss and its resends are marked":        lossIsMarked,
		"a lost CM message is marked":              lostCMMessageIsMarked,
		"a peer outside the run has a rail":        outsidePeerHasARail,
		"the ending is told":                       endingIsTold,
		"a late mistake leads to its calls":        lateMistakeLeadsToItsCalls,
		"a hang shows the last steps":              hangShowsTheLastSteps,
		"the keyboard reaches a post":              keyboardReachesAPost,
		"a program's name and arguments stay text": wordsStayText,
	} {
		t.Run(name, func(t *testing.T) {
			r.T = t
			r.Errors = nil
			r.Resize(1400, 860)
			test(t, r)
			assert.Empty(t, r.Errors)
		})
	}
}

// show opens the page of `gorxe run ARGS`, which is interrupted if it prints "hanging".
func (r reader) show(args ...string) result {
	r.T.Helper()
	path := filepath.Join(r.T.TempDir(), "run.html")
	j := newJob(r.T, append([]string{"--private", "--html", path}, args...)...)
	j.interruptAt = "hanging"
	ended := j.start().wait()
	r.Open("file://" + path)
	return ended
}

// showRping runs a server, and a client once that listens.
func (r reader) showRping(flags ...string) result {
	return r.show(append(flags, "--", "sh", "-c", pair, "1", "rping -s -C 3 -a 127.0.0.1", "rping -c -C 3 -a 127.0.0.1")...)
}

// look checks that the page fits a wide and a narrow window.
func (r reader) look(name string) {
	r.T.Helper()
	for _, width := range []int{800, 1400} {
		r.Resize(width, 860)
		assert.LessOrEqual(r.T, r.Number("document.documentElement.scrollWidth"), float64(width))
		r.Screenshot(fmt.Sprint(name, "-", width))
	}
}

// A row is a step as it is drawn. Its rails are found from where its dot or its line is.
type row struct {
	Text, From, To string
	Lost           bool
}

func (r reader) rows() (rows []row) {
	r.Evaluate(`{
		const names = [...document.querySelectorAll(".ends b")].map(b => b.innerText);
		[...document.querySelectorAll(".step")].map(step => {
			const span = step.querySelector(".span"), box = span.getBoundingClientRect(), line = step.querySelector(".line")?.getBoundingClientRect();
			const rail = x => names[Math.round((x - box.left) / box.width * (names.length - 1))];
			const ends = line ? [line.left, line.right] : [box.left + parseFloat(getComputedStyle(span, "::before").left)];
			if (step.matches(".right")) ends.reverse();
			return {Text: step.innerText, From: rail(ends[0]), To: line && rail(ends[1]), Lost: step.matches(".lost")};
		}) }`, &rows)
	return rows
}

func with(rows []row, words string) []row {
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !strings.Contains(r.Text, words) })
}

const chosen = `.step[aria-current]`

// requireChosen waits until a step has the focus, and is in view.
func (r reader) requireChosen(words string) {
	r.T.Helper()
	r.Until(fmt.Sprintf(`document.activeElement.matches(%q) && document.activeElement.innerText.includes(%q)`, chosen, words))
	r.Until(`(box => document.activeElement.contains(document.elementFromPoint(box.x + box.width/2, box.y + box.height/2)))(document.activeElement.getBoundingClientRect())`)
}

func rpingHasTwoRails(t *testing.T, r reader) {
	ended := r.showRping()
	require.Zero(t, ended.status, ended.output)
	const server, client = "rping -s", "rping -c"
	rows := r.rows()
	assert.Len(t, strings.Split(r.Text(".ends b"), "\n"), 2)
	for words, ends := range map[string][2]string{
		"rdma_listen": {server}, "rdma_accept": {server}, "rdma_resolve_route": {client}, "rdma_connect": {client},
		"CM REQ": {client, server}, "CM REP": {server, client}, "CM RTU": {client, server},
		"READ  psn": {server, client}, "READ_RESPONSE": {client, server},
	} {
		found := with(rows, words)
		assert.NotEmpty(t, found, words)
		for _, each := range found {
			assert.Contains(t, each.From, ends[0], words)
			assert.Contains(t, each.To, ends[1], words)
		}
	}
	for _, once := range []string{"rdma_create_id", "ibv_create_qp"} {
		found := with(rows, once)
		require.Len(t, found, 2, once)
		assert.NotEqual(t, found[0].From, found[1].From, once)
	}
	at := func(words string) int { return slices.Index(rows, with(rows, words)[0]) }
	assert.Less(t, at("rdma_accept"), at("CM REP"), "a call comes before its packet")
	assert.Contains(t, r.Text("#findings"), "There are none.")
	assert.NotContains(t, r.Text("main"), "flushed")
	assert.Contains(t, r.Text(".ladder"), "IBV_WC_WR_FLUSH_ERR")
	r.look("rping")
	r.Click(".step", "CM REP")
	r.look("rping-handshake")

	r.show("sh", "-c", pair+"; exit 1", "1", "rping -s -C 1 -a 127.0.0.1", "rping -c -C 1 -a 127.0.0.1")
	assert.NotRegexp(t, `ibv_post_recv.*FLUSH`, r.Text("#findings"), "nor do its flushed receives explain another's failure")
}

func refusalHasADirection(t *testing.T, r reader) {
	r.show("rping", "-c", "-a", "127.0.0.1")
	refusal := with(r.rows(), "CM REJ")
	require.Len(t, refusal, 1)
	assert.Equal(t, "the device at 127.0.0.1", refusal[0].From)
	assert.Contains(t, refusal[0].To, "rping -c")
	r.Click("#findings a", "called at")
	r.requireChosen("rdma_connect")
	r.look("refused")
}

func manyProcessesFit(t *testing.T, r reader) {
	r.show("sh", "-c", `for i in 1 2 3 4 5; do $0 1; done; $0 1 register overreach`, r.program)
	rails := strings.Split(r.Text(".ends b"), "\n")
	require.Len(t, rails, 6)
	assert.Equal(t, "7 others", rails[5])
	rows := r.rows()
	assert.Contains(t, with(rows, "error: out-of-range")[0].From, "page 1 register overreach", "a process with a finding keeps its rail")
	for _, each := range rows {
		if each.From == rails[5] {
			assert.Regexp(t, `\d+: (page|its other end)`, each.Text)
		}
	}
	r.look("many")
	r.Click("#findings a", "show the steps")
	r.look("many-steps")
}

func lossIsMarked(t *testing.T, r reader) {
	for _, flag := range []string{"--faults", "--faults-in"} {
		r.show(flag, "drop=write:3", "--recovery", "classic", r.program, "long", "1")
		writes := with(r.rows(), "WRITE ")
		writes = slices.DeleteFunc(writes, func(w row) bool { return w.To == "" })
		require.GreaterOrEqual(t, len(writes), 6, "a busy machine may add to the resends")
		for i, w := range writes {
			assert.Equal(t, i == 2, w.Lost, w.Text)
			assert.Equal(t, i == 2, strings.Contains(w.Text, "dropped by an injected fault"), w.Text)
			assert.Equal(t, i >= 4, strings.Contains(w.Text, "sent again"), w.Text)
		}
		assert.Contains(t, r.Text(".ladder"), "a request came ahead of the expected PSN")
	}
	r.Click(".step", "lost")
	r.look("loss")
}

func lostCMMessageIsMarked(t *testing.T, r reader) {
	r.showRping("--faults", "drop=send:2")
	replies := with(r.rows(), "CM REP")
	require.GreaterOrEqual(t, len(replies), 2)
	assert.True(t, replies[0].Lost)
	assert.False(t, replies[1].Lost)
	assert.Contains(t, replies[1].Text, "sent again")
	assert.Contains(t, replies[1].From, "rping -s")
}

func outsidePeerHasARail(t *testing.T, r reader) {
	path := filepath.Join(t.TempDir(), "run.html")
	own, _ := exampleNamed(t, "peer-refused").run(t, "right", "--html", path, "--faults-in", "drop=ack:1", "--recovery", "classic")
	require.Zero(t, own.status, own.output)
	r.Open("file://" + path)
	rows := r.rows()
	acks := with(rows, "ACK  psn")
	require.GreaterOrEqual(t, len(acks), 2)
	assert.True(t, acks[0].Lost)
	assert.Contains(t, acks[0].From, "the peer at 127.")
	assert.Equal(t, acks[0].From, acks[1].From)
	assert.Contains(t, acks[1].To, "examples")
	assert.NotEmpty(t, with(rows, "no answer came within the ACK timeout"))
	assert.Equal(t, acks[0].From, with(rows, "sent again")[0].To)
}

func endingIsTold(t *testing.T, r reader) {
	for want, argv := range map[string][]string{
		"The program exited with status 0.":                        {r.program, "1"},
		"The program exited with status 1.":                        {r.program, "1", "fail"},
		"The program was killed by SIGSEGV (segmentation fault).":  {r.program, "1", "crash"},
		"a shell gives for a command that was killed by SIGSEGV (": {"sh", "-c", "$0 1 crash; exit $?", r.program},
	} {
		ended := r.show(argv...)
		assert.Contains(t, r.Text("#ending"), want)
		assert.Equal(t, ended.status == 0, strings.Contains(r.Text("#findings"), "There are none"), want)
		assert.Regexp(t, `last call: ibv_poll_cq: wr_id 42, at await_on`, r.Text("#processes"))
		r.look(fmt.Sprint("ending", ended.status))
	}
	r.show("false")
	assert.Contains(t, r.Text("main"), "No process made an RDMA call.")
}

func lateMistakeLeadsToItsCalls(t *testing.T, r reader) {
	r.show(r.program, "400", "register", "400", "overreach", "reconnect", "400")
	assert.Regexp(t, `leaves out \d+ other steps`, r.Text("#steps"))
	r.look("late")
	r.Click("#findings a", "posted at")
	r.requireChosen("ibv_post_send: wr_id 1002")
	r.look("late-post")
	r.Click("#findings a", "registered at")
	r.requireChosen("ibv_reg_mr")
	assert.Contains(t, r.Text(chosen), "main page.c")

	rows := r.rows()
	mistake := slices.Index(rows, with(rows, "error: out-of-range")[0])
	assert.NotEmpty(t, with(rows[mistake-8:mistake], "NAK (remote access error)"))
	assert.NotEmpty(t, with(rows[mistake:mistake+8], "IBV_WC_REM_ACCESS_ERR"))
	assert.Contains(t, rows[len(rows)-1].Text, "ibv_poll_cq")
}

func hangShowsTheLastSteps(t *testing.T, r reader) {
	r.show(r.program, "600", "hang")
	assert.Contains(t, r.Text("#ending"), "The run was interrupted, and the program was killed by SIGINT")
	assert.Contains(t, r.Text("#ending li"), "no receive")
	r.look("hang")
	r.Click("#findings a", "posted at")
	r.requireChosen("ibv_post_send: wr_id 1003")
	r.Click("#ending a", "before the interrupt")
	r.requireChosen("")
	assert.Equal(t, "The run is interrupted", r.Text(`li:has(> `+chosen+`) + li`))
	r.look("hang-end")
}

func keyboardReachesAPost(t *testing.T, r reader) {
	for _, width := range []int{1400, 800} {
		r.Resize(width, 860)
		r.show(r.program, "1", "register", "overreach")
		for presses := 0; !strings.HasPrefix(r.Text(":focus"), "posted at"); presses++ {
			require.Less(t, presses, 3)
			r.Press("Tab")
		}
		r.Press("Enter")
		r.requireChosen("ibv_post_send: wr_id 1002")
		r.Press("ArrowUp")
		r.requireChosen("ibv_post_send: wr_id 1001")
		for presses := 0; !strings.HasPrefix(r.Text(":focus"), "Next: WRITE"); presses++ {
			require.Less(t, presses, 2)
			r.Press("Tab")
		}
		r.Press("Enter")
		r.requireChosen("WRITE Only")
		r.Screenshot(fmt.Sprint("keyboard-", width))
	}
}

func wordsStayText(t *testing.T, r reader) {
	const name, argument = `<img src=x>`, `</script><img src=x>"'&amp;`
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.Symlink(r.program, path))
	r.show(path, "1", "register", "overreach", argument, "\xff"+strings.Repeat("w", 5000))
	assert.Zero(t, r.Number(`document.images.length`))
	assert.Contains(t, r.Text(".ends b"), name)
	assert.Contains(t, r.Text("#findings"), name)
	assert.Contains(t, r.Text("#processes"), argument)
	r.look("words")
}
