package native

import (
	"fmt"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
)

func receives(wrs []agent.RecvWR) (list []rxe.RecvWR) {
	for _, wr := range wrs {
		list = append(list, rxe.RecvWR{ID: wr.ID, SGEs: wr.SGEs})
	}
	return list
}

func (s *session) PostRecv(handle agent.QPHandle, wrs []agent.RecvWR) error {
	return s.qps.Use(handle, func(q *queuePair) error { return q.PostRecv(receives(wrs)...) })
}

func (s *session) PostSRQRecv(handle agent.SRQ, wrs []agent.RecvWR) error {
	return s.srqs.Use(handle, func(srq *rxe.SRQ) error { return srq.PostRecv(receives(wrs)...) })
}

func (s *session) PostSend(handle agent.QPHandle, wrs []agent.SendWR) error {
	return s.qps.Use(handle, func(q *queuePair) (err error) {
		list := make([]rxe.SendWR, len(wrs))
		for i, wr := range wrs {
			if list[i], err = s.request(q.Type(), wr); err != nil {
				return fmt.Errorf("work request %d: %w", wr.ID, err)
			}
		}
		return q.PostSend(list...)
	})
}

func (s *session) request(transport rxe.QPType, wr agent.SendWR) (request rxe.SendWR, err error) {
	request = rxe.SendWR{
		ID: wr.ID, Op: wr.Opcode, Flags: wr.Flags &^ agent.SendInline, SGEs: wr.SGEs,
		Remote: rxe.Remote{Addr: wr.RemoteAddr, Key: wr.RKey}, Imm: wr.Imm, Operand: wr.CompareAdd,
		Invalidate: wr.InvalidateKey, Flush: rxe.Flush{Length: wr.FlushLength},
		To: rxe.Datagram{QPN: wr.RemoteQPN, QKey: wr.RemoteQKey},
	}
	switch {
	case wr.Opcode == qp.CompareSwap:
		request.Compare = wr.CompareAdd
		request.Operand = wr.Swap
	case wr.Opcode == qp.AtomicWrite:
		request.Inline = wr.AtomicWrite[:]
	case wr.Opcode == qp.BindWindow:
		request.Binding, err = s.binding(wr.Bind, func(key packet.Key) bool { return key == wr.Bind.RKey })
	case wr.Flags&agent.SendInline != 0:
		request.SGEs = nil
		request.Inline, err = s.gather(wr.SGEs)
	}
	if err == nil && transport == rxe.UD {
		request.To.AH, err = s.ahs.Get(wr.AH)
	}
	return request, err
}
