// steered SCENE gets stuck in one way, says "ready", and ends when its input does.
// steered calls makes each call once, and names the first that fails.
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void need(int ok, const char *call, int error) {
    if (!ok) {
        printf("%s: %s\n", call, strerror(error));
        exit(1);
    }
}

// A call gives an object or NULL, an errno or 0, or -1 or 0.
#define MAKE(call, ...)                                                                                                \
    ({                                                                                                                 \
        __auto_type made = call(__VA_ARGS__);                                                                          \
        need(made != NULL, #call, errno);                                                                              \
        made;                                                                                                          \
    })
#define DO(call, ...)                                                                                                  \
    ({                                                                                                                 \
        int result = call(__VA_ARGS__);                                                                                \
        need(result == 0, #call, result > 0 ? result : errno);                                                         \
    })

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;

static struct ibv_qp *new_qp(void) {
    struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .sq_sig_all = 1};
    init.cap = (struct ibv_qp_cap){.max_send_wr = 4, .max_recv_wr = 4};
    struct ibv_qp *qp = MAKE(ibv_create_qp, pd, &init);
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1};
    DO(ibv_modify_qp, qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    return qp;
}

static void join(struct ibv_qp *qp, const struct ibv_qp *peer, uint8_t timeout) {
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp_num};
    attr.ah_attr = (struct ibv_ah_attr){.is_global = 1, .port_num = 1, .grh.hop_limit = 1};
    DO(ibv_query_gid, context, 1, 0, &attr.ah_attr.grh.dgid);
    DO(ibv_modify_qp, qp, &attr,
       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
           IBV_QP_MIN_RNR_TIMER);
    attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS, .rnr_retry = 7, .timeout = timeout};
    DO(ibv_modify_qp, qp, &attr,
       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
}

static void post_send(struct ibv_qp *qp, uint64_t id) {
    struct ibv_send_wr *bad, wr = {.wr_id = id, .opcode = IBV_WR_SEND};
    DO(ibv_post_send, qp, &wr, &bad);
}

static void post_receive(struct ibv_qp *qp) {
    struct ibv_recv_wr *bad, wr = {0};
    DO(ibv_post_recv, qp, &wr, &bad);
}

static void print_completion(void) {
    struct ibv_wc wc;
    while (ibv_poll_cq(cq, 1, &wc) == 0)
        continue;
    printf("%d: status %d\n", (int)wc.wr_id, wc.status);
}

// routed_client returns an ID that can connect to a listener, which never looks at its events.
static struct rdma_cm_id *routed_client(void) {
    struct rdma_cm_id *listener, *client;
    struct sockaddr_in addr = {.sin_family = AF_INET, .sin_port = htons(7), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    DO(rdma_create_id, rdma_create_event_channel(), &listener, NULL, RDMA_PS_TCP);
    DO(rdma_bind_addr, listener, (struct sockaddr *)&addr);
    DO(rdma_listen, listener, 1);
    DO(rdma_create_id, NULL, &client, NULL, RDMA_PS_TCP);
    DO(rdma_resolve_addr, client, NULL, (struct sockaddr *)&addr, 1000);
    DO(rdma_resolve_route, client, 1000);
    DO(rdma_migrate_id, client, rdma_create_event_channel());
    return client;
}

static void make_calls(struct ibv_qp *qp) {
    static char buffer[64];
    DO(ibv_query_device, context, &(struct ibv_device_attr){0});
    DO(ibv_dereg_mr, MAKE(ibv_reg_mr, pd, buffer, sizeof buffer, 0));
    DO(ibv_dealloc_mw, MAKE(ibv_alloc_mw, pd, IBV_MW_TYPE_1));
    DO(ibv_dealloc_pd, MAKE(ibv_alloc_pd, context));
    DO(ibv_destroy_cq, MAKE(ibv_create_cq, context, 1, NULL, MAKE(ibv_create_comp_channel, context), 0));
    DO(ibv_destroy_srq, MAKE(ibv_create_srq, pd, &(struct ibv_srq_init_attr){.attr.max_wr = 1}));
    DO(ibv_resize_cq, cq, 64);
    DO(ibv_req_notify_cq, cq, 0);
    DO(ibv_query_qp, qp, &(struct ibv_qp_attr){0}, 0, &(struct ibv_qp_init_attr){0});
    DO(ibv_destroy_qp, qp);
    DO(rdma_destroy_id, routed_client());
}

int main(int argc, char **argv) {
    const char *scene = argv[argc - 1];
    setlinebuf(stdout);
    context = MAKE(ibv_open_device, ibv_get_device_list(NULL)[0]);
    pd = MAKE(ibv_alloc_pd, context);
    cq = MAKE(ibv_create_cq, context, 16, NULL, MAKE(ibv_create_comp_channel, context), 0);
    struct ibv_qp *a = new_qp(), *b = new_qp();
    join(a, b, strcmp(scene, "sends") == 0 ? 18 : 0);
    if (strcmp(scene, "not-ready") != 0)
        join(b, a, 0);

    if (strcmp(scene, "calls") == 0) {
        make_calls(a);
        return 0;
    } else if (strcmp(scene, "sends") == 0) {
        post_send(a, 1);
        post_send(a, 2);
        print_completion();
        print_completion();
        return 1;
    } else if (strcmp(scene, "no-receive") == 0 || strcmp(scene, "not-ready") == 0) {
        post_send(a, 7);
        post_send(a, 8);
    } else if (strcmp(scene, "armed-late") == 0) {
        post_receive(b);
        post_send(a, 7);
        while (system("gorxe status | grep -q ' 2 unpolled'") != 0)
            continue;
        DO(ibv_req_notify_cq, cq, 0);
    } else if (strcmp(scene, "no-message") == 0) {
        post_receive(b);
    } else if (strcmp(scene, "no-accept") == 0) {
        DO(rdma_connect, routed_client(), &(struct rdma_conn_param){.qp_num = 99});
    }
    puts("ready");
    while (getchar() != EOF)
        continue;
    return 0;
}
