//go:build linux && (amd64 || arm64)

package check

import (
	"cmp"
	"fmt"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/transport/incident"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// handleIncident runs inside one of the engine's tasks.
func (d *Device) handleIncident(i *incident.Incident) {
	d.checker.mu.Lock()
	defer d.checker.mu.Unlock()
	if i.QP == nil {
		d.droppedForNoQP(i)
		return
	}
	q := d.qps[i.QP.Number]
	if q == nil {
		return // the connection manager's
	}
	switch i.Kind {
	case incident.Failed:
		q.sendFailed(i)
	case incident.Refused:
		q.requestRefused(i)
	case incident.Flushed:
		q.flushed(i)
	case incident.Overrun:
		q.overrun(i)
	case incident.Oversize:
		q.oversize(i)
	case incident.Waiting:
		q.waiting(i)
	case incident.Dropped:
		q.dropped(i)
	case incident.FirstPSN:
		q.unexpectedFirstPSN(i)
	}
}

func describeSend(i *incident.Incident) string {
	return "ibv_post_send: " + describe(i.Send.ID, i.Send.Op, incident.Length(i.Send))
}

func (q *QP) describeReceive(i *incident.Incident) string {
	return q.receives.verb() + ": " + describe(i.Recv.ID, qp.Recv, memory.ListLen(i.Recv.SGEs))
}

func (q *QP) sendFailed(i *incident.Incident) {
	p, peer := q.oldest(), q.partner()
	p.failed = true
	if p.cause != nil {
		q.failed = true
		q.cause = p.cause
		return
	}
	var f finding.Finding
	switch reason := i.Explain(); {
	case reason.Cause == incident.Injected:
		f = injected(reason.Text.InVerbs())
	case peer != nil && peer.refusal != nil && (reason.Cause == incident.PeerRefused || reason.Cause == incident.NoAnswer):
		f = *peer.refusal
		peer.refusal = nil
		delete(q.checker.refusing, peer)
		defer func() { peer.cause = q.cause }()
	case q.orphaned():
		q.failed = true
		return
	case reason.Cause == incident.NoReceive && peer != nil && peer.orphaned():
		f = peerEnded(q.peer, finding.Warning)
	case reason.Cause == incident.NoAnswer && q.faultBehind() != "":
		f = injected(q.faultBehind())
	case reason.Cause == incident.NoAnswer:
		f = q.explainSilence(reason)
	default:
		f = q.findingFor(reason, i)
	}
	f.What = describeSend(i) + " ended in " + statusName(i.Status)
	f.Sort = statusName(i.Status)
	f.Places = append([]finding.Place{place("posted at", p.stack)}, f.Places...)
	q.cause = q.checker.report(q, p.step, f)
	q.failed = true
}

// orphaned reports whether the program has ended: both the process that opened the device, and the last to use it. Its
// queue pairs go on for a moment, and resend what was in flight. What they meet then is no mistake of the program's.
func (q *QP) orphaned() bool {
	return process.Ended(q.context.process.PID) && process.Ended(q.context.lastCaller)
}

func peerEnded(peer endpoint, severity finding.Severity) finding.Finding {
	return finding.Finding{Rule: finding.PeerFailed, Severity: severity, Why: []string{fmt.Sprintf("the process of %v had ended", peer)}}
}

// senderEnded reports whether q is connected to a process of the run that has ended.
func (q *QP) senderEnded() bool {
	if peer := q.partner(); peer != nil {
		return peer.orphaned()
	}
	from := q.checker.devices[q.peer.addr]
	if from == nil {
		return false
	}
	destroyed, found := from.destroyed.get(q.peer.qpn)
	return found && from.qps[q.peer.qpn] == nil && destroyed.orphaned()
}

// requestRefused keeps the reason for the failure of its requester, if that is in the run and will hear of it.
func (q *QP) requestRefused(i *incident.Incident) {
	f := q.findingFor(i.Explain(), i)
	sender := endpoint{i.QP.Route.Dst, i.QP.Attr.DestQPN}
	if q.senderEnded() {
		f = peerEnded(sender, finding.Note)
	}
	f.What = fmt.Sprintf("QP %v refused a request from %v", i.QP.Number, sender)
	switch {
	case q.qpType == qp.UD && !i.Ends():
		f.What = fmt.Sprintf("QP %v dropped a datagram", i.QP.Number)
	case i.Recv != nil && i.Ends():
		f.What = q.describeReceive(i) + " ended in " + statusName(i.Status)
	}
	if i.Recv != nil {
		f.Places = append([]finding.Place{place("receive posted at", q.receives.takenWithID(i.Recv.ID).stack)}, f.Places...)
	}
	switch {
	case !i.Ends():
		q.checker.report(q, nil, f)
	case q.qpType == qp.RC && q.partner() != nil:
		q.failed = true
		q.refusal = &f
		q.checker.refusing[q] = true
		if i.Packet != nil {
			q.refusedPost = q.partner().startedAt(i.Packet.PSN).stack
		}
	default:
		q.cause = q.checker.report(q, nil, f)
		q.failed = true
	}
}

// reportRefusal gives up waiting for the requester's failure. The finding has the same location either way.
func (q *QP) reportRefusal() {
	if q.refusal != nil {
		q.refusal.Places = append([]finding.Place{place("posted at", q.refusedPost)}, q.refusal.Places...)
		q.cause = q.checker.report(q, nil, *q.refusal)
		q.refusal = nil
		delete(q.checker.refusing, q)
	}
}

// findingFor adds to a reason its rule, its fix, and what the records know.
func (q *QP) findingFor(reason incident.Reason, i *incident.Incident) finding.Finding {
	f := finding.Finding{Rule: finding.BadRequest, Severity: finding.Error, Why: []string{reason.Text.InVerbs()}}
	region, peer := q.device.regions[reason.Target.Key], cmp.Or(q.partner(), new(QP))
	switch reason.Cause {
	case incident.UnknownKey:
		f.Rule = finding.UnknownKey
		f.Fix = "take an lkey from the buffer's own ibv_mr, and an rkey from the peer's"
		if gone, found := q.device.deregistered.get(reason.Target.Key); found && region == nil {
			f.Why = append(f.Why, "its region has been deregistered")
			f.Fix = "call ibv_dereg_mr only when neither end will use the key again"
			f.Places = append(f.Places, place("deregistered at", gone.deregisteredAt))
			region = gone
		}
		if region == nil {
			q.device.explainForeignKey(&f, reason.Target.Key)
		}
	case incident.OtherDomain:
		f.Rule = finding.WrongPD
		f.Fix = "give ibv_reg_mr the PD of the QP, or for a receive on an SRQ, that of the SRQ"
		f.Places = append(f.Places, place("QP created at", q.created))
	case incident.RegionRights:
		f.Rule = finding.RegionAccess
		f.Fix = "give ibv_reg_mr " + accessName(reason.Target.Need)
	case incident.OutOfRange:
		f.Rule = finding.OutOfRange
		f.Fix = "check the address and the length, or register all that they cover"
	case incident.Unmapped:
		if region != nil && region.orphaned() { // a program may exit with work in flight
			f.Rule = finding.PeerFailed
			f.Severity = finding.Note
			f.Why = []string{"the process that registered the memory has ended"}
			break
		}
		f.Rule = finding.RegionUnmapped
		f.Fix = unmapFix
		if region != nil {
			f.Places = append(f.Places, place("unmapped at", region.unmappedAt))
		}
	case incident.QPRights:
		f.Rule = finding.QPAccess
		f.Fix = fmt.Sprintf("put %s in the qp_access_flags of the QP that is the target", accessName(reason.Target.Need))
		f.Places = append(f.Places, place("flags set at", q.accessSet))
	case incident.ShortReceive:
		f.Rule = finding.ShortReceive
		f.Fix = "post receives that hold the longest message"
	case incident.NoReceive:
		f.Rule = finding.NoReceive
		f.Fix = receiveFix
	case incident.WrongMTU:
		f.Rule = finding.WrongMTU
		f.Fix = "give both QPs the same path_mtu"
		if peer.connected {
			f.Why = append(f.Why, fmt.Sprintf("its peer, %v, has path_mtu %d", q.peer, abi.MTUBytes(peer.given.PathMTU)))
		}
		f.Places = append(f.Places, place("one set at", q.rtr), place("the other at", peer.rtr))
	case incident.ReadDepth:
		f.Rule = finding.ReadDepth
		f.Fix = depthFix
	case incident.PeerRefused:
		f.Rule = finding.PeerRefused
		f.Fix = lookAtPeer[i.Status] + "; `gorxe run` at that end would say which"
	}
	if region != nil {
		f.Places = append(f.Places, place("registered at", region.registered))
	}
	return f
}

const (
	receiveFix = "have the peer post its receive before this side sends"
	depthFix   = "set max_rd_atomic to at least 1, and to no more than the peer's max_dest_rd_atomic"
	unmapFix   = "call ibv_dereg_mr before the memory is unmapped, and register new memory anew even at the same address"
)

var lookAtPeer = map[qp.Status]string{
	qp.RemoteAccessError:    "at the peer, check that the region with that rkey is still registered, in the QP's PD, covers the range and has the IBV_ACCESS_REMOTE flag",
	qp.RemoteInvalidRequest: "at the peer, check the QP's path_mtu, qp_access_flags and max_dest_rd_atomic, and that its receive is long enough",
	qp.RemoteOperationError: "at the peer, check the lkey and the range of its receive, and that the region has IBV_ACCESS_LOCAL_WRITE",
}

func (q *QP) flushed(i *incident.Incident) {
	var p *post
	if i.Send != nil {
		p = q.oldest()
		p.failed = true
	} else {
		p = q.receives.takenWithID(i.Recv.ID)
	}
	switch {
	case q.refusal != nil:
		q.refusal.Flushed++
	case q.cause != nil:
		q.checker.log.AddFlush(q.cause)
	case q.device.engine.CheckPresent() != nil:
		f := injected("a fault has removed its device")
		f.What = fmt.Sprintf("the work of QP %v ended in %s", i.QP.Number, statusName(qp.Flushed))
		q.cause = q.checker.report(q, p.step, f)
	case i.Send == nil: // receives are posted ahead, so every connection ends with some
	case !q.failed && !q.checker.log.Repeat(finding.Flushed, finding.Note, "", p.stack):
		q.checker.report(q, p.step, finding.Finding{
			Rule: finding.Flushed, Severity: finding.Note, What: describeSend(i) + " ended in " + statusName(qp.Flushed),
			Why:    []string{fmt.Sprintf("the program had moved QP %v to ERR, by ibv_modify_qp or rdma_disconnect", i.QP.Number)},
			Fix:    "wait for completions before that, or take this status as the end of the connection",
			Places: []finding.Place{place("posted at", p.stack), place("moved to ERR at", q.stoppedAt)},
		})
	}
}

func (q *QP) overrun(i *incident.Incident) {
	if q.orphaned() {
		q.failed = true
		return
	}
	cq, severity := q.sendCQ, finding.Error
	if i.Completion.Op >= qp.Recv {
		cq = q.recvCQ
	}
	if i.Completion.Status == qp.Flushed {
		severity = finding.Warning // a program that is closing may not care
	}
	cause := q.checker.report(q, nil, finding.Finding{
		Rule: finding.CQOverrun, Severity: severity,
		What:   fmt.Sprintf("IBV_EVENT_CQ_ERR: the completion of wr_id %d on QP %v was lost, and the QP has failed", i.Completion.ID, i.QP.Number),
		Why:    []string{fmt.Sprintf("the CQ holds %d, and that many were waiting to be polled", cq.ring.Depth())},
		Fix:    cqFix,
		Places: []finding.Place{place("CQ created at", cq.created)},
	})
	q.cause = cmp.Or(q.cause, cause)
	q.failed = true
}

func (q *QP) oversize(i *incident.Incident) {
	p := q.nextToStart()
	q.checker.report(q, p.step, finding.Finding{
		Rule: finding.DatagramTooLong, Severity: finding.Error, What: describeSend(i) + " was not sent, although it ends in IBV_WC_SUCCESS",
		Why:    []string{fmt.Sprintf("a datagram is one packet, and the port's active_mtu is %d", i.QP.Attr.PathMTU)},
		Fix:    "send at most the active_mtu of ibv_query_port at a time",
		Places: []finding.Place{place("posted at", p.stack)},
	})
}

// waiting makes a note, which explains a program that hangs. If the send gets through, Pop reports the time lost.
func (q *QP) waiting(i *incident.Incident) {
	p := q.oldest()
	p.waited += i.Wait
	if q.checker.log.Repeat(finding.NoReceive, finding.Note, "", p.stack) {
		return
	}
	q.checker.report(q, p.step, finding.Finding{
		Rule: finding.NoReceive, Severity: finding.Note, What: describeSend(i) + " had to wait", Fix: receiveFix,
		Why:    []string{fmt.Sprintf("%v had no receive posted; with rnr_retry %d, the wait is for ever", q.peer, qp.RNRRetryForever)},
		Places: []finding.Place{place("posted at", p.stack)},
	})
}

// senderOf returns the queue pair in the run that sent a packet, or nil, and its request if that is known.
func (d *Device) senderOf(i *incident.Incident) (*QP, *post) {
	var sender *QP
	switch from := d.checker.devices[i.Source]; {
	case from == nil:
	case i.Packet.Opcode.Has(packet.HasDETH):
		sender = from.qps[i.Packet.DETH.SourceQP]
	default:
		sender = from.byPeer[endpoint{d.addr, i.Packet.DestQP}]
	}
	if sender == nil {
		return nil, new(post)
	}
	return sender, sender.startedAt(i.Packet.PSN)
}
