//go:build interop

package interop

import (
	"encoding/binary"
	"flag"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
)

var rds = flag.Bool("rds", false, "run TestConsumerRDSAnswersAPing, after which the guest should be restarted")

// rdsHello is the private data of both sides. With no credits there is no flow control.
type rdsHello struct {
	From, To     [4]byte
	Major, Minor uint8
	MinorMask    uint16
	_            [20]byte
}

// rdsHeader begins each fragment. A checksum of 0 is not checked.
type rdsHeader struct {
	Sequence, Ack    uint64
	Length           uint32
	FromPort, ToPort uint16
	_                [24]byte
}

func TestConsumerRDSAnswersAPing(t *testing.T) {
	const service, pingPort, ourPort = 18634, 0, 4000
	if !*rds {
		t.Skip("RDS goes on dialing a peer that has left, and unloading it then can crash the guest; run this alone, with -rds")
	}
	lab.Guest(t, "modprobe -d /kernel rds_rdma")
	host, guest := lab.HostIPv4.As4(), lab.GuestIPv4.As4()
	conn, err := dialConsumer(t, service, marshal(binary.BigEndian, rdsHello{From: host, To: guest, Major: 4, Minor: 1, MinorMask: 1 << 1}))
	require.NoError(t, err)
	hello := unmarshal[rdsHello](t, binary.BigEndian, conn.PeerData())
	require.Equal(t, rdsHello{From: guest, To: host, Major: 4, Minor: 1, MinorMask: hello.MinorMask}, hello)

	conn.send(marshal(binary.BigEndian, rdsHeader{Sequence: 1, FromPort: ourPort, ToPort: pingPort}))
	var pong rdsHeader
	for pong.ToPort == 0 { // the congestion map and bare acknowledgements come to no port
		fragment, _ := conn.receive()
		pong = unmarshal[rdsHeader](t, binary.BigEndian, fragment)
	}
	require.Equal(t, rdsHeader{Sequence: 1, Ack: 1, FromPort: pingPort, ToPort: ourPort}, pong)
	conn.disconnect()
}
