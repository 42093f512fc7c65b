// A stream of numbered messages that survives the loss of a port or of a device.
//
//   cc -o failover failover.c -libverbs -lrdmacm
//   gorxe run --private --devices 2 --faults rxe0:down=ack:50 -- sh -c '
//       ./failover receive 200 & ./failover send 200 127.0.0.1 127.0.0.2 && wait $!'
//
// The sender uses one address until that fails, and then takes the next. Three things make it safe:
//  1. A port that goes down fails no request until the retries run out, which may take seconds. So the sender
//     watches the device's asynchronous events as well as its completions.
//  2. A message that was not acknowledged may still have arrived. So the sender repeats it on the new connection, and
//     the receiver drops the numbers that it has had.
//  3. The old connection's end may never be announced. So the receiver takes a new request as the end of the old one.
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PORT "7471"

enum { DEPTH = 64, PACE_MS = 10, RESOLVE_MS = 2000, CONNECT_TRIES = 100 };

// A connection's messages are empty: the number is the immediate data, so no memory is registered.
struct connection {
    struct rdma_cm_id *id;
    struct ibv_cq *cq;
};

static void check(bool ok, const char *what) {
    if (!ok) {
        perror(what);
        exit(1);
    }
}

static bool readable(int fd, int milliseconds) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, milliseconds) > 0;
}

static const char *device_of(const struct connection *c) { return ibv_get_device_name(c->id->verbs->device); }

static struct rdma_cm_event next_event(struct rdma_event_channel *channel) {
    struct rdma_cm_event *event;
    check(rdma_get_cm_event(channel, &event) == 0, "rdma_get_cm_event");
    struct rdma_cm_event copy = *event;
    rdma_ack_cm_event(event);
    return copy;
}

static bool make_queues(struct connection *c) {
    c->cq = ibv_create_cq(c->id->verbs, DEPTH, NULL, NULL, 0);
    struct ibv_qp_init_attr attr = {
        .qp_type = IBV_QPT_RC,
        .send_cq = c->cq,
        .recv_cq = c->cq,
        .cap = {.max_send_wr = 1, .max_recv_wr = DEPTH},
        .sq_sig_all = 1,
    };
    return c->cq != NULL && rdma_create_qp(c->id, NULL, &attr) == 0;
}

// Errors are ignored, since every call may fail on a device that has been removed.
static void abandon(struct connection *c) {
    if (c->id != NULL && c->id->qp != NULL)
        rdma_destroy_qp(c->id);
    if (c->cq != NULL)
        ibv_destroy_cq(c->cq);
    if (c->id != NULL)
        rdma_destroy_id(c->id);
    *c = (struct connection){0};
}

// The sender.

// device_failure returns what has happened to the connection's device, if anything has.
static const char *device_failure(const struct connection *c) {
    struct ibv_async_event event;
    while (readable(c->id->verbs->async_fd, 0)) {
        if (ibv_get_async_event(c->id->verbs, &event) != 0)
            return "the device has gone";
        ibv_ack_async_event(&event);
        if (event.event_type == IBV_EVENT_PORT_ERR || event.event_type == IBV_EVENT_DEVICE_FATAL)
            return ibv_event_type_str(event.event_type);
    }
    return NULL;
}

// Each of the next functions returns NULL, or else why the path has failed.

static const char *await(const struct connection *c, enum rdma_cm_event_type wanted) {
    while (!readable(c->id->channel->fd, PACE_MS)) {
        const char *failure = wanted == RDMA_CM_EVENT_ESTABLISHED ? device_failure(c) : NULL;
        if (failure != NULL)
            return failure;
    }
    enum rdma_cm_event_type got = next_event(c->id->channel).event;
    return got == wanted ? NULL : rdma_event_str(got);
}

static const char *dial(struct connection *c, struct rdma_event_channel *channel, struct rdma_addrinfo *to) {
    const char *failure;
    check(rdma_create_id(channel, &c->id, NULL, RDMA_PS_TCP) == 0, "rdma_create_id");
    if (rdma_resolve_addr(c->id, NULL, to->ai_dst_addr, RESOLVE_MS) != 0)
        return strerror(errno);
    failure = await(c, RDMA_CM_EVENT_ADDR_RESOLVED);
    if (failure != NULL)
        return failure;

    // A port that was down before the device was opened raises no event.
    struct ibv_port_attr port;
    if (ibv_query_port(c->id->verbs, c->id->port_num, &port) != 0 || port.state != IBV_PORT_ACTIVE)
        return "the port is not active";
    if (rdma_resolve_route(c->id, RESOLVE_MS) != 0)
        return strerror(errno);
    failure = await(c, RDMA_CM_EVENT_ROUTE_RESOLVED);
    if (failure != NULL)
        return failure;
    if (!make_queues(c) || rdma_connect(c->id, &(struct rdma_conn_param){.retry_count = 7, .rnr_retry_count = 7}) != 0)
        return strerror(errno);
    return await(c, RDMA_CM_EVENT_ESTABLISHED);
}

// dial_patiently tries again after a rejection, as the receiver may not be listening yet.
static const char *dial_patiently(struct connection *c, struct rdma_event_channel *channel, const char *address) {
    struct rdma_addrinfo *to;
    check(rdma_getaddrinfo(address, PORT, &(struct rdma_addrinfo){.ai_port_space = RDMA_PS_TCP}, &to) == 0, address);
    const char *failure = dial(c, channel, to), *rejected = rdma_event_str(RDMA_CM_EVENT_REJECTED);
    for (int tries = 1; failure != NULL && strcmp(failure, rejected) == 0 && tries < CONNECT_TRIES; tries++) {
        abandon(c);
        poll(NULL, 0, 10 * PACE_MS);
        failure = dial(c, channel, to);
    }
    rdma_freeaddrinfo(to);
    return failure;
}

static const char *send_one(const struct connection *c, uint32_t number) {
    struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = htonl(number)};
    int error = ibv_post_send(c->id->qp, &wr, &bad);
    if (error != 0)
        return strerror(error);
    for (;;) {
        poll(NULL, 0, PACE_MS);
        const char *failure = device_failure(c);
        if (failure != NULL)
            return failure;
        struct ibv_wc wc;
        if (ibv_poll_cq(c->cq, 1, &wc) == 1)
            return wc.status == IBV_WC_SUCCESS ? NULL : ibv_wc_status_str(wc.status);
    }
}

static int send_all(struct rdma_event_channel *channel, uint32_t count, char **addresses) {
    uint32_t sent = 0;
    for (; *addresses != NULL; addresses++) {
        struct connection c = {0};
        const char *failure = dial_patiently(&c, channel, *addresses);
        if (failure == NULL)
            printf("sender: on %s from message %u\n", device_of(&c), sent);
        while (failure == NULL && sent < count) {
            failure = send_one(&c, sent);
            sent += failure == NULL;
        }
        if (failure == NULL) {
            printf("sender: all %u acknowledged, the last on %s\n", count, device_of(&c));
            rdma_disconnect(c.id);
            abandon(&c);
            return 0;
        }
        printf("sender: leaving %s: %s\n", *addresses, failure);
        abandon(&c);
    }
    printf("sender: no address is left, at message %u\n", sent);
    return 1;
}

// The receiver.

static bool post_receive(const struct connection *c) {
    struct ibv_recv_wr *bad, wr = {0};
    return ibv_post_recv(c->id->qp, &wr, &bad) == 0;
}

static void accept_request(struct connection *c, struct rdma_cm_id *request) {
    abandon(c);
    c->id = request;
    bool ok = make_queues(c);
    for (int i = 0; ok && i < DEPTH; i++)
        ok = post_receive(c);
    if (!ok || rdma_accept(c->id, &(struct rdma_conn_param){.rnr_retry_count = 7}) != 0)
        abandon(c);
}

// take_messages returns how many messages have been received in all.
static uint32_t take_messages(const struct connection *c, uint32_t received) {
    struct ibv_wc wc;
    while (c->cq != NULL && ibv_poll_cq(c->cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS) {
        uint32_t number = ntohl(wc.imm_data);
        if (number > received) {
            printf("receiver: message %u was lost\n", received);
            exit(1);
        }
        received += number == received;
        post_receive(c); // if this fails, so has the connection, and the sender will make another
    }
    return received;
}

static int receive_all(struct rdma_event_channel *channel, uint32_t count) {
    // The wildcard address listens on every device.
    struct rdma_cm_id *listener;
    struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons((uint16_t)atoi(PORT))};
    check(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) == 0, "rdma_create_id");
    check(rdma_bind_addr(listener, (struct sockaddr *)&any) == 0 && rdma_listen(listener, 1) == 0, "listening");

    struct connection c = {0};
    for (uint32_t received = 0;;) {
        bool news = readable(channel->fd, PACE_MS);
        received = take_messages(&c, received);
        if (!news)
            continue;
        struct rdma_cm_event event = next_event(channel);
        if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
            accept_request(&c, event.id);
        else if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL && event.id == c.id)
            abandon(&c);
        else if (event.event == RDMA_CM_EVENT_DISCONNECTED && received == count)
            break;
    }
    printf("receiver: all %u, each once and in order\n", count);
    abandon(&c);
    return 0;
}

int main(int argc, char **argv) {
    bool sends = argc > 3 && strcmp(argv[1], "send") == 0, receives = argc == 3 && strcmp(argv[1], "receive") == 0;
    int count = sends || receives ? atoi(argv[2]) : 0;
    if (count < 1) {
        fprintf(stderr, "usage: %s receive COUNT\n       %s send COUNT ADDRESS...\n", argv[0], argv[0]);
        return 2;
    }
    setlinebuf(stdout);
    struct rdma_event_channel *channel = rdma_create_event_channel();
    check(channel != NULL, "rdma_create_event_channel");
    return sends ? send_all(channel, (uint32_t)count, argv + 3) : receive_all(channel, (uint32_t)count);
}
