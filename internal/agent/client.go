package agent

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

// ErrLost means that the agent stopped answering. Every later call fails with it at once.
var ErrLost = errors.New("lost the agent")

// A client is a session on a remote agent. Calls from several goroutines take turns.
type client struct {
	timeout  time.Duration
	mu       sync.Mutex
	conn     net.Conn
	buffered *bufio.Writer
	out      *gob.Encoder
	in       *gob.Decoder
	lost     error
}

// Dial starts a session on the agent at address, which is HOST:PORT. An answer may take
// as long as timeout, beyond any wait that the call asks for.
func Dial(ctx context.Context, address, token string, timeout time.Duration) (Verbs, error) {
	if err := checkToken(token); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot reach an agent at %s (is gorxe-agent running there, with --listen on that address?): %w", address, err)
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	r := bufio.NewReader(conn)
	fmt.Fprintln(conn, greeting, token)
	answer, err := readLine(r)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("%s does not answer as gorxe-agent does: %w", address, err)
	}
	if answer != welcome {
		conn.Close()
		return nil, fmt.Errorf("the agent at %s refused: %.300q", address, answer)
	}
	return newClient(conn, r, timeout), nil
}

func newClient(conn net.Conn, r io.Reader, timeout time.Duration) *client {
	buffered := bufio.NewWriter(conn)
	return &client{timeout: timeout, conn: conn, buffered: buffered, out: gob.NewEncoder(buffered), in: gob.NewDecoder(r)}
}

// Close ends the session, and returns once the agent has freed its objects.
func (c *client) Close() error {
	defer c.conn.Close()
	return c.call("Close", nil)
}

func query[T any](c *client, verb string, args ...any) (result T, err error) {
	err = c.call(verb, &result, args...)
	return result, err
}

// call performs one verb and stores its result, if it has one.
func (c *client) call(verb string, result any, args ...any) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lost != nil {
		return c.lost
	}
	var ended outcome
	if err := c.exchange(verb, args, &ended, result); err != nil {
		c.lost = fmt.Errorf("%w at %s during %s: %w", ErrLost, c.conn.RemoteAddr(), verb, err)
		c.conn.Close()
		return c.lost
	}
	if ended.Message != "" {
		return ended
	}
	return nil
}

func (c *client) exchange(verb string, args []any, ended *outcome, result any) error {
	patience := c.timeout
	for _, arg := range args {
		if wait, ok := arg.(time.Duration); ok {
			patience += min(max(wait, 0), maxWait)
		}
	}
	if err := c.conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	for _, value := range append([]any{verb}, args...) {
		if err := c.out.Encode(value); err != nil {
			return err
		}
	}
	if err := c.buffered.Flush(); err != nil {
		return err
	}
	if err := c.in.Decode(ended); err != nil || ended.Message != "" || result == nil {
		return err
	}
	return c.in.Decode(result)
}
