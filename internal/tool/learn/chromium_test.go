//go:build browser

package learn_test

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

// A browser is a tab of headless Chromium, driven through the DevTools protocol
// on a pair of pipes.
type browser struct {
	t        *testing.T
	commands *os.File
	pipe     *os.File
	replies  *bufio.Reader
	lastID   int
	session  string
	requests []string // every URL that the page asked for
	errors   []string // exceptions, and whatever the page's policy refused
	agrees   bool     // the answer to a page that asks for confirmation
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
	b.call("Emulation.setFocusEmulationEnabled", object{"enabled": true}, nil)
	return b
}

func (b *browser) call(method string, params object, result any) {
	b.t.Helper()
	require.NoError(b.t, b.try(method, params, result), method)
}

// send gives a command, and does not wait for its reply.
func (b *browser) send(method string, params object) {
	b.t.Helper()
	b.lastID++
	b.write(b.lastID, method, params)
}

func (b *browser) write(id int, method string, params object) {
	b.t.Helper()
	command := object{"id": id, "method": method, "params": params}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	text, err := json.Marshal(command)
	require.NoError(b.t, err)
	_, err = b.commands.Write(append(text, 0))
	require.NoError(b.t, err)
}

// try is call for a command that the browser may refuse, as it does between two pages.
func (b *browser) try(method string, params object, result any) error {
	b.t.Helper()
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

func (b *browser) receive() (id int, result, refusal json.RawMessage) {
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
			Entry   struct{ Level, Source string }
		}
	}
	require.NoError(b.t, json.Unmarshal(text[:len(text)-1], &m))
	switch {
	case m.Method == "Network.requestWillBeSent":
		b.requests = append(b.requests, m.Params.Request.URL)
	case m.Method == "Page.javascriptDialogOpening":
		b.write(0, "Page.handleJavaScriptDialog", object{"accept": b.agrees})
	case m.Method == "Runtime.exceptionThrown", m.Params.Entry.Level == "error" && m.Params.Entry.Source != "network":
		b.errors = append(b.errors, string(text))
	}
	return m.ID, m.Result, m.Error
}

// until waits for a script to be true.
func (b *browser) until(script string) {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		var reply struct{ Result struct{ Value bool } }
		if b.try("Runtime.evaluate", object{"expression": "Boolean(" + script + ")"}, &reply) == nil && reply.Result.Value {
			return
		}
		require.True(b.t, time.Now().Before(deadline), "never true: %s; errors: %v", script, b.errors)
	}
}

// loading does something that brings another page, and waits for it. The static
// site changes only the body, and the back/forward cache brings one that has been marked before.
func (b *browser) loading(action func()) {
	b.t.Helper()
	mark := b.lastID
	b.evaluate(fmt.Sprint("document.body.mark = ", mark), new(int))
	action()
	b.until(fmt.Sprintf(`document.readyState == "complete" && document.body.mark != %d && !document.getElementById("loading")`, mark))
}

func (b *browser) open(url string) {
	b.t.Helper()
	b.loading(func() { b.call("Page.navigate", object{"url": url}, nil) })
}

func (b *browser) back()    { b.travel(-1) }
func (b *browser) reload()  { b.travel(0) }
func (b *browser) forward() { b.travel(1) }

func (b *browser) travel(pages int) {
	b.t.Helper()
	b.loading(func() { b.evaluate(fmt.Sprintf("setTimeout(() => history.go(%d))", pages), new(int)) })
}

// beforeEachPage runs a script at the start of each page that is loaded, until stop is called.
func (b *browser) beforeEachPage(script string) (stop func()) {
	var added struct{ Identifier string }
	b.call("Page.addScriptToEvaluateOnNewDocument", object{"source": script}, &added)
	return func() {
		b.call("Page.removeScriptToEvaluateOnNewDocument", object{"identifier": added.Identifier}, nil)
	}
}

func (b *browser) number(script string) (n float64) {
	b.t.Helper()
	b.evaluate(script, &n)
	return n
}

// choose picks a value from a list and, if its form asks for that, confirms it. The page loads again.
func (b *browser) choose(list, value string) {
	b.t.Helper()
	b.loading(func() {
		b.number(fmt.Sprintf(`{
			const e = document.getElementById(%q);
			e.scrollIntoView({block: "nearest"});
			e.value = %q;
			e.dispatchEvent(new Event("change", {bubbles: true}));
			e.form.querySelector(".confirm")?.click();
			0 }`, list, value))
	})
}

func (b *browser) dark(on bool) {
	scheme := map[bool]string{false: "light", true: "dark"}[on]
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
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

type point struct{ X, Y float64 }

// find brings the first element that matches and shows the words into view, and returns a point on it.
func (b *browser) find(selector, words string) (at point) {
	b.t.Helper()
	b.evaluate(fmt.Sprintf(`{
		const e = [...document.querySelectorAll(%q)].find(e => e.innerText.includes(%q));
		e.scrollIntoView({block: "nearest"});
		const box = e.getClientRects()[0];
		({X: box.x + box.width/2, Y: box.y + box.height/2}) }`, selector, words), &at)
	return at
}

func (b *browser) mouse(at point, events ...string) {
	b.t.Helper()
	for _, kind := range events {
		b.call("Input.dispatchMouseEvent", object{"type": kind, "x": at.X, "y": at.Y, "button": "left", "clickCount": 1}, nil)
	}
}

func (b *browser) click(selector, words string) {
	b.t.Helper()
	b.mouse(b.find(selector, words), "mousePressed", "mouseReleased")
}

func (b *browser) tap(selector, words string) {
	b.t.Helper()
	at := b.find(selector, words)
	// On a busy machine, a wait for this reply would make it a long press.
	b.send("Input.dispatchTouchEvent", object{"type": "touchStart", "touchPoints": []object{{"x": at.X, "y": at.Y}}})
	b.call("Input.dispatchTouchEvent", object{"type": "touchEnd", "touchPoints": []object{}}, nil)
}

// follow clicks a link to another page.
func (b *browser) follow(selector, words string) {
	b.t.Helper()
	b.loading(func() { b.click(selector, words) })
}

// drop lets go of a file over the page.
func (b *browser) drop(path string) {
	b.t.Helper()
	b.loading(func() {
		for _, kind := range []string{"dragEnter", "dragOver", "drop"} {
			b.call("Input.dispatchDragEvent", object{"type": kind, "x": 500, "y": 100, "data": object{"items": []object{}, "files": []string{path}, "dragOperationsMask": 1}}, nil)
		}
	})
}

// download clicks a link, and returns the path of the file that it saves.
func (b *browser) download(words, filename string) string {
	b.t.Helper()
	dir := b.t.TempDir()
	b.call("Page.setDownloadBehavior", object{"behavior": "allow", "downloadPath": dir}, nil)
	b.click("a", words)
	path := filepath.Join(dir, filename)
	require.Eventually(b.t, func() bool {
		info, err := os.Stat(path)
		return err == nil && info.Size() > 0
	}, time.Minute, 10*time.Millisecond)
	return path
}

func (b *browser) press(key string)        { b.pressWith(key, 0) }
func (b *browser) pressShifted(key string) { b.pressWith(key, 8) }

func (b *browser) pressWith(key string, modifiers int) {
	b.t.Helper()
	code := map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, "ArrowUp": 38, "ArrowDown": 40}[key]
	for _, kind := range []string{"keyDown", "keyUp"} {
		event := object{"type": kind, "key": key, "windowsVirtualKeyCode": code, "modifiers": modifiers}
		if key == "Enter" && kind == "keyDown" {
			event["text"] = "\r" // which is what presses a button
		}
		b.call("Input.dispatchKeyEvent", event, nil)
	}
}

// screenshot saves the window as name.png in $SCREENSHOTS, if that is set.
func (b *browser) screenshot(name string) {
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		var shot struct{ Data []byte }
		b.call("Page.captureScreenshot", nil, &shot)
		require.NoError(b.t, os.WriteFile(filepath.Join(dir, name+".png"), shot.Data, 0o644))
	}
}
