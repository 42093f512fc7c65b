//go:build linux && (amd64 || arm64)

package preload

import (
	"errors"
	"net"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/provider/process"
)

// A Call is a system call whose thread is waiting for an answer. It must get
// exactly one, from Return, Fail or Continue.
type Call struct {
	Thread    process.Thread
	Number    int
	Args      [6]uint64
	Registers stack.Registers

	connection *connection
}

// Return makes the call succeed with a value.
func (c *Call) Return(value int) { c.connection.send(reply{replyResult, int64(value)}) }

// Fail makes the call fail.
func (c *Call) Fail(errno unix.Errno) { c.connection.send(reply{replyResult, -int64(errno)}) }

// Continue lets the kernel carry out the call after all.
func (c *Call) Continue() { c.connection.send(reply{Kind: replyNotOurs}) }

// AddFile gives the caller a copy of our descriptor fd, and returns its number there.
func (c *Call) AddFile(fd int, closeOnExec bool) (int, error) {
	number := c.connection.give(fd, closeOnExec)
	if number < 0 {
		return 0, unix.EMFILE
	}
	return int(number), nil
}

// ShowContext tells the library where the caller has an ibv_context of the device.
func (c *Call) ShowContext(addr uint64) { c.connection.send(reply{replyContext, int64(addr)}) }

// ShowRegion tells the library that the caller has a new region, and so must tell of what it unmaps.
func (c *Call) ShowRegion(number uint64) { c.connection.send(reply{replyRegion, int64(number)}) }

// ShowDestroyed tells the library that the caller is about to free the object that has a handle at an offset.
func (c *Call) ShowDestroyed(handle, at uint32) {
	c.connection.send(reply{replyDestroyed, int64(at)<<32 | int64(handle)})
}

// ShowDestroyedID tells it the same of the rdma_cm_id at an address.
func (c *Call) ShowDestroyedID(addr uint64) { c.connection.send(reply{replyIDDestroyed, int64(addr)}) }

// A connection carries the requests of one process, one at a time.
type connection struct {
	*net.UnixConn
	pid int
}

var errMalformed = errors.New("malformed request")

var requestLen = abi.Size[request]()

// awaitRequest returns once receive would not wait.
func (c *connection) awaitRequest() {
	raw, _ := c.SyscallConn() // fails only for a nil connection
	// If this fails, so will receive.
	_ = raw.Read(func(fd uintptr) bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return ready > 0
	})
}

// receive returns the next request. Only a listener comes with a descriptor; otherwise fd is -1.
func (c *connection) receive() (r request, fd int, err error) {
	body, control := make([]byte, requestLen+1), make([]byte, unix.CmsgSpace(4))
	n, controlLen, _, _, err := c.ReadMsgUnix(body, control)
	if err != nil {
		return r, -1, err
	}
	r = abi.Decode[request](body)
	fd = -1
	messages, _ := unix.ParseSocketControlMessage(control[:controlLen])
	for _, message := range messages {
		attached, _ := unix.ParseUnixRights(&message)
		for _, a := range attached {
			if fd < 0 && n == requestLen && r.Kind == requestListener {
				fd = a
			} else {
				unix.Close(a)
			}
		}
	}
	if n != requestLen {
		return r, -1, errMalformed
	}
	return r, fd, nil
}

// send fails only if the process has gone, and then nobody is waiting.
func (c *connection) send(r reply) { _, _ = c.Write(abi.Encode(r)) }

// give returns the number that the process's copy of fd got, or else a negative errno.
func (c *connection) give(fd int, closeOnExec bool) int64 {
	if _, _, err := c.WriteMsgUnix(abi.Encode(reply{replyTake, int64(abi.Flag(closeOnExec))}), unix.UnixRights(fd), nil); err != nil {
		return -int64(unix.EMFILE)
	}
	r, unwanted, err := c.receive()
	if unwanted >= 0 {
		unix.Close(unwanted)
	}
	if err != nil || r.Kind != requestTook {
		c.Close()
		return -int64(unix.EMFILE)
	}
	return r.Number
}
