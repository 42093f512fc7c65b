package tester

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
)

// A FixedQP is a device with one RC queue pair that is already connected to the
// tester, and no host software. As it stands it gets the cases that need only a
// responder; each of its functions that is not nil opens up more.
type FixedQP struct {
	Addr      netip.Addr
	QPN       packet.QPN  // the device's
	TesterQPN packet.QPN  // where the device sends its packets
	PSN       packet.PSN  // the first that the device expects
	PKey      packet.PKey // of both ends
	MTU       int

	// The whole of a region that allows every operation. The cases overwrite its end.
	RKey   packet.Key
	VA     uint64
	Length int

	// Lacks lists the operations that the device's responder does not have. With
	// SEND, it must keep receives of four MTUs posted. A device that lacks WRITE is
	// taken to have no responder and no region, and needs Post or Streams.
	Lacks []packet.Operation
	// Reset, if not nil, puts the QP back as the other fields describe it. Without
	// it or Setup, the cases that would leave the QP unusable are skipped.
	Reset func(context.Context) error

	// Setup is a Reset that is told what the next case needs, and is used in its place.
	// It returns when the QP is ready, or with [errors.ErrUnsupported] to skip the case.
	Setup func(context.Context, Settings) error
	// ResetEach resets the QP before every case, not only after one that may have harmed it.
	ResetEach bool

	// Post has the device start a piece of work, and returns without waiting for it to
	// end, or with [errors.ErrUnsupported] to skip the case. It needs Reset or Setup.
	Post func(context.Context, Posting) error
	// SendPSN is the PSN of the device's first request after a reset.
	SendPSN packet.PSN
	// Poll takes the oldest completion of work that the device sent, and returns its
	// status, or "" if there is none. Without it, a case about completions is [Unchecked].
	Poll func(context.Context) (Status, error)

	// Streams says that the device sends WRITEs or SENDs by itself for as long as they
	// are acknowledged. It gets only the cases that react to what it sends.
	Streams bool
}

const minFixedRegion = 64

func (f *FixedQP) check(linkResets bool) error {
	var problem string
	switch {
	case !f.Addr.IsValid() || f.Addr.IsUnspecified() || f.Addr.IsMulticast():
		problem = "a unicast address"
	case min(f.QPN, f.TesterQPN) <= packet.GSIQPN || max(f.QPN, f.TesterQPN) >= packet.MulticastQPN:
		problem = "QP numbers from 2 to 0xfffffe at both ends"
	case max(f.PSN, f.SendPSN) > packet.MaxPSN:
		problem = "a PSN of at most 0xffffff"
	case !f.PKey.Admits(f.PKey):
		problem = "a P_Key of a full member, from 0x8001 to 0xffff"
	case !slices.Contains(agent.MTUs, f.MTU):
		problem = "an MTU of " + Either(agent.MTUs)
	case f.Responds() && (f.Length < minFixedRegion || f.VA > math.MaxUint64-uint64(f.Length)):
		problem = fmt.Sprintf("a region of at least %d bytes that ends inside the address space", minFixedRegion)
	case !f.Responds() && f.Post == nil && !f.Streams:
		problem = "WRITE, or else a way to make it send"
	case f.Post != nil && f.Streams:
		problem = "to send either by itself or when it is told to, not both"
	case (f.Post != nil || f.ResetEach) && !f.CanReset() && !linkResets:
		problem = "a way to reset it, if it is to be given work or reset before each case"
	case f.Poll != nil && f.Post == nil:
		problem = "a way to post work, if its completions are to be polled"
	default:
		return nil
	}
	return fmt.Errorf("%w: a fixed QP needs %s", ErrConfig, problem)
}

// Has reports whether the device's responder has an operation.
func (f *FixedQP) Has(op packet.Operation) bool { return f.Responds() && !slices.Contains(f.Lacks, op) }

// Responds reports whether it has a responder.
func (f *FixedQP) Responds() bool { return !f.Streams && !slices.Contains(f.Lacks, packet.OpWrite) }

// CanReset reports whether there is a way to reset it.
func (f *FixedQP) CanReset() bool { return f.Reset != nil || f.Setup != nil }

// Settings is how [FixedQP.Setup] should leave the QP.
type Settings struct {
	// Needs names the settings that the next case depends on: psn (both of them), mtu,
	// depth, timeout, retries, rnr_retries, rnr_timer, no_receives, traffic_class,
	// qp_forbids, region_forbids, and unused, for a QP that is ready at once and whose
	// MSN is 0. Setup must refuse a name that it does not know. The other settings
	// are what the FixedQP describes, or values that suit any case.
	Needs []string

	PSN, SendPSN packet.PSN // the first that the device expects, and the first that it sends
	MTU          int
	Depth        uint8 // of READs and atomics, each way
	Timeout      uint8 // 4.096 µs × 2^Timeout, or never if it is 0
	Retries      uint8
	RNRRetries   uint8
	RNRTimer     packet.RNRTimer // for the device's RNR NAKs
	NoReceives   bool            // it has only the receives that Post gives it
	TrafficClass uint8

	// What the QP and the region must not permit, unless 0: WRITE, READ, or FETCH_ADD for all atomics.
	QPForbids, RegionForbids packet.Operation
}

// A Posting is work for [FixedQP.Post]. What a SEND or a WRITE carries is the device's
// choice, but a packet that is sent again must carry the same.
type Posting struct {
	Work
	VA      uint64 // of the tester's memory, as is RKey
	RKey    packet.Key
	Receive bool // it is a receive with room for Length bytes, and nothing is sent
}

// TryPost gives a fixed QP work, and reports whether it can do that.
func (t *T) TryPost(p Posting) bool {
	t.NeedPost()
	err := t.Fixed.Post(t.Context, p)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		t.Stop(fmt.Errorf("posting work: %w", err))
	}
	t.prompt = prompt{at: t.Now(), posted: true}
	return err == nil
}

func (t *T) postFixed(p Posting, what string) {
	if !t.TryPost(p) {
		t.Skip("the device cannot be given this work: " + what)
	}
}

// NeedPost skips the case on a device that cannot be made to send.
func (t *T) NeedPost() {
	if f := t.Fixed; f != nil && f.Post == nil {
		t.Skip("needs an agent on the device's host, or --post")
	}
}

// poll returns the status of the next completion, or "" after limit.
func (f *FixedQP) poll(t *T, limit time.Duration) (status Status) {
	t.Await(limit, func(wait time.Duration) bool {
		var err error
		if status, err = f.Poll(t.Context); err != nil {
			t.Stop(fmt.Errorf("polling for a completion: %w", err))
		}
		if status == "" {
			t.Pause(min(wait, max(t.Quiet()/4, limit/100)))
			return false
		}
		t.Event("work completes: %s", status)
		return true
	})
	return status
}

// Attach makes q the fixed QP, with a region and the next PSN each way.
func (q *QP) Attach(mr agent.MR, request, posted packet.PSN) {
	f := q.T.Fixed
	q.QPN = f.QPN
	q.TesterQPN = f.TesterQPN
	q.PKey = f.PKey
	q.Region = q.T.newModel(mr)
	q.StartAt(request, posted)
}

// ForgetArrivals drops what has arrived from a device that has been reset, but for the start of its new stream.
func (t *T) ForgetArrivals() {
	arrived := t.Inbox
	t.Inbox = nil
	t.CNPs = nil
	t.Tester.flow = nil
	for i, got := range slices.Backward(arrived) {
		if t.Fixed.Streams && got.PSN == t.Fixed.SendPSN {
			t.Inbox = arrived[i:]
			return
		}
	}
}
