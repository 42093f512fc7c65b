package cases

import (
	"fmt"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// Where in a QP's region its window lies.
const windowOffset, windowLen = 256, 64

// A window is a memory window over part of a region that allows no remote access by itself.
type window struct {
	*tester.QP
	kind   agent.MWType
	handle agent.MWHandle
	key    packet.Key
}

func newWindow(t *tester.T, kind agent.MWType, access qp.Access) *window {
	if h := t.NeedHost(); kind == agent.MWType1 && !h.WindowsType1 || kind == agent.MWType2 && !h.WindowsType2 {
		t.Skip(fmt.Sprintf("the device has no memory windows of type %d", kind))
	}
	q := t.Connect(packet.RC, tester.RegionAccess(qp.BindWindows))
	mw, err := t.Verbs().AllocMW(t.PD, kind)
	t.Must(err)
	w := &window{q, kind, mw.Handle, mw.RKey}
	w.bind(access)
	return w
}

func (w *window) addr() uint64 { return w.Region.Addr + windowOffset }

func (w *window) bind(access qp.Access) {
	t := w.T
	wr := agent.SendWR{ID: t.NewID(), Opcode: qp.BindWindow, Flags: qp.Signaled, Bind: agent.Bind{
		MW: w.handle, MR: w.Region.Handle, Addr: w.addr(), Length: windowLen, Access: access,
		RKey: w.key&^0xff | (w.key+1)&0xff,
	}}
	t.Event("post #%d: bind a window of %d B", wr.ID, windowLen)
	var err error
	if w.kind == agent.MWType1 {
		w.key, err = t.Verbs().BindMW(w.Handle, wr)
	} else {
		err = t.Verbs().PostSend(w.Handle, []agent.SendWR{wr})
		w.key = wr.Bind.RKey
	}
	t.Must(err)
	w.ExpectCompleted(w.SendCQ, wr.ID, ibv.Success)
}

// use carries out work on the whole window.
func (w *window) use(work func(length int) tester.Work) *tester.Message {
	m := w.RequestAt(work(windowLen), windowOffset)
	m.First().RETH.RKey = w.key
	w.Exchange(m)
	return m
}

func windowCases() []goCase {
	const readWrite = qp.RemoteRead | qp.RemoteWrite
	var cases []goCase
	for _, kind := range []agent.MWType{agent.MWType1, agent.MWType2} {
		cases = append(cases, []goCase{
			{fmt.Sprintf("responder/window/type%d", kind), fmt.Sprintf("The key of a type %d window gives access that its region's own key does not.", kind), fromWindows, func(t *tester.T) {
				w := newWindow(t, kind, readWrite)
				m := w.use(tester.Write)
				w.use(tester.Read)
				expectDenied(w.QP, tester.Write(16), w.addr(), w.Region.RKey, m)
			}},
			{fmt.Sprintf("responder/window/type%d-bounds", kind), fmt.Sprintf("The key of a type %d window reaches only the window, not the rest of its region.", kind), "ibv_bind_mw(3)", func(t *tester.T) {
				w := newWindow(t, kind, readWrite)
				expectDenied(w.QP, tester.Write(16), w.addr()+windowLen-15, w.key)
			}},
		}...)
	}
	return append(cases, []goCase{
		{"responder/window/permissions", "A window that was bound for reading cannot be written.", fromWindows, func(t *tester.T) {
			w := newWindow(t, agent.MWType1, qp.RemoteRead)
			w.use(tester.Read)
			expectDenied(w.QP, tester.Write(16), w.addr(), w.key)
		}},
		{"responder/window/rebound", "Binding a window again revokes its old key.", fromWindows, func(t *tester.T) {
			w := newWindow(t, agent.MWType1, readWrite)
			old := w.key
			w.bind(readWrite)
			expectDenied(w.QP, tester.Write(16), w.addr(), old, w.use(tester.Write))
		}},
		{"responder/window/other-qp", "A type 2 window works only on the QP that bound it.", "rxe_mw.c rxe_lookup_mw", func(t *tester.T) {
			w := newWindow(t, agent.MWType2, readWrite)
			other := t.Connect(packet.RC)
			other.Region = w.Region
			expectDenied(other, tester.Write(16), w.addr(), w.key)
		}},
		{"responder/window/local-invalidate", "A local invalidate revokes a window's key.", "rxe_mw.c rxe_invalidate_mw", func(t *tester.T) {
			w := newWindow(t, agent.MWType2, readWrite)
			m := w.use(tester.Write)
			wr := agent.SendWR{ID: t.NewID(), Opcode: qp.LocalInvalidate, Flags: qp.Signaled, InvalidateKey: w.key}
			t.Must(t.Verbs().PostSend(w.Handle, []agent.SendWR{wr}))
			w.ExpectCompleted(w.SendCQ, wr.ID, ibv.Success)
			expectDenied(w.QP, tester.Write(16), w.addr(), w.key, m)
		}},
		{"responder/window/send-invalidate", "A SEND with invalidate revokes the key that it names, and the completion says which.", "rxe_resp.c execute and do_complete", func(t *tester.T) {
			w := newWindow(t, agent.MWType2, readWrite)
			m := w.use(tester.Write)
			w.Deliver(tester.Work{Op: packet.OpSend, Length: 16, Invalidate: w.key})
			expectDenied(w.QP, tester.Write(16), w.addr(), w.key, m)
		}},
	}...)
}
