// launch HOW PROGRAM [ARGUMENT...] starts a program in one of the C library's ways, with nothing in its environment.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static int finish(pid_t child) {
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child);
    return status != 0;
}

// set_variable does so while a shell waits at the other end of a socket.
static void *set_variable(void *socket) {
    char line;
    CHECK(read(*(int *)socket, &line, 1) == 1 && setenv("KEPT", "", 1) == 0 && write(*(int *)socket, &line, 1) == 1);
    return NULL;
}

static int system_while_a_thread_sets(const char *program) {
    int ends[2];
    pthread_t thread;
    char *line;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && pthread_create(&thread, NULL, set_variable, ends) == 0);
    CHECK(asprintf(&line, "echo >&%d; read _ <&%d; %s", ends[1], ends[1], program) > 0 && system(line) == 0);
    CHECK(getenv("KEPT") != NULL);
    return 0;
}

int main(int argc, char **argv) {
    CHECK(argc >= 3);
    char **command = argv + 2, *none[] = {NULL};
    pid_t child;
    if (IS("keep")) // the environment, as a static parent would
        execv(command[0], command);
    if (IS("chroot")) {
        CHECK(chroot(command[0]) == 0 && chdir("/") == 0);
        execv(command[1], command + 1);
    }
    if (IS("deepbind") || IS("dlopen") || IS("dlmopen")) {
        void *plugin = IS("dlmopen") ? dlmopen(LM_ID_NEWLM, command[0], RTLD_NOW)
                                     : dlopen(command[0], RTLD_NOW | (IS("deepbind") ? RTLD_DEEPBIND : 0));
        CHECK(plugin != NULL);
        ((int (*)(void))dlsym(plugin, "use_device"))();
        return ((int (*)(FILE *))dlsym(plugin, "fflush"))(NULL);
    }
    clearenv();
    if (IS("execve"))
        execve(command[0], command, NULL);
    if (IS("execvp"))
        execvp(command[0], command);
    if (IS("execle"))
        execle(command[0], command[0], NULL, none);
    if (IS("execlp"))
        execlp(command[0], command[0], NULL);
    if (IS("fexecve"))
        fexecve(open(command[0], O_RDONLY), command, none);
    if (IS("system"))
        return system(command[0]) != 0 || environ != NULL;
    if (IS("system-threads"))
        return system_while_a_thread_sets(command[0]);
    if (IS("popen"))
        return pclose(popen(command[0], "w")) != 0 || environ != NULL;
    if (IS("vfork")) {
        child = vfork();
        if (child == 0) {
            execve(command[0], command, none);
            _exit(1);
        }
    } else {
        posix_spawn_file_actions_t actions;
        CHECK(posix_spawn_file_actions_init(&actions) == 0);
        if (IS("spawn-chdir")) { // by two steps to the program's folder
            char *slash = strrchr(command[0], '/');
            CHECK(posix_spawn_file_actions_addfchdir_np(&actions, open("/", O_RDONLY)) == 0);
            CHECK(posix_spawn_file_actions_addchdir_np(&actions, strndup(command[0] + 1, slash - command[0])) == 0);
            command[0] = slash - 1;
            command[0][0] = '.';
        }
        sigset_t blocked;
        sigemptyset(&blocked);
        sigaddset(&blocked, SIGUSR1);
        sigprocmask(SIG_SETMASK, &blocked, NULL);
        CHECK(posix_spawnp(&child, command[0], &actions, NULL, command, none) == 0);
        CHECK(posix_spawn_file_actions_destroy(&actions) == 0);
    }
    // Whatever the child needed, the parent must not have been given the filter.
    CHECK(syscall(SYS_faccessat, AT_FDCWD, "/sys/class/misc/rdma_cm/gorxe", F_OK) != 0);
    return finish(child);
}
