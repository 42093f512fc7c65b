package cm

import (
	"context"
	"fmt"
	"net/netip"

	core "github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/cm/driver"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/rxe"
)

// QKey is the Q_Key that librdmacm gives to UD queue pairs. Its programs may
// assume that their peers have it too, so pass it to rxe.QP.Activate.
const QKey rxe.QKey = core.DefaultQKey

func datagramConfig() *Config { return &Config{QP: rxe.QPConfig{Type: rxe.UD}} }

// Lookup asks which UD queue pair serves addr, with a SIDR request that carries
// privateData. It returns the destination for sends to it, and the answer's
// private data, padded to MaxAnswerData bytes. A refusal is a *LookupError.
func Lookup(ctx context.Context, pd *rxe.PD, addr netip.AddrPort, privateData []byte) (to rxe.Datagram, peerData []byte, err error) {
	defer func() {
		if err != nil {
			err = while("looking up", addr, err)
		}
	}()
	m, err := managerOf(pd)
	if err != nil {
		return to, nil, err
	}
	var reply core.Event
	var path core.Path
	var replied engine.Signal
	e, err := m.resolve(datagramConfig(), addr, func(event core.Event) {
		reply = event
		path = event.Endpoint.QPAttributes().Path
		replied.Notify()
	})
	if err != nil {
		return to, nil, err
	}
	defer m.Run(e.Close)
	if err := m.Do(func(*core.Machine) error { return e.Connect(core.Params{PrivateData: privateData}) }); err != nil {
		return to, nil, err
	}
	if err := m.wait(ctx, &replied, func() bool { return reply.Endpoint != nil }); err != nil {
		return to, nil, err
	}
	if err := errorOf(reply); err != nil {
		return to, nil, err
	}
	ah, err := pd.CreateAH(driver.DevicePath(m.engine, path))
	if err != nil {
		return to, nil, err
	}
	return rxe.Datagram{AH: ah, QPN: reply.Peer.QPN, QKey: reply.Peer.QKey}, reply.Peer.PrivateData, nil
}

// An Announcement answers the lookups for a port.
type Announcement struct {
	m        manager
	addr     netip.AddrPort
	endpoint *core.Endpoint
}

// Announce answers lookups for a port, or for a free one if port is 0, with the
// number and Q_Key of an active UD queue pair.
//
// If answer is not nil, it is called in the background for each lookup, maybe for
// several at once. It returns private data for the peer, and whether to accept.
// More than MaxAnswerData bytes make it a refusal with none.
func Announce(q *rxe.QP, port uint16, answer func(from netip.AddrPort, peerData []byte) (privateData []byte, ok bool)) (_ *Announcement, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("announcing port %d: %w", port, err)
		}
	}()
	m, err := managerOf(q)
	if err != nil {
		return nil, err
	}
	attr, err := q.Query()
	if err != nil {
		return nil, err
	}
	if q.Type() != rxe.UD || attr.State != rxe.StateRTS || attr.QKey == 0 {
		return nil, errs.Invalidf("QP %v is %v, in %v, with Q_Key %#x; it must be UD, after Activate(cm.QKey) or another key that is not 0", q.QPN(), q.Type(), attr.State, attr.QKey)
	}
	if answer == nil {
		answer = func(netip.AddrPort, []byte) ([]byte, bool) { return nil, true }
	}
	a := &Announcement{m: m}
	a.endpoint, a.addr, err = m.listen(datagramConfig(), port, func(event core.Event) {
		if event.Kind != core.ConnectRequest {
			return
		}
		e, from := event.Endpoint, event.Endpoint.RemoteAddr()
		m.engine.Go(func() { // answer must run outside the lock
			data, ok := answer(from, event.Peer.PrivateData)
			m.Run(func() {
				defer e.Close() // which refuses, if the call below fails
				if ok {
					_ = e.Accept(core.Params{QPN: q.QPN(), QKey: attr.QKey, PrivateData: data})
				} else {
					_ = e.Reject(0, data)
				}
			})
		})
	})
	if err != nil {
		return nil, err
	}
	return a, nil
}

// Addr returns an address to look up: the device's first, and the port.
func (a *Announcement) Addr() netip.AddrPort { return a.addr }

// Close frees the port. The queue pair goes on working for those who know it.
func (a *Announcement) Close() error {
	a.m.Run(a.endpoint.Close)
	return nil
}
