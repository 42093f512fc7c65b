// Preloaded, this makes libibverbs send every command by write, as it did before version 22.
#include <errno.h>

int ioctl(void) {
    errno = ENOTTY;
    return -1;
}
