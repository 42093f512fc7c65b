package conformance

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// Settings is how [FixedQP.Setup] should leave the QP.
type Settings struct {
	// Needs names the settings that the next case depends on: psn (both of them), mtu,
	// depth, timeout, retries, rnr_retries, rnr_timer, no_receives, traffic_class,
	// qp_forbids, region_forbids, and unused, for a QP that is ready at once and whose
	// MSN is 0. Setup must refuse a name that it does not know. The other settings
	// are what the FixedQP describes, or values that suit any case.
	Needs []string

	PSN, SendPSN packet.PSN // the first that the device expects, and the first that it sends
	MTU          int
	Depth        uint8 // of READs and atomics, each way
	Timeout      uint8 // 4.096 µs × 2^Timeout, or never if it is 0
	Retries      uint8
	RNRRetries   uint8
	RNRTimer     packet.RNRTimer // for the device's RNR NAKs
	NoReceives   bool            // it has only the receives that Post gives it
	TrafficClass uint8

	// What the QP and the region must not permit, unless 0: WRITE, READ, or FETCH_ADD for all atomics.
	QPForbids, RegionForbids packet.Operation
}

const (
	needPSN     = "psn"
	needTimeout = "timeout"
	needUnused  = "unused"
)

func (s Settings) needs(name string) bool { return slices.Contains(s.Needs, name) }

func join(names []string) string { return strings.Join(names, " and ") }

func (f *fixed) plainSettings() Settings {
	return Settings{
		PSN: f.PSN, SendPSN: f.SendPSN, MTU: f.MTU, Depth: 1,
		Retries: defaultRetries, RNRRetries: defaultRetries, RNRTimer: defaultRNRTimer,
	}
}

var forbiddenBy = map[qp.Access]packet.Operation{
	agent.AccessRemote:                    0,
	agent.AccessRemote &^ qp.RemoteWrite:  packet.OpWrite,
	agent.AccessRemote &^ qp.RemoteRead:   packet.OpRead,
	agent.AccessRemote &^ qp.RemoteAtomic: packet.OpFetchAdd,
}

// settings says how want differs from plain, or that no Settings can say so.
func (f *fixed) settings(want, plain setup) (s Settings, possible bool) {
	a, p := want.attr, plain.attr
	qpForbids, qpKnown := forbiddenBy[a.Access]
	regionForbids, regionKnown := forbiddenBy[want.regionAccess]
	s = Settings{
		PSN: f.PSN, SendPSN: f.SendPSN, MTU: a.PathMTU, Depth: a.InitiatorDepth, Timeout: uint8(a.Timeout),
		Retries: a.RetryCount, RNRRetries: a.RNRRetry, RNRTimer: a.MinRNRTimer, NoReceives: want.noReceives,
		TrafficClass: a.Path.TrafficClass, QPForbids: qpForbids, RegionForbids: regionForbids,
	}
	// A default that a case asks for by name matters only to a device that sends.
	sends := f.Post != nil
	for _, setting := range []struct {
		name   string
		needed bool
	}{
		{needPSN, a.RecvPSN != p.RecvPSN || a.SendPSN != p.SendPSN},
		{"mtu", a.PathMTU != p.PathMTU},
		{"depth", a.InitiatorDepth != p.InitiatorDepth || want.namesDepth && sends},
		{needTimeout, a.Timeout != p.Timeout || want.namesTimeout && sends},
		{"retries", a.RetryCount != p.RetryCount},
		{"rnr_retries", a.RNRRetry != p.RNRRetry},
		{"rnr_timer", a.MinRNRTimer != p.MinRNRTimer || want.noReceives},
		{"no_receives", want.noReceives},
		{"traffic_class", a.Path != p.Path},
		{"qp_forbids", qpForbids != 0},
		{"region_forbids", regionForbids != 0},
		{needUnused, want.unused},
	} {
		if setting.needed {
			s.Needs = append(s.Needs, setting.name)
		}
	}
	if s.needs(needPSN) {
		s.PSN, s.SendPSN = a.RecvPSN, a.SendPSN
	}
	return s, qpKnown && regionKnown && want.transport == packet.RC && a.State == p.State && want.srq == 0 && want.regionLen == 0
}

// A Posting is work for [FixedQP.Post]. What a SEND or a WRITE carries is the device's
// choice, but a packet that is sent again must carry the same.
type Posting struct {
	Work
	VA      uint64 // of the tester's memory, as is RKey
	RKey    packet.Key
	Receive bool // it is a receive with room for Length bytes, and nothing is sent
}

func (f *fixed) post(t *T, p Posting, what string) {
	if f.Post == nil {
		t.Skip(needsPost)
	}
	if err := f.Post(t.ctx, p); errors.Is(err, errors.ErrUnsupported) {
		t.Skip("the device cannot be given this work: " + what)
	} else if err != nil {
		t.stop(fmt.Errorf("posting work: %w", err))
	}
}

const needsPost = "needs an agent on the device's host, or --post"

// needPost skips the case on a device that cannot be made to send.
func (t *T) needPost() {
	if f := t.tester.fixed; f != nil && f.Post == nil {
		t.Skip(needsPost)
	}
}

// poll returns the status of the next completion, or "" after limit.
func (f *fixed) poll(t *T, limit time.Duration) (status Status) {
	t.await(limit, func(wait time.Duration) bool {
		var err error
		if status, err = f.Poll(t.ctx); err != nil {
			t.stop(fmt.Errorf("polling for a completion: %w", err))
		}
		if status == "" {
			t.pause(min(wait, max(t.quiet()/4, limit/100)))
			return false
		}
		t.event("work completes: %s", status)
		return true
	})
	return status
}
