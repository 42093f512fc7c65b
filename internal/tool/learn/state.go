package learn

import (
	"fmt"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/rxe"
)

// snapshot gives both ends' present state to the steps drawn since the last one.
func (s *stage) snapshot() {
	for _, step := range s.unpublished {
		s.add(step)
	}
	s.unpublished = nil
	steps := s.run.ladder.Steps[s.described:]
	if len(steps) == 0 {
		return
	}
	s.described += len(steps)
	var rows []ladder.StateRow
	for _, h := range s.hosts() {
		for i, v := range s.variables(h) {
			if i == len(rows) {
				rows = append(rows, ladder.StateRow{Name: v.name})
			}
			rows[i].Values[h.side] = v.value
			rows[i].Changed[h.side] = i < len(s.state) && s.state[i].Values[h.side] != v.value
		}
	}
	for _, step := range steps {
		step.Detail.State = rows
	}
	s.state = rows
}

type variable struct{ name, value string }

func (s *stage) variables(h *host) []variable {
	q, err := bridge.QP(h.qp).Snapshot()
	name := fmt.Sprintf("%v %#x, %v", h.qp.Type(), uint32(h.qp.QPN()), q.Attr.State)
	if err != nil { // it has been destroyed
		name = "none"
	}
	when := func(applies bool, value string) string {
		if !applies {
			return "–"
		}
		return value
	}
	sending := q.Attr.State == rxe.StateRTS
	reliable := sending && h.qp.Type() == rxe.RC
	receiving := (sending || q.Attr.State == rxe.StateRTR) && h.qp.Type() != rxe.UD

	timer := "stopped"
	if q.Deadline != clock.Never {
		kind := "ACK"
		if q.WaitingForRNR {
			kind = "RNR"
		}
		timer = fmt.Sprintf("%s %.3f ms", kind, float64(q.Deadline)/float64(time.Millisecond))
	}
	rnr := fmt.Sprint(q.RNRRetriesLeft)
	if q.Attr.RNRRetry == rxe.RNRRetryForever {
		rnr = "no end"
	}
	return []variable{
		{"Queue pair", name},
		{"Next PSN to send", when(sending, fmt.Sprint(q.Attr.SendPSN))},
		{"Oldest unacknowledged", when(reliable && q.OldestUnacked != q.Attr.SendPSN, fmt.Sprint(q.OldestUnacked))},
		{"Next PSN expected", when(receiving, fmt.Sprint(q.Attr.RecvPSN))},
		{"Sends, receives queued", fmt.Sprintf("%d, %d", q.Sends, q.Recvs)},
		{"Timer, and when it ends", when(reliable, timer)},
		{"Retries, RNR retries left", when(reliable, fmt.Sprintf("%d, %s", q.RetriesLeft, rnr))},
	}
}
