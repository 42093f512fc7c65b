// The variables that preload the library into the next program, whatever environment that is given.
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "preload.h"

// AddressSanitizer refuses to start behind a preloaded library without this.
#define ASAN_OPTION "verify_asan_link_order=0"

// It also reads this, which helps when a static parent has replaced ASAN_OPTIONS.
EXPORT const char *__asan_default_options(void);
EXPORT const char *__asan_default_options(void) { return ASAN_OPTION; }

#define LIBRARY_PATH_MAX (sizeof settings.dir + 32)

static char *library_path(char path[LIBRARY_PATH_MAX], const char *platform) {
    stpcpy(stpcpy(stpcpy(stpcpy(path, settings.dir), "/"), platform), "/libgorxe.so");
    return path;
}

// A chroot, a mount or a change of user may have hidden the file. Under the filter, the supervisor supplies it.
bool library_can_load(void) {
    char path[LIBRARY_PATH_MAX];
    library_path(path, PLATFORM);
    if (kernel(SYS_faccessat, AT_FDCWD, (long)path, R_OK) != 0) // without the capabilities that exec will drop
        return under_filter();
    long fd = kernel(SYS_openat, AT_FDCWD, (long)path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fd == -EMFILE;
    long mapped = kernel(SYS_mmap, 0, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0); // fails on a noexec mount
    if (mapped > 0)
        kernel(SYS_munmap, mapped, 1);
    kernel(SYS_close, fd);
    return mapped > 0;
}

// The functions below take a variable's name with its "=".

const char *find_variable(char *const *environment, const char *name) {
    for (; environment != NULL && *environment != NULL; environment++) {
        if (strncmp(*environment, name, strlen(name)) == 0)
            return *environment + strlen(name);
    }
    return NULL;
}

static size_t length_of(const char *text) { return text == NULL ? 0 : strlen(text); }

static bool has_item(char *const *environment, const char *name, const char *item) {
    const char *list = find_variable(environment, name);
    return list != NULL && strstr(list, item) != NULL;
}

static bool is_right(char *const *environment, bool preload) {
    char path[LIBRARY_PATH_MAX];
    return has_item(environment, "LD_PRELOAD=", library_path(path, "$PLATFORM")) == preload &&
           (!preload || has_item(environment, "ASAN_OPTIONS=", ASAN_OPTION));
}

size_t environment_room(char *const *environment, bool preload) {
    if (is_right(environment, preload))
        return 1;
    size_t entries = 3;
    for (char *const *entry = environment; entry != NULL && *entry != NULL; entry++)
        entries++;
    size_t text = length_of(find_variable(environment, "LD_PRELOAD=")) +
                  length_of(find_variable(environment, "ASAN_OPTIONS=")) + LIBRARY_PATH_MAX + 64;
    return entries + text / sizeof(char *) + 1;
}

// set_item makes a list have an item, at its end, or not have it. It writes any new entry at text, and returns the end.
static char *set_item(char **environment, const char *name, const char *item, bool wanted, char *text) {
    const char *list = find_variable(environment, name);
    const char *found = list == NULL ? NULL : strstr(list, item);
    if (wanted == (found != NULL))
        return text;
    char **entry = environment;
    while (*entry != NULL && *entry + strlen(name) != list)
        entry++;
    if (*entry == NULL)
        entry[1] = NULL;
    *entry = text;
    text = stpcpy(text, name);
    if (wanted)
        return stpcpy(length_of(list) > 0 ? stpcpy(stpcpy(text, list), ":") : text, item) + 1;
    return stpcpy(mempcpy(text, list, (size_t)(found - list)), found + strlen(item)) + 1;
}

char *const *edit_environment(char **edited, char *const *environment, bool preload) {
    if (is_right(environment, preload))
        return environment;
    size_t count = 0;
    for (; environment != NULL && environment[count] != NULL; count++)
        edited[count] = environment[count];
    edited[count] = NULL;
    char path[LIBRARY_PATH_MAX], *text = (char *)(edited + count + 3);
    // Ours comes last, so that another library's calls pass through it. With $PLATFORM, a 32-bit ld.so finds an
    // empty library of its own kind, and musl's finds nothing and keeps quiet.
    char *end = set_item(edited, "LD_PRELOAD=", library_path(path, "$PLATFORM"), preload, text);
    if (preload)
        set_item(edited, "ASAN_OPTIONS=", ASAN_OPTION, true, end);
    return edited;
}
