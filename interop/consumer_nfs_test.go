//go:build interop

package interop

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
)

// nfsServer starts the guest's NFS server for version 4, which needs no daemon, until the test ends.
func nfsServer(t *testing.T) (port int) {
	loadConsumer(t, "rpcrdma", "nfsd")
	port = lab.Port()
	lab.Guest(t, `set -e; mountpoint -q /proc/fs/nfsd || mount -t nfsd none /proc/fs/nfsd; cd /proc/fs/nfsd
		echo -3 +4 >versions
		echo rdma %d >portlist
		echo 1 >threads
		echo nfsd %v $((EPOCHSECONDS + 3600)) lab >/proc/net/rpc/auth.unix.ip/channel`, port, lab.HostIPv4)
	t.Cleanup(func() { lab.Guest(t, "echo 0 >/proc/fs/nfsd/threads") })
	return port
}

func xdr(words ...uint32) []byte { return marshal(binary.BigEndian, words) }

// The server READs the call from a fast region, WRITEs the reply into it, and invalidates its key.
func TestConsumerNFSRepliesByWrite(t *testing.T) {
	const (
		xid, version, credits, noMessage = 0x1234, 1, 1, 1 // RPC over RDMA
		more, end                        = 1, 0            // in its lists of chunks
		call, reply, rpcVersion          = 0, 1, 2
		nfs, nfsVersion, compound        = 100003, 4, 1
		base, replyRoom                  = 0x10000, 4096
	)
	// The format's number and version, that keys may be invalidated, and messages of 1 KiB each way.
	offer := []byte{0xf6, 0xab, 0x0e, 0x18, 1, 1, 0, 0}
	conn, err := dialConsumer(t, nfsServer(t), offer)
	require.NoError(t, err)
	require.Equal(t, offer[:5], conn.PeerData()[:5])

	// A COMPOUND with no credentials and no operations, whose tag comes back.
	tag := slices.Concat(xdr(128), rxetest.Fill(make([]byte, 128), 1))
	request := slices.Concat(xdr(xid, call, rpcVersion, nfs, nfsVersion, compound, 0, 0, 0, 0), tag, xdr(0, 0))
	want := slices.Concat(xdr(xid, reply, 0, 0, 0, 0, 0), tag, xdr(0))
	got := make([]byte, replyRoom)
	binding := rxetest.Must(conn.pd.AllocFastMR()).Binding(base, rxe.LocalWrite|rxe.RemoteRead|rxe.RemoteWrite, got, request)
	require.NoError(t, conn.QP().PostSend(rxe.SendWR{Op: rxe.OpFastRegister, Binding: binding}))
	key := binding.Remote().Key
	segment := func(offset, length int) []byte { return xdr(uint32(key), uint32(length), 0, uint32(base+offset)) }
	conn.send(slices.Concat(xdr(xid, version, credits, noMessage),
		xdr(more, 0), segment(replyRoom, len(request)), xdr(end), // to read, from position 0
		xdr(end),                            // no data to write apart from the reply
		xdr(more, 1), segment(0, replyRoom), // the reply, in one segment
	))

	header, done := conn.receive()
	require.Equal(t, xdr(xid, version), header[:8])
	require.Equal(t, slices.Concat(xdr(noMessage, end, end, more, 1), segment(0, len(want))), header[12:])
	require.Equal(t, want, got[:len(want)])
	require.True(t, done.HasInvalidated)
	require.Equal(t, key, done.InvalidatedKey)
	conn.disconnect()
}
