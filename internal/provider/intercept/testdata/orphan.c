// orphan CHILD spawns CHILD many times on one processor. As that child, it asks to die with its parent.
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

int main(int argc, char **argv) {
    if (argc == 1) {
        int asked = 0;
        CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && prctl(PR_GET_PDEATHSIG, &asked) == 0 && asked == SIGKILL);
        return usleep(5000);
    }
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    for (int i = 0; i < 100; i++) {
        pid_t child;
        int status = -1;
        CHECK(posix_spawn(&child, argv[1], NULL, NULL, argv + 1, environ) == 0);
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
}
