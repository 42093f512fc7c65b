//go:build linux

// Command compare measures gorxe and its baselines in turn, for several rounds,
// and prints medians and ratios. Run it from the top of the checkout, on a quiet machine:
//
//	go run ./scripts/compare [-rounds 5] [-duration 2s] [-only REGEXP]
//
// The baselines are bare UDP (ceiling.go), and ucx_perftest and iperf3 over TCP if they are installed.
// The rows for another host need root.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"text/tabwriter"
	"time"
)

var (
	rounds   = flag.Int("rounds", 5, "how often to run each measurement")
	duration = flag.Duration("duration", 2*time.Second, "how long each runs")
	only     = flag.String("only", "", "run only the measurements whose names match this `regexp`")
)

// A figure is one measured number. A measurement may yield several.
type figure struct {
	name, unit string
	value      float64
}

type measurement struct {
	name string
	run  func(name string) ([]figure, error)
}

var measurements = []measurement{
	{"ceiling 4096", ceiling},
	{"ceiling 4096 split", ceiling},
	{"write", gorxeBandwidth("write")},
	{"read", gorxeBandwidth("read")},
	{"send", gorxeBandwidth("send")},
	{"UCX put", ucx("ucp_put_bw", 64<<10, "MiB/s")},
	{"iperf3 TCP", iperf3},
	{"rsocket stream", rsocketStream},
	{"write, 1000 QPs", gorxeBandwidth("write", "--qps=1000")},
	{"write, 208 KiB buffer", gorxeBandwidth("write", "--socket-buffer=208KiB")},
	{"write, 0.1% loss", gorxeBandwidth("write", "--faults=loss=0.1%")},
	{"write, 1% loss", gorxeBandwidth("write", "--faults=loss=1%")},
	{"write, no offload", gorxeBandwidth("write", "--no-offload")},
	{"ceiling 1024", ceiling},
	{"ceiling 1024 split", ceiling},
	{"write, MTU 1024", gorxeBandwidth("write", "--mtu=1024")},
	{"ceiling 64", ceiling},
	{"write, 64 bytes", gorxeRate("write", "--size=64")},
	{"UCX put, 64 bytes", ucx("ucp_put_bw", 64, "M/s")},
	{"bare UDP latency", ceilingLatency},
	{"send latency", gorxeLatency("send")},
	{"send latency, delayed ACKs", gorxeLatency("send", "--delay-acks")},
	{"UCX latency", ucx("tag_lat", 8, "us")},
	{"10,000 idle QPs", idleQPs},
	{"run: ib_send_lat", runLatency("ib_send_lat")},
	{"run: ib_write_lat", runLatency("ib_write_lat")},
	{"run: ib_write_bw", runBandwidth(64<<10, "MiB/s", 30_000)},
	{"run: ib_write_bw, 64 bytes", runBandwidth(64, "M/s", 1_000_000)},
	{"check: ib_send_lat", runLatency("ib_send_lat", "--check")},
	{"check: ib_write_bw", runBandwidth(64<<10, "MiB/s", 10_000, "--check")},
	{"check: ib_write_bw, 64 bytes", runBandwidth(64, "M/s", 20_000, "--check")},
	{"run: find and cat", smallFiles},
	{"run: idle rping", idleServer},
	{"host: TCP", betweenHosts(hostTCP)},
	{"host: write", betweenHosts(hostBench("write"))},
	{"host: read", betweenHosts(hostBench("read"))},
	{"host: ib_write_bw", betweenHosts(hostWriteBW(nil, nil))},
	{"host: ib_write_bw, --offload", betweenHosts(hostWriteBW(offload, offload))},
	{"host: ib_write_bw to raw", betweenHosts(hostWriteBW(rawLink, nil))},
	{"host: ib_write_bw to raw, --offload", betweenHosts(hostWriteBW(rawLink, offload))},
	{"host: renumbered", betweenHosts(renumbered(hostWriteBW(rawLink, nil)))},
	{"host: renumbered, --no-offload", betweenHosts(renumbered(hostWriteBW(rawLink, noOffload)))},
}

// ratios lists what is compared with what, and the project's target for each.
var ratios = []struct{ of, to, target string }{
	{"write", "ceiling 4096", ">= 0.7"}, {"read", "ceiling 4096", ">= 0.7"}, {"send", "ceiling 4096", ">= 0.7"},
	{"write", "UCX put", ">= 1.5"}, {"read", "UCX put", ">= 1.5"}, {"send", "UCX put", ">= 1.5"},
	{"write", "ceiling 4096 split", ""}, {"read", "ceiling 4096 split", ""},
	{"ceiling 4096 split", "ceiling 4096", ""}, {"ceiling 4096", "iperf3 TCP", ""},
	{"write, MTU 1024", "ceiling 1024", ">= 0.75"}, {"write, MTU 1024", "ceiling 1024 split", ""},
	{"write, 64 bytes", "ceiling 64", ">= 0.5"},
	{"send latency, delayed ACKs", "bare UDP latency", "<= 1.3"}, {"send latency", "bare UDP latency", "<= 2.6"},
	{"rsocket stream", "write", ">= 0.6"},
	{"write, 1000 QPs", "write", ">= 0.7"},
	{"write, 208 KiB buffer", "write", ">= 0.5"},
	{"run: ib_send_lat", "send latency", "<= 2.5"}, {"run: ib_send_lat: p99", "send latency", "<= 15"},
	{"run: ib_write_lat", "send latency", "<= 10"},
	{"run: ib_write_bw", "write", ">= 0.8"}, {"run: ib_write_bw, 64 bytes", "write, 64 bytes", ">= 0.2"},
	{"run: find and cat", "bare find and cat", "<= 1.1"}, {"run: find and cat, seccomp", "bare find and cat", ""},
	{"check: ib_send_lat", "run: ib_send_lat", ""},
	{"check: ib_write_bw", "run: ib_write_bw", ""}, {"check: ib_write_bw, 64 bytes", "run: ib_write_bw, 64 bytes", ""},
	{"host: write", "host: TCP", ">= 0.8"}, {"host: read", "host: TCP", ""},
	{"host: ib_write_bw", "host: ib_write_bw, --offload", ">= 0.85"},
	{"host: ib_write_bw to raw", "host: ib_write_bw to raw, --offload", ">= 0.85"},
	{"host: renumbered", "host: renumbered, --no-offload", ">= 0.6"},
}

// roles are the parts that this program plays when it starts itself again.
var roles = map[string]func(args []string) error{"sink": sink, "source": source, "echo": echo, "ping": ping, "idle": idle}

// gorxe is the path of the binary under test.
var gorxe string

func main() {
	log.SetFlags(0)
	flag.Parse()
	run := func([]string) error { return compare() }
	if flag.NArg() > 0 {
		run = roles[flag.Arg(0)]
		if run == nil {
			log.Fatalf("compare takes only flags, not %q; see -help", flag.Arg(0))
		}
	}
	if err := run(flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func compare() error {
	wanted, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "compare")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	gorxe = filepath.Join(dir, "gorxe")
	if _, err := output(exec.Command("go", "build", "-o", gorxe, "./cmd/gorxe")); err != nil {
		return err
	}

	var order []figure
	values := map[string][]float64{}
	for round := range *rounds {
		log.Printf("round %d of %d", round+1, *rounds)
		for _, m := range measurements {
			if !wanted.MatchString(m.name) {
				continue
			}
			figures, err := m.run(m.name)
			if errors.Is(err, exec.ErrNotFound) || errors.Is(err, errNeedsRoot) {
				log.Printf("skipping %s: %v (Debian has ucx-utils, iperf3, ethtool, nftables, perftest and rdmacm-utils)", m.name, err)
			} else if err != nil {
				return fmt.Errorf("%s: %w", m.name, err)
			}
			for _, f := range figures {
				if values[f.name] == nil {
					order = append(order, f)
				}
				values[f.name] = append(values[f.name], f.value)
			}
		}
	}
	return report(order, values)
}

func report(order []figure, values map[string][]float64) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "measurement\tmedian\t\tlowest\thighest")
	for _, f := range order {
		v := values[f.name]
		fmt.Fprintf(w, "%s\t%.4g\t%s\t%.4g\t%.4g\n", f.name, median(v), f.unit, slices.Min(v), slices.Max(v))
	}
	fmt.Fprintln(w, "\nratio of medians\t\t\ttarget")
	for _, r := range ratios {
		if values[r.of] != nil && values[r.to] != nil {
			fmt.Fprintf(w, "%s / %s\t%.2f\t\t%s\n", r.of, r.to, median(values[r.of])/median(values[r.to]), r.target)
		}
	}
	return w.Flush()
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
