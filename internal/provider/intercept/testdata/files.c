// Finds the device's files in each of the C library's ways.
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <linux/magic.h>
#include <spawn.h>
#include <sys/inotify.h>
#include <sys/ipc.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <wordexp.h>

#include "check.h"

#define CLASS "/sys/class/infiniband"

static int find_guid(const char *path, const struct stat *file, int kind, struct FTW *place) {
    (void)file, (void)kind;
    return strcmp(path + place->base, "node_guid") == 0;
}

// The filter cannot do these. docs/intercept.md says why.
static void through_the_library(void) {
    char text[PATH_MAX];
    volatile size_t size = sizeof text; // which makes _FORTIFY_SOURCE check it in the C library
    CHECK(chdir(CLASS) == 0 && strcmp(getcwd(text, size), CLASS) == 0 && strcmp(get_current_dir_name(), CLASS) == 0);
    CHECK(inotify_add_watch(inotify_init(), CLASS, IN_DELETE) >= 0);
    posix_spawn_file_actions_t actions;
    pid_t child;
    int status = -1;
    CHECK(posix_spawn_file_actions_init(&actions) == 0);
    CHECK(posix_spawn_file_actions_addopen(&actions, 0, CLASS "/rxe0/node_type", O_RDONLY, 0) == 0);
    CHECK(posix_spawnp(&child, "grep", &actions, NULL, (char *[]){"grep", "-q", "CA", NULL}, environ) == 0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void climb(void) {
    char text[PATH_MAX];
    struct stat file;
    CHECK(realpath(CLASS "/rxe0/../..", text) && strcmp(text, "/sys/devices/virtual") == 0);
    CHECK(stat(CLASS "/rxe0/../../net/lo", &file) == 0 && stat("/dev/infiniband/..", &file) == 0);
    CHECK(stat(CLASS "/rxe0/../../infiniband_verbs/uverbs0/ibdev", &file) == 0);
    CHECK(stat(CLASS "/none/..", &file) < 0 && errno == ENOENT);
    CHECK(stat(CLASS "/rxe0/node_type/..", &file) < 0 && errno == ENOTDIR);
    CHECK(open(CLASS "/../../../etc/passwd", O_RDONLY) < 0); // the supervisor must not lend its rights
}

int main(int argc, char **argv) {
    if (argc > 1 && IS("library"))
        through_the_library();
    climb();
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
    volatile size_t size = sizeof text;
    CHECK(readlinkat(AT_FDCWD, CLASS "/rxe0", text, size) > 0);
    CHECK(scandirat(AT_FDCWD, CLASS, &entries, NULL, alphasort) == 3 && listxattr(CLASS, text, size) == 0);
    struct statfs sysfs;
    struct statvfs any;
    CHECK(statfs(CLASS, &sysfs) == 0 && sysfs.f_type == SYSFS_MAGIC && statvfs(CLASS, &any) == 0);
    CHECK(pathconf(CLASS, _PC_NAME_MAX) == 255 && ftok(CLASS, 1) != -1);
    wordexp_t words;
    CHECK(wordexp(CLASS "/r*", &words, 0) == 0 && strcmp(words.we_wordv[0], CLASS "/rxe0") == 0);
    CHECK(nftw(CLASS, find_guid, 8, 0) == 1);
}
