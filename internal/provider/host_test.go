//go:build linux && (amd64 || arm64)

package provider

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/provider/intercept/seccomp"
)

func TestPtraceScope(t *testing.T) {
	for _, scope := range []string{"", "0", "1"} {
		assert.NoError(t, checkPtraceScope(scope, false))
	}
	assert.NoError(t, checkPtraceScope("2", true))
	assert.ErrorContains(t, checkPtraceScope("2", false), "sysctl kernel.yama.ptrace_scope=1")
	assert.ErrorContains(t, checkPtraceScope("3", true), "reboot")
}

func TestAnotherListenerIsNamed(t *testing.T) {
	if err := seccomp.Probe(); err != nil {
		t.Skip(err)
	}
	results := make(chan error)
	go func() {
		runtime.LockOSThread()
		for range 2 {
			_, err := seccomp.Install(seccomp.Compile(nil))
			results <- err
		}
	}()
	require.NoError(t, <-results)
	assert.ErrorContains(t, <-results, "another seccomp listener")
}

func TestOldKernelsHaveTheirWeaknessStated(t *testing.T) {
	assert.Contains(t, filterWeakness("6.17.9-generic"), "repeat")
	assert.Contains(t, filterWeakness("5.19.0"), "repeat")
	assert.Empty(t, filterWeakness("6.18.0"))
	assert.Empty(t, filterWeakness("7.0.1"))
}
