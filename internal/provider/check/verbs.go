//go:build linux && (amd64 || arm64)

package check

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/qp"
)

// A refusal is an errno with its reason.
type refusal struct {
	errno    unix.Errno
	rule     finding.Rule
	severity finding.Severity
	why      string
}

func (r *refusal) Error() string { return r.why }
func (r *refusal) Unwrap() error { return r.errno }

// Refuse returns the error for a verb that another device might carry out, so that a program may just be trying it.
func Refuse(errno unix.Errno, format string, args ...any) error {
	severity := finding.Warning
	if errno == unix.EOPNOTSUPP {
		severity = finding.Note
	}
	return &refusal{errno, finding.VerbFailed, severity, fmt.Sprintf(format, args...)}
}

// Injected returns the error for a call on a device that a fault has removed.
func Injected(errno unix.Errno, why string) error {
	return &refusal{errno, finding.Injected, finding.Note, why}
}

// Mistake returns the EINVAL for a verb that no RoCE device would carry out.
func Mistake(rule finding.Rule, format string, args ...any) error {
	return &refusal{unix.EINVAL, rule, finding.Error, fmt.Sprintf(format, args...)}
}

// Misuse is Mistake with another errno.
func Misuse(errno unix.Errno, rule finding.Rule, why string) error {
	return &refusal{errno, rule, finding.Error, why}
}

// BadRegion returns the error for an extent that does not pass its Check.
func BadRegion(e memory.Extent) error {
	reason := reasonsOf(e.Check())[0]
	e.Access |= qp.LocalWrite
	if e.Check() == nil {
		return Mistake(finding.RegionAccess, "IBV_ACCESS_REMOTE_WRITE and IBV_ACCESS_REMOTE_ATOMIC need IBV_ACCESS_LOCAL_WRITE too; add it")
	}
	return Refuse(unix.EINVAL, "%s", reason)
}

// Failed is told that a verb has failed with errno, because of err.
func (c *Checker) Failed(call Call, errno unix.Errno, err error) {
	if c.reportMisuse(call, errno, err) {
		return
	}
	f := finding.Finding{Rule: finding.VerbFailed, Severity: finding.Warning}
	modifies := call.verb == "ibv_modify_qp"
	switch refused, ok := errors.AsType[*refusal](err); {
	case isInjected(err):
		f = injected(err.Error())
	case ok:
		f.Rule = refused.rule
		f.Severity = refused.severity
	case errors.Is(err, qp.ErrState):
		f.Rule = finding.QPState
		f.Severity = finding.Error
	case errors.Is(err, qp.ErrInvalid) && modifies:
		f.Rule = finding.QPAttributes
		f.Severity = finding.Error
	case errors.Is(err, link.ErrUnreachable):
		f.Rule = finding.BadAddress
		if modifies { // libraries make address handles to see which GIDs work
			f.Severity = finding.Error
		}
	case errors.Is(err, engine.ErrBusy):
		f.Rule = finding.StillInUse
	case errno == unix.EOPNOTSUPP:
		f.Severity = finding.Note
	}
	c.reportFailure(call, errno, reasonsOf(err), f)
}

// reasonsOf words each of the errors that err joins. One that is only its errno has no more to say.
func reasonsOf(err error) (reasons []string) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, each := range joined.Unwrap() {
			reasons = append(reasons, reasonsOf(each)...)
		}
		return reasons
	}
	if worded, ok := errors.AsType[*errs.Error](err); ok {
		return []string{worded.InVerbs()}
	}
	if _, bare := err.(unix.Errno); bare { //nolint:errorlint // one that is wrapped has a reason
		return nil
	}
	return []string{err.Error()}
}

func (c *Checker) reportFailure(call Call, errno unix.Errno, reasons []string, f finding.Finding) {
	if call.site.Thread.Gone() {
		return // it was killed in mid-verb, which is why the verb failed
	}
	if !c.Watching() {
		call.stack = c.walk(call.site, false)
	}
	f.What = fmt.Sprintf("%s failed with %s", call.verb, errnoName(errno))
	f.Sort = call.verb
	f.Why = reasons
	f.Places = append([]finding.Place{place("called at", call.stack)}, f.Places...)
	c.report(nil, c.note(nil, nil, call.stack, ladder.Fault, func() string { return f.What }), f)
}

// SendRefused explains a failure of ibv_post_send that the rxe provider has found by itself.
func (q *QP) SendRefused(call Call, n abi.Notice) {
	f, errno := finding.Finding{Rule: finding.BadRequest, Severity: finding.Error}, unix.Errno(n.Errno)
	var why string
	switch op := qp.Op(n.Opcode); {
	case errno == unix.ENOMEM:
		// A program may post until the queue is full, and then poll.
		f.Rule = finding.QueueFull
		f.Severity = finding.Warning
		f.Fix = "poll for completions before posting more, or ask for a larger max_send_wr"
		why = fmt.Sprintf("does not fit: all %d slots of the send queue are in use", q.granted.SendWR)
	case errno != unix.EINVAL:
		return
	case n.SGEs > q.granted.SendSGE:
		why = fmt.Sprintf("has %d SGEs, and the QP's max_send_sge is %d", n.SGEs, q.granted.SendSGE)
		f.Fix = "ask for a larger max_send_sge"
	case n.Inline != 0 && n.Length > uint64(q.granted.Inline):
		why = fmt.Sprintf("is inline, and the QP's max_inline_data is %d", q.granted.Inline)
		f.Fix = "leave out IBV_SEND_INLINE, or ask for a larger max_inline_data"
	case op == qp.CompareSwap || op == qp.FetchAdd:
		why = "is an atomic, which needs a buffer of 8 bytes and a remote_addr that is a multiple of 8"
	case op == qp.BindWindow:
		why = "is a bind, which needs an RC or UC QP, and takes no SGE and no imm_data"
	default:
		return
	}
	f.Places = []finding.Place{place("QP created at", q.created)}
	q.checker.reportFailure(call, errno, []string{describe(n.ID, qp.Op(n.Opcode), n.Length) + " " + why}, f)
}

// refused explains the same for a receive.
func (r *Receives) refused(call Call, n abi.Notice) {
	f, errno := finding.Finding{Rule: finding.BadRequest, Severity: finding.Error}, unix.Errno(n.Errno)
	var why string
	switch {
	case errno == unix.ENOMEM:
		f.Rule = finding.QueueFull
		f.Severity = finding.Warning
		f.Fix = "post a receive only for each that has completed, or ask for a larger " + r.field("wr")
		why = fmt.Sprintf("does not fit: all %d slots of the receive queue are in use", r.ring.Depth())
	case r.owner != nil && r.owner.engine.State() == qp.Reset:
		f.Rule = finding.QPState
		why = "is for a QP in RESET"
		f.Fix = "move it to INIT first"
	case n.SGEs > r.grantedSGEs:
		why = fmt.Sprintf("has %d SGEs, and %s is %d", n.SGEs, r.field("sge"), r.grantedSGEs)
		f.Fix = "ask for a larger " + r.field("sge")
	default:
		return
	}
	f.Places = []finding.Place{place("created at", r.created)}
	r.checker.reportFailure(call, errno, []string{describe(n.ID, qp.Recv, n.Length) + " " + why}, f)
}
