package learn

import (
	"fmt"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// explain puts an event into words. It returns "" for one that another event or a packet already shows.
func (h *host) explain(e trace.Event) (string, ladder.Tone) {
	words := func(tone ladder.Tone, format string, args ...any) (string, ladder.Tone) {
		return fmt.Sprintf(format, args...), tone
	}
	switch e.Kind {
	case trace.StateChanged:
		if e.Detail == rxe.StateError.String() {
			return words(ladder.Fault, "the QP goes to %s: all its work is flushed", e.Detail)
		}
		return words(ladder.Plain, "the QP goes to %s%s", e.Detail, stateMeanings[e.Detail])
	case trace.RequestStarted:
		if e.Value > 0 { // a bind sends nothing
			return words(ladder.Plain, "the device starts the %s, which takes %s", e.Detail, psns(e.PSN, e.Value))
		}
	case trace.RequestCompleted:
		switch {
		case e.Status != rxe.StatusSuccess:
			return words(ladder.Fault, "completion: the %v failed (%s)", e.Op, e.Status.Name())
		case h.qp.Type() != rxe.RC:
			return words(ladder.Quiet, "completion: the %v has left; that is all %v knows", e.Op, h.qp.Type())
		}
		return words(ladder.Quiet, "completion: the %v succeeded", e.Op)
	case trace.RecvCompleted:
		return words(ladder.Quiet, "completion: a receive of %d bytes", e.Value)
	case trace.Executed:
		switch e.Detail { // a SEND shows as its completion
		case packet.OpWrite.String():
			return words(ladder.Plain, "the device has stored %d bytes in memory", e.Value)
		case packet.OpRead.String():
			return words(ladder.Plain, "the device fetches %d bytes from memory", e.Value)
		case packet.OpFetchAdd.String(), packet.OpCompareSwap.String():
			return words(ladder.Plain, "the device runs the atomic, and saves its answer")
		}
	case trace.SequenceNAKSent:
		if h.recovery == rxe.RecoveryFast { // which may keep the packet
			return words(ladder.Warning, "expects PSN %d, so NAKs a later packet", e.PSN)
		}
		return words(ladder.Warning, "expects PSN %d, so drops a later packet and NAKs", e.PSN)
	case trace.DropOutOfSequence:
		if h.sawDuplicate {
			return words(ladder.Warning, "drops PSN %d: the duplicate broke the sequence", e.PSN)
		}
		return words(ladder.Warning, "drops PSN %d, which follows the gap", e.PSN)
	case trace.DuplicateRequest:
		return words(ladder.Warning, "PSN %d is a duplicate: not run, but %s", e.PSN, e.Detail)
	case trace.RNRSent:
		return words(ladder.Warning, "has no receive buffer for PSN %d: receiver not ready", e.PSN)
	case trace.RNRReceived:
		return words(ladder.Warning, "waits %v, as the RNR NAK asks", time.Duration(e.Value)*time.Microsecond)
	case trace.RNRWaitOver:
		return words(ladder.Warning, "the wait is over: goes back to PSN %d", e.PSN)
	case trace.Retry:
		return words(ladder.Warning, "%s: goes back to PSN %d", e.Detail, e.PSN)
	case trace.FatalNAKSent:
		return words(ladder.Fault, "refuses PSN %d: %s", e.PSN, e.Detail)
	case trace.ProbeSent:
		return words(ladder.Warning, "the answer is overdue, so it sends a probe: %s", e.Detail)
	case trace.ProbeFoundLoss:
		return words(ladder.Warning, "the answer to the probe shows a loss: goes back to PSN %d", e.PSN)
	case trace.KeptEarly:
		return words(ladder.Warning, "PSN %d has come early, and is kept for its turn", e.PSN)
	case trace.CNPSent:
		return words(ladder.Warning, "a packet arrives with an ECN mark")
	case trace.WindowShrunk:
		if h.last == trace.CNPReceived {
			return words(ladder.Warning, "a CNP has come: halves its window")
		}
	case trace.RetryExceeded, trace.RNRRetryExceeded:
		return words(ladder.Fault, "%s", e.Kind.Explanation())
	case trace.DropICRC:
		return words(ladder.Fault, "drops a packet in silence: %s", e.Kind.Explanation())
	}
	if e.Kind.IsDrop() {
		return words(ladder.Warning, "drops PSN %d: %s", e.PSN, e.Kind.Explanation())
	}
	return "", ladder.Plain
}

var stateMeanings = map[string]string{
	rxe.StateInit.String(): ": receives may be posted",
	rxe.StateRTR.String():  ", ready to receive: it knows its peer",
	rxe.StateRTS.String():  ", ready to send",
}

func psns(first packet.PSN, count int) string {
	if count == 1 {
		return fmt.Sprintf("PSN %d", first)
	}
	return fmt.Sprintf("PSNs %d to %d", first, first.Add(count-1))
}
