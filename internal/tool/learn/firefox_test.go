//go:build browser

package learn_test

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// solveInFirefox opens a lesson, solves it with the mouse and a key, and comes back to the course.
func solveInFirefox(t *testing.T, root string) {
	f := startFirefox(t)
	f.call("WebDriver:Navigate", object{"url": root})
	f.click(`//nav//a[contains(., "SEND, WRITE and READ")]`)
	f.click(`//button[contains(., "#6 READ_RESPONSE")]`)
	f.call("WebDriver:PerformActions", object{"actions": []object{{
		"type": "key", "id": "keyboard", "actions": []object{{"type": "keyDown", "value": "d"}, {"type": "keyUp", "value": "d"}},
	}}})
	f.find(`//*[@id="challenge"]/h2[. = "Challenge: solved"]`)
	f.find(`//nav//a[@aria-current]/*[@aria-label="solved"]`)
	require.JSONEq(t, `{"value": true}`, f.call("WebDriver:ExecuteScript", object{"script": "return " + inView("#solved")}))

	f.call("WebDriver:Navigate", object{"url": root})
	f.click(`//a[contains(., "Go on with lesson 3")]`)
	f.find(`//*[@id="solved"]`)
}

// A firefox is headless Firefox, driven through its Marionette protocol on loopback.
type firefox struct {
	t       *testing.T
	conn    net.Conn
	replies *bufio.Reader
}

// With port 0, Firefox takes a free port and writes its number in the profile. With no DNS, it reaches only loopback.
const firefoxPreferences = `
user_pref("marionette.port", 0);
user_pref("network.dns.disabled", true);
user_pref("network.connectivity-service.enabled", false);
user_pref("network.captive-portal-service.enabled", false);
`

func startFirefox(t *testing.T) *firefox {
	program, err := exec.LookPath(cmp.Or(os.Getenv("FIREFOX"), "firefox-esr"))
	require.NoError(t, err, "install firefox-esr, or name Firefox in $FIREFOX")
	profile, err := os.MkdirTemp("", "gorxe-firefox")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(profile) })
	require.NoError(t, os.WriteFile(filepath.Join(profile, "user.js"), []byte(firefoxPreferences), 0o600))
	cmd := exec.Command(program, "--headless", "--marionette", "--no-remote", "--profile", profile)
	cmd.Env = append(os.Environ(), "HOME="+profile, "MOZ_HEADLESS_WIDTH=1400", "MOZ_HEADLESS_HEIGHT=860")
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
	})

	var port []byte
	require.Eventually(t, func() bool {
		port, _ = os.ReadFile(filepath.Join(profile, "MarionetteActivePort"))
		return len(port) > 0
	}, 3*time.Minute, 20*time.Millisecond, "Firefox did not start")
	conn, err := net.Dial("tcp", "127.0.0.1:"+string(port))
	require.NoError(t, err)
	f := &firefox{t, conn, bufio.NewReader(conn)}
	t.Cleanup(func() {
		defer conn.Close()
		f.call("Marionette:Quit", object{"flags": []string{"eForceQuit"}})
	})
	f.receive() // its greeting
	// With an implicit timeout, a search for an element waits until it is there.
	f.call("WebDriver:NewSession", object{"timeouts": object{"implicit": time.Minute.Milliseconds()}})
	return f
}

// receive reads a message, which is a length, a colon and JSON.
func (f *firefox) receive() []byte {
	f.t.Helper()
	require.NoError(f.t, f.conn.SetReadDeadline(time.Now().Add(3*time.Minute)))
	var length int
	_, err := fmt.Fscanf(f.replies, "%d:", &length)
	require.NoError(f.t, err)
	message := make([]byte, length)
	_, err = io.ReadFull(f.replies, message)
	require.NoError(f.t, err)
	return message
}

// call gives a command, and returns its result as JSON.
func (f *firefox) call(command string, params object) string {
	f.t.Helper()
	const request, id = 0, 1
	message, err := json.Marshal([]any{request, id, command, params})
	require.NoError(f.t, err)
	_, err = fmt.Fprintf(f.conn, "%d:%s", len(message), message)
	require.NoError(f.t, err)
	var reply [4]json.RawMessage // kind, id, error, result
	require.NoError(f.t, json.Unmarshal(f.receive(), &reply))
	require.Equal(f.t, "null", string(reply[2]), "%s %v", command, params)
	return string(reply[3])
}

// find waits for an element in a page that has loaded its engine, and returns its ID.
func (f *firefox) find(xpath string) string {
	f.t.Helper()
	var found struct {
		Value struct {
			ID string `json:"element-6066-11e4-a52e-4f735466cecf"` // as WebDriver names it
		}
	}
	reply := f.call("WebDriver:FindElement", object{"using": "xpath", "value": `//body[not(.//*[@id="loading"])]` + xpath})
	require.NoError(f.t, json.Unmarshal([]byte(reply), &found))
	return found.Value.ID
}

func (f *firefox) click(xpath string) {
	f.t.Helper()
	f.call("WebDriver:ElementClick", object{"id": f.find(xpath)})
}
