// The ways past this library: to the next one, and straight to the kernel.
#include <link.h>

#include "preload.h"

struct settings settings = {.mark = "gorxe settings"};

// The library looks functions up for itself. dlsym may allocate, and an allocator that is starting calls our wrappers.

static const void *table_of(const struct link_map *object, Elf64_Sxword tag) {
    for (const Elf64_Dyn *entry = object->l_ld; entry != NULL && entry->d_tag != DT_NULL; entry++) {
        Elf64_Addr address = entry->d_un.d_ptr;
        if (entry->d_tag == tag) // ld.so has relocated some of them
            return (const void *)(address < object->l_addr ? object->l_addr + address : address);
    }
    return NULL;
}

// candidates gives the range of an object's symbols in which a name can be.
static void candidates(const struct link_map *object, const char *name, uint32_t *first, uint32_t *end) {
    const uint32_t *gnu = table_of(object, DT_GNU_HASH), *classic = table_of(object, DT_HASH);
    *first = 0;
    *end = gnu == NULL && classic != NULL ? classic[1] : 0;
    if (gnu == NULL || gnu[0] == 0)
        return;
    uint32_t hash = 5381;
    for (; *name != '\0'; name++)
        hash = hash * 33 + (uint8_t)*name;
    const uint32_t bucket_count = gnu[0], first_hashed = gnu[1], bloom_words = gnu[2];
    const uint32_t *buckets = gnu + 4 + 2 * bloom_words, *chains = buckets + bucket_count;
    *first = *end = buckets[hash % bucket_count];
    for (bool last = *first == 0; !last; ++*end)
        last = chains[*end - first_hashed] & 1;
}

// A sanitizer intercepts strcmp, and may not be ready.
static bool same_name(const char *a, const char *b) {
    for (; *a == *b && *a != '\0'; a++)
        b++;
    return *a == *b;
}

// find_in prefers the version that a program built today would get, or with old, the one that it would not.
static void *find_in(const struct link_map *object, const char *name, bool old) {
    const Elf64_Sym *symbols = table_of(object, DT_SYMTAB), *best = NULL;
    const Elf64_Versym *versions = table_of(object, DT_VERSYM), superseded = 0x8000;
    const char *names = table_of(object, DT_STRTAB);
    uint32_t i, end;
    for (candidates(object, name, &i, &end); i < end; i++) {
        bool is_old = versions != NULL && versions[i] & superseded;
        if (symbols[i].st_shndx != SHN_UNDEF && same_name(names + symbols[i].st_name, name) &&
            (best == NULL || is_old == old))
            best = &symbols[i];
    }
    if (best == NULL)
        return NULL;
    void *address = (void *)(object->l_addr + best->st_value);
    return ELF64_ST_TYPE(best->st_info) == STT_GNU_IFUNC ? ((void *(*)(void))address)() : address;
}

extern Elf64_Dyn _DYNAMIC[] __attribute__((visibility("hidden")));

const struct link_map *next_with(const char *name) {
    const struct link_map *object = _r_debug.r_map;
    while (object != NULL && object->l_ld != _DYNAMIC)
        object = object->l_next;
    do
        object = object == NULL ? NULL : object->l_next;
    while (object != NULL && find_in(object, name, false) == NULL);
    return object;
}

void *find_next(struct next *next) {
    const struct link_map *object = next->missing ? NULL : next_with(next->name);
    next->missing = object == NULL;
    next->function = object == NULL ? NULL : find_in(object, next->name, next->old);
    return next->function;
}

// The linker marks the ends of the section.
extern struct next __start_next_functions[] __attribute__((visibility("hidden")));
extern struct next __stop_next_functions[] __attribute__((visibility("hidden")));

// Later, another thread may be changing the list of objects, so every function is found at the start.
__attribute__((constructor)) static void find_next_functions(void) {
    // cppcheck-suppress comparePointers
    for (struct next *next = __start_next_functions; next < __stop_next_functions; next++)
        find_next(next);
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
