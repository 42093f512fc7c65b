package learn

import (
	"errors"
	"fmt"

	"github.com/gorxe/gorxe/rxe"
)

// The verbs that scripts use.

// modify makes a call that changes a QP's state.
func (s *stage) modify(call func() error) {
	s.modifying = true
	s.check(call())
	s.modifying = false
}

// connect takes one host's QP to RTS.
func (s *stage) connect(h *host) {
	peer := s.hosts()[h.side.Other()]
	s.modify(func() error {
		return h.qp.Connect(peer.qp.Endpoint(), func(a *rxe.Attr) {
			a.SendPSN = h.firstPSN
			a.RecvPSN = peer.firstPSN
			a.PathMTU = s.run.settings.MTU
			a.Timeout = s.run.settings.Timeout
		})
	})
}

const qkey = 0x1234

// ready gives both hosts new QPs in RTS, out of sight.
func (s *stage) ready(kind rxe.QPType) {
	s.offstage = true
	if s.client.qp.State() != rxe.StateReset || kind != rxe.RC {
		s.check(errors.Join(s.client.newQP(kind), s.server.newQP(kind)))
	}
	for _, h := range s.hosts() {
		if kind == rxe.UD {
			s.check(h.qp.Activate(qkey))
		} else {
			s.connect(h)
		}
	}
	s.offstage = false
	s.state = nil
}

// receive has the server post buffers.
func (s *stage) receive(count int) {
	const size = 4096
	for i := range count {
		s.check(s.server.qp.PostRecv(rxe.RecvWR{SGEs: []rxe.SGE{s.server.mr.SGE(i*size, size)}}))
	}
	if count == 1 {
		s.calls(s.server, postRecvCall(size), "posts a receive buffer")
	} else {
		s.calls(s.server, postRecvCall(size), "posts %d receive buffers", count)
	}
}

// request returns a work request for length bytes at the start of both regions.
func (s *stage) request(op rxe.Op, length int) rxe.SendWR {
	return rxe.SendWR{Op: op, SGEs: []rxe.SGE{s.client.mr.SGE(0, length)}, Remote: s.server.mr.Remote(0)}
}

// text is request for a message that people can read.
func (s *stage) text(op rxe.Op, text string) rxe.SendWR {
	return s.request(op, copy(s.client.mr.Bytes(), text))
}

func (s *stage) post(h *host, wrs ...rxe.SendWR) {
	for _, wr := range wrs {
		text := fmt.Sprintf("posts a %v", wr.Op)
		if len(wr.SGEs) > 0 {
			text += fmt.Sprintf(" of %d bytes", wr.SGEs[0].Length)
		}
		s.add(localStep(h, postSendCall(wr), text))
	}
	h.sends += len(wrs)
	s.check(h.qp.PostSend(wrs...))
}

// do posts work requests at the client and lets them finish.
func (s *stage) do(wrs ...rxe.SendWR) {
	s.post(s.client, wrs...)
	s.settle()
}

// longWrite registers a new region at each end, and returns a WRITE of the whole of one to the other.
func (s *stage) longWrite(size int) rxe.SendWR {
	from, errFrom := s.client.pd.RegMR(make([]byte, size), 0)
	to, errTo := s.server.pd.RegMRAt(make([]byte, size), allAccess, regionAddr)
	s.check(errors.Join(errFrom, errTo))
	if s.err != nil {
		return rxe.SendWR{}
	}
	return rxe.SendWR{Op: rxe.OpWrite, SGEs: []rxe.SGE{from.SGE(0, size)}, Remote: to.Remote(0)}
}
