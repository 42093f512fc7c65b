package qp

import (
	"errors"
	"fmt"
	"math/bits"
	"strings"

	"github.com/gorxe/gorxe/packet"
)

// modified returns a with the masked fields of change, or why they cannot be set.
func (a Attr) modified(t Type, change Attr, mask AttrMask) (Attr, error) {
	from, to := a.State, a.State
	if mask&AttrState != 0 {
		to = change.State
	}
	if mask&AttrCurrentState != 0 && change.CurrentState != from {
		return a, fmt.Errorf("%w: CurrentState is %v, but the QP is in %v", ErrState, change.CurrentState, from)
	}
	if err := checkTransition(t, from, to, mask); err != nil {
		return a, err
	}
	if a.Draining && to != Error && to != Reset {
		return a, fmt.Errorf("%w: the send queue is still draining; wait for EventSQDrained, or for Query to show Draining false", ErrState)
	}
	if to == Reset {
		return Attr{Capacity: a.Capacity}, nil
	}
	a.set(change, mask)
	a.State, a.CurrentState = to, to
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
		return fmt.Errorf("%w: a QP cannot go from %v to %v, only to %s", ErrState, from, to, strings.Join(allowed, ", "))
	}
	if missing := required &^ mask; missing != 0 {
		return invalidf("taking a %v QP from %v to %v also needs %v", t, from, to, missing)
	}
	if extra := mask &^ (required | optional | AttrState); extra != 0 {
		return invalidf("taking a %v QP from %v to %v cannot set %v; it can set %v", t, from, to, extra, required|optional)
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
	take(mask&AttrAltPath, &a.AltPath, from.AltPath)
	take(mask&AttrAltPath, &a.AltPKeyIndex, from.AltPKeyIndex)
	take(mask&AttrAltPath, &a.AltPort, from.AltPort)
	take(mask&AttrAltPath, &a.AltTimeout, from.AltTimeout)
	take(mask&AttrMigrationState, &a.MigrationState, from.MigrationState)
}

func take[T any](masked AttrMask, field *T, value T) {
	if masked != 0 {
		*field = value
	}
}

// check reports each field that is out of range. Fields never set are 0, which most allow.
func (a *Attr) check(mask AttrMask) error {
	errs := []error{
		within("PKeyIndex", a.PKeyIndex, 0, 0),
		within("AltPKeyIndex", a.AltPKeyIndex, 0, 0),
		within("DestQPN", a.DestQPN, 0, packet.MulticastQPN),
		within("SendPSN", a.SendPSN, 0, packet.MaxPSN),
		within("RecvPSN", a.RecvPSN, 0, packet.MaxPSN),
		within("Timeout", a.Timeout, 0, 31),
		within("AltTimeout", a.AltTimeout, 0, 31),
		within("RetryCount", a.RetryCount, 0, 7),
		within("RNRRetry", a.RNRRetry, 0, 7),
		within("MinRNRTimer", a.MinRNRTimer, 0, 31),
		within("InitiatorDepth", a.InitiatorDepth, 0, MaxReadDepth),
		within("ResponderDepth", a.ResponderDepth, 0, MaxReadDepth),
		within("MigrationState", a.MigrationState, Migrated, Armed),
	}
	if mask&AttrPort != 0 {
		errs = append(errs, within("Port", a.Port, 1, 1))
	}
	if mask&AttrAltPath != 0 {
		errs = append(errs, within("AltPort", a.AltPort, 1, 1))
	}
	if mtu := a.PathMTU; mask&AttrPathMTU != 0 && (mtu < 256 || mtu > packet.MaxPayloadLen || bits.OnesCount(uint(mtu)) != 1) {
		errs = append(errs, invalidf("PathMTU is %d; it must be 256, 512, 1024, 2048 or 4096", mtu))
	}
	// Programs commonly pass a region's flags here too. Those that mean nothing on a QP are harmless.
	if unknown := a.Access &^ (RemoteAccess | FlushPersistent | LocalWrite | BindWindows); unknown != 0 {
		errs = append(errs, invalidf("Access has the bits %#x; a QP takes only those of RemoteAccess", uint32(unknown)))
	}
	return errors.Join(errs...)
}

func within[T ~uint8 | ~uint16 | ~uint32](field string, value, low, high T) error {
	switch {
	case value >= low && value <= high:
		return nil
	case low == high:
		return invalidf("%s is %d; it must be %d", field, uint32(value), uint32(low))
	}
	return invalidf("%s is %d; it must be from %d to %d", field, uint32(value), uint32(low), uint32(high))
}
