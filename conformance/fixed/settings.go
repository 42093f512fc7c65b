package fixed

import (
	"slices"
	"strings"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

func join(names []string) string { return strings.Join(names, " and ") }

func (f *fixed) plainSettings() tester.Settings {
	return tester.Settings{
		PSN: f.PSN, SendPSN: f.SendPSN, MTU: f.MTU, Depth: 1,
		Retries: tester.DefaultRetries, RNRRetries: tester.DefaultRetries, RNRTimer: tester.DefaultRNRTimer,
	}
}

var forbiddenBy = map[qp.Access]packet.Operation{
	agent.AccessRemote:                    0,
	agent.AccessRemote &^ qp.RemoteWrite:  packet.OpWrite,
	agent.AccessRemote &^ qp.RemoteRead:   packet.OpRead,
	agent.AccessRemote &^ qp.RemoteAtomic: packet.OpFetchAdd,
}

// settings says how want differs from plain, or that no Settings can say so.
func (f *fixed) settings(want, plain tester.Setup) (s tester.Settings, possible bool) {
	a, p := want.Attr, plain.Attr
	qpForbids, qpKnown := forbiddenBy[a.Access]
	regionForbids, regionKnown := forbiddenBy[want.RegionAccess]
	s = tester.Settings{
		PSN: f.PSN, SendPSN: f.SendPSN, MTU: a.PathMTU, Depth: a.InitiatorDepth, Timeout: uint8(a.Timeout),
		Retries: a.RetryCount, RNRRetries: a.RNRRetry, RNRTimer: a.MinRNRTimer, NoReceives: want.NoReceives,
		TrafficClass: a.Path.TrafficClass, QPForbids: qpForbids, RegionForbids: regionForbids,
	}
	// A default that a case asks for by name matters only to a device that sends.
	sends := f.Post != nil
	for _, setting := range []struct {
		name   string
		needed bool
	}{
		{tester.NeedPSN, a.RecvPSN != p.RecvPSN || a.SendPSN != p.SendPSN},
		{"mtu", a.PathMTU != p.PathMTU},
		{"depth", a.InitiatorDepth != p.InitiatorDepth || want.NamesDepth && sends},
		{"timeout", a.Timeout != p.Timeout || want.NamesTimeout && sends},
		{"retries", a.RetryCount != p.RetryCount},
		{"rnr_retries", a.RNRRetry != p.RNRRetry},
		{"rnr_timer", a.MinRNRTimer != p.MinRNRTimer || want.NoReceives},
		{"no_receives", want.NoReceives},
		{"traffic_class", a.Path != p.Path},
		{"qp_forbids", qpForbids != 0},
		{"region_forbids", regionForbids != 0},
		{tester.NeedUnused, want.Unused},
	} {
		if setting.needed {
			s.Needs = append(s.Needs, setting.name)
		}
	}
	if slices.Contains(s.Needs, tester.NeedPSN) {
		s.PSN = a.RecvPSN
		s.SendPSN = a.SendPSN
	}
	return s, qpKnown && regionKnown && want.Transport == packet.RC && a.State == p.State && want.SRQ == 0 && want.RegionLen == 0
}
