package packet

import (
	"fmt"
	"time"
)

// A Syndrome is the first byte of an AETH: an ACK with a credit code, an RNR NAK
// with a timer code, or a NAK with its reason.
type Syndrome uint8

// The syndromes that are not built from a code.
const (
	Ack                Syndrome = 0x1f // an ACK that gives no credit information
	NAKSequence        Syndrome = 0x60 // a gap: resend from this PSN
	NAKInvalidRequest  Syndrome = 0x61
	NAKRemoteAccess    Syndrome = 0x62
	NAKRemoteOperation Syndrome = 0x63
	syndromeRNR        Syndrome = 0x20
	syndromeKindMask   Syndrome = 0x60
	syndromeCodeMask   Syndrome = 0x1f
)

// RNRNAK returns the "receiver not ready" syndrome that asks for a wait of timer.
func RNRNAK(timer RNRTimer) Syndrome { return syndromeRNR | Syndrome(timer)&syndromeCodeMask }

// IsAck reports whether s is positive, whatever its credit code.
func (s Syndrome) IsAck() bool { return s&syndromeKindMask == 0 }

// IsRNR reports whether s says that no receive buffer was posted.
func (s Syndrome) IsRNR() bool { return s&syndromeKindMask == syndromeRNR }

// IsNAK reports whether s is a sequence NAK or a fatal one.
func (s Syndrome) IsNAK() bool { return s&syndromeKindMask == NAKSequence }

// RNRTimer returns the wait that an RNR NAK asks for.
func (s Syndrome) RNRTimer() RNRTimer { return RNRTimer(s & syndromeCodeMask) }

func (s Syndrome) String() string {
	switch {
	case s.IsAck():
		return "ACK"
	case s.IsRNR():
		return fmt.Sprintf("RNR NAK (wait %v)", s.RNRTimer().Duration())
	case s == NAKSequence:
		return "NAK (sequence error)"
	case s == NAKInvalidRequest:
		return "NAK (invalid request)"
	case s == NAKRemoteAccess:
		return "NAK (remote access error)"
	case s == NAKRemoteOperation:
		return "NAK (remote operational error)"
	}
	return fmt.Sprintf("reserved syndrome 0x%02x", uint8(s))
}

// An RNRTimer is the 5-bit code for how long a requester must wait after an RNR
// NAK. Code 1 is the shortest (10 µs), and code 0 the longest (655.36 ms).
type RNRTimer uint8

// Duration returns the wait that the code stands for.
func (t RNRTimer) Duration() time.Duration {
	const unit = 10 * time.Microsecond
	code := int(t & 31)
	switch code {
	case 0:
		code = 32
	case 1:
		return unit
	}
	// Even codes double the wait, and each odd code lies halfway between two.
	return unit * time.Duration(2+code%2) << (code/2 - 1)
}
