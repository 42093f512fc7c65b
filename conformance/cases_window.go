package conformance

import (
	"fmt"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// Where in a QP's region its window lies.
const windowOffset, windowLen = 256, 64

// A window is a memory window over part of a region that allows no remote access by itself.
type window struct {
	*QP
	kind   agent.MWType
	handle agent.MWHandle
	key    packet.Key
}

func newWindow(t *T, kind agent.MWType, access qp.Access) *window {
	if h := t.needHost(); kind == agent.MWType1 && !h.WindowsType1 || kind == agent.MWType2 && !h.WindowsType2 {
		t.Skip(fmt.Sprintf("the device has no memory windows of type %d", kind))
	}
	q := t.Connect(packet.RC, regionAccess(qp.BindWindows))
	mw, err := t.verbs().AllocMW(t.pd, kind)
	t.must(err)
	w := &window{q, kind, mw.Handle, mw.RKey}
	w.bind(access)
	return w
}

func (w *window) addr() uint64 { return w.region.Addr + windowOffset }

func (w *window) bind(access qp.Access) {
	t := w.t
	wr := agent.SendWR{ID: t.newID(), Opcode: qp.BindWindow, Flags: qp.Signaled, Bind: agent.Bind{
		MW: w.handle, MR: w.region.Handle, Addr: w.addr(), Length: windowLen, Access: access,
		RKey: w.key&^0xff | (w.key+1)&0xff,
	}}
	t.event("post #%d: bind a window of %d B", wr.ID, windowLen)
	var err error
	if w.kind == agent.MWType1 {
		w.key, err = t.verbs().BindMW(w.QP.handle, wr)
	} else {
		w.key, err = wr.Bind.RKey, t.verbs().PostSend(w.QP.handle, []agent.SendWR{wr})
	}
	t.must(err)
	w.expectCompleted(w.sendCQ, wr.ID, Success)
}

// use carries out work on the whole window.
func (w *window) use(work func(length int) Work) *Message {
	m := w.requestAt(work(windowLen), windowOffset)
	m.first().RETH.RKey = w.key
	w.exchange(m)
	return m
}

func windowCases() []Case {
	const readWrite = qp.RemoteRead | qp.RemoteWrite
	var cases []Case
	for _, kind := range []agent.MWType{agent.MWType1, agent.MWType2} {
		cases = append(cases, []Case{
			{fmt.Sprintf("responder/window/type%d", kind), fmt.Sprintf("The key of a type %d window gives access that its region's own key does not.", kind), fromWindows, func(t *T) {
				w := newWindow(t, kind, readWrite)
				m := w.use(Write)
				w.use(Read)
				w.expectDenied(Write(16), w.addr(), w.region.RKey, m)
			}},
			{fmt.Sprintf("responder/window/type%d-bounds", kind), fmt.Sprintf("The key of a type %d window reaches only the window, not the rest of its region.", kind), "ibv_bind_mw(3)", func(t *T) {
				w := newWindow(t, kind, readWrite)
				w.expectDenied(Write(16), w.addr()+windowLen-15, w.key)
			}},
		}...)
	}
	return append(cases, []Case{
		{"responder/window/permissions", "A window that was bound for reading cannot be written.", fromWindows, func(t *T) {
			w := newWindow(t, agent.MWType1, qp.RemoteRead)
			w.use(Read)
			w.expectDenied(Write(16), w.addr(), w.key)
		}},
		{"responder/window/rebound", "Binding a window again revokes its old key.", fromWindows, func(t *T) {
			w := newWindow(t, agent.MWType1, readWrite)
			old := w.key
			w.bind(readWrite)
			w.expectDenied(Write(16), w.addr(), old, w.use(Write))
		}},
		{"responder/window/other-qp", "A type 2 window works only on the QP that bound it.", "rxe_mw.c rxe_lookup_mw", func(t *T) {
			w := newWindow(t, agent.MWType2, readWrite)
			other := t.Connect(packet.RC)
			other.region = w.region
			other.expectDenied(Write(16), w.addr(), w.key)
		}},
		{"responder/window/local-invalidate", "A local invalidate revokes a window's key.", "rxe_mw.c rxe_invalidate_mw", func(t *T) {
			w := newWindow(t, agent.MWType2, readWrite)
			m := w.use(Write)
			wr := agent.SendWR{ID: t.newID(), Opcode: qp.LocalInvalidate, Flags: qp.Signaled, InvalidateKey: w.key}
			t.must(t.verbs().PostSend(w.QP.handle, []agent.SendWR{wr}))
			w.expectCompleted(w.sendCQ, wr.ID, Success)
			w.expectDenied(Write(16), w.addr(), w.key, m)
		}},
		{"responder/window/send-invalidate", "A SEND with invalidate revokes the key that it names, and the completion says which.", "rxe_resp.c execute and do_complete", func(t *T) {
			w := newWindow(t, agent.MWType2, readWrite)
			m := w.use(Write)
			w.deliver(Work{Op: packet.OpSend, Length: 16, Invalidate: w.key})
			w.expectDenied(Write(16), w.addr(), w.key, m)
		}},
	}...)
}
