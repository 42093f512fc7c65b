package capture

import (
	"bytes"
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/pcapgo"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/packet"
)

func TestWriterIsReadByPcapgo(t *testing.T) {
	for _, ends := range [][2]string{{"10.0.0.1", "10.0.0.2"}, {"fd00::1", "fd00::2"}} {
		e := packet.Envelope{Src: netip.MustParseAddr(ends[0]), Dst: netip.MustParseAddr(ends[1]), SrcPort: 49152, HopLimit: 64}
		roce := (&packet.Packet{BTH: packet.BTH{Opcode: packet.RCSendOnly, DestQP: 17, PSN: 99}, Payload: []byte("four")}).Append(nil)
		e.Seal(roce)
		var file bytes.Buffer
		w := NewWriter(&file)
		at := time.Unix(1700000000, 123456789)
		w.WritePacket(at, e, roce)
		require.NoError(t, w.Close())

		r, err := pcapgo.NewReader(&file)
		require.NoError(t, err)
		frame, info, err := r.ReadPacketData()
		require.NoError(t, err)
		require.True(t, at.Equal(info.Timestamp))
		decoded := gopacket.NewPacket(frame, r.LinkType(), gopacket.Default)
		require.Equal(t, ends[0], decoded.NetworkLayer().NetworkFlow().Src().String())
		require.Equal(t, roce, decoded.TransportLayer().LayerPayload())
	}
}

type fullDisk struct{}

var errFull = errors.New("disk full")

func (fullDisk) Write([]byte) (int, error) { return 0, errFull }

func TestWriterReportsErrorsAtClose(t *testing.T) {
	w := NewWriter(fullDisk{})
	w.WritePacket(time.Now(), packet.Envelope{}, make([]byte, 1<<17))
	require.ErrorIs(t, w.Close(), errFull)
}

func TestWriterDoesNotAllocate(t *testing.T) {
	w, roce := NewWriter(fullDisk{}), make([]byte, 64)
	require.Zero(t, testing.AllocsPerRun(10, func() { w.WritePacket(time.Time{}, packet.Envelope{}, roce) }))
}
