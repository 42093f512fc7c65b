//go:build linux && (amd64 || arm64)

package process

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestChangeCPULeavesTheAffinityAlone(t *testing.T) {
	runtime.LockOSThread() // and never unlocked, so that the thread ends with the test
	var all, one unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &all))
	for cpu := 0; one.Count() == 0; cpu++ {
		if all.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	for _, allowed := range []unix.CPUSet{all, one} {
		require.NoError(t, unix.SchedSetaffinity(0, &allowed))
		ChangeCPU()
		var after unix.CPUSet
		require.NoError(t, unix.SchedGetaffinity(0, &after))
		require.Equal(t, allowed, after)
	}
}
