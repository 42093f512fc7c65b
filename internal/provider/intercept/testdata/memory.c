// Queues and registered memory.
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "loopback.h"

// A post gets the kernel's errno in each state, also once doorbells take the short way.
static void post_states(void) {
    static char buffer[16];
    struct loopback l = open_device();
    struct ibv_mr *mr = ibv_reg_mr(l.pd, buffer, sizeof buffer, ACCESS);
    connect_to_itself(&l);
    check_write(&l);
    CHECK(post_write(create_qp(&l, 8), mr) == EINVAL);
    CHECK(ibv_modify_qp(l.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE) == 0);
    CHECK(post_write(l.qp, mr) == EINVAL);
}

static long supervisor_has_read(void) {
    char path[32];
    long bytes = 0;
    sprintf(path, "/proc/%d/io", getppid());
    FILE *io = fopen(path, "r");
    CHECK(io != NULL && fscanf(io, "rchar: %ld", &bytes) == 1 && fclose(io) == 0);
    return bytes;
}

static long cost_of_registering(const struct loopback *l) {
    char on_the_stack[64]; // which comes last in the list of mappings
    long before = supervisor_has_read();
    for (int i = 0; i < 20; i++)
        CHECK(ibv_reg_mr(l->pd, on_the_stack, sizeof on_the_stack, ACCESS) != NULL);
    return supervisor_has_read() - before;
}

static void registering_is_flat(void) {
    struct loopback l = open_device();
    long at_first = cost_of_registering(&l);
    for (int i = 0; i < 300; i++)
        CHECK(create_qp(&l, 4) != NULL);
    CHECK(cost_of_registering(&l) < 2 * at_first);
}

static void deep_queues(void) {
    struct loopback l = open_device();
    struct ibv_device_attr limits;
    CHECK(ibv_query_device(l.context, &limits) == 0);
    struct ibv_qp *qps[300];
    int made = 0;
    while (made < 300 && (qps[made] = create_qp(&l, (unsigned)limits.max_qp_wr)) != NULL)
        made++;
    CHECK(made == 300 || errno == ENOMEM);
    puts(made == 300 ? "all made" : "ENOMEM");
    while (made > 0)
        CHECK(ibv_destroy_qp(qps[--made]) == 0);
    connect_to_itself(&l);
    check_write(&l);
}

static void last_byte_last(void) {
    enum { LENGTH = 4000 };
    static char buffer[2 * LENGTH];
    const volatile char *target = buffer + LENGTH;
    struct loopback l = open_device();
    struct ibv_mr *mr = ibv_reg_mr(l.pd, buffer, sizeof buffer, ACCESS);
    connect_to_itself(&l);
    for (int round = 1; round <= 1000; round++) {
        memset(buffer, round, LENGTH);
        CHECK(post_write(l.qp, mr) == 0);
        while (target[LENGTH - 1] != (char)round)
            continue;
        for (int i = LENGTH - 1; i >= 0; i -= 64)
            CHECK(target[i] == (char)round);
        await_success(&l);
    }
}

// The test counts the calls of sched_yield between two marks.
static void idle_polls(void) {
    struct loopback l = open_device();
    struct ibv_wc none;
    connect_to_itself(&l);
    check_write(&l);
    for (int settling = 0; settling < 10; settling++) {
        usleep(2000);
        CHECK(ibv_poll_cq(l.cq, 1, &none) == 0);
    }
    sync_file_range(-1, 0, 0, 0);
    for (int i = 0; i < 1000; i++)
        CHECK(ibv_poll_cq(l.cq, 1, &none) == 0);
    sync_file_range(-1, 0, 0, 0);
}

static struct loopback yielding;
static struct ibv_mr *written;
static volatile sig_atomic_t awaiting_yield;

static void complete_a_write(int signal) {
    (void)signal;
    if (!awaiting_yield)
        return;
    awaiting_yield = 0;
    struct ibv_cq *cq;
    void *context;
    CHECK(ibv_req_notify_cq(yielding.cq, 0) == 0 && post_write(yielding.qp, written) == 0);
    CHECK(ibv_get_cq_event(yielding.cq->channel, &cq, &context) == 0);
}

// The test sends SIGUSR1 at each sched_yield, so a completion arrives while the poll has given up the processor.
static void completion_during_yield(void) {
    static char buffer[16];
    yielding = open_device();
    CHECK(yielding.cq = ibv_create_cq(yielding.context, 16, NULL, ibv_create_comp_channel(yielding.context), 0));
    CHECK(written = ibv_reg_mr(yielding.pd, buffer, sizeof buffer, ACCESS));
    connect_to_itself(&yielding);
    signal(SIGUSR1, complete_a_write);
    for (int tries = 0;; tries++) {
        CHECK(tries < 1000);
        check_write(&yielding); // a poll yields only soon after traffic
        struct ibv_wc done;
        awaiting_yield = 1;
        int polled = ibv_poll_cq(yielding.cq, 1, &done);
        if (!awaiting_yield) {
            CHECK(polled == 1);
            return;
        }
        awaiting_yield = 0;
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    if (IS("idle"))
        idle_polls();
    else if (IS("yield"))
        completion_during_yield();
    else
        (IS("states") ? post_states : IS("flat") ? registering_is_flat : IS("deep") ? deep_queues : last_byte_last)();
}
