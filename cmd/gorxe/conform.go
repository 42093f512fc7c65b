package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/conformance/random"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/stream"
	"github.com/gorxe/gorxe/internal/tool/cluster"
	"github.com/gorxe/gorxe/internal/tool/conform"
	"github.com/gorxe/gorxe/internal/tool/output"
	"github.com/gorxe/gorxe/internal/tool/usage"
)

type conformFlags struct {
	config          conformance.Config
	fixed           fixedDevice
	link, icrc      string
	patterns, known []string
	junit, html     string
	recovery        string
	random          random.Options
	show            string
	all             []conformance.Case // before --run has chosen
	list, json      bool
}

func newConformCommand() *cobra.Command {
	var f conformFlags
	cmd := &cobra.Command{
		Use:   "conform [FILE|DIR...]",
		Short: "Test a device against the protocol",
		Long: `Play a scripted peer against a RoCEv2 device, and say what it gets wrong.

The device is gorxe itself, unless --agent names a gorxe-agent that drives one
through libibverbs, or --peer one with a fixed QP and no host software.

The cases are the built-in ones, or those in the FILEs and in each DIR's *.case
files. --show prints a built-in case as an example of that format.

The exit status is 1 if a case fails or the device stops answering.`,
		Example: `  gorxe conform
  gorxe conform --agent 192.0.2.2:18520 --known conformance/known/linux-rxe.txt
  gorxe conform --peer 192.0.2.9 --qpn 0x22 --psn 0 --rkey 0x100 --va 0x1000 --length 65536
  gorxe conform --random 500
  gorxe conform --show responder/gap/nak > mine.case && gorxe conform mine.case`,
		RunE: func(cmd *cobra.Command, paths []string) error { return f.run(cmd, paths) },
	}
	flags, c := cmd.Flags(), &f.config
	flags.SortFlags = false
	flags.BoolVar(&f.list, "list", false, "list the cases and their rules, and run none")
	flags.StringVar(&f.show, "show", "", "print the built-in case `NAME` as text, and run none")
	flags.StringArrayVar(&f.patterns, "run", nil, "run only the cases whose names match `REGEXP` (may be repeated)")
	flags.StringArrayVar(&f.known, "known", nil, "`FILE` of cases that are known to fail, one to a line with the reason (may be repeated)")
	flags.IntVar(&f.random.Count, "random", 0, "run `N` random sequences in place of the built-in cases, and shrink the first that fails")
	flags.Uint64Var(&f.random.Seed, "seed", 0, "the `number` that the random sequences come from (default a new one)")
	flags.StringVar(&f.recovery, "recovery", "", "when the device is gorxe itself, test `fast`, classic or both (default both, and classic for FILEs)")
	flags.Float64Var(&c.TimeScale, "time-scale", 1, "multiply every wait by `N`, from 0.1 to 1000, for a slow device")
	flags.BoolVar(&c.EarlyResend, "early-resend", false, "accept a device that resends before its ACK timeout, as ConnectX adapters can")
	flags.BoolVar(&f.json, "json", false, "print the results as JSON")
	flags.StringVar(&f.junit, "junit", "", "also save the results to `FILE` as JUnit XML")
	flags.StringVar(&f.html, "html", "", "also save a report to `FILE` as one page")
	flags.StringVar(&c.CaptureDir, "pcap-dir", "conform-failures", "`directory` that gets a pcap for each failure, and a random failure as a case")
	flags.TextVar(&c.Addr, "addr", netip.Addr{}, "the tester's `IP` address (default the one that routes to the device)")
	flags.StringVar(&f.link, "link", "udp", "udp; raw, to check each ICRC on the real IP header (needs CAP_NET_RAW); or "+streamUsage+", reset)")
	flags.StringVar(&f.icrc, "icrc", "loose", "off admits a wrong ICRC in every case that is not about the ICRC")
	flags.StringVar(&c.Agent, "agent", "", "`HOST:PORT` of the gorxe-agent that drives the device")
	flags.StringVar(&c.Token, "token", "", "the agent's `secret` (default $"+agent.TokenVariable+")")
	flags.TextVar(&c.DeviceAddr, "device-addr", netip.Addr{}, "the `IP` address to test the device on, if it has several")

	flags.AddFlagSet(f.fixed.register())
	cmd.MarkFlagsMutuallyExclusive("reset", "setup")
	cmd.MarkFlagsMutuallyExclusive("peer", "agent", "recovery")
	cmd.MarkFlagsMutuallyExclusive("peer", "device-addr")
	return cmd
}

func (f *conformFlags) run(cmd *cobra.Command, paths []string) error {
	if cmd.Flags().Changed("show") {
		return showCase(cmd.OutOrStdout(), f.show)
	}
	var err error
	if f.all, err = conform.LoadCases(paths); err != nil {
		return usageErrorf("%w", err)
	}
	cases, err := f.cases()
	if err != nil {
		return err
	}
	if f.list {
		return listCases(cmd.OutOrStdout(), cases, f.json)
	}
	if err := f.configureTester(cmd.ErrOrStderr()); err != nil {
		return err
	}
	plan, err := f.plan(cmd.Flags().Changed, cases, len(paths) > 0)
	if err != nil {
		return err
	}
	junit, err := output.Open("--junit", f.junit, output.Shared)
	if err != nil {
		return err
	}
	defer junit.Discard()
	html, err := output.Open("--html", f.html, output.Shared)
	if err != nil {
		return err
	}
	defer html.Discard()
	ctx, stop := untilInterrupted(cmd.Context())
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal does not wait for the report

	// With --json, standard output holds nothing else, and the lines are only progress.
	progress := cmd.OutOrStdout()
	if f.json {
		progress = cmd.ErrOrStderr()
	}
	plan.Progress = func(line string) { fmt.Fprintln(progress, visible(line)) }
	cluster.AnnounceStream(progress, f.config.Stream)
	report, runErr := plan.Run(ctx)
	if errors.Is(runErr, conformance.ErrConfig) || errors.Is(runErr, link.ErrUnreachable) {
		return usageErrorf("%w", runErr)
	}
	err = errors.Join(runErr, junit.Save(report.WriteJUnit), html.Save(report.WriteHTML))
	if f.json {
		err = errors.Join(err, printJSON(cmd.OutOrStdout(), report))
	}
	if len(report.Cases) > 0 {
		writeSummary(progress, report)
	}
	if err == nil && report.Fail > 0 {
		return &exitError{status: exitFailed}
	}
	return err
}

func (f *conformFlags) plan(given func(flag string) bool, cases []conformance.Case, fromFiles bool) (conform.Plan, error) {
	plan := conform.Plan{Config: f.config, Cases: cases, Random: f.random}
	switch {
	case given("random") && f.random.Count < 1:
		return plan, usageErrorf("--random must be at least 1, not %d", f.random.Count)
	case given("seed") && !given("random"):
		return plan, usageErrorf("--seed needs --random N")
	case !slices.Contains([]string{"", "fast", "classic", "both"}, f.recovery):
		return plan, usageErrorf("--recovery must be fast, classic or both, not %q", f.recovery)
	}
	if given("random") && !fromFiles && !given("run") {
		plan.Cases = nil
	}
	if !given("seed") {
		plan.Random.Seed = uint64(rand.Uint32())
	}
	itself := f.config.Agent == "" && f.config.Fixed == nil
	plan.Config.FastRecovery = f.recovery == "fast"
	plan.BothRecoveries = f.recovery == "both" || f.recovery == "" && itself && !fromFiles
	return plan, nil
}

// cases returns those that any --run matches, or all if there is none.
func (f *conformFlags) cases() ([]conformance.Case, error) {
	var patterns []*regexp.Regexp
	err := usage.MergeRepeats("--run", f.patterns, func(text string) error {
		pattern, err := regexp.Compile(text)
		if err != nil {
			return err
		}
		matches := func(c conformance.Case) bool { return pattern.MatchString(c.Name) }
		if !slices.ContainsFunc(f.all, matches) {
			return fmt.Errorf("%q matches no case; --list shows their names", text)
		}
		patterns = append(patterns, pattern)
		return nil
	})
	return slices.DeleteFunc(slices.Clone(f.all), func(c conformance.Case) bool {
		return patterns != nil && !slices.ContainsFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(c.Name) })
	}), err
}

func (f *conformFlags) configureTester(stderr io.Writer) (err error) {
	c := &f.config
	c.RawLink = f.link == "raw"
	c.IgnoreICRC = f.icrc == "off"
	if stream.Named(f.link) {
		c.Stream = f.link
	}
	c.Token = cmp.Or(c.Token, os.Getenv(agent.TokenVariable))
	if _, _, err := net.SplitHostPort(c.Agent); err != nil && c.Agent != "" {
		c.Agent = net.JoinHostPort(strings.Trim(c.Agent, "[]"), strconv.Itoa(agent.DefaultPort))
	}
	switch {
	case !c.RawLink && c.Stream == "" && f.link != "udp":
		return usageErrorf("--link must be udp or raw, or stream:PATH, not %q", f.link)
	case !c.IgnoreICRC && f.icrc != "loose":
		return usageErrorf("--icrc must be loose or off, not %q", f.icrc)
	case c.TimeScale == 0:
		return usageErrorf("--time-scale must be from 0.1 to 1000, not 0")
	}
	if c.Fixed, err = f.fixed.configure(stderr, c.TimeScale); err != nil {
		return err
	}
	c.Known = map[string]string{}
	return usage.MergeRepeats("--known", f.known, func(name string) error { return conform.AddKnown(c.Known, name, f.all) })
}
