// Calls that take memory away. A NIC pins a region's pages, but the supervisor follows its addresses, and must hear
// when other memory can take their place. In a process with no region, each wrapper only passes the call on.
#include <malloc.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "preload.h"

// The supervisor's number for the latest region of this process, or 0 if it has none. Each wrapper reads it before the
// memory goes, since another thread may map and register the same addresses straight afterwards.
static atomic_long newest_region;

static atomic_bool glibc_allocates;

void note_region(long number) {
    glibc_allocates = next_with("free") == next_with("gnu_get_libc_version");
    for (long newest = newest_region; newest < number;)
        atomic_compare_exchange_weak(&newest_region, &newest, number);
}

static void tell(long newest, const void *start, size_t length, enum unmapping when) {
    if (newest == 0 || length == 0)
        return;
    int before = errno;
    long regions;
    if (forward(&regions, CALL_UNMAPPING, ARGS((long)start, (long)length, newest, when)) && regions == 0)
        atomic_compare_exchange_strong(&newest_region, &newest, 0);
    errno = before;
}

static size_t whole_pages(size_t length) {
    size_t mask = (size_t)getpagesize() - 1;
    return (length + mask) & ~mask;
}

static bool starts_page(const void *address) { return whole_pages((size_t)address) == (size_t)address; }

static void about_to_unmap(const void *start, size_t length) {
    long newest = newest_region;
    if (newest != 0 && starts_page(start)) // or else the call will fail
        tell(newest, start, whole_pages(length), ABOUT_TO_UNMAP);
}

EXPORT int munmap(void *address, size_t length) {
    about_to_unmap(address, length);
    return NEXT(munmap)(address, length);
}

#define MMAP(name)                                                                                                     \
    EXPORT void *name(void *address, size_t length, int protection, int flags, int fd, off_t offset) {                 \
        if ((flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED)                                                  \
            about_to_unmap(address, length);                                                                           \
        return NEXT(name)(address, length, protection, flags, fd, offset);                                             \
    }

MMAP(mmap)
MMAP(mmap64)

EXPORT int shmdt(const void *address) {
    tell(newest_region, address, 1, ABOUT_TO_DETACH);
    return NEXT(shmdt)(address);
}

// The addresses stay, so only the checker needs to know that their pages have gone.
EXPORT int madvise(void *address, size_t length, int advice) {
    if (!settings.watching)
        return NEXT(madvise)(address, length, advice);
    long newest = newest_region;
    int result = NEXT(madvise)(address, length, advice);
    if (result == 0 && (advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED || advice == MADV_REMOVE))
        tell(newest, address, whole_pages(length), advice == MADV_REMOVE ? HAVE_REMOVED : HAVE_DISCARDED);
    return result;
}

// resized follows a call that may have moved or shortened a mapping.
static void resized(long newest, const char *old, size_t old_length, const char *now, size_t length) {
    size_t kept = now != old ? 0 : length < old_length ? length : old_length;
    tell(newest, old + kept, old_length - kept, HAVE_UNMAPPED);
}

EXPORT void *mremap(void *address, size_t old_length, size_t length, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    void *target = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(rest, void *) : NULL;
    va_end(rest);
    long newest = newest_region;
    if (flags & MREMAP_FIXED)
        about_to_unmap(target, length);
    tell(newest, address, whole_pages(old_length), ABOUT_TO_REMAP);
    void *moved = NEXT(mremap)(address, old_length, length, flags, target);
    if (newest != 0 && moved != MAP_FAILED)
        resized(newest, address, whole_pages(old_length), moved, whole_pages(length));
    return moved;
}

// glibc's allocator does not come through the wrappers above. It gives memory back in two ways: it unmaps a block that
// has a mapping to itself, and it lowers the end of the heap.

extern char *__curbrk;

static void heap_was(long newest, const char *old_end) {
    const char *end = (const char *)whole_pages((size_t)__curbrk);
    if (end < old_end)
        tell(newest, end, whole_pages((size_t)(old_end - end)), HAVE_UNMAPPED);
}

// mapped_size returns 0 for a block in a heap. Only one with its own mapping can be used up to the end of a page.
static size_t mapped_size(char *block) {
    size_t size = glibc_allocates && block != NULL ? NEXT(malloc_usable_size)(block) : 0;
    return size > 0 && starts_page(block + size) ? size : 0;
}

EXPORT void free(void *block) {
    if (settings.watching && keep_destroyed(block))
        return;
    long newest = newest_region;
    if (newest == 0)
        return NEXT(free)(block);
    const char *heap_end = __curbrk;
    tell(newest, block, mapped_size(block), ABOUT_TO_UNMAP);
    NEXT(free)(block);
    heap_was(newest, heap_end);
}

EXPORT void *realloc(void *block, size_t size) {
    long newest = newest_region;
    if (newest == 0)
        return NEXT(realloc)(block, size);
    const char *heap_end = __curbrk;
    size_t old_size = mapped_size(block);
    void *moved = NEXT(realloc)(block, size);
    if (old_size > 0 && (moved != NULL || size == 0))
        resized(newest, block, old_size, moved, mapped_size(moved));
    heap_was(newest, heap_end);
    return moved;
}

#define SHRINKS_HEAP(type, name, params, args)                                                                         \
    EXPORT type name params {                                                                                          \
        long newest = newest_region;                                                                                   \
        const char *heap_end = __curbrk;                                                                               \
        type result = NEXT(name) args;                                                                                 \
        heap_was(newest, heap_end);                                                                                    \
        return result;                                                                                                 \
    }

SHRINKS_HEAP(int, malloc_trim, (size_t pad), (pad))
SHRINKS_HEAP(int, brk, (void *end), (end))
SHRINKS_HEAP(void *, sbrk, (intptr_t change), (change))
