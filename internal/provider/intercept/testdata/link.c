// What a program sees of its interface. It runs in a network namespace, where that has an MTU of 1500.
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

int main(int argc, char **argv) {
    CHECK(argc == 2 && IS("mtu"));
    small_link();
}
