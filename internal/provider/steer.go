//go:build linux && (amd64 || arm64)

package provider

import (
	"fmt"

	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/control"
	"github.com/gorxe/gorxe/internal/provider/kernel"
	"github.com/gorxe/gorxe/internal/provider/status"
)

// serveControl answers `gorxe status` and `gorxe fault`. A sandbox that allows no Unix socket costs the run only those.
func serveControl(k *kernel.Kernel, config *Config) (stop func()) {
	stop, err := control.Listen(k.Dir(), control.Handler{
		Status: func() *status.Report { return status.Watch(func() *status.Report { return k.Status(false) }) },
		Fault: func(values []string) error {
			defer k.Settle()
			return config.AddFaults(values)
		},
	})
	if err != nil {
		config.Explain(fmt.Errorf("gorxe status and gorxe fault cannot reach this run: %w", err))
		return func() {}
	}
	return stop
}

// explainInterrupt says what the programs were waiting for, so that a timeout in CI explains itself.
func explainInterrupt(k *kernel.Kernel, checker *check.Checker, config *Config) {
	r := status.Glance(k.Status(true))
	var outstanding []string
	if r.HasWork() && len(r.Stuck) > 0 {
		fmt.Fprintf(config.Findings.Output, "gorxe: the run was interrupted with work outstanding:\n%s", r.Lead())
		for _, concern := range r.Stuck {
			outstanding = append(outstanding, concern.Text)
		}
	}
	config.Timeline.Interrupt(outstanding)
	checker.ExplainFailure(r)
}
