//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// These measure programs under `gorxe run`.

const runServer, runClient, runPort = "127.77.0.1", "127.77.0.2", "18577"

func underRun(addr string, argv ...string) *exec.Cmd {
	return exec.Command(gorxe, append([]string{"run", "--addr", addr}, argv...)...)
}

// perftest runs one of perftest's tools between two `gorxe run`s with the given flags, and returns its row of results.
func perftest(flags []string, tool string, size int, args ...string) (row []float64, err error) {
	argv, err := perftestArgs(tool, size, args...)
	if err != nil {
		return nil, err
	}
	argv = slices.Concat(flags, argv)
	return perftestRow(size, underRun(runServer, argv...), underRun(runClient, append(argv, runServer)...))
}

func perftestArgs(tool string, size int, args ...string) ([]string, error) {
	_, err := exec.LookPath(tool)
	return append([]string{tool, "-F", "-x", "1", "-p", runPort, "-s", strconv.Itoa(size)}, args...), err
}

func perftestRow(size int, server, client *exec.Cmd) (row []float64, err error) {
	out, err := clientOf(server, client)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(out)) {
		if fields := strings.Fields(line); len(fields) >= 5 && fields[0] == strconv.Itoa(size) {
			for _, field := range fields {
				value, _ := strconv.ParseFloat(field, 64)
				row = append(row, value)
			}
			return row, nil
		}
	}
	return nil, fmt.Errorf("no row of results in the output of %v:\n%s", client, out)
}

func runLatency(tool string, flags ...string) func(string) ([]figure, error) {
	return func(name string) ([]figure, error) {
		const typical, p99 = 4, 7 // columns
		row, err := perftest(flags, tool, 2, "-n", "10000")
		if len(row) <= p99 {
			return nil, errors.Join(err, errors.New("no percentiles"))
		}
		return []figure{{name, "us", row[typical]}, {name + ": p99", "us", row[p99]}}, nil
	}
}

func runBandwidth(size int, unit string, iterations int, flags ...string) func(string) ([]figure, error) {
	return func(name string) ([]figure, error) {
		column := map[string]int{"MiB/s": 3, "M/s": 4}[unit]
		row, err := perftest(flags, "ib_write_bw", size, "-n", strconv.Itoa(iterations), "--noPeak")
		if err != nil {
			return nil, err
		}
		return []figure{{name, unit, row[column]}}, nil
	}
}

// smallFiles times work that has nothing to do with RDMA.
func smallFiles(name string) ([]figure, error) {
	root, err := output(exec.Command("go", "env", "GOROOT"))
	if err != nil {
		return nil, err
	}
	argv := []string{"sh", "-c", `for i in 1 2 3 4; do find "$0" -type f -print0 | xargs -0 cat; done >/dev/null`, strings.TrimSpace(string(root)) + "/src/"}
	var figures []figure
	for _, way := range []struct {
		name string
		cmd  *exec.Cmd
	}{
		{"bare find and cat", exec.Command(argv[0], argv[1:]...)},
		{name, underRun(runServer, argv...)},
		{name + ", seccomp", underRun(runServer, append([]string{"--intercept=seccomp"}, argv...)...)},
	} {
		start := time.Now()
		if _, err := output(way.cmd); err != nil {
			return nil, err
		}
		figures = append(figures, figure{way.name, "s", time.Since(start).Seconds()})
	}
	return figures, nil
}

func idleServer(name string) ([]figure, error) {
	if _, err := exec.LookPath("rping"); err != nil {
		return nil, err
	}
	server := underRun(runServer, "rping", "-s", "-a", runServer)
	if err := server.Start(); err != nil {
		return nil, err
	}
	defer stop(server)
	time.Sleep(time.Second)
	before := familyTime(strconv.Itoa(server.Process.Pid))
	time.Sleep(*duration)
	used := familyTime(strconv.Itoa(server.Process.Pid)) - before
	return []figure{{name, "% of a core", 100 * used.Seconds() / duration.Seconds()}}, nil
}

// familyTime returns how long a process and its descendants have run.
func familyTime(pid string) (total time.Duration) {
	threads, _ := filepath.Glob("/proc/" + pid + "/task/*") // the pattern is well formed
	for _, thread := range threads {
		var running time.Duration
		times, _ := os.ReadFile(thread + "/schedstat")
		_, _ = fmt.Sscan(string(times), &running)
		total += running
	}
	children, _ := exec.Command("pgrep", "-P", pid).Output() // it fails if there are none
	for child := range strings.FieldsSeq(string(children)) {
		total += familyTime(child)
	}
	return total
}
