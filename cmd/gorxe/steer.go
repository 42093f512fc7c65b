package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gorxe/gorxe/internal/provider/control"
)

func newStatusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status [PID]",
		Short: "Show what the programs of a gorxe run hold, and what they wait for",
		Long: `Show the listeners, connections, QPs and CQs of each process in a gorxe run,
starting with what looks stuck.

PID is that of the gorxe run, or of any process in it. Inside a run, leave it out.`,
		Example: "  gorxe run --private -- ./my-test &\n  gorxe status $!",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			reply, err := askRun(args, control.Request{})
			switch {
			case err != nil:
				return err
			case reply.Status == nil:
				return errors.New("the run gave no status; use the gorxe that started it")
			case asJSON:
				return printJSON(cmd.OutOrStdout(), reply.Status)
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), visible(reply.Status.String()))
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the status as JSON")
	return cmd
}

func newFaultCommand() *cobra.Command {
	var pid string
	cmd := &cobra.Command{
		Use:   "fault [--pid PID] SPEC...",
		Short: "Make something fail in a gorxe run, now",
		Long: `Add faults to a gorxe run, in the words of its --faults. They have acted when this returns.

Times and counts start now, and earlier faults carry on. An empty SPEC ends them all.`,
		Example: `  gorxe fault rxe0:down
  gorxe fault rxe0:up
  gorxe fault --pid 1234 loss=5%
  gorxe fault fail=ibv_reg_mr:1:EINVAL
  gorxe fault fail=send:9:RETRY_EXC_ERR`,
		Args: arguments(1, math.MaxInt, "name a fault, as in: gorxe fault rxe0:down"),
		RunE: func(cmd *cobra.Command, args []string) error {
			var given []string
			if cmd.Flags().Changed("pid") {
				given = []string{pid}
			}
			_, err := askRun(given, control.Request{Faults: args})
			return err
		},
	}
	cmd.Flags().StringVar(&pid, "pid", "", "the `PID` of the gorxe run, or of any process in it (default: the run that this is inside)")
	return cmd
}

// askRun asks the run with the process ID that is given, or else the one that we are inside.
func askRun(given []string, request control.Request) (reply control.Reply, err error) {
	var pid int
	if len(given) > 0 {
		if pid, err = strconv.Atoi(given[0]); err != nil || pid < 1 {
			return reply, usageErrorf("%q is not a process ID; give that of the gorxe run, which is $! after starting it with &", given[0])
		}
	}
	reply, err = control.Ask(pid, request)
	switch {
	case errors.Is(err, control.ErrNoRun):
		return reply, usageErrorf("%w", err)
	case reply.Refusal != "":
		return reply, usageErrorf("%s", reply.Refusal)
	}
	return reply, err
}
