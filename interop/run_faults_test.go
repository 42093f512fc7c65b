//go:build interop

package interop

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gorxe/gorxe/internal/testing/lab"
)

func TestRunSurvivesLoss(t *testing.T) { withEachInterceptor(t, testRunSurvivesLoss) }

func testRunSurvivesLoss(t *testing.T) {
	const line = "ib_write_bw -F -x 1 -n 200 -p PORT"
	output := runPair(t, line, line+" SERVER", "--faults", "loss=1%,seed=7", "--stats")
	assert.Regexp(t, runPerftestRow(65536, 200), output)
	assert.Regexp(t, `(?m)^rcvd_seq_err +[1-9]`, output, "nothing was lost")
}

func TestRunReportsACutLink(t *testing.T) { withEachInterceptor(t, testRunReportsACutLink) }

func testRunReportsACutLink(t *testing.T) {
	const line = "ib_write_bw -F -x 1 -D 30 -p PORT"
	fill := runPlaceholders(runServerAddr)
	startRun(t, runServerAddr, fill(line))
	var client *lab.Process
	lab.Eventually(t, "the server to listen", func() bool {
		client = startRun(t, runClientAddr, fill(line+" SERVER"), "--faults", "cut=2s")
		assert.NotZero(t, client.Wait())
		return !strings.Contains(client.Output(), "Couldn't connect")
	})
	assert.Contains(t, client.Output(), "Failed status 12")
}

func TestRunReportsWhatItSends(t *testing.T) { withEachInterceptor(t, testRunReportsWhatItSends) }

func testRunReportsWhatItSends(t *testing.T) {
	capture := filepath.Join(lab.TempDir(t), "run.pcap")
	const line = "ibv_rc_pingpong -g 1 -n 5 -s 100 -p PORT"
	output := runPair(t, line, line+" SERVER", "--pcap", capture, "--trace", "--stats")
	assert.Regexp(t, `(?m)^rdma_sends +5$`, output)
	assert.Regexp(t, `(?i)SEND.ONLY`, output)
	const sendOnly = "infiniband.bth.opcode == 4 && ip.src == 127.0.0.2"
	psns := strings.Fields(lab.Host(t, "tshark", "-r", capture, "-Y", sendOnly, "-T", "fields", "-e", "infiniband.bth.psn"))
	assert.GreaterOrEqual(t, len(psns), 5)
}

func TestRunExplainsAnUnreachablePeer(t *testing.T) {
	withEachInterceptor(t, testRunExplainsAnUnreachablePeer)
}

func testRunExplainsAnUnreachablePeer(t *testing.T) {
	client := startRun(t, runClientAddr, "rping -c -a "+lab.GuestIPv4.String())
	assert.NotZero(t, client.Wait())
	assert.Contains(t, client.Output(), "RDMA_CM_EVENT_ADDR_ERROR")
	assert.Contains(t, client.Output(), "no route from 127.0.0.2")
}

func TestRunDoctorAsksTheKernel(t *testing.T) {
	for _, family := range lab.Families {
		output := lab.StartGorxe(t, "doctor", family.Guest.String()).Succeed()
		assert.Contains(t, output, "the connection manager at "+family.Guest.String()+" answered")
		assert.Regexp(t, `ok +rxe provider`, output)
	}
	silent := lab.StartGorxe(t, "doctor", "127.0.0.9")
	assert.Equal(t, 1, silent.Wait())
	assert.Regexp(t, `fail +peer +the connection manager at 127.0.0.9 did not answer`, silent.Output())
}
