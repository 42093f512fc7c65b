// libfabric gives a device connected endpoints only if getifaddrs shows its address on an interface that is not a
// loopback. The devices of a private network are on no interface, so libfabric, and nobody else, is shown one for each.
#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <string.h>

#include "preload.h"

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

// These go at the end of every list. glibc's freeifaddrs frees a list as one block, without walking it.
static struct {
    struct ifaddrs entry;
    union address address, mask;
} interfaces[MAX_PRIVATE_DEVICES];

static void set_address(union address *to, const struct in6_addr *from, bool is_v4) {
    if (is_v4)
        to->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {from->s6_addr32[3]}};
    else
        to->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_addr = *from};
}

__attribute__((constructor)) static void describe_interfaces(void) {
    const struct in6_addr one_host = {.s6_addr32 = {~0u, ~0u, ~0u, ~0u}};
    for (uint32_t i = 0; i < settings.private_count; i++) {
        struct private_device *device = &settings.private_devices[i];
        struct in6_addr address;
        memcpy(&address, device->address, sizeof address);
        set_address(&interfaces[i].address, &address, IN6_IS_ADDR_V4MAPPED(&address));
        set_address(&interfaces[i].mask, &one_host, IN6_IS_ADDR_V4MAPPED(&address));
        interfaces[i].entry = (struct ifaddrs){
            .ifa_next = i + 1 < settings.private_count ? &interfaces[i + 1].entry : NULL,
            .ifa_name = device->name,
            .ifa_flags = IFF_UP | IFF_RUNNING,
            .ifa_addr = &interfaces[i].address.any,
            .ifa_netmask = &interfaces[i].mask.any,
        };
    }
}

static bool is_libfabric(void *code) {
    Dl_info object;
    if (dladdr(code, &object) == 0 || object.dli_fname == NULL)
        return false;
    return strstr(object.dli_fname, "libfabric.so") != NULL || strstr(object.dli_fname, "libverbs-fi.so") != NULL;
}

EXPORT int getifaddrs(struct ifaddrs **list) {
    int result = NEXT(getifaddrs)(list);
    if (result != 0 || *list == NULL || settings.private_count == 0 || !is_libfabric(__builtin_return_address(0)))
        return result;
    struct ifaddrs *last = *list;
    while (last->ifa_next != NULL)
        last = last->ifa_next;
    last->ifa_next = &interfaces[0].entry;
    return 0;
}
