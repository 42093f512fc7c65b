//go:build linux && (amd64 || arm64)

package control_test

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/provider/control"
	"github.com/gorxe/gorxe/internal/provider/status"
	"github.com/gorxe/gorxe/internal/tool/cluster"
	"github.com/gorxe/gorxe/rxe/sim"
)

// handler steers two simulated devices, which it opens only if a request gets that far. Its status is the faults that wait.
func handler(t *testing.T) control.Handler {
	var c *cluster.Cluster
	return control.Handler{
		Fault: func(values []string) error {
			if c == nil {
				network, err := sim.New(sim.Config{})
				require.NoError(t, err)
				c, err = cluster.Open(t.Context(), cluster.Options{Devices: 2, Open: network.Open}, io.Discard)
				require.NoError(t, err)
				t.Cleanup(c.Discard)
			}
			return c.AddFaults(values)
		},
		Status: func() *status.Report {
			r := new(status.Report)
			if c != nil {
				for _, f := range c.Unused() {
					r.Stuck = append(r.Stuck, status.Concern{Text: f})
				}
			}
			return r
		},
	}
}

func faults(values ...string) io.Reader {
	text, _ := json.Marshal(control.Request{Faults: values})
	return strings.NewReader(string(text))
}

func TestFaultThatMakesNoSenseIsRefusedWhole(t *testing.T) {
	h := handler(t)
	for value, says := range map[string]string{
		"fail=ibv_regmr:1":          `did you mean "ibv_reg_mr"?`,
		"fail=rdma_get_devices:1":   "choose from rdma_create_id",
		"fail=ibv_post_send:4":      "use fail=send:4",
		"fail=rdma_create_qp:2":     "use fail=ibv_create_qp:2",
		"fail=ibv_reg_mr":           "counted from 1",
		"fail=ibv_reg_mr:0":         "counted from 1",
		"fail=ibv_reg_mr:1:EINVL":   `did you mean "EINVAL"?`,
		"rxe0:fail=rdma_listen:1":   "leave out the device's name",
		"rxe2:down":                 "only rxe0, rxe1",
		"down=2s,up=1s":             "earlier down",
		strings.Repeat(",", 64<<10): "at most 64 KiB",
	} {
		require.Contains(t, h.Answer(faults("fail=ibv_alloc_pd:1,drop=ack:1", value)).Refusal, says)
	}
	require.Empty(t, h.Status().Stuck)
	require.Empty(t, h.Answer(faults("fail=ibv_alloc_pd:1,drop=ack:1")).Refusal)
	require.Len(t, h.Status().Stuck, 3)
}

func TestSocketIsForItsOwner(t *testing.T) {
	dir := t.TempDir()
	stop, err := control.Listen(dir, control.Handler{})
	require.NoError(t, err)
	defer stop()
	info, err := os.Stat(filepath.Join(dir, "steer"))
	require.NoError(t, err)
	require.Equal(t, os.ModeSocket|0o600, info.Mode())
}

func FuzzRequest(f *testing.F) {
	f.Add(`{}`)
	f.Add(`{"faults":["rxe0:down","up=1s,loss=5%",""]}`)
	f.Add(`{"faults":["rxe1:fail=ibv_reg_mr:40:EINVAL,fail=send:9:RETRY_EXC_ERR","down=write:300,fatal=2562047h"]}`)
	f.Fuzz(func(t *testing.T, request string) {
		h := handler(t)
		reply := h.Answer(strings.NewReader(request))
		if reply.Refusal != "" || reply.Status != nil {
			require.Empty(t, h.Status().Stuck, "it changed the faults")
		}
		_, err := json.Marshal(reply)
		require.NoError(t, err)
	})
}
