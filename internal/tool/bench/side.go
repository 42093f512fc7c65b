package bench

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"

	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// A side is one end's objects for one test. Each queue pair has a buffer of its
// own; a SEND latency test has a second one, to receive in.
type side struct {
	Test
	seed    uint64
	device  *rxe.Device
	pd      *rxe.PD
	cq      *rxe.CQ
	mr      *rxe.MR
	qps     []*rxe.QP
	buffers []rxe.SGE
	done    []rxe.Completion
	before  traffic
}

func newSide(d *rxe.Device, t Test, seed uint64, capacity rxe.Capacity) (_ *side, err error) {
	s := &side{Test: t, seed: seed, device: d, done: make([]rxe.Completion, 256)}
	s.before = s.traffic()
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	buffers := t.QPs
	if t.pingPong() {
		buffers++
	}
	if s.pd, err = d.AllocPD(); err != nil {
		return nil, err
	}
	if s.cq, err = d.CreateCQ(min(rxe.MaxCQEntries, t.QPs*(capacity.SendWRs+capacity.RecvWRs))); err != nil {
		return nil, err
	}
	if s.mr, err = s.pd.RegMR(make([]byte, buffers*t.Size), rxe.LocalWrite|rxe.RemoteAccess); err != nil {
		return nil, err
	}
	clear(s.mr.Bytes()) // takes the page faults now
	for i := range buffers {
		s.buffers = append(s.buffers, s.mr.SGE(i*t.Size, t.Size))
	}
	for range t.QPs {
		q, err := s.pd.CreateQP(rxe.QPConfig{SendCQ: s.cq, Capacity: capacity})
		if err != nil {
			return nil, err
		}
		s.qps = append(s.qps, q)
	}
	return s, nil
}

func (t Test) pingPong() bool { return t.Latency && t.Op == Send }

func (s *side) close() {
	for _, q := range s.qps {
		_ = q.Close()
	}
	if s.mr != nil {
		_ = s.mr.Close()
	}
	if s.cq != nil {
		_ = s.cq.Close()
	}
	if s.pd != nil {
		_ = s.pd.Close()
	}
}

func (s *side) endpoints() (all []rxe.Endpoint) {
	for _, q := range s.qps {
		all = append(all, q.Endpoint())
	}
	return all
}

func (s *side) connect(peers []rxe.Endpoint) error {
	if len(peers) != len(s.qps) {
		return errors.New("the peer has another number of QPs; run the same version of gorxe at both ends")
	}
	for i, q := range s.qps {
		if err := q.Connect(peers[i], func(a *rxe.Attr) {
			if s.MTU == 0 {
				s.MTU = a.PathMTU
			}
			a.PathMTU = s.MTU
		}); err != nil {
			return err
		}
	}
	return nil
}

func (s *side) sges(buffer int) []rxe.SGE { return s.buffers[buffer : buffer+1] }

func (s *side) bytes(buffer int) []byte { return s.mr.Bytes()[buffer*s.Size:][:s.Size] }

// pattern returns a source of the data that queue pair i carries.
func (s *side) pattern(i int) *rand.ChaCha8 {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], s.seed+uint64(i))
	return rand.NewChaCha8(key)
}

func (s *side) fill() {
	for i := range s.qps {
		_, _ = s.pattern(i).Read(s.bytes(i))
	}
}

// holdsPattern reports whether b is the data of queue pair i.
func (s *side) holdsPattern(b []byte, i int) bool {
	source, want := s.pattern(i), make([]byte, min(len(b), 64<<10))
	for ; len(b) > 0; b = b[len(want):] {
		want = want[:min(len(want), len(b))]
		_, _ = source.Read(want) // it cannot fail
		if !bytes.HasPrefix(b, want) {
			return false
		}
	}
	return true
}

// poll returns the waiting completions, or the first failure.
func (s *side) poll() ([]rxe.Completion, error) {
	n, err := s.cq.Poll(s.done)
	for i := 0; i < n && err == nil; i++ {
		if s.done[i].Status != rxe.StatusSuccess {
			err = s.done[i].Err()
		}
	}
	return s.done[:n], err
}

// message returns a request to send buffer i, inline if it is small, as perftest does.
func (s *side) message(i int) rxe.SendWR {
	if op := verbs[s.Op]; s.Latency && s.Size <= 64 && (op == rxe.OpSend || op == rxe.OpWrite) {
		return rxe.SendWR{Op: op, Inline: s.bytes(i)}
	}
	return rxe.SendWR{Op: verbs[s.Op], SGEs: s.sges(i), Operand: 1}
}

// traffic returns what the device has sent since the side was made.
func (s *side) traffic() traffic {
	counters := s.device.Counters()
	return traffic{counters[trace.PacketSent] - s.before.Packets, counters[trace.Retransmitted] - s.before.Retransmits}
}
