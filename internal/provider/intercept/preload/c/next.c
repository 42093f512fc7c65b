// The ways past this library: to the next one, and straight to the kernel.
#include <dlfcn.h>
#include <string.h>

#include "preload.h"

struct settings settings = {.mark = "gorxe settings"};

// The functions that glibc has changed since its oldest version, and when.
static const struct {
    char name[16], version[16];
} revisions[] = {
    {"realpath", "GLIBC_2.3"},      {"nftw", "GLIBC_2.3.3"}, {"nftw64", "GLIBC_2.3.3"}, {"posix_spawn", "GLIBC_2.15"},
    {"posix_spawnp", "GLIBC_2.15"}, {"glob", "GLIBC_2.27"},  {"glob64", "GLIBC_2.27"},
};

// find_newest makes up for the dlsym of older glibcs, which gives a function's oldest version for RTLD_NEXT.
static void *find_newest(const char *name) {
    void *found = dlsym(RTLD_NEXT, name);
    for (size_t i = 0; i < sizeof revisions / sizeof revisions[0]; i++) {
        if (strcmp(name, revisions[i].name) != 0)
            continue;
        // Unless it is the oldest, it may be another library's, such as a sanitizer's.
        void *newest =
            found == dlvsym(RTLD_NEXT, name, OLDEST_VERSION) ? dlvsym(RTLD_NEXT, name, revisions[i].version) : NULL;
        if (newest != NULL)
            return newest;
        dlerror();
    }
    return found;
}

void *next_function(struct next *next) {
    void *function = atomic_load_explicit(&next->function, memory_order_relaxed);
    if (function == NULL) { // another library's constructor may run before ours
        int errno_before = errno;
        function = next->version ? dlvsym(RTLD_NEXT, next->name, next->version) : find_newest(next->name);
        atomic_store_explicit(&next->function, function, memory_order_relaxed);
        errno = errno_before;
    }
    return function;
}

// The linker marks the ends of the section.
extern struct next __start_next_functions[] __attribute__((visibility("hidden")));
extern struct next __stop_next_functions[] __attribute__((visibility("hidden")));

// dlsym is not safe in a signal handler, so every function is found at the start.
__attribute__((constructor)) static void find_next_functions(void) {
    // cppcheck-suppress comparePointers
    for (struct next *next = __start_next_functions; next < __stop_next_functions; next++) {
        if (next_function(next) == NULL)
            dlerror(); // an older C library lacks it, and the program must not hear of that
    }
}

static long call_once(long number, const long args[6]) {
#if defined(__x86_64__)
    register long r10 __asm__("r10") = args[3];
    register long r8 __asm__("r8") = args[4];
    register long r9 __asm__("r9") = args[5];
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(args[0]), "S"(args[1]), "d"(args[2]), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#else
    register long x0 __asm__("x0") = args[0];
    register long x1 __asm__("x1") = args[1];
    register long x2 __asm__("x2") = args[2];
    register long x3 __asm__("x3") = args[3];
    register long x4 __asm__("x4") = args[4];
    register long x5 __asm__("x5") = args[5];
    register long x8 __asm__("x8") = number;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8) : "memory");
    return x0;
#endif
}

long kernel_call(long number, const long args[6]) {
    long result;
    do
        result = call_once(number, args);
    while (result == -EINTR && number != SYS_close); // the filter lets a signal interrupt any call that it traps
    return result;
}
