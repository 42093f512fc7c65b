package rping

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/internal/tool/idle"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
)

// A side that waits for the other's turn has no timer running, so a peer that crashes would hang it.
const patience = 30 * time.Second

var errSilence = fmt.Errorf("the peer has sent nothing for %v; check that it is still running", patience)

// A Result is how one connection went.
type Result struct {
	Role      string         `json:"role"`
	Peer      netip.AddrPort `json:"peer"`
	Pings     int            `json:"pings"`
	Validated bool           `json:"validated"`
	Seconds   float64        `json:"seconds"`
	Error     string         `json:"error,omitempty"`
}

func (r Result) String() string {
	text := fmt.Sprintf("%s with %v in %.3f s", spelling.Count(r.Pings, "ping"), r.Peer, r.Seconds)
	if r.Validated {
		text += ", data validated"
	}
	return text
}

// A Report is given each connection's result, and the error if it failed. It returns the error to end with.
type Report func(Result, error) error

// Call connects to a server, and pings it.
func Call(ctx context.Context, pd *rxe.PD, server netip.AddrPort, o Options, report Report) error {
	conn, err := cm.Dial(ctx, pd, server, cm.Config{})
	if err != nil {
		return err
	}
	return report(converse(ctx, pd, conn, client, o))
}

// Answer serves one client, or with persistent any number at once, until ctx ends.
func Answer(ctx context.Context, pd *rxe.PD, listener *cm.Listener, persistent bool, o Options, report Report) error {
	var clients sync.WaitGroup
	defer clients.Wait()
	for {
		conn, err := listener.Accept(ctx)
		switch {
		case errors.Is(err, context.Canceled):
			return nil
		case err != nil:
			return err
		case !persistent:
			_ = listener.Close() // so that a second client is refused, not left waiting
			return report(converse(ctx, pd, conn, server, o))
		}
		clients.Go(func() { _ = report(converse(ctx, pd, conn, server, o)) }) // one client's failure does not end the others
	}
}

type role string

const (
	client role = "client"
	server role = "server"
)

// converse plays one role on a connection, and ends it.
func converse(ctx context.Context, pd *rxe.PD, conn *cm.Conn, as role, o Options) (Result, error) {
	defer conn.Close()
	play := runClient
	if as == server {
		play = runServer
	}
	start := time.Now()
	talking, stop := idle.Context(ctx, bridge.DeviceOf(pd), patience, errSilence)
	defer stop()
	pings, err := play(talking, conn, o)
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		err = context.Cause(talking)
	}
	result := Result{Role: string(as), Peer: conn.RemoteAddr(), Pings: pings, Seconds: time.Since(start).Seconds()}
	interruptedEndless := errors.Is(err, context.Canceled) && (as == server || o.Count == 0)
	if err != nil && !interruptedEndless {
		err = fmt.Errorf("after %s with %v: %w", spelling.Count(pings, "ping"), result.Peer, err)
		result.Error = err.Error()
		return result, err
	}
	result.Validated = o.Validate
	// The pings are done either way; waiting only lets a lost DREQ be sent again.
	leaving, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_ = conn.Disconnect(leaving)
	return result, nil
}
