//go:build linux && (amd64 || arm64)

package check

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/packet"
)

// This file finds objects of different devices, or of different contexts of one, that are put together.

// habits is what a process has done so far, on any of its contexts.
type habits struct {
	askedLimits bool             // by ibv_query_device
	fitsCM      map[*Device]bool // it has made a PD on librdmacm's context there, or connected a QP
	lastDomain  *life            // the latest PD that it has made
}

func (c *Checker) habitsOf(pid int) *habits {
	h, known := c.habits.get(pid)
	if !known {
		h = &habits{fitsCM: map[*Device]bool{}}
	}
	c.habits.put(pid, h)
	return h
}

func (c *Checker) noteOpener(pid int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.habitsOf(pid)
}

func (h *habits) addDomain(pd *life) {
	h.lastDomain = pd
	if pd.context.opened.InCM() {
		h.fitsCM[pd.context.device] = true
	}
}

// contrast says where an object is, to a program that has used it on d.
func (c *Context) contrast(d *Device) string {
	if c.device == d {
		return "another ibv_context of " + d.name
	}
	return "another device, " + c.device.name
}

func (l *life) ofOtherContext(user *Context) finding.Finding {
	return finding.Finding{
		Rule: finding.WrongDevice, Severity: finding.Error,
		Why:    []string{fmt.Sprintf("the call is on %s, and the %s belongs to %s", user.device.name, l.kind, l.context.contrast(user.device))},
		Fix:    "make all the objects of a QP from one ibv_context",
		Places: []finding.Place{place("created at", l.created), place("opened at", l.context.opened)},
	}
}

// explainForeignKey adds to the finding for a key that d does not have, if another device of the run has it.
func (d *Device) explainForeignKey(f *finding.Finding, key packet.Key) {
	for _, other := range d.checker.devices {
		if m := other.regions[key]; m != nil && other != d {
			f.Why = append(f.Why, fmt.Sprintf("it was used on %s, and is the key of a region on another device, %s", d.name, other.name))
			f.Places = append(f.Places, place("registered at", m.registered))
		}
	}
}

// A bareID is an rdma_cm_id that is on a device, and has not been given a QP. rdma_create_qp refuses a PD of
// another context without any command, so all that shows is an ID that stays bare.
type bareID struct {
	device *Device
	taken  *stack.Stack // the event that put it there
}

// IDPlaced is told that the program takes the event that puts an ID on the device at addr.
func (c *Checker) IDPlaced(site Site, handle uint32, addr netip.Addr) {
	const most = 1024 // an ID counts even after its destroy, and a server may reject requests for ever
	taken := c.walk(site, false)
	c.mu.Lock()
	defer c.mu.Unlock()
	if d := c.devices[addr]; d != nil && len(c.bareIDs) < most {
		c.bareIDs[handle] = bareID{d, taken}
	}
}

// IDHasQP is told of a command that shows that an ID has a QP. qpn is 0 unless the command names it.
func (c *Checker) IDHasQP(call Call, handle uint32, addr netip.Addr, qpn packet.QPN) {
	if !c.Watching() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.bareIDs, handle)
	d := c.devices[addr]
	if d == nil || qpn == 0 {
		return
	}
	if q := d.qps[qpn]; q != nil {
		c.habitsOf(q.context.pid).fitsCM[d] = true // even if it makes its QPs by itself, on any context
		return
	}
	for _, other := range c.devices {
		if q := other.qps[qpn]; q != nil && q.context.pid == call.stack.Process().PID {
			c.report(q, nil, finding.Finding{
				Rule: finding.WrongDevice, Severity: finding.Warning, Fix: cmFix,
				What:   fmt.Sprintf("%s: the ID is on %s, and its QP %v is on another device, %s", call.verb, d.name, qpn, other.name),
				Places: []finding.Place{place("called at", call.stack), place("QP created at", q.created)},
			})
		}
	}
}

const cmFix = "make the PD and the CQs from the ID's own context, id->verbs, once its address is resolved or its request has come"

// explainBareIDs follows a failure of the run. It is a guess, so it gives way to any known cause.
func (c *Checker) explainBareIDs() {
	if c.log.HasCause() {
		return
	}
	for _, handle := range slices.Sorted(maps.Keys(c.bareIDs)) {
		id := c.bareIDs[handle]
		h, _ := c.habits.get(id.taken.Process().PID)
		if h == nil || h.lastDomain == nil || h.fitsCM[id.device] {
			continue
		}
		delete(c.bareIDs, handle)
		pd := h.lastDomain
		c.report(nil, nil, finding.Finding{
			Rule: finding.WrongDevice, Severity: finding.Warning, Fix: cmFix,
			What:   fmt.Sprintf("an rdma_cm_id on %s never got a QP, and the program's PD belongs to %s", id.device.name, pd.context.contrast(id.device)),
			Why:    []string{"rdma_create_qp fails with EINVAL if it is given that PD"},
			Places: []finding.Place{place("PD allocated at", pd.created), place("ID placed at", id.taken)},
		})
	}
}
