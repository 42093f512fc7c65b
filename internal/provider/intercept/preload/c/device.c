// Calls on an open device. No table of descriptors is kept, so dup, exec and SCM_RIGHTS need no following: the kernel
// refuses a write to a device's stand-in, and only then do we look at what the descriptor is.
#include <infiniband/verbs.h>
#include <linux/futex.h>
#include <linux/netlink.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_cm.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "preload.h"

// The doorbell is the write that libibverbs makes after each post.
struct doorbell {
    struct ib_uverbs_cmd_hdr header;
    uint64_t response;
    uint32_t qp, requests, sges, request_size;
};

static struct doorbell_page *_Atomic doorbell_page;

// Descriptors that a doorbell has been rung on, plus one. A stale entry is harmless, for the bytes must match too.
static atomic_int doorbell_fds[64];

static atomic_int *doorbell_fd(int fd) { return &doorbell_fds[(unsigned)fd % 64]; }

static bool ring_on_page(int fd, const void *bytes) {
    struct doorbell bell;
    struct doorbell_page *page = doorbell_page;
    if (page == NULL || fd < 0 || *doorbell_fd(fd) != fd + 1)
        return false;
    memcpy(&bell, bytes, sizeof bell);
    uint32_t slot = bell.qp - FIRST_QP_HANDLE;
    if (bell.header.command != IB_USER_VERBS_CMD_POST_SEND || bell.header.in_words != sizeof bell / 4 ||
        bell.requests != 0 || slot >= DOORBELL_SLOTS || !page->accepts[slot])
        return false;
    page->posted[slot / 64] |= 1ull << slot % 64;
    if (!page->rung)
        page->rung = 1;
    if (page->asleep)
        kernel(SYS_futex, (long)&page->rung, FUTEX_WAKE, 1);
    return true;
}

static void map_doorbell_page(void) {
    int file = doorbell_page == NULL ? request_doorbell_page() : -1;
    if (file < 0)
        return;
    long mapped = kernel(SYS_mmap, 0, sizeof(struct doorbell_page), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    kernel(SYS_close, file);
    struct doorbell_page *none = NULL;
    if (mapped > 0 && !atomic_compare_exchange_strong(&doorbell_page, &none, (struct doorbell_page *)mapped))
        kernel(SYS_munmap, mapped, sizeof(struct doorbell_page));
}

static int (*_Atomic poll_cq)(struct ibv_cq *, int, struct ibv_wc *);

static long nanoseconds(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

// supervisor_is_busy reports whether it has had work in the last millisecond or so. The page is read only when that
// time is up, which leaves its cache line to the supervisor.
static bool supervisor_is_busy(struct doorbell_page *page) {
    static atomic_long busy_until;
    static atomic_uint work_seen;
    long until = busy_until;
    if (until != 0 && nanoseconds() < until)
        return true;
    unsigned work = page->work;
    bool busy = work != work_seen || page->rung;
    if (busy || until != 0) {
        work_seen = work;
        busy_until = busy ? nanoseconds() + 1000000 : 0;
    }
    return busy;
}

// A program that spins on an empty CQ may be keeping the supervisor from the processor that it needs to fill it. But
// a yield can cost a whole time slice, so it does not yield while the supervisor is idle.
static int poll_cq_and_yield(struct ibv_cq *cq, int entries, struct ibv_wc *completions) {
    int polled = poll_cq(cq, entries, completions);
    struct doorbell_page *page = doorbell_page;
    if (polled == 0 && page != NULL && supervisor_is_busy(page)) {
        atomic_fetch_add_explicit(&page->yields, 1, memory_order_relaxed);
        kernel(SYS_sched_yield, 0);
        // By now "empty" may be far older than on a NIC. A caller that looks at its CM channel next would then see
        // a disconnect before the last message, which crashes libfabric's RxM.
        polled = poll_cq(cq, entries, completions);
    }
    return polled;
}

static void adopt_context(struct ibv_context *context) {
    struct ibv_context_ops *ops = &context->ops;
    map_doorbell_page();
    if (poll_cq == NULL)
        poll_cq = ops->poll_cq;
    if (ops->poll_cq == poll_cq) // and not that of a second copy of libibverbs
        ops->poll_cq = poll_cq_and_yield;
    if (settings.watching && ops->poll_cq == poll_cq_and_yield)
        watch_context(context);
}

// forward_command also acts on what the supervisor has learnt from it.
static bool forward_command(long *result, long number, const long args[6]) {
    struct news news = {0};
    bool ours = forward_for_news(result, number, args, &news);
    if (news.context != NULL)
        adopt_context(news.context);
    if (news.region != 0)
        note_region(news.region);
    if (settings.watching)
        note_destroyed(news.destroyed);
    return ours;
}

// A channel's pipe has a byte for each event. Reading it waits just as the kernel would: with O_NONBLOCK, SA_RESTART,
// job control and cancellation.
static ssize_t get_cm_event(int fd, ino_t channel, const void *command, size_t size) {
    for (int errno_before = errno;; errno = errno_before) {
        char token;
        long result;
        ssize_t got = read(fd, &token, 1);
        if (got < 0 && errno != EBADF)
            return -1;
        if (got == 0) { // the supervisor has gone
            errno = EIO;
            return -1;
        }
        if (got > 0 && forward(&result, SYS_write, ARGS(fd, (long)command, (long)size))) {
            if (result >= 0 || errno != EAGAIN)
                return result;
        } else if (device_inode(fd) == channel) {
            errno = EIO;
            return -1;
        }
        // A thread that is in the kernel does not notice that another has closed the channel; rping ends that way.
        while (device_inode(fd) != channel)
            pause();
    }
}

static uint32_t command_of(const void *bytes, size_t size) {
    uint32_t command = UINT32_MAX;
    if (size >= sizeof(struct rdma_ucm_cmd_hdr) && bytes != NULL)
        memcpy(&command, bytes, sizeof command);
    return command;
}

// write_refused follows a write that failed with EBADF, as on a CM channel, or with EINVAL, as on the verbs device.
static ssize_t write_refused(int fd, const void *bytes, size_t size, int errno_before) {
    int refusal = errno;
    ino_t device = device_inode(fd);
    long result;
    if (device == 0) {
        if (settings.watching && refusal == EBADF) // it may be a command for a device that has been closed
            forward(&result, SYS_write, ARGS(fd, (long)bytes, (long)size));
        errno = refusal;
        return -1;
    }
    errno = errno_before;
    if (refusal == EBADF && command_of(bytes, size) == RDMA_USER_CM_CMD_GET_EVENT)
        return get_cm_event(fd, device, bytes, size);
    if (!forward_command(&result, SYS_write, ARGS(fd, (long)bytes, (long)size))) {
        errno = refusal;
        return -1;
    }
    if (refusal == EINVAL && result > 0 && command_of(bytes, size) == IB_USER_VERBS_CMD_POST_SEND) {
        *doorbell_fd(fd) = fd + 1;
        map_doorbell_page();
    }
    return result;
}

EXPORT ssize_t write(int fd, const void *bytes, size_t size) {
    if (size == sizeof(struct doorbell) && bytes != NULL && ring_on_page(fd, bytes))
        return (ssize_t)size;
    int before = errno;
    __auto_type next_write = NEXT(write);
    if (strict_mode && !has_connection())
        return next_write(fd, bytes, size);
    ssize_t written = UNINTERRUPTED(next_write(fd, bytes, size), result < 0 && errno == EINTR && !would_wait(fd));
    if (written < 0 && (errno == EBADF || errno == EINVAL))
        return write_refused(fd, bytes, size, before);
    return written;
}

EXPORT int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    long result;
    if ((uint32_t)request == RDMA_VERBS_IOCTL &&
        forward_command(&result, SYS_ioctl, ARGS(fd, (long)request, (long)argument)))
        return (int)result;
    return NEXT(ioctl)(fd, request, argument);
}

EXPORT int close(int fd) {
    if (has_connection() && is_device(fd))
        note_device_closed();
    return NEXT(close)(fd);
}

EXPORT int socket(int domain, int type, int protocol) {
    long result;
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA && forward(&result, SYS_socket, ARGS(domain, type, protocol)))
        return (int)result;
    return NEXT(socket)(domain, type, protocol);
}
