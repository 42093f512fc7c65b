// The library that `gorxe run` preloads. It wraps functions of the C library, hands the calls that concern the RDMA
// device to the supervisor, and passes all others on. Each file calls only those above it.
//
//   next.c         finds the function that each wrapper hides
//   descriptor.c   tells a device from any other file
//   supervisor.c   makes one request
//   filter.c       installs the seccomp filter, for code that bypasses the C library
//   executable.c   tells which programs those are
//   environment.c  preloads the library into the programs that this one starts
//   paths.c        calls that name a file
//   exec.c         calls that start a program
//   watch.c        posts and polls, for `gorxe run --check`
//   destroyed.c    keeps the memory of destroyed objects, for `gorxe run --check`
//   memory.c       calls that unmap memory
//   device.c       calls on an open device
//   netlink.c      sends on an RDMA netlink socket
//   interfaces.c   shows libfabric the devices of a private network
//
// A wrapper may run in a signal handler or after vfork. So none allocates or takes a lock unless the function that it
// hides does, and each leaves errno as that function would. Within the library, free is our own wrapper, so it
// pairs with NEXT(malloc): the program may have a malloc of its own.
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "protocol.h"

#define EXPORT __attribute__((visibility("default")))

#if defined(__x86_64__)
#define PLATFORM "x86_64"
#define OLDEST_VERSION "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define PLATFORM "aarch64"
#define OLDEST_VERSION "GLIBC_2.17"
#endif

extern struct settings settings;

// next.c

struct next {
    const char *name;
    void *_Atomic function;
    bool old;
    atomic_bool missing; // from an older C library
} __attribute__((aligned(32)));

// next_with returns the first object after this library that defines a function, or NULL.
const struct link_map *next_with(const char *name);
void *find_next(struct next *next);

// NEXT(f) is the f that the program would call without this library. Another preloaded library may have one too.
// A wrapper may run before our constructor. With old, it is the version that glibc keeps for programs built long ago.
#define NEXT(f) NEXT_VERSION(f, false)
#define NEXT_VERSION(f, old)                                                                                           \
    ({                                                                                                                 \
        static struct next next __attribute__((section("next_functions"), used)) = {#f, NULL, old, false};             \
        void *known = atomic_load_explicit(&next.function, memory_order_relaxed);                                      \
        (__typeof__(&f))(known != NULL ? known : find_next(&next));                                                    \
    })

// kernel makes a system call that no library sees, that cannot be cancelled and that leaves errno alone. It returns
// the result, or -errno.
long kernel_call(long number, const long args[6]);
#define ARGS(...) ((const long[6]){__VA_ARGS__})
#define kernel(number, ...) kernel_call(number, ARGS(__VA_ARGS__))

// supervisor.c

// Connecting, and the requests on a connection, return a descriptor or a result, or else -errno.
int connect_supervisor(void);
long request_with(int connection, struct request request, int fd);
int request_doorbell_page(void);

// forward hands a system call to the supervisor. If that was its business, it sets the result and errno as the C
// library would, and returns true.
#define forward(result, number, args) forward_for_news(result, number, args, &(struct news){0})
struct destroyed {
    void *id;                   // an rdma_cm_id
    uint32_t handle, handle_at; // of any other object
};
struct news {
    struct destroyed destroyed;
    void *context; // an ibv_context on the device
    long region;   // the number of one that has been registered
};
bool forward_for_news(long *result, long number, const long args[6], struct news *news);
void note_device_opened(void);
void note_device_closed(void);
bool has_connection(void);

unsigned long block_signals(void);
void restore_signals(unsigned long mask);

// descriptor.c

bool is_device_mode(mode_t mode);
bool is_device(int fd);
bool would_wait(int fd);
ino_t device_inode(int fd);

// paths.c

// located returns the file that stands in for a path of the device's, written at found, or else the path itself.
#define LOCATED_MAX 512
const char *located(const char *path, char found[static LOCATED_MAX]);

// watch.c

void watch_context(void *context);
void watch_destroyed(void *object, uint32_t handle_at);

// destroyed.c

void note_destroyed(struct destroyed object);
// keep_destroyed reports whether it has taken over a block that is being freed.
bool keep_destroyed(void *block);

// memory.c

void note_region(long number);

// executable.c

enum executable {
    ORDINARY,  // it makes its calls through the C library, where we intercept them
    OWN_CALLS, // static, Go or set-user-ID: it needs the filter, but its children may not
    FOREIGN,   // for another C library or processor: it needs the filter, and must not be offered this library
};

enum executable examine(int dir, const char *path);
bool is_executable(int dir, const char *path);

// environment.c

bool library_can_load(void);
const char *find_variable(char *const *environment, const char *name);
// edit_environment returns environment if that is right, which spares a small stack the copy. Otherwise it fills and
// returns edited, which has environment_room entries.
char *const *edit_environment(char **edited, char *const *environment, bool preload);
size_t environment_room(char *const *environment, bool preload);

// filter.c

enum reach {
    THIS_THREAD,
    PASSING_THREAD, // which ends as soon as it has spawned a child
    ALL_THREADS,
};

// In seccomp's strict mode, any call of our own would kill the thread.
extern atomic_bool strict_mode;

bool under_filter(void);
bool needs_filter_to_reach_supervisor(void);
void install_filter(enum reach reach);

// UNINTERRUPTED(call, failed) repeats a call that the kernel would not let a signal interrupt, but the filter does.
#define UNINTERRUPTED(call, failed)                                                                                    \
    ({                                                                                                                 \
        __typeof__(call) result;                                                                                       \
        int errno_before = errno;                                                                                      \
        for (result = (call); (failed) && errno == EINTR && under_filter(); result = (call))                           \
            errno = errno_before;                                                                                      \
        result;                                                                                                        \
    })
