// For `gorxe run --check`: tells the supervisor of what a program does without a system call on the device.
#include <infiniband/verbs.h>
#include <malloc.h>

#include "preload.h"

// The rxe provider's functions. They are the same for each context.
static int (*_Atomic poll_cq)(struct ibv_cq *, int, struct ibv_wc *);
static int (*_Atomic post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static int (*_Atomic post_recv)(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);
static int (*_Atomic post_srq_recv)(struct ibv_srq *, struct ibv_recv_wr *, struct ibv_recv_wr **);

static void notify(const struct ibv_context *context, struct notice notice) {
    notice.in_words = sizeof notice / 4;
    int before = errno;
    long result;
    forward(&result, SYS_write, ARGS(context->cmd_fd, (long)&notice, sizeof notice));
    errno = before;
}

// is_destroyed keeps the provider from a queue that it has unmapped. The supervisor knows the mark in the handle.
static bool is_destroyed(const struct ibv_context *context, enum notice_kind kind, uint32_t handle) {
    if (handle & DESTROYED_BIT)
        notify(context, (struct notice){.kind = kind, .handle = handle});
    return handle & DESTROYED_BIT;
}

#define REFUSE(list, bad) (bad != NULL ? *bad = list : NULL, EINVAL)

// A list that is longer than any queue takes may not be there to read.
static uint64_t length_of(const struct ibv_sge *list, int sges) {
    uint64_t length = 0;
    for (int i = 0; i < sges && sges <= 32 && list != NULL; i++)
        length += list[i].length;
    return length;
}

static int watched_poll_cq(struct ibv_cq *cq, int entries, struct ibv_wc *completions) {
    if (is_destroyed(cq->context, NOTICE_POLLED, cq->handle))
        return -EINVAL;
    int polled = poll_cq(cq, entries, completions);
    if (polled > 0)
        notify(cq->context, (struct notice){.kind = NOTICE_POLLED, .handle = cq->handle});
    return polled;
}

// A send that is taken rings a doorbell, which says all that there is to say.
static int watched_post_send(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad) {
    if (is_destroyed(qp->context, NOTICE_SEND_REFUSED, qp->handle))
        return REFUSE(list, bad);
    int error = post_send(qp, list, bad);
    if (error != 0 && bad != NULL && *bad != NULL) {
        const struct ibv_send_wr *wr = *bad;
        notify(qp->context, (struct notice){.kind = NOTICE_SEND_REFUSED,
                                            .handle = qp->handle,
                                            .error = (uint32_t)(error < 0 ? -error : error),
                                            .id = wr->wr_id,
                                            .length = length_of(wr->sg_list, wr->num_sge),
                                            .sges = (uint32_t)wr->num_sge,
                                            .opcode = wr->opcode,
                                            .is_inline = wr->send_flags & IBV_SEND_INLINE});
    }
    return error;
}

static struct notice about_receives(enum notice_kind kind, uint32_t handle, int error, const struct ibv_recv_wr *list,
                                    struct ibv_recv_wr *const *bad) {
    struct notice notice = {.kind = kind, .handle = handle};
    const struct ibv_recv_wr *wr = error == 0 || bad == NULL ? NULL : *bad != NULL ? *bad : list;
    if (wr != NULL) {
        notice.error = (uint32_t)(error < 0 ? -error : error);
        notice.id = wr->wr_id;
        notice.length = length_of(wr->sg_list, wr->num_sge);
        notice.sges = (uint32_t)wr->num_sge;
    }
    return notice;
}

static int watched_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **bad) {
    if (is_destroyed(qp->context, NOTICE_RECV_POSTED, qp->handle))
        return REFUSE(list, bad);
    int error = post_recv(qp, list, bad);
    notify(qp->context, about_receives(NOTICE_RECV_POSTED, qp->handle, error, list, bad));
    return error;
}

static int watched_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *list, struct ibv_recv_wr **bad) {
    if (is_destroyed(srq->context, NOTICE_SRQ_POSTED, srq->handle))
        return REFUSE(list, bad);
    int error = post_srq_recv(srq, list, bad);
    notify(srq->context, about_receives(NOTICE_SRQ_POSTED, srq->handle, error, list, bad));
    return error;
}

// The extended verbs go through the object's own pointers.
static void start_on_destroyed(struct ibv_qp_ex *qp) {
    is_destroyed(qp->qp_base.context, NOTICE_SEND_REFUSED, qp->qp_base.handle);
}

// This stands for each later call of the request, whatever its arguments. Only ibv_wr_complete has a result.
static int refuse_request(void) { return EINVAL; }

static void stop_requests(struct ibv_qp_ex *qp) {
    int (*refuse)(void) = refuse_request;
    for (size_t at = offsetof(struct ibv_qp_ex, wr_atomic_cmp_swp); at < sizeof *qp; at += sizeof refuse)
        __builtin_memcpy((char *)qp + at, &refuse, sizeof refuse);
    qp->wr_start = start_on_destroyed;
}

static int poll_destroyed(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr) {
    (void)attr;
    is_destroyed(cq->context, NOTICE_POLLED, cq->handle);
    return EINVAL;
}

void watch_destroyed(void *object, uint32_t handle_at) {
    size_t size = NEXT(malloc_usable_size)(object);
    if (handle_at == offsetof(struct ibv_qp, handle) && size >= sizeof(struct ibv_qp_ex))
        stop_requests(object);
    if (handle_at == offsetof(struct ibv_cq, handle) && size > offsetof(struct ibv_cq_ex, next_poll))
        ((struct ibv_cq_ex *)object)->start_poll = poll_destroyed;
}

#define WATCH(ops, function)                                                                                           \
    do {                                                                                                               \
        if (function == NULL)                                                                                          \
            function = ops->function;                                                                                  \
        if (ops->function == function)                                                                                 \
            ops->function = watched_##function;                                                                        \
    } while (0)

void watch_context(void *context) {
    struct ibv_context_ops *ops = &((struct ibv_context *)context)->ops;
    WATCH(ops, poll_cq);
    WATCH(ops, post_send);
    WATCH(ops, post_recv);
    WATCH(ops, post_srq_recv);
}
