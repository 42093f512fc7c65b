// flush ADDRESS PORT RKEY REMOTE_ADDRESS LENGTH: connect, and flush that range for global visibility, then the whole
// region, then one byte too many. It prints each completion's status, and needs a newer rdma-core than Debian 12's.
#include <err.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>

static void flush(struct rdma_cm_id *id, uint32_t rkey, uint64_t address, size_t length,
                  enum ibv_selectivity_level level) {
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(id->qp);
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_flush(qp, rkey, address, length, IBV_FLUSH_GLOBAL, level);
    if (ibv_wr_complete(qp) != 0)
        errx(1, "cannot post a FLUSH");
    struct ibv_wc wc;
    int count;
    while ((count = ibv_poll_cq(id->qp->send_cq, 1, &wc)) == 0)
        continue;
    if (count < 0)
        errx(1, "cannot poll");
    puts(ibv_wc_status_str(wc.status));
}

int main(int argc, char **argv) {
    if (argc != 6)
        errx(2, "usage: flush ADDRESS PORT RKEY REMOTE_ADDRESS LENGTH");
    struct rdma_addrinfo hints = {.ai_port_space = RDMA_PS_TCP}, *peer;
    struct rdma_cm_id *id;
    if (rdma_getaddrinfo(argv[1], argv[2], &hints, &peer) != 0 || rdma_create_ep(&id, peer, NULL, NULL) != 0)
        err(1, "resolving %s", argv[1]);
    // A FLUSH has no SGE, but Linux 7.3 fails it on a QP that has room for none.
    struct ibv_qp_init_attr_ex attr = {
        .qp_type = IBV_QPT_RC,
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1},
        .comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .send_ops_flags = IBV_QP_EX_WITH_FLUSH,
    };
    if (rdma_create_qp_ex(id, &attr) != 0 || rdma_connect(id, NULL) != 0)
        err(1, "connecting");
    uint32_t rkey = strtoul(argv[3], NULL, 0);
    uint64_t address = strtoull(argv[4], NULL, 0);
    size_t length = strtoul(argv[5], NULL, 0);
    flush(id, rkey, address, length, IBV_FLUSH_RANGE);
    flush(id, rkey, address, length, IBV_FLUSH_MR);
    flush(id, rkey, address, length + 1, IBV_FLUSH_RANGE);
    return rdma_disconnect(id) != 0;
}
