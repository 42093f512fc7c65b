package browser

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/require"
)

// This file loads pages and reads them.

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
	b.Do(fmt.Sprint("document.body.mark = ", mark))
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
	b.Loading(func() { b.Do(fmt.Sprintf("setTimeout(() => history.go(%d))", pages)) })
}

// BeforeEachPage runs a script at the start of each page that is loaded, until stop is called.
func (b *Tab) BeforeEachPage(script string) (stop func()) {
	var added struct{ Identifier string }
	b.Call("Page.addScriptToEvaluateOnNewDocument", object{"source": script}, &added)
	return func() {
		b.Call("Page.removeScriptToEvaluateOnNewDocument", object{"identifier": added.Identifier}, nil)
	}
}

// Do runs a script for its effect.
func (b *Tab) Do(script string) {
	b.T.Helper()
	b.Number(script + "; 0")
}

// Number returns the value of a script.
func (b *Tab) Number(script string) (n float64) {
	b.T.Helper()
	b.Evaluate(script, &n)
	return n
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

// Screenshot saves the window as name.png in $SCREENSHOTS, if that is set.
func (b *Tab) Screenshot(name string) {
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		var shot struct{ Data []byte }
		b.Call("Page.captureScreenshot", nil, &shot)
		require.NoError(b.T, os.WriteFile(filepath.Join(dir, name+".png"), shot.Data, 0o644))
	}
}
