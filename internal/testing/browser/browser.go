// Package browser drives headless Chromium, for the tests of gorxe's pages.
package browser

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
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
