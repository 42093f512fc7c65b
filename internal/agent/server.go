package agent

import (
	"bufio"
	"context"
	"crypto/subtle"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"reflect"
	"strings"
	"sync"
	"time"
)

// ErrNeedsToken means that a server without a token was asked to listen beyond loopback.
var ErrNeedsToken = errors.New("an agent that listens beyond loopback needs a token")

const acceptPause = 200 * time.Millisecond

// A Server gives each connection a session of its own, and closes the session,
// which frees its objects, when the connection ends.
type Server struct {
	Open  func() (Verbs, error) // starts a session
	Token string                // what a client must present; with none, it must be a process of the server's own user
	Log   *slog.Logger          // gets a line for each connection, and why one failed; may be nil
}

// Listen opens the server's port. Only on loopback can it tell whose a connection
// is, so any other address needs a token.
func (s *Server) Listen(address string) (net.Listener, error) {
	if err := checkToken(s.Token); err != nil {
		return nil, err
	}
	addr, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, err
	}
	if s.Token == "" && !addr.IP.IsLoopback() {
		return nil, ErrNeedsToken
	}
	return net.Listen("tcp", addr.String())
}

// Serve answers connections until ctx ends. It returns once the listener and every session are closed.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	var sessions sync.WaitGroup
	defer sessions.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default: // running out of descriptors, say, must not end the sessions that hold them
			if s.Log != nil {
				s.Log.Warn("cannot accept a connection; trying again", "reason", err)
			}
			time.Sleep(acceptPause)
			continue
		}
		sessions.Go(func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			if err := s.serveConn(conn); err != nil && ctx.Err() == nil && s.Log != nil {
				s.Log.Warn("connection ended", "client", conn.RemoteAddr(), "reason", err)
			}
		})
	}
}

func (s *Server) serveConn(conn net.Conn) error {
	r := bufio.NewReader(conn)
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	session, err := s.admit(conn, r)
	if err != nil {
		fmt.Fprintln(conn, err)
		return err
	}
	if s.Log != nil {
		s.Log.Info("serving", "client", conn.RemoteAddr())
	}
	fmt.Fprintln(conn, welcome)
	_ = conn.SetDeadline(time.Time{})
	return serveCalls(session, r, conn)
}

func (s *Server) admit(conn net.Conn, r *bufio.Reader) (Verbs, error) {
	line, err := readLine(r)
	protocol, token, _ := strings.Cut(line, " ")
	if err != nil || protocol != greeting {
		return nil, fmt.Errorf("this agent speaks %s; use a gorxe of the same version", greeting)
	}
	if s.Token == "" {
		if err := checkOwnUser(conn); err != nil {
			return nil, fmt.Errorf("with no token this agent serves only its own user, %d, and %w; set %s at both ends", os.Geteuid(), err, TokenVariable)
		}
	} else if subtle.ConstantTimeCompare([]byte(token), []byte(s.Token)) != 1 {
		return nil, errors.New("wrong token; give the one that the agent was started with")
	}
	return s.Open()
}

func checkOwnUser(conn net.Conn) error {
	uid, err := ownerOf(conn.RemoteAddr().(*net.TCPAddr).AddrPort(), conn.LocalAddr().(*net.TCPAddr).AddrPort())
	if err != nil {
		return fmt.Errorf("it cannot tell whose this connection is (%w)", err)
	}
	if uid != os.Geteuid() {
		return fmt.Errorf("this connection is user %d's", uid)
	}
	return nil
}

// serveCalls performs calls until one is Close or the stream ends. It always closes the session.
func serveCalls(session Verbs, r io.Reader, w io.Writer) error {
	buffered := bufio.NewWriter(w)
	in, out := gob.NewDecoder(r), gob.NewEncoder(buffered)
	methods := reflect.ValueOf(&session).Elem() // those of Verbs, and no others that the backend has
	for {
		name, method, args, err := readCall(in, methods)
		if err != nil {
			if errors.Is(err, io.EOF) {
				err = nil
			}
			return errors.Join(err, session.Close())
		}
		results, err := perform(method, args)
		err = out.Encode(outcomeOf(err))
		for _, result := range results {
			err = errors.Join(err, out.EncodeValue(result))
		}
		err = errors.Join(err, buffered.Flush())
		if name == "Close" {
			return err
		}
		if err != nil {
			return errors.Join(err, session.Close())
		}
	}
}

func readCall(in *gob.Decoder, methods reflect.Value) (name string, method reflect.Value, args []reflect.Value, err error) {
	if err := in.Decode(&name); err != nil {
		return "", method, nil, err
	}
	method = methods.MethodByName(name)
	if !method.IsValid() {
		return "", method, nil, fmt.Errorf("unknown verb %.40q", name)
	}
	for i := range method.Type().NumIn() {
		arg := reflect.New(method.Type().In(i))
		if err := in.DecodeValue(arg); err != nil {
			return "", method, nil, fmt.Errorf("argument %d of %s: %w", i+1, name, err)
		}
		args = append(args, arg.Elem())
	}
	return name, method, args, nil
}

// perform calls a method and splits what it returns into its results and its error.
func perform(method reflect.Value, args []reflect.Value) ([]reflect.Value, error) {
	for _, arg := range args {
		// A waiting call does not notice that its client has gone, so waits are bounded.
		if wait, ok := arg.Interface().(time.Duration); ok && wait > maxWait {
			return nil, fmt.Errorf("a call waits at most %v, not %v", maxWait, wait)
		}
	}
	results := method.Call(args)
	last := len(results) - 1
	if err, failed := results[last].Interface().(error); failed {
		return nil, err
	}
	return results[:last], nil
}
