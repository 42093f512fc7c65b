package qp

import (
	"errors"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/packet"
)

// modified returns a with the masked fields of change, or why they cannot be set.
func (a Attr) modified(t Type, change Attr, mask AttrMask) (Attr, error) {
	from := a.State
	to := from
	if mask&AttrState != 0 {
		to = change.State
	}
	if mask&AttrCurrentState != 0 && change.CurrentState != from {
		return a, errs.New(ErrState, "%v is %v, but the QP is in %v", errs.Named("CurrentState", "cur_qp_state"), change.CurrentState, from)
	}
	if err := checkTransition(t, from, to, mask); err != nil {
		return a, err
	}
	if a.Draining && to != Error && to != Reset {
		return a, errs.New(ErrState, "the send queue is still draining; wait for %v",
			errs.Named("EventSQDrained, or for Query to show Draining false", "IBV_EVENT_SQ_DRAINED, or for ibv_query_qp to show sq_draining 0"))
	}
	if to == Reset {
		return Attr{Capacity: a.Capacity}, nil
	}
	a.set(change, mask)
	a.State = to
	a.CurrentState = to
	a.Draining = from == RTS && to == SQD
	if a.Draining {
		a.NotifyDrain = mask&AttrNotifyDrain != 0 && change.NotifyDrain
	}
	return a, a.check(mask)
}

func checkTransition(t Type, from, to State, mask AttrMask) error {
	required, optional, legal := Transition(t, from, to)
	if !legal {
		var allowed []string
		for next := Reset; next <= Error; next++ {
			if _, _, ok := Transition(t, from, next); ok {
				allowed = append(allowed, next.String())
			}
		}
		return errs.New(ErrState, "a QP cannot go from %v to %v, only to %s", from, to, strings.Join(allowed, ", "))
	}
	article := "a"
	if t == RC {
		article = "an"
	}
	if missing := required &^ mask; missing != 0 {
		return errs.Invalidf("taking %s %v QP from %v to %v also needs %v", article, t, from, to, missing.term())
	}
	if extra := mask &^ (required | optional | AttrState); extra != 0 {
		return errs.Invalidf("taking %s %v QP from %v to %v cannot set %v; it can set %v", article, t, from, to, extra.term(), (required | optional).term())
	}
	return nil
}

func (a *Attr) set(from Attr, mask AttrMask) {
	take(mask&AttrAccess, &a.Access, from.Access)
	take(mask&AttrPKeyIndex, &a.PKeyIndex, from.PKeyIndex)
	take(mask&AttrPort, &a.Port, from.Port)
	take(mask&AttrQKey, &a.QKey, from.QKey)
	take(mask&AttrPath, &a.Path, from.Path)
	take(mask&AttrPathMTU, &a.PathMTU, from.PathMTU)
	take(mask&AttrDestQPN, &a.DestQPN, from.DestQPN)
	take(mask&AttrSendPSN, &a.SendPSN, from.SendPSN)
	take(mask&AttrRecvPSN, &a.RecvPSN, from.RecvPSN)
	take(mask&AttrTimeout, &a.Timeout, from.Timeout)
	take(mask&AttrRetryCount, &a.RetryCount, from.RetryCount)
	take(mask&AttrRNRRetry, &a.RNRRetry, from.RNRRetry)
	take(mask&AttrMinRNRTimer, &a.MinRNRTimer, from.MinRNRTimer)
	take(mask&AttrInitiatorDepth, &a.InitiatorDepth, from.InitiatorDepth)
	take(mask&AttrResponderDepth, &a.ResponderDepth, from.ResponderDepth)
	take(mask&AttrMigrationState, &a.MigrationState, from.MigrationState)
}

func take[T any](masked AttrMask, field *T, value T) {
	if masked != 0 {
		*field = value
	}
}

// check reports each field that is out of range. A field that was never set is 0, so those for which 0 is invalid are
// checked only if mask sets them.
func (a *Attr) check(mask AttrMask) error {
	problems := []error{
		errs.Within(errs.Named("PKeyIndex", "pkey_index"), a.PKeyIndex, 0, 0),
		errs.Within(errs.Named("DestQPN", "dest_qp_num"), a.DestQPN, 0, packet.MulticastQPN),
		errs.Within(errs.Named("SendPSN", "sq_psn"), a.SendPSN, 0, packet.MaxPSN),
		errs.Within(errs.Named("RecvPSN", "rq_psn"), a.RecvPSN, 0, packet.MaxPSN),
		errs.Within(errs.Named("Timeout", "timeout"), a.Timeout, 0, 31),
		errs.Within(errs.Named("MinRNRTimer", "min_rnr_timer"), a.MinRNRTimer, 0, 31),
		errs.Within(errs.Named("InitiatorDepth", "max_rd_atomic"), a.InitiatorDepth, 0, MaxReadDepth),
		errs.Within(errs.Named("ResponderDepth", "max_dest_rd_atomic"), a.ResponderDepth, 0, MaxReadDepth),
		errs.Within(errs.Named("MigrationState", "path_mig_state"), a.MigrationState, Migrated, Armed),
	}
	if mask&AttrPort != 0 {
		problems = append(problems, errs.Within(errs.Named("Port", "port_num"), a.Port, 1, 1))
	}
	if mask&AttrAltPath != 0 {
		problems = append(problems, errs.Invalidf("RoCE has no path migration, so a QP cannot have an alternate path; leave out %v",
			errs.Named("AttrAltPath", "IBV_QP_ALT_PATH")))
	}
	if mask&AttrPathMTU != 0 && !slices.Contains([]int{256, 512, 1024, 2048, 4096}, a.PathMTU) {
		problems = append(problems, errs.Invalidf("%v is %d; it must be %v", errs.Named("PathMTU", "path_mtu"), a.PathMTU,
			errs.Named("256, 512, 1024, 2048 or 4096", "one of IBV_MTU_256 to IBV_MTU_4096, not a number of bytes")))
	}
	// Programs commonly pass a region's flags here too. Those that mean nothing on a QP are harmless.
	if unknown := a.Access &^ (RemoteAccess | FlushPersistent | LocalWrite | BindWindows); unknown != 0 {
		problems = append(problems, errs.Invalidf("%v has the bits %#x; a QP takes only %v", errs.Named("Access", "qp_access_flags"), uint32(unknown),
			errs.Named("those of RemoteAccess", "the IBV_ACCESS_REMOTE flags")))
	}
	return errors.Join(problems...)
}
