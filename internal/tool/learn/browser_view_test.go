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
		v.Resize(width, 600)
		v.lesson("operations", "")
		v.Click(".step", "#6 READ_RESPONSE")
		before := v.Number(top)
		for range 2 {
			v.Loading(func() { v.Press("d") })
			require.Contains(t, v.Text(".lost"), "#6 READ_RESPONSE")
			v.Press("k")
			v.Back()
			v.awaitFocus(chosenStep, "#6 READ_RESPONSE")
			v.Until(fmt.Sprintf("Math.abs(%s - %v) <= 1 && %s", top, before, inView("#chosen")))
		}
		v.Forward()
		v.awaitFocus(chosenStep, "fetches 8 bytes")
		v.Reload()
		v.awaitFocus(chosenStep, "fetches 8 bytes")

		v.Press("Escape")
		v.Follow("#onward a", "Next")
		v.Back()
		v.awaitFocus("a", "Next")
		v.Until(inView(":focus"))
	}
	test(1400)
	defer v.BeforeEachPage(`navigator.locks?.request("no back/forward cache", () => new Promise(() => {}))`)()
	test(800)
}

func focusStaysInView(t *testing.T, v visit) {
	v.Resize(800, 600)
	v.lesson("operations", "faults=drop:6")
	v.Click(".step", "#8 READ_RESPONSE")
	stops := 0
	for ; v.Text(":focus") != "Glossary"; stops++ {
		require.Less(t, stops, 100, "Tab never reaches the end of the page")
		v.Press("Tab")
		v.Until(inView(":focus"))
	}
	v.Screenshot("sheet")
	for range stops + 10 { // back up past the ladder, and under the banner
		v.PressShifted("Tab")
		v.Until(inView(":focus"))
	}

	for _, key := range []string{"Escape", "Enter"} { // Enter is on the button that closes the sheet
		v.Click(".step", "#3 WRITE")
		v.Do(`document.getElementById("close").focus(), scrollTo(0, 0)`)
		v.Press(key)
		require.Contains(t, v.Text(":focus"), "#3 WRITE")
		v.Until(inView(":focus") + ` && !document.querySelector("aside").offsetHeight`)
	}
}

func arrowsScrollThePage(t *testing.T, v visit) {
	v.Resize(1400, 500)
	v.Open(v.root)
	first := v.Text(chosenStep)
	v.Press("ArrowDown")
	v.Until("scrollY > 0")
	require.Less(t, v.Number("scrollY"), 100.0)
	require.Equal(t, first, v.Text(chosenStep))

	v.Click(".step", "#1 WRITE")
	for range 40 {
		v.Press("ArrowDown")
	}
	require.Contains(t, v.Text(chosenStep), `holds "hello"`, "the last step")
	v.Until(inView("#challenge h2"))
}

func answerWaitsToBeConfirmed(t *testing.T, v visit) {
	v.Open(v.root + v.site.Address("capture", "") + "#answer")
	for range 16 {
		v.Press("ArrowDown")
	}
	require.Equal(t, "Challenge", v.Text("#challenge h2"))
	for _, want := range []string{"It is not frame 16", "solved"} {
		v.Press("Tab")
		v.Loading(func() { v.Press("Enter") })
		require.Contains(t, v.Text("#challenge h2"), want)
		v.Until(inView("#challenge h2") + " && " + inView("#answer:focus"))
		v.Press("ArrowDown")
	}
	v.Back()
	v.Back()
	require.Equal(t, "Challenge", v.Text("#challenge h2"), "there is a page for each answer, and none for each key")
}

func tooltipLeavesWithItsPage(t *testing.T, v visit) {
	const tip = "#tip:not([hidden])"
	v.lesson("rnr", "")
	v.harm("drop", 1)
	for _, leave := range []func(){v.Back, v.Forward} {
		v.Mouse(v.Find(".prose .term", "RNR NAK"), "mouseMoved")
		require.NotEmpty(t, v.Text(tip))
		leave()
		v.Do(`document.dispatchEvent(new Event("scroll"))`)
		require.Empty(t, v.Text(tip))
	}
}
