package browser

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/require"
)

// This file plays the user: the mouse, a finger and the keyboard.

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

// Choose picks a value from a list and, if its form asks for that, confirms it. The page loads again.
func (b *Tab) Choose(list, value string) {
	b.T.Helper()
	b.Loading(func() {
		b.Do(fmt.Sprintf(`{
			const e = document.getElementById(%q);
			e.scrollIntoView({block: "nearest"});
			e.value = %q;
			e.dispatchEvent(new Event("change", {bubbles: true}));
			e.form.querySelector(".confirm")?.click() }`, list, value))
	})
}
