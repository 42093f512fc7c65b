//go:build linux && (amd64 || arm64)

package uverbs

import (
	"errors"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/queue"
	"github.com/gorxe/gorxe/internal/transport/work"
)

// This file is where the checker gets to see each command and each queue.

type (
	watchedDevice  struct{}
	watchedContext struct{}
)

func (r *request) runWatched(_ abi.Command, cmd command) error {
	err := cmd.run(r)
	if errors.Is(err, link.ErrUnreachable) || errors.Is(err, engine.ErrMTU) {
		r.device.explain(err)
	}
	return err
}

func (*request) watchQP(*queuePair, abi.QPInit, *engine.QPConfig)          {}
func (*request) watchCQ(ring *queue.Completions, _ abi.CQInit) work.Sink   { return ring }
func (*request) watchSRQ(ring *queue.Recv, _ abi.CreateSRQ) work.RecvQueue { return ring }
func (*Context) unwatch(uint32)                                            {}
