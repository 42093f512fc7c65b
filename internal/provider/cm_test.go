//go:build linux && (amd64 || arm64)

package provider_test

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
)

func (c cmChannel) resolve(id uint32, port uint16) {
	require.NoError(c.t, tryCM(c, abi.CMResolveIP, abi.ResolveIP{ID: id, Dst: abi.SockAddrOf(netip.AddrPortFrom(deviceAddr(c.t), port))}))
}

func (c cmChannel) readable() bool {
	state := []unix.PollFd{{Fd: int32(c.fd), Events: unix.POLLIN}}
	_, _ = unix.Poll(state, 0)
	return state[0].Revents != 0
}

func (c cmChannel) expect(kind uint32) abi.CMEvent {
	c.t.Helper()
	event, err := c.getEvent()
	require.NoError(c.t, err)
	require.Equal(c.t, kind, event.Type)
	return event
}

func TestBadCMCommandsGetErrnos(t *testing.T) {
	if !inside(t) {
		return
	}
	c, other := openCM(t), openCM(t)
	id := c.createID()
	require.NoError(t, c.bind(id, 7000))
	_, runt := unix.Write(c.fd, []byte{1})
	_, cut := unix.Write(c.fd, abi.Encode(abi.CMHeader{In: 24}))
	for name, e := range map[string]struct{ got, want error }{
		"runt":             {runt, unix.EINVAL},
		"missing body":     {cut, unix.EINVAL},
		"unknown command":  {tryCM(c, 99, abi.Empty{}), unix.EINVAL},
		"response pointer": {tryCM(c, abi.CMCreateID, abi.CreateID{Response: 0x10, PortSpace: 0x106}), unix.EFAULT},
		"port space":       {tryCM(c, abi.CMCreateID, abi.CreateID{Response: addressOf(c.out), PortSpace: 9}), unix.EINVAL},
		"unknown ID":       {c.bind(999, 1), unix.ENOENT},
		"another's ID":     {other.bind(id, 1), unix.EINVAL},
		"port in use":      {other.bind(other.createID(), 7000), unix.EADDRINUSE},
		"foreign address":  {tryCM(c, abi.CMBindIP, abi.BindIP{ID: c.createID(), Addr: abi.SockAddrOf(netip.MustParseAddrPort("192.0.2.77:1"))}), unix.EADDRNOTAVAIL},
		"no route yet":     {tryCM(c, abi.CMConnect, abi.Connect{ID: id, Param: abi.ConnParam{Valid: 1}}), unix.EINVAL},
		"option pointer":   {tryCM(c, abi.CMSetOption, abi.SetOption{ID: id, Value: 0x10, Len: 1}), unix.EFAULT},
	} {
		assert.Equal(t, e.want, e.got, name)
	}
}

func TestCMChannelIsReadableWhileItHasEvents(t *testing.T) {
	if !inside(t) {
		return
	}
	c := openCM(t)
	require.NoError(t, unix.SetNonblock(c.fd, true))
	_, err := c.getEvent()
	assert.Equal(t, unix.EAGAIN, err)
	assert.False(t, c.readable())

	kept, destroyed := c.createID(), c.createID()
	c.resolve(kept, 1)
	c.resolve(destroyed, 1)
	assert.Equal(t, unix.EFAULT, tryCM(c, abi.CMGetEvent, abi.GetEvent{Response: 0x10}))
	assert.Equal(t, kept, c.expect(abi.EventAddrResolved).ID, "a bad pointer must not lose the event")
	assert.True(t, c.readable())
	require.NoError(t, tryCM(c, abi.CMDestroyID, abi.IDRequest{ID: destroyed, Response: addressOf(c.out)}))
	assert.Zero(t, native.Uint32(c.out), "events reported")
	assert.False(t, c.readable())
}

func TestSignalReachesAThreadThatWaitsForAnEvent(t *testing.T) {
	if !inside(t) {
		return
	}
	c, signals := openCM(t), make(chan os.Signal, 1)
	id := c.createID()
	signal.Notify(signals, unix.SIGUSR1)
	thread, result := make(chan int), make(chan error)
	go func() {
		runtime.LockOSThread()
		thread <- unix.Gettid()
		_, err := c.getEvent()
		result <- err
	}()
	waiter := <-thread
	time.Sleep(50 * time.Millisecond)
	require.NoError(t, unix.Tgkill(os.Getpid(), waiter, unix.SIGUSR1))
	<-signals
	c.resolve(id, 1)
	assert.NoError(t, <-result, "Go's handlers have SA_RESTART")
}

func TestWaiterOutlivesItsDescriptor(t *testing.T) {
	if !inside(t) {
		return
	}
	c, other := openCM(t), openCM(t)
	require.NoError(t, c.bind(c.createID(), 7002))
	thread, result := make(chan int), make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		thread <- unix.Gettid()
		_, err := c.getEvent()
		result <- err
	}()
	call := fmt.Sprintf("/proc/self/task/%d/syscall", <-thread)
	require.Eventually(t, func() bool {
		text, _ := os.ReadFile(call)
		return strings.HasPrefix(string(text), fmt.Sprintf("%d %#x ", unix.SYS_WRITE, c.fd))
	}, patience, time.Millisecond)
	id := other.createID() // calls are served in order, so by now the thread waits
	require.NoError(t, unix.Close(c.fd))
	assert.Equal(t, unix.EADDRINUSE, other.bind(id, 7002))
	assert.Empty(t, result)
}

func TestKilledHolderOfAChannelIsDisconnected(t *testing.T) {
	if !inside(t) {
		return
	}
	const port, request, response, established, disconnected = 7001, 4, 5, 9, 10
	server, client := openCM(t), openCM(t)
	listener, id := server.createID(), client.createID()
	require.NoError(t, server.bind(listener, port))
	require.NoError(t, tryCM(server, abi.CMListen, abi.IDValue{ID: listener}))
	client.resolve(id, port)
	client.expect(abi.EventAddrResolved)
	require.NoError(t, tryCM(client, abi.CMResolveRoute, abi.IDValue{ID: id}))
	client.expect(abi.EventRouteResolved)
	require.NoError(t, tryCM(client, abi.CMConnect, abi.Connect{ID: id, Param: abi.ConnParam{QPN: 100, Valid: 1}}))
	accept := abi.Accept{UserHandle: 2, Connect: abi.Connect{ID: server.expect(request).ID, Param: abi.ConnParam{QPN: 101, Valid: 1}}}
	require.NoError(t, tryCM(server, abi.CMAccept, accept))
	client.expect(response)
	require.NoError(t, tryCM(client, abi.CMAccept, abi.Accept{Connect: abi.Connect{ID: id}}))
	server.expect(established)

	holder, file := exec.Command("sleep", "600"), os.NewFile(uintptr(server.fd), "rdma_cm")
	holder.ExtraFiles = []*os.File{file}
	require.NoError(t, holder.Start())
	require.NoError(t, file.Close())
	assert.Equal(t, unix.EADDRINUSE, client.bind(client.createID(), port))
	require.NoError(t, holder.Process.Kill())
	_ = holder.Wait()
	assert.NoError(t, client.bind(client.createID(), port))
	client.expect(disconnected)
}
