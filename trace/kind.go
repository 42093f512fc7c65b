package trace

import (
	"fmt"
	"slices"
	"strings"
)

// A Kind is a type of event. Its String is the name of the counter for it.
// Where an event has a Value, the comment on its Kind gives the meaning.
type Kind uint8

// The kinds. Explanation says what each one means.
const (
	// The counters of Linux's rxe, under its names.

	PacketSent Kind = iota
	PacketReceived
	DuplicateRequest
	SequenceNAKSent
	RNRReceived // Value: wait_us
	RNRSent
	SequenceNAKReceived
	ResponseQueued
	RetryExceeded
	RNRRetryExceeded
	Retry     // Value: retries_left
	SendError // Value: packets
	LinkDown
	SendCompleted // Value: bytes
	RecvCompleted // Value: bytes

	// Steps of the protocol that rxe does not count.

	StateChanged
	RequestStarted   // Value: packets
	RequestCompleted // Value: bytes
	Acknowledged     // Value: packets
	TimerExpired
	ImpliedNAK
	RNRWaitOver
	Retransmitted // Value: packets
	Executed      // Value: bytes
	FatalNAKSent
	FatalNAKReceived
	CNPSent
	CNPReceived
	WindowShrunk   // Value: bytes
	SocketOverflow // Value: datagrams
	FaultInjected

	// Why the receive filter dropped a packet, in the order of its checks.

	DropMalformed
	DropICRC
	DropVersion
	DropOpcode
	DropNoQP
	DropTransport
	DropState
	DropAddress
	DropPKey
	DropQKey

	// Why a packet that passed the filter was dropped later.

	DropOutOfSequence
	DropForgotten
	DropStaleResponse
	DropUnsentResponse
	DropNoReceive
	DropRefused
	DropBacklog
	DropMAD

	// A new kind goes here, whatever its group, so that the others keep their values.

	DropRevoked
	DropReservedNAK
	DropOversize // Value: bytes
	ProbeSent
	ProbeFoundLoss
	KeptEarly
	Reordered
	OffloadTried
	OffloadTrialLost
	DropWrongPort

	kindCount
)

type kindInfo struct{ counter, value, explanation string }

var kinds = [kindCount]kindInfo{
	PacketSent:          {"sent_pkts", "", "a packet went to the link"},
	PacketReceived:      {"rcvd_pkts", "", "a packet passed the receive filter"},
	DuplicateRequest:    {"duplicate_request", "", "a request came again, and was answered without being run again"},
	SequenceNAKSent:     {"out_of_seq_request", "", "a request came ahead of the expected PSN, and drew a sequence NAK"},
	RNRReceived:         {"rcvd_rnr_err", "wait_us", "the peer had no receive posted, so the requester waits and tries again"},
	RNRSent:             {"send_rnr_err", "", "a message found no receive posted, and drew an RNR NAK"},
	SequenceNAKReceived: {"rcvd_seq_err", "", "the peer reported a gap in the requests"},
	ResponseQueued:      {"ack_deferred", "", "a response came in for the requester"},
	RetryExceeded:       {"retry_exceeded_err", "", "the requester ran out of retries"},
	RNRRetryExceeded:    {"retry_rnr_exceeded_err", "", "the requester ran out of RNR retries"},
	Retry:               {"completer_retry_err", "retries_left", "the requester went back to its oldest unacknowledged packet"},
	SendError:           {"send_err", "packets", "the host refused to send packets"},
	LinkDown:            {"link_downed", "", "the device's interface was found to be down"},
	SendCompleted:       {"rdma_sends", "bytes", "a SEND was delivered"},
	RecvCompleted:       {"rdma_recvs", "bytes", "a message filled a posted receive"},
	StateChanged:        {"state_changes", "", "a queue pair changed state"},
	RequestStarted:      {"requests_started", "packets", "the requester gave a work request its PSNs"},
	RequestCompleted:    {"requests_completed", "bytes", "a work request left the send queue"},
	Acknowledged:        {"acks_advanced", "packets", "the peer confirmed every packet before this PSN"},
	TimerExpired:        {"ack_timeouts", "", "no answer came within the ACK timeout"},
	ImpliedNAK:          {"implied_naks", "", "a response came ahead of one still awaited, which must have been lost"},
	RNRWaitOver:         {"rnr_waits_ended", "", "the wait that an RNR NAK asked for is over"},
	Retransmitted:       {"retransmits", "packets", "packets were sent again"},
	Executed:            {"requests_executed", "bytes", "the responder carried out a whole message"},
	FatalNAKSent:        {"fatal_naks_sent", "", "the responder refused a request, which ends the connection"},
	FatalNAKReceived:    {"fatal_naks_received", "", "the peer refused a request, which ends the connection"},
	CNPSent:             {"cnp_sent", "", "a packet came with a congestion mark, so its sender was told"},
	CNPReceived:         {"cnp_received", "", "the peer reported congestion"},
	WindowShrunk:        {"window_shrunk", "bytes", "the send window to a peer was cut, by half at most"},
	SocketOverflow:      {"socket_overflows", "datagrams", "datagrams were lost because the socket buffer was full"},
	FaultInjected:       {"faults_injected", "", "a packet was lost, repeated, delayed or damaged on purpose"},
	DropMalformed:       {"drop_malformed", "", "it is too short for its headers"},
	DropICRC:            {"drop_bad_icrc", "", "its ICRC is wrong"},
	DropVersion:         {"drop_bad_version", "", "its transport version is not 0"},
	DropOpcode:          {"drop_unknown_opcode", "", "its opcode is reserved or not supported"},
	DropNoQP:            {"drop_no_qp", "", "no queue pair has its destination QPN"},
	DropTransport:       {"drop_wrong_transport", "", "its opcode belongs to another type of queue pair"},
	DropState:           {"drop_qp_state", "", "the queue pair's state does not admit it"},
	DropAddress:         {"drop_wrong_address", "", "its addresses are not those of the connection"},
	DropPKey:            {"drop_bad_pkey", "", "its P_Key is of another partition"},
	DropQKey:            {"drop_bad_qkey", "", "its Q_Key is not the queue pair's"},
	DropOutOfSequence:   {"drop_out_of_sequence", "", "it follows a gap"},
	DropForgotten:       {"drop_unknown_duplicate", "", "it repeats a READ or an atomic that the responder does not remember"},
	DropStaleResponse:   {"drop_stale_response", "", "it answers something that is already settled"},
	DropUnsentResponse:  {"drop_unsent_response", "", "it answers a PSN that was never sent"},
	DropNoReceive:       {"drop_no_receive", "", "no receive was posted, and the transport has no RNR NAK"},
	DropRefused:         {"drop_invalid_request", "", "it is invalid, and the transport has no NAK"},
	DropBacklog:         {"drop_response_backlog", "", "too many responses were waiting for the requester"},
	DropMAD:             {"drop_bad_mad", "", "it holds no valid connection management message"},
	DropRevoked:         {"drop_revoked_duplicate", "", "it repeats a READ of memory that can no longer be read"},
	DropReservedNAK:     {"drop_reserved_nak", "", "its AETH syndrome is a reserved code"},
	DropOversize:        {"drop_oversize_send", "bytes", "it is a datagram longer than the MTU, so it was never sent"},
	ProbeSent:           {"probes_sent", "", "no answer came within a few round trips, so the requester sent one packet to draw one"},
	ProbeFoundLoss:      {"probes_found_loss", "", "the answer to a probe showed a loss, so the requester went back without spending a retry"},
	KeptEarly:           {"early_packets_kept", "", "a packet came ahead of its turn, and was kept for it"},
	Reordered:           {"gaps_closed_unaided", "", "a packet that seemed lost had only been overtaken"},
	OffloadTried:        {"gso_trials", "", "a few packets went to another maker's device as one GSO send, to learn whether the path keeps their IPv4 IDs"},
	OffloadTrialLost:    {"gso_trials_lost", "", "packets were lost during a trial of GSO, so the requester went back without spending a retry"},
	DropWrongPort:       {"drop_wrong_port", "", "it came to the device's UDP source port, and not to 4791"},
}

// Kinds returns every kind, in order.
func Kinds() []Kind {
	all := make([]Kind, kindCount)
	for i := range all {
		all[i] = Kind(i)
	}
	return all
}

func (k Kind) info() kindInfo {
	if k >= kindCount {
		return kindInfo{counter: "unknown"}
	}
	return kinds[k]
}

func (k Kind) String() string { return k.info().counter }

// MarshalText returns the counter's name, so that a Kind can key a JSON object.
func (k Kind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads a counter's name.
func (k *Kind) UnmarshalText(name []byte) error {
	i := slices.IndexFunc(kinds[:], func(info kindInfo) bool { return info.counter == string(name) })
	if i < 0 {
		return fmt.Errorf("trace: there is no counter %q; it may come from a later version of gorxe", name)
	}
	*k = Kind(i)
	return nil
}

// Explanation says in a clause what happened.
func (k Kind) Explanation() string { return k.info().explanation }

// IsDrop reports whether k is a reason to drop a packet.
func (k Kind) IsDrop() bool { return strings.HasPrefix(k.String(), "drop_") }
