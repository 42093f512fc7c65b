// Package peer runs one QP whose numbers are fixed in advance, for a device that
// has no host software to shake hands with. It is either a [Target] or an
// [Initiator].
package peer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
)

// Config describes the connection and the work.
type Config struct {
	Type                rxe.QPType
	Remote              netip.Addr
	LocalQPN, RemoteQPN rxe.QPN
	LocalPSN, RemotePSN rxe.PSN // the first that each end expects
	MTU                 int
	Timeout             qp.Timeout
	Retries             uint8

	Region rxe.Remote // the target's, whichever end that is
	Length int

	Size    int           // of each request issued, or the longest SEND that a target takes
	Count   int           // requests of each kind to issue, or operations for a target to wait for
	Depth   int           // requests outstanding at once
	Idle    time.Duration // a target stops after this long without a packet; 0 is never
	Pattern Pattern
	Verify  bool

	// Report is told of each finished operation. A target calls it on the packet path.
	Report func(Operation)
}

// An Operation is one finished request.
type Operation struct {
	Kind     packet.Operation
	Addr     uint64 // not for a SEND
	Length   int
	Imm      *uint32
	Verified bool   // its data was compared with the pattern
	Mismatch string // how it differed, if it did
}

func (o Operation) String() string {
	s := fmt.Sprintf("%v %s", o.Kind, spelling.Count(o.Length, "byte"))
	if o.Kind != packet.OpSend {
		s += fmt.Sprintf(" at %#x", o.Addr)
	}
	if o.Imm != nil {
		s += fmt.Sprintf(", immediate 0x%08x", *o.Imm)
	}
	if o.Mismatch != "" {
		return s + ": MISMATCH: " + o.Mismatch
	}
	if o.Verified {
		s += ": verified"
	}
	return s
}

// Summary counts what a run did.
type Summary struct {
	Operations map[string]int `json:"operations"` // by kind
	Bytes      int64          `json:"bytes"`
	Verified   int            `json:"verified"`   // operations compared with the pattern
	Mismatches int            `json:"mismatches"` // those of them that differed
	total      int
}

func (s Summary) String() string {
	var counts []string
	for _, kind := range slices.Sorted(maps.Keys(s.Operations)) {
		counts = append(counts, fmt.Sprint(s.Operations[kind], " ", kind))
	}
	text := fmt.Sprintf("%s; %s", cmp.Or(strings.Join(counts, ", "), "no operations"), spelling.Count(s.Bytes, "byte"))
	if s.Verified > 0 {
		text += fmt.Sprintf("; %d of %d matched the pattern", s.Verified-s.Mismatches, s.Verified)
	}
	return text
}

// A tally checks, counts and reports operations.
type tally struct {
	Config
	summary Summary
}

func newTally(config Config) tally { return tally{config, Summary{Operations: map[string]int{}}} }

// add takes an operation that brought data, if any, which belongs at an offset in the pattern.
func (t *tally) add(op Operation, data []byte, offset int) {
	if t.Verify && len(data) > 0 {
		op.Verified = true
		op.Mismatch = t.Pattern.mismatch(data, offset)
		t.summary.Verified++
		if op.Mismatch != "" {
			t.summary.Mismatches++
		}
	}
	t.summary.total++
	t.summary.Operations[op.Kind.String()]++
	t.summary.Bytes += int64(op.Length)
	t.Report(op)
}

// verdict fails a run whose data was wrong, or which had none to verify.
func (t *tally) verdict() error {
	switch s := t.summary; {
	case s.Mismatches > 0:
		return fmt.Errorf("the data of %d of %s is not the pattern %q; check that both ends use the same --pattern and --va",
			s.Mismatches, spelling.Count(s.Verified, "operation"), &t.Pattern)
	case t.Verify && s.Verified == 0:
		return errors.New("no data arrived, so nothing was verified")
	}
	return nil
}

// A connection is the QP with its PD and CQ. Closing the device frees them.
type connection struct {
	pd *rxe.PD
	cq *rxe.CQ
	qp *rxe.QP
}

// queueDepth is the size of the send queue, and so the greatest Config.Depth.
const queueDepth = rxe.MaxReadDepth

// newConnection leaves the QP in INIT.
func newConnection(device *rxe.Device, config Config, receives int) (c connection, err error) {
	if c.pd, err = device.AllocPD(); err != nil {
		return c, err
	}
	if c.cq, err = device.CreateCQ(queueDepth + receives); err != nil {
		return c, err
	}
	c.qp, err = c.pd.CreateQP(rxe.QPConfig{
		Type: config.Type, QPN: config.LocalQPN, SendCQ: c.cq, SignalAll: true,
		Capacity: rxe.Capacity{SendWRs: queueDepth, RecvWRs: receives, SendSGEs: 1, RecvSGEs: 1},
	})
	if err != nil {
		return c, err
	}
	return c, c.qp.Init()
}

func (c connection) connect(config Config) error {
	return c.qp.Connect(rxe.Endpoint{Addr: config.Remote, QPN: config.RemoteQPN}, func(a *rxe.Attr) {
		a.SendPSN = config.RemotePSN
		a.RecvPSN = config.LocalPSN
		a.PathMTU = config.MTU
		a.Timeout = config.Timeout
		a.RetryCount = config.Retries
		a.InitiatorDepth = uint8(config.Depth)
	})
}
