// Which programs the library can be preloaded into. This runs at every exec, which must not wait for the supervisor,
// so it is decided here. ../executable.go decides for the first program, and a test holds the two together.
#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "preload.h"

#if defined(__x86_64__)
#define MACHINE EM_X86_64
#else
#define MACHINE EM_AARCH64
#endif

static bool read_at(int fd, void *into, size_t size, uint64_t offset) {
    return kernel(SYS_pread64, fd, (long)into, (long)size, (long)offset) == (long)size;
}

// ld.so ignores LD_PRELOAD in a program that gains privileges.
static bool gains_privileges(int fd) {
    struct stat file = {0};
    kernel(SYS_fstat, fd, (long)&file);
    long uid = file.st_mode & S_ISUID ? file.st_uid : kernel(SYS_geteuid, 0);
    long gid = file.st_mode & S_ISGID ? file.st_gid : kernel(SYS_getegid, 0);
    return uid != kernel(SYS_getuid, 0) || gid != kernel(SYS_getgid, 0) ||
           (uid != 0 && kernel(SYS_fgetxattr, fd, (long)"security.capability") > 0);
}

static bool has_go_note(int fd, const Elf64_Phdr *segment) {
    struct {
        Elf64_Nhdr header;
        char name[4];
    } note;
    for (uint64_t at = 0; at + sizeof note <= segment->p_filesz && at < 4096;) {
        if (!read_at(fd, &note, sizeof note, segment->p_offset + at))
            return false;
        if (memcmp(note.name, "Go\0", 4) == 0)
            return true;
        at += sizeof note.header + (note.header.n_namesz + 3ul) / 4 * 4 + (note.header.n_descsz + 3ul) / 4 * 4;
    }
    return false;
}

static enum executable examine_elf(int fd, const Elf64_Ehdr *header) {
    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != MACHINE)
        return FOREIGN;
    bool dynamic = false, go = false;
    Elf64_Phdr segments[32];
    size_t count = header->e_phnum < 32 ? header->e_phnum : 32;
    if (!read_at(fd, segments, count * sizeof segments[0], header->e_phoff))
        return ORDINARY; // exec will fail
    for (const Elf64_Phdr *segment = segments; segment < segments + count; segment++) {
        if (segment->p_type == PT_INTERP) {
            char loader[512] = "";
            read_at(fd, loader, segment->p_filesz < sizeof loader ? segment->p_filesz : sizeof loader - 1,
                    segment->p_offset);
            if (strstr(loader, "/ld-linux") == NULL)
                return FOREIGN;
            dynamic = true;
        }
        go = go || (segment->p_type == PT_NOTE && has_go_note(fd, segment));
    }
    return dynamic && !go && !gains_privileges(fd) ? ORDINARY : OWN_CALLS;
}

bool is_executable(int dir, const char *path) {
    struct stat file = {0};
    return kernel(SYS_newfstatat, dir, (long)path, (long)&file, AT_EMPTY_PATH) == 0 && S_ISREG(file.st_mode) &&
           path != NULL && (path[0] == '\0' || kernel(SYS_faccessat, dir, (long)path, X_OK) == 0);
}

enum executable examine(int dir, const char *path) {
    union {
        Elf64_Ehdr elf;
        char line[257]; // the kernel reads no more of a #! line
    } start;
    for (int scripts = 0; scripts < 5; scripts++) {
        if (!is_executable(dir, path))
            return ORDINARY; // exec will fail
        bool by_descriptor = path[0] == '\0';
        long fd = by_descriptor ? dir : kernel(SYS_openat, dir, (long)path, O_RDONLY | O_CLOEXEC);
        memset(&start, 0, sizeof start);
        long got = fd < 0 ? fd : kernel(SYS_pread64, fd, (long)&start, sizeof start.line - 1, 0);
        enum executable kind = got == -EACCES ? OWN_CALLS : ORDINARY; // the filter serves whatever it may be
        if (memcmp(start.elf.e_ident, ELFMAG, SELFMAG) == 0)
            kind = examine_elf((int)fd, &start.elf);
        if (!by_descriptor && fd >= 0)
            kernel(SYS_close, fd);
        if (strncmp(start.line, "#!", 2) != 0)
            return kind;
        char *interpreter = start.line + 2 + strspn(start.line + 2, " \t");
        interpreter[strcspn(interpreter, " \t\n")] = '\0';
        path = interpreter;
        dir = AT_FDCWD;
    }
    return ORDINARY;
}
