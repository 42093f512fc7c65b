package cases

import (
	"fmt"
	"strings"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// wrongKey flips bits in both parts of a key: its index, and the byte that guards against reuse.
const wrongKey packet.Key = 0x00550055

// aim changes the memory that a request names.
func aim(p *packet.Packet, addr uint64, key packet.Key) {
	p.RETH.Addr = addr
	p.RETH.RKey = key
	p.AtomicETH.Addr = addr
	p.AtomicETH.RKey = key
}

// expectDenied expects a request for the given memory to be refused, and the QP's region to be untouched.
func expectDenied(q *tester.QP, w tester.Work, addr uint64, key packet.Key, done ...*tester.Message) {
	p := q.RequestAt(w, 0).First()
	aim(p, addr, key)
	q.ExpectRefusal(packet.NAKRemoteAccess, p)
	q.AlsoExpectMemory(done...)
}

func responderAccessCases() []goCase {
	var cases []goCase
	for _, op := range []struct {
		name   string
		work   tester.Work
		access qp.Access
	}{
		{"WRITE", tester.Write(16), qp.RemoteWrite},
		{"READ", tester.Read(16), qp.RemoteRead},
		{"atomic", tester.FetchAdd(1), qp.RemoteAtomic},
	} {
		add := func(name, rule, source string, script func(*tester.T)) {
			cases = append(cases, goCase{fmt.Sprintf("responder/access/%s-%s", strings.ToLower(op.name), name), fmt.Sprintf(rule, op.name), source, script})
		}
		add("wrong-key", "Any %s with an unknown key draws a remote-access NAK.", fromRKey, func(t *tester.T) {
			q := t.Connect(packet.RC, tester.Destructive())
			expectDenied(q, op.work, q.Region.Addr, q.Region.RKey^wrongKey)
		})
		add("past-end", "Any %s that reaches past the end of its region draws a remote-access NAK.", fromRKey, func(t *tester.T) {
			q := t.Connect(packet.RC, tester.Destructive())
			addr := q.Region.End() - uint64(op.work.Length) + 1
			if op.work.IsAtomic() {
				addr = (addr + tester.WordLen - 1) / tester.WordLen * tester.WordLen
			}
			expectDenied(q, op.work, addr, q.Region.RKey)
		})
		add("region-forbids", "Any %s that its region does not permit draws a remote-access NAK.", fromRKey, func(t *tester.T) {
			q := t.Connect(packet.RC, tester.RegionAccess(agent.AccessRemote&^op.access))
			expectDenied(q, op.work, q.Region.Addr, q.Region.RKey)
		})
		add("qp-forbids", "Any %s that the QP does not permit is an invalid request.", fromQPAccess, func(t *tester.T) {
			q := t.Connect(packet.RC, tester.QPAccess(agent.AccessRemote&^op.access))
			q.ExpectRefusal(packet.NAKInvalidRequest, q.Request(op.work).First())
			q.AlsoExpectMemory()
		})
	}
	return append(cases, []goCase{
		{"responder/access/last-byte", "The last byte of a region can be written.", fromRKey, func(t *tester.T) {
			q := t.Connect(packet.RC)
			m := q.RequestAt(tester.Write(1), q.Region.Length-1)
			q.Exchange(m)
			q.ExpectMemory(m)
		}},
		{"responder/access/before-start", "A WRITE that starts before its region draws a remote-access NAK.", fromRKey, func(t *tester.T) {
			q := t.Connect(packet.RC, tester.Destructive())
			start := q.Region.Addr
			if f := t.Fixed; f != nil {
				start = f.VA
			}
			expectDenied(q, tester.Write(16), start-1, q.Region.RKey)
		}},
		{"responder/access/whole-length", "The whole length of a WRITE is checked at its first packet.", fromRKey, func(t *tester.T) {
			q := t.Connect(packet.RC, tester.Destructive())
			p := q.Request(tester.Write(q.ThreePackets())).First()
			p.RETH.Addr = q.Region.End() - uint64(2*q.MTU())
			q.ExpectRefusal(packet.NAKRemoteAccess, p)
			q.AlsoExpectMemory()
		}},
		{"responder/access/other-domain", "A region of another protection domain is out of reach.", fromRKey, func(t *tester.T) {
			t.NeedHost()
			q := t.Connect(packet.RC)
			q.Region = t.NewRegion(t.AllocPD(), 64, q.RegionAccess)
			expectDenied(q, tester.Write(16), q.Region.Addr, q.Region.RKey)
		}},
		{"responder/access/deregistered", "A key stops working when its region is deregistered, even one that was just used.", "ibv_reg_mr(3); " + fromRKey, func(t *tester.T) {
			t.NeedHost()
			q := t.Connect(packet.RC)
			m := q.Do(tester.Write(16))
			t.Must(t.Verbs().DeregMR(q.Region.Handle))
			t.Event("region deregistered")
			expectDenied(q, tester.Write(16), q.Region.Addr, q.Region.RKey, m)
		}},
	}...)
}
