// Package status describes what the programs of a run hold, and works out what looks stuck. docs/status.md lists the fields.
package status

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/packet"
)

// A Report is a run at one moment.
type Report struct {
	Stuck     []Concern  `json:"stuck"`
	Devices   []Device   `json:"devices"`
	Processes []*Process `json:"processes"` // by PID
}

// A PortState says whether a device can pass packets.
type PortState string

// The states.
const (
	Active  PortState = "active"
	Down    PortState = "down"
	Removed PortState = "removed"
)

// A Device is one of the run's.
type Device struct {
	Name    string     `json:"name"`
	Addr    netip.Addr `json:"addr"`
	State   PortState  `json:"state"`
	Packets uint64     `json:"packets"` // sent and received
}

// A Process has the objects that it made.
type Process struct {
	PID         int    `json:"pid"`
	Name        string `json:"name"` // empty once it has gone
	Listeners   []ID   `json:"listeners"`
	Connections []ID   `json:"connections"`
	QPs         []QP   `json:"qps"`
	CQs         []CQ   `json:"cqs"`
	SRQs        []SRQ  `json:"srqs"`
}

// An ID is an rdma_cm_id.
type ID struct {
	Local        netip.AddrPort `json:"local"`
	Peer         netip.AddrPort `json:"peer,omitzero"`
	QPN          packet.QPN     `json:"qpn,omitzero"`
	State        string         `json:"state"`
	InHandshake  bool           `json:"in_handshake"`
	UnreadEvents int            `json:"unread_events"`
}

// A QP is a queue pair. It names its CQs and SRQ by their numbers.
type QP struct {
	Device         string     `json:"device"`
	QPN            packet.QPN `json:"qpn"`
	Type           string     `json:"type"`
	State          string     `json:"state"`
	Peer           netip.Addr `json:"peer,omitzero"`
	PeerQPN        packet.QPN `json:"peer_qpn,omitzero"`
	Requests       int        `json:"requests"`
	Receives       int        `json:"receives"`                     // in its own queue, or in its SRQ
	ReceiveSeconds float64    `json:"receive_age_seconds,omitzero"` // of the oldest, if its post was seen
	Oldest         *Request   `json:"oldest,omitzero"`
	WaitsFor       Wait       `json:"waits_for,omitzero"`
	Failure        string     `json:"failure,omitzero"`
	SendCQ         uint32     `json:"send_cq"`
	RecvCQ         uint32     `json:"recv_cq"`
	SRQ            uint32     `json:"srq,omitzero"`
}

// A Request is the oldest of a send queue.
type Request struct {
	ID      uint64     `json:"wr_id"`
	Op      string     `json:"opcode"`
	Seconds float64    `json:"age_seconds"`
	Unacked packet.PSN `json:"unacked_psn"`
}

// A Wait is what keeps a queue pair's requests from completing.
type Wait string

// The waits.
const (
	ForACK      Wait = "ack"
	ForResponse Wait = "response" // to a READ or an atomic
	ForRNRTimer Wait = "rnr_timer"
	ForWindow   Wait = "window"
	ForRTS      Wait = "rts"
)

// A CQ is a completion queue.
type CQ struct {
	Number   uint32 `json:"number"`
	Size     int    `json:"size"`
	Unpolled int    `json:"unpolled"`
	Armed    bool   `json:"armed"`
	Next     uint32 `json:"-"` // the place of the next poll, which shows whether the program polls
}

// An SRQ is a shared receive queue.
type SRQ struct {
	Number   uint32 `json:"number"`
	Receives int    `json:"receives"`
}

// Process returns the process with an ID, which it adds if need be.
func (r *Report) Process(pid int) *Process {
	i, found := slices.BinarySearchFunc(r.Processes, pid, func(p *Process, pid int) int { return cmp.Compare(p.PID, pid) })
	if !found { // JSON has an empty list, and not null
		r.Processes = slices.Insert(r.Processes, i, &Process{PID: pid, Listeners: []ID{}, Connections: []ID{}, QPs: []QP{}, CQs: []CQ{}, SRQs: []SRQ{}})
	}
	return r.Processes[i]
}

// Add adds the queues of other.
func (r *Report) Add(other *Report) {
	for _, theirs := range other.Processes {
		p := r.Process(theirs.PID)
		p.QPs = append(p.QPs, theirs.QPs...)
		p.CQs = append(p.CQs, theirs.CQs...)
		p.SRQs = append(p.SRQs, theirs.SRQs...)
	}
}

// HasWork reports whether any request, receive or handshake is outstanding, or any completion unpolled.
func (r *Report) HasWork() bool {
	return slices.ContainsFunc(r.Processes, func(p *Process) bool {
		return slices.ContainsFunc(p.QPs, func(q QP) bool { return q.Requests+q.Receives > 0 }) ||
			slices.ContainsFunc(p.CQs, func(cq CQ) bool { return cq.Unpolled > 0 }) ||
			slices.ContainsFunc(p.Connections, func(id ID) bool { return id.InHandshake })
	})
}
