// A key must not reach the memory that takes its region's place.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "loopback.h"

enum { SIZE = 1 << 20 };

static struct loopback l;

static char *map_at(void *address, int flags, int fd) {
    char *mapped =
        mmap(address, SIZE, PROT_READ | PROT_WRITE, fd < 0 ? flags | MAP_PRIVATE | MAP_ANONYMOUS : flags, fd, 0);
    CHECK(mapped != MAP_FAILED);
    return mapped;
}

static struct ibv_mr *registered(void *start, int more) {
    struct ibv_mr *mr = ibv_reg_mr(l.pd, start, SIZE, ACCESS | more);
    CHECK(mr != NULL);
    return mr;
}

// reaches reports whether a WRITE to a byte of the region succeeds. One that fails must leave the byte alone.
static int reaches(const struct ibv_mr *mr, size_t offset) {
    static char source = 'W';
    char *target = (char *)mr->addr + offset;
    *target = 'S';
    struct ibv_mr *local = ibv_reg_mr(l.pd, &source, 1, 0);
    struct ibv_send_wr *bad, wr = {.sg_list = &(struct ibv_sge){(uintptr_t)&source, 1, local->lkey},
                                   .num_sge = 1,
                                   .opcode = IBV_WR_RDMA_WRITE,
                                   .send_flags = IBV_SEND_SIGNALED,
                                   .wr.rdma = {(uintptr_t)target, mr->rkey}};
    CHECK(ibv_post_send(l.qp, &wr, &bad) == 0);
    int succeeded = await_status(&l) == IBV_WC_SUCCESS;
    CHECK(*target == (succeeded ? 'W' : 'S') && ibv_dereg_mr(local) == 0);
    if (!succeeded)
        connect_to_itself(&l);
    return succeeded;
}

// refill maps the page at an offset, if nothing has taken its place yet.
static const struct ibv_mr *refill(const struct ibv_mr *mr, size_t offset) {
    mmap((void *)(((uintptr_t)mr->addr + offset) & -4096), 4096, PROT_READ | PROT_WRITE,
         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    return mr;
}

static void system_calls(void) {
    for (int more = 0; more <= IBV_ACCESS_MW_BIND; more += IBV_ACCESS_MW_BIND) {
        struct ibv_mr *mr = registered(map_at(NULL, 0, -1), more);
        CHECK(munmap(mr->addr + 1, 4096) != 0 && munmap(mr->addr + 8192, 1) == 0);
        CHECK(!reaches(refill(mr, 8192), 12287) && reaches(mr, 8191) && reaches(mr, 12288) && reaches(mr, 1));
        CHECK(reaches(registered(mr->addr, 0), 8192));
    }
    struct ibv_mr *mr = registered(map_at(NULL, 0, -1), 0), *on_demand = registered(mr->addr, IBV_ACCESS_ON_DEMAND);
    map_at(mr->addr, MAP_FIXED, -1);
    CHECK(!reaches(mr, 0) && reaches(on_demand, 0));

    mr = registered(map_at(NULL, 0, -1), 0);
    CHECK(mremap(mr->addr, SIZE, SIZE / 2, 0) == mr->addr && reaches(mr, 0) &&
          !reaches(refill(mr, SIZE - 1), SIZE - 1));
    struct ibv_mr *target = registered(map_at(NULL, 0, -1), 0);
    CHECK(mremap(mr->addr, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, target->addr) == target->addr);
    CHECK(!reaches(refill(mr, 0), 0) && !reaches(target, 0) && reaches(target, 4096));

    int segment = shmget(IPC_PRIVATE, SIZE, 0600);
    mr = registered(shmat(segment, NULL, 0), 0);
    CHECK(shmctl(segment, IPC_RMID, NULL) == 0 && shmdt(mr->addr) == 0 && !reaches(refill(mr, SIZE - 1), SIZE - 1));
}

static void shared_memory(void) {
    int file = memfd_create("same", 0), other = memfd_create("same", 0);
    CHECK(ftruncate(file, SIZE) == 0 && ftruncate(other, SIZE) == 0);
    struct ibv_mr *mr = registered(map_at(NULL, MAP_SHARED, file), 0);
    map_at(mr->addr, MAP_SHARED | MAP_FIXED, other);
    CHECK(!reaches(mr, 0));
    map_at(mr->addr, MAP_PRIVATE | MAP_FIXED, file);
    CHECK(!reaches(mr, 0));
    map_at(mr->addr, MAP_SHARED | MAP_FIXED, file);
    CHECK(reaches(mr, 0));
}

static void allocator(void) {
    mallopt(M_MMAP_THRESHOLD, SIZE / 2);
    struct ibv_mr *mr = registered(malloc(SIZE), 0);
    free(mr->addr);
    CHECK(!reaches(refill(mr, 0), 0));
    mr = registered(aligned_alloc(1 << 16, SIZE), 0);
    CHECK(realloc(mr->addr, SIZE / 2) == mr->addr && reaches(mr, 0) && !reaches(refill(mr, SIZE - 1), SIZE - 1));

    // In the heap, a block keeps its pages until the heap shrinks. Caches of regions count on that.
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, 4 * SIZE);
    char *volatile spacer = malloc(SIZE / 4), *volatile fence = malloc(SIZE / 4), *block = malloc(SIZE);
    free(spacer); // for libibverbs' own blocks, so that ours stays at the top
    CHECK(fence < block);
    mr = registered(block, 0);
    free(mr->addr);
    CHECK(reaches(mr, SIZE - 1));
    char *volatile large = malloc(8 * SIZE);
    free(large);
    large = malloc(8 * SIZE);
    CHECK(!reaches(mr, SIZE - 1));
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    l = open_device();
    connect_to_itself(&l);
    (IS("calls") ? system_calls : IS("shared") ? shared_memory : allocator)();
}
