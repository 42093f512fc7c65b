//go:build linux && (amd64 || arm64)

package uverbs

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/provider/queue"
)

func (r *request) createChannel(abi.Empty) (abi.Handle, error) {
	// The library destroys a channel just by closing it.
	for id, channel := range r.channels {
		if channel.Abandoned() {
			channel.Close()
			delete(r.channels, id)
		}
	}
	channel, fd, err := r.newPipe()
	if err == nil {
		r.channels[channel.ID] = channel
	}
	return abi.Handle{Handle: fd}, err
}

type completionQueue struct {
	*engine.CQ
	ring           *queue.Completions
	channel, async *eventSource
	record         *check.CQ
}

func (*completionQueue) kind() kind { return kindCQ }

func (q *completionQueue) destroy(c *Context) error {
	err := q.Destroy()
	if err == nil {
		q.record.Destroyed(c.statusOfCQ(q))
		q.ring.Free()
	}
	return err
}

func checkEntries(entries uint32) error {
	if entries < 1 || entries > maxCQEntries {
		return check.Refuse(unix.EINVAL, "cqe is %d; it must be from 1 to %d", int32(entries), maxCQEntries)
	}
	return nil
}

func (r *request) createCQ(in abi.CreateCQ) (out abi.CreateCQResp, err error) {
	if err := checkEntries(in.Entries); err != nil {
		return out, err
	}
	if in.CompVector >= compVectors {
		return out, check.Refuse(unix.EINVAL, "comp_vector is %d; it must be less than num_comp_vectors, which is %d", int32(in.CompVector), compVectors)
	}
	q := &completionQueue{
		channel: &eventSource{recordLen: abi.Size[uint64](), userHandle: in.UserHandle},
		async:   r.asyncSource(in.UserHandle),
	}
	// A channel that has been freed has rubbish for a descriptor, and Linux takes any negative one for none.
	if in.CompChannel >= 0 || in.CompChannel != -1 && r.device.checker.Watching() {
		file, _ := r.caller.File(int(in.CompChannel))
		q.channel.pipe = r.channels[file]
		if q.channel.pipe == nil {
			return out, r.missingChannel(file)
		}
	}
	out.Handle, err = create(r, func(handle uint32) (_ *completionQueue, err error) {
		if q.ring, err = queue.NewCompletions(r.arena, int(in.Entries), r.device.engine.Addrs()[0].Is4()); err != nil {
			return nil, err
		}
		q.record = r.record.NewCQ(r.call, q.ring, handle, in.CQInit)
		if q.CQ, err = r.device.engine.CreateCQ(engine.CQConfig{Sink: q.record.Sink(), OnNotify: q.record.Notifier(q.channel.notify), OnEvent: q.async.raise}); err != nil {
			q.ring.Free()
		}
		return q, err
	})
	if err != nil {
		return out, err
	}
	if q.channel.pipe != nil {
		q.record.HasChannel(r.origins[q].Number)
	}
	r.showContext(in.UserHandle)
	out.Entries = uint32(q.ring.Depth())
	return out, respond(r, r.driverOut, q.ring.Mapping())
}

// missingChannel returns the error for a completion channel that the context does not have.
func (r *request) missingChannel(file process.FileID) error {
	if file == "" {
		return check.Misuse(unix.EBADF, finding.UseAfterDestroy, "the completion channel has been destroyed")
	}
	return check.Misuse(unix.EBADF, finding.WrongDevice, "the completion channel belongs to another device or ibv_context, or has been destroyed")
}

// showContext tells the library where the program's ibv_context is, however the program loaded libibverbs. A CQ's user
// handle is the address of its ibv_cq, whose first field points to the context.
func (r *request) showContext(userHandle uint64) {
	context, _ := abi.Load[uint64](r.caller, userHandle) // if this fails, so does the next
	fd, err := abi.Load[int32](r.caller, context+abi.ContextCommandFD)
	if file, _ := r.caller.File(int(fd)); err == nil && file == r.file {
		r.caller.ShowContext(context)
	}
}

func (r *request) createCQEx(in abi.CreateCQEx) (out abi.CreateCQExResp, err error) {
	switch {
	case in.CompMask != 0:
		return out, unix.EINVAL
	case in.Flags != 0:
		return out, errUnsupported
	}
	out.Extension = extension[abi.CreateCQExResp](r)
	out.CreateCQResp, err = r.createCQ(abi.CreateCQ{CQInit: in.CQInit})
	return out, err
}

func (r *request) resizeCQ(in abi.ResizeCQ) (out abi.ResizeCQResp, err error) {
	q, err := lookup[*completionQueue](r.Context, in.Handle)
	if err := cmp.Or(err, checkEntries(in.Entries)); err != nil {
		return out, err
	}
	if waiting := q.ring.Len(); int(in.Entries) < waiting {
		return out, check.Refuse(unix.EINVAL, "cqe is %d, but %d completions are waiting; poll them first", in.Entries, waiting)
	}
	if err := r.device.engine.Exclusive(func() error { return q.ring.Resize(int(in.Entries)) }); err != nil {
		return out, err
	}
	q.record.Resized(r.call, in.Entries)
	out.Entries = uint32(q.ring.Depth())
	return out, respond(r, r.driverOut, q.ring.Mapping())
}

func (r *request) armCQ(in abi.ReqNotifyCQ) (nothing, error) {
	q, err := lookup[*completionQueue](r.Context, in.Handle)
	if err == nil {
		q.record.Armed(r.call, in.SolicitedOnly != 0)
		q.Arm(in.SolicitedOnly != 0)
	}
	return nothing{}, err
}

func (r *request) destroyCQ(in abi.Object) (abi.DestroyCQResp, error) {
	q, err := destroy[*completionQueue](r, in.Handle)
	if err != nil {
		return abi.DestroyCQResp{}, err
	}
	return abi.DestroyCQResp{
		CompEvents: r.retire(q.channel, check.CompletionEvents, in.Handle), AsyncEvents: r.retire(q.async, check.CQEvents, in.Handle),
	}, nil
}
