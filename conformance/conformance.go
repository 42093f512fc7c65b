// Package conformance tests a RoCEv2 device against the protocol, over the wire.
//
// A [Tester] plays a scripted peer. It builds and checks every packet itself. It
// shares the wire formats (the opcode table, PSN arithmetic and the ICRC) and the
// link with gorxe's engine, but no state machine. The device under test is gorxe,
// anything with libibverbs that gorxe-agent can drive, or a device with one
// [FixedQP] and no host software.
//
// [Cases] returns the built-in suite. A case reads like a packet trace. With the
// device as the responder:
//
//	q := t.Connect(packet.RC)
//	m := q.Request(conformance.Write(100))
//	q.Inject(m.Packets...)
//	q.Expect(m.Responses...)
//	q.ExpectMemory(m)
//
// and as the requester:
//
//	m := q.Post(conformance.Write(100))
//	q.Expect(m.Packets...)
//	q.Inject(m.Responses...)
//	q.ExpectCompletion(m)
//
// The first expectation that is not met ends the case. [Tester.Test] runs a case
// from go test.
//
// This package is all that most cases need. The built-in ones are in package cases.
// They use the same types, which package tester defines, and package cm for connections.
package conformance

import (
	"context"
	"io"

	"github.com/gorxe/gorxe/conformance/cases"
	"github.com/gorxe/gorxe/conformance/fixed"
	"github.com/gorxe/gorxe/conformance/script"
	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/packet"
)

// Open reaches the device and checks that packets get to it and back.
func Open(ctx context.Context, config Config) (*Tester, error) {
	return tester.Open(ctx, config, fixed.New)
}

// Cases returns the built-in suite.
func Cases() []Case { return cases.All() }

// ScriptOf returns the text of a built-in case, or "" if it is written in Go or there is none.
func ScriptOf(name string) string { return cases.ScriptOf(name) }

// ParseScript reads cases in the text format of docs/cases.md; see [script.Cases].
func ParseScript(file string, r io.Reader) ([]Case, error) { return script.Cases(file, r) }

// ParseKnown reads a list of known failures; see [tester.ParseKnown].
func ParseKnown(r io.Reader) (map[string]string, error) { return tester.ParseKnown(r) }

//nolint:revive // package tester describes these
type (
	Config   = tester.Config
	FixedQP  = tester.FixedQP
	Settings = tester.Settings
	Posting  = tester.Posting
	Tester   = tester.Tester
	TB       = tester.TB
	Case     = tester.Case
	Result   = tester.Result
	Outcome  = tester.Outcome
	T        = tester.T
	QP       = tester.QP
	Option   = tester.Option
	Work     = tester.Work
	Message  = tester.Message
	State    = tester.State
	Status   = tester.Status
)

// The outcomes of a case, and the states of a QP.
const (
	Pass           = tester.Pass
	Fail           = tester.Fail
	Skip           = tester.Skip
	Known          = tester.Known
	Unchecked      = tester.Unchecked
	ReadyToSend    = tester.ReadyToSend
	SendQueueError = tester.SendQueueError
	Error          = tester.Error
)

// The statuses that the protocol gives rise to.
const (
	Success              = ibv.Success
	Flushed              = ibv.Flushed
	LocalLengthError     = ibv.LocalLengthError
	LocalOperationError  = ibv.LocalOperationError
	LocalProtectionError = ibv.LocalProtectionError
	BadResponse          = ibv.BadResponse
	RemoteInvalidRequest = ibv.RemoteInvalidRequest
	RemoteAccessError    = ibv.RemoteAccessError
	RemoteOperationError = ibv.RemoteOperationError
	RetryExceeded        = ibv.RetryExceeded
	RNRRetryExceeded     = ibv.RNRRetryExceeded
)

// ErrConfig marks an error in a [Config], as opposed to one of the device or the host.
var ErrConfig = tester.ErrConfig

// Send is [tester.Send].
func Send(length int) Work { return tester.Send(length) }

// Write is [tester.Write].
func Write(length int) Work { return tester.Write(length) }

// Read is [tester.Read].
func Read(length int) Work { return tester.Read(length) }

// FetchAdd is [tester.FetchAdd].
func FetchAdd(add uint64) Work { return tester.FetchAdd(add) }

// CompareSwap is [tester.CompareSwap].
func CompareSwap(compare, swap uint64) Work { return tester.CompareSwap(compare, swap) }

// MTU is [tester.MTU].
func MTU(bytes int) Option { return tester.MTU(bytes) }

// FirstPSN is [tester.FirstPSN].
func FirstPSN(psn packet.PSN) Option { return tester.FirstPSN(psn) }

// Timeout is [tester.Timeout].
func Timeout(code uint8) Option { return tester.Timeout(code) }

// Retries is [tester.Retries].
func Retries(n uint8) Option { return tester.Retries(n) }

// RNRRetries is [tester.RNRRetries].
func RNRRetries(n uint8) Option { return tester.RNRRetries(n) }

// Depth is [tester.Depth].
func Depth(n uint8) Option { return tester.Depth(n) }

// Destructive is [tester.Destructive].
func Destructive() Option { return tester.Destructive() }
