// Command gorxe talks, tests and explains RoCEv2, with no kernel module and no root.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/gorxe/gorxe/internal/tool/usage"
)

// Exit statuses.
const (
	exitFailed = 1 // the thing tested failed
	exitUsage  = 2 // bad usage or unreadable input
)

// version is set by the release build.
var version string

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "gorxe",
		Short:         "RoCEv2 (RDMA over UDP) in user space: no kernel module, no root",
		Version:       buildVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(explainFlagError)
	root.AddCommand(
		newAnalyzeCommand(), newBenchCommand(), newConformCommand(), newDemoCommand(), newDoctorCommand(), newFaultCommand(),
		newLearnCommand(), newPeerCommand(), newPingpongCommand(), newRpingCommand(), newRunCommand(), newStatusCommand(), newVectorsCommand(),
	)
	return root
}

func main() { os.Exit(execute(context.Background(), os.Args[1:], os.Stdout, os.Stderr)) }

// execute runs one command line and returns its exit status.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	// Whatever fails before a command starts to run is a mistake in the command line.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		reportOverrides(cmd, args)
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	exit := &exitError{status: exitFailed, err: err}
	if !started {
		exit = &exitError{exitUsage, fmt.Errorf("%w\nRun '%s --help' for usage", err, cmd.CommandPath())}
	}
	if usage.Is(err) {
		exit.status = exitUsage
	}
	errors.As(err, &exit)
	if exit.err != nil {
		fmt.Fprintf(stderr, "%s: %s\n", cmd.CommandPath(), visible(exit.err.Error()))
	}
	return exit.status
}

// visible spells out the characters that could steer a terminal, since an error
// may quote a file's name or contents. It keeps line ends and tabs.
func visible(text string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		text = text[size:]
		if r == utf8.RuneError || !strconv.IsGraphic(r) && r != '\n' && r != '\t' {
			char = strings.Trim(strconv.Quote(char), `"`)
		}
		out.WriteString(char)
	}
	return out.String()
}

// untilInterrupted lets a command end cleanly on Ctrl-C or SIGTERM. gorxe run does not use it, since it passes signals on to its program.
func untilInterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
}

// An exitError ends the program with a chosen status. With a nil err it prints nothing.
type exitError struct {
	status int
	err    error
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.status)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// usageErrorf reports bad usage or unreadable input.
var usageErrorf = usage.Errorf

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// printJSON prints a command's result for --json.
func printJSON(w io.Writer, result any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(result)
}
