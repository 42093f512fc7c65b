package analyze

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"
	"unicode"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

const maxCMEvents = 1000 // listed in a report

// An agreement is what CM settled about a flow's sender.
type agreement struct {
	mtu       int // 0 if CM was not seen
	firstPSN  packet.PSN
	resources int // READs and atomics that it can serve at once
	timeout   time.Duration
}

// An exchange of CM messages is kept as a flow, under each side's ID. Its qp and
// sourceQP are the QPs being connected, so that a filter by QP finds it.
type exchangeKey struct {
	owner netip.Addr
	id    mad.CommID
}

type cmEvent struct {
	CMEvent
	flow *flow
}

func (a *analysis) exchange(p *seen, owner netip.Addr, id mad.CommID) *flow {
	key := exchangeKey{owner, id}
	if f := a.exchanges[key]; f != nil {
		return f
	}
	f := a.flows.add(flowKey{hosts: hosts{p.envelope.Src, p.envelope.Dst}}, p.moment)
	if f == nil {
		return &a.flows.other
	}
	f.management = true
	a.exchanges[key] = f
	return f
}

func (a *analysis) cmMessage(p *seen) {
	src, dst := p.envelope.Src, p.envelope.Dst
	m, err := mad.Parse(p.Payload[:min(len(p.Payload), p.payloadLen)])
	if err != nil {
		p.flow = a.exchange(p, netip.Addr{}, 0)
		if p.icrc == icrcGood && errors.Is(err, mad.ErrMalformed) {
			a.remark(Violation, p, topicCM, "%v sends QP1 a %v", src, err)
		}
		return
	}
	// A message after the first belongs to the exchange that its receiver knows by theirs.
	join := func(ours, theirs mad.CommID) {
		p.flow = a.exchanges[exchangeKey{src, ours}]
		if p.flow == nil {
			p.flow = a.exchange(p, dst, theirs)
		}
	}
	var words string
	switch m := m.Message.(type) {
	case *mad.REQ:
		words = a.connectRequest(p, m)
	case *mad.REP:
		words = a.connectReply(p, m)
	case *mad.MRA:
		join(m.LocalID, m.RemoteID)
		words = fmt.Sprintf("needs up to %v more to answer", ladder.Round(m.ServiceTimeout.Duration()))
	case *mad.REJ:
		join(m.LocalID, m.RemoteID)
		words = fmt.Sprintf("rejects the connection with reason %d: %v%s", m.Reason, m.Reason, privateData(m.PrivateData[:]))
		a.find(Warning, p.flow, p.moment, topicCM, "%v %s", src, words)
	case *mad.RTU:
		join(m.LocalID, m.RemoteID)
		words = "confirms: the connection is ready to use"
	case *mad.DREQ:
		join(m.LocalID, m.RemoteID)
		words = fmt.Sprintf("asks to disconnect from QP %v", m.RemoteQPN)
	case *mad.DREP:
		join(m.LocalID, m.RemoteID)
		words = "confirms: disconnected"
	case *mad.SIDRREQ:
		p.flow = a.exchange(p, src, m.RequestID)
		words = fmt.Sprintf("asks %v which UD QP serves %v", dst, m.ServiceID)
	case *mad.SIDRREP:
		p.flow = a.exchange(p, dst, m.RequestID)
		words = fmt.Sprintf("answers: QP %v, with Q_Key %#x", m.QPN, m.QKey)
		p.flow.qp = m.QPN
		if m.Status != mad.SIDRSuccess {
			words = fmt.Sprintf("refuses the lookup with status %d: %v", m.Status, m.Status)
			a.find(Warning, p.flow, p.moment, topicCM, "%v %s", src, words)
		}
	}
	words = fmt.Sprintf("%v %s", src, words)
	a.annotate("", p, "%s", words)
	if len(a.cmEvents) < maxCMEvents {
		a.cmEvents = append(a.cmEvents, cmEvent{CMEvent{p.frame, p.time, m.Message.Attribute().String(), words}, p.flow})
	} else {
		p.flow.omitted++
	}
	if p.DETH.QKey != packet.GSIQKey {
		a.remark(Warning, p, topicCM, "%v sends CM messages with Q_Key %#x; QP1 drops all but %#x", src, p.DETH.QKey, packet.GSIQKey)
	}
}

func (a *analysis) connectRequest(p *seen, m *mad.REQ) string {
	f := a.exchange(p, p.envelope.Src, m.LocalID)
	if f.agreed.mtu != 0 && (f.sourceQP != m.QPN || f.agreed.firstPSN != m.StartingPSN) {
		delete(a.exchanges, exchangeKey{p.envelope.Src, m.LocalID}) // the ID is in use for a new connection
		f = a.exchange(p, p.envelope.Src, m.LocalID)
	}
	p.flow = f
	verb := "asks"
	f.asked++
	if f.asked > 1 {
		verb = "asks again"
	}
	if f.management {
		f.sourceQP = m.QPN
		f.agreed = agreement{m.MTU.Bytes(), m.StartingPSN, int(m.ResponderResources), m.Primary.ACKTimeout.Duration()}
		if m.Transport == mad.UC {
			f.transport = packet.UC
		}
	}
	return fmt.Sprintf("%s to connect its %v QP %v to %v at %v: MTU %d, expects PSN %d, READ depth %d out and %d in",
		verb, m.Transport, m.QPN, m.ServiceID, p.envelope.Dst, m.MTU.Bytes(), m.StartingPSN, m.InitiatorDepth, m.ResponderResources)
}

func (a *analysis) connectReply(p *seen, m *mad.REP) string {
	f := a.exchange(p, p.envelope.Dst, m.RemoteID)
	p.flow = f
	if f.management && f.qp != m.QPN {
		f.qp = m.QPN
		if len(a.exchanges) < 2*maxFlows {
			a.exchanges[exchangeKey{p.envelope.Src, m.LocalID}] = f
		}
		if f.agreed.mtu != 0 {
			a.connect(f, m, p.moment)
		}
	}
	return fmt.Sprintf("accepts with QP %v: expects PSN %d, READ depth %d out and %d in", m.QPN, m.StartingPSN, m.InitiatorDepth, m.ResponderResources)
}

// connect opens the two flows that a REQ and its REP describe. Each message
// gives the first PSN that its sender expects, which is the other side's to send.
func (a *analysis) connect(request *flow, reply *mad.REP, at moment) {
	active := a.flows.open(flowKey{hosts: request.hosts, qp: reply.QPN}, at)
	passive := a.flows.open(flowKey{hosts: request.reversed(), qp: request.sourceQP}, at)
	if active == nil || passive == nil {
		return
	}
	active.agreed = agreement{request.agreed.mtu, reply.StartingPSN, request.agreed.resources, request.agreed.timeout}
	passive.agreed = agreement{request.agreed.mtu, request.agreed.firstPSN, int(reply.ResponderResources), request.agreed.timeout}
	active.transport = request.transport
	passive.transport = request.transport
	active.setUp = request
	a.flows.pair(active, passive, PairedByCM)
}

func (a *analysis) checkFirstPSN(f *flow, p *seen) {
	const farthestGap = 1 << 16
	if f.agreed.mtu == 0 {
		return
	}
	if ahead := p.PSN.Sub(f.agreed.firstPSN); ahead < 0 || ahead > farthestGap {
		a.remark(Warning, p, topicFirstPSN, "wrong first PSN: %v starts at %d, but %v said in CM that it expects %d", f.src, p.PSN, f.dst, f.agreed.firstPSN)
	} else if ahead > 0 {
		f.requests.oldest = f.agreed.firstPSN
		a.openGap(f, f.agreed.firstPSN, p.PSN, p)
	}
}

// privateData describes what an application put in a message, if anything.
func privateData(b []byte) string {
	text := strings.TrimRight(string(b), "\x00")
	switch {
	case text == "":
		return ""
	case strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsPrint(r) }):
		return fmt.Sprintf("; private data %x", text)
	}
	return fmt.Sprintf("; private data %q", text)
}
