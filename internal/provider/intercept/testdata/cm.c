// librdmacm while it is starting. Its other threads then use the commands for addresses of any family.
#include <dlfcn.h>
#include <unistd.h>

#include "loopback.h"

static struct rdma_cm_event *next_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type) {
    struct rdma_cm_event *event = NULL;
    CHECK(rdma_get_cm_event(channel, &event) == 0 && event->event == type);
    return event;
}

static void connect_to_own_listener(void) {
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *listener, *active;
    struct sockaddr_in address = {.sin_family = AF_INET};
    CHECK(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) == 0);
    CHECK(rdma_bind_addr(listener, (struct sockaddr *)&address) == 0 && rdma_listen(listener, 1) == 0);
    address.sin_port = rdma_get_src_port(listener);
    CHECK(address.sin_port != 0 && rdma_create_id(channel, &active, NULL, RDMA_PS_TCP) == 0);
    CHECK(rdma_resolve_addr(active, NULL, (struct sockaddr *)&address, 1000) == 0);
    rdma_ack_cm_event(next_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED));
    CHECK(rdma_resolve_route(active, 1000) == 0);
    rdma_ack_cm_event(next_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED));

    union ibv_gid gid;
    const struct ibv_sa_path_rec *path = active->route.path_rec;
    CHECK(ibv_query_gid(active->verbs, 1, 0, &gid) == 0 && active->route.num_paths == 1);
    CHECK(memcmp(&active->route.addr.addr.ibaddr.sgid, &gid, 16) == 0 && memcmp(&path->dgid, &gid, 16) == 0);
    CHECK(path->mtu == IBV_MTU_4096 && path->pkey == 0xffff && path->hop_limit == 64 && path->reversible);
    CHECK(rdma_connect(active, &(struct rdma_conn_param){.qp_num = 2}) == 0);
    CHECK(rdma_get_dst_port(next_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST)->id) == rdma_get_src_port(active));
}

static int binds;

// The library would keep to those commands if its first bind, of an AF_IB address, succeeded.
ssize_t write(int fd, const void *bytes, size_t size) {
    enum { BIND = 20, BIND_SIZE = 144 }; // <rdma/rdma_user_cm.h> clashes with the library's header
    if (size == BIND_SIZE && *(const uint32_t *)bytes == BIND && binds++ == 0)
        return (ssize_t)size;
    return ((__typeof__(&write))dlsym(RTLD_NEXT, "write"))(fd, bytes, size);
}

int main(void) {
    connect_to_own_listener();
    CHECK(binds == 2);
}
