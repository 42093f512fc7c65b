// For `gorxe run --check`: keeps the memory of a destroyed object for a while. A later use of it then reaches the
// supervisor, which says where it was destroyed, and does not crash on what the allocator has put there.
#include <stdlib.h>

#include "preload.h"

// What the thread is about to free, as the supervisor has told it.
static __thread __attribute__((tls_model("initial-exec"))) struct destroyed doomed;

#define KEPT 1024
static void *_Atomic kept[KEPT];
static atomic_uint kept_count;

void note_destroyed(struct destroyed object) {
    if (object.id != NULL)
        doomed.id = object.id;
    if (object.handle != 0) {
        doomed.handle = object.handle;
        doomed.handle_at = object.handle_at;
    }
}

// An object of libibverbs is the first thing that the thread frees after its verb.
static bool claim(void *block) {
    if (block == doomed.id) {
        doomed.id = NULL;
        return true;
    }
    uint32_t expected = doomed.handle, *handle = (void *)((char *)block + doomed.handle_at);
    doomed.handle = 0;
    if (expected == 0 || *handle != expected)
        return false;
    *handle |= DESTROYED_BIT;
    watch_destroyed(block, doomed.handle_at);
    return true;
}

bool keep_destroyed(void *block) {
    if (block == NULL || !claim(block))
        return false;
    NEXT(free)(atomic_exchange(&kept[kept_count++ % KEPT], block));
    return true;
}
