//go:build linux && (amd64 || arm64)

package process

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/transport/memory"
)

func TestCopyStopsAtTheFirstFault(t *testing.T) {
	size := os.Getpagesize()
	pages, err := unix.Mmap(-1, 0, 2*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	require.NoError(t, unix.Mprotect(pages[size:], unix.PROT_READ))
	self, base := Thread(os.Getpid()), uint64(uintptr(unsafe.Pointer(&pages[0])))
	space, err := self.OpenSpace()
	require.NoError(t, err)
	defer space.Close()

	const spanLen = 24 // so that one span straddles the pages, and there are several batches
	var spans []memory.Span
	for offset := 0; offset+spanLen <= len(pages); offset += spanLen {
		spans = append(spans, memory.Span{Addr: base + uint64(offset), Buf: append(make([]byte, spanLen-1), 7)})
	}
	assert.Equal(t, size/spanLen, space.Scatter(spans))
	assert.EqualValues(t, 7, pages[size/spanLen*spanLen-1])
	assert.Equal(t, len(spans), space.Gather(spans))

	assert.True(t, self.Mapped(base, uint64(2*size), false))
	assert.True(t, self.Mapped(base, uint64(size), true))
	assert.False(t, self.Mapped(base, uint64(size+1), true))
}

func TestSpaceEndsAtExec(t *testing.T) {
	cmd := exec.Command("sh", "-c", `echo; read line; exec sh -c 'echo; read line'`)
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	defer cmd.Wait() //nolint:errcheck // read fails at the end of its input
	defer in.Close()
	lines := bufio.NewScanner(out)
	require.True(t, lines.Scan())

	space, err := Thread(cmd.Process.Pid).OpenSpace()
	if err != nil {
		t.Skip("this host keeps us out of our children's memory:", err)
	}
	defer space.Close()
	assert.True(t, space.Alive())
	assert.False(t, space.Gone())
	_, err = in.Write([]byte("\n"))
	require.NoError(t, err)
	require.True(t, lines.Scan())
	assert.False(t, space.Alive(), "the same PID now names other memory")
	assert.True(t, space.Gone())
}

const mainThreadExits = "GORXE_TEST_MAIN_THREAD_EXITS"

var childWord = [4]byte{1, 2, 3, 4}

// The child of TestSpaceOutlivesTheMainThread. Only init is sure to run on the main thread.
func init() {
	if os.Getenv(mainThreadExits) == "" {
		return
	}
	fmt.Println(uintptr(unsafe.Pointer(&childWord)))
	_, _ = os.Stdin.Read(make([]byte, 1))
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0) // as pthread_exit does
}

func TestSpaceOutlivesTheMainThread(t *testing.T) {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), mainThreadExits+"=1")
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	defer cmd.Wait()         //nolint:errcheck // it is killed
	defer cmd.Process.Kill() //nolint:errcheck // it is ours and unreaped
	var addr uint64
	_, err = fmt.Fscan(out, &addr)
	require.NoError(t, err)

	main := Thread(cmd.Process.Pid)
	space, err := main.OpenSpace()
	if err != nil {
		t.Skip("this host keeps us out of our children's memory:", err)
	}
	defer space.Close()
	_, err = in.Write([]byte("\n"))
	require.NoError(t, err)
	require.Eventually(t, func() bool { return strings.Contains(string(main.readFields("status")), "(zombie)") }, time.Minute, time.Millisecond)

	assert.Equal(t, 1, space.Scatter([]memory.Span{{Addr: addr + 1, Buf: []byte{9}}}))
	got := make([]byte, 4)
	assert.Equal(t, 1, space.Gather([]memory.Span{{Addr: addr, Buf: got}, {Addr: 8, Buf: make([]byte, 1)}}))
	assert.Equal(t, []byte{1, 9, 3, 4}, got)
	assert.False(t, space.Gone())
}

// Kernels before 6.11 have only the list of mappings.
func TestBothWaysToFindMappingsAgree(t *testing.T) {
	size := uint64(os.Getpagesize())
	pages, err := unix.Mmap(-1, 0, int(4*size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	require.NoError(t, unix.Mprotect(pages[size:2*size], unix.PROT_READ))
	require.NoError(t, unix.Mprotect(pages[2*size:3*size], unix.PROT_NONE))
	base := uint64(uintptr(unsafe.Pointer(&pages[0])))
	for _, c := range []struct {
		from, to    uint64
		write, want bool
	}{
		{base + 1, base + size, true, true}, {base, base + size + 1, true, false}, {base, base + 2*size, false, true},
		{base, base + 4*size, false, false}, {base + 3*size, base + 4*size, true, true}, {8, 16, false, false}, {8, 8, true, true},
	} {
		assert.Equal(t, c.want, Thread(os.Getpid()).scanMaps(c.from, c.to, c.write), "%+v", c)
		assert.Equal(t, c.want, Thread(os.Getpid()).Mapped(c.from, c.to-c.from, c.write), "%+v", c)
	}
}

func TestLastByteIsStoredByItself(t *testing.T) {
	buf := make([]byte, 100)
	assert.Equal(t, []unix.Iovec{{Base: &buf[0], Len: 99}, {Base: &buf[99], Len: 1}}, appendLocal(nil, buf, true))
	assert.Len(t, appendLocal(nil, buf, false), 1)
	assert.Len(t, appendLocal(nil, buf[:1], true), 1)
}
