package main

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gorxe/gorxe/internal/provider"
	"github.com/gorxe/gorxe/internal/tool/usage"
)

// The exit statuses of run when its program did not start, which are those of env.
const (
	exitCannotSupervise = 125
	exitCannotExecute   = 126
	exitNotFound        = 127
)

type runFlags struct {
	cluster   clusterFlags
	check     checkFlags
	intercept provider.Intercept
}

func newRunCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] [--] PROGRAM [ARGUMENT...]",
		Short: "Run an unmodified libibverbs or librdmacm program on a gorxe device",
		Long: `Run an unmodified libibverbs or librdmacm program on a gorxe device.

The program and its descendants see one device, rxe0, whose GID indexes 0 and 1
both hold the --addr address. It needs no kernel module and no root.
--devices adds more. With --private they reach only each other, so any number
of runs can use the same addresses and RDMA CM ports at once.

"gorxe status" shows what a run waits for, and "gorxe fault" makes something fail in it.
If the program fails, gorxe says why its verbs did. --check also looks for what
passes here and fails on a NIC.

The exit status is the program's; or 120 if it succeeded but --check found an
error, 125 if gorxe failed, 126 if the program cannot be run, and 127 if it was
not found. "gorxe doctor" checks the host.`,
		Example: `  gorxe run -- ibv_devinfo
  gorxe run --addr 127.0.0.1 -- ib_write_bw &
  gorxe run --addr 127.0.0.2 --faults loss=1% -- ib_write_bw 127.0.0.1
  gorxe run --check --html run.html -- ./my-program
  gorxe run --private -- make test
  gorxe run --private --devices 2 --faults rxe0:down=2s,up=5s -- ./failover-test`,
		Args: arguments(1, math.MaxInt, "name a program to run, as in: gorxe run -- ibv_devinfo"),
		RunE: func(cmd *cobra.Command, argv []string) error {
			exit, err := f.run(cmd, argv)
			if err != nil {
				return startFailure(err)
			}
			return &exitError{status: exit.Mirror()}
		},
	}
	cmd.Flags().SetInterspersed(false) // what follows the program's name is the program's
	f.cluster.register(cmd.Flags())
	f.check.register(cmd.Flags())
	cmd.Flags().StringVar((*string)(&f.intercept), "intercept", string(provider.InterceptAuto),
		"`FRONT` that catches the device's calls: library, seccomp, or auto for the library and, where it cannot serve, seccomp")
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, argv []string) (provider.Exit, error) {
	switch {
	case !slices.Contains([]provider.Intercept{provider.InterceptAuto, provider.InterceptLibrary, provider.InterceptSeccomp}, f.intercept):
		return 0, usageErrorf("--intercept is %q; it must be auto, library or seccomp", f.intercept)
	case provider.IsSupervisor() || !provider.Nested():
		if err := f.cluster.settle(cmd); err != nil {
			return 0, err
		}
		if provider.IsSupervisor() {
			return f.supervise(cmd, argv)
		}
		if err := provider.CheckHost(); err != nil {
			return 0, err
		}
		return provider.Launch(f.cluster.privateNet)
	case cmd.Flags().NFlag() > 0:
		return 0, usageErrorf("this is inside another gorxe run, whose device it must share; give the flags to the outer one")
	}
	return 0, provider.Exec(argv)
}

func (f *runFlags) supervise(cmd *cobra.Command, argv []string) (provider.Exit, error) {
	planned, _ := f.cluster.PlanAddrs() // settle has checked them
	if err := provider.PrepareNamespace(planned); err != nil {
		return 0, err
	}
	review, err := f.check.open(cmd, argv)
	if err != nil {
		return 0, err
	}
	defer review.discardUnwritten()
	c, err := f.cluster.open(cmd, netip.Addr{})
	if err != nil {
		return 0, err
	}
	stderr, addrs := cmd.ErrOrStderr(), addrList(c.Addrs())
	exit, err := provider.Supervise(provider.Config{
		Argv: argv, Devices: c.Engines(), Private: f.cluster.Private, Intercept: f.intercept,
		Explain: func(err error) { fmt.Fprintf(stderr, "%s (--addr %v): %v\n", cmd.CommandPath(), &addrs, err) },
		Calls:   &c.Calls, AddFaults: c.AddFaults,
		Findings: review.log, Timeline: review.timeline,
		Conclude: func(failed bool) int { return review.conclude(failed, c, f.cluster.Stats) },
		OnDetach: func() {
			c.PrintStats()
			if f.cluster.Pcap != "" {
				fmt.Fprintf(stderr, "%s: the program left processes running; %s will be complete when they end\n", cmd.CommandPath(), f.cluster.Pcap)
			}
		},
	})
	err = errors.Join(err, c.Close(err != nil || review.failed))
	if err != nil && exit != 0 { // the program's own failure is the status
		fmt.Fprintf(stderr, "%s: %s\n", cmd.CommandPath(), visible(err.Error()))
		return exit, nil
	}
	return exit, err
}

func startFailure(err error) error {
	if usage.Is(err) {
		return err
	}
	switch start, ok := errors.AsType[*provider.StartError](err); {
	case !ok:
		return &exitError{exitCannotSupervise, err}
	case start.NotFound:
		return &exitError{exitNotFound, err}
	}
	return &exitError{exitCannotExecute, err}
}
