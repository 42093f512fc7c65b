// Prints which memory can be registered, with on-demand paging and without, and what advice about it gives.
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, LENGTH = 2 * PAGE, WRITE = IBV_ACCESS_LOCAL_WRITE, ON_DEMAND = IBV_ACCESS_ON_DEMAND };

static struct ibv_pd *pd;

static void advise(const char *label, enum ibv_advise_mr_advice advice, uint32_t flags, struct ibv_sge range) {
    int error = ibv_advise_mr(pd, advice, flags, &range, 1);
    printf(", %s %s", label, error == 0 ? "ok" : strerrorname_np(error));
}

static void try_memory(const char *name, void *start, size_t length) {
    const unsigned accesses[] = {0, WRITE, ON_DEMAND, ON_DEMAND | WRITE}, wait = IBV_ADVISE_MR_FLAG_FLUSH;
    for (int i = 0; i < 4; i++) {
        struct ibv_mr *mr = ibv_reg_mr(pd, start, length, accesses[i]);
        printf("%s, access %#x: %s", name, accesses[i], mr ? "ok" : strerrorname_np(errno));
        if (mr != NULL && accesses[i] & ON_DEMAND) {
            struct ibv_sge all = {(uintptr_t)start, LENGTH, mr->lkey}, beyond = all, unknown = all;
            beyond.addr += LENGTH;
            unknown.lkey ^= 0x10000;
            advise("read", IBV_ADVISE_MR_ADVICE_PREFETCH, wait, all);
            advise("write", IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, wait, all);
            advise("no fault", IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, wait, all);
            advise("later", IBV_ADVISE_MR_ADVICE_PREFETCH, 0, all);
            advise("beyond", IBV_ADVISE_MR_ADVICE_PREFETCH, wait, beyond);
            advise("bad key", IBV_ADVISE_MR_ADVICE_PREFETCH, wait, unknown);
            advise("bad key later", IBV_ADVISE_MR_ADVICE_PREFETCH, 0, unknown);
            advise("bad advice", 9, wait, all);
            advise("bad flag", IBV_ADVISE_MR_ADVICE_PREFETCH, 8, all);
        }
        printf("\n");
        if (mr != NULL)
            ibv_dereg_mr(mr);
    }
}

int main(void) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
    struct ibv_device_attr_ex attr;
    int file = memfd_create("short", 0);
    if (context == NULL || ibv_query_device_ex(context, NULL, &attr) != 0 || ftruncate(file, PAGE) != 0)
        return 2;
    pd = ibv_alloc_pd(context);
    printf("paging %#lx, RC %#x, UC %#x, UD %#x\n", attr.odp_caps.general_caps,
           attr.odp_caps.per_transport_caps.rc_odp_caps, attr.odp_caps.per_transport_caps.uc_odp_caps,
           attr.odp_caps.per_transport_caps.ud_odp_caps);
    printf("extensions %d, upper flags %#lx\n", !!(attr.device_cap_flags_ex & IBV_DEVICE_MEM_MGT_EXTENSIONS),
           attr.device_cap_flags_ex >> 32);
    printf("fork needs no care: %d\n", ibv_is_fork_initialized() == IBV_FORK_UNNEEDED);

    const int both = PROT_READ | PROT_WRITE, anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    try_memory("plain", mmap(NULL, LENGTH, both, anonymous, -1, 0), LENGTH);
    try_memory("read-only", mmap(NULL, LENGTH, PROT_READ, anonymous, -1, 0), LENGTH);
    try_memory("inaccessible", mmap(NULL, LENGTH, PROT_NONE, anonymous, -1, 0), LENGTH);
    try_memory("past the file's end", mmap(NULL, LENGTH, both, MAP_SHARED, file, 0), LENGTH);
    try_memory("unmapped", (void *)0x100000000000, LENGTH);
    return 0;
}
