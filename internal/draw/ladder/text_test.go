package ladder

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/packet"
)

func TestTextDrawsEveryKindOfStep(t *testing.T) {
	send := &packet.Packet{BTH: packet.BTH{Opcode: packet.RCSendOnly, PSN: 7}, Payload: []byte("hello")}
	nak := &packet.Packet{BTH: packet.BTH{Opcode: packet.RCAck, PSN: 7}, AETH: packet.AETH{Syndrome: packet.NAKSequence}}
	lost := Packet(0, Left, send)
	lost.Kind = Lost
	l := Ladder{Left: "client", Right: "server", Steps: []Step{
		{Kind: Heading, Label: "A loss"},
		lost,
		Packet(1500*time.Microsecond, Right, nak),
		{Kind: Local, Time: 2 * time.Millisecond, Label: "rewinds", Note: "Text from a peer \x1b[2J cannot steer the terminal, and a long note wraps."},
		Packet(2*time.Millisecond, Left, send),
		{Kind: Local, Time: 3 * time.Millisecond, From: Right, Label: "receive completes"},
	}}
	var out strings.Builder
	require.NoError(t, l.WriteText(&out))
	require.Equal(t, `
             client                                                  server

A loss
    0.000 ms ├── SEND Only  psn 7  5 B ────────────────────────────X lost │
    1.500 ms │<──────────────────────────── NAK (sequence error)  psn 7 ──┤
    2.000 ms ● rewinds                                                    │
             │   Text from a peer ?[2J cannot steer the terminal, and a   │
             │   long note wraps.                                         │
    2.000 ms ├── SEND Only  psn 7  5 B ──────────────────────────────────>│
    3.000 ms │                                          receive completes ●
`, "\n"+out.String())
}
