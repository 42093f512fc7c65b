package report

import (
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/internal/draw/anatomy"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/packet"
)

// compare sets a packet beside the earlier one that it conflicts with.
func compare(original, again analyze.Packet) []ladder.StateRow {
	var rows []ladder.StateRow
	set := func(side int, name, value string) {
		i := slices.IndexFunc(rows, func(r ladder.StateRow) bool { return r.Name == name })
		if i < 0 {
			i = len(rows)
			rows = append(rows, ladder.StateRow{Name: name, Values: [2]string{"none", "none"}})
		}
		rows[i].Values[side] = value
	}
	var payloads [2][]byte
	for side, p := range []analyze.Packet{original, again} {
		const ipAndUDP = 2 // may change
		for _, h := range anatomy.Dissect(p.Envelope, p.Bytes, p.Length)[ipAndUDP:] {
			for _, f := range h.Fields {
				if h.Name != "ICRC" {
					set(side, h.Name+" "+f.Name, f.Value)
				}
			}
		}
		var decoded packet.Packet
		if len(p.Bytes) == p.Length && decoded.Decode(p.Bytes) == nil {
			payloads[side] = decoded.Payload
			set(side, "Payload length", fmt.Sprint(len(decoded.Payload)))
		}
	}
	for at := range min(len(payloads[0]), len(payloads[1])) {
		if payloads[0][at] != payloads[1][at] {
			for side, payload := range payloads {
				const shown = 8
				set(side, fmt.Sprintf("Payload from byte %d", at), fmt.Sprintf("% x", payload[at:min(at+shown, len(payload))]))
			}
			break
		}
	}
	rows = slices.DeleteFunc(rows, func(r ladder.StateRow) bool { return r.Values[0] == r.Values[1] })
	for i := range rows {
		rows[i].Changed[1] = true
	}
	return rows
}

func destination(p analyze.Packet) (qp packet.QPN, ok bool) {
	if len(p.Bytes) < packet.BTHLen {
		return 0, false
	}
	return packet.QPN(p.Bytes[5])<<16 | packet.QPN(p.Bytes[6])<<8 | packet.QPN(p.Bytes[7]), true
}
