// Sends on an RDMA netlink socket. Its stand-in has no kernel to send to, so they are refused, and only then do we look
// at what the descriptor is.
#include <sys/socket.h>

#include "preload.h"

static ssize_t send_refused(int errno_before, long number, const long args[6]) {
    struct stat file = {0};
    long result;
    if (kernel(SYS_fstat, args[0], (long)&file) != 0 || file.st_mode != (S_IFSOCK | NETLINK_PERMISSIONS))
        return -1;
    errno = errno_before;
    if (forward(&result, number, args))
        return result;
    errno = ECONNREFUSED;
    return -1;
}

#define SEND(name, params, args, number, ...)                                                                          \
    EXPORT ssize_t name params {                                                                                       \
        int before = errno;                                                                                            \
        __auto_type next = NEXT(name);                                                                                 \
        ssize_t sent =                                                                                                 \
            UNINTERRUPTED(next args, result < 0 && errno == EINTR && (flags & MSG_DONTWAIT || !would_wait(fd)));       \
        return sent < 0 && errno == ECONNREFUSED ? send_refused(before, number, ARGS(fd, __VA_ARGS__)) : sent;         \
    }

// clang-format off
SEND(send, (int fd, const void *bytes, size_t size, int flags), (fd, bytes, size, flags),
     SYS_sendto, (long)bytes, (long)size)
SEND(sendto, (int fd, const void *bytes, size_t size, int flags, __CONST_SOCKADDR_ARG to, socklen_t to_size),
     (fd, bytes, size, flags, to, to_size), SYS_sendto, (long)bytes, (long)size)
SEND(sendmsg, (int fd, const struct msghdr *message, int flags), (fd, message, flags), SYS_sendmsg, (long)message)
// clang-format on
