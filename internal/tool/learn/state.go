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
	if len(steps) == 0 || s.run.lesson.noState {
		return
	}
	s.described += len(steps)
	rows := make([]ladder.StateRow, len(stateKey))
	for _, h := range s.hosts() {
		for i, value := range h.variables() {
			rows[i].Name = stateKey[i].Name
			rows[i].Values[h.side] = value
			rows[i].Changed[h.side] = i < len(s.state) && s.state[i].Values[h.side] != value
		}
	}
	for _, step := range steps {
		step.Detail.State = rows
	}
	s.state = rows
}

// stateKey names and explains the rows of the table of state.
var stateKey = []ladder.Term{
	{Name: "Queue pair", Meaning: "Its kind, its number and its state. RC is a reliable connection, and RTS is ready to send. A dash in a row below means that the row does not apply now."},
	{Name: "Next PSN to send", Meaning: "The number that this end's next request packet will carry."},
	{Name: "Oldest unacknowledged", Meaning: "The first PSN that this end has sent and not had confirmed. A resend starts here."},
	{Name: "Next PSN expected", Meaning: "The only request that this end will carry out next. An earlier one is a duplicate, and a later one shows a gap."},
	{Name: "Sends, receives queued", Meaning: "Work requests that have been posted to each queue, and have not completed."},
	{Name: "Timer, and when it ends", Meaning: "The ACK timer runs while an answer is due. The RNR timer is a pause that a receiver with no buffer has asked for."},
	{Name: "Retries, RNR retries left", Meaning: "How many more times this end will resend without progress before it gives up: after a loss, and after such a pause."},
}

// variables returns a value for each row of stateKey.
func (h *host) variables() []string {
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
		timer = fmt.Sprintf("%s %.3f ms", kind, milliseconds(time.Duration(q.Deadline)))
	}
	rnr := fmt.Sprint(q.RNRRetriesLeft)
	if q.Attr.RNRRetry == rxe.RNRRetryForever {
		rnr = "no end"
	}
	return []string{
		name,
		when(sending, fmt.Sprint(q.Attr.SendPSN)),
		when(reliable && q.OldestUnacked != q.Attr.SendPSN, fmt.Sprint(q.OldestUnacked)),
		when(receiving, fmt.Sprint(q.Attr.RecvPSN)),
		fmt.Sprintf("%d, %d", q.Sends, q.Recvs),
		when(reliable, timer),
		when(reliable, fmt.Sprintf("%d, %s", q.RetriesLeft, rnr)),
	}
}
