//go:build ignore

// Mkcapture writes a capture for bench-analyze to standard output: 16 connections
// that WRITE 16 KiB at a time, with one message in 500 NAKed and sent again.
package main

import (
	"flag"
	"log"
	"net/netip"
	"os"
	"time"

	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/packet"
)

func main() {
	megabytes := flag.Int("mb", 1000, "size of the capture in MB")
	mtu := flag.Int("mtu", 1024, "path MTU")
	flag.Parse()
	const connections, messageLen, framing = 16, 16 << 10, 16 + 14 + 20 + 8

	out := capture.NewWriter(os.Stdout)
	addrs := [2]netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")}
	now, written := time.Unix(1700000000, 0), 0
	var ids [2]uint16
	var wire []byte
	send := func(from, connection int, p packet.Packet) {
		ids[from]++
		e := packet.Envelope{Src: addrs[from], Dst: addrs[1-from], SrcPort: uint16(0xc000 + connection), HopLimit: 64, ID: ids[from]}
		p.PKey = packet.DefaultPKey
		p.DestQP = packet.QPN(0x100<<from + connection)
		wire = p.Append(wire[:0])
		e.Seal(wire)
		out.WritePacket(now, e, wire)
		now = now.Add(time.Microsecond)
		written = written + framing + len(wire)
	}
	payload, count := make([]byte, *mtu), packet.Count(messageLen, *mtu)
	for message := 0; written < *megabytes*1e6; message++ {
		connection := message % connections
		first := packet.PSN(connection << 19).Add(message / connections * count)
		write := func(verdict packet.Syndrome, psn packet.PSN) {
			for i := range count {
				opcode, _ := packet.FindOpcode(packet.RC, packet.OpWrite, packet.PositionOf(i, count), 0)
				send(0, connection, packet.Packet{
					BTH:  packet.BTH{Opcode: opcode, PSN: first.Add(i), AckReq: i == count-1},
					RETH: packet.RETH{Addr: 0x10000, RKey: 0x1234, Length: messageLen}, Payload: payload,
				})
			}
			send(1, connection, packet.Packet{BTH: packet.BTH{Opcode: packet.RCAck, PSN: psn}, AETH: packet.AETH{Syndrome: verdict}})
		}
		if message%500 == 499 {
			write(packet.NAKSequence, first)
		}
		write(packet.Ack, first.Add(count-1))
	}
	if err := out.Close(); err != nil {
		log.Fatal(err)
	}
}
