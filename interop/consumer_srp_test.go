//go:build interop

package interop

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
)

// srpTarget has the guest's ib_srpt admit one initiator, until the test ends.
func srpTarget(t *testing.T, initiator [16]byte) (port int, guid uint64) {
	loadConsumer(t, "ib_srpt")
	port = lab.Port()
	names := fmt.Sprintf(`set -e; mkdir -p /tmp/config; [ -d /tmp/config/target ] || mount -t configfs none /tmp/config; cd /tmp/config/target
		gid=$(</sys/class/infiniband/rxe0/ports/1/gids/0); group=srpt/0x${gid//:}/tpgt_1; acl=$group/acls/0x%x`, initiator)
	id := lab.Guest(t, `%s
		mkdir -p $acl
		echo %d >srpt/discovery_auth/rdma_cm_port
		echo 1 >$group/enable
		echo $(</sys/module/ib_srpt/parameters/srpt_service_guid)`, names, port)
	t.Cleanup(func() { lab.Guest(t, "%s; rmdir $acl $group ${group%%/*} srpt", names) })
	return port, rxetest.Must(strconv.ParseUint(strings.TrimSpace(id), 0, 64))
}

// srpLogin is a login request, in the shorter form that fits the RDMA CM's private data.
type srpLogin struct {
	Tag           uint64
	BufferFormats uint16
	Flags, Opcode uint8
	MaxCommandLen uint32
	Initiator     [16]byte
	Target        [2]uint64
}

// srpCommand is a SCSI command for LUN 0, with one buffer that the target WRITEs to.
type srpCommand struct {
	Opcode       uint8
	_            [4]byte
	BufferFormat uint8
	_            [2]byte
	Tag          uint64
	_            [16]byte
	CDB          [16]byte
	Addr         uint64
	Key          rxe.Key
	Length       uint32
}

// srpResponse is how the answers to both begin.
type srpResponse struct {
	Opcode  uint8
	_       [3]byte
	Credits uint32
	Tag     uint64
}

func TestConsumerSRPTargetAnswersAnInquiry(t *testing.T) {
	const (
		opCommand, opLoginResponse, opResponse = 0x02, 0xc0, 0xc1
		directBuffer, inquiry, inquiryLen      = 1, 0x12, 36
		status, vendor                         = 19, 8 // offsets in the response, and in the inquiry's data
	)
	initiator := [16]byte([]byte("gorxe-initiator!"))
	port, guid := srpTarget(t, initiator)
	conn, err := dialConsumer(t, port, marshal(binary.BigEndian,
		srpLogin{Tag: 1, BufferFormats: 1 << directBuffer, MaxCommandLen: 256, Initiator: initiator, Target: [2]uint64{guid, guid}}))
	require.NoError(t, err)
	login := unmarshal[srpResponse](t, binary.BigEndian, conn.PeerData())
	require.EqualValues(t, opLoginResponse, login.Opcode)
	require.EqualValues(t, 1, login.Tag)
	require.Positive(t, login.Credits)

	data := rxetest.Must(conn.RegMR(make([]byte, inquiryLen), rxe.LocalWrite|rxe.RemoteWrite))
	conn.send(marshal(binary.BigEndian, srpCommand{
		Opcode: opCommand, BufferFormat: directBuffer, Tag: 2, CDB: [16]byte{inquiry, 4: inquiryLen},
		Addr: data.Addr(), Key: data.Key(), Length: inquiryLen,
	}))
	response, _ := conn.receive()
	require.Equal(t, srpResponse{Opcode: opResponse, Credits: 1, Tag: 2}, unmarshal[srpResponse](t, binary.BigEndian, response))
	require.Zero(t, response[status])
	require.Equal(t, "LIO-ORG", string(data.Bytes()[vendor:][:7]))
	conn.disconnect()
}
