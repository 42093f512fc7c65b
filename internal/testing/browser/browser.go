// Package browser drives headless Chromium, for the tests of gorxe's pages.
package browser

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A Tab is a tab of headless Chromium, driven through the DevTools protocol
// on a pair of pipes.
type Tab struct {
	T        *testing.T
	commands *os.File
	pipe     *os.File
	replies  *bufio.Reader
	lastID   int
	session  string
	Requests []string // every URL that the page asked for
	Errors   []string // exceptions, and whatever the page's policy refused
	Agrees   bool     // the answer to a page that asks for confirmation
}

type object = map[string]any

// Start opens a blank tab, which is closed at the end of the test.
func Start(t *testing.T) *Tab {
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

	b := &Tab{T: t, commands: commands, pipe: replies, replies: bufio.NewReader(replies)}
	var target struct{ TargetID, SessionID string }
	b.Call("Target.createTarget", object{"url": "about:blank"}, &target)
	b.Call("Target.attachToTarget", object{"targetId": target.TargetID, "flatten": true}, &target)
	b.session = target.SessionID
	for _, domain := range []string{"Page", "Network", "Runtime", "Log"} {
		b.Call(domain+".enable", nil, nil)
	}
	b.Call("Emulation.setFocusEmulationEnabled", object{"enabled": true}, nil)
	return b
}

// Call gives a command of the DevTools protocol, and decodes its reply into result, which may be nil.
func (b *Tab) Call(method string, params object, result any) {
	b.T.Helper()
	require.NoError(b.T, b.try(method, params, result), method)
}

// send gives a command, and does not wait for its reply.
func (b *Tab) send(method string, params object) {
	b.T.Helper()
	b.lastID++
	b.write(b.lastID, method, params)
}

func (b *Tab) write(id int, method string, params object) {
	b.T.Helper()
	command := object{"id": id, "method": method, "params": params}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	text, err := json.Marshal(command)
	require.NoError(b.T, err)
	_, err = b.commands.Write(append(text, 0))
	require.NoError(b.T, err)
}

// try is Call for a command that the browser may refuse, as it does between two pages.
func (b *Tab) try(method string, params object, result any) error {
	b.T.Helper()
	b.send(method, params)
	for {
		switch id, reply, refusal := b.receive(); {
		case id != b.lastID:
		case refusal != nil:
			return errors.New(string(refusal))
		case result == nil:
			return nil
		default:
			return json.Unmarshal(reply, result)
		}
	}
}

func (b *Tab) receive() (id int, result, refusal json.RawMessage) {
	b.T.Helper()
	require.NoError(b.T, b.pipe.SetReadDeadline(time.Now().Add(time.Minute)))
	text, err := b.replies.ReadBytes(0)
	require.NoError(b.T, err)
	var m struct {
		ID            int
		Method        string
		Result, Error json.RawMessage
		Params        struct {
			Request struct{ URL string }
			Entry   struct{ Level, Source string }
		}
	}
	require.NoError(b.T, json.Unmarshal(text[:len(text)-1], &m))
	switch {
	case m.Method == "Network.requestWillBeSent":
		b.Requests = append(b.Requests, m.Params.Request.URL)
	case m.Method == "Page.javascriptDialogOpening":
		b.write(0, "Page.handleJavaScriptDialog", object{"accept": b.Agrees})
	case m.Method == "Runtime.exceptionThrown", m.Params.Entry.Level == "error" && m.Params.Entry.Source != "network":
		b.Errors = append(b.Errors, string(text))
	}
	return m.ID, m.Result, m.Error
}

// Until waits for a script to be true.
func (b *Tab) Until(script string) {
	b.T.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		var reply struct{ Result struct{ Value bool } }
		if b.try("Runtime.evaluate", object{"expression": "Boolean(" + script + ")"}, &reply) == nil && reply.Result.Value {
			return
		}
		require.True(b.T, time.Now().Before(deadline), "never true: %s; errors: %v", script, b.Errors)
	}
}

// Loading does something that brings another page, and waits for it. The static
// site changes only the body, and the back/forward cache brings one that has been marked before.
func (b *Tab) Loading(action func()) {
	b.T.Helper()
	mark := b.lastID
	b.Evaluate(fmt.Sprint("document.body.mark = ", mark), new(int))
	action()
	b.Until(fmt.Sprintf(`document.readyState == "complete" && document.body.mark != %d && !document.getElementById("loading")`, mark))
}

// Open loads a page.
func (b *Tab) Open(url string) {
	b.T.Helper()
	b.Loading(func() { b.Call("Page.navigate", object{"url": url}, nil) })
}

// Back goes to the page before.
func (b *Tab) Back() { b.travel(-1) }

// Reload loads the page again.
func (b *Tab) Reload() { b.travel(0) }

// Forward undoes Back.
func (b *Tab) Forward() { b.travel(1) }

func (b *Tab) travel(pages int) {
	b.T.Helper()
	b.Loading(func() { b.Evaluate(fmt.Sprintf("setTimeout(() => history.go(%d))", pages), new(int)) })
}

// BeforeEachPage runs a script at the start of each page that is loaded, until stop is called.
func (b *Tab) BeforeEachPage(script string) (stop func()) {
	var added struct{ Identifier string }
	b.Call("Page.addScriptToEvaluateOnNewDocument", object{"source": script}, &added)
	return func() {
		b.Call("Page.removeScriptToEvaluateOnNewDocument", object{"identifier": added.Identifier}, nil)
	}
}

// Number returns the value of a script.
func (b *Tab) Number(script string) (n float64) {
	b.T.Helper()
	b.Evaluate(script, &n)
	return n
}

// Choose picks a value from a list and, if its form asks for that, confirms it. The page loads again.
func (b *Tab) Choose(list, value string) {
	b.T.Helper()
	b.Loading(func() {
		b.Number(fmt.Sprintf(`{
			const e = document.getElementById(%q);
			e.scrollIntoView({block: "nearest"});
			e.value = %q;
			e.dispatchEvent(new Event("change", {bubbles: true}));
			e.form.querySelector(".confirm")?.click();
			0 }`, list, value))
	})
}

// Dark chooses the colour scheme.
func (b *Tab) Dark(on bool) {
	scheme := map[bool]string{false: "light", true: "dark"}[on]
	b.Call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
}

// Resize sets the size of the window.
func (b *Tab) Resize(width, height int) {
	b.Call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

// Evaluate runs a script, and decodes its value.
func (b *Tab) Evaluate(script string, value any) {
	b.T.Helper()
	var reply struct {
		Result           struct{ Value json.RawMessage }
		ExceptionDetails json.RawMessage
	}
	b.Call("Runtime.evaluate", object{"expression": script, "returnByValue": true}, &reply)
	require.Empty(b.T, string(reply.ExceptionDetails), script)
	require.NoError(b.T, json.Unmarshal(reply.Result.Value, value))
}

// Text returns what the elements that match a selector show, a line for each.
func (b *Tab) Text(selector string) (text string) {
	b.T.Helper()
	b.Evaluate(fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.innerText).join("\n")`, selector), &text)
	return text
}

// A Point is a place in the window.
type Point struct{ X, Y float64 }

// Find brings the first element that matches and shows the words into view, and returns a point on it.
func (b *Tab) Find(selector, words string) (at Point) {
	b.T.Helper()
	b.Evaluate(fmt.Sprintf(`{
		const e = [...document.querySelectorAll(%q)].find(e => e.innerText.includes(%q));
		e.scrollIntoView({block: "nearest"});
		const box = e.getClientRects()[0];
		({X: box.x + box.width/2, Y: box.y + box.height/2}) }`, selector, words), &at)
	return at
}

// Mouse sends events of the left button.
func (b *Tab) Mouse(at Point, events ...string) {
	b.T.Helper()
	for _, kind := range events {
		b.Call("Input.dispatchMouseEvent", object{"type": kind, "x": at.X, "y": at.Y, "button": "left", "clickCount": 1}, nil)
	}
}

// Click clicks the element that Find finds.
func (b *Tab) Click(selector, words string) {
	b.T.Helper()
	b.Mouse(b.Find(selector, words), "mousePressed", "mouseReleased")
}

// Tap touches the element that Find finds.
func (b *Tab) Tap(selector, words string) {
	b.T.Helper()
	at := b.Find(selector, words)
	// On a busy machine, a wait for this reply would make it a long press.
	b.send("Input.dispatchTouchEvent", object{"type": "touchStart", "touchPoints": []object{{"x": at.X, "y": at.Y}}})
	b.Call("Input.dispatchTouchEvent", object{"type": "touchEnd", "touchPoints": []object{}}, nil)
}

// Follow clicks a link to another page.
func (b *Tab) Follow(selector, words string) {
	b.T.Helper()
	b.Loading(func() { b.Click(selector, words) })
}

// Drop lets go of a file over the page.
func (b *Tab) Drop(path string) {
	b.T.Helper()
	b.Loading(func() {
		for _, kind := range []string{"dragEnter", "dragOver", "drop"} {
			b.Call("Input.dispatchDragEvent", object{"type": kind, "x": 500, "y": 100, "data": object{"items": []object{}, "files": []string{path}, "dragOperationsMask": 1}}, nil)
		}
	})
}

// Download clicks a link, and returns the path of the file that it saves.
func (b *Tab) Download(words, filename string) string {
	b.T.Helper()
	dir := b.T.TempDir()
	b.Call("Page.setDownloadBehavior", object{"behavior": "allow", "downloadPath": dir}, nil)
	b.Click("a", words)
	path := filepath.Join(dir, filename)
	require.Eventually(b.T, func() bool {
		info, err := os.Stat(path)
		return err == nil && info.Size() > 0
	}, time.Minute, 10*time.Millisecond)
	return path
}

// Press presses a key, and lets it go.
func (b *Tab) Press(key string) { b.pressWith(key, 0) }

// PressShifted is Press with Shift held down.
func (b *Tab) PressShifted(key string) { b.pressWith(key, 8) }

func (b *Tab) pressWith(key string, modifiers int) {
	b.T.Helper()
	code := map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, "ArrowUp": 38, "ArrowDown": 40}[key]
	for _, kind := range []string{"keyDown", "keyUp"} {
		event := object{"type": kind, "key": key, "windowsVirtualKeyCode": code, "modifiers": modifiers}
		if key == "Enter" && kind == "keyDown" {
			event["text"] = "\r" // which is what presses a button
		}
		b.Call("Input.dispatchKeyEvent", event, nil)
	}
}

// Screenshot saves the window as name.png in $SCREENSHOTS, if that is set.
func (b *Tab) Screenshot(name string) {
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		var shot struct{ Data []byte }
		b.Call("Page.captureScreenshot", nil, &shot)
		require.NoError(b.T, os.WriteFile(filepath.Join(dir, name+".png"), shot.Data, 0o644))
	}
}
