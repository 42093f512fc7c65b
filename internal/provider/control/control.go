// Package control lets `gorxe status` and `gorxe fault` reach the supervisor of a run.
//
// A connection to its Unix socket carries one Request and one Reply, as JSON. The socket has
// mode 0600, so Linux admits only the run's user and root, in whichever namespace they are.
package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/gorxe/gorxe/internal/provider/status"
)

// A Request asks for the status, or with Faults, adds each of those.
type Request struct {
	Faults []string `json:"faults,omitempty"`
}

// A Reply is empty for faults that have acted.
type Reply struct {
	Status  *status.Report `json:"status,omitempty"`
	Refusal string         `json:"refusal,omitempty"`
}

// A Handler carries out requests. Several may run at once.
type Handler struct {
	Status func() *status.Report
	Fault  func(values []string) error
}

// ErrNoRun is wrapped by the error for a process ID that names no run that the caller may ask.
var ErrNoRun = errors.New("cannot find the run")

// SupervisorName leaves out "gorxe", so that `pkill gorxe` reaches only the
// launcher. A signal that reaches both is taken to have reached the program too.
const SupervisorName = "rxe-supervisor"

const (
	longestRequest = 64 << 10
	timeout        = 30 * time.Second
)

func (h Handler) serve(conn net.Conn) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(timeout))
	_ = json.NewEncoder(conn).Encode(h.answer(conn)) // the client may have gone
}

func (h Handler) answer(from io.Reader) Reply {
	decoder := json.NewDecoder(io.LimitReader(from, longestRequest))
	decoder.DisallowUnknownFields()
	var r Request
	if err := decoder.Decode(&r); err != nil {
		return Reply{Refusal: fmt.Sprintf("the run cannot read the request (%v); use the gorxe that started it, and at most %d KiB of faults", err, longestRequest>>10)}
	}
	if len(r.Faults) == 0 {
		return Reply{Status: h.Status()}
	}
	if err := h.Fault(r.Faults); err != nil {
		return Reply{Refusal: err.Error()}
	}
	return Reply{}
}

// Ask sends a request to the run that a process belongs to. With a pid of 0 that is the caller's own.
func Ask(pid int, r Request) (reply Reply, err error) {
	conn, err := dial(pid)
	if err != nil {
		return reply, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(timeout))
	_ = json.NewEncoder(conn).Encode(r) // if the run stops reading, its reply says why
	if err := json.NewDecoder(conn).Decode(&reply); err != nil {
		return reply, fmt.Errorf("the run does not answer (%w); it may be stopped, or ending", err)
	}
	return reply, nil
}
