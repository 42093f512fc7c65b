package status

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// One look cannot tell a request that is stuck from one that is on its way. So Watch looks
// a few times, and keeps the concerns whose marks have stayed the same.

// A Concern is something that looks stuck.
type Concern struct {
	Kind Kind   `json:"kind"`
	PID  int    `json:"pid,omitzero"`
	Text string `json:"text"`

	mark string // names the object, and changes when that makes progress
}

// A Kind is a sort of concern.
type Kind string

// The kinds.
const (
	PortDown     Kind = "port"
	QPFailed     Kind = "failed"
	Outstanding  Kind = "request"
	Unpolled     Kind = "unpolled"
	UnreadEvents Kind = "events"
	Handshake    Kind = "handshake"
	Idle         Kind = "idle"
)

// causesFirst is the order of a report's concerns.
var causesFirst = []Kind{PortDown, QPFailed, Outstanding, Unpolled, UnreadEvents, Handshake, Idle}

const (
	looks = 4
	pause = 100 * time.Millisecond
)

// Watch returns the last of several looks at a run, with what has made no progress in all of them.
func Watch(look func() *Report) *Report {
	r := look()
	r.Stuck = r.concerns()
	for n := 1; n < looks && len(r.Stuck) > 0; n++ {
		earlier := map[string]bool{}
		for _, c := range r.Stuck {
			earlier[c.mark] = true
		}
		time.Sleep(pause)
		r = look()
		r.Stuck = slices.DeleteFunc(r.concerns(), func(c Concern) bool { return !earlier[c.mark] })
	}
	return r.rank()
}

// Glance is Watch for a run that is ending, and so allows only one look.
func Glance(r *Report) *Report {
	r.Stuck = r.concerns()
	return r.rank()
}

// rank puts causes before their effects. It keeps the idle queues only if there is no other concern.
func (r *Report) rank() *Report {
	slices.SortStableFunc(r.Stuck, func(a, b Concern) int {
		return cmp.Compare(slices.Index(causesFirst, a.Kind), slices.Index(causesFirst, b.Kind))
	})
	if i := slices.IndexFunc(r.Stuck, func(c Concern) bool { return c.Kind == Idle }); i > 0 {
		r.Stuck = r.Stuck[:i]
	}
	return r
}

func (r *Report) concerns() []Concern {
	all, packets := []Concern{}, uint64(0)
	for _, d := range r.Devices {
		packets += d.Packets
		if d.State != Active {
			all = append(all, Concern{Kind: PortDown, Text: fmt.Sprintf("%s is %s", d.Name, d.State), mark: d.Name})
		}
	}
	peers := r.peers()
	for _, p := range r.Processes {
		add := func(kind Kind, text string, mark ...any) {
			all = append(all, Concern{kind, p.PID, p.String() + ": " + text, fmt.Sprintln(kind, p.PID, mark)})
		}
		for _, q := range p.QPs {
			switch name := fmt.Sprintf("QP %v on %s", q.QPN, q.Device); {
			case q.Failure != "":
				add(QPFailed, fmt.Sprintf("%s has failed: %s", name, q.Failure), name)
			case q.WaitsFor != "":
				progress := *cmp.Or(q.Oldest, new(Request))
				add(Outstanding, fmt.Sprintf("%s has %s%s", name, q.requests(), peers.explain(q)), name, progress.ID, progress.Unacked)
			case q.Receives > 0:
				add(Idle, name+" "+q.idleness(), name, packets)
			}
		}
		for _, cq := range p.CQs {
			if cq.Unpolled > 0 {
				add(Unpolled, cq.Neglect(), cq.Number, cq.Next)
			}
		}
		for _, id := range slices.Concat(p.Listeners, p.Connections) {
			switch {
			case id.UnreadEvents > 0:
				add(UnreadEvents, fmt.Sprintf("%s has %s that rdma_get_cm_event has not taken", id.name(), spelling.Count(id.UnreadEvents, "event")), id.Local, id.Peer, packets)
			case id.InHandshake:
				add(Handshake, fmt.Sprintf("%s is %s", id.name(), id.State), id)
			case !id.Peer.IsValid() && len(p.Connections) == 0:
				add(Idle, id.name()+" waits for a client", id, packets)
			}
		}
	}
	return all
}

func (q *QP) idleness() string {
	receives := spelling.Count(q.Receives, "receive")
	switch {
	case q.State == qp.Init.String():
		return fmt.Sprintf("has %s posted, but is still in %s", receives, q.State)
	case q.Peer.IsValid():
		return fmt.Sprintf("waits for a message from %s, with %s posted", q.peer(), receives)
	}
	return fmt.Sprintf("waits for a message, with %s posted", receives)
}

// Neglect describes the completions that wait in the CQ.
func (cq *CQ) Neglect() string {
	text := fmt.Sprintf("CQ %d holds %s that the program has not polled", cq.Number, spelling.Count(cq.Unpolled, "completion"))
	if cq.Armed {
		text += "; it is armed, but what came before ibv_req_notify_cq raises no event, so poll after arming"
	}
	return text
}

// peers has the queue pairs of each of the run's devices.
type peers map[netip.Addr]map[packet.QPN]*QP

func (r *Report) peers() peers {
	all, addrs := peers{}, map[string]netip.Addr{}
	for _, d := range r.Devices {
		addrs[d.Name] = d.Addr
		all[d.Addr] = map[packet.QPN]*QP{}
	}
	for _, p := range r.Processes {
		for i, q := range p.QPs {
			all[addrs[q.Device]][q.QPN] = &p.QPs[i]
		}
	}
	return all
}

// explain says why a peer in the run gives no answer, if that can be seen.
func (all peers) explain(q QP) string {
	device := all[q.Peer]
	switch peer := device[q.PeerQPN]; {
	case device == nil:
	case peer == nil:
		return "; there is no such QP"
	case slices.Contains([]string{qp.Reset.String(), qp.Init.String(), qp.Error.String()}, peer.State):
		return "; that QP is in " + peer.State
	case peer.PeerQPN != q.QPN:
		return "; that QP is connected to " + peer.peer()
	}
	return ""
}
