//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gorxe/gorxe/internal/tool/bench"
)

func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%v: %w: %s", cmd.Args, err, &stderr)
	}
	return out, nil
}

// clientOf starts server, and returns the output of client.
func clientOf(server, client *exec.Cmd) ([]byte, error) {
	if err := server.Start(); err != nil {
		return nil, err
	}
	defer stop(server)
	time.Sleep(300 * time.Millisecond) // for it to bind its port
	return output(client)
}

// stop ends a server in a way that lets `gorxe run` free its address first.
func stop(server *exec.Cmd) {
	_ = server.Process.Signal(syscall.SIGTERM)
	_ = server.Wait()
}

func benchCommand(args ...string) *exec.Cmd {
	return exec.Command(gorxe, append([]string{"bench", "--json", "--duration", duration.String()}, args...)...)
}

func benchResult(out []byte, err error) (r bench.Result, _ error) {
	if err == nil {
		err = json.Unmarshal(out, &r)
	}
	return r, err
}

func gorxeBench(args []string, figures func(name string, r bench.Result) []figure) func(string) ([]figure, error) {
	return func(name string) ([]figure, error) {
		r, err := benchResult(output(benchCommand(args...)))
		return figures(name, r), err
	}
}

func gorxeBandwidth(args ...string) func(string) ([]figure, error) {
	return gorxeBench(args, func(name string, r bench.Result) []figure {
		figures := []figure{{name, "MiB/s", r.MiBPerS}}
		if r.QPs > 1 {
			figures = append(figures, figure{name + ": slowest QP", "of the mean", r.SlowestQP})
		}
		if strings.Contains(name, "buffer") || strings.Contains(name, "loss") {
			figures = append(figures, figure{name + ": sent again", "%", 100 * float64(r.Retransmits) / float64(r.Packets)})
		}
		return figures
	})
}

func gorxeRate(args ...string) func(string) ([]figure, error) {
	return gorxeBench(args, func(name string, r bench.Result) []figure { return []figure{{name, "M/s", r.MsgsPerS / 1e6}} })
}

func gorxeLatency(args ...string) func(string) ([]figure, error) {
	return gorxeBench(append(args, "--latency"), func(name string, r bench.Result) []figure {
		return []figure{{name, "us", r.P50Micros}, {name + ": p99", "us", r.P99Micros}}
	})
}

func rsocketStream(name string) ([]figure, error) {
	out, err := output(exec.Command("go", "test", "./rxe/rsocket", "-run=^$", "-bench=Stream", "-benchtime", duration.String()))
	if err != nil {
		return nil, err
	}
	fields := strings.Fields(string(out))
	unit := slices.Index(fields, "MB/s")
	if unit < 1 {
		return nil, fmt.Errorf("no rate in the output of the benchmark:\n%s", out)
	}
	rate, err := strconv.ParseFloat(fields[unit-1], 64)
	return []figure{{name, "MiB/s", rate * 1e6 / (1 << 20)}}, err
}

func ucx(test string, size int, unit string) func(string) ([]figure, error) {
	return func(name string) ([]figure, error) {
		const port = "13399"
		iterations := map[string]string{"MiB/s": "30000", "M/s": "300000", "us": "200000"}[unit]
		server := exec.Command("ucx_perftest", "-p", port)
		client := exec.Command("ucx_perftest", "127.0.0.1", "-p", port, "-t", test, "-s", strconv.Itoa(size), "-n", iterations, "-f", "-v")
		server.Env = append(os.Environ(), "UCX_TLS=tcp", "UCX_NET_DEVICES=lo")
		client.Env = server.Env
		out, err := clientOf(server, client)
		if err != nil {
			return nil, err
		}
		// The output ends with a line of column names and a line of values, separated by commas.
		lines := strings.Split(strings.TrimSpace(string(out)), "\n")
		column := map[string]string{"MiB/s": "overall_bw", "M/s": "overall_mr", "us": "50.0_percentile_lat"}[unit]
		values := strings.Split(lines[len(lines)-1], ",")
		i := slices.Index(strings.Split(lines[max(0, len(lines)-2)], ","), column)
		if i < 0 || i >= len(values) {
			return nil, fmt.Errorf("no column %s in the output of ucx_perftest:\n%s", column, out)
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(values[i]), 64)
		if unit == "M/s" {
			value /= 1e6
		}
		return []figure{{name, unit, value}}, err
	}
}

func iperf3(name string) ([]figure, error) {
	rate, err := iperf3Rate(iperf3Commands("127.0.0.1"))
	if err != nil {
		return nil, err
	}
	return []figure{{name, "MiB/s", rate}}, nil
}

func iperf3Commands(addr string) (server, client *exec.Cmd) {
	const port = "13398"
	seconds := strconv.Itoa(max(1, int(duration.Seconds())))
	return exec.Command("iperf3", "-s", "-1", "-B", addr, "-p", port), exec.Command("iperf3", "-c", addr, "-p", port, "-t", seconds, "-J")
}

func iperf3Rate(server, client *exec.Cmd) (mibPerS float64, err error) {
	out, err := clientOf(server, client)
	if err != nil {
		return 0, err
	}
	var report struct {
		End struct {
			Received struct {
				BitsPerSecond float64 `json:"bits_per_second"`
			} `json:"sum_received"`
		}
	}
	err = json.Unmarshal(out, &report)
	return report.End.Received.BitsPerSecond / 8 / (1 << 20), err
}

// self returns a command that runs this program in one of its roles.
func self(args ...string) *exec.Cmd {
	path, _ := os.Executable()
	return exec.Command(path, append([]string{"-duration", duration.String()}, args...)...)
}
