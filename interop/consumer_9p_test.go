//go:build interop

package interop

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
)

// The requests of 9P2000.L that the server knows. A reply's type is one more.
const (
	ninepError   = 6
	ninepOpen    = 12
	ninepGetAttr = 24
	ninepVersion = 100
	ninepAttach  = 104
	ninepWalk    = 110
	ninepRead    = 116
	ninepWrite   = 118
	ninepClunk   = 120

	ninepMessageSize = 64 << 10
)

type ninepHeader struct {
	Size uint32
	Type uint8
	Tag  uint16
}

// A ninepID names a file.
type ninepID struct {
	Type    uint8
	Version uint32
	Path    uint64
}

var ninepRoot, ninepFile = ninepID{Type: 0x80, Path: 1}, ninepID{Path: 2}

type ninepAttributes struct {
	Valid          uint64
	ID             ninepID
	Mode, UID, GID uint32
	Links, Device  uint64
	Size           uint64
	_              [12]uint64 // blocks and times
}

// A ninepServer has a folder in which every name leads to one file.
type ninepServer struct {
	t    *testing.T
	file []byte
	fids map[uint32]ninepID
}

func (s *ninepServer) answer(kind uint8, body []byte) (replyKind uint8, reply []byte) {
	le := binary.LittleEndian
	fid := le.Uint32(body)
	switch kind {
	case ninepVersion:
		reply = body // the size and the version that it asks for
	case ninepAttach:
		s.fids[fid] = ninepRoot
		reply = marshal(le, ninepRoot)
	case ninepWalk:
		newFID, names := le.Uint32(body[4:]), le.Uint16(body[8:])
		s.fids[newFID] = s.fids[fid]
		reply = marshal(le, names)
		for range names {
			s.fids[newFID] = ninepFile
			reply = append(reply, marshal(le, ninepFile)...)
		}
	case ninepGetAttr:
		const basic = 0x7ff
		mode := map[ninepID]uint32{ninepRoot: syscall.S_IFDIR | 0o755, ninepFile: syscall.S_IFREG | 0o644}[s.fids[fid]]
		reply = marshal(le, ninepAttributes{Valid: basic, ID: s.fids[fid], Mode: mode, Links: 1, Size: uint64(len(s.file))})
	case ninepOpen:
		reply = le.AppendUint32(marshal(le, s.fids[fid]), 0)
	case ninepRead:
		rest := s.file[min(le.Uint64(body[4:]), uint64(len(s.file))):]
		count := min(le.Uint32(body[12:]), uint32(len(rest)))
		reply = slices.Concat(marshal(le, count), rest[:count])
	case ninepWrite:
		reply = marshal(le, uint32(copy(s.file[le.Uint64(body[4:]):], body[16:])))
	case ninepClunk:
		delete(s.fids, fid)
	default:
		return ninepError + 1, marshal(le, uint32(syscall.EOPNOTSUPP))
	}
	return kind + 1, reply
}

// serve answers one request at a time, each a SEND, until the client disconnects.
func (s *ninepServer) serve(conn *cm.Conn) {
	t, inbox := s.t, conn.Value.(*rxe.MR)
	outbox := rxetest.Must(conn.RegMR(make([]byte, ninepMessageSize), 0))
	for {
		done, err := conn.CQ().Wait(rxetest.Context(t))
		if errors.Is(err, cm.ErrDisconnected) {
			return
		}
		require.NoError(t, err)
		header := unmarshal[ninepHeader](t, binary.LittleEndian, inbox.Bytes())
		require.Equal(t, done.Length, header.Size)
		headerLen := binary.Size(header)
		kind, body := s.answer(header.Type, inbox.Bytes()[headerLen:header.Size])
		header = ninepHeader{uint32(headerLen + len(body)), kind, header.Tag}
		reply := slices.Concat(marshal(binary.LittleEndian, header), body)
		// The client waits for each reply, so the next request shows that the outbox is free again.
		require.NoError(t, ninepPostReceive(conn))
		require.NoError(t, conn.QP().PostSend(rxe.SendWR{Op: rxe.OpSend, SGEs: []rxe.SGE{outbox.SGE(0, copy(outbox.Bytes(), reply))}}))
	}
}

func ninepPostReceive(conn *cm.Conn) error {
	return conn.QP().PostRecv(rxe.RecvWR{SGEs: []rxe.SGE{conn.Value.(*rxe.MR).SGE(0, ninepMessageSize)}})
}

func TestConsumer9PClientReadsAndWritesAFile(t *testing.T) {
	const size = 1 << 20
	loadConsumer(t, "9pnet_rdma")
	listener := rxetest.Must(cm.Listen(cmOpen(t, lab.HostIPv4).PD, 0, cm.Config{Prepare: func(conn *cm.Conn) (_ []byte, err error) {
		conn.Value, err = conn.RegMR(make([]byte, ninepMessageSize), rxe.LocalWrite)
		if err != nil {
			return nil, err
		}
		return nil, ninepPostReceive(conn)
	}}))
	server := ninepServer{t, rxetest.Fill(make([]byte, size), 1), map[uint32]ninepID{}}
	before := sha256.Sum256(server.file)

	client := lab.StartGuest(t, `set -e; cd $(mktemp -d); mkdir mount
		mount -t 9p -o trans=rdma,port=%d,msize=%d,version=9p2000.L %v mount
		trap 'umount mount' EXIT
		sha256sum <mount/file
		head -c %d /dev/urandom >new
		sha256sum <new
		dd if=new of=mount/file bs=256k conv=notrunc status=none`, listener.Addr().Port(), ninepMessageSize, lab.HostIPv4, size)
	conn, err := listener.Accept(rxetest.Context(t))
	require.NoError(t, err)
	server.serve(conn)
	require.Equal(t, fmt.Sprintf("%x  -\n%x  -\n", before, sha256.Sum256(server.file)), client.Succeed())
}
