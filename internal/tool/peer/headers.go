package peer

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gorxe/gorxe/conformance/outer"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// A HeaderWatch names the faults that `gorxe conform` would find in the IP and UDP headers of the other device's packets.
type HeaderWatch struct {
	// Say is told of each fault once.
	Say func(string)

	requests, responses []packet.Envelope // the latest of each
	said                map[string]bool   // by what was expected
}

// Trace is a [trace.Tracer].
func (w *HeaderWatch) Trace(e trace.Event) {
	if e.Kind != trace.PacketReceived || len(e.Packet) == 0 {
		return
	}
	switch opcode := packet.Opcode(e.Packet[0]); {
	case opcode.IsRequest():
		w.requests = w.check(w.requests, e.Envelope)
	case opcode.IsResponse():
		w.responses = w.check(w.responses, e.Envelope)
	}
	if e.Envelope.MayFragment {
		w.report(&outer.Fault{Expected: "Don't Fragment set", Actual: "it clear"})
	}
}

func (w *HeaderWatch) check(flow []packet.Envelope, latest packet.Envelope) []packet.Envelope {
	if len(flow) == outer.MinFlow {
		flow = slices.Delete(flow, 0, 1)
	}
	flow = append(flow, latest)
	for _, check := range outer.Checks {
		w.report(check(flow))
	}
	return flow
}

// Finish names a mark that was on every packet of a run too short for [outer.NotAllMarked].
func (w *HeaderWatch) Finish() {
	if all := slices.Concat(w.requests, w.responses); len(all) > 0 {
		if fault := outer.NotAllMarked(slices.Repeat(all, outer.MinFlow)); fault != nil {
			fault.Actual = "every packet marked Congestion Experienced"
			w.report(fault)
		}
	}
}

func (w *HeaderWatch) report(fault *outer.Fault) {
	if fault == nil || w.said[fault.Expected] {
		return
	}
	if w.said == nil {
		w.said = map[string]bool{}
	}
	w.said[fault.Expected] = true
	w.Say(fmt.Sprintf("RoCEv2 expects %s, but the other device's came with %s", fault.Expected, fault.Actual))
}

// WatchHost says once, within a second, if the host drops packets before they reach a socket. stop takes a last look.
func WatchHost(say func(string)) (stop func()) {
	before, stopped := outer.ReadHostCounters(), make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		for last := false; !last; {
			select {
			case <-stopped:
				last = true
			case <-time.After(time.Second):
			}
			if drops := outer.ReadHostCounters().Since(before); drops != "" {
				say(drops)
				return
			}
		}
	})
	return func() {
		close(stopped)
		watching.Wait()
	}
}
