package agent

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/qp"
)

// A recorder is a backend that has only the verbs that these tests call.
type recorder struct {
	Verbs
	posted chan []SendWR
	closed chan struct{}
	stall  chan struct{}
}

func newRecorder() *recorder {
	return &recorder{posted: make(chan []SendWR, 1), closed: make(chan struct{}), stall: make(chan struct{})}
}

var recordedDevice = Device{Name: "fake", Addrs: []netip.Addr{netip.MustParseAddr("192.0.2.9")}, Atomics: true}

func (r *recorder) QueryDevice() (Device, error)            { return recordedDevice, nil }
func (r *recorder) PostSend(_ QPHandle, wrs []SendWR) error { r.posted <- wrs; return nil }
func (r *recorder) DestroyQP(QPHandle) error                { return errors.New("busy") }
func (r *recorder) AllocPD() (PD, error)                    { <-r.stall; return 1, nil }
func (r *recorder) Close() error                            { close(r.closed); return nil }
func (r *recorder) AllocMW(PD, MWType) (MW, error) {
	return MW{}, fmt.Errorf("no windows: %w", errors.ErrUnsupported)
}

func serve(t *testing.T, backend Verbs, token string) string {
	server := Server{Open: func() (Verbs, error) { return backend, nil }, Token: token}
	listener, err := server.Listen("127.0.0.1:0")
	require.NoError(t, err)
	done := make(chan error)
	go func() { done <- server.Serve(t.Context(), listener) }()
	t.Cleanup(func() { require.NoError(t, <-done) })
	return listener.Addr().String()
}

func dial(t *testing.T, backend Verbs) *client {
	session, err := Dial(t.Context(), serve(t, backend, ""), "", time.Minute)
	require.NoError(t, err)
	return session.(*client)
}

func TestCallsCarryArgumentsResultsAndErrors(t *testing.T) {
	backend := newRecorder()
	client := dial(t, backend)
	wrs := []SendWR{{ID: 1 << 63, Opcode: qp.AtomicWrite, AtomicWrite: [8]byte{7: 1}}, {SGEs: []qp.SGE{{Addr: 1, Length: 2, LKey: 3}}, Bind: Bind{MW: 4}}}
	require.NoError(t, client.PostSend(1, wrs))
	require.Equal(t, wrs, <-backend.posted)

	_, err := client.AllocMW(1, MWType2)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	err = client.DestroyQP(1)
	require.EqualError(t, err, "busy")
	require.NotErrorIs(t, err, errors.ErrUnsupported)
	_, err = client.PollCQ(1, 1, maxWait+1)
	require.ErrorContains(t, err, "waits at most 1m0s")

	device, err := client.QueryDevice()
	require.NoError(t, err)
	require.Equal(t, recordedDevice, device)
	require.NoError(t, client.Close())
	<-backend.closed
}

func TestDroppedConnectionClosesTheSession(t *testing.T) {
	backend := newRecorder()
	require.NoError(t, dial(t, backend).conn.Close())
	<-backend.closed
}

func TestSilentAgentIsLostForGood(t *testing.T) {
	backend := newRecorder()
	defer close(backend.stall)
	client := dial(t, backend)
	client.timeout = 10 * time.Millisecond
	_, err := client.AllocPD()
	require.ErrorIs(t, err, ErrLost)
	require.ErrorContains(t, err, "during AllocPD")
	_, err = client.QueryDevice()
	require.ErrorIs(t, err, ErrLost)
}

func TestToken(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0", "192.0.2.1:0"} {
		_, err := new(Server).Listen(address)
		require.ErrorIs(t, err, ErrNeedsToken, address)
	}
	address := serve(t, newRecorder(), "two words")
	for _, token := range []string{"", "two", "two words "} {
		_, err := Dial(t.Context(), address, token, time.Minute)
		require.ErrorContains(t, err, "wrong token")
	}
	_, err := Dial(t.Context(), address, strings.Repeat("x", maxToken+1), time.Minute)
	require.ErrorContains(t, err, "at most 256 bytes")
	client, err := Dial(t.Context(), address, "two words", time.Minute)
	require.NoError(t, err)
	require.NoError(t, client.Close())
}

func TestDialSomethingElse(t *testing.T) {
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer mute.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err = Dial(ctx, mute.Addr().String(), "", time.Minute)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, mute.Addr().String())
}

// Each of the client's methods must send its own name and every argument, or a server cannot follow.
func TestClientSpeaksEveryVerb(t *testing.T) {
	for method := range reflect.TypeFor[Verbs]().Methods() {
		near, far := net.Pipe()
		client := newClient(near, near, time.Minute)
		var args []reflect.Value
		for arg := range method.Type.Ins() {
			args = append(args, reflect.Zero(arg))
		}
		go reflect.ValueOf(client).MethodByName(method.Name).Call(args)
		require.NoError(t, far.SetDeadline(time.Now().Add(10*time.Second)))
		name, _, _, err := readCall(gob.NewDecoder(far), reflect.ValueOf(client))
		require.NoError(t, err)
		require.Equal(t, method.Name, name)
		far.Close()
	}
}

func FuzzServeCalls(f *testing.F) {
	var calls bytes.Buffer
	out := gob.NewEncoder(&calls)
	for _, value := range []any{"PostSend", QPHandle(1), []SendWR{{SGEs: []qp.SGE{{}}}}, "QueryDevice", "NoSuchVerb"} {
		require.NoError(f, out.Encode(value))
	}
	f.Add(calls.Bytes())
	f.Fuzz(func(t *testing.T, stream []byte) {
		// A client that has lost its agent is a backend on which every verb fails.
		near, _ := net.Pipe()
		backend := newClient(near, near, time.Minute)
		backend.lost = ErrLost
		_ = serveCalls(backend, bytes.NewReader(stream), io.Discard)
		_, err := near.Write(nil)
		require.ErrorIs(t, err, io.ErrClosedPipe, "the session must be closed")
	})
}

// A starvedListener fails its first Accept, as one does that has run out of descriptors.
type starvedListener struct {
	net.Listener
	failed bool
}

func (l *starvedListener) Accept() (net.Conn, error) {
	if !l.failed {
		l.failed = true
		return nil, errors.New("too many open files")
	}
	return l.Listener.Accept()
}

func TestServerOutlivesAFailedAccept(t *testing.T) {
	server := Server{Open: func() (Verbs, error) { return newRecorder(), nil }}
	listener, err := server.Listen("127.0.0.1:0")
	require.NoError(t, err)
	done := make(chan error, 1)
	go func() { done <- server.Serve(t.Context(), &starvedListener{Listener: listener}) }()
	client, err := Dial(t.Context(), listener.Addr().String(), "", time.Minute)
	require.NoError(t, err)
	require.NoError(t, client.Close())
	require.NoError(t, listener.Close())
	require.ErrorIs(t, <-done, net.ErrClosed)
}
