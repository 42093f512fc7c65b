//go:build programs && linux

package check_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAProcessThatIsKilledInMidVerbHasMadeNoMistake(t *testing.T) {
	t.Parallel()
	path := buildScene(t, `#include <pthread.h>
		#include <signal.h>
		int busy[2];
		void *work(void *unused) {
			struct ibv_qp_init_attr asked = init;
			for (int i = 0;; i++) {
				ibv_dereg_mr(ibv_reg_mr(pd, buffer, SIZE, ALL));
				ibv_destroy_qp(ibv_create_qp(pd, &asked));
				rdma_destroy_id(new_id());
				if (i == 0) write(busy[1], "", 1);
			}
		}
		int main(void) {
			for (int round = 0; round < 20; round++) {
				pipe(busy);
				pid_t child = fork();
				if (child == 0) {
					set_scene();
					new_id();
					for (int i = 0; i < 6; i++) pthread_create(&(pthread_t){0}, NULL, work, NULL);
					pause();
				}
				read(busy[0], &(char){0}, 1);
				kill(child, SIGKILL);
				wait(NULL);
			}
		}`)
	for _, interceptor := range []string{"library", "seccomp"} {
		assert.Contains(t, run(t, "--check", "--intercept", interceptor, path).output, "found 0 errors and 0 warnings", interceptor)
	}
}

// A helper that inherits the device keeps the dead process's queue pairs going, so their resends are sure to come.
func TestWhatAResendMeetsAfterItsProcessHasEndedIsNoMistake(t *testing.T) {
	t.Parallel()
	path := buildScene(t, `
		int main(void) {
			int ends[2];
			socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends);
			pid_t sender = fork();
			dup2(ends[sender == 0], OTHER_RUN);
			set_scene();
			init.cap.max_inline_data = 8;
			recreate();
			swap_with_other_run();
			if (sender == 0) {
				attr_a.timeout = 18;
				move(a, IBV_QPS_RTS);
				wr.opcode = IBV_WR_RDMA_WRITE;
				wr.send_flags |= IBV_SEND_INLINE; // so that a resend needs no memory of the process
				sge.length = 8;
				CHECK(ibv_post_send(a, &wr, &bad_wr) == 0);
				if (fork() == 0) read(OTHER_RUN, &(char){0}, 1);
				_exit(0);
			}
			wait(NULL);
			ibv_dereg_mr(mr);
			move(a, IBV_QPS_RTS);
			ibv_get_async_event(context, &(struct ibv_async_event){0}); // the resend has been refused
			write(OTHER_RUN, "", 1);
		}`)
	r := run(t, "--check", path)
	assert.Zero(t, r.status, r.output)
	assert.Contains(t, r.output, "found 0 errors and 0 warnings")
}

func TestRetriesThatRunOutAreExplainedByThePath(t *testing.T) {
	path := buildScene(t, `int main(int argc, char **argv) {
		set_scene();
		CHECK(inet_pton(AF_INET6, argv[1], &attr_a.ah_attr.grh.dgid) == 1);
		attr_a.path_mtu = attr_b.path_mtu = IBV_MTU_1024;
		connect_both();
		CHECK(system(argv[2]) == 0);
		wr.opcode = IBV_WR_RDMA_WRITE;
		ibv_post_send(a, &wr, &bad_wr);
		await(1);
	}`)
	const network = `ip link set lo up; ip link add near type veth peer name far; ip address add 192.0.2.1/24 dev near
		ip link set near up; ip link set far up; exec "$@"`
	unshare, err := exec.LookPath("unshare")
	require.NoError(t, err)
	for want, c := range map[string]struct{ own, peer, then string }{
		"the port of the device at 192.0.2.1 is down":     {"192.0.2.1", "192.0.2.2", "ip link set far down"},
		"the host no longer has the address 192.0.2.1":    {"192.0.2.1", "192.0.2.2", "ip address flush dev near"},
		"the device is on the loopback address 127.0.0.1": {"127.0.0.1", "192.0.2.1", "true"},
		"the peer has given the loopback address":         {"192.0.2.1", "127.0.0.1", "true"},
		"this host has refused to send packets":           {"192.0.2.1", "192.0.2.2", "ip route add prohibit 192.0.2.2"},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			j := newJob(t, "--addr", c.own, "--", path, "::ffff:"+c.peer, c.then)
			j.Path = unshare
			j.Args = append([]string{unshare, "--net", "sh", "-ec", network, "sh"}, j.Args...)
			r := j.start().wait()
			assert.Contains(t, r.output, want)
			assert.NotRegexp(t, "fix: .*(timeout|at the peer)", r.output)
		})
	}
}
