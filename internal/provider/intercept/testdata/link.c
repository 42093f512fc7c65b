// What a program sees of its interface. It runs in a network namespace, where that has an MTU of 1500.
#include <poll.h>

#include "loopback.h"

// The path MTU is 4096.
static void small_link(void) {
    static char buffer[8192];
    struct loopback l = open_device();
    connect_to_itself(&l);
    check_write(&l);
    CHECK(post_write(l.qp, ibv_reg_mr(l.pd, buffer, sizeof buffer, ACCESS)) == 0);
    CHECK(await_status(&l) == IBV_WC_RETRY_EXC_ERR);
}

static void await_gid_change(const struct loopback *l, const char *command) {
    struct ibv_async_event event;
    CHECK(system(command) == 0);
    CHECK(ibv_get_async_event(l->context, &event) == 0 && event.event_type == IBV_EVENT_GID_CHANGE);
    ibv_ack_async_event(&event);
}

static void address_goes_and_returns(void) {
    struct loopback l = open_device();
    struct ibv_gid_entry entry;
    CHECK(ibv_query_gid_ex(l.context, 1, 1, &entry, 0) == 0);
    struct ibv_ah_attr self = {.grh.dgid = entry.gid, .is_global = 1, .port_num = 1};
    await_gid_change(&l, "ip address add 192.0.2.9/32 dev lo && ip address del 192.0.2.1/32 dev lo");
    CHECK(ibv_query_gid_ex(l.context, 1, 1, &entry, 0) == ENODATA);
    CHECK(ibv_create_ah(l.pd, &self) == NULL && errno == ENODATA);
    await_gid_change(&l, "ip address add 192.0.2.1/32 dev lo && ip address change 192.0.2.1/32 dev lo");
    connect_to_itself(&l);
    check_write(&l);
    CHECK(poll(&(struct pollfd){l.context->async_fd, POLLIN, 0}, 1, 0) == 0);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    (IS("mtu") ? small_link : address_goes_and_returns)();
}
