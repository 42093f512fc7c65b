package finding

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/internal/spelling"
)

// A Rule is a kind of finding. Its name is stable, and has an entry in docs/check-rules.md.
type Rule string

// Why something failed.
const (
	VerbFailed      Rule = "verb-failed"
	QPAttributes    Rule = "qp-attributes"
	QPState         Rule = "qp-state"
	BadAddress      Rule = "bad-address"
	StillInUse      Rule = "still-in-use"
	CMFailed        Rule = "cm-failed"
	BadRequest      Rule = "bad-request"
	QueueFull       Rule = "queue-full"
	RegionAccess    Rule = "region-access"
	QPAccess        Rule = "qp-access"
	UnknownKey      Rule = "unknown-key"
	WrongPD         Rule = "wrong-pd"
	OutOfRange      Rule = "out-of-range"
	NoReceive       Rule = "no-receive"
	ShortReceive    Rule = "short-receive"
	WrongDestQP     Rule = "wrong-dest-qp"
	WrongPSN        Rule = "wrong-psn"
	WrongMTU        Rule = "wrong-mtu"
	WrongQKey       Rule = "wrong-qkey"
	PeerNotReady    Rule = "peer-not-ready"
	PeerFailed      Rule = "peer-failed"
	PeerRefused     Rule = "peer-refused"
	NoAnswer        Rule = "no-answer"
	CQOverrun       Rule = "cq-overrun"
	Flushed         Rule = "flushed"
	Unacknowledged  Rule = "unacknowledged-events"
	LostWakeup      Rule = "lost-wakeup"
	WorkDiscarded   Rule = "work-discarded"
	UseAfterDestroy Rule = "use-after-destroy"
	WrongDevice     Rule = "wrong-device"
	Injected        Rule = "injected"
)

// What passes here, and fails elsewhere.
const (
	BufferChanged      Rule = "buffer-changed"
	RegionDeregistered Rule = "region-deregistered"
	RegionUnmapped     Rule = "region-unmapped"
	SendQueueOverflow  Rule = "send-queue-overflow"
	CQTooSmall         Rule = "cq-too-small"
	ReadDepth          Rule = "read-depth"
	RNRRetry           Rule = "rnr-retry"
	DatagramTooLong    Rule = "ud-too-long"
	DatagramDropped    Rule = "ud-dropped"
	MoreThanAsked      Rule = "more-than-asked"
	NICLimits          Rule = "nic-limits"
	UsedAfterFork      Rule = "used-after-fork"
	CredentialsChanged Rule = "credentials-changed"
	MissingFence       Rule = "missing-fence"
	NotDrained         Rule = "qp-not-drained"
	RegionDiscarded    Rule = "region-discarded"
	Memlock            Rule = "memlock"
)

// Rules lists them all.
var Rules = []Rule{
	VerbFailed, QPAttributes, QPState, BadAddress, StillInUse, CMFailed, BadRequest, QueueFull, RegionAccess, QPAccess, UnknownKey, WrongPD,
	OutOfRange, NoReceive, ShortReceive, WrongDestQP, WrongPSN, WrongMTU, WrongQKey, PeerNotReady, PeerFailed, PeerRefused, NoAnswer, CQOverrun,
	Flushed, Unacknowledged, Injected, BufferChanged, RegionDeregistered, RegionUnmapped, SendQueueOverflow, CQTooSmall, ReadDepth, RNRRetry,
	DatagramTooLong, DatagramDropped, MoreThanAsked, NICLimits, UsedAfterFork, Memlock,
	LostWakeup, WorkDiscarded, CredentialsChanged, MissingFence, NotDrained, UseAfterDestroy, WrongDevice, RegionDiscarded,
}

// ParseRule returns the rule with a name.
func ParseRule(name string) (Rule, error) {
	if slices.Contains(Rules, Rule(name)) {
		return Rule(name), nil
	}
	var names []string
	for _, r := range slices.Sorted(slices.Values(Rules)) {
		names = append(names, string(r))
	}
	return "", fmt.Errorf("there is no rule %.80q; %s (docs/check-rules.md has them all)", name, spelling.Suggest(strings.ToLower(name), names))
}

// Severity says how sure a finding is to be a fault of the program.
type Severity string

// The severities.
const (
	Error   Severity = "error"   // it failed, or can fail on a NIC
	Warning Severity = "warning" // it is so, but the program may mean it
	Note    Severity = "note"    // sound programs do it too, so it is shown only to explain a failure
)
