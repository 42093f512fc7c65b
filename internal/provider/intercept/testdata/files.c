// Finds the device's files in each of the C library's ways.
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

#define CLASS "/sys/class/infiniband"

static int find_guid(const char *path, const struct stat *file, int kind, struct FTW *place) {
    (void)file, (void)kind;
    return strcmp(path + place->base, "node_guid") == 0;
}

int main(void) {
    int lowest = dup(0);
    close(lowest);
    errno = EDOM;
    int fd = open(CLASS "/rxe0/node_type", O_RDONLY);
    CHECK(fd == lowest && fcntl(fd, F_GETFD) == 0 && errno == EDOM);
    CHECK(fcntl(open(CLASS, O_RDONLY | O_CLOEXEC), F_GETFD) == FD_CLOEXEC);
    CHECK(open(CLASS "/none", O_RDONLY) < 0 && errno == ENOENT);

    char text[PATH_MAX];
    FILE *stream = fopen(CLASS "/rxe0/node_type", "re");
    CHECK(stream != NULL && fgets(text, sizeof text, stream) && strcmp(text, "1: CA\n") == 0 && fclose(stream) == 0);
    struct dirent **entries;
    CHECK(scandir(CLASS, &entries, NULL, alphasort) == 3 && strcmp(entries[2]->d_name, "rxe0") == 0);
    glob_t found;
    CHECK(glob(CLASS "/*/ports/*/state", 0, NULL, &found) == 0 && found.gl_pathc == 1);
    CHECK(realpath(CLASS "/rxe0/ports/../node_type", text) && strstr(text, "/infiniband/rxe0/node_type"));
    CHECK(strncmp(text, "/sys/", 5) == 0);
    struct statx node;
    CHECK(statx(AT_FDCWD, "/dev/infiniband/rdma_cm", 0, STATX_TYPE, &node) == 0 && S_ISCHR(node.stx_mode));
    CHECK(nftw(CLASS, find_guid, 8, 0) == 1);
}
