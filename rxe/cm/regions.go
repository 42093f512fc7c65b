package cm

import (
	"sync"

	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/rxe"
)

// regions are those from a Conn's RegMR that are still open. They have a lock
// of their own, because a region may be closed with or without the manager's.
type regions struct {
	mu   sync.Mutex
	open map[*rxe.MR]struct{}
}

func (r *regions) add(mr *rxe.MR) {
	bridge.WhenClosed(mr, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.open, mr)
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open == nil {
		r.open = map[*rxe.MR]struct{}{}
	}
	r.open[mr] = struct{}{}
}

func (r *regions) takeAll() map[*rxe.MR]struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := r.open
	r.open = nil
	return all
}
