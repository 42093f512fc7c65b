// fuse DIR mounts a file system whose server makes calls of its own for each request, and then uses it.
#define FUSE_USE_VERSION 31
#include <fcntl.h>
#include <fuse3/fuse.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static const char content[] = "/etc/passwd";

static int get_attributes(const char *path, struct stat *out, struct fuse_file_info *file) {
    (void)file;
    CHECK(stat("/etc/passwd", out) == 0);
    out->st_mode = strcmp(path, "/") == 0 ? S_IFDIR | 0755 : S_IFREG | 0444;
    out->st_size = sizeof content;
    return 0;
}

static int read_file(const char *path, char *out, size_t size, off_t offset, struct fuse_file_info *file) {
    (void)path, (void)size, (void)offset, (void)file;
    CHECK(access("/etc/passwd", R_OK) == 0);
    memcpy(out, content, sizeof content);
    return sizeof content;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    pid_t server = fork();
    if (server == 0) {
        char *arguments[] = {"fuse", "-f", "-s", "-o", "attr_timeout=0,entry_timeout=0", argv[1], NULL};
        const struct fuse_operations operations = {.getattr = get_attributes, .read = read_file};
        return fuse_main(6, arguments, &operations, NULL);
    }
    char path[4096];
    snprintf(path, sizeof path, "%s/file", argv[1]);
    int fd;
    while ((fd = open(path, O_RDONLY)) < 0) {
        CHECK(waitpid(server, NULL, WNOHANG) == 0);
        usleep(10000);
    }
    struct stat file;
    CHECK(fstat(fd, &file) == 0 && file.st_size == sizeof content);
    // To read this path, the supervisor itself needs the server.
    const char *mapped = mmap(NULL, sizeof content, PROT_READ, MAP_PRIVATE, fd, 0);
    CHECK(mapped != MAP_FAILED && access(mapped, R_OK) == 0);
    CHECK(munmap((void *)mapped, sizeof content) == 0 && close(fd) == 0);
    CHECK(kill(server, SIGTERM) == 0 && waitpid(server, NULL, 0) == server);
}
