package tester

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/packet"
)

// A packet that the device sent may never reach the case: the link or the host
// dropped it, or it came from another address or to another port. That can explain a failure.

// noteDropped records why a packet was dropped, for the first few reasons in a case.
func (t *T) noteDropped(what string) {
	const most = 4
	if len(t.dropReasons) < most && !slices.Contains(t.dropReasons, what) {
		t.dropReasons = append(t.dropReasons, what)
		t.record(entry{fromDevice: true, at: t.Now(), event: "a packet is dropped"})
	}
}

// noteDrops asks the link for the frames that it has dropped since it was last asked.
func (t *T) noteDrops() {
	w := t.Tester.wire
	if w.stream == nil {
		return
	}
	if count, why := w.stream.Dropped(); count > w.dropped {
		w.dropped = count
		t.noteDropped(fmt.Sprint("the link dropped a frame of the device's, because ", why))
	}
}

// explain adds those reasons to an ending that they may have caused.
func (t *T) explain(end Ending) Ending {
	if end.Outcome != Fail && end.Err == nil || t.Context.Err() != nil {
		return end
	}
	if sockets := t.Tester.wire.link.Info().Sockets; sockets != nil && slices.Contains(sockets.TakeMisdirected(), t.Route.Dst) {
		t.noteDropped(fmt.Sprint("the device answers to the tester's UDP source port, and not to port ", packet.Port))
	}
	if len(t.dropReasons) == 0 {
		return end
	}
	dropReasons := strings.Join(t.dropReasons, "; ")
	if end.Err != nil {
		end.Err = fmt.Errorf("%w\nhint: %s", end.Err, dropReasons)
	} else {
		end.Actual += "; " + dropReasons
	}
	return end
}
