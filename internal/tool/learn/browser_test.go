//go:build browser

package learn_test

import (
	"archive/zip"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/browser"
	"github.com/gorxe/gorxe/internal/tool/learn"
	"github.com/gorxe/gorxe/internal/tool/learn/server"
)

type object = map[string]any

// A visit is a browser at one of the two sites.
type visit struct {
	*browser.Tab
	site learn.Site
	root string
}

// lesson opens a page by its address.
func (v visit) lesson(name, query string) {
	v.T.Helper()
	v.Open(v.root + v.site.Address(name, query))
}

func (v visit) harm(action string, number any) {
	v.T.Helper()
	v.Click(".step", fmt.Sprintf("#%v ", number))
	v.Loading(func() { v.Press(map[string]string{"drop": "d", "duplicate": "u", "corrupt": "c"}[action]) })
}

// awaitFocus waits until the focus is on an element that matches selector and shows text. The page may move it
// in an event that follows the action, such as pageshow after Back.
func (v visit) awaitFocus(selector, text string) {
	v.T.Helper()
	v.Until(fmt.Sprintf("document.querySelector(%q)?.innerText.includes(%q)", selector+":focus", text))
}

// run makes a subtest, in which the page may throw no error and ask nothing of another site.
func (v visit) run(t *testing.T, name string, test func(*testing.T, visit)) {
	t.Run(name, func(t *testing.T) {
		v.T = t
		v.Requests = nil
		v.Errors = nil
		v.Resize(1400, 860)
		v.Open("about:blank")
		v.Call("Network.clearBrowserCookies", nil, nil)
		test(t, v)
		require.Empty(t, v.Errors)
		for _, url := range v.Requests {
			require.Regexp(t, `^(file:|data:|blob:|`+regexp.QuoteMeta(v.root)+`)`, url, "the page needs no network")
		}
	})
}

// onBothSites is what must hold wherever the engine runs.
func (v visit) onBothSites(t *testing.T) {
	v.run(t, "every challenge can be solved", solveTheCourse)
	v.run(t, "a click drops a packet", clickDropsAPacket)
	v.run(t, "the keyboard does it all", keyboardDoesItAll)
	v.run(t, "a mistake is named", mistakeIsNamed)
	v.run(t, "Back restores the lists", backRestoresTheLists)
	v.run(t, "a changed run tells one story", changedRunTellsOneStory)
	v.run(t, "damage shows", damageShows)
	v.run(t, "terms are explained", termsAreExplained)
	v.run(t, "a phone can close the detail", phoneCanCloseTheDetail)
	v.run(t, "a changed run is saved", changedRunIsSaved)
	v.run(t, "progress is kept", progressIsKept)
	v.run(t, "the course works without storage", courseWorksWithoutStorage)
	v.run(t, "Back restores the view", backRestoresTheView)
	v.run(t, "an answer waits to be confirmed", answerWaitsToBeConfirmed)
	v.run(t, "a tooltip leaves with its page", tooltipLeavesWithItsPage)
	v.run(t, "a link that was passed on works", passedOnLinkWorks)
	v.run(t, "the lab has its files", labHasItsFiles)
	t.Run("Firefox solves a lesson", func(t *testing.T) { solveInFirefox(t, v.root) })
}

func TestServedSite(t *testing.T) {
	t.Parallel()
	host := httptest.NewServer(server.Handler())
	defer host.Close()
	v := visit{browser.Start(t), learn.Served, host.URL}
	v.onBothSites(t)
	v.run(t, "every page fits the window", everyPageFits)
	v.run(t, "damaged progress does no harm", damagedProgressDoesNoHarm)
	v.run(t, "the focus stays in view", focusStaysInView)
	v.run(t, "the arrows scroll the page", arrowsScrollThePage)
	v.run(t, "a needless loss solves nothing", needlessLossSolvesNothing)
	v.run(t, "progress outlives the port", progressOutlivesThePort)
	v.run(t, "a NAK shows its syndrome and what changed", func(t *testing.T, v visit) {
		v.Resize(1340, 1000)
		v.lesson("loss", "")
		v.Click(".step", "NAK (sequence error)")
		require.Contains(t, strings.ReplaceAll(v.Text(".bits"), "\n", ""), "NAK (sequence error)01100000")
		require.Equal(t, "101", v.Text(".changed"), "the PSN that the server expects")
		v.Screenshot("learn") // docs/learn.png
	})
	v.run(t, "a saved analysis leads to its frames", func(t *testing.T, v visit) {
		v.Open("file://" + savedAnalysis(t, writeLoss(t)))
		analysisLeadsToItsFrames(t, v)
	})
	v.run(t, "an analysis shows who suffered and when", analysisShowsAnOutage)
	v.run(t, "a resend is beside its original, and CM has fields", analysisShowsDetail)
	v.run(t, "the tables of a conformance report fit", conformanceTablesFit)
	v.run(t, "text from a capture stays text", capturedTextStaysText)
}

func TestStaticSite(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	out, err := exec.Command("../../../scripts/site", dir).CombinedOutput()
	require.NoError(t, err, "%s", out)
	t.Logf("%s", out)
	const path = "/any/sub-path/"
	host := httptest.NewServer(http.StripPrefix(path, http.FileServer(http.Dir(dir))))
	defer host.Close()
	v := visit{browser.Start(t), learn.Static, host.URL + path}
	v.onBothSites(t)

	v.run(t, "a dropped capture is analysed here", func(t *testing.T, v visit) {
		v.lesson("analyze", "")
		fitsTheWindow(t, v, "picker")
		v.Requests = nil
		v.Do(`new MutationObserver(([change]) => window.note ??= change.addedNodes[0].textContent).observe(document.body, {childList: true})`)
		v.Drop(writeLoss(t))
		require.Equal(t, "write-loss.pcap", v.Text("h1"))
		v.Until(`window.note == "Reading write-loss.pcap…" && !document.getElementById("busy")`)
		v.Back()
		require.Equal(t, "Your own capture", v.Text("h1"))
		v.Drop(writeLoss(t))
		analysisLeadsToItsFrames(t, v)

		junk := filepath.Join(t.TempDir(), "junk.txt")
		require.NoError(t, os.WriteFile(junk, []byte("no capture at all"), 0o600))
		v.Drop(junk)
		require.Equal(t, "junk.txt cannot be read", v.Text("h1"))
		require.Contains(t, v.Text("#mistake"), "pcap")
		v.Follow("nav a", "A lost ACK")
		v.Back()
		require.Equal(t, "junk.txt cannot be read", v.Text("h1"))
		v.Back()
		require.Equal(t, "write-loss.pcap", v.Text("h1"))
		require.NotEmpty(t, v.Text("#frame57[aria-current]"), "the report is as it was left")
		for _, url := range v.Requests {
			require.True(t, strings.HasPrefix(url, "data:"), "nothing is uploaded, but the page asked for %s", url)
		}
	})
	v.run(t, "opened as a file, it says what to do", func(t *testing.T, v visit) {
		v.Call("Page.navigate", object{"url": "file://" + dir + "/index.html"}, nil)
		v.Until(`document.getElementById("mistake")?.innerText.includes("serve this folder")`)
		require.Contains(t, v.Text("#mistake"), "did not load")
		require.NotContains(t, v.Text("main"), "Loading")
	})
	v.run(t, "the plot of goodput is not measured again", plotIsNotMeasuredAgain)
}

func solveTheCourse(t *testing.T, v visit) {
	v.Open(v.root)
	for _, l := range learn.Lessons {
		require.Equal(t, l.Title, v.Text("h1"))
		for _, move := range learn.Solutions[l.Name] {
			require.NotContains(t, v.Text("#challenge h2"), "solved", l.Name)
			if name, value, _ := strings.Cut(move, " "); name == "drop" || name == "duplicate" {
				v.harm(name, value)
			} else {
				v.Choose(name, value)
			}
		}
		require.Equal(t, "Challenge: solved", v.Text("#challenge h2"), l.Name)
		v.Until(inView("#solved h2"))
		v.Screenshot("solved-" + l.Name)
		v.Follow("#onward a", "Next")
	}
	require.Contains(t, v.Text("h1"), "Lab")
	require.Contains(t, v.Text("nav"), "16 of 16 solved")
}

func needlessLossSolvesNothing(t *testing.T, v visit) {
	v.lesson("loss", "timeout=1&faults=drop:6")
	require.Equal(t, "Challenge: not yet", v.Text("#challenge h2, #solved, .tick"))
}

func passedOnLinkWorks(t *testing.T, v visit) {
	const settings = "mtu=512&faults=drop:3"
	for _, address := range []string{
		"/loss?utm_source=a&utm_source=50%&" + settings + "&fbclid=x;y",
		"/?gclid=1&lesson=loss&" + settings,
		"/loss/?" + settings,
	} {
		v.Open(strings.TrimSuffix(v.root, "/") + address + "#mtu")
		v.Until(`document.querySelector("#mtu:focus")`)
		require.Contains(t, v.Text(".lost"), "psn 102  512 B", address)
		require.NotContains(t, v.Text("main"), "no setting", address)
		v.Until(fmt.Sprintf("location.href == %q", v.root+v.site.Address("loss", "mtu=512&timeout=14&faults=drop:3")+"#mtu"))
	}
}

func labHasItsFiles(t *testing.T, v visit) {
	v.lesson("lab", "")
	archive, err := zip.OpenReader(v.Download("Save all", "responder.zip"))
	require.NoError(t, err)
	defer archive.Close()
	for _, name := range []string{"README.md", "skeleton.py", "wire.py", "grade.py", "solution.py"} {
		want, err := os.ReadFile("../../../examples/responder/" + name)
		require.NoError(t, err)
		saved, err := fs.ReadFile(archive, "responder/"+name)
		require.NoError(t, err)
		require.Equal(t, want, saved)
		v.Follow("#source a", name)
		require.Equal(t, string(want), v.Text("main pre"))
	}
	fitsTheWindow(t, v, "lab-file")
}

// Each point of the plot takes two regions of 8 MiB, and WebAssembly never gives memory back.
func plotIsNotMeasuredAgain(t *testing.T, v visit) {
	const memory = "engine.instance.exports.mem.buffer.byteLength"
	defer v.BeforeEachPage(`{
		const instantiate = WebAssembly.instantiate;
		WebAssembly.instantiate = async (...args) => window.engine = await instantiate(...args) }`)()
	v.lesson("loss", "")
	before := v.Number(memory)
	v.Follow("nav a", "Classic and fast recovery")
	require.Less(t, v.Number(memory)-before, float64(16<<20))
	curves, err := learn.GoodputCurves()
	require.NoError(t, err)
	for _, curve := range curves {
		require.Contains(t, v.Text("main"), fmt.Sprintf("%s recovery gives %.2f Gbit/s", curve.Name, curve.Points[3].Y))
	}
}

func clickDropsAPacket(t *testing.T, v visit) {
	const top = `document.querySelector(".step[aria-current]").getBoundingClientRect().top`
	v.lesson("packet", "")
	v.Follow("nav a", "Messages and packets")
	require.NotContains(t, v.Text(".ladder"), "NAK")
	v.Click(".step", "posts a WRITE")
	require.Contains(t, v.Text(".code"), "IBV_WR_RDMA_WRITE")
	v.Click(".step", "#2 WRITE Middle  psn 101")
	require.Contains(t, strings.ReplaceAll(v.Text(".bits"), "\n", ""), "PSN101000000000000000001100101")
	require.Regexp(t, `Next PSN to send\s+104\s+500`, v.Text(".state"))

	before := v.Number(top)
	v.Follow("#detail a", "Drop")
	require.Contains(t, v.Text(".lost[aria-current]"), "#2 WRITE Middle  psn 101")
	require.Contains(t, v.Text(".ladder"), "NAK (sequence error)  psn 101")
	require.Contains(t, v.Text(".ladder"), "psn 103  428 B  again")
	require.InDelta(t, before, v.Number(top), 1, "the packet stays where it was")

	v.Follow(".change", "drop #2")
	require.NotContains(t, v.Text(".ladder"), "NAK")
}

func keyboardDoesItAll(t *testing.T, v visit) {
	v.lesson("packet", "")
	v.Press("j")
	v.Press("ArrowDown")
	require.Equal(t, "#2 ACK  psn 100", v.Text("#chosen"))
	v.Loading(func() { v.Press("c") })
	require.Contains(t, v.Text(".ladder"), "its ICRC is wrong")
	require.Contains(t, v.Text(".ladder"), "the ACK timer expired")

	for _, next := range []string{"ACK", "psn", "Drop", "Duplicate"} { // from the chosen step to its terms and its actions
		v.Press("Tab")
		require.Contains(t, v.Text(":focus"), next)
	}
	v.Loading(func() { v.Press("Enter") })
	require.Contains(t, v.Text(".ladder"), "already settled")

	v.Open(v.root + v.site.Address("loss", "") + "#mtu")
	v.Loading(func() { v.Press("ArrowUp") })
	require.Contains(t, v.Text(".lost"), "psn 101  512 B", "the MTU changes and the fault stays")
	v.Press("Tab") // to the next list's label
	v.Press("Tab")
	v.Loading(func() { v.Press("ArrowUp") })
	require.Equal(t, "512\n1.05ms", v.Text("option:checked"))
}

func mistakeIsNamed(t *testing.T, v visit) {
	v.lesson("loss", "mut=512")
	require.Contains(t, v.Text("#notices"), `no setting "mut"; it has mtu`)
	v.lesson("loss", "mtu=1500")
	require.Contains(t, v.Text("#mistake"), "must be one of 256")
	v.Follow("#mistake a", "Loss and go-back-N")
	require.Contains(t, v.Text(".lost"), "psn 101")
	v.lesson("lots", "")
	require.Contains(t, v.Text("#mistake"), `no lesson "lots"`)
}

func backRestoresTheLists(t *testing.T, v visit) {
	v.lesson("loss", "")
	v.Do("window.kept = 1")
	v.Choose("mtu", "512")
	v.Back()
	require.Equal(t, 1.0, v.Number("window.kept ?? 0"), "the page came from the back/forward cache, or never left")
	v.Until(`document.getElementById("mtu").value == "1024"`)
	require.Contains(t, v.Text(".lost"), "1024 B")
}

func changedRunTellsOneStory(t *testing.T, v visit) {
	v.lesson("atomics", "")
	v.Choose("timeout", "0")
	require.Contains(t, v.Text(".ladder li:last-child"), "waits for ever")
	require.NotContains(t, v.Text("main"), "succeeded")
	require.Contains(t, v.Text("#changed"), "never finishes")

	v.lesson("loss", "")
	v.Choose("mtu", "4096")
	require.Empty(t, v.Text(".lost, .change, #moral"))
	require.Contains(t, v.Text("#changed"), "no packet like the earlier “WRITE Middle psn 101")
	require.NotContains(t, v.Text("main > section:first-of-type, #changed, .ladder"), "NAK")

	v.lesson("loss", "")
	v.harm("drop", 5)
	require.Contains(t, v.Text(".change"), "drop #5 (NAK")
	v.Choose("mtu", "512")
	require.Regexp(t, `(?s)^[^#]*#2 WRITE Middle  psn 101[^#]*#9 NAK[^#]*$`, v.Text(".lost"))
	require.Contains(t, v.Text(".change"), "drop #9 (NAK")
}

func damageShows(t *testing.T, v visit) {
	v.lesson("packet", "")
	v.harm("corrupt", 1)
	for _, step := range []string{"#1 SEND", "its ICRC is wrong"} {
		v.Click(".step", step)
		require.Equal(t, "1", v.Text(".flipped"))
		require.Contains(t, v.Text("[data-header=BTH]"), "101 (sent as 100)")
		require.Contains(t, v.Text("[data-header=ICRC]"), "(wrong)")
	}
	v.Screenshot("corrupt")

	v.lesson("uc-ud", "faults=duplicate:2")
	require.Contains(t, v.Text(".ladder"), "PSN 101 is a duplicate")
	require.NotContains(t, v.Text(".ladder"), "gap")

	v.lesson("cm", "")
	v.harm("duplicate", 3)
	require.Regexp(t, "Request: connect my QP.*twice", v.Text(".step[aria-current]"))
	require.Contains(t, v.Text(".ladder"), "this CM REQ is a duplicate")
}

func termsAreExplained(t *testing.T, v visit) {
	const tip = "#tip:not([hidden])"
	v.lesson("rnr", "")
	v.Mouse(v.Find(".prose .term", "RNR NAK"), "mouseMoved")
	require.Contains(t, v.Text(tip), "Receiver not ready")
	v.Screenshot("term")
	v.Mouse(browser.Point{X: 1, Y: 1}, "mouseMoved")
	require.Empty(t, v.Text(tip))

	v.Do(`document.querySelector("nav li:last-child a").focus()`)
	v.Press("Tab")
	require.Contains(t, v.Text(tip), "SEND: A request")
	v.Press("Escape")
	require.Empty(t, v.Text(tip))

	v.Tap(".prose .term", "responder")
	v.Until(`document.querySelector("` + tip + `")?.innerText.includes("carries it out")`)

	require.Equal(t, "NAK\nreceive buffer", v.Text("#words .term"), "the older terms in a new one's meaning")

	v.Click(".key summary", "Key")
	require.Contains(t, v.Text(".key"), "A resend starts here")
}

func phoneCanCloseTheDetail(t *testing.T, v visit) {
	const height = `document.querySelector("aside").offsetHeight`
	v.Resize(390, 800)
	v.lesson("loss", "")
	require.Zero(t, v.Number(height))
	v.Tap(".step", "#5 NAK")
	v.Until(height)
	require.LessOrEqual(t, v.Number(`document.querySelector(".step[aria-current]").getBoundingClientRect().bottom`), 800-v.Number(height), "the step is not covered")
	require.GreaterOrEqual(t, v.Number(`Math.min(...[...document.querySelectorAll("a, button, select, summary")].filter(e => e.checkVisibility()).map(e => e.offsetHeight))`), 44.0)
	v.Screenshot("phone-detail")
	v.Tap("#close", "")
	v.Until(height + " == 0")
}

func changedRunIsSaved(t *testing.T, v visit) {
	v.lesson("rnr", "")
	v.harm("drop", 2)
	pcap := v.Download("Save its packets", "rnr.pcap")
	page := v.Download("Save this run", "rnr.html")
	v.Open("file://" + savedAnalysis(t, pcap))
	require.Contains(t, v.Text("#connections"), "after a timeout")

	v.Open("file://" + page)
	v.Click(".lost", "RNR NAK (wait")
	require.Contains(t, v.Text("#detail"), "Syndrome")
	require.Contains(t, v.Text("#changed"), "drop #2")
	require.Empty(t, v.Text("a, form"), "it stands alone")
}

func everyPageFits(t *testing.T, v visit) {
	names := []string{"lab", "no-such-lesson"}
	for _, l := range learn.Lessons {
		names = append(names, l.Name)
	}
	for _, name := range names {
		v.lesson(name, "")
		fitsTheWindow(t, v, name)
	}
}

func fitsTheWindow(t *testing.T, v visit, name string) {
	for _, width := range []int{390, 1000, 1400} {
		v.Resize(width, 720)
		require.LessOrEqual(t, v.Number("document.documentElement.scrollWidth - innerWidth"), 0.0, "%s at %d pixels", name, width)
		if os.Getenv("SCREENSHOTS") == "" {
			continue
		}
		v.Resize(width, min(3000, int(v.Number("document.documentElement.scrollHeight"))))
		v.Dark(true)
		v.Screenshot(fmt.Sprintf("%s-%d-dark", name, width))
		v.Dark(false)
		v.Screenshot(fmt.Sprintf("%s-%d-light", name, width))
	}
}
