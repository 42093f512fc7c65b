package conformance

import (
	"fmt"
	"strings"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// wrongKey flips bits in both parts of a key: its index, and the byte that guards against reuse.
const wrongKey packet.Key = 0x00550055

// aim changes the memory that a request names.
func aim(p *packet.Packet, addr uint64, key packet.Key) {
	p.RETH.Addr, p.RETH.RKey, p.AtomicETH.Addr, p.AtomicETH.RKey = addr, key, addr, key
}

// expectDenied expects a request for the given memory to be refused, and the QP's region to be untouched.
func (q *QP) expectDenied(w Work, addr uint64, key packet.Key, done ...*Message) {
	p := q.requestAt(w, 0).first()
	aim(p, addr, key)
	q.expectRefusal(packet.NAKRemoteAccess, p)
	q.alsoExpectMemory(done...)
}

func (r *region) end() uint64 { return r.Addr + uint64(r.Length) }

func responderAccessCases() []Case {
	var cases []Case
	for _, op := range []struct {
		name   string
		work   Work
		access qp.Access
	}{
		{"WRITE", Write(16), qp.RemoteWrite},
		{"READ", Read(16), qp.RemoteRead},
		{"atomic", FetchAdd(1), qp.RemoteAtomic},
	} {
		add := func(name, rule, source string, script func(*T)) {
			cases = append(cases, Case{fmt.Sprintf("responder/access/%s-%s", strings.ToLower(op.name), name), fmt.Sprintf(rule, op.name), source, script})
		}
		add("wrong-key", "Any %s with an unknown key draws a remote-access NAK.", fromRKey, func(t *T) {
			q := t.Connect(packet.RC, Destructive())
			q.expectDenied(op.work, q.region.Addr, q.region.RKey^wrongKey)
		})
		add("past-end", "Any %s that reaches past the end of its region draws a remote-access NAK.", fromRKey, func(t *T) {
			q := t.Connect(packet.RC, Destructive())
			addr := q.region.end() - uint64(op.work.Length) + 1
			if op.work.isAtomic() {
				addr = (addr + wordLen - 1) / wordLen * wordLen
			}
			q.expectDenied(op.work, addr, q.region.RKey)
		})
		add("region-forbids", "Any %s that its region does not permit draws a remote-access NAK.", fromRKey, func(t *T) {
			q := t.Connect(packet.RC, regionAccess(agent.AccessRemote&^op.access))
			q.expectDenied(op.work, q.region.Addr, q.region.RKey)
		})
		add("qp-forbids", "Any %s that the QP does not permit is an invalid request.", fromQPAccess, func(t *T) {
			q := t.Connect(packet.RC, qpAccess(agent.AccessRemote&^op.access))
			q.expectRefusal(packet.NAKInvalidRequest, q.Request(op.work).first())
			q.alsoExpectMemory()
		})
	}
	return append(cases, []Case{
		{"responder/access/last-byte", "The last byte of a region can be written.", fromRKey, func(t *T) {
			q := t.Connect(packet.RC)
			m := q.requestAt(Write(1), q.region.Length-1)
			q.exchange(m)
			q.ExpectMemory(m)
		}},
		{"responder/access/before-start", "A WRITE that starts before its region draws a remote-access NAK.", fromRKey, func(t *T) {
			q := t.Connect(packet.RC, Destructive())
			start := q.region.Addr
			if f := t.tester.fixed; f != nil {
				start = f.VA
			}
			q.expectDenied(Write(16), start-1, q.region.RKey)
		}},
		{"responder/access/whole-length", "The whole length of a WRITE is checked at its first packet.", fromRKey, func(t *T) {
			q := t.Connect(packet.RC, Destructive())
			p := q.Request(Write(q.threePackets())).first()
			p.RETH.Addr = q.region.end() - uint64(2*q.MTU())
			q.expectRefusal(packet.NAKRemoteAccess, p)
			q.alsoExpectMemory()
		}},
		{"responder/access/other-domain", "A region of another protection domain is out of reach.", fromRKey, func(t *T) {
			t.needHost()
			q := t.Connect(packet.RC)
			q.region = t.newRegion(t.allocPD(), 64, q.regionAccess)
			q.expectDenied(Write(16), q.region.Addr, q.region.RKey)
		}},
		{"responder/access/deregistered", "A key stops working when its region is deregistered, even one that was just used.", "ibv_reg_mr(3); " + fromRKey, func(t *T) {
			t.needHost()
			q := t.Connect(packet.RC)
			m := q.do(Write(16))
			t.must(t.verbs().DeregMR(q.region.Handle))
			t.event("region deregistered")
			q.expectDenied(Write(16), q.region.Addr, q.region.RKey, m)
		}},
	}...)
}
