//go:build browser

package learn_test

import (
	"fmt"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/tool/learn/server"
)

// solvedLessons returns the numbers of the lessons that the menu marks, a line for each.
func (v visit) solvedLessons() string { return v.text("nav a:has(.tick) span") }

func progressIsKept(t *testing.T, v visit) {
	v.open(v.root)
	require.Empty(t, v.text(".progress"), "a new student has nothing to go on from")
	v.harm("drop", 1)
	v.follow("nav a", "Receiver not ready")
	v.harm("drop", 2)
	v.back()
	v.until(`document.querySelectorAll(".tick").length == 2`) // though this page was made before that was solved
	v.follow("nav a", "Loss and go-back-N")
	v.choose("mtu", "512")

	for range 2 { // the front page does not become the place where the student stopped
		v.open("about:blank")
		v.open(v.root)
		require.Equal(t, "0\n7", v.solvedLessons())
		require.Contains(t, v.text("nav"), "2 of 16 solved")
		require.Contains(t, v.text("#go-on"), "Go on with lesson 5: Loss and go-back-N")
	}
	fitsTheWindow(t, v, "welcome-back")
	v.follow("#go-on a", "Go on")
	require.Contains(t, v.text(".lost"), "psn 101  512 B")

	v.agrees = false
	v.click("nav button", "Start afresh")
	require.Equal(t, "0\n7", v.solvedLessons())
	v.agrees = true
	v.follow("nav button", "Start afresh")
	require.Equal(t, "What RDMA is for", v.text("h1"))
	require.Empty(t, v.text(".progress, .tick"))
}

func progressOutlivesThePort(t *testing.T, v visit) {
	earlier := httptest.NewServer(server.Handler())
	v.open(earlier.URL + "/rnr?faults=drop:2")
	earlier.Close()
	v.requests = nil
	v.open(v.root)
	require.Equal(t, "7", v.solvedLessons())
	require.Contains(t, v.text("#go-on"), "lesson 7")
}

func damagedProgressDoesNoHarm(t *testing.T, v visit) {
	v.open(v.root)
	for cookie, want := range map[string]string{"%%%": "", "lesson=99&solved=x&solved=2": "2", "lesson=3&settings=<u>x</u>&solved=1": "1"} {
		v.number(fmt.Sprintf(`document.cookie = "gorxe-learn=%s", 0`, cookie))
		v.open("about:blank")
		v.open(v.root)
		require.Equal(t, want, v.solvedLessons(), cookie)
		require.Empty(t, v.text("u"))
	}
}

func courseWorksWithoutStorage(t *testing.T, v visit) {
	v.call("Emulation.setDocumentCookieDisabled", object{"disabled": true}, nil)
	defer v.call("Emulation.setDocumentCookieDisabled", object{"disabled": false}, nil)
	defer v.beforeEachPage(`Object.defineProperty(window, "sessionStorage", {get() { throw new DOMException("", "SecurityError") }})`)()
	v.open(v.root)
	v.harm("drop", 1)
	require.NotEmpty(t, v.text("#solved"))
	v.back()
	require.Empty(t, v.text("#solved, .tick"))
}
