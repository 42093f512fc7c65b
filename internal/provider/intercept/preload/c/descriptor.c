// What a descriptor is, asked of the kernel alone.
#include <fcntl.h>
#include <poll.h>

#include "preload.h"

bool is_device_mode(mode_t mode) { return (mode & ~(mode_t)S_IFMT) == DEVICE_PERMISSIONS; }

// device_inode returns 0 for any other file. Under the filter, fstat already shows a character device.
ino_t device_inode(int fd) {
    const unsigned verbs_major = 231;
    struct stat file = {0};
    if (kernel(SYS_fstat, fd, (long)&file) != 0)
        return 0;
    dev_t number = file.st_rdev;
    bool disguised = S_ISCHR(file.st_mode) && (number >> 8 == verbs_major || number == (10 << 8 | 121));
    return disguised || is_device_mode(file.st_mode) ? file.st_ino : 0;
}

bool is_device(int fd) { return device_inode(fd) != 0; }

// A write that need not wait cannot be interrupted.
bool would_wait(int fd) {
    struct pollfd state = {.fd = fd, .events = POLLOUT};
    struct timespec none = {0};
    return kernel(SYS_ppoll, (long)&state, 1, (long)&none) == 0 && !(kernel(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK);
}
