// What signals and job control do to the device's calls, and to ordinary ones.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "loopback.h"

static atomic_int handled;

static void note(int number) { handled += number > 0; }

static void handle(int number, int flags) {
    CHECK(sigaction(number, &(struct sigaction){.sa_handler = note, .sa_flags = flags}, NULL) == 0);
}

static void start_timer(int microseconds) {
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL) == 0);
}

// None of these calls is one that the kernel would interrupt.
static void under_a_timer(void) {
    struct loopback l = open_device();
    connect_to_itself(&l);
    int ends[2];
    CHECK(pipe(ends) == 0 && dup2(ends[1], 1000) == 1000);
    check_cm();
    handle(SIGALRM, 0);
    start_timer(500);
    for (char byte = 0; handled < 1000;) {
        struct stat file;
        CHECK(stat("/etc/passwd", &file) == 0 && access("/etc/passwd", R_OK) == 0);
        CHECK(close(open("/dev/null", O_RDONLY)) == 0);
        CHECK(write(1000, &byte, 1) == 1 && read(ends[0], &byte, 1) == 1);
        CHECK(ibv_req_notify_cq(l.cq, 0) == 0);
        check_write(&l);
        check_cm();
    }
}

static void *wait_for_event(void *channel) {
    take_event(channel);
    return NULL;
}

static void *wait_with_signals(void *channel) {
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    return wait_for_event(channel);
}

// With SA_RESTART, a signal for the process ends no thread's wait, whichever thread takes it.
static void restarted(void) {
    sigset_t timer;
    sigemptyset(&timer);
    sigaddset(&timer, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &timer, NULL);
    handle(SIGALRM, SA_RESTART);
    struct rdma_event_channel *channels[3];
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) {
        CHECK(channels[i] = rdma_create_event_channel());
        CHECK(pthread_create(&threads[i], NULL, wait_with_signals, channels[i]) == 0);
    }
    start_timer(5000);
    while (handled < 8)
        usleep(1000);
    start_timer(0);
    for (int i = 0; i < 3; i++) {
        cause_event(channels[i]);
        CHECK(pthread_join(threads[i], NULL) == 0);
    }
}

static void interrupted(void) {
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_event *event;
    handle(SIGALRM, 0);
    start_timer(100000);
    CHECK(rdma_get_cm_event(channel, &event) < 0 && errno == EINTR && handled > 0);
}

static pthread_t start_waiting(struct rdma_event_channel *channel) {
    pthread_t thread;
    CHECK(channel != NULL && pthread_create(&thread, NULL, wait_for_event, channel) == 0);
    usleep(200000); // if it is not waiting by then, less is tested
    return thread;
}

static void cancelled(void) {
    void *result = NULL;
    pthread_t thread = start_waiting(rdma_create_event_channel());
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
}

// The whole process stops, and its wait goes on afterwards.
static void stopped(void) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        struct rdma_event_channel *channel = rdma_create_event_channel();
        pthread_t thread = start_waiting(channel);
        raise(SIGSTOP);
        cause_event(channel);
        exit(pthread_join(thread, NULL));
    }
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    check_cm(); // it holds up nobody else
    CHECK(kill(child, SIGCONT) == 0 && waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    (IS("timer")         ? under_a_timer
     : IS("restarted")   ? restarted
     : IS("interrupted") ? interrupted
     : IS("cancelled")   ? cancelled
                         : stopped)();
}
