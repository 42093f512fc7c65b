// The seccomp filter, for code whose calls do not come through this library. Once on, it stays on, and is inherited.
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <stdarg.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "preload.h"

// The kernel refuses this mode with EINVAL, and our filter with EREMOTE.
#define PROBE_MODE 0x67727865

atomic_bool strict_mode;

bool under_filter(void) { return kernel(SYS_faccessat, AT_FDCWD, (long)"", PROBE_MODE) == -EREMOTE; }

static long add_filter(enum reach reach) {
    struct sock_fprog program = {(unsigned short)settings.filter_length, settings.filter};
    unsigned flags =
        SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    if (reach == ALL_THREADS)
        flags |= SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
    long listener = kernel(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, (long)&program);
    if (listener == -EACCES && kernel(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1) == 0)
        listener = kernel(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, (long)&program);
    return listener;
}

// install_filter does nothing if the filter cannot be had. The program then runs as it is, with no device.
void install_filter(enum reach reach) {
    if (settings.filter_length == 0 || under_filter())
        return;
    unsigned long mask = block_signals();
    int connection = connect_supervisor();
    // A filter that nobody serves would fail every open.
    if (connection >= 0 && request_with(connection, (struct request){.kind = REQUEST_HELLO}, -1) == 0) {
        long listener = add_filter(reach);
        if (listener >= 0) {
            request_with(connection, (struct request){.kind = REQUEST_LISTENER, .number = reach == PASSING_THREAD},
                         (int)listener);
            kernel(SYS_close, listener);
        }
    }
    if (connection >= 0)
        kernel(SYS_close, connection);
    restore_signals(mask);
}

// In another network namespace only a path leads to the supervisor, and any mount may cover that.
bool needs_filter_to_reach_supervisor(void) {
    struct stat network = {0};
    return kernel(SYS_newfstatat, AT_FDCWD, (long)"/proc/self/ns/net", (long)&network) == 0 &&
           network.st_ino != settings.network;
}

EXPORT int mount(const char *source, const char *target, const char *type, unsigned long flags, const void *data) {
    if (needs_filter_to_reach_supervisor())
        install_filter(ALL_THREADS);
    return NEXT(mount)(source, target, type, flags, data);
}

EXPORT int chroot(const char *path) {
    if (needs_filter_to_reach_supervisor())
        install_filter(ALL_THREADS);
    return NEXT(chroot)(path);
}

EXPORT int prctl(int option, ...) {
    unsigned long a[4];
    va_list rest;
    va_start(rest, option);
    for (int i = 0; i < 4; i++)
        a[i] = va_arg(rest, unsigned long);
    va_end(rest);
    __auto_type next = NEXT(prctl);
    int status = UNINTERRUPTED(next(option, a[0], a[1], a[2], a[3]), result < 0 && option == PR_SET_PDEATHSIG);
    if (status == 0 && option == PR_SET_SECCOMP && a[0] == SECCOMP_MODE_STRICT)
        strict_mode = true;
    return status;
}

// What these two load calls the C library directly. Each must end in a tail call, because dlopen searches the RUNPATH
// of whoever it returns to.

EXPORT void *dlopen(const char *name, int flags) {
    if (flags & RTLD_DEEPBIND)
        install_filter(ALL_THREADS);
    return NEXT(dlopen)(name, flags);
}

EXPORT void *dlmopen(Lmid_t space, const char *name, int flags) {
    if (flags & RTLD_DEEPBIND || space != LM_ID_BASE)
        install_filter(ALL_THREADS);
    return NEXT(dlmopen)(space, name, flags);
}
