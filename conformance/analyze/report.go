package analyze

import (
	"net/netip"
	"time"

	"github.com/gorxe/gorxe/packet"
)

// A Report is the result of an analysis. Its JSON form is what `gorxe analyze --json` prints.
type Report struct {
	Frames        int           `json:"frames"` // of every kind, filtered out or not
	Copies        int           `json:"copies"` // packets left out because they were captured twice
	Duration      time.Duration `json:"duration_ns"`
	Packets       int           `json:"packets"` // RoCEv2 packets
	ICRCBad       int           `json:"icrc_bad"`
	ICRCUnchecked int           `json:"icrc_unchecked"` // the capture stops before the ICRC
	SequenceNAKs  int           `json:"sequence_naks"`
	RNRNAKs       int           `json:"rnr_naks"`
	Retransmits   int           `json:"retransmits"` // request packets sent again
	ECNMarks      int           `json:"ecn_marks"`
	CNPs          int           `json:"cnps"`
	Pauses        Pauses        `json:"pauses"`
	Violations    int           `json:"violations"`   // listed or not, bad ICRCs included
	Warnings      int           `json:"warnings"`     // listed or not
	TimeLost      time.Duration `json:"time_lost_ns"` // by all connections together

	Filter       Filter        `json:"filter"`
	SlowHosts    []SlowHost    `json:"slow_hosts"`
	PauseSources []PauseSource `json:"pause_sources"`
	Timeline     []Interval    `json:"timeline"`

	Connections []Connection `json:"connections"`
	CMEvents    []CMEvent    `json:"cm_events"`
	Findings    []Finding    `json:"findings"` // in the order of their frames
	Omitted     int          `json:"omitted"`  // findings and CM events past the limits

	connectionOf map[int]int // by the number of a flow
}

// ConnectionOf returns the index of a packet's connection, or -1 if it has none.
// The packet may come from another reading of the same capture with the same filters.
func (r *Report) ConnectionOf(p Packet) int { return r.connectionOfFlow(p.flow) }

func (r *Report) connectionOfFlow(number int) int {
	if index, found := r.connectionOf[number]; found {
		return index
	}
	return -1
}

// A Filter is what the analysis was narrowed to.
type Filter struct {
	Addrs []netip.Addr `json:"addrs"`
	QPNs  []packet.QPN `json:"qpns"`
}

// A Finding is something worth knowing about a capture.
type Finding struct {
	Severity Severity `json:"severity"`
	Frame    int      `json:"frame"` // as Wireshark numbers them
	Message  string   `json:"message"`

	Connection int           `json:"connection"` // an index into Connections, or -1
	Time       time.Duration `json:"time_ns"`    // since the first frame
	TimeLost   time.Duration `json:"time_lost_ns,omitzero"`
	Evidence   int           `json:"evidence,omitzero"` // an earlier frame that the message cites

	turn int // its place among those of its kind
}

// Severity says whether a finding is a fault.
type Severity string

// The severities.
const (
	Info      Severity = "info"      // the protocol at work, or a limit of the capture
	Warning   Severity = "warning"   // legal, but probably not what was meant
	Violation Severity = "violation" // a broken rule of the protocol, or a bad ICRC
)

// A CMEvent is a connection manager's message, in words.
type CMEvent struct {
	Frame   int           `json:"frame"`
	Time    time.Duration `json:"time_ns"`
	Type    string        `json:"type"` // REQ, REP and so on
	Message string        `json:"message"`
}

// A Connection is the traffic between two QPs. End 0 spoke first.
type Connection struct {
	Transport string        `json:"transport"`
	Pairing   Pairing       `json:"pairing"`
	Ends      [2]End        `json:"ends"`
	TimeLost  time.Duration `json:"time_lost_ns"` // by its two ends
}

// Pairing says how the two directions of a connection were matched.
type Pairing string

// The pairings.
const (
	PairedByCM     Pairing = "cm"
	PairedByHeader Pairing = "header" // UD packets name both QPs
	PairedByPSN    Pairing = "psn"    // responses fit the requests of one QP only
	PairedByGuess  Pairing = "guess"  // the best fit, which may be wrong
	Unpaired       Pairing = "none"   // only one direction was seen
)

// An End is one QP of a connection, and what it sent.
type End struct {
	Addr    netip.Addr `json:"addr"`
	QPN     packet.QPN `json:"qpn"` // 0 if no packet to it was seen
	Packets int        `json:"packets"`
	MTU     int        `json:"mtu"` // 0 if nothing shows it
	DSCP    []int      `json:"dscp"`

	// Its requests. A READ's bytes count for the end that asked.
	Operations    map[string]int `json:"operations"` // messages, by name: SEND, WRITE, READ and so on
	Bytes         int64          `json:"bytes"`      // each counted once, however often it was sent
	BitsPerSecond float64        `json:"bits_per_second"`
	AckDelay      Delay          `json:"ack_delay"`
	Retransmits   int            `json:"retransmits"`
	Causes        map[Cause]int  `json:"retransmit_causes"` // packets
	RNRWait       time.Duration  `json:"rnr_wait_ns"`
	TimeoutWait   time.Duration  `json:"timeout_wait_ns"`
	TimeLost      time.Duration  `json:"time_lost_ns"` // in waiting to resend, for whatever cause, and in resending
	Missing       int            `json:"missing"`      // PSNs that the capture never shows

	// Its answers to the other end, and congestion on what it sent.
	SequenceNAKs int `json:"sequence_naks"`
	RNRNAKs      int `json:"rnr_naks"`
	FatalNAKs    int `json:"fatal_naks"`
	ECNMarks     int `json:"ecn_marks"`
	CNPs         int `json:"cnps"`
}

// A Cause is why a packet was sent again.
type Cause string

// The causes.
const (
	CauseSequenceNAK Cause = "sequence_nak"
	CauseRNR         Cause = "rnr_nak"
	CauseImpliedNAK  Cause = "implied_nak" // a READ or atomic response was passed over
	CauseTimeout     Cause = "timeout"
	CauseProbe       Cause = "probe"   // the packet was a probe, or the answer to one showed its loss
	CauseUnknown     Cause = "unknown" // the capture does not show it
)

// A Delay is the time from a request to its response, at the capture point.
type Delay struct {
	Samples int           `json:"samples"`
	Min     time.Duration `json:"min_ns"`
	Mean    time.Duration `json:"mean_ns"`
	Max     time.Duration `json:"max_ns"`
}
