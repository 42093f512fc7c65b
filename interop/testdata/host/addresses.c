// addresses OWN: prints what RDMA CM says about each kind of address. OWN is the device's, in 192.0.2.0/24, where
// nobody has 192.0.2.77, on a host with no default route. The output is the same on every such host.
#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PORT = 7471, TIMEOUT_MS = 700 };

static const char *own;
static struct rdma_event_channel *channel;

static struct sockaddr *address(const char *text, int port) {
    struct addrinfo *found, hints = {.ai_flags = AI_NUMERICHOST};
    char service[8];
    snprintf(service, sizeof service, "%d", port);
    if (text == NULL)
        return NULL;
    if (getaddrinfo(strcmp(text, "own") == 0 ? own : text, service, &hints, &found) != 0)
        abort();
    return found->ai_addr;
}

static void print_address(const char *label, struct sockaddr *a) {
    char text[NI_MAXHOST] = "none";
    getnameinfo(a, sizeof(struct sockaddr_in6), text, sizeof text, NULL, 0, NI_NUMERICHOST);
    printf(", %s %s", label, strcmp(text, own) == 0 ? "own" : text);
}

static struct rdma_cm_id *new_id(enum rdma_port_space space) {
    struct rdma_cm_id *id;
    if (rdma_create_id(channel, &id, NULL, space) != 0)
        abort();
    return id;
}

static int succeeded(int status) {
    printf(" %s", status == 0 ? "ok" : strerrorname_np(errno));
    return status == 0;
}

static struct rdma_cm_event next_event(void) {
    struct rdma_cm_event *event, copy;
    if (rdma_get_cm_event(channel, &event) != 0)
        abort();
    copy = *event;
    rdma_ack_cm_event(event);
    printf(", %s %d", rdma_event_str(copy.event), copy.status);
    return copy;
}

static void finish(struct rdma_cm_id *id) {
    rdma_destroy_id(id);
    printf("\n");
}

static void try_bind(const char *local) {
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
    printf("bind %s:", local);
    if (succeeded(rdma_bind_addr(id, address(local, PORT)))) {
        printf(", %s", id->verbs ? "device" : "no device");
        print_address("local", rdma_get_local_addr(id));
        printf(", again");
        succeeded(rdma_bind_addr(id, address(local, PORT + 1)));
    }
    finish(id);
}

static void try_sharing(const char *first, const char *second) {
    struct rdma_cm_id *holder = new_id(RDMA_PS_TCP), *id = new_id(RDMA_PS_TCP);
    printf("bind %s, then %s:", first, second);
    succeeded(rdma_bind_addr(holder, address(first, PORT)));
    succeeded(rdma_bind_addr(id, address(second, PORT)));
    rdma_destroy_id(holder);
    finish(id);
}

static long now_ms(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000 + t.tv_nsec / 1000000;
}

static void try_resolve(const char *src, const char *dst) {
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
    long start = now_ms();
    printf("resolve %s from %s:", dst, src ? src : "anywhere");
    if (succeeded(rdma_resolve_addr(id, address(src, 0), address(dst, PORT), TIMEOUT_MS))) {
        struct rdma_cm_event event = next_event();
        if (event.event == RDMA_CM_EVENT_ADDR_RESOLVED) {
            print_address("local", rdma_get_local_addr(id));
            print_address("peer", rdma_get_peer_addr(id));
        } else if (event.status == -ETIMEDOUT) {
            printf(now_ms() - start < TIMEOUT_MS - 20 ? ", early" : ", after the timeout");
        }
    }
    finish(id);
}

static void try_listener(const char *local) {
    struct rdma_cm_id *listener = new_id(RDMA_PS_TCP), *id = new_id(RDMA_PS_TCP);
    printf("connect to own, listening on %s:", local);
    succeeded(rdma_bind_addr(listener, address(local, PORT)));
    succeeded(rdma_listen(listener, 1));
    if (succeeded(rdma_resolve_addr(id, NULL, address("own", PORT), TIMEOUT_MS)))
        next_event();
    if (succeeded(rdma_resolve_route(id, TIMEOUT_MS)))
        next_event();
    if (succeeded(rdma_connect(id, &(struct rdma_conn_param){.qp_num = 99}))) {
        struct rdma_cm_event event = next_event();
        if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
            print_address("local", rdma_get_local_addr(event.id));
            rdma_destroy_id(event.id);
            next_event();
        }
    }
    rdma_destroy_id(listener);
    finish(id);
}

static void try_join(const char *local, const char *group) {
    struct rdma_cm_id *id = new_id(RDMA_PS_UDP);
    printf("join %s on %s:", group, local);
    succeeded(rdma_bind_addr(id, address(local, 0)));
    if (succeeded(rdma_join_multicast(id, address(group, 0), NULL)))
        printf(", hop limit %d", next_event().param.ud.ah_attr.grh.hop_limit);
    finish(id);
}

#define COUNT(array) (sizeof(array) / sizeof *(array))

int main(int argc, char **argv) {
    const char *locals[] = {"own", "0.0.0.0",    "::",           "127.0.0.1", "127.0.0.9",
                            "::1", "192.0.2.77", "2001:db8::77", "fe80::1"};
    const char *peers[] = {"own",        "0.0.0.0",      "127.0.0.1",     "::1",
                           "192.0.2.77", "198.51.100.1", "2001:db8:1::1", "fe80::1"};
    const char *holders[] = {"own", "0.0.0.0", "127.0.0.1", "::"};
    channel = rdma_create_event_channel();
    if (argc != 2 || channel == NULL)
        return 2;
    own = argv[1];
    for (size_t i = 0; i < COUNT(locals); i++)
        try_bind(locals[i]);
    for (size_t i = 0; i < COUNT(holders); i++)
        for (size_t j = 0; j < COUNT(holders); j++)
            try_sharing(holders[i], holders[j]);
    for (size_t i = 0; i < COUNT(peers); i++)
        try_resolve(NULL, peers[i]);
    try_resolve("own", "own");
    try_resolve("own", "127.0.0.1");
    try_resolve("own", "192.0.2.77");
    try_resolve("own", "198.51.100.1");
    try_resolve("own", "2001:db8::77");
    try_resolve("own", "239.1.2.3");
    try_resolve(NULL, "239.1.2.3");
    try_resolve("0.0.0.0", "own");
    try_resolve("127.0.0.1", "127.0.0.1");
    try_resolve("127.0.0.1", "192.0.2.77");
    try_resolve("192.0.2.77", "own");
    for (size_t i = 0; i < COUNT(holders); i++)
        try_listener(holders[i]);
    try_join("own", "239.1.2.3");
    try_join("0.0.0.0", "239.1.2.3");
    try_join("127.0.0.1", "239.1.2.3");
    return 0;
}
