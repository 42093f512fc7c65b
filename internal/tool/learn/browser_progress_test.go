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
func (v visit) solvedLessons() string { return v.Text("nav a:has(.tick) span") }

func progressIsKept(t *testing.T, v visit) {
	v.Open(v.root)
	require.Empty(t, v.Text(".progress"), "a new student has nothing to go on from")
	v.harm("drop", 1)
	v.Follow("nav a", "Receiver not ready")
	v.harm("drop", 2)
	v.Back()
	v.Until(`document.querySelectorAll(".tick").length == 2`) // though this page was made before that was solved
	v.Follow("nav a", "Loss and go-back-N")
	v.Choose("mtu", "512")

	for range 2 { // the front page does not become the place where the student stopped
		v.Open("about:blank")
		v.Open(v.root)
		require.Equal(t, "0\n7", v.solvedLessons())
		require.Contains(t, v.Text("nav"), "2 of 16 solved")
		require.Contains(t, v.Text("#go-on"), "Go on with lesson 5: Loss and go-back-N")
	}
	fitsTheWindow(t, v, "welcome-back")
	v.Follow("#go-on a", "Go on")
	require.Contains(t, v.Text(".lost"), "psn 101  512 B")

	v.Agrees = false
	v.Click("nav button", "Start afresh")
	require.Equal(t, "0\n7", v.solvedLessons())
	v.Agrees = true
	v.Follow("nav button", "Start afresh")
	require.Equal(t, "What RDMA is for", v.Text("h1"))
	require.Empty(t, v.Text(".progress, .tick"))
}

func progressOutlivesThePort(t *testing.T, v visit) {
	earlier := httptest.NewServer(server.Handler())
	v.Open(earlier.URL + "/rnr?faults=drop:2")
	earlier.Close()
	v.Requests = nil
	v.Open(v.root)
	require.Equal(t, "7", v.solvedLessons())
	require.Contains(t, v.Text("#go-on"), "lesson 7")
}

func damagedProgressDoesNoHarm(t *testing.T, v visit) {
	v.Open(v.root)
	for cookie, want := range map[string]string{"%%%": "", "lesson=99&solved=x&solved=2": "2", "lesson=3&settings=<u>x</u>&solved=1": "1"} {
		v.Do(fmt.Sprintf(`document.cookie = "gorxe-learn=%s"`, cookie))
		v.Open("about:blank")
		v.Open(v.root)
		require.Equal(t, want, v.solvedLessons(), cookie)
		require.Empty(t, v.Text("u"))
	}
}

func courseWorksWithoutStorage(t *testing.T, v visit) {
	v.Call("Emulation.setDocumentCookieDisabled", object{"disabled": true}, nil)
	defer v.Call("Emulation.setDocumentCookieDisabled", object{"disabled": false}, nil)
	defer v.BeforeEachPage(`Object.defineProperty(window, "sessionStorage", {get() { throw new DOMException("", "SecurityError") }})`)()
	v.Open(v.root)
	v.harm("drop", 1)
	require.NotEmpty(t, v.Text("#solved"))
	v.Back()
	require.Empty(t, v.Text("#solved, .tick"))
}
