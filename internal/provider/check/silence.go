//go:build linux && (amd64 || arm64)

package check

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/transport/incident"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// This file explains the packets that get no answer: to their sender when its retries run out,
// and at the end that drops them. Late packets are normal, so on RC a drop is only a note.

const (
	destFix  = "give each QP the qp_num and the GID of the other, as dest_qp_num and ah_attr.grh.dgid"
	readyFix = "have the peer say that it has reached RTR, before this side sends"
	psnFix   = "make each QP's rq_psn the sq_psn of the other"
	addrFix  = "give each gorxe an --addr that the other host can reach"
)

// explainSilence says why an RC request ran out of retries.
func (q *QP) explainSilence(reason incident.Reason) finding.Finding {
	because := func(rule finding.Rule, why, fix string, places ...finding.Place) finding.Finding {
		f := finding.Finding{Rule: rule, Severity: finding.Error, Why: []string{why}, Fix: fix, Places: places}
		if rule == finding.NoAnswer || rule == finding.PeerFailed {
			f.Severity = finding.Warning // a sound program outlives a peer or a link that has gone
		}
		return f
	}
	for _, end := range []*QP{q, q.partner()} {
		if end != nil && end.misfits && end.device.lostToMisfit() {
			end.device.misfitTold = true
			return *end.device.misfit
		}
	}
	if why, fix := q.checker.brokenPath(q.device.addr, q.peer.addr); why != "" {
		f := because(finding.NoAnswer, reason.Text.InVerbs(), fix, place("connected at", q.rtr))
		f.Why = append(f.Why, why)
		return f
	}
	unanswered := func(fix string) finding.Finding {
		f := because(finding.NoAnswer, reason.Text.InVerbs(), fix, place("connected at", q.rtr))
		if err := q.device.engine.SendError(); err != nil && !errors.Is(err, unix.EMSGSIZE) {
			f.Why = append(f.Why, fmt.Sprintf("this host has refused to send packets of the device: %v", err))
			f.Fix = fmt.Sprintf("check `ip route get %v`, and that the firewall lets out UDP to port 4791", q.peer.addr)
		}
		return f
	}
	d, peer := q.checker.devices[q.peer.addr], q.checker.find(q.peer)
	if d == nil {
		return unanswered(fmt.Sprintf(
			"at the peer, check that the program still runs, that the QP is in RTR or RTS with dest_qp_num %v, dgid %v and rq_psn %d, and that UDP port 4791 gets through",
			q.engine.Number(), q.device.addr, q.given.SendPSN))
	}
	gone := func(how string, at finding.Place) finding.Finding {
		return because(finding.PeerFailed, fmt.Sprintf("%v %s", q.peer, how), "keep both QPs until both ends have polled their last completion", at)
	}
	if destroyed, found := d.destroyed.get(q.peer.qpn); peer == nil && found {
		return gone("has been destroyed, or its process has ended", place("destroyed at", destroyed.destroyedAt))
	}
	switch {
	case peer == nil:
		why := fmt.Sprintf("dest_qp_num is %v, and the device at %v has no such QP", q.peer.qpn, q.peer.addr)
		for _, other := range q.checker.devices {
			if meant := other.byPeer[q.self()]; meant != nil {
				why += fmt.Sprintf("; %v is connected to this one", meant.self())
			}
		}
		f := because(finding.WrongDestQP, why, destFix, place("connected at", q.rtr))
		if d == q.device && d.addr.IsLoopback() {
			f.Fix += "; if the peer is on another host, " + addrFix
		}
		return f
	case peer.qpType != qp.RC:
		return because(finding.WrongDestQP, fmt.Sprintf("%v is a %v QP, and this one is RC", q.peer, peer.qpType), destFix, place("connected at", q.rtr))
	case peer.engine.State() == qp.Error:
		return gone("is in ERR", place("moved to ERR at", peer.stoppedAt))
	case peer.left == q.self() && q.partner() == nil:
		return gone("has been moved to RESET", place("reset at", peer.resetAt))
	case !peer.connected:
		return because(finding.PeerNotReady, fmt.Sprintf("%v had not reached RTR, so it dropped each packet", q.peer), readyFix, place("peer created at", peer.created))
	case peer.peer != q.self():
		return because(finding.WrongDestQP, fmt.Sprintf("this is %v, but its peer, %v, is connected to %v", q.self(), q.peer, peer.peer), destFix,
			place("peer connected at", peer.rtr))
	case peer.given.RecvPSN != q.given.SendPSN:
		return q.wrongPSN(peer)
	}
	return unanswered("the two QPs agree, so packets were lost or late, or the peer reached RTR too late; look at --faults, and raise timeout or retry_cnt")
}

// brokenPath says what is wrong with the way between two addresses, if that is known. No timeout would be long enough then.
func (c *Checker) brokenPath(own, peer netip.Addr) (why, fix string) {
	for _, addr := range []netip.Addr{own, peer} {
		switch d := c.devices[addr]; {
		case d == nil:
		case d.engine.TakenDown():
			return fmt.Sprintf("a fault has taken down the device at %v", addr), ""
		case !d.engine.PortActive():
			return fmt.Sprintf("the port of the device at %v is down", addr), "check the cable, and that `ip link` shows the interface as UP"
		case !d.engine.Addressed():
			return fmt.Sprintf("the host no longer has the address %v", addr), "give the interface its address back; `ip address` shows those that it has"
		}
	}
	switch {
	case c.devices[peer] != nil:
	case own.IsLoopback() && !peer.IsLoopback():
		return fmt.Sprintf("the device is on the loopback address %v, which no other host can answer, and its peer at %v is not", own, peer), addrFix
	case peer.IsLoopback() && !own.IsLoopback():
		return fmt.Sprintf("the peer has given the loopback address %v, which leads back to this host", peer), addrFix
	}
	return "", ""
}

// Routed is told why the largest packets of the queue pair's path MTU will not fit the link, or nil. A program may never send one.
func (q *QP) Routed(err error) {
	q.checker.mu.Lock()
	defer q.checker.mu.Unlock()
	q.misfits = errors.Is(err, engine.ErrMTU)
	if q.misfits {
		q.device.misfit = &finding.Finding{
			Rule: finding.BadAddress, Severity: finding.Error, What: "a packet did not fit the link, and was not sent",
			Why: reasonsOf(err), Places: []finding.Place{place("path_mtu set at", q.rtr)}, Processes: []stack.Process{q.context.process},
		}
	}
}

func (d *Device) lostToMisfit() bool {
	return d.misfit != nil && errors.Is(d.engine.SendError(), unix.EMSGSIZE)
}

func (q *QP) wrongPSN(peer *QP) finding.Finding {
	return finding.Finding{
		Rule: finding.WrongPSN, Severity: finding.Error, Fix: psnFix,
		Why:    []string{fmt.Sprintf("sq_psn is %d, but the rq_psn of %v is %d", q.given.SendPSN, q.peer, peer.given.RecvPSN)},
		Places: []finding.Place{place("sq_psn set at", q.rts), place("rq_psn set at", peer.rtr)},
	}
}

func (q *QP) unexpectedFirstPSN(i *incident.Incident) {
	peer, expected := q.partner(), i.QP.Attr.RecvPSN
	if peer != nil && packet.PSN(peer.given.SendPSN) == expected {
		return // the first packet was lost
	}
	if peer != nil && i.Packet.PSN.Sub(expected) < 0 {
		peer.takenForDuplicate = true
	}
	q.checker.report(q, nil, finding.Finding{
		Rule: finding.WrongPSN, Severity: finding.Note, Fix: psnFix,
		What:   fmt.Sprintf("the first packet for QP %v has PSN %d, but its rq_psn is %d", i.QP.Number, i.Packet.PSN, expected),
		Places: []finding.Place{place("rq_psn set at", q.rtr)},
	})
}

func (d *Device) droppedForNoQP(i *incident.Incident) {
	if _, existed := d.destroyed.get(i.Packet.DestQP); existed || i.Packet.DestQP == packet.GSIQPN {
		return
	}
	d.reportDrop(i, finding.WrongDestQP, finding.Error, func() (why, fix string) {
		return fmt.Sprintf("the device at %v has no such QP", d.addr), "give the sender the qp_num of its peer, as dest_qp_num or remote_qpn"
	})
}

func (q *QP) dropped(i *incident.Incident) {
	switch state := i.QP.State(); {
	case i.Drop == trace.DropQKey:
		q.device.reportDrop(i, finding.WrongQKey, finding.Error, func() (why, fix string) {
			return fmt.Sprintf("its Q_Key is %#x, and the QP's qkey is %#x", uint32(i.Packet.DETH.QKey), uint32(i.QP.Attr.QKey)), "make remote_qkey the qkey of the QP that receives"
		}, place("qkey set at", q.accessSet))
	case i.Drop == trace.DropNoReceive:
		q.device.reportDrop(i, finding.DatagramDropped, finding.Warning, func() (why, fix string) {
			return fmt.Sprintf("the QP had no receive posted, and %v does not send again", q.qpType), receiveFix
		}, place("QP created at", q.created))
	case i.Drop == trace.DropState && state == qp.Reset && i.Source == q.left.addr: // the end of a connection, and not its start
	case i.Drop == trace.DropState && state < qp.RTR:
		q.device.reportDrop(i, finding.PeerNotReady, finding.Warning, func() (why, fix string) {
			return fmt.Sprintf("the QP is in %v, and takes packets from RTR on", state), readyFix
		}, place("QP created at", q.created))
	case i.Drop == trace.DropAddress:
		q.device.reportDrop(i, finding.WrongDestQP, finding.Error, func() (why, fix string) {
			return fmt.Sprintf("the QP is connected to %v", i.QP.Route.Dst), destFix
		}, place("connected at", q.rtr))
	case i.Drop == trace.DropTransport:
		q.device.reportDrop(i, finding.WrongDestQP, finding.Error, func() (why, fix string) {
			return fmt.Sprintf("that is a %v QP", q.qpType), destFix
		}, place("QP created at", q.created))
	}
}

// reportDrop has the given severity only where the drop is the end of a message from the run.
func (d *Device) reportDrop(i *incident.Incident, rule finding.Rule, severity finding.Severity, words func() (why, fix string), places ...finding.Place) {
	sender, p := d.senderOf(i)
	switch {
	case i.Packet.Opcode.Transport() == packet.RC, !i.Packet.Opcode.IsRequest(), sender == nil && rule == finding.WrongDestQP:
		severity = finding.Note
	case sender == nil:
		severity = finding.Warning
	}
	places = append([]finding.Place{place("posted at", p.stack)}, places...)
	if d.checker.log.Repeat(rule, severity, "", finding.Origin(places)) {
		return
	}
	receiver := d.qps[i.Packet.DestQP]
	if receiver != nil && receiver.orphaned() {
		return
	}
	why, fix := words()
	d.checker.report(cmp.Or(sender, receiver), p.step, finding.Finding{
		Rule: rule, Severity: severity, Why: []string{why}, Fix: fix, Places: places,
		What: fmt.Sprintf("a packet (%v) from %v to QP %v was dropped", i.Packet.Opcode, i.Source, i.Packet.DestQP),
	})
}
