package status

import (
	"fmt"
	"strings"
	"time"

	"github.com/gorxe/gorxe/internal/spelling"
)

// Lead returns the first few concerns, each indented on a line.
func (r *Report) Lead() string {
	const most = 10
	var text strings.Builder
	for _, c := range r.Stuck[:min(most, len(r.Stuck))] {
		fmt.Fprintf(&text, "  %s\n", c.Text)
	}
	if more := len(r.Stuck) - most; more > 0 {
		fmt.Fprintf(&text, "  and %d more\n", more)
	}
	return text.String()
}

// String returns the whole report.
func (r *Report) String() string {
	var text strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&text, format+"\n", args...) }
	if len(r.Stuck) == 0 {
		line("Nothing looks stuck.\n")
	} else {
		line("What looks stuck:\n%s", r.Lead())
	}
	for _, d := range r.Devices {
		line("%s: %v, %s, %s sent and received", d.Name, d.Addr, d.State, spelling.Count(int(d.Packets), "packet"))
	}
	if len(r.Processes) == 0 {
		line("\nNo process holds a queue, a listener or a connection.")
	}
	for _, p := range r.Processes {
		line("\n%v", p)
		for _, id := range p.Listeners {
			line("  %s%s", id.name(), id.events())
		}
		for _, id := range p.Connections {
			line("  %s: %s, QP %v%s", id.name(), id.State, id.QPN, id.events())
		}
		for _, q := range p.QPs {
			line("  %s", q.describe())
		}
		for _, srq := range p.SRQs {
			line("  SRQ %d: %s", srq.Number, spelling.Count(srq.Receives, "receive"))
		}
		for _, cq := range p.CQs {
			line("  CQ %d: %d unpolled of %d, %s", cq.Number, cq.Unpolled, cq.Size, map[bool]string{true: "armed", false: "not armed"}[cq.Armed])
		}
	}
	return text.String()
}

func (p *Process) String() string {
	if p.Name == "" {
		return fmt.Sprintf("process %d", p.PID)
	}
	return fmt.Sprintf("process %d %q", p.PID, p.Name)
}

func (id *ID) name() string {
	if id.Peer.IsValid() {
		return fmt.Sprintf("connection from %v to %v", id.Local, id.Peer)
	}
	return fmt.Sprintf("listener on %v", id.Local)
}

func (id *ID) events() string {
	if id.UnreadEvents == 0 {
		return ""
	}
	return ", " + spelling.Count(id.UnreadEvents, "unread event")
}

func (q *QP) peer() string { return fmt.Sprintf("QP %v at %v", q.PeerQPN, q.Peer) }

func (q *QP) describe() string {
	text := fmt.Sprintf("QP %v on %s: %s, %s", q.QPN, q.Device, q.Type, q.State)
	if q.Peer.IsValid() {
		text += ", to " + q.peer()
	}
	text += fmt.Sprintf("\n    send queue (CQ %d): %s\n    receive queue (CQ %d): %s", q.SendCQ, q.requests(), q.RecvCQ, spelling.Count(q.Receives, "receive"))
	if q.SRQ != 0 {
		text += fmt.Sprintf(" in SRQ %d", q.SRQ)
	}
	if q.ReceiveSeconds > 0 {
		text += fmt.Sprintf(", the oldest for %v", age(q.ReceiveSeconds))
	}
	if q.Failure != "" {
		text += "\n    failed: " + q.Failure
	}
	return text
}

func age(seconds float64) time.Duration {
	return time.Duration(seconds * float64(time.Second)).Round(time.Millisecond)
}

func (q *QP) requests() string {
	text := spelling.Count(q.Requests, "request") + " outstanding"
	if o := q.Oldest; o != nil {
		text += fmt.Sprintf(", the oldest (%s, wr_id %d) for %v", o.Op, o.ID, age(o.Seconds))
	}
	return text + map[Wait]string{
		ForACK:      "; it waits for an ACK from " + q.peer(),
		ForResponse: "; it waits for a response from " + q.peer(),
		ForRNRTimer: "; it waits for the RNR timer, since no receive is posted on " + q.peer(),
		ForWindow:   "; it waits for room in the send window to " + q.peer(),
		ForRTS:      "; it waits to be moved from " + q.State + " to RTS",
	}[q.WaitsFor]
}
