// Preloaded, this answers RTLD_NEXT as glibc 2.28 does: with a function's oldest version, and with no fstatat64.
#include <dlfcn.h>
#include <string.h>

void *dlsym(void *handle, const char *name) {
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    void *(*load)(const char *, int) = dlvsym(RTLD_NEXT, "dlopen", "GLIBC_2.2.5");
    if (handle != RTLD_NEXT)
        return real(handle, name);
    if (strcmp(name, "fstatat64") == 0)
        return NULL;
    void *libc = load("libc.so.6", RTLD_NOW), *oldest = dlvsym(libc, name, "GLIBC_2.2.5");
    return oldest != NULL ? oldest : real(libc, name);
}
