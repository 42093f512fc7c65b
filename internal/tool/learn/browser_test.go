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

	"github.com/gorxe/gorxe/internal/tool/learn"
	"github.com/gorxe/gorxe/internal/tool/learn/server"
)

// A visit is a browser at one of the two sites.
type visit struct {
	*browser
	site learn.Site
	root string
}

// lesson opens a page by its address.
func (v visit) lesson(name, query string) {
	v.t.Helper()
	v.open(v.root + v.site.Address(name, query))
}

func (v visit) harm(action string, number any) {
	v.t.Helper()
	v.click(".step", fmt.Sprintf("#%v ", number))
	v.loading(func() { v.press(map[string]string{"drop": "d", "duplicate": "u", "corrupt": "c"}[action]) })
}

// run makes a subtest, in which the page may throw no error and ask nothing of another site.
func (v visit) run(t *testing.T, name string, test func(*testing.T, visit)) {
	t.Run(name, func(t *testing.T) {
		v.t, v.requests, v.errors = t, nil, nil
		v.resize(1400, 860)
		v.open("about:blank")
		v.call("Network.clearBrowserCookies", nil, nil)
		test(t, v)
		require.Empty(t, v.errors)
		for _, url := range v.requests {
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
	v := visit{startBrowser(t), learn.Served, host.URL}
	v.onBothSites(t)
	v.run(t, "every page fits the window", everyPageFits)
	v.run(t, "damaged progress does no harm", damagedProgressDoesNoHarm)
	v.run(t, "the focus stays in view", focusStaysInView)
	v.run(t, "the arrows scroll the page", arrowsScrollThePage)
	v.run(t, "a needless loss solves nothing", needlessLossSolvesNothing)
	v.run(t, "progress outlives the port", progressOutlivesThePort)
	v.run(t, "a NAK shows its syndrome and what changed", func(t *testing.T, v visit) {
		v.resize(1340, 1000)
		v.lesson("loss", "")
		v.click(".step", "NAK (sequence error)")
		require.Contains(t, strings.ReplaceAll(v.text(".bits"), "\n", ""), "NAK (sequence error)01100000")
		require.Equal(t, "101", v.text(".changed"), "the PSN that the server expects")
		v.screenshot("learn") // docs/learn.png
	})
	v.run(t, "a saved analysis leads to its frames", func(t *testing.T, v visit) {
		v.open("file://" + savedAnalysis(t, writeLoss(t)))
		analysisLeadsToItsFrames(t, v)
	})
	v.run(t, "an analysis shows who suffered and when", analysisShowsAnOutage)
	v.run(t, "a resend is beside its original, and CM has fields", analysisShowsDetail)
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
	v := visit{startBrowser(t), learn.Static, host.URL + path}
	v.onBothSites(t)

	v.run(t, "a dropped capture is analysed here", func(t *testing.T, v visit) {
		v.lesson("analyze", "")
		fitsTheWindow(t, v, "picker")
		v.requests = nil
		v.number(`new MutationObserver(([change]) => window.note ??= change.addedNodes[0].textContent).observe(document.body, {childList: true}), 0`)
		v.drop(writeLoss(t))
		require.Equal(t, "write-loss.pcap", v.text("h1"))
		v.until(`window.note == "Reading write-loss.pcap…" && !document.getElementById("busy")`)
		v.back()
		require.Equal(t, "Your own capture", v.text("h1"))
		v.drop(writeLoss(t))
		analysisLeadsToItsFrames(t, v)

		junk := filepath.Join(t.TempDir(), "junk.txt")
		require.NoError(t, os.WriteFile(junk, []byte("no capture at all"), 0o600))
		v.drop(junk)
		require.Equal(t, "junk.txt cannot be read", v.text("h1"))
		require.Contains(t, v.text("#mistake"), "pcap")
		v.follow("nav a", "A lost ACK")
		v.back()
		require.Equal(t, "junk.txt cannot be read", v.text("h1"))
		v.back()
		require.Equal(t, "write-loss.pcap", v.text("h1"))
		require.NotEmpty(t, v.text("#frame57[aria-current]"), "the report is as it was left")
		for _, url := range v.requests {
			require.True(t, strings.HasPrefix(url, "data:"), "nothing is uploaded, but the page asked for %s", url)
		}
	})
	v.run(t, "opened as a file, it says what to do", func(t *testing.T, v visit) {
		v.call("Page.navigate", object{"url": "file://" + dir + "/index.html"}, nil)
		v.until(`document.getElementById("mistake")?.innerText.includes("serve this folder")`)
		require.Contains(t, v.text("#mistake"), "did not load")
		require.NotContains(t, v.text("main"), "Loading")
	})
	v.run(t, "the plot of goodput is not measured again", plotIsNotMeasuredAgain)
}

func solveTheCourse(t *testing.T, v visit) {
	v.open(v.root)
	for _, l := range learn.Lessons {
		require.Equal(t, l.Title, v.text("h1"))
		for _, move := range learn.Solutions[l.Name] {
			require.NotContains(t, v.text("#challenge h2"), "solved", l.Name)
			if name, value, _ := strings.Cut(move, " "); name == "drop" || name == "duplicate" {
				v.harm(name, value)
			} else {
				v.choose(name, value)
			}
		}
		require.Equal(t, "Challenge: solved", v.text("#challenge h2"), l.Name)
		v.until(inView("#solved h2"))
		v.screenshot("solved-" + l.Name)
		v.follow("#onward a", "Next")
	}
	require.Contains(t, v.text("h1"), "Lab")
	require.Contains(t, v.text("nav"), "16 of 16 solved")
}

func needlessLossSolvesNothing(t *testing.T, v visit) {
	v.lesson("loss", "timeout=1&faults=drop:6")
	require.Equal(t, "Challenge: not yet", v.text("#challenge h2, #solved, .tick"))
}

func passedOnLinkWorks(t *testing.T, v visit) {
	const settings = "mtu=512&faults=drop:3"
	for _, address := range []string{
		"/loss?utm_source=a&utm_source=50%&" + settings + "&fbclid=x;y",
		"/?gclid=1&lesson=loss&" + settings,
		"/loss/?" + settings,
	} {
		v.open(strings.TrimSuffix(v.root, "/") + address + "#mtu")
		v.until(`document.querySelector("#mtu:focus")`)
		require.Contains(t, v.text(".lost"), "psn 102  512 B", address)
		require.NotContains(t, v.text("main"), "no setting", address)
		v.until(fmt.Sprintf("location.href == %q", v.root+v.site.Address("loss", "mtu=512&timeout=14&faults=drop:3")+"#mtu"))
	}
}

func labHasItsFiles(t *testing.T, v visit) {
	v.lesson("lab", "")
	archive, err := zip.OpenReader(v.download("Save all", "responder.zip"))
	require.NoError(t, err)
	defer archive.Close()
	for _, name := range []string{"README.md", "skeleton.py", "wire.py", "grade.py", "solution.py"} {
		want, err := os.ReadFile("../../../examples/responder/" + name)
		require.NoError(t, err)
		saved, err := fs.ReadFile(archive, "responder/"+name)
		require.NoError(t, err)
		require.Equal(t, want, saved)
		v.follow("#source a", name)
		require.Equal(t, string(want), v.text("main pre"))
	}
	fitsTheWindow(t, v, "lab-file")
}

// Each point of the plot takes two regions of 8 MiB, and WebAssembly never gives memory back.
func plotIsNotMeasuredAgain(t *testing.T, v visit) {
	const memory = "engine.instance.exports.mem.buffer.byteLength"
	defer v.beforeEachPage(`{
		const instantiate = WebAssembly.instantiate;
		WebAssembly.instantiate = async (...args) => window.engine = await instantiate(...args) }`)()
	v.lesson("loss", "")
	before := v.number(memory)
	v.follow("nav a", "Classic and fast recovery")
	require.Less(t, v.number(memory)-before, float64(16<<20))
	curves, err := learn.GoodputCurves()
	require.NoError(t, err)
	for _, curve := range curves {
		require.Contains(t, v.text("main"), fmt.Sprintf("%s recovery gives %.2f Gbit/s", curve.Name, curve.Points[3].Y))
	}
}

func clickDropsAPacket(t *testing.T, v visit) {
	const top = `document.querySelector(".step[aria-current]").getBoundingClientRect().top`
	v.lesson("packet", "")
	v.follow("nav a", "Messages and packets")
	require.NotContains(t, v.text(".ladder"), "NAK")
	v.click(".step", "posts a WRITE")
	require.Contains(t, v.text(".code"), "IBV_WR_RDMA_WRITE")
	v.click(".step", "#2 WRITE Middle  psn 101")
	require.Contains(t, strings.ReplaceAll(v.text(".bits"), "\n", ""), "PSN101000000000000000001100101")
	require.Regexp(t, `Next PSN to send\s+104\s+500`, v.text(".state"))

	before := v.number(top)
	v.follow("#detail a", "Drop")
	require.Contains(t, v.text(".lost[aria-current]"), "#2 WRITE Middle  psn 101")
	require.Contains(t, v.text(".ladder"), "NAK (sequence error)  psn 101")
	require.Contains(t, v.text(".ladder"), "psn 103  428 B  again")
	require.InDelta(t, before, v.number(top), 1, "the packet stays where it was")

	v.follow(".change", "drop #2")
	require.NotContains(t, v.text(".ladder"), "NAK")
}

func keyboardDoesItAll(t *testing.T, v visit) {
	v.lesson("packet", "")
	v.press("j")
	v.press("ArrowDown")
	require.Equal(t, "#2 ACK  psn 100", v.text("#chosen"))
	v.loading(func() { v.press("c") })
	require.Contains(t, v.text(".ladder"), "its ICRC is wrong")
	require.Contains(t, v.text(".ladder"), "the ACK timer expired")

	for _, next := range []string{"ACK", "psn", "Drop", "Duplicate"} { // from the chosen step to its terms and its actions
		v.press("Tab")
		require.Contains(t, v.text(":focus"), next)
	}
	v.loading(func() { v.press("Enter") })
	require.Contains(t, v.text(".ladder"), "already settled")

	v.open(v.root + v.site.Address("loss", "") + "#mtu")
	v.loading(func() { v.press("ArrowUp") })
	require.Contains(t, v.text(".lost"), "psn 101  512 B", "the MTU changes and the fault stays")
	v.press("Tab") // to the next list's label
	v.press("Tab")
	v.loading(func() { v.press("ArrowUp") })
	require.Equal(t, "512\n1.05ms", v.text("option:checked"))
}

func mistakeIsNamed(t *testing.T, v visit) {
	v.lesson("loss", "mut=512")
	require.Contains(t, v.text("#notices"), `no setting "mut"; it has mtu`)
	v.lesson("loss", "mtu=1500")
	require.Contains(t, v.text("#mistake"), "must be one of 256")
	v.follow("#mistake a", "Loss and go-back-N")
	require.Contains(t, v.text(".lost"), "psn 101")
	v.lesson("lots", "")
	require.Contains(t, v.text("#mistake"), `no lesson "lots"`)
}

func backRestoresTheLists(t *testing.T, v visit) {
	v.lesson("loss", "")
	v.number("window.kept = 1")
	v.choose("mtu", "512")
	v.back()
	require.Equal(t, 1.0, v.number("window.kept ?? 0"), "the page came from the back/forward cache, or never left")
	v.until(`document.getElementById("mtu").value == "1024"`)
	require.Contains(t, v.text(".lost"), "1024 B")
}

func changedRunTellsOneStory(t *testing.T, v visit) {
	v.lesson("atomics", "")
	v.choose("timeout", "0")
	require.Contains(t, v.text(".ladder li:last-child"), "waits for ever")
	require.NotContains(t, v.text("main"), "succeeded")
	require.Contains(t, v.text("#changed"), "never finishes")

	v.lesson("loss", "")
	v.choose("mtu", "4096")
	require.Empty(t, v.text(".lost, .change, #moral"))
	require.Contains(t, v.text("#changed"), "no packet like the earlier “WRITE Middle psn 101")
	require.NotContains(t, v.text("main > section:first-of-type, #changed, .ladder"), "NAK")

	v.lesson("loss", "")
	v.harm("drop", 5)
	require.Contains(t, v.text(".change"), "drop #5 (NAK")
	v.choose("mtu", "512")
	require.Regexp(t, `(?s)^[^#]*#2 WRITE Middle  psn 101[^#]*#9 NAK[^#]*$`, v.text(".lost"))
	require.Contains(t, v.text(".change"), "drop #9 (NAK")
}

func damageShows(t *testing.T, v visit) {
	v.lesson("packet", "")
	v.harm("corrupt", 1)
	for _, step := range []string{"#1 SEND", "its ICRC is wrong"} {
		v.click(".step", step)
		require.Equal(t, "1", v.text(".flipped"))
		require.Contains(t, v.text("[data-header=BTH]"), "101 (sent as 100)")
		require.Contains(t, v.text("[data-header=ICRC]"), "(wrong)")
	}
	v.screenshot("corrupt")

	v.lesson("uc-ud", "faults=duplicate:2")
	require.Contains(t, v.text(".ladder"), "PSN 101 is a duplicate")
	require.NotContains(t, v.text(".ladder"), "gap")

	v.lesson("cm", "")
	v.harm("duplicate", 3)
	require.Regexp(t, "Request: connect my QP.*twice", v.text(".step[aria-current]"))
	require.Contains(t, v.text(".ladder"), "this CM REQ is a duplicate")
}

func termsAreExplained(t *testing.T, v visit) {
	const tip = "#tip:not([hidden])"
	v.lesson("rnr", "")
	v.mouse(v.find(".prose .term", "RNR NAK"), "mouseMoved")
	require.Contains(t, v.text(tip), "Receiver not ready")
	v.screenshot("term")
	v.mouse(point{1, 1}, "mouseMoved")
	require.Empty(t, v.text(tip))

	v.number(`document.querySelector("nav li:last-child a").focus(), 0`)
	v.press("Tab")
	require.Contains(t, v.text(tip), "SEND: A request")
	v.press("Escape")
	require.Empty(t, v.text(tip))

	v.tap(".prose .term", "responder")
	v.until(`document.querySelector("` + tip + `")?.innerText.includes("carries it out")`)

	require.Equal(t, "NAK\nreceive buffer", v.text("#words .term"), "the older terms in a new one's meaning")

	v.click(".key summary", "Key")
	require.Contains(t, v.text(".key"), "A resend starts here")
}

func phoneCanCloseTheDetail(t *testing.T, v visit) {
	const height = `document.querySelector("aside").offsetHeight`
	v.resize(390, 800)
	v.lesson("loss", "")
	require.Zero(t, v.number(height))
	v.tap(".step", "#5 NAK")
	v.until(height)
	require.LessOrEqual(t, v.number(`document.querySelector(".step[aria-current]").getBoundingClientRect().bottom`), 800-v.number(height), "the step is not covered")
	require.GreaterOrEqual(t, v.number(`Math.min(...[...document.querySelectorAll("a, button, select, summary")].filter(e => e.checkVisibility()).map(e => e.offsetHeight))`), 44.0)
	v.screenshot("phone-detail")
	v.tap("#close", "")
	v.until(height + " == 0")
}

func changedRunIsSaved(t *testing.T, v visit) {
	v.lesson("rnr", "")
	v.harm("drop", 2)
	pcap, page := v.download("Save its packets", "rnr.pcap"), v.download("Save this run", "rnr.html")
	v.open("file://" + savedAnalysis(t, pcap))
	require.Contains(t, v.text("#connections"), "after a timeout")

	v.open("file://" + page)
	v.click(".lost", "RNR NAK (wait")
	require.Contains(t, v.text("#detail"), "Syndrome")
	require.Contains(t, v.text("#changed"), "drop #2")
	require.Empty(t, v.text("a, form"), "it stands alone")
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
		v.resize(width, 720)
		require.LessOrEqual(t, v.number("document.documentElement.scrollWidth - innerWidth"), 0.0, "%s at %d pixels", name, width)
		if os.Getenv("SCREENSHOTS") == "" {
			continue
		}
		v.resize(width, min(3000, int(v.number("document.documentElement.scrollHeight"))))
		v.dark(true)
		v.screenshot(fmt.Sprintf("%s-%d-dark", name, width))
		v.dark(false)
		v.screenshot(fmt.Sprintf("%s-%d-light", name, width))
	}
}
