// Says whether it sees the device, and whether it is under a seccomp filter of gorxe's. It needs only the C library.
#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    struct stat file;
    int fd = open("/dev/infiniband/uverbs0", O_RDWR);
    int sees = fd >= 0 && fstat(fd, &file) == 0 && S_ISCHR(file.st_mode);
    int filtered = syscall(SYS_faccessat, AT_FDCWD, "/sys/class/misc/rdma_cm/gorxe", F_OK) == 0;
    printf("%s, %s\n", sees ? "device" : "no device", filtered ? "filter" : "no filter");
}
