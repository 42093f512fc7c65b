//go:build interop

package interop

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
)

// nvmeTarget sets up a subsystem on the guest's nvmet-rdma, until the test ends.
func nvmeTarget(t *testing.T) (addr netip.AddrPort, subsystem string) {
	port := lab.Port()
	subsystem = fmt.Sprint("nqn.2014-08.org.example:gorxe-", port)
	names := fmt.Sprintf("set -e; port=%d; nqn=%s; mkdir -p /tmp/config; "+
		"[ -d /tmp/config/nvmet ] || mount -t configfs none /tmp/config; cd /tmp/config/nvmet", port, subsystem)
	lab.Guest(t, `%s
		mkdir subsystems/$nqn ports/$port
		echo 1 >subsystems/$nqn/attr_allow_any_host
		echo rdma >ports/$port/addr_trtype
		echo ipv4 >ports/$port/addr_adrfam
		echo %v >ports/$port/addr_traddr
		echo $port >ports/$port/addr_trsvcid
		ln -s $PWD/subsystems/$nqn ports/$port/subsystems/`, names, lab.GuestIPv4)
	t.Cleanup(func() { lab.Guest(t, "%s; rm ports/$port/subsystems/$nqn; rmdir ports/$port subsystems/$nqn", names) })
	return netip.AddrPortFrom(lab.GuestIPv4, uint16(port)), subsystem
}

// nvmeCommand is a submission queue entry with a keyed SGL: the target READs or WRITEs the data.
type nvmeCommand struct {
	Opcode, Flags uint8
	ID            uint16
	FabricsType   uint8
	_             [19]byte
	Addr          uint64
	Length        [3]byte
	Key           rxe.Key
	SGLType       uint8
	Words         [6]uint32 // command dwords 10 to 15
}

type nvmeCompletion struct {
	Result     uint64
	_          uint32
	ID, Status uint16
}

type nvmeAdminQueue struct {
	t      *testing.T
	conn   *cm.Conn
	lastID uint16
}

func (q *nvmeAdminQueue) do(command nvmeCommand, data []byte) nvmeCompletion {
	q.t.Helper()
	const usesSGL, keyedDataBlock = 0x40, 0x40
	q.lastID++
	command.ID, command.Flags, command.SGLType = q.lastID, usesSGL, keyedDataBlock
	if data != nil {
		region := rxetest.Must(q.conn.RegMR(data, rxe.LocalWrite|rxe.RemoteRead|rxe.RemoteWrite))
		command.Addr, command.Key, command.Length = region.Addr(), region.Key(), [3]byte{byte(len(data)), byte(len(data) >> 8)}
	}
	var completion nvmeCompletion
	reply := rxetest.Must(q.conn.RegMR(make([]byte, binary.Size(completion)), rxe.LocalWrite))
	require.NoError(q.t, q.conn.QP().PostRecv(rxe.RecvWR{SGEs: []rxe.SGE{reply.SGE(0, len(reply.Bytes()))}}))
	require.NoError(q.t, q.conn.QP().PostSend(rxe.SendWR{Op: rxe.OpSend, Inline: rxetest.Must(binary.Append(nil, binary.LittleEndian, command))}))
	_, err := q.conn.CQ().Wait(rxetest.Context(q.t))
	require.NoError(q.t, err)
	rxetest.Must(binary.Decode(reply.Bytes(), binary.LittleEndian, &completion))
	require.Equal(q.t, command.ID, completion.ID)
	require.Zero(q.t, completion.Status>>1, "status of opcode %#x", command.Opcode)
	return completion
}

func TestCMNVMeTargetIdentifiesItself(t *testing.T) {
	const (
		opIdentify, opFabrics = 0x06, 0x7f
		propertySet, connect  = 0, 1
		queueSize             = 32
		controllerConfig      = 0x14
		enable, entrySizes    = 1, 6<<16 | 4<<20
		identifyController    = 1
		invalidRecordFormat   = "reason 28: the application rejected the connection (private data: 00 00 02)"
		subsystemNQN, hostNQN = 256, 512 // offsets in Connect's data
		controllerID, ownNQN  = 78, 768  // offsets in Identify Controller
	)
	addr, subsystem := nvmeTarget(t)
	h := cmOpen(t, lab.HostIPv4)
	dial := func(format uint16) (*cm.Conn, error) {
		request := [16]uint16{format, 0, queueSize, queueSize - 1} // the admin queue, and the host's queue sizes
		return cm.Dial(rxetest.Context(t), h.PD, addr, cm.Config{PrivateData: rxetest.Must(binary.Append(nil, binary.LittleEndian, request))})
	}
	_, err := dial(1)
	require.ErrorContains(t, err, invalidRecordFormat)
	conn, err := dial(0)
	require.NoError(t, err)
	require.EqualValues(t, queueSize, binary.LittleEndian.Uint16(conn.PeerData()[2:]), "the target's receive queue")

	admin, names := &nvmeAdminQueue{t: t, conn: conn}, make([]byte, 1024)
	copy(names, "0123456789abcdef\xff\xff") // the host ID, and "any controller"
	copy(names[subsystemNQN:], subsystem)
	copy(names[hostNQN:], "nqn.2014-08.org.example:host")
	controller := uint16(admin.do(nvmeCommand{Opcode: opFabrics, FabricsType: connect, Words: [6]uint32{1: queueSize - 1}}, names).Result)
	admin.do(nvmeCommand{Opcode: opFabrics, FabricsType: propertySet, Words: [6]uint32{1: controllerConfig, 2: enable | entrySizes}}, nil)
	identity := make([]byte, 4096)
	admin.do(nvmeCommand{Opcode: opIdentify, Words: [6]uint32{identifyController}}, identity)

	require.Equal(t, subsystem, string(bytes.TrimRight(identity[ownNQN:][:256], "\x00")))
	require.Equal(t, controller, binary.LittleEndian.Uint16(identity[controllerID:]))
	require.NoError(t, conn.Disconnect(rxetest.Context(t)))
}
