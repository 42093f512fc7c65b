package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gorxe/gorxe/internal/provider"
)

// A repeated flag loses nothing in silence. Values that can be merged are, and
// where only one can count, the last does and the command says so.

// reportOverrides names each flag that takes one value and was given several.
// It does not show them, since one may be a secret.
func reportOverrides(cmd *cobra.Command, commandLine []string) {
	_, args, err := cmd.Root().Find(commandLine)
	// The supervisor of gorxe run is started with a line that has been reported on already.
	if err != nil || cmd.DisableFlagParsing || provider.IsSupervisor() {
		return
	}
	first, reported := map[*pflag.Flag]string{}, map[*pflag.Flag]bool{}
	// The line has been parsed once without error, and this pass sets nothing.
	_ = cmd.Flags().ParseAll(args, func(flag *pflag.Flag, value string) error {
		_, isList := flag.Value.(pflag.SliceValue)
		earlier, repeated := first[flag]
		switch {
		case !repeated:
			first[flag] = value
		case value != earlier && !isList && !reported[flag]:
			reported[flag] = true
			fmt.Fprintf(cmd.ErrOrStderr(), "%s: --%s takes one value, so only the last counts\n", cmd.CommandPath(), flag.Name)
		}
		return nil
	})
}
