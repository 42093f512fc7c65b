// Starting a program: it gets the library if it can load it, and the filter if it may make calls past it.
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "preload.h"

static bool needs_filter(enum executable kind) {
    return kind != ORDINARY || !library_can_load() || needs_filter_to_reach_supervisor();
}

// prepare readies the calling thread to start a program. It reports whether that is to load the library.
static bool prepare(enum executable kind, enum reach reach, char *const *environment) {
    bool filter = needs_filter(kind);
    if (filter)
        install_filter(reach);
    bool loads = !filter || (kind != FOREIGN && library_can_load());
    bool only_listed = find_variable(environment, "LD_TRACE_LOADED_OBJECTS=") != NULL; // by ldd, which must not list us
    return loads && !only_listed;
}

// PREPARE declares ready, the environment for the program. It is on the stack, since after vfork nothing can be freed.
#define PREPARE(kind, reach, environment)                                                                              \
    bool preload = prepare(kind, reach, environment);                                                                  \
    char *edited[environment_room(environment, preload)];                                                              \
    char *const *ready = edit_environment(edited, environment, preload)

// examine_on_path looks at the file that execvp will choose.
static enum executable examine_on_path(int dir, const char *name) {
    if (name == NULL || strchr(name, '/') != NULL)
        return examine(dir, name);
    const char *folders = find_variable(environ, "PATH=");
    for (const char *folder = folders == NULL ? "/bin:/usr/bin" : folders;; folder++) {
        size_t length = strcspn(folder, ":");
        if (length + strlen(name) < PATH_MAX) {
            char path[length + strlen(name) + 2];
            stpcpy(stpcpy(mempcpy(path, folder, length), length > 0 ? "/" : ""), name);
            if (is_executable(dir, path))
                return examine(dir, path);
        }
        folder += length;
        if (*folder == '\0')
            return ORDINARY;
    }
}

EXPORT int execve(const char *path, char *const argv[], char *const environment[]) {
    PREPARE(examine(AT_FDCWD, path), THIS_THREAD, environment);
    return NEXT(execve)(path, argv, ready);
}

EXPORT int execvpe(const char *name, char *const argv[], char *const environment[]) {
    PREPARE(examine_on_path(AT_FDCWD, name), THIS_THREAD, environment);
    return NEXT(execvpe)(name, argv, ready);
}

EXPORT int fexecve(int fd, char *const argv[], char *const environment[]) {
    PREPARE(examine(fd, ""), THIS_THREAD, environment);
    return NEXT(fexecve)(fd, argv, ready);
}

EXPORT int execveat(int dir, const char *path, char *const argv[], char *const environment[], int flags) {
    PREPARE(examine(dir, path), THIS_THREAD, environment);
    errno = (int)-kernel(SYS_execveat, dir, (long)path, (long)argv, (long)ready, flags); // glibc has it from 2.34
    return -1;
}

// The library is linked so that these call the wrappers above, and not the program's.

EXPORT int execv(const char *path, char *const argv[]) { return execve(path, argv, environ); }

EXPORT int execvp(const char *name, char *const argv[]) { return execvpe(name, argv, environ); }

static int exec_list(__typeof__(execve) *exec, const char *path, const char *first, va_list rest,
                     bool has_environment) {
    size_t count = 1;
    va_list counting;
    va_copy(counting, rest);
    for (const char *argument = first; argument != NULL; argument = va_arg(counting, char *))
        count++;
    va_end(counting);
    char *argv[count];
    argv[0] = (char *)first;
    for (size_t i = 1; i < count; i++)
        argv[i] = va_arg(rest, char *);
    return exec(path, argv, has_environment ? va_arg(rest, char **) : environ);
}

#define EXEC_LIST(name, exec, has_environment)                                                                         \
    EXPORT int name(const char *path, const char *first, ...) {                                                        \
        va_list rest;                                                                                                  \
        va_start(rest, first);                                                                                         \
        int status = exec_list(exec, path, first, rest, has_environment);                                              \
        va_end(rest);                                                                                                  \
        return status;                                                                                                 \
    }

EXEC_LIST(execl, execve, false)
EXEC_LIST(execle, execve, true)
EXEC_LIST(execlp, execvpe, false)

struct spawn {
    __typeof__(posix_spawn) *next;
    enum executable kind;
    pid_t *pid;
    const char *path;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
    char *const *argv, *const *environment;
    int error;
    enum reach reach;
};

static int spawn_from_this_thread(void *argument) {
    struct spawn *s = argument;
    PREPARE(s->kind, s->reach, s->environment);
    s->error = s->next(s->pid, s->path, s->actions, s->attributes, s->argv, ready);
    return 0;
}

// The sanitizers take a call of clone for a fork, and do not know it by this name.
int __clone(int (*run)(void *), void *stack, int flags, void *argument, ...);

// posix_spawn runs none of our code in the child, and the caller must not be left with the filter. So a thread that
// lives only for the purpose takes the filter and spawns. It borrows the variables of the caller, who sleeps meanwhile.
static bool spawn_from_new_thread(struct spawn *s) {
    const long stack_size =
        (256 << 10) + (long)(environment_room(s->environment, true) + environment_room(s->environment, false)) * 16;
    long stack = kernel(SYS_mmap, 0, stack_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack < 0)
        return false;
    // The thread must run no signal handler, and its child must not inherit that.
    sigset_t mask = {{block_signals()}};
    posix_spawnattr_t attributes;
    short flags = 0;
    if (s->attributes != NULL)
        attributes = *s->attributes;
    else
        posix_spawnattr_init(&attributes);
    posix_spawnattr_getflags(&attributes, &flags);
    if (!(flags & POSIX_SPAWN_SETSIGMASK)) {
        posix_spawnattr_setsigmask(&attributes, &mask);
        posix_spawnattr_setflags(&attributes, flags | POSIX_SPAWN_SETSIGMASK);
    }
    struct spawn masked = *s;
    masked.attributes = &attributes;
    masked.reach = PASSING_THREAD;
    int sharing = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
    int thread = __clone(spawn_from_this_thread, (void *)(stack + stack_size), sharing | CLONE_VFORK, &masked);
    // Some calls, such as unshare, fail while a second thread exists. A debugger can keep it for as long as it likes.
    for (int i = 0; i < 1000 && thread > 0 && kernel(SYS_tgkill, kernel(SYS_getpid, 0), thread, 0) == 0; i++)
        kernel(SYS_sched_yield, 0);
    restore_signals(mask.__val[0]);
    kernel(SYS_munmap, stack, stack_size);
    s->error = masked.error;
    return thread > 0;
}

static int spawn(struct spawn s) {
    bool gains_filter = settings.filter_length > 0 && needs_filter(s.kind) && !under_filter();
    if (!gains_filter || !spawn_from_new_thread(&s))
        spawn_from_this_thread(&s);
    return s.error;
}

// A relative path starts from the folder that the file actions lead to. They cannot be read, so each change of folder
// is noted as it is added. The note is kept in their padding, which glibc clears at the start and never uses.

static char *folder_of(const posix_spawn_file_actions_t *actions) {
    char *folder = NULL;
    if (actions != NULL)
        memcpy(&folder, actions->__pad, sizeof folder);
    return folder;
}

static int note_folder(posix_spawn_file_actions_t *actions, const char *path, int error) {
    if (error != 0)
        return error;
    char *old = folder_of(actions);
    const char *start = path[0] == '/' ? "" : old == NULL ? "." : old;
    char *folder = NEXT(malloc)(strlen(start) + strlen(path) + 2);
    if (folder == NULL)
        return ENOMEM;
    stpcpy(stpcpy(stpcpy(folder, start), "/"), path);
    memcpy(actions->__pad, &folder, sizeof folder);
    free(old);
    return 0;
}

EXPORT int posix_spawn_file_actions_addchdir_np(posix_spawn_file_actions_t *actions, const char *path) {
    char found[LOCATED_MAX];
    __auto_type next = NEXT(posix_spawn_file_actions_addchdir_np);
    path = located(path, found);
    return next == NULL ? ENOSYS : note_folder(actions, path, next(actions, path));
}

EXPORT int posix_spawn_file_actions_addfchdir_np(posix_spawn_file_actions_t *actions, int fd) {
    char path[32];
    __auto_type next = NEXT(posix_spawn_file_actions_addfchdir_np);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return next == NULL ? ENOSYS : note_folder(actions, path, next(actions, fd));
}

EXPORT int posix_spawn_file_actions_destroy(posix_spawn_file_actions_t *actions) {
    free(folder_of(actions));
    memset(actions->__pad, 0, sizeof(char *));
    return NEXT(posix_spawn_file_actions_destroy)(actions);
}

static enum executable examine_after(const posix_spawn_file_actions_t *actions, __typeof__(examine) *look,
                                     const char *path) {
    const char *folder = folder_of(actions);
    long dir = folder == NULL ? -1 : kernel(SYS_openat, AT_FDCWD, (long)folder, O_PATH | O_CLOEXEC);
    enum executable kind = look(dir < 0 ? AT_FDCWD : (int)dir, path);
    if (dir >= 0)
        kernel(SYS_close, dir);
    return kind;
}

// glibc has the forms that give a pidfd from 2.39. A program may look for them in an older one, and find ours.
#define SPAWN(name, look)                                                                                              \
    EXPORT __typeof__(posix_spawn) name;                                                                               \
    EXPORT int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,                           \
                    const posix_spawnattr_t *attributes, char *const argv[], char *const environment[]) {              \
        __auto_type next = NEXT(name);                                                                                 \
        if (next == NULL)                                                                                              \
            return ENOSYS;                                                                                             \
        enum executable kind = examine_after(actions, look, path);                                                     \
        return spawn((struct spawn){next, kind, pid, path, actions, attributes, argv, environment, 0, THIS_THREAD});   \
    }

SPAWN(posix_spawn, examine)
SPAWN(posix_spawnp, examine_on_path)
SPAWN(pidfd_spawn, examine)
SPAWN(pidfd_spawnp, examine_on_path)

// glibc has this from 2.32.
extern char __libc_single_threaded __attribute__((weak));

// system and popen give the shell environ, which is nearly always right already. If not, another stands in for it. That
// stays for good if there may be other threads, which can read it or change it meanwhile.
#define THROUGH_SHELL(type, name, params, args)                                                                        \
    EXPORT type name params {                                                                                          \
        char **own = environ;                                                                                          \
        bool preload = prepare(ORDINARY, THIS_THREAD, own);                                                            \
        char **edited = NEXT(malloc)(environment_room(own, preload) * sizeof *own);                                    \
        __auto_type next = NEXT(name);                                                                                 \
        if (edited == NULL || edit_environment(edited, own, preload) == own) {                                         \
            free(edited);                                                                                              \
            return next args;                                                                                          \
        }                                                                                                              \
        __atomic_store_n(&environ, edited, __ATOMIC_RELEASE);                                                          \
        type result = next args;                                                                                       \
        if (&__libc_single_threaded != NULL && __libc_single_threaded) {                                               \
            environ = own;                                                                                             \
            free(edited);                                                                                              \
        }                                                                                                              \
        return result;                                                                                                 \
    }

THROUGH_SHELL(int, system, (const char *command), (command))
THROUGH_SHELL(FILE *, popen, (const char *command, const char *mode), (command, mode))
