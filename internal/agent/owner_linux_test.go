package agent

import (
	"bytes"
	"errors"
	"log/slog"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// dialAs opens a session from a socket of another user's.
func dialAs(t *testing.T, uid int, address, token string) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so that the thread ends with its other identity
		_ = unix.Setfsuid(uid)
		session, err := Dial(t.Context(), address, token, time.Minute)
		if err == nil {
			err = session.Close()
		}
		done <- err
	}()
	return <-done
}

func TestOtherUsersNeedAToken(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can be another user")
	}
	const nobody = 65534
	require.ErrorContains(t, dialAs(t, nobody, serve(t, newRecorder(), ""), ""), "serves only its own user, 0, and this connection is user 65534's")
	require.NoError(t, dialAs(t, nobody, serve(t, newRecorder(), "secret"), "secret"))
}

func TestAConnectionHasAnOwnerUntilItsClientCloses(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		listener, err := net.Listen("tcp", address)
		if errors.Is(err, unix.EADDRNOTAVAIL) {
			continue
		}
		require.NoError(t, err)
		defer listener.Close()
		near, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		far, err := listener.Accept()
		require.NoError(t, err)
		defer far.Close()
		require.NoError(t, checkOwnUser(far))
		require.NoError(t, near.Close())
		require.Error(t, checkOwnUser(far))
	}
}

func TestEachConnectionIsLogged(t *testing.T) {
	var log bytes.Buffer
	server := Server{Open: func() (Verbs, error) { return newRecorder(), nil }, Token: "secret", Log: slog.New(slog.NewTextHandler(&log, nil))}
	listener, err := server.Listen("127.0.0.1:0")
	require.NoError(t, err)
	done := make(chan error)
	go func() { done <- server.Serve(t.Context(), listener) }()
	require.NoError(t, dialAs(t, os.Geteuid(), listener.Addr().String(), "secret"))
	require.NoError(t, listener.Close())
	require.ErrorIs(t, <-done, net.ErrClosed)
	require.Contains(t, log.String(), "msg=serving client=127.0.0.1:")
	require.NotContains(t, log.String(), "secret")
}
