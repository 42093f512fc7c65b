package peer

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
)

// A faulty device may change a WRITE's address when it sends the First again. The responder ignores the repeat.
func TestTargetIgnoresARepeatThatStartsAnotherMessage(t *testing.T) {
	for _, repeat := range []packet.Opcode{packet.RCWriteFirst, packet.RCWriteOnly} {
		var reported []Operation
		config := Config{
			Type: rxe.RC, Remote: netip.MustParseAddr("192.0.2.9"), LocalQPN: 5, RemoteQPN: 6, MTU: 256, Depth: 1,
			Region: rxe.Remote{Addr: 0x1000, Key: 7}, Length: 1024, Verify: true,
			Report: func(op Operation) { reported = append(reported, op) },
		}
		target := NewTarget(config)
		network := rxetest.Must(sim.New(sim.Config{}))
		device := rxetest.Must(network.Open(rxe.Config{Tracer: target.Trace}))
		rxetest.Must(target.Start(device))
		inject := func(opcode packet.Opcode, psn packet.PSN, addr uint64) {
			p := packet.Packet{BTH: packet.BTH{Opcode: opcode, PKey: packet.DefaultPKey, DestQP: 5, PSN: psn}, RETH: packet.RETH{Addr: addr, RKey: 7, Length: 512}}
			p.SetPayload(config.Pattern.make(256))
			envelope := packet.Envelope{Src: config.Remote, Dst: device.Addr()}
			roce := p.Append(nil)
			envelope.Seal(roce)
			network.Inject(envelope, roce)
			network.Run(0)
		}
		inject(packet.RCWriteFirst, 0, 0x1000)
		inject(repeat, 0, 0x9000)
		inject(packet.RCWriteLast, 1, 0)
		require.Equal(t, []Operation{{Kind: packet.OpWrite, Addr: 0x1000, Length: 512, Verified: true}}, reported)
	}
}
