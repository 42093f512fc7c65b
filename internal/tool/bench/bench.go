// Package bench measures bandwidth, message rate and latency between two
// processes. It uses only the public API, and checks the data afterwards.
//
// A client drives a server over a control connection. For each test it sends a
// request and gets an offer; after the traffic it sends a tally and gets a verdict.
package bench

import (
	"errors"
	"fmt"
	"math/bits"
	"time"

	"github.com/gorxe/gorxe/rxe"
)

// An Op is the operation to measure.
type Op string

// The operations.
const (
	Write  Op = "write"
	Read   Op = "read"
	Send   Op = "send"
	Atomic Op = "atomic"
)

var verbs = map[Op]rxe.Op{Write: rxe.OpWrite, Read: rxe.OpRead, Send: rxe.OpSend, Atomic: rxe.OpFetchAdd}

// Limits of one test. The server enforces them too, since its client chooses.
const (
	MaxQPs      = 1 << 14
	MaxDepth    = 1 << 12
	MaxDuration = time.Hour
	maxBytes    = 2 << 30 // in all the buffers of one side
	maxRequests = 1 << 18 // outstanding on all the queue pairs
)

// A Test is one measurement.
type Test struct {
	Op       Op
	Size     int
	MTU      int // 0 for the largest that both ends allow
	QPs      int
	Depth    int // requests outstanding on each queue pair; 0 chooses
	Latency  bool
	Duration time.Duration
}

// Check says what is wrong with the test, in terms of the command's flags.
func (t Test) Check() error {
	switch _, known := verbs[t.Op]; {
	case !known:
		return fmt.Errorf("there is no benchmark %q; choose write, read, send or atomic", t.Op)
	case t.Op == Atomic && t.Size != 8:
		return errors.New("an atomic is always 8 bytes; leave out --size and --all-sizes")
	case t.QPs < 1 || t.QPs > MaxQPs:
		return fmt.Errorf("--qps is %d; it must be from 1 to %d", t.QPs, MaxQPs)
	case t.Size < 1 || int64(t.Size) > maxBytes/int64(t.QPs):
		return fmt.Errorf("--size is %d; it must be at least 1, and at most 2GiB divided by --qps", t.Size)
	case t.MTU != 0 && (t.MTU < 256 || t.MTU > 4096 || bits.OnesCount(uint(t.MTU)) != 1):
		return fmt.Errorf("--mtu is %d; it must be 256, 512, 1024, 2048 or 4096", t.MTU)
	case t.Depth < 0 || t.Depth > MaxDepth || t.Depth*t.QPs > maxRequests:
		return fmt.Errorf("--depth is %d; it must be from 1 to %d, and at most %d divided by --qps", t.Depth, MaxDepth, maxRequests)
	case t.Latency && (t.QPs != 1 || t.Depth > 1):
		return errors.New("--latency has one request at a time on one QP; leave out --qps and --depth")
	case t.Duration <= 0 || t.Duration > MaxDuration:
		return fmt.Errorf("--duration is %v; it must be more than 0 and at most %v", t.Duration, MaxDuration)
	}
	return nil
}

// depth keeps the pipe full, but no more than can drain soon after the time is up.
func (t Test) depth() int {
	switch {
	case t.Latency:
		return 1
	case t.Depth > 0:
		return t.Depth
	}
	return max(2, min(512, 4<<20/(t.Size*t.QPs), maxRequests/t.QPs))
}

// batch is how many requests go in one call, with one completion between them.
func (t Test) batch() int { return max(1, min(64, t.depth()/2, 64<<10/t.Size)) }

// A Result is what one test measured.
type Result struct {
	Op        Op      `json:"op"`
	Size      int     `json:"size"`
	MTU       int     `json:"mtu"`
	QPs       int     `json:"qps"`
	Messages  uint64  `json:"messages"`
	MiBPerS   float64 `json:"mib_per_s"`
	MsgsPerS  float64 `json:"msgs_per_s"`
	P50Micros float64 `json:"p50_us"` // from post to completion; half a round trip for SEND latency
	P99Micros float64 `json:"p99_us"`
	// SlowestQP is the messages of the queue pair that did fewest, over the mean.
	SlowestQP   float64 `json:"slowest_qp"`
	Packets     uint64  `json:"packets"` // sent by both ends
	Retransmits uint64  `json:"retransmits"`
	Verified    bool    `json:"verified"`
}

type (
	request struct {
		Test
		Seed      uint64
		Endpoints []rxe.Endpoint
	}
	offer struct {
		Error     string
		Endpoints []rxe.Endpoint
		Region    rxe.Remote
	}
	tally struct {
		Messages []uint64 // on each queue pair
	}
	verdict struct {
		Error    string
		Verified bool
		traffic
	}
	traffic struct{ Packets, Retransmits uint64 }
)
