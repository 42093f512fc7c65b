package rping

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
	"github.com/gorxe/gorxe/rxe/sim"
)

// connected returns both ends of a simulated connection, and the client's host.
func connected(t *testing.T) (client, server *cm.Conn, host *rxetest.Host) {
	_, a, b := rxetest.Simulated(t, sim.Config{}, 64)
	listener := rxetest.Must(cm.Listen(b.PD, 0, cm.Config{}))
	client = rxetest.Must(cm.Dial(t.Context(), a.PD, listener.Addr(), cm.Config{}))
	return client, rxetest.Must(listener.Accept(t.Context())), a
}

func TestClientNoticesAServerThatCopiesNothing(t *testing.T) {
	client, server, _ := connected(t)
	inbox := rxetest.Must(server.RegMR(make([]byte, messageLen), rxe.LocalWrite))
	for range 2 {
		require.NoError(t, server.QP().PostRecv(rxe.RecvWR{SGEs: []rxe.SGE{inbox.SGE(0, messageLen)}}))
		require.NoError(t, server.QP().PostSend(rxe.SendWR{Op: rxe.OpSend, Inline: place{}.encode()}))
	}
	_, err := runClient(t.Context(), client, Options{Size: 64, Count: 1, Validate: true})
	require.EqualError(t, err, "data mismatch in ping 0: byte 0 of 64 is 0x00, not 0x72")
}

func TestServerNamesABadClient(t *testing.T) {
	for want, message := range map[string]func(rxe.Remote) []byte{
		"the peer sent 5 bytes":      func(rxe.Remote) []byte { return []byte("hello") },
		"the client offers 65536":    func(r rxe.Remote) []byte { return place{r, 65536}.encode() },
		"remote access error":        func(r rxe.Remote) []byte { return place{r, 65}.encode() },
		"data mismatch in ping 0: b": func(r rxe.Remote) []byte { return place{r, 64}.encode() },
	} {
		client, server, host := connected(t)
		require.NoError(t, client.QP().PostRecv(rxe.RecvWR{SGEs: host.SGEs(0, messageLen)}))
		require.NoError(t, client.QP().PostSend(rxe.SendWR{Op: rxe.OpSend, Inline: message(host.MR.Remote(0))}))
		_, err := runServer(t.Context(), server, Options{Validate: true})
		require.ErrorContains(t, err, want)
	}
}

func FuzzDecodePlace(f *testing.F) {
	f.Add(place{rxe.Remote{Addr: 1, Key: 2}, 3}.encode())
	f.Fuzz(func(t *testing.T, b []byte) {
		if p, err := decodePlace(b); err == nil {
			require.Equal(t, b, p.encode())
		}
	})
}
