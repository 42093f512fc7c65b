//go:build browser

package learn

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A browser is a tab of headless Chromium, driven through the DevTools protocol
// on a pair of pipes.
type browser struct {
	t        *testing.T
	commands *os.File
	pipe     *os.File
	replies  *bufio.Reader
	lastID   int
	session  string
	loads    int
	requests []string // every URL that the page asked for
	errors   []string // exceptions, and whatever the page's policy refused
}

type object = map[string]any

func startBrowser(t *testing.T) *browser {
	program, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	require.NoError(t, err, "install chromium, or name it in $CHROMIUM")
	profile, err := os.MkdirTemp("", "gorxe-chromium")
	require.NoError(t, err)
	cmd := exec.Command(program, "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile, "--disable-gpu", "--disable-quic", "--hide-scrollbars",
		"--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it will not start as root otherwise
	}
	theirCommands, commands, err := os.Pipe()
	require.NoError(t, err)
	replies, theirReplies, err := os.Pipe()
	require.NoError(t, err)
	cmd.ExtraFiles = []*os.File{theirCommands, theirReplies}
	require.NoError(t, cmd.Start())
	theirCommands.Close()
	theirReplies.Close()
	t.Cleanup(func() {
		commands.Close() // which tells it to quit
		defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
		replies.Close()
		os.RemoveAll(profile)
	})

	b := &browser{t: t, commands: commands, pipe: replies, replies: bufio.NewReader(replies)}
	var target struct{ TargetID, SessionID string }
	b.call("Target.createTarget", object{"url": "about:blank"}, &target)
	b.call("Target.attachToTarget", object{"targetId": target.TargetID, "flatten": true}, &target)
	b.session = target.SessionID
	for _, domain := range []string{"Page", "Network", "Runtime", "Log"} {
		b.call(domain+".enable", nil, nil)
	}
	b.resize(1400, 860)
	return b
}

func (b *browser) call(method string, params object, result any) {
	b.t.Helper()
	b.lastID++
	command := object{"id": b.lastID, "method": method, "params": params}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	text, err := json.Marshal(command)
	require.NoError(b.t, err)
	_, err = b.commands.Write(append(text, 0))
	require.NoError(b.t, err)
	for {
		if id, reply := b.receive(); id == b.lastID {
			if result != nil {
				require.NoError(b.t, json.Unmarshal(reply, result))
			}
			return
		}
	}
}

func (b *browser) receive() (id int, result json.RawMessage) {
	b.t.Helper()
	require.NoError(b.t, b.pipe.SetReadDeadline(time.Now().Add(time.Minute)))
	text, err := b.replies.ReadBytes(0)
	require.NoError(b.t, err)
	var m struct {
		ID            int
		Method        string
		Result, Error json.RawMessage
		Params        struct {
			Request struct{ URL string }
			Entry   struct{ Level string }
		}
	}
	require.NoError(b.t, json.Unmarshal(text[:len(text)-1], &m))
	require.Empty(b.t, string(m.Error))
	switch {
	case m.Method == "Page.loadEventFired":
		b.loads++
	case m.Method == "Network.requestWillBeSent":
		b.requests = append(b.requests, m.Params.Request.URL)
	case m.Method == "Runtime.exceptionThrown", m.Params.Entry.Level == "error":
		b.errors = append(b.errors, string(text))
	}
	return m.ID, m.Result
}

// loading does something that loads a page, and waits for it.
func (b *browser) loading(action func()) {
	b.t.Helper()
	before := b.loads
	for action(); b.loads == before; {
		b.receive()
	}
}

func (b *browser) open(url string) {
	b.loading(func() { b.call("Page.navigate", object{"url": url}, nil) })
}

func (b *browser) resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

func (b *browser) evaluate(script string, value any) {
	b.t.Helper()
	var reply struct {
		Result           struct{ Value json.RawMessage }
		ExceptionDetails json.RawMessage
	}
	b.call("Runtime.evaluate", object{"expression": script, "returnByValue": true}, &reply)
	require.Empty(b.t, string(reply.ExceptionDetails), script)
	require.NoError(b.t, json.Unmarshal(reply.Result.Value, value))
}

// text returns what the elements that match a selector show, a line for each.
func (b *browser) text(selector string) (text string) {
	b.t.Helper()
	b.evaluate(fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.innerText).join("\n")`, selector), &text)
	return text
}

// click presses the mouse on the first element that matches and shows the words.
func (b *browser) click(selector, words string) {
	b.t.Helper()
	var at struct{ X, Y float64 }
	b.evaluate(fmt.Sprintf(`{
		const e = [...document.querySelectorAll(%q)].find(e => e.innerText.includes(%q));
		e.scrollIntoView({block: "nearest"});
		const box = e.getBoundingClientRect();
		({X: box.x + box.width/2, Y: box.y + box.height/2}) }`, selector, words), &at)
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent", object{"type": kind, "x": at.X, "y": at.Y, "button": "left", "clickCount": 1}, nil)
	}
}

func (b *browser) press(key string) {
	b.t.Helper()
	code := map[string]int{"Tab": 9, "Enter": 13, "ArrowUp": 38, "ArrowDown": 40}[key]
	for _, kind := range []string{"keyDown", "keyUp"} {
		b.call("Input.dispatchKeyEvent", object{"type": kind, "key": key, "windowsVirtualKeyCode": code}, nil)
	}
}

// screenshot saves the window as name.png in $SCREENSHOTS, if that is set.
func (b *browser) screenshot(name string) {
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		var shot struct{ Data []byte }
		b.call("Page.captureScreenshot", nil, &shot)
		require.NoError(b.t, os.WriteFile(dir+"/"+name+".png", shot.Data, 0o644))
	}
}
