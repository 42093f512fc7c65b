// Runs for the tests of --html. Each argument is a thing to do, in order.
#include <signal.h>

#include "scene.h"

static void write_often(int count) {
    wr.opcode = IBV_WR_RDMA_WRITE;
    for (; count > 0; count--) {
        CHECK(ibv_post_send(a, &wr, &bad_wr) == 0);
        await(1);
    }
}

// overreach posts a list, of which the second request goes past the end of a region.
static void overreach(struct ibv_mr *small) {
    struct ibv_send_wr second = wr, first = wr;
    second.wr_id = 1002;
    second.wr.rdma.remote_addr = (uintptr_t)small->addr;
    second.wr.rdma.rkey = small->rkey;
    first.wr_id = 1001;
    first.next = &second;
    CHECK(ibv_post_send(a, &first, &bad_wr) == 0);
    struct ibv_wc done = {0};
    while (done.status == IBV_WC_SUCCESS)
        ibv_poll_cq(cq, 1, &done);
}

int main(int argc, char **argv) {
    struct ibv_mr *small = NULL;
    set_scene();
    connect_both();
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "register") == 0) {
            CHECK(small = ibv_reg_mr(pd, buffer, 8, ALL));
        } else if (strcmp(argv[i], "overreach") == 0) {
            overreach(small);
        } else if (strcmp(argv[i], "reconnect") == 0) {
            recreate();
            connect_both();
        } else if (strcmp(argv[i], "long") == 0) {
            sge.length = SIZE;
            wr.wr.rdma.remote_addr = (uintptr_t)buffer;
        } else if (strcmp(argv[i], "hang") == 0) {
            wr.opcode = IBV_WR_SEND;
            wr.wr_id = 1003;
            CHECK(ibv_post_send(a, &wr, &bad_wr) == 0);
            let_packets_arrive();
            fputs("hanging\n", stderr);
            await(1);
        } else if (strcmp(argv[i], "crash") == 0) {
            setrlimit(RLIMIT_CORE, &(struct rlimit){0});
            raise(SIGSEGV);
        } else if (strcmp(argv[i], "fail") == 0) {
            return 1;
        } else {
            write_often(atoi(argv[i]));
        }
    }
}
