//go:build programs && linux

package check_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/testing/testnet"
)

// run runs the "wrong" or the "right" version. If it has a peer in another run, it also returns how that ended.
func (e example) run(t *testing.T, version string, flags ...string) (own, other result) {
	argv := []string{"--", program(), e.name, version}
	if strings.Contains(e.wrong, "second_device") {
		flags = append(flags, "--devices", "2")
	}
	if !strings.Contains(e.right, "meet_other_run") {
		j := newJob(t, slices.Concat([]string{"--private"}, flags, argv)...)
		if version == "wrong" && strings.Contains(e.wrong, "it hangs") {
			j.interruptAt = "[" + e.rule + "]"
		}
		return j.start().wait(), result{}
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	var jobs [2]*job
	for i, args := range [][]string{slices.Concat(flags, argv), argv[:2]} {
		end := os.NewFile(uintptr(ends[i]), "other run")
		jobs[i] = newJob(t, append([]string{"--addr", testnet.Addr(t).String()}, args...)...)
		jobs[i].ExtraFiles = []*os.File{end}
		jobs[i].start()
		end.Close()
	}
	return jobs[0].wait(), jobs[1].wait()
}

func (e example) check(t *testing.T, version string, flags ...string) (result, []entry) {
	report := filepath.Join(t.TempDir(), "report.json")
	r, _ := e.run(t, version, append(flags, "--check-report", report)...)
	return r, readReport(t, report)
}

func TestEveryRuleIsDocumented(t *testing.T) {
	rules := []finding.Rule{finding.Injected} // no program can be wrong by it, so docs/cluster.md has it
	for _, e := range documented {
		rules = append(rules, finding.Rule(e.rule))
		assert.NotEmpty(t, e.severity, "%s has no wrong example", e.name)
	}
	assert.ElementsMatch(t, finding.Rules, rules)
}

// companions are the other rules that a wrong example truly breaks.
var companions = map[string]string{"cq-overrun": "cq-too-small", "cq-too-small": "cq-overrun", "region-deregistered": "unknown-key"}

func TestWrongIsReportedAtItsLineAndRightIsNot(t *testing.T) {
	for _, e := range examples {
		t.Run(e.name, func(t *testing.T) {
			t.Parallel()
			r, findings := e.check(t, "right")
			assert.Zero(t, r.status, r.output)
			assert.Empty(t, findings)
			if e.severity == "" {
				return
			}
			r, findings = e.check(t, "wrong")
			t.Log(r.output)
			assert.True(t, slices.ContainsFunc(findings, func(f entry) bool {
				return f.Rule == e.rule && f.Severity == e.severity && strings.HasSuffix(f.Location, " "+e.line)
			}), "no %s [%s] at %s", e.severity, e.rule, e.line)
			for _, f := range findings {
				assert.Contains(t, []string{e.rule, companions[e.rule]}, f.Rule)
			}
			assert.Contains(t, r.output, e.severity+" ["+e.rule+"]")
			if e.severity == "error" {
				assert.NotZero(t, r.status)
			} else {
				assert.NotEqual(t, exitFindings, r.status)
			}
		})
	}
}

func TestALinkThatFailsIsNoErrorOfTheProgram(t *testing.T) {
	t.Parallel()
	for fault, want := range map[string][2]string{"down=0s": {"injected", "note"}, "loss=100%": {"no-answer", "warning"}} {
		_, findings := exampleNamed(t, "peer-failed").check(t, "right", "--faults", fault)
		require.Len(t, findings, 1, fault)
		assert.Equal(t, want, [2]string{findings[0].Rule, findings[0].Severity}, fault)
	}
}

func TestARefusalThatItsSenderNeverHearsIsAtThePost(t *testing.T) {
	t.Parallel()
	e := exampleNamed(t, "short-receive: on an SRQ")
	_, findings := e.check(t, "wrong", "--faults", "drop=ack:1")
	require.NotEmpty(t, findings)
	assert.True(t, strings.HasSuffix(findings[0].Location, e.line), findings[0].Location)
}

// Behind the filter there is no library to tell of posts, polls and munmap.
func TestTheFilterFindsWhatReachesTheDevice(t *testing.T) {
	for _, name := range []string{"qp-attributes", "out-of-range", "send-queue-overflow", "buffer-changed: posted again", "region-deregistered: a receive", "read-depth"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := exampleNamed(t, name)
			_, findings := e.check(t, "right", "--intercept=seccomp")
			assert.Empty(t, findings)
			_, findings = e.check(t, "wrong", "--intercept=seccomp")
			require.NotEmpty(t, findings)
			assert.Equal(t, e.rule, findings[0].Rule)
		})
	}
}

func TestWithNoFlagAFailureIsExplainedAndASuccessIsNot(t *testing.T) {
	for name, reason := range map[string]string{
		"qp-attributes":                   "taking an RC QP from RESET to INIT also needs IBV_QP_ACCESS_FLAGS\n  called at         wrong0 check-rules.md:",
		"qp-attributes: forbidden":        "cannot set IBV_QP_QKEY; it can set IBV_QP_ACCESS_FLAGS, IBV_QP_PKEY_INDEX, IBV_QP_PORT",
		"qp-attributes: bytes for an MTU": "path_mtu is 0; it must be one of IBV_MTU_256 to IBV_MTU_4096",
		"bad-address":                     "ibv_create_ah failed with EINVAL\n  ah_attr.is_global is 0",
		"cm-failed":                       "rdma_connect ended in RDMA_CM_EVENT_REJECTED\n  status 8 from 127.0.0.1:7471: nobody is listening",
		"region-access":                   "does not allow remote writes\n  fix: give ibv_reg_mr IBV_ACCESS_REMOTE_WRITE",
		"qp-access":                       "put IBV_ACCESS_REMOTE_READ in the qp_access_flags",
		"unknown-key":                     "its region has been deregistered",
		"wrong-pd":                        "belongs to another PD",
		"out-of-range":                    "wr_id 42 (RDMA_WRITE of 8193 bytes) ended in IBV_WC_REM_ACCESS_ERR",
		"no-receive":                      "had no receive posted, and the rnr_retry is 0",
		"short-receive":                   "holds 32 bytes, and the message has 64",
		"wrong-dest-qp":                   "has no such QP; QP ",
		"wrong-psn":                       "sq_psn is 5000, but the rq_psn of QP",
		"wrong-mtu":                       "has path_mtu 1024",
		"wrong-qkey":                      "its Q_Key is 0x0, and the QP's qkey is 0x1111",
		"peer-not-ready":                  "had not reached RTR",
		"cq-overrun":                      "the CQ holds 1, and that many were waiting",
		"flushed":                         "the program had moved QP",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := run(t, "sh", "-c", `"$@"; exit 3`, "sh", program(), name, "wrong")
			assert.Equal(t, 3, r.status)
			assert.Contains(t, r.output, "["+exampleNamed(t, name).rule+"]")
			assert.Contains(t, r.output, reason)
		})
	}
	assert.Equal(t, result{}, run(t, program(), "qp-attributes", "wrong"))
}

func TestEachEndOfTwoRunsSaysWhatItKnows(t *testing.T) {
	own, other := exampleNamed(t, "peer-refused").run(t, "wrong")
	assert.Contains(t, own.output, "at the peer, check that the region with that rkey")
	assert.Contains(t, other.output, "names no region on this device")

	own, other = exampleNamed(t, "no-answer").run(t, "wrong")
	assert.Regexp(t, `with dest_qp_num 0x\w+, dgid 127\.\S+ and rq_psn 0`, own.output)
	assert.Contains(t, other.output, "has no such QP")
}

func TestARequestOnADestroyedExtendedQPFailsWithNoCrash(t *testing.T) {
	r, _ := exampleNamed(t, "use-after-destroy: an extended QP").check(t, "wrong")
	assert.Equal(t, exitFindings, r.status, r.output)
}

func TestAFlushPointsToItsCause(t *testing.T) {
	_, findings := exampleNamed(t, "out-of-range: and what follows").check(t, "wrong")
	require.Len(t, findings, 1)
	assert.Contains(t, findings[0].Message, "3 other requests then ended in IBV_WC_WR_FLUSH_ERR because of this")
}

func TestAnInterruptedProgramIsExplained(t *testing.T) {
	j := newJob(t, "--private", program(), "no-receive: for ever", "wrong")
	j.interruptAt = "waiting"
	r := j.start().wait()
	assert.Zero(t, r.status, "it handles the signal")
	assert.Contains(t, r.output, "note [no-receive]")
}

func TestARepeatIsCountedAndARuleCanBeTurnedOff(t *testing.T) {
	e := exampleNamed(t, "send-queue-overflow")
	r, findings := e.check(t, "wrong")
	assert.Equal(t, exitFindings, r.status)
	assert.Equal(t, 1, strings.Count(r.output, "would fail with ENOMEM"))
	require.Len(t, findings, 1)
	assert.Equal(t, 40-15, findings[0].Count)

	r, findings = e.check(t, "wrong", "--check-off", "memlock,"+e.rule)
	assert.Zero(t, r.status)
	assert.Empty(t, findings)
}

func TestLocationWithOptimizationAndWithoutDebugInformation(t *testing.T) {
	e := exampleNamed(t, "out-of-range")
	for want, path := range map[string]string{
		`wrong\d+ ` + e.line:              compiled("optimized", "-g", "-O2", "-fno-ipa-icf")(),
		`wrong\d+ \(plain\+0x[0-9a-f]+\)`: compiled("plain")(),
	} {
		assert.Regexp(t, `posted at +`+want, run(t, "--check", path, e.name, "wrong").output)
	}
}

func TestAProgramThatSendsNothingIsPointedOut(t *testing.T) {
	const words = "sent and received no RDMA packet"
	for _, flag := range []string{"--check", "--stats"} {
		assert.Contains(t, run(t, flag, program(), "qp-attributes", "right").output, "opened an RDMA device, but "+words)
		assert.NotContains(t, run(t, flag, program(), "out-of-range", "right").output, words)
		assert.Contains(t, run(t, flag, "true").output, "opened no RDMA device, and so "+words)
	}
}

func TestBadFlagsLoseNothing(t *testing.T) {
	dir := t.TempDir()
	old, fresh := filepath.Join(dir, "old"), filepath.Join(dir, "new")
	require.NoError(t, os.WriteFile(old, []byte("kept"), 0o644))
	for want, args := range map[string][]string{
		`there is no rule "memloc"; did you mean "memlock"?`: {"--check-off=memloc", "--html", old, "true"},
		"--html: open " + dir + "/no/page":                   {"--check-report", old, "--html", dir + "/no/page", "true"},
		"give each a file of its own":                        {"--check-report", fresh, "--html", fresh, "true"},
		"program not found":                                  {"--check-report", old, "--html", fresh, dir + "/missing"},
		"the file of --check-report is incomplete":           {"--check-report", "/dev/full", "true"},
	} {
		r := run(t, args...)
		assert.NotZero(t, r.status)
		assert.Contains(t, r.output, want)
		assert.NoFileExists(t, fresh)
		text, _ := os.ReadFile(old)
		assert.Equal(t, "kept", string(text))
	}
}
