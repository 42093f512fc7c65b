// Corners in which a wrapper must do no more than the function that it hides.
#include <linux/seccomp.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

// The program's own allocator, whose blocks the C library's free would abort on.
static _Alignas(16) char heap[1 << 28];
static size_t used = 16;

void *malloc(size_t size) { return heap + __atomic_fetch_add(&used, (size + 31) & -16, __ATOMIC_RELAXED); }
void *calloc(size_t count, size_t size) { return malloc(count * size); }
void *realloc(void *old, size_t size) { return old == NULL ? malloc(size) : memmove(malloc(size), old, size); }
void free(void *block) { (void)block; }

static void *spawn(void *unused) {
    pid_t child;
    int status = -1;
    CHECK(posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environ) == 0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    return unused;
}

static void spawn_on_a_small_stack(void) {
    char name[16];
    for (int i = 0; i < 3000; i++) {
        sprintf(name, "V%d", i);
        CHECK(setenv(name, "", 1) == 0);
    }
    pthread_attr_t small;
    pthread_t thread;
    CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 16384) == 0);
    CHECK(pthread_create(&thread, &small, spawn, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

int main(void) {
    struct stat file;
    const char *volatile in_a_null_structure = (char *)8;
    CHECK(stat(in_a_null_structure, &file) < 0 && errno == EFAULT);
    posix_spawn_file_actions_t actions;
    CHECK(posix_spawn_file_actions_init(&actions) == 0 && posix_spawn_file_actions_addchdir_np(&actions, "/") == 0);
    CHECK(posix_spawn_file_actions_destroy(&actions) == 0 && system("true") == 0);
    spawn_on_a_small_stack();
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0) // a container's filter rules it out
        syscall(SYS_exit, write(99, "x", 1) >= 0);
}
