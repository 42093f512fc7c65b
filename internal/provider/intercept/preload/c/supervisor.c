// Requests to the supervisor. Each has a connection to itself while it lasts, so threads need no lock.
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "preload.h"

// The kernel would not interrupt these calls, and a handler that jumped out of one would leave it half done.
unsigned long block_signals(void) {
    unsigned long all = ~0ul, before = 0;
    kernel(SYS_rt_sigprocmask, SIG_SETMASK, (long)&all, (long)&before, sizeof all);
    return before;
}

void restore_signals(unsigned long mask) { kernel(SYS_rt_sigprocmask, SIG_SETMASK, (long)&mask, 0, sizeof mask); }

// An abstract name is there in any chroot or mount namespace. But anyone may take it once the supervisor has gone.
static bool connect_by_name(int fd) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *end = stpcpy(address.sun_path + 1, settings.dir);
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    return kernel(SYS_connect, fd, (long)&address, end - (char *)&address) == 0 &&
           kernel(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERCRED, (long)&peer, (long)&size) == 0 &&
           (peer.uid == settings.uid || peer.uid == kernel(SYS_geteuid, 0));
}

// A path is there in any network namespace.
static bool connect_by_path(int fd) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    stpcpy(stpcpy(address.sun_path, settings.dir), "/socket");
    return kernel(SYS_connect, fd, (long)&address, sizeof address) == 0;
}

// out_of_the_way moves a descriptor up, so that the program's next one has the number that it expects.
static int out_of_the_way(int fd) {
    struct rlimit limit = {0};
    kernel(SYS_prlimit64, 0, RLIMIT_NOFILE, 0, (long)&limit);
    long moved = kernel(SYS_fcntl, fd, F_DUPFD_CLOEXEC, (long)(limit.rlim_cur < 1024 ? limit.rlim_cur : 1024) * 3 / 4);
    if (moved < 0)
        return fd;
    kernel(SYS_close, fd);
    return (int)moved;
}

int connect_supervisor(void) {
    int fd = (int)kernel(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return fd;
    if (connect_by_name(fd) || connect_by_path(fd))
        return out_of_the_way(fd);
    kernel(SYS_close, fd);
    return -ECONNREFUSED;
}

// A message may carry one descriptor.
union attachment {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

static bool send_request(int connection, struct request request, int fd) {
    union attachment attached = {.bytes = {0}};
    struct iovec body = {&request, sizeof request};
    struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1};
    request.thread = (int32_t)kernel(SYS_gettid, 0);
    if (fd >= 0) {
        attached.header.cmsg_len = CMSG_LEN(sizeof fd);
        attached.header.cmsg_level = SOL_SOCKET;
        attached.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&attached.header), &fd, sizeof fd);
        message.msg_control = &attached;
        message.msg_controllen = sizeof attached;
    }
    return kernel(SYS_sendmsg, connection, (long)&message, MSG_NOSIGNAL) == sizeof request;
}

// receive_reply sets fd to the descriptor that came too, or to -EMFILE if there was no room for one.
static bool receive_reply(int connection, struct reply *reply, int *fd) {
    union attachment attached = {.bytes = {0}};
    struct iovec body = {reply, sizeof *reply};
    struct msghdr message = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = &attached, .msg_controllen = sizeof attached};
    if (kernel(SYS_recvmsg, connection, (long)&message, MSG_CMSG_CLOEXEC) != sizeof *reply)
        return false;
    *fd = -EMFILE;
    if (message.msg_controllen > 0 && attached.header.cmsg_type == SCM_RIGHTS)
        memcpy(fd, CMSG_DATA(&attached.header), sizeof *fd);
    return true;
}

// converse sends a request and returns its last reply, whose kind is 0 if the supervisor has gone or refuses us.
static struct reply converse(int connection, struct request request, int fd, struct news *news) {
    struct reply reply = {0};
    bool sent = send_request(connection, request, fd);
    while (sent && receive_reply(connection, &reply, &fd)) {
        if (reply.kind == REPLY_TAKE) {
            if (fd >= 0 && !reply.value)
                kernel(SYS_fcntl, fd, F_SETFD, 0);
            sent = send_request(connection, (struct request){.kind = REQUEST_TOOK, .number = fd}, -1);
        } else if (reply.kind == REPLY_CONTEXT) {
            news->context = (void *)reply.value;
        } else if (reply.kind == REPLY_REGION) {
            news->region = reply.value;
        } else if (reply.kind == REPLY_DESTROYED) {
            news->destroyed.handle = (uint32_t)reply.value;
            news->destroyed.handle_at = (uint32_t)(reply.value >> 32);
        } else if (reply.kind == REPLY_ID_DESTROYED) {
            news->destroyed.id = (void *)reply.value;
        } else {
            return reply;
        }
    }
    return (struct reply){0, -ECONNRESET};
}

long request_with(int connection, struct request request, int fd) {
    return converse(connection, request, fd, NULL).value;
}

// While it has a device open, a process keeps one connection. That saves time, and lets a verb work when no
// descriptor is free. Only the thread that holder names may touch the rest.
static struct {
    atomic_long holder; // 0, or the process that has a thread using the connection
    atomic_long owner;  // the process that made it, or 0 if there is none
    int fd;
    ino_t inode;
    atomic_int devices;
} kept;

static ino_t inode_of(int fd) {
    struct stat file = {0};
    return kernel(SYS_fstat, fd, (long)&file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

// A holder in another process is a thread that fork left behind.
static bool take_kept(long process) { return atomic_exchange(&kept.holder, process) != process; }

static void give_back_kept(void) { atomic_store(&kept.holder, 0); }

// The program may have closed the connection, and used its number again.
static bool kept_is_open(void) { return kept.owner != 0 && inode_of(kept.fd) == kept.inode; }

static void close_kept(void) {
    if (kept_is_open())
        kernel(SYS_close, kept.fd);
    kept.owner = 0;
}

static struct reply converse_on_kept(long process, struct request request, struct news *news) {
    if (kept.owner != process || !kept_is_open()) {
        close_kept();
        kept.fd = connect_supervisor();
        if (kept.fd < 0)
            return (struct reply){0, kept.fd};
        kept.inode = inode_of(kept.fd);
        kept.owner = process;
    }
    struct reply reply = converse(kept.fd, request, -1, news);
    if (reply.kind == REPLY_REFUSED)
        close_kept();
    return reply;
}

static struct reply converse_once(struct request request, struct news *news) {
    int connection = connect_supervisor();
    if (connection < 0)
        return (struct reply){0, connection};
    struct reply reply = converse(connection, request, -1, news);
    kernel(SYS_close, connection);
    return reply;
}

static struct reply ask(struct request request, bool keep, struct news *news) {
    unsigned long mask = block_signals();
    long process = kernel(SYS_getpid, 0);
    struct reply reply;
    for (;; kernel(SYS_sched_yield, 0)) {
        keep = keep || kept.owner == process;
        if (keep && take_kept(process)) {
            reply = converse_on_kept(process, request, news);
            give_back_kept();
            break;
        }
        reply = converse_once(request, news);
        if (!keep || reply.kind == REPLY_RESULT || reply.value != -EMFILE)
            break;
    }
    restore_signals(mask);
    return reply;
}

int request_doorbell_page(void) { return (int)ask((struct request){.kind = REQUEST_DOORBELL_PAGE}, true, NULL).value; }

bool forward_for_news(long *result, long number, const long args[6], struct news *news) {
    struct request request = {.kind = REQUEST_CALL, .number = number};
    memcpy(request.args, args, sizeof request.args);
    request.pc = (uintptr_t)__builtin_return_address(0);
    request.sp = (uintptr_t)__builtin_dwarf_cfa();
    request.fp = *(uintptr_t *)__builtin_frame_address(0);
    bool on_open_device = (number == SYS_ioctl || number == SYS_write) && (kept.owner != 0 || is_device((int)args[0]));
    struct reply reply = ask(request, on_open_device, news);
    if (reply.kind != REPLY_RESULT && reply.kind != REPLY_REFUSED)
        return false;
    *result = reply.value < 0 ? -1 : reply.value;
    if (reply.value < 0)
        errno = (int)-reply.value;
    return true;
}

bool has_connection(void) { return kept.owner != 0; }

void note_device_opened(void) {
    kept.devices++;
    ask((struct request){.kind = REQUEST_HELLO}, true, NULL);
}

// Duplicates upset the count, which only costs a new connection.
void note_device_closed(void) {
    long process = kernel(SYS_getpid, 0);
    if (kept.owner != process || --kept.devices > 0) // after vfork, the count is the parent's
        return;
    kept.devices = 0;
    unsigned long mask = block_signals();
    if (take_kept(process)) {
        close_kept();
        give_back_kept();
    }
    restore_signals(mask);
}
