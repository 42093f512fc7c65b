package cm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"

	core "github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/packet/mad"
)

// Errors for errors.Is, beside those of package rxe.
var (
	// ErrDisconnected means that a connection ended in good order.
	ErrDisconnected = errors.New("disconnected")
	// ErrTimeout means that the peer's connection manager never answered. It is a
	// net.Error that reports a timeout, and matches os.ErrDeadlineExceeded.
	ErrTimeout = errs.Net(errs.Also(errors.New("no answer"), os.ErrDeadlineExceeded))
)

// while returns the error of Dial or Lookup.
func while(doing string, addr netip.AddrPort, cause error) error {
	if errors.Is(cause, context.DeadlineExceeded) {
		cause = errs.Also(cause, os.ErrDeadlineExceeded)
	}
	return errs.Net(fmt.Errorf("%s %v: %w", doing, addr, cause))
}

// A RejectError is a refusal to connect. Dial returns the peer's, and a
// listener's Prepare returns its own.
type RejectError struct {
	// Reason is mad.ReasonInvalidServiceID if nobody listens, and
	// mad.ReasonConsumer if the application refused. From Prepare, 0 means the latter.
	Reason mad.Reason
	// PrivateData arrives padded with zeros to MaxRejectData bytes.
	PrivateData []byte
}

func (e *RejectError) Error() string {
	return fmt.Sprintf("rejected with reason %d: %v%s", e.Reason, e.Reason, describe(e.PrivateData))
}

// Is makes a refusal match syscall.ECONNREFUSED.
func (e *RejectError) Is(target error) bool { return target == syscall.ECONNREFUSED }

// A LookupError is a negative answer to a Lookup.
type LookupError struct {
	Status mad.SIDRStatus
	// PrivateData arrives padded with zeros to MaxAnswerData bytes.
	PrivateData []byte
}

func (e *LookupError) Error() string {
	return fmt.Sprintf("refused with status %d: %v%s", e.Status, e.Status, describe(e.PrivateData))
}

// Is makes a refusal match syscall.ECONNREFUSED.
func (e *LookupError) Is(target error) bool { return target == syscall.ECONNREFUSED }

// describe shows private data without its padding: quoted if it is text, or else in hex.
func describe(data []byte) string {
	data = bytes.TrimRight(data, "\x00")
	switch {
	case len(data) == 0:
		return ""
	case bytes.ContainsFunc(data, func(r rune) bool { return r < ' ' || r > '~' }):
		return fmt.Sprintf(" (private data: % x)", data)
	}
	return fmt.Sprintf(" (private data: %q)", data)
}

// errorOf returns the error for an event that ends a handshake or a connection, or nil.
func errorOf(event core.Event) error {
	switch {
	case event.Kind == core.Rejected:
		return &RejectError{event.Reason, event.Peer.PrivateData}
	case event.Kind == core.Disconnected && event.TimedOut:
		return errs.Net(fmt.Errorf("%w to a disconnect; the connection has ended here, but %v may not know that", ErrTimeout, event.Endpoint.RemoteAddr()))
	case event.Kind == core.Disconnected:
		return ErrDisconnected
	case event.Kind != core.Unreachable:
		return nil
	case event.TimedOut:
		return fmt.Errorf("%w from the peer's connection manager; check that a RoCEv2 device has the address %v, "+
			"that its server is running and accepting, and that UDP port 4791 gets through both ways", ErrTimeout, event.Endpoint.RemoteAddr().Addr())
	}
	return &LookupError{event.SIDRStatus, event.Peer.PrivateData}
}
