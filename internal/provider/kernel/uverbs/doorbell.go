//go:build linux && (amd64 || arm64)

package uverbs

import (
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/queue"
)

// After adding to a send queue, the rxe provider writes a doorbell command to the
// device. The preloaded library turns that into a bit on the doorbell page, unless the
// queue pair would refuse it. Then, and under the filter, it arrives as a write.

// doorbells says which queue pair has each slot of the doorbell page.
type doorbells struct {
	page    *queue.DoorbellPage
	watched bool // the checker must see each post, as a command

	mu   sync.Mutex   // held while a queue pair is rung, so that its rings stay mapped
	qps  []*queuePair // by slot, those that accept posts
	free []int
}

// reserve returns the handle for a new queue pair. The device's limit keeps a slot free.
func (b *doorbells) reserve() uint32 {
	b.mu.Lock()
	defer b.mu.Unlock()
	slot := len(b.qps)
	fresh := b.watched && slot < limits[kindQP] // so that the checker can tell which QP a stale handle was of
	if last := len(b.free) - 1; last >= 0 && !fresh {
		slot = b.free[last]
		b.free = b.free[:last]
	} else {
		b.qps = append(b.qps, nil)
	}
	return queue.FirstQPHandle + uint32(slot)
}

func slotOf(handle uint32) int { return int(handle - queue.FirstQPHandle) }

// publish tells the doorbell page whether q accepts posts, after a change of state.
func (b *doorbells) publish(q *queuePair) {
	b.mu.Lock()
	defer b.mu.Unlock()
	slot, accepts := slotOf(q.handle), q.CheckPostSend() == nil
	b.page.Accept(slot, accepts && !b.watched)
	b.qps[slot] = nil
	if accepts {
		b.qps[slot] = q
	}
}

func (b *doorbells) release(handle uint32) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.free = append(b.free, slotOf(handle))
}

// ringPosted acts on the doorbells that have rung on the page, and adds their devices to busy.
func (b *doorbells) ringPosted(busy []*engine.Device) []*engine.Device {
	b.mu.Lock()
	defer b.mu.Unlock()
	for slot := range b.page.TakePosted(len(b.qps)) {
		if q := b.qps[slot]; q != nil {
			q.ringPosted()
			if !slices.Contains(busy, q.device) {
				busy = append(busy, q.device)
			}
		}
	}
	return busy
}

func (q *queuePair) ringPosted() {
	if q.send.HasUnseen() {
		q.RingSend()
	}
	q.RingRecv() // posting a receive rings no doorbell, so this is the next best time
}

// postSend is the doorbell as a command.
func (r *request) postSend(in abi.PostSend) (abi.PostSendResp, error) {
	if in.WRCount != 0 { // work requests in the command itself, which the rxe provider never sends
		return abi.PostSendResp{}, unix.EOPNOTSUPP
	}
	q, err := lookup[*queuePair](r.Context, in.QP)
	if err == nil {
		q.record.Posted(r.call)
		err = q.CheckPostSend()
	}
	if err == nil {
		q.ringPosted()
	}
	return abi.PostSendResp{}, err
}
