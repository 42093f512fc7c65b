package qp

import (
	"fmt"

	"github.com/gorxe/gorxe/packet"
)

// A Completion reports the end of one work request. If it failed, only ID, Op,
// Status and QPN mean anything.
type Completion struct {
	ID     uint64
	Op     Op
	Status Status
	QPN    packet.QPN
	Length uint32 // bytes moved; on a UD receive, the 40-byte GRH area counts

	// The rest concerns receives.
	Imm            uint32
	InvalidatedKey packet.Key
	SourceQPN      packet.QPN
	HasImm         bool
	HasInvalidated bool
	HasGRH         bool // the buffer starts with the GRH area
	Solicited      bool
}

// Err returns nil on success, and otherwise an error that wraps the Status.
func (c Completion) Err() error {
	if c.Status == Success {
		return nil
	}
	return fmt.Errorf("%v (work request %d) on QP %v failed: %w", c.Op, c.ID, c.QPN, c.Status)
}

// Status is how a work request ended. It is an error, for use with errors.Is.
type Status uint8

// The statuses.
const (
	Success              Status = 0
	LocalLengthError     Status = 1
	LocalOperationError  Status = 2
	LocalProtectionError Status = 4
	Flushed              Status = 5
	BindError            Status = 6
	BadResponse          Status = 7
	RemoteInvalidRequest Status = 9
	RemoteAccessError    Status = 10
	RemoteOperationError Status = 11
	RetryExceeded        Status = 12
	RNRRetryExceeded     Status = 13
)

var statusNames = map[Status]string{
	Success: "success", LocalLengthError: "local length error", LocalOperationError: "local QP operation error",
	LocalProtectionError: "local protection error", Flushed: "flushed", BindError: "memory management error",
	BadResponse: "bad response", RemoteInvalidRequest: "remote invalid request", RemoteAccessError: "remote access error",
	RemoteOperationError: "remote operation error", RetryExceeded: "retry count exceeded", RNRRetryExceeded: "RNR retry count exceeded",
}

var statusAdvice = map[Status]string{
	LocalLengthError:     "the message does not fit its buffers or the transport; post a larger receive, keep a message within 2 GiB, and give an atomic exactly 8 bytes",
	LocalOperationError:  "this QP cannot do that; check the operation against its type, and that InitiatorDepth is at least 1 for READs and atomics",
	LocalProtectionError: "a local buffer is not registered for this; check each SGE's key and range, the region's protection domain, and LocalWrite",
	Flushed:              "the QP had failed before this request ran; an earlier completion or event has the cause",
	BindError:            "the bind, fast registration or invalidation was refused; check the keys, the range, the rights and whether the key was already in use",
	BadResponse:          "the peer's answer does not fit the request; check that both ends use the same path MTU",
	RemoteInvalidRequest: "the responder found the request invalid; check that both ends use the same path MTU, that its QP allows the operation and the depth, that its receive is large enough, and that atomics are 8-byte aligned",
	RemoteAccessError:    "the responder refused access to its memory; check the rkey, the range and the region's rights",
	RemoteOperationError: "the responder could not carry out the request; check its receive buffers",
	RetryExceeded:        "the peer did not answer; check that it is running and its QP is ready, that both ends have each other's address, QPN and first PSN, and that UDP port 4791 and packets of the path MTU get through",
	RNRRetryExceeded:     "the peer had no receive posted; post receives sooner, or raise RNRRetry or its MinRNRTimer",
}

// Name returns the status in two or three words.
func (s Status) Name() string { return nameOf(statusNames, s) }

// Error gives the status, its usual cause and what to check.
func (s Status) Error() string {
	if advice, ok := statusAdvice[s]; ok {
		return fmt.Sprintf("%s (status %d): %s", s.Name(), uint8(s), advice)
	}
	return s.Name()
}
