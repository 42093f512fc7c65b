// Preloaded, this is an allocator that makes calls as it starts, as jemalloc does. Before glibc 2.34 dlsym allocates,
// and so would wait for ever.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

void *dlsym(void *handle, const char *name) {
    (void)handle, (void)name;
    abort();
}

__attribute__((constructor)) static void start(void) {
    char text[64];
    void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (readlink("/proc/self/exe", text, sizeof text) < 0 || close(open("/", O_RDONLY)) != 0 || munmap(page, 1) != 0)
        abort();
}
