//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
)

// jobHelpers are shell functions for the scripts of startJob.
const jobHelpers = `set -e
await_cm_listener() { until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done; }
await_tcp_listener() { until ss -Hltn "sport = $1" | grep -q .; do sleep 0.1; done; }
await_gate() { echo at the gate; until [ -e "$GATE" ]; do sleep 0.1; done; }
`

// startJob starts a shell script under `gorxe run FLAGS`, as the user nobody.
// The script's await_gate returns once the file gate exists.
func startJob(t *testing.T, flags, gate, script string) *lab.Process {
	t.Helper()
	args := slices.Concat([]string{"run", "--intercept", runInterceptor}, strings.Fields(flags), []string{"--", "sh", "-c", jobHelpers + script})
	cmd := lab.Unprivileged(lab.Build(t, "cmd/gorxe"), args...)
	cmd.Env = append(cmd.Env, "TMPDIR="+lab.TempDir(t), "GATE="+gate)
	return lab.Start(t, cmd)
}

// runEightJobs returns the output of eight jobs, numbered from 1, none of which passes its gate until all are there.
func runEightJobs(t *testing.T, flags string, script func(job int) string) map[int]string {
	gate := filepath.Join(lab.TempDir(t), "gate")
	jobs, outputs := map[int]*lab.Process{}, map[int]string{}
	for job := 1; job <= 8; job++ {
		jobs[job] = startJob(t, flags, gate, script(job))
	}
	for _, p := range jobs {
		p.WaitFor("at the gate")
	}
	require.NoError(t, os.WriteFile(gate, nil, 0o644))
	for job, p := range jobs {
		outputs[job] = p.Succeed()
	}
	return outputs
}

func TestRunPrivateJobsShareACMPort(t *testing.T) {
	// Each client sends as many pings as its job's number, so a server that heard another would miscount.
	for job, output := range runEightJobs(t, "--private", func(job int) string {
		return fmt.Sprintf(`rping -s -v -p 7174 & await_cm_listener; await_gate
			rping -c -V -C %d -p 7174 -a %s; wait $!`, job, []string{"127.0.0.1", "localhost"}[job%2])
	}) {
		assert.Equal(t, job, strings.Count(output, "server ping data"), output)
	}
}

func TestRunPrivateJobsRunLibfabric(t *testing.T) {
	// fi_pingpong's ends meet over TCP, where only --private-net lets the jobs have one port.
	const defaultPort = 47592
	for flags, port := range map[string]func() int{"--private": lab.Port, "--private-net": func() int { return defaultPort }} {
		t.Run(flags, func(t *testing.T) {
			for job, output := range runEightJobs(t, flags, func(job int) string {
				return fmt.Sprintf(`%[1]s -B %[2]d & await_tcp_listener %[2]d; await_gate
					%[1]s -P %[2]d localhost; wait $!`, fmt.Sprintf("fi_pingpong -p verbs -e msg -c -I 5 -S %d00", job), port())
			}) {
				assert.Len(t, regexp.MustCompile(fmt.Sprintf(`(?m)^%d00 +5 +=5 `, job)).FindAllString(output, -1), 2, output)
			}
		})
	}
}

func TestRunPrivateIsCutOffBothWays(t *testing.T) {
	const serve = "rping -s -p %d & await_cm_listener; echo listening; wait $!"
	startJob(t, "--addr 127.0.0.1", "", fmt.Sprintf(serve, 7174)).WaitFor("listening")
	startJob(t, "--private", "", fmt.Sprintf(serve, 7175)).WaitFor("listening")

	// Both servers are at 127.0.0.1. Neither takes a client from the other's network.
	for flags, port := range map[string]int{"--private": 7174, "--addr 127.0.0.2": 7175} {
		client := startJob(t, flags, "", fmt.Sprintf("rping -c -C 1 -a 127.0.0.1 -p %d", port))
		assert.NotZero(t, client.Wait(), flags)
		assert.Contains(t, client.Output(), "RDMA_CM_EVENT_REJECTED", flags)
	}
	startJob(t, "--addr 127.0.0.2", "", "rping -c -C 1 -a 127.0.0.1 -p 7174").Succeed()

	outward := startJob(t, "--private", "", "rping -c -C 1 -a "+lab.GuestIPv4.String())
	assert.NotZero(t, outward.Wait())
	assert.Contains(t, outward.Output(), "leave out --private")
}

func TestRunPrivateNetGivesNoPrivilege(t *testing.T) {
	output := startJob(t, "--private-net", "", "id -u; ip -o link; grep ^Cap /proc/self/status; env").Succeed()
	assert.Regexp(t, `^65534\n1: lo: <LOOPBACK,UP.*\nCapInh:\s+0+\nCapPrm:\s+0+\nCapEff:\s+0+\n`, output)
	assert.NotContains(t, output, "GORXE_RUN")
}

func TestRunPrivateNetSaysWhyItIsRefused(t *testing.T) {
	// The limit holds only inside the user namespace that the test makes.
	run := func(flag string) *lab.Process {
		return lab.Start(t, lab.Unprivileged("unshare", "--map-root-user", "sh", "-c",
			`echo 0 >/proc/sys/user/max_net_namespaces && exec "$0" run "$1" -- echo started`, lab.Build(t, "cmd/gorxe"), flag))
	}
	refused := run("--private-net")
	assert.Equal(t, 125, refused.Wait())
	assert.Regexp(t, "refuses a network namespace.*use --private", refused.Output())
	assert.NotContains(t, refused.Output(), "started")
	assert.Equal(t, "started\n", run("--private").Succeed())
}

func TestRunDevicesTalkToEachOther(t *testing.T) {
	withEachInterceptor(t, testRunDevicesTalkToEachOther)
}

func testRunDevicesTalkToEachOther(t *testing.T) {
	for _, flags := range []string{"--private", "--addr 127.0.0.1"} {
		capture := filepath.Join(lab.TempDir(t), "all.pcap")
		output := startJob(t, flags+" --devices 3 --stats --pcap "+capture, "", fmt.Sprintf(`
			ibv_rc_pingpong -d rxe1 -g 1 -n 5 -s 100 -p %[1]d & await_tcp_listener %[1]d
			ibv_rc_pingpong -d rxe2 -g 1 -n 5 -s 100 -p %[1]d 127.0.0.1; wait $!`, lab.Port())).Succeed()
		sources := lab.Host(t, "tshark", "-r", capture, "-Y", "infiniband", "-T", "fields", "-e", "ip.src")
		for device, sends := range []int{0, 5, 5} {
			assert.Equal(t, sends, counterOf(t, output, device, "rdma_sends"), flags)
			assert.Equal(t, counterOf(t, output, device, "sent_pkts"), strings.Count(sources, fmt.Sprintf("127.0.0.%d\n", device+1)), flags)
		}
	}
}

// counterOf finds one device's counter in what --stats printed.
func counterOf(t *testing.T, output string, device int, name string) int {
	match := regexp.MustCompile(fmt.Sprintf(`(?m)^rxe%d: %s +(\d+)$`, device, name)).FindStringSubmatch(output)
	require.NotNil(t, match, "no %s for rxe%d in:\n%s", name, device, output)
	n, err := strconv.Atoi(match[1])
	require.NoError(t, err)
	return n
}

func TestRunAnnouncesDeviceFaults(t *testing.T) { withEachInterceptor(t, testRunAnnouncesDeviceFaults) }

func testRunAnnouncesDeviceFaults(t *testing.T) {
	output := inTime(t, regexp.MustCompile("IBV_EVENT_PORT_ERR"), func(delay time.Duration) string {
		flags := fmt.Sprintf("--private --devices 2 --faults rxe1:down=%v,up=%v,fatal=%v", delay, delay*5/4, delay*3/2)
		return startJob(t, flags, "", "stdbuf -oL ibv_asyncwatch -d rxe1 || true; "+listPorts).Succeed()
	})
	events := regexp.MustCompile(`IBV_EVENT_\w+`).FindAllString(output, -1)
	assert.Equal(t, []string{"IBV_EVENT_PORT_ERR", "IBV_EVENT_PORT_ACTIVE", "IBV_EVENT_DEVICE_FATAL"}, events)
	assert.Contains(t, output, "ports: rxe0 PORT_ACTIVE\n")
}

// inTime returns the output of a job that must be under way, as its output shows, when a
// fault strikes after a delay. A slow machine misses that, and is given longer.
func inTime(t *testing.T, underWay *regexp.Regexp, run func(delay time.Duration) string) (output string) {
	for delay := 500 * time.Millisecond; delay <= lab.Patience/3 && !underWay.MatchString(output); delay *= 2 {
		output = run(delay)
	}
	require.Regexp(t, underWay, output)
	return output
}

const listPorts = `echo ports: $(ibv_devinfo | grep -Eo 'rxe[0-9]|PORT_\w+')`

func TestRunShowsAPortThatIsDown(t *testing.T) {
	output := startJob(t, "--private --devices 2 --faults rxe0:down=0s", "", listPorts).Succeed()
	assert.Equal(t, "ports: rxe0 PORT_DOWN rxe1 PORT_ACTIVE\n", output)
}
