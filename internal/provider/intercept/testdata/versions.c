// Where glibc has two versions of a function, a program must get the one that it was built for. Run it in an empty
// folder.
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <spawn.h>
#include <unistd.h>

#include "check.h"

int old_glob(const char *, int, int (*)(const char *, int), glob_t *);
__asm__(".symver old_glob, glob@GLIBC_2.2.5");

static int skip(const char *path, const struct stat *file, int kind, struct FTW *place) {
    (void)path, (void)file, (void)kind, (void)place;
    return FTW_SKIP_SUBTREE;
}

int main(void) {
    CHECK(realpath(".", NULL) != NULL);
    CHECK(nftw(".", skip, 4, FTW_ACTIONRETVAL) == 0);

    pid_t child;
    char *argv[] = {"./empty", NULL};
    CHECK(close(creat(argv[0], 0755)) == 0);
    CHECK(posix_spawn(&child, argv[0], NULL, NULL, argv, environ) == ENOEXEC);
    CHECK(posix_spawnp(&child, argv[0], NULL, NULL, argv, environ) == ENOEXEC);

    glob_t found = {.gl_stat = stat};
    CHECK(old_glob("empty", GLOB_ALTDIRFUNC, NULL, &found) == 0);
    CHECK(symlink("nowhere", "dangling") == 0 && glob("dangling", 0, NULL, &found) == 0);

    struct stat64 file;
    CHECK(fstatat64(AT_FDCWD, ".", &file, 0) == 0 && S_ISDIR(file.st_mode));
    CHECK(fstatat64(AT_FDCWD, "dangling", &file, 0) < 0 && errno == ENOENT);
}
