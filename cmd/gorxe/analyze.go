package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/internal/tool/output"
	"github.com/gorxe/gorxe/internal/tool/report"
	"github.com/gorxe/gorxe/packet"
)

type analyzeFlags struct {
	addrs, qps        []string
	ladder, json, all bool
	html              string
	frame             uint64
}

func newAnalyzeCommand() *cobra.Command {
	var f analyzeFlags
	cmd := &cobra.Command{
		Use:   "analyze FILE",
		Short: "Check and explain a capture",
		Long: `Check every ICRC in a capture, follow each connection's PSNs, and say why each
packet was sent again. FILE is pcap, pcapng, ERF or a hex dump, plain or gzipped;
"-" is standard input.

The exit status is 1 for a protocol violation or a bad ICRC, and 2 for input that
cannot be read. Recovering from loss is no violation.`,
		Example: `  gorxe analyze roce.pcap
  gorxe analyze --ladder --qpn 0x11 roce.pcap
  tcpdump -c 1000 -w - udp port 4791 | gorxe analyze -`,
		Args: arguments(1, 1, `give one capture file, or "-" for standard input`),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&f.addrs, "addr", nil, "keep only packets to or from this `IP` address (may be repeated)")
	flags.StringSliceVar(&f.qps, "qpn", nil, "keep only connections with this QP `number` at either end (may be repeated)")
	flags.BoolVar(&f.ladder, "ladder", false, "draw every packet, before the summary")
	flags.StringVar(&f.html, "html", "", "also save the summary and the ladder to `FILE` as a page")
	flags.BoolVar(&f.json, "json", false, "print the report as JSON")
	flags.BoolVar(&f.all, "all", false, "list every connection, CM message and finding in the summary")
	flags.Var(numberIn(&f.frame, 1, math.MaxInt64), "frame", "show this frame's fields and the working of its ICRC, in place of the summary")
	cmd.MarkFlagsMutuallyExclusive("json", "ladder", "frame")
	return cmd
}

func (f *analyzeFlags) filters() (options analyze.Options, err error) {
	for _, text := range f.addrs {
		addr, err := netip.ParseAddr(text)
		if err != nil {
			return options, usageErrorf("--addr %q is not an IPv4 or IPv6 address", text)
		}
		options.Addrs = append(options.Addrs, addr.Unmap().WithZone(""))
	}
	for _, text := range f.qps {
		var qp packet.QPN
		if err := numberIn(&qp, 1, packet.MulticastQPN).Set(text); err != nil {
			return options, usageErrorf("--qpn %q: %w", text, err)
		}
		options.QPNs = append(options.QPNs, qp)
	}
	return options, nil
}

func (f *analyzeFlags) run(cmd *cobra.Command, name string) error {
	options, err := f.filters()
	if err != nil {
		return err
	}
	// With as many QPs as the analysis follows, the collector's usual slack would pass 200 MB.
	const softLimit = 128 << 20
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(min(softLimit, debug.SetMemoryLimit(-1))))

	in := &report.Progress{Reader: cmd.InOrStdin(), Terminal: io.Discard, Interval: 200 * time.Millisecond}
	title := "standard input"
	if name != "-" {
		file, size, err := f.open(name)
		if err != nil {
			return usageErrorf("%w", err)
		}
		defer file.Close()
		in.Reader = file
		in.Size = size
		title = filepath.Base(name)
	}
	var again io.ReaderAt
	if f.html != "" {
		kept, done, err := keep(in)
		if err != nil {
			return usageErrorf("--html: %w", err)
		}
		defer done()
		again = kept
	}
	out := cmd.OutOrStdout()
	if writesToTerminal(cmd.ErrOrStderr()) && (!f.ladder || !writesToTerminal(out)) {
		in.Terminal = cmd.ErrOrStderr()
	}

	var rails report.Rails
	var explained string
	drawing := ladder.NewText(out)
	if f.ladder || f.frame != 0 {
		options.OnPacket = func(p analyze.Packet) {
			if f.ladder {
				for _, step := range rails.Steps(p) {
					drawing.Step(step)
				}
			}
			if uint64(p.Frame) == f.frame {
				explained += report.Explain(p)
			}
		}
	}
	result, err := analyze.Read(in, options)
	in.Erase()
	if err != nil {
		return usageErrorf("%s: %w", title, err)
	}
	if err := errors.Join(drawing.Flush(), f.print(out, result, explained)); err != nil {
		return usageErrorf("%w", err)
	}
	if f.html != "" {
		in.Restart(again)
		page, err := report.ReadPage(title, result, in)
		in.Erase()
		if err != nil {
			return usageErrorf("%s: %w", title, err)
		}
		if err := output.Save("--html", f.html, output.Private, page.WriteHTML); err != nil {
			return err
		}
	}
	if result.Violations > 0 {
		return &exitError{status: exitFailed}
	}
	return nil
}

// keep returns a way to read the input a second time. A pipe is copied to a temporary file as it is read.
func keep(in *report.Progress) (again io.ReaderAt, done func(), err error) {
	if file, ok := in.Reader.(*os.File); ok && in.Size > 0 {
		return file, func() {}, nil
	}
	file, err := os.CreateTemp("", "gorxe-capture")
	if err != nil {
		return nil, nil, fmt.Errorf("%w; a page needs a copy of a pipe, so give a file or set TMPDIR", err)
	}
	_ = os.Remove(file.Name()) // so that no signal leaves it behind; Windows refuses until it is closed
	in.Reader = io.TeeReader(in.Reader, file)
	return file, func() {
		file.Close()
		_ = os.Remove(file.Name())
	}, nil
}

func (f *analyzeFlags) open(name string) (file *os.File, size int64, err error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w", name, errors.Unwrap(err))
	}
	if info.IsDir() {
		return nil, 0, fmt.Errorf("%s is a directory; give a capture file", name)
	}
	if page, err := os.Stat(f.html); err == nil && os.SameFile(info, page) {
		return nil, 0, fmt.Errorf("--html %s would overwrite the capture; give another name", f.html)
	}
	file, err = os.Open(name)
	return file, info.Size(), err
}

func (f *analyzeFlags) print(out io.Writer, result *analyze.Report, explained string) (err error) {
	limit := report.Short
	if f.all {
		limit = math.MaxInt
	}
	switch {
	case f.json:
		return printJSON(out, result)
	case f.frame != 0 && explained == "":
		return fmt.Errorf("--frame %d is not among the RoCEv2 packets in the capture's %s; --ladder numbers them", f.frame, spelling.Count(result.Frames, "frame"))
	case f.frame != 0:
		_, err = io.WriteString(out, explained)
	case f.ladder:
		_, err = io.WriteString(out, "\n"+report.Summary(result, limit))
	default:
		_, err = io.WriteString(out, report.Summary(result, limit))
	}
	return err
}

func writesToTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
