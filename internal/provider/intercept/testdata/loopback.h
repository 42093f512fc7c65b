// A queue pair that is connected to itself, and a CM channel with an event on the way.
#pragma once

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include "check.h"

#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)

struct loopback {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
};

static inline struct loopback open_device(void) {
    struct loopback l = {0};
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices != NULL && devices[0] != NULL);
    CHECK(l.context = ibv_open_device(devices[0]));
    ibv_free_device_list(devices);
    CHECK(l.pd = ibv_alloc_pd(l.context));
    CHECK(l.cq = ibv_create_cq(l.context, 16, NULL, NULL, 0));
    return l;
}

static inline struct ibv_qp *create_qp(const struct loopback *l, unsigned depth) {
    struct ibv_qp_init_attr init = {
        .send_cq = l->cq, .recv_cq = l->cq, .qp_type = IBV_QPT_RC, .cap = {depth, 1, 1, 1, 0}};
    return ibv_create_qp(l->pd, &init);
}

static inline void connect_to_itself(struct loopback *l) {
    CHECK(l->qp = create_qp(l, 8));
    struct ibv_qp_attr a = {.qp_state = IBV_QPS_INIT,
                            .port_num = 1,
                            .qp_access_flags = ACCESS,
                            .path_mtu = IBV_MTU_4096,
                            .dest_qp_num = l->qp->qp_num,
                            .ah_attr = {.is_global = 1, .port_num = 1},
                            .timeout = 18,
                            .retry_cnt = 7};
    CHECK(ibv_query_gid(l->context, 1, 1, &a.ah_attr.grh.dgid) == 0);
    CHECK(ibv_modify_qp(l->qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
    a.qp_state = IBV_QPS_RTR;
    CHECK(ibv_modify_qp(l->qp, &a,
                        IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) == 0);
    a.qp_state = IBV_QPS_RTS;
    CHECK(ibv_modify_qp(l->qp, &a,
                        IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                            IBV_QP_MAX_QP_RD_ATOMIC) == 0);
}

// post_write copies the first half of a region to its second half.
static inline int post_write(struct ibv_qp *qp, const struct ibv_mr *mr) {
    struct ibv_sge from = {(uintptr_t)mr->addr, (uint32_t)mr->length / 2, mr->lkey};
    struct ibv_send_wr *bad, wr = {.sg_list = &from,
                                   .num_sge = 1,
                                   .opcode = IBV_WR_RDMA_WRITE,
                                   .send_flags = IBV_SEND_SIGNALED,
                                   .wr.rdma = {from.addr + from.length, mr->rkey}};
    return ibv_post_send(qp, &wr, &bad);
}

static inline enum ibv_wc_status await_status(const struct loopback *l) {
    struct ibv_wc done;
    while (ibv_poll_cq(l->cq, 1, &done) == 0)
        continue;
    return done.status;
}

static inline void await_success(const struct loopback *l) { CHECK(await_status(l) == IBV_WC_SUCCESS); }

static inline void check_write(const struct loopback *l) {
    char buffer[16] = "written";
    struct ibv_mr *mr = ibv_reg_mr(l->pd, buffer, sizeof buffer, ACCESS);
    CHECK(mr != NULL && post_write(l->qp, mr) == 0);
    await_success(l);
    CHECK(strcmp(buffer + 8, "written") == 0 && ibv_dereg_mr(mr) == 0);
}

static inline void close_device(const struct loopback *l) {
    CHECK(ibv_destroy_qp(l->qp) == 0 && ibv_destroy_cq(l->cq) == 0 && ibv_dealloc_pd(l->pd) == 0);
    CHECK(ibv_close_device(l->context) == 0);
}

static inline struct rdma_cm_id *cause_event(struct rdma_event_channel *channel) {
    struct rdma_cm_id *id = NULL;
    struct sockaddr_in this_host = {.sin_family = AF_INET, .sin_port = htons(1)};
    CHECK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
    CHECK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&this_host, 1000) == 0);
    return id;
}

static inline void take_event(struct rdma_event_channel *channel) {
    struct rdma_cm_event *event = NULL;
    CHECK(rdma_get_cm_event(channel, &event) == 0 && event->event == RDMA_CM_EVENT_ADDR_RESOLVED);
    rdma_ack_cm_event(event);
}

static inline void check_cm(void) {
    struct rdma_event_channel *channel = rdma_create_event_channel();
    CHECK(channel != NULL);
    struct rdma_cm_id *id = cause_event(channel);
    take_event(channel);
    CHECK(rdma_destroy_id(id) == 0);
    rdma_destroy_event_channel(channel);
}
