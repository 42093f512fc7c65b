//go:build linux

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gorxe/gorxe/internal/testing/veth"
)

// A contender is a client that prints JSON, and its server unless it starts its own.
type contender struct {
	name           string
	server, client []string
}

// A result is what gorxe bench prints, or else iperf3.
type result struct {
	MiBPerS   float64 `json:"mib_per_s"`
	P50Micros float64 `json:"p50_us"`
	End       struct {
		Received struct {
			BitsPerS float64 `json:"bits_per_second"`
		} `json:"sum_received"`
	} `json:"end"`
}

func bench(gorxe string, args ...string) []string {
	return append([]string{gorxe, "bench", "--json", "--duration", duration.String()}, args...)
}

// measure returns MiB/s, or microseconds for a test of latency.
func (c contender) measure(ctx context.Context, server, client veth.Host) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, *duration+time.Minute)
	defer cancel()
	if c.server != nil {
		serving := server.Command(ctx, c.server...)
		said, err := serving.StdoutPipe()
		if err != nil {
			return 0, err
		}
		serving.Stderr = serving.Stdout
		if err := serving.Start(); err != nil {
			return 0, err
		}
		defer func() {
			cancel()
			_ = serving.Wait()
		}()
		for lines := bufio.NewScanner(said); lines.Scan() && !strings.Contains(lines.Text(), "listening on"); {
			continue
		}
	}
	out, err := output(client.Command(ctx, c.client...))
	if err != nil {
		return 0, err
	}
	var r result
	err = json.Unmarshal(out, &r)
	if slices.Contains(c.client, "--latency") {
		return r.P50Micros, err
	}
	return r.MiBPerS + r.End.Received.BitsPerS/8/(1<<20), err
}

// race lets the contenders take turns, and returns the median of each.
func race(ctx context.Context, all []contender, server, client veth.Host) ([]float64, error) {
	figures := make([][]float64, len(all))
	for range max(1, *rounds) {
		for i, c := range all {
			figure, err := c.measure(ctx, server, client)
			if err != nil {
				return nil, err
			}
			figures[i] = append(figures[i], figure)
		}
	}
	medians := make([]float64, len(all))
	for i, values := range figures {
		medians[i] = slices.Sorted(slices.Values(values))[len(values)/2]
	}
	return medians, nil
}

func printRow(cells ...string) { fmt.Println("|", strings.Join(cells, " | "), "|") }

func printHeading(cells ...string) {
	fmt.Println()
	printRow(cells...)
	printRow(slices.Repeat([]string{"---"}, len(cells))...)
}

func printLossy(ctx context.Context, gorxe string, server, client veth.Host) error {
	seconds := fmt.Sprint(int((*duration + time.Second - 1) / time.Second))
	pair := func(name, op, flag string) contender {
		return contender{name, []string{gorxe, "bench", "--listen", "--addr", server.Addr, flag},
			bench(gorxe, op, "--addr", client.Addr, "--peer", server.Addr, flag)}
	}
	all := []contender{
		{"TCP (BBR)", []string{"iperf3", "-s", "-1", "-B", server.Addr, "--forceflush"}, []string{"iperf3", "-c", server.Addr, "-C", "bbr", "-J", "-t", seconds}},
		pair("WRITE", "write", "--recovery=fast"),
		pair("READ", "read", "--recovery=fast"),
		pair("WRITE, classic", "write", "--recovery=classic"),
		pair("WRITE, `--no-offload`", "write", "--no-offload"),
	}
	heading := []string{"Loss each way"}
	for _, c := range all {
		heading = append(heading, c.name)
	}
	printHeading(heading...)
	for _, perMille := range []int{0, 1, 10, 50} {
		for _, h := range []veth.Host{server, client} {
			if err := h.OnArrival(fmt.Sprintf("numgen random mod 1000 < %d drop", perMille)); err != nil {
				return err
			}
		}
		rates, err := race(ctx, all, server, client)
		if err != nil {
			return err
		}
		row := []string{fmt.Sprintf("%g%%", float64(perMille)/10), fmt.Sprintf("%.0f MiB/s", rates[0])}
		for _, rate := range rates[1:] {
			row = append(row, fmt.Sprintf("%.0f (%.2f)", rate, rate/rates[0]))
		}
		printRow(row...)
	}
	return nil
}

func printLossless(ctx context.Context, gorxe string, h veth.Host) error {
	baseline, name := bench(gorxe, "--recovery=classic"), "Classic"
	if *before != "" {
		baseline = bench(*before)
		name = "Before"
	}
	printHeading("On loopback, in MiB/s or µs", "Fast", name, "Ratio")
	for _, work := range []string{
		"write", "read", "send", "write --mtu=1024", "write --size=64", "write --qps=1000", "write --socket-buffer=208KiB",
		"write --no-offload", "send --latency", "send --latency --delay-acks",
	} {
		args := strings.Fields(work)
		figures, err := race(ctx, []contender{{client: bench(gorxe, args...)}, {client: slices.Concat(baseline, args)}}, h, h)
		if err != nil {
			return err
		}
		printRow("`"+work+"`", fmt.Sprintf("%.4g", figures[0]), fmt.Sprintf("%.4g", figures[1]), fmt.Sprintf("%.2f", figures[0]/figures[1]))
	}
	return nil
}
