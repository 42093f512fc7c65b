//go:build linux && (amd64 || arm64)

package uverbs

import (
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
)

// A request is one command being carried out.
type request struct {
	*Context
	caller Caller
	call   check.Call

	in, driverIn   []byte
	out, driverOut abi.IoctlAttr // where the responses go
}

// A command is a handler, with the least that it needs of a request.
type command struct {
	in, out, driverOut int
	run                func(*request) error
}

// handler makes a command of a function from one structure to another.
func handler[In, Out any](f func(*request, In) (Out, error)) command {
	return command{in: abi.Size[In](), out: abi.Size[Out](), run: func(r *request) error {
		out, err := f(r, abi.Decode[In](r.in))
		if err != nil {
			return err
		}
		return respond(r, r.out, out)
	}}
}

// answering adds a response from the rxe driver to a command.
func answering[DriverOut any](c command) command {
	c.driverOut = abi.Size[DriverOut]()
	return c
}

// growing marks a command whose response older libraries take only the start of.
func growing[Base any](c command) command {
	c.out = abi.Size[Base]()
	return c
}

// nothing is the response of a command that has none.
type nothing struct{}

// destroyer makes the command that frees an object and has nothing to say about it.
func destroyer[T object]() command {
	return handler(func(r *request, in abi.Handle) (nothing, error) {
		_, err := destroy[T](r, in.Handle)
		return nothing{}, err
	})
}

var commands = map[abi.Command]command{
	abi.CmdGetContext:                 handler((*request).getContext),
	abi.CmdQueryDevice:                handler((*request).queryDevice),
	abi.CmdQueryDevice | abi.Extended: growing[abi.DeviceAttr](handler((*request).queryDeviceEx)),
	abi.CmdQueryPort:                  handler((*request).queryPort),

	abi.CmdAllocPD:   handler((*request).allocPD),
	abi.CmdDeallocPD: destroyer[*domain](),
	abi.CmdRegMR:     handler((*request).registerMR),
	abi.CmdDeregMR:   destroyer[*region](),
	abi.CmdAllocMW:   handler((*request).allocMW),
	abi.CmdDeallocMW: destroyer[*window](),
	abi.CmdCreateAH:  answering[abi.Handle](handler((*request).createAH)),
	abi.CmdDestroyAH: destroyer[*addressHandle](),

	abi.CmdCreateCompChannel:       handler((*request).createChannel),
	abi.CmdCreateCQ:                answering[abi.Mapping](handler((*request).createCQ)),
	abi.CmdCreateCQ | abi.Extended: answering[abi.Mapping](handler((*request).createCQEx)),
	abi.CmdResizeCQ:                answering[abi.Mapping](handler((*request).resizeCQ)),
	abi.CmdReqNotifyCQ:             handler((*request).armCQ),
	abi.CmdDestroyCQ:               handler((*request).destroyCQ),

	abi.CmdCreateQP:                answering[abi.QPMappings](handler((*request).createQP)),
	abi.CmdCreateQP | abi.Extended: answering[abi.QPMappings](handler((*request).createQPEx)),
	abi.CmdModifyQP:                handler((*request).modifyQP),
	abi.CmdQueryQP:                 handler((*request).queryQP),
	abi.CmdDestroyQP:               handler((*request).destroyQP),
	abi.CmdPostSend:                handler((*request).postSend),
	abi.CmdAttachMulticast:         handler((*request).attach),
	abi.CmdDetachMulticast:         handler((*request).detach),

	abi.CmdCreateSRQ:  answering[abi.Mapping](handler((*request).createSRQ)),
	abi.CmdCreateXSRQ: answering[abi.Mapping](handler((*request).createXSRQ)),
	abi.CmdModifySRQ:  handler((*request).modifySRQ),
	abi.CmdQuerySRQ:   handler((*request).querySRQ),
	abi.CmdDestroySRQ: handler((*request).destroySRQ),

	abi.NoticePolled:      handler((*request).notePolled),
	abi.NoticeSendRefused: handler((*request).noteSendRefused),
	abi.NoticeRecvPosted:  handler((*request).noteRecvPosted),
	abi.NoticeSRQPosted:   handler((*request).noteSRQPosted),
}

func (r *request) execute(number abi.Command) error {
	r.classic.Store(true)
	cmd, ok := commands[number]
	switch {
	case r.device.removed.Load() && !isPostOrPoll(number): // on a real device those make no system call, and so cannot fail
		return errRemoved
	case !ok:
		return errUnsupported
	case len(r.in) < cmd.in || int(r.out.Len) < cmd.out:
		return unix.ENOSPC
	case int(r.driverOut.Len) < cmd.driverOut:
		return unix.EINVAL
	}
	// Clearing the buffers first finds a bad pointer while there is nothing to undo.
	for _, buffer := range []abi.IoctlAttr{r.out, r.driverOut} {
		if err := r.caller.Write(buffer.Data, make([]byte, buffer.Len)); err != nil {
			return err
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed || (r.async.Load() == nil) != (number == abi.CmdGetContext) {
		return unix.EINVAL
	}
	r.device.doorbells.ringPosted(nil) // what was posted before this command comes before it
	if err := r.device.Calls.Count(verbs[number&^abi.Extended], r.device.index); err != nil {
		return err
	}
	if number == abi.CmdGetContext {
		r.record = r.device.record.Open(r.call)
	}
	r.record.CheckCaller(r.call)
	return cmd.run(r)
}

func isPostOrPoll(number abi.Command) bool {
	return number == abi.CmdPostSend || number >= abi.NoticePolled && number <= abi.NoticeSRQPosted
}

// respond writes as much of a response as the buffer holds.
func respond[Out any](r *request, buffer abi.IoctlAttr, out Out) error {
	b := abi.Encode(out)
	return r.caller.Write(buffer.Data, b[:min(len(b), int(buffer.Len))])
}

// extension tells the library how much of an extended response of type Out it is getting.
func extension[Out any](r *request) abi.Extension {
	return abi.Extension{ResponseLength: uint32(min(abi.Size[Out](), int(r.out.Len)))}
}
