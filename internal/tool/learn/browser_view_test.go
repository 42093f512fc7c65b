//go:build browser

package learn_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// inView returns a script that tells whether the reader can see an element, with nothing over it.
func inView(selector string) string {
	return fmt.Sprintf(`[...document.querySelector(%q)?.getClientRects() ?? []].some(box =>
		document.elementFromPoint(box.x + box.width/2, box.y + box.height/2)?.closest(%[1]q))`, selector)
}

const chosenStep = ".step[aria-current]"

func backRestoresTheView(t *testing.T, v visit) {
	const top = `document.querySelector("` + chosenStep + `").getBoundingClientRect().top`
	test := func(width int) {
		v.resize(width, 600)
		v.lesson("operations", "")
		v.click(".step", "#6 READ_RESPONSE")
		before := v.number(top)
		for range 2 {
			v.loading(func() { v.press("d") })
			require.Contains(t, v.text(".lost"), "#6 READ_RESPONSE")
			v.press("k")
			v.back()
			require.Contains(t, v.text(chosenStep+":focus"), "#6 READ_RESPONSE")
			v.until(fmt.Sprintf("Math.abs(%s - %v) <= 1 && %s", top, before, inView("#chosen")))
		}
		v.forward()
		require.Contains(t, v.text(chosenStep+":focus"), "fetches 8 bytes")
		v.reload()
		require.Contains(t, v.text(chosenStep+":focus"), "fetches 8 bytes")

		v.press("Escape")
		v.follow("#onward a", "Next")
		v.back()
		require.Contains(t, v.text(":focus"), "Next")
		v.until(inView(":focus"))
	}
	test(1400)
	defer v.beforeEachPage(`navigator.locks?.request("no back/forward cache", () => new Promise(() => {}))`)()
	test(800)
}

func focusStaysInView(t *testing.T, v visit) {
	v.resize(800, 600)
	v.lesson("operations", "faults=drop:6")
	v.click(".step", "#8 READ_RESPONSE")
	stops := 0
	for ; v.text(":focus") != "Glossary"; stops++ {
		require.Less(t, stops, 100, "Tab never reaches the end of the page")
		v.press("Tab")
		v.until(inView(":focus"))
	}
	v.screenshot("sheet")
	for range stops + 10 { // back up past the ladder, and under the banner
		v.pressShifted("Tab")
		v.until(inView(":focus"))
	}

	for _, key := range []string{"Escape", "Enter"} { // Enter is on the button that closes the sheet
		v.click(".step", "#3 WRITE")
		v.number(`document.getElementById("close").focus(), scrollTo(0, 0), 0`)
		v.press(key)
		require.Contains(t, v.text(":focus"), "#3 WRITE")
		v.until(inView(":focus") + ` && !document.querySelector("aside").offsetHeight`)
	}
}

func arrowsScrollThePage(t *testing.T, v visit) {
	v.resize(1400, 500)
	v.open(v.root)
	first := v.text(chosenStep)
	v.press("ArrowDown")
	v.until("scrollY > 0")
	require.Less(t, v.number("scrollY"), 100.0)
	require.Equal(t, first, v.text(chosenStep))

	v.click(".step", "#1 WRITE")
	for range 40 {
		v.press("ArrowDown")
	}
	require.Contains(t, v.text(chosenStep), `holds "hello"`, "the last step")
	v.until(inView("#challenge h2"))
}

func answerWaitsToBeConfirmed(t *testing.T, v visit) {
	v.open(v.root + v.site.Address("capture", "") + "#answer")
	for range 16 {
		v.press("ArrowDown")
	}
	require.Equal(t, "Challenge", v.text("#challenge h2"))
	for _, want := range []string{"It is not frame 16", "solved"} {
		v.press("Tab")
		v.loading(func() { v.press("Enter") })
		require.Contains(t, v.text("#challenge h2"), want)
		v.until(inView("#challenge h2") + " && " + inView("#answer:focus"))
		v.press("ArrowDown")
	}
	v.back()
	v.back()
	require.Equal(t, "Challenge", v.text("#challenge h2"), "there is a page for each answer, and none for each key")
}

func tooltipLeavesWithItsPage(t *testing.T, v visit) {
	const tip = "#tip:not([hidden])"
	v.lesson("rnr", "")
	v.harm("drop", 1)
	for _, leave := range []func(){v.back, v.forward} {
		v.mouse(v.find(".prose .term", "RNR NAK"), "mouseMoved")
		require.NotEmpty(t, v.text(tip))
		leave()
		v.number(`document.dispatchEvent(new Event("scroll")), 0`)
		require.Empty(t, v.text(tip))
	}
}
