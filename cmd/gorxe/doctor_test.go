package main

import (
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/internal/tool/doctor"
	"github.com/gorxe/gorxe/rxe"
)

func TestDoctorFindsATakenPort(t *testing.T) {
	addr := testnet.Addr(t)
	portFinding := func() (doctor.Finding, int) {
		var out strings.Builder
		status := execute(t.Context(), []string{"doctor", "--json", "--addr", addr.String()}, &out, io.Discard)
		var report struct{ Checks []doctor.Finding }
		require.NoError(t, json.Unmarshal([]byte(out.String()), &report))
		return report.Checks[slices.IndexFunc(report.Checks, func(f doctor.Finding) bool { return f.Check == doctor.PortCheck })], status
	}
	free, _ := portFinding()
	assert.Equal(t, doctor.OK, free.Status)

	holder, err := rxe.Open(rxe.Config{Addr: addr})
	require.NoError(t, err)
	defer holder.Close()
	taken, status := portFinding()
	assert.Equal(t, exitFailed, status)
	assert.Equal(t, doctor.Fail, taken.Status)
	assert.Contains(t, taken.Fix, "another address")
}

func TestRunAndDoctorRefuseBadUsage(t *testing.T) {
	for _, args := range [][]string{{"run"}, {"run", "--no-such-flag", "true"}, {"doctor", "not an address"}, {"doctor", "--faults", "nonsense"}} {
		assert.Equal(t, exitUsage, execute(t.Context(), args, io.Discard, io.Discard), args)
	}
}
