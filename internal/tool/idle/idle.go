// Package idle notices when a device's traffic has stopped. A responder has no
// timer of its own, so nothing else ends its wait for a peer that has gone.
package idle

import (
	"context"
	"time"

	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// Context returns a context that ends, with cause, once the device has neither
// sent nor accepted a packet for limit. With a limit of 0 that never happens.
func Context(parent context.Context, device *rxe.Device, limit time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	if limit > 0 {
		go func() {
			if wait(ctx, device, limit) {
				cancel(cause)
			}
		}()
	}
	return ctx, func() { cancel(nil) }
}

// wait counts ticks rather than time, so a process that was itself held up does not blame its peer.
func wait(ctx context.Context, device *rxe.Device, limit time.Duration) bool {
	const ticks = 10
	ticker := time.NewTicker(max(limit/ticks, time.Microsecond))
	defer ticker.Stop()
	last := traffic(device)
	for quiet := 0; quiet < ticks; {
		select {
		case <-ctx.Done():
			return false
		case <-ticker.C:
		}
		quiet++
		if now := traffic(device); now != last {
			quiet = 0
			last = now
		}
	}
	return true
}

func traffic(device *rxe.Device) uint64 {
	counters := device.Counters()
	return counters[trace.PacketSent] + counters[trace.PacketReceived]
}
