package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gorxe/gorxe/internal/tool/learn"
	"github.com/gorxe/gorxe/internal/tool/learn/server"
	"github.com/gorxe/gorxe/internal/tool/output"
)

type learnFlags struct {
	json, serve bool
	pcap, html  string
	settings    []string
	port        uint16
}

func newLearnCommand() *cobra.Command {
	var f learnFlags
	cmd := &cobra.Command{
		Use:   "learn [LESSON]",
		Short: "Learn RDMA and RoCE from short runs of the engine on the simulator",
		Long: `List the lessons, or play one. Each is a real run of the engine on a simulated
network, explained step by step from the engine's own events.

With --serve the lessons are a page on loopback, where you can look inside each
packet, drop, duplicate or corrupt it, and see what the engine does then.`,
		Example: "  gorxe learn\n  gorxe learn loss --pcap loss.pcap\n  gorxe learn loss --set mtu=512 --set faults=drop:2,drop:9 --html loss.html\n  gorxe learn --serve",
		Args:    cobra.MaximumNArgs(1),
		RunE:    f.run,
	}
	for _, l := range learn.Lessons {
		cmd.ValidArgs = append(cmd.ValidArgs, cobra.CompletionWithDesc(l.Name, l.Title))
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.json, "json", false, "list the lessons as JSON")
	flags.StringVar(&f.pcap, "pcap", "", "save the lesson's packets to a pcap `FILE`")
	flags.StringVar(&f.html, "html", "", "save the lesson to `FILE` as a page")
	flags.StringArrayVar(&f.settings, "set", nil, "change the run with a `NAME=VALUE` of the page's address, such as faults=drop:3 (may be repeated)")
	flags.BoolVar(&f.serve, "serve", false, "serve the lessons on loopback, until interrupted")
	flags.Uint16Var(&f.port, "port", 0, "TCP port `N` for --serve (default: any that is free)")
	cmd.MarkFlagsMutuallyExclusive("serve", "json", "pcap")
	cmd.MarkFlagsMutuallyExclusive("serve", "json", "html")
	return cmd
}

func (f *learnFlags) run(cmd *cobra.Command, args []string) (err error) {
	lesson, out := learn.Lessons[0], cmd.OutOrStdout()
	if len(args) == 1 {
		if lesson, err = learn.Find(args[0]); err != nil {
			return usageErrorf("%w", err)
		}
	}
	switch {
	case len(f.settings) > 0 && len(args) == 0:
		return usageErrorf("name the lesson to change, as in `gorxe learn loss --set mtu=512`")
	case f.serve:
		return f.serveFrom(cmd, lesson)
	case f.port != 0:
		return usageErrorf("--port needs --serve")
	case len(args) == 1 && f.json:
		return usageErrorf("--json lists the lessons; for one lesson's packets, use --pcap and `gorxe analyze --json`")
	case len(args) == 1:
		return f.play(out, lesson)
	case f.pcap != "" || f.html != "":
		return usageErrorf("name the lesson to save, as in `gorxe learn loss --html loss.html`")
	case f.json:
		return printJSON(out, learn.Lessons)
	}
	for _, l := range learn.Lessons {
		fmt.Fprintf(out, "%2d  %-13s %s\n", l.Number, l.Name, l.Title)
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "\nStart with `gorxe learn %s`, or try them in a browser: `gorxe learn --serve`.\n", lesson.Name)
	return nil
}

func (f *learnFlags) play(out io.Writer, lesson *learn.Lesson) error {
	if f.pcap != "" && f.pcap == f.html {
		return usageErrorf("--pcap and --html name the same file; give each its own")
	}
	run, err := f.changed(lesson)
	if err != nil {
		return err
	}
	return errors.Join(output.Save("--pcap", f.pcap, output.Shared, run.WritePcap), output.Save("--html", f.html, output.Shared, run.Page().WriteHTML), run.WriteText(out))
}

func (f *learnFlags) query() string { return strings.Join(f.settings, "&") }

// changed plays a lesson with the settings of --set.
func (f *learnFlags) changed(lesson *learn.Lesson) (*learn.Run, error) {
	run, err := lesson.Play(f.query())
	if errors.As(err, new(*learn.SettingError)) {
		return nil, usageErrorf("--set: %w", err)
	}
	return run, err
}

func (f *learnFlags) serveFrom(cmd *cobra.Command, first *learn.Lesson) error {
	if _, err := f.changed(first); err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), f.port)))
	if err != nil {
		return usageErrorf("%w; choose another --port, or leave it out", err)
	}
	ctx, stop := untilInterrupted(cmd.Context())
	defer stop()
	site := &http.Server{Handler: server.Handler(), ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = site.Close() })

	address := fmt.Sprintf("http://%v%s", listener.Addr(), learn.Served.Address(first.Name, f.query()))
	fmt.Fprintln(cmd.OutOrStdout(), address)
	fmt.Fprintln(cmd.ErrOrStderr(), "The lessons are at this address until you press Ctrl-C.")
	if writesToTerminal(cmd.OutOrStdout()) {
		go openBrowser(address)
	}
	if err := site.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// openBrowser tries the desktop's browser. The address has been printed, so it may fail quietly.
func openBrowser(address string) {
	switch {
	case runtime.GOOS == "darwin":
		_ = exec.Command("open", address).Run()
	case runtime.GOOS == "windows":
		_ = exec.Command("rundll32", "url.dll,FileProtocolHandler", address).Run()
	case os.Getenv("DISPLAY") != "" || os.Getenv("WAYLAND_DISPLAY") != "":
		_ = exec.Command("xdg-open", address).Run()
	}
}
