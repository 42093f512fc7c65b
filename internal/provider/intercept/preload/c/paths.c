// Calls that name a file, or ask about one. The C library does not call its own functions through us, so those that
// are built on open have wrappers too.
#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/ipc.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <wordexp.h>

#include "preload.h"

// No process has the first page, and the kernel answers a pointer into it with EFAULT.
static bool is_pointer(const char *path) { return (size_t)path >= 4096; }

static bool may_be_in_sys_or_dev(const char *path) {
    if (!is_pointer(path))
        return false;
    const char *top = path + strspn(path, "/.");
    return path[0] != '/' || strncmp(top, "sys/", 4) == 0 || strncmp(top, "dev/", 4) == 0;
}

// concerns_device only saves the supervisor work. The supervisor decides.
static bool concerns_device(const char *path) {
    return may_be_in_sys_or_dev(path) &&
           (strstr(path, "infiniband") != NULL || strstr(path, "rdma_cm") != NULL || strstr(path, "uverbs") != NULL);
}

static bool is_ours(const char *path) {
    int before = errno;
    long result;
    bool ours = concerns_device(path) && forward(&result, SYS_faccessat, ARGS(AT_FDCWD, (long)path, F_OK));
    errno = before;
    return ours;
}

const char *located(const char *path, char found[static LOCATED_MAX]) {
    int before = errno;
    long length = -1;
    if (concerns_device(path))
        forward(&length, CALL_REALPATH, ARGS((long)path, (long)found, LOCATED_MAX - 1, true));
    errno = before;
    if (length < 0)
        return path;
    found[length] = '\0';
    return found;
}

// SIMPLE wraps a function that is one system call, with the given arguments.
#define SIMPLE(type, name, params, args, number, ...)                                                                  \
    EXPORT type name params {                                                                                          \
        long forwarded;                                                                                                \
        if (concerns_device(path) && forward(&forwarded, number, ARGS(__VA_ARGS__)))                                   \
            return (type)forwarded;                                                                                    \
        __auto_type next = NEXT(name);                                                                                 \
        return UNINTERRUPTED(next args, result < 0);                                                                   \
    }

// clang-format off
SIMPLE(int, access, (const char *path, int mode), (path, mode), SYS_faccessat, AT_FDCWD, (long)path, mode)
SIMPLE(int, eaccess, (const char *path, int mode), (path, mode), SYS_faccessat, AT_FDCWD, (long)path, mode)
SIMPLE(int, euidaccess, (const char *path, int mode), (path, mode), SYS_faccessat, AT_FDCWD, (long)path, mode)
SIMPLE(int, faccessat, (int dir, const char *path, int mode, int flags), (dir, path, mode, flags),
       SYS_faccessat, dir, (long)path, mode)
SIMPLE(ssize_t, readlink, (const char *path, char *target, size_t size), (path, target, size),
       SYS_readlinkat, AT_FDCWD, (long)path, (long)target, (long)size)
SIMPLE(ssize_t, readlinkat, (int dir, const char *path, char *target, size_t size), (dir, path, target, size),
       SYS_readlinkat, dir, (long)path, (long)target, (long)size)
SIMPLE(ssize_t, getxattr, (const char *path, const char *name, void *value, size_t size), (path, name, value, size),
       SYS_getxattr, (long)path, (long)name, (long)value, (long)size)
SIMPLE(ssize_t, lgetxattr, (const char *path, const char *name, void *value, size_t size), (path, name, value, size),
       SYS_lgetxattr, (long)path, (long)name, (long)value, (long)size)
SIMPLE(ssize_t, listxattr, (const char *path, char *list, size_t size), (path, list, size), SYS_listxattr, (long)path)
SIMPLE(ssize_t, llistxattr, (const char *path, char *list, size_t size), (path, list, size), SYS_llistxattr, (long)path)
SIMPLE(int, statfs, (const char *path, struct statfs *out), (path, out), SYS_statfs, (long)path, (long)out)
SIMPLE(int, statfs64, (const char *path, struct statfs64 *out), (path, out), SYS_statfs, (long)path, (long)out)
// clang-format on

// LOCATED wraps a function that can be given the file that stands in for a path.
#define LOCATED(type, name, params, args)                                                                              \
    EXPORT type name params {                                                                                          \
        char found[LOCATED_MAX];                                                                                       \
        path = located(path, found);                                                                                   \
        __auto_type next = NEXT(name);                                                                                 \
        return UNINTERRUPTED(next args, result == -1 && errno_before != EINTR); /* pathconf may leave errno */         \
    }

// clang-format off
LOCATED(int, statvfs, (const char *path, struct statvfs *out), (path, out))
LOCATED(int, statvfs64, (const char *path, struct statvfs64 *out), (path, out))
LOCATED(long, pathconf, (const char *path, int name), (path, name))
LOCATED(key_t, ftok, (const char *path, int id), (path, id))
LOCATED(int, inotify_add_watch, (int fd, const char *path, uint32_t mask), (fd, path, mask))
LOCATED(int, posix_spawn_file_actions_addopen,
        (posix_spawn_file_actions_t *actions, int fd, const char *path, int flags, mode_t mode),
        (actions, fd, path, flags, mode))
// clang-format on

static int as_libc(long result) {
    if (result >= 0)
        return (int)result;
    errno = (int)-result;
    return -1;
}

// STAT wraps a function that fills in `out`. A device that it finds by descriptor is looked at again.
#define STAT(name, params, args, mode, path, number, ...)                                                              \
    EXPORT int name params;                                                                                            \
    EXPORT int name params {                                                                                           \
        long forwarded;                                                                                                \
        __auto_type next = NEXT(name);                                                                                 \
        if (concerns_device(path) && memset(out, 0, sizeof *out) && forward(&forwarded, number, ARGS(__VA_ARGS__)))    \
            return (int)forwarded;                                                                                     \
        /* A program may look for a function that its C library lacks, and find ours. */                               \
        int status = next == NULL ? as_libc(kernel(number, __VA_ARGS__)) : UNINTERRUPTED(next args, result < 0);       \
        if (status == 0 && is_device_mode(out->mode) && forward(&forwarded, number, ARGS(__VA_ARGS__)))                \
            return (int)forwarded;                                                                                     \
        return status;                                                                                                 \
    }

#define STAT_AT(name, params, args, dir, path, flags)                                                                  \
    STAT(name, params, args, st_mode, path, SYS_newfstatat, dir, (long)(path), (long)out, flags)

// Programs built before glibc 2.33 call the forms that begin with __.
// clang-format off
#define STAT_FAMILY(large)                                                                                             \
    STAT_AT(stat##large, (const char *path, struct stat##large *out), (path, out), AT_FDCWD, path, 0)                  \
    STAT_AT(lstat##large, (const char *path, struct stat##large *out), (path, out),                                    \
            AT_FDCWD, path, AT_SYMLINK_NOFOLLOW)                                                                       \
    STAT_AT(fstat##large, (int fd, struct stat##large *out), (fd, out), fd, "", AT_EMPTY_PATH)                         \
    STAT_AT(fstatat##large, (int dir, const char *path, struct stat##large *out, int flags),                           \
            (dir, path, out, flags), dir, path, flags)                                                                 \
    STAT_AT(__xstat##large, (int v, const char *path, struct stat##large *out), (v, path, out),                        \
            AT_FDCWD, path, 0)                                                                                         \
    STAT_AT(__lxstat##large, (int v, const char *path, struct stat##large *out), (v, path, out),                       \
            AT_FDCWD, path, AT_SYMLINK_NOFOLLOW)                                                                       \
    STAT_AT(__fxstat##large, (int v, int fd, struct stat##large *out), (v, fd, out),                                   \
            fd, "", AT_EMPTY_PATH)                                                                                     \
    STAT_AT(__fxstatat##large,                                                                                         \
            (int v, int dir, const char *path, struct stat##large *out, int flags), (v, dir, path, out, flags),        \
            dir, path, flags)

STAT_FAMILY()
STAT_FAMILY(64)
STAT(statx, (int dir, const char *path, int flags, unsigned mask, struct statx *out),
     (dir, path, flags, mask, out), stx_mode, path, SYS_statx, dir, (long)path, flags, mask, (long)out)
// clang-format on

// open_device reports whether the path is the supervisor's, and if so opens it as open does.
static bool open_device(int dir, const char *path, int flags, int *fd) {
    long result;
    if (!concerns_device(path) || !forward(&result, SYS_openat, ARGS(dir, (long)path, flags)))
        return false;
    *fd = (int)result;
    if (*fd >= 0 && is_device(*fd))
        note_device_opened();
    return true;
}

// Opening a FIFO waits for its other end, and a signal really does interrupt that.
static bool open_may_wait(int dir, const char *path) {
    struct stat file = {0};
    return errno == EINTR && kernel(SYS_newfstatat, dir, (long)path, (long)&file) == 0 && S_ISFIFO(file.st_mode);
}

#define MODE_AFTER(flags)                                                                                              \
    ({                                                                                                                 \
        va_list rest;                                                                                                  \
        va_start(rest, flags);                                                                                         \
        mode_t given = __OPEN_NEEDS_MODE(flags) ? va_arg(rest, mode_t) : 0;                                            \
        va_end(rest);                                                                                                  \
        given;                                                                                                         \
    })

#define OPEN(name, params, args, dir)                                                                                  \
    EXPORT int name params;                                                                                            \
    EXPORT int name params {                                                                                           \
        int fd;                                                                                                        \
        if (open_device(dir, path, flags, &fd))                                                                        \
            return fd;                                                                                                 \
        __auto_type next = NEXT(name);                                                                                 \
        return UNINTERRUPTED(next args, result < 0 && !open_may_wait(dir, path));                                      \
    }

static FILE *fopen_device(int fd, const char *mode) {
    FILE *stream = fd < 0 ? NULL : fdopen(fd, mode);
    if (fd >= 0 && stream == NULL)
        kernel(SYS_close, fd);
    return stream;
}

static int flags_of(const char *mode) {
    int flags = strchr(mode, '+') ? O_RDWR : mode[0] == 'r' ? O_RDONLY : O_WRONLY;
    return strchr(mode, 'e') ? flags | O_CLOEXEC : flags;
}

#define FOPEN(name)                                                                                                    \
    EXPORT FILE *name(const char *path, const char *mode) {                                                            \
        int fd;                                                                                                        \
        if (concerns_device(path) && open_device(AT_FDCWD, path, flags_of(mode), &fd))                                 \
            return fopen_device(fd, mode);                                                                             \
        __auto_type next = NEXT(name);                                                                                 \
        return UNINTERRUPTED(next(path, mode), result == NULL && !open_may_wait(AT_FDCWD, path));                      \
    }

#define FOLDER (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

EXPORT DIR *opendir(const char *path) {
    int fd;
    if (open_device(AT_FDCWD, path, FOLDER, &fd))
        return fd < 0 ? NULL : fdopendir(fd);
    __auto_type next = NEXT(opendir);
    return UNINTERRUPTED(next(path), result == NULL);
}

EXPORT DIR *fdopendir(int fd) {
    __auto_type next = NEXT(fdopendir);
    return UNINTERRUPTED(next(fd), result == NULL);
}

#define SCANDIR_PARAMS(large)                                                                                          \
    struct dirent##large ***list, int (*keep)(const struct dirent##large *),                                           \
        int (*order)(const struct dirent##large **, const struct dirent##large **)

#define SCANDIR(name, large, dir, params, args)                                                                        \
    EXPORT int name##large params {                                                                                    \
        int fd;                                                                                                        \
        __auto_type next = NEXT(name##large);                                                                          \
        if (!open_device(dir, path, FOLDER, &fd))                                                                      \
            return UNINTERRUPTED(next args, result < 0);                                                               \
        int count = fd < 0 ? -1 : scandirat##large(fd, ".", list, keep, order);                                        \
        kernel(SYS_close, fd);                                                                                         \
        return count;                                                                                                  \
    }

static bool may_match_device(const char *pattern) {
    return may_be_in_sys_or_dev(pattern) && (pattern[0] == '/' || concerns_device(pattern));
}

// glob can be told which functions to use. Under the filter, ours keep a signal from hiding a file.
#define GLOB(name, large, old)                                                                                         \
    EXPORT int name(const char *pattern, int flags, int (*on_error)(const char *, int), glob##large##_t *out) {        \
        __auto_type next = NEXT_VERSION(glob##large, old);                                                             \
        if (flags & GLOB_ALTDIRFUNC || out == NULL || !(may_match_device(pattern) || under_filter()))                  \
            return next(pattern, flags, on_error, out);                                                                \
        out->gl_opendir = (__typeof__(out->gl_opendir))opendir;                                                        \
        out->gl_readdir = (__typeof__(out->gl_readdir))readdir##large;                                                 \
        out->gl_closedir = (__typeof__(out->gl_closedir))(void (*)(void))closedir;                                     \
        out->gl_stat = stat##large;                                                                                    \
        out->gl_lstat = lstat##large;                                                                                  \
        int status = next(pattern, flags | GLOB_ALTDIRFUNC, on_error, out);                                            \
        out->gl_flags &= ~GLOB_ALTDIRFUNC;                                                                             \
        return status;                                                                                                 \
    }

// A program built before glibc 2.27 needs the glob of its time: the newer calls gl_lstat, which it may not have set.
// So there are two, by the versions that the file `versions` declares.
#define GLOBS(large)                                                                                                   \
    GLOB(old_glob##large, large, true)                                                                                 \
    GLOB(new_glob##large, large, false)                                                                                \
    __asm__(".symver old_glob" #large ", glob" #large "@" OLDEST_VERSION ", remove");                                  \
    __asm__(".symver new_glob" #large ", glob" #large "@@GLIBC_2.27, remove");

// BY_FILTER wraps a function whose own calls we cannot steer. It is rare enough to be left to the filter.
#define BY_FILTER(type, name, params, args, path)                                                                      \
    EXPORT type name params {                                                                                          \
        if (is_ours(path))                                                                                             \
            install_filter(ALL_THREADS);                                                                               \
        return NEXT(name) args;                                                                                        \
    }

static const char *first_of_ours(char *const *paths) {
    while (paths != NULL && *paths != NULL && !is_ours(*paths))
        paths++;
    return paths == NULL ? NULL : *paths;
}

// clang-format off
#define OPEN_FAMILY(large)                                                                                             \
    OPEN(open##large, (const char *path, int flags, ...), (path, flags, MODE_AFTER(flags)), AT_FDCWD)                  \
    OPEN(openat##large, (int dir, const char *path, int flags, ...), (dir, path, flags, MODE_AFTER(flags)), dir)       \
    OPEN(__open##large##_2, (const char *path, int flags), (path, flags), AT_FDCWD)                                    \
    OPEN(__openat##large##_2, (int dir, const char *path, int flags), (dir, path, flags), dir)                         \
    OPEN(__open##large, (const char *path, int flags, ...), (path, flags, MODE_AFTER(flags)), AT_FDCWD)                \
    FOPEN(fopen##large)                                                                                                \
    SCANDIR(scandir, large, AT_FDCWD, (const char *path, SCANDIR_PARAMS(large)), (path, list, keep, order))            \
    SCANDIR(scandirat, large, dir, (int dir, const char *path, SCANDIR_PARAMS(large)), (dir, path, list, keep, order)) \
    GLOBS(large)                                                                                                       \
    BY_FILTER(FILE *, freopen##large, (const char *path, const char *mode, FILE *stream), (path, mode, stream), path)  \
    BY_FILTER(int, ftw##large, (const char *path, __ftw##large##_func_t visit, int fds), (path, visit, fds), path)     \
    BY_FILTER(int, nftw##large, (const char *path, __nftw##large##_func_t visit, int fds, int flags),                  \
              (path, visit, fds, flags), path)                                                                         \
    BY_FILTER(FTS##large *, fts##large##_open,                                                                         \
              (char *const *paths, int options, int (*order)(const FTSENT##large **, const FTSENT##large **)),         \
              (paths, options, order), first_of_ours(paths))

OPEN_FAMILY()
OPEN_FAMILY(64)
BY_FILTER(int, wordexp, (const char *words, wordexp_t *out, int flags), (words, out, flags), words)
// clang-format on

EXPORT int chdir(const char *path) {
    int fd;
    if (!open_device(AT_FDCWD, path, FOLDER, &fd))
        return NEXT(chdir)(path);
    int status = fd < 0 ? -1 : fchdir(fd);
    kernel(SYS_close, fd);
    return status;
}

// as_seen takes the run's folder off the front of a path in the device's tree.
static char *as_seen(char *path) {
    size_t length = strlen(settings.dir);
    if (path != NULL && strncmp(path, settings.dir, length) == 0 && strncmp(path + length, "/tree/", 6) == 0)
        memmove(path, path + length + 5, strlen(path + length + 5) + 1);
    return path;
}

EXPORT char *getcwd(char *buffer, size_t size) { return as_seen(NEXT(getcwd)(buffer, size)); }

EXPORT char *get_current_dir_name(void) { return as_seen(NEXT(get_current_dir_name)()); }

static bool resolve_device(const char *path, char *buffer, char **resolved) {
    char found[PATH_MAX] = "";
    long length;
    if (!forward(&length, CALL_REALPATH, ARGS((long)path, (long)found, sizeof found - 1)))
        return false;
    *resolved = length < 0 ? NULL : buffer == NULL ? strdup(found) : memcpy(buffer, found, (size_t)length + 1);
    return true;
}

EXPORT char *realpath(const char *path, char *buffer) {
    char *resolved;
    if (concerns_device(path) && resolve_device(path, buffer, &resolved))
        return resolved;
    __auto_type next = NEXT(realpath);
    return as_seen(UNINTERRUPTED(next(path, buffer), result == NULL));
}

EXPORT char *canonicalize_file_name(const char *path) { return realpath(path, NULL); }

// These are what _FORTIFY_SOURCE calls instead. With a buffer that is too small, the C library's own stop the program.

EXPORT char *__realpath_chk(const char *path, char *buffer, size_t room);
EXPORT char *__realpath_chk(const char *path, char *buffer, size_t room) {
    return room < PATH_MAX ? NEXT(__realpath_chk)(path, buffer, room) : realpath(path, buffer);
}

EXPORT ssize_t __readlink_chk(const char *path, char *target, size_t size, size_t room);
EXPORT ssize_t __readlink_chk(const char *path, char *target, size_t size, size_t room) {
    return room < size ? NEXT(__readlink_chk)(path, target, size, room) : readlink(path, target, size);
}

EXPORT ssize_t __readlinkat_chk(int dir, const char *path, char *target, size_t size, size_t room);
EXPORT ssize_t __readlinkat_chk(int dir, const char *path, char *target, size_t size, size_t room) {
    return room < size ? NEXT(__readlinkat_chk)(dir, path, target, size, room) : readlinkat(dir, path, target, size);
}

EXPORT char *__getcwd_chk(char *buffer, size_t size, size_t room);
EXPORT char *__getcwd_chk(char *buffer, size_t size, size_t room) {
    return as_seen(NEXT(__getcwd_chk)(buffer, size, room));
}
