package rxetest

import (
	"context"
	"io"
	"strings"
	"sync"
	"testing"
)

// A Server is a program that runs in the background of a test.
type Server struct {
	cancel    context.CancelFunc
	listening chan struct{}
	done      chan struct{}
	err       error

	mu     sync.Mutex
	output strings.Builder
}

// Serve starts run, and returns once it has printed "listening on". It ends with the test at the latest.
func Serve(t testing.TB, run func(ctx context.Context, out io.Writer) error) *Server {
	t.Helper()
	ctx, cancel := context.WithCancel(Context(t))
	s := &Server{cancel: cancel, listening: make(chan struct{}, 1), done: make(chan struct{})}
	go func() {
		defer close(s.done)
		s.err = run(ctx, s)
	}()
	t.Cleanup(func() { _, _ = s.Stop() })
	select {
	case <-s.listening:
	case <-s.done:
		t.Fatalf("the server did not start: %v\n%s", s.err, &s.output)
	}
	return s
}

// Write takes the program's output.
func (s *Server) Write(b []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if strings.Contains(string(b), "listening on") && !strings.Contains(s.output.String(), "listening on") {
		s.listening <- struct{}{}
	}
	return s.output.Write(b)
}

// Wait waits for the program to end, and returns its output and its error.
func (s *Server) Wait() (string, error) {
	<-s.done
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.output.String(), s.err
}

// Stop cancels the program's context, and waits.
func (s *Server) Stop() (string, error) {
	s.cancel()
	return s.Wait()
}
