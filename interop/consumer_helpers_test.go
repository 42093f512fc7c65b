//go:build interop

package interop

import (
	"encoding/binary"
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
)

// unpacked returns the path on this side of a file from the packages of lab/unpacked.txt.
func unpacked(file string) string { return filepath.Join(lab.ShareDir(), "unpacked", file) }

// withUnpacked begins a guest's command that runs programs from those packages.
const withUnpacked = "u=/share/unpacked; export PATH=$PATH:$u/usr/sbin:$u/sbin LD_LIBRARY_PATH=$u/usr/lib/x86_64-linux-gnu:$u/lib/x86_64-linux-gnu; set -e"

// loadConsumer loads one of the kernel's users of RDMA in the guest, and modules that
// it needs. It goes when the test ends, for what it holds on rxe0 would show in other tests.
func loadConsumer(t *testing.T, consumer string, needs ...string) {
	t.Helper()
	for _, module := range append(needs, consumer) {
		lab.Guest(t, "modprobe -d /kernel %s", module)
	}
	t.Cleanup(func() { lab.Guest(t, "until rmmod %s; do sleep 0.1; done", consumer) })
}

// A consumerConn is a connection to one of the kernel's servers, on which a test sends and receives whole messages.
type consumerConn struct {
	*cm.Conn
	t     *testing.T
	pd    *rxe.PD
	inbox *rxe.MR
}

// A consumerConn receives at most so many messages, of at most this size.
const consumerReceives, consumerMessageSize = 16, 8192

func dialConsumer(t *testing.T, port int, privateData []byte) (*consumerConn, error) {
	c := &consumerConn{t: t, pd: cmOpen(t, lab.HostIPv4).PD}
	c.inbox = rxetest.Must(c.pd.RegMR(make([]byte, consumerReceives*consumerMessageSize), rxe.LocalWrite))
	postReceives := func(conn *cm.Conn) ([]byte, error) {
		var receives []rxe.RecvWR
		for i := range consumerReceives {
			receives = append(receives, rxe.RecvWR{ID: uint64(i), SGEs: []rxe.SGE{c.inbox.SGE(i*consumerMessageSize, consumerMessageSize)}})
		}
		return privateData, conn.QP().PostRecv(receives...)
	}
	var err error
	c.Conn, err = cm.Dial(rxetest.Context(t), c.pd, netip.AddrPortFrom(lab.GuestIPv4, uint16(port)), cm.Config{Prepare: postReceives})
	return c, err
}

func (c *consumerConn) send(message []byte) {
	c.t.Helper()
	require.NoError(c.t, c.QP().PostSend(rxe.SendWR{Op: rxe.OpSend, Flags: rxe.Solicited, Inline: message})) // RDS wakes for no other
}

func (c *consumerConn) receive() ([]byte, rxe.Completion) {
	c.t.Helper()
	done, err := c.CQ().Wait(rxetest.Context(c.t))
	require.NoError(c.t, err)
	return c.inbox.Bytes()[done.ID*consumerMessageSize:][:done.Length], done
}

func (c *consumerConn) disconnect() {
	c.t.Helper()
	require.NoError(c.t, c.Disconnect(rxetest.Context(c.t)))
}

func marshal[T any](order binary.ByteOrder, message T) []byte {
	return rxetest.Must(binary.Append(nil, order, message))
}

func unmarshal[T any](t *testing.T, order binary.ByteOrder, data []byte) (message T) {
	t.Helper()
	_, err := binary.Decode(data, order, &message)
	require.NoError(t, err, "% x", data)
	return message
}
