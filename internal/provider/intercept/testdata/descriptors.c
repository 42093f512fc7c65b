// What the program does with descriptors must not upset the device, nor the reverse.
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "loopback.h"

static void set_limit(rlim_t files) { CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files, 4096}) == 0); }

static void many(void) {
    set_limit(4096);
    while (dup(0) < 1100)
        continue;
    check_cm();
}

static atomic_bool done;

static void *use_own_files(void *unused) {
    while (!done) {
        eventfd_t value = 0;
        int fd = eventfd(7, EFD_NONBLOCK);
        usleep(200);
        CHECK(eventfd_read(fd, &value) == 0 && value == 7 && close(fd) == 0);
        usleep(50);
    }
    return unused;
}

static void racing(void) {
    set_limit(4096);
    check_cm();
    while (dup(0) < 1022)
        continue;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, use_own_files, NULL) == 0);
    for (int i = 0; i < 500; i++) {
        struct rdma_event_channel *channel = rdma_create_event_channel();
        CHECK(channel != NULL);
        rdma_destroy_event_channel(channel);
    }
    done = 1;
    CHECK(pthread_join(thread, NULL) == 0);
}

static void *query_often(void *context) {
    struct ibv_port_attr port;
    for (int i = 0; i < 200; i++)
        CHECK(ibv_query_port(context, 1, &port) == 0);
    return NULL;
}

static void none_free(void) {
    struct loopback l = open_device();
    connect_to_itself(&l);
    set_limit(64);
    while (dup(0) >= 0)
        continue;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, query_often, l.context) == 0);
    query_often(l.context);
    check_write(&l);
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK(ibv_create_comp_channel(l.context) == NULL && errno == EMFILE);
}

static int count_open(void) {
    int count = 0;
    for (int fd = 0; fd < 1024; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static void tidy(void) {
    int before = count_open();
    struct loopback l = open_device();
    connect_to_itself(&l);
    check_write(&l);
    close_device(&l);
    CHECK(count_open() == before);
}

// A daemon closes what it does not know, and uses the numbers again.
static void swept(void) {
    struct loopback l = open_device();
    connect_to_itself(&l);
    int ends[2];
    CHECK(pipe2(ends, O_NONBLOCK) == 0);
    for (int fd = ends[1] + 1; fd < 1000; fd++)
        CHECK(fd == l.context->cmd_fd || dup2(ends[1], fd) == fd);
    check_write(&l);
    char byte;
    CHECK(read(ends[0], &byte, 1) < 0 && errno == EAGAIN);
}

static void forked(void) {
    struct loopback l = open_device();
    int status;
    pid_t child = fork();
    query_often(l.context);
    if (child == 0)
        _exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void duplicated(void) {
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_event *event;
    CHECK(channel != NULL);
    int copy = dup(channel->fd);
    CHECK(close(channel->fd) == 0 && fcntl(copy, F_SETFL, O_NONBLOCK) == 0);
    channel->fd = copy;
    struct pollfd state = {copy, POLLIN, 0};
    cause_event(channel);
    cause_event(channel);
    for (int i = 0; i < 2; i++) {
        CHECK(poll(&state, 1, -1) == 1);
        take_event(channel);
    }
    CHECK(poll(&state, 1, 0) == 0 && rdma_get_cm_event(channel, &event) < 0 && errno == EAGAIN);
}

// The supervisor, whose limit is the same, keeps more descriptors than we do.
static void exhaust(void) {
    struct loopback l = open_device();
    int channel, last = -1;
    while ((channel = open("/dev/infiniband/rdma_cm", O_RDWR)) >= 0)
        last = channel;
    CHECK(errno == EMFILE && dup(0) >= 0 && last >= 0);
    CHECK(ibv_create_comp_channel(l.context) == NULL && errno == EMFILE);
    pid_t child = fork();
    if (child == 0)
        _exit(open("/dev/infiniband/rdma_cm", O_RDWR) >= 0 || errno != EMFILE);
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    close(last);
    while (ibv_create_comp_channel(l.context) == NULL)
        usleep(1000);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    (IS("many")        ? many
     : IS("racing")    ? racing
     : IS("none-free") ? none_free
     : IS("tidy")      ? tidy
     : IS("swept")     ? swept
     : IS("exhaust")   ? exhaust
     : IS("forked")    ? forked
                       : duplicated)();
}
