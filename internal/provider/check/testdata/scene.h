// What each example of docs/check-rules.md starts from.
#pragma once

#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../intercept/testdata/check.h"

#define SIZE 16384
#define ALL (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static void *cq_context;
static char *buffer;
static struct ibv_mr *mr;
static struct ibv_qp_init_attr init;
static struct ibv_qp *a, *b;
static struct ibv_qp_attr attr_a, attr_b;
static struct ibv_sge sge, rsge;
static struct ibv_send_wr wr, *bad_wr;
static struct ibv_recv_wr rwr, *bad_rwr;
static struct ibv_wc wc;

static struct ibv_qp *create(void) {
    struct ibv_qp_init_attr asked = init;
    struct ibv_qp *qp = ibv_create_qp(pd, &asked);
    CHECK(qp != NULL);
    return qp;
}

static void recreate(void) {
    a = create();
    b = create();
    attr_a.dest_qp_num = b->qp_num;
    attr_b.dest_qp_num = a->qp_num;
}

static void set_scene(void) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices != NULL && devices[0] != NULL);
    CHECK(context = ibv_open_device(devices[0]));
    CHECK(pd = ibv_alloc_pd(context));
    CHECK(cq = ibv_create_cq(context, 255, NULL, NULL, 0));
    buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mr = ibv_reg_mr(pd, buffer, SIZE, ALL));
    init = (struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {15, 15, 1, 1, 0}};
    attr_a = (struct ibv_qp_attr){.port_num = 1,
                                  .qp_access_flags = ALL,
                                  .qkey = 0x1111,
                                  .path_mtu = IBV_MTU_4096,
                                  .ah_attr = {.is_global = 1, .port_num = 1},
                                  .max_rd_atomic = 4,
                                  .max_dest_rd_atomic = 4,
                                  .min_rnr_timer = 12,
                                  .timeout = 14,
                                  .retry_cnt = 7,
                                  .rnr_retry = 7};
    CHECK(ibv_query_gid(context, 1, 1, &attr_a.ah_attr.grh.dgid) == 0);
    attr_b = attr_a;
    recreate();
    sge = (struct ibv_sge){(uintptr_t)buffer, 64, mr->lkey};
    rsge = (struct ibv_sge){(uintptr_t)buffer + SIZE / 2, 4096, mr->lkey};
    wr = (struct ibv_send_wr){.wr_id = 42,
                              .sg_list = &sge,
                              .num_sge = 1,
                              .opcode = IBV_WR_SEND,
                              .send_flags = IBV_SEND_SIGNALED,
                              .wr.rdma = {rsge.addr, mr->rkey}};
    rwr = (struct ibv_recv_wr){.wr_id = 7, .sg_list = &rsge, .num_sge = 1};
}

static void move(struct ibv_qp *qp, enum ibv_qp_state state) {
    const int connected[IBV_QPS_ERR + 1] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                        IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC};
    const int datagram[IBV_QPS_ERR + 1] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, [IBV_QPS_RTS] = IBV_QP_SQ_PSN};
    const int *masks = qp->qp_type == IBV_QPT_UD ? datagram : connected;
    struct ibv_qp_attr attr = qp == a ? attr_a : attr_b;
    while (qp->state != state) {
        attr.qp_state = state == IBV_QPS_ERR || state == IBV_QPS_RESET ? state : qp->state + 1;
        CHECK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]) == 0);
    }
}

static void connect_both(void) {
    move(a, IBV_QPS_RTS);
    move(b, IBV_QPS_RTS);
}

static void use_datagrams(void) {
    init.qp_type = IBV_QPT_UD;
    recreate();
    connect_both();
    CHECK(wr.wr.ud.ah = ibv_create_ah(pd, &attr_a.ah_attr));
    wr.wr.ud.remote_qpn = b->qp_num;
    wr.wr.ud.remote_qkey = attr_b.qkey;
}

static void await_on(struct ibv_cq *queue, int count) {
    struct ibv_wc done;
    for (; count > 0; count--) {
        while (ibv_poll_cq(queue, 1, &done) == 0)
            usleep(100);
        CHECK(done.status == IBV_WC_SUCCESS);
    }
}

static void await(int count) { await_on(cq, count); }

// let_packets_arrive makes a round trip behind them, on a queue pair of its own.
static void let_packets_arrive(void) {
    static struct ibv_qp *own;
    if (own == NULL) {
        struct ibv_qp_init_attr scene_init = init;
        struct ibv_qp_attr scene_attr = attr_b;
        init.qp_type = IBV_QPT_RC;
        init.send_cq = init.recv_cq = ibv_create_cq(context, 1, NULL, NULL, 0);
        own = create();
        attr_b.dest_qp_num = own->qp_num;
        move(own, IBV_QPS_RTS);
        init = scene_init;
        attr_b = scene_attr;
    }
    struct ibv_send_wr *bad, empty = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
    CHECK(ibv_post_send(own, &empty, &bad) == 0);
    await_on(own->send_cq, 1);
}

// cq_with_event returns a CQ that no QP uses any more, with an event on its channel.
static struct ibv_cq *cq_with_event(void) {
    init.send_cq = ibv_create_cq(context, 1, NULL, ibv_create_comp_channel(context), 0);
    recreate();
    connect_both();
    wr.opcode = IBV_WR_RDMA_WRITE;
    CHECK(ibv_req_notify_cq(init.send_cq, 0) == 0 && ibv_post_send(a, &wr, &bad_wr) == 0);
    await_on(init.send_cq, 1);
    CHECK(ibv_destroy_qp(a) == 0 && ibv_destroy_qp(b) == 0);
    return init.send_cq;
}

// cq_with_completions returns a CQ that has a channel, and is not armed.
static struct ibv_cq *cq_with_completions(int count) {
    init.send_cq = ibv_create_cq(context, 15, NULL, ibv_create_comp_channel(context), 0);
    recreate();
    connect_both();
    wr.opcode = IBV_WR_RDMA_WRITE;
    for (; count > 0; count--)
        CHECK(ibv_post_send(a, &wr, &bad_wr) == 0);
    let_packets_arrive();
    return init.send_cq;
}

static void sleep_until_event(struct ibv_cq *queue) {
    alarm(1);
    CHECK(ibv_get_cq_event(queue->channel, &queue, &cq_context) == 0);
    alarm(0);
    ibv_ack_cq_events(queue, 1);
}

// use_srq makes the QPs again, on an SRQ, and has b take one message.
static void use_srq(void) {
    CHECK(init.srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 15, .max_sge = 1}}));
    recreate();
    connect_both();
    CHECK(ibv_post_srq_recv(init.srq, &rwr, &bad_rwr) == 0 && ibv_post_send(a, &wr, &bad_wr) == 0);
    await(2);
}

static struct ibv_context *second_device(void) {
    struct ibv_context *opened = ibv_open_device(ibv_get_device_list(NULL)[1]);
    CHECK(opened != NULL);
    return opened;
}

static void *idle(void *unused) {
    pause();
    return unused;
}

// Two runs meet through descriptor 3, a socket.
#define OTHER_RUN 3

static struct {
    union ibv_gid gid;
    uint64_t address;
    uint32_t qp_num, rkey;
} other;

static void swap_with_other_run(void) {
    __typeof__(other) own = {attr_a.ah_attr.grh.dgid, rsge.addr, a->qp_num, mr->rkey};
    CHECK(write(OTHER_RUN, &own, sizeof own) == sizeof own && read(OTHER_RUN, &other, sizeof other) == sizeof other);
    attr_a.ah_attr.grh.dgid = other.gid;
    attr_a.dest_qp_num = other.qp_num;
    wr.wr.rdma.remote_addr = other.address;
    wr.wr.rdma.rkey = other.rkey;
}

static void meet_other_run(void) {
    char ready;
    swap_with_other_run();
    CHECK(read(OTHER_RUN, &ready, 1) == 1);
}

// be_other_run fails once its peer has gone, so that gorxe says what it has seen.
static void be_other_run(void) {
    char ready = 1;
    swap_with_other_run();
    move(a, IBV_QPS_RTS);
    CHECK(write(OTHER_RUN, &ready, 1) == 1 && read(OTHER_RUN, &ready, 1) == 0);
    exit(1);
}

static struct rdma_event_channel *channel;

static struct rdma_cm_id *new_id(void) {
    struct rdma_cm_id *id;
    if (channel == NULL)
        channel = rdma_create_event_channel();
    CHECK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
    return id;
}

static void await_answer(void) {
    struct rdma_cm_event *event;
    CHECK(rdma_get_cm_event(channel, &event) == 0 && rdma_ack_cm_event(event) == 0);
}

static void listen_on(uint16_t port) {
    struct rdma_cm_id *id = new_id();
    struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(port)};
    CHECK(rdma_bind_addr(id, (struct sockaddr *)&any) == 0 && rdma_listen(id, 1) == 0);
}

static struct sockaddr_in own_address(uint16_t port) {
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_port = htons(port)};
    memcpy(&own.sin_addr, attr_a.ah_attr.grh.dgid.raw + 12, 4);
    return own;
}

// resolve_address returns its event, which has not been acknowledged.
static struct rdma_cm_event *resolve_address(struct rdma_cm_id *id, uint16_t port) {
    struct rdma_cm_event *event;
    struct sockaddr_in own = own_address(port);
    CHECK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&own, 1000) == 0);
    CHECK(rdma_get_cm_event(id->channel, &event) == 0);
    return event;
}

static struct rdma_cm_id *resolve(uint16_t port) {
    struct rdma_cm_id *id = new_id();
    CHECK(rdma_ack_cm_event(resolve_address(id, port)) == 0);
    CHECK(rdma_resolve_route(id, 1000) == 0);
    await_answer();
    struct ibv_qp_init_attr asked = {.qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}};
    CHECK(rdma_create_qp(id, NULL, &asked) == 0);
    return id;
}
