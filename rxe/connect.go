package rxe

import (
	"cmp"
	"fmt"
	"net/netip"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/transport/errs"
)

// An Endpoint is what one end of a connection must know of the other. The two
// swap them by any means; the fields are fit for encoding/json.
type Endpoint struct {
	Addr netip.Addr `json:"addr"`
	QPN  QPN        `json:"qpn"`
	PSN  PSN        `json:"psn"` // of the first packet that it will send
	// MTU is the largest path MTU that it can use; 1024, which fits Ethernet, if 0.
	MTU int `json:"mtu"`
	// ReadDepth is how many READs and atomics it can serve at once; 1 if 0.
	ReadDepth uint8 `json:"read_depth"`
}

// Endpoint returns what the peer must pass to Connect. The PSN is random.
func (q *QP) Endpoint() Endpoint {
	return Endpoint{Addr: q.device.engine.Addrs()[q.source], QPN: q.QPN(), PSN: PSN(q.firstPSN.Load()), MTU: q.device.engine.ActiveMTU(), ReadDepth: MaxReadDepth}
}

func (q *QP) defaults() Attr {
	return Attr{
		Port: 1, Access: RemoteAccess | FlushPersistent, SendPSN: PSN(q.firstPSN.Load()),
		Timeout: 14, RetryCount: 7, RNRRetry: RNRRetryForever, MinRNRTimer: 12, ResponderDepth: MaxReadDepth,
	}
}

// Init takes a queue pair from StateReset to StateInit, so that receives can be
// posted before Connect or Activate lets packets in.
func (q *QP) Init() error { return q.advance(q.defaults(), StateInit) }

// Connect takes an RC or UC queue pair from StateReset or StateInit to StateRTS.
// It sends nothing: the peer must do the same with our Endpoint.
//
// It uses the smaller of the two MTUs, an ACK timeout of 67 ms with 7 retries,
// and RNR retries for ever at 0.64 ms, and lets the peer use whatever rights the
// regions grant. Each adjust function may then change any attribute that the
// three transitions require:
//
//	q.Connect(peer, func(a *rxe.Attr) { a.PathMTU, a.SendPSN = 1024, 0 })
func (q *QP) Connect(peer Endpoint, adjust ...func(*Attr)) error {
	if !q.Type().Connected() {
		return errs.Invalidf("QP %v is UD, which has no one peer; call Activate", q.QPN())
	}
	attr := q.defaults()
	attr.Path = Path{Dest: peer.Addr.Unmap(), SourceIndex: q.source}
	attr.DestQPN = peer.QPN
	attr.RecvPSN = peer.PSN
	attr.PathMTU = min(cmp.Or(peer.MTU, 1024), q.device.engine.ActiveMTU())
	attr.InitiatorDepth = min(max(peer.ReadDepth, 1), MaxReadDepth)
	for _, f := range adjust {
		f(&attr)
	}
	return q.advance(attr, StateRTS)
}

// Activate takes a UD queue pair from StateReset or StateInit to StateRTS. It
// then accepts the datagrams that carry qkey.
func (q *QP) Activate(qkey QKey) error {
	if q.Type().Connected() {
		return errs.Invalidf("QP %v is %v, which needs a peer; call Connect", q.QPN(), q.Type())
	}
	attr := q.defaults()
	attr.QKey = qkey
	return q.advance(attr, StateRTS)
}

// advance goes through each state up to goal, with the attributes that it requires: all the way, or not at all.
func (q *QP) advance(attr Attr, goal State) error {
	if state := q.State(); state > StateInit {
		return fmt.Errorf("%w: QP %v is in %v; to use it afresh, Modify it to StateReset first", ErrState, q.QPN(), state)
	}
	return q.engine.Modify(engine.Steps(q.Type(), attr, StateReset, goal)...)
}
