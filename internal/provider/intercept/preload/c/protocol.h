// What the library and the supervisor say to each other. ../protocol.go has the other half.
#pragma once

#include <linux/filter.h>
#include <stdatomic.h>
#include <stdint.h>

#define MAX_PRIVATE_DEVICES 16

struct private_device {
    char name[16];
    uint8_t address[16]; // as a GID
};

// The supervisor writes these into its copy of the library, so a program needs nothing but LD_PRELOAD.
struct settings {
    char mark[16];    // how the supervisor finds this place
    char dir[96];     // the run's folder, which also names its abstract socket
    uint64_t network; // the inode of the supervisor's network namespace
    uint32_t uid;
    uint32_t filter_length; // 0 if no filter may be used
    struct sock_filter filter[256];
    uint32_t private_count; // 0 unless the devices are on a private network
    struct private_device private_devices[MAX_PRIVATE_DEVICES];
    uint32_t watching; // the supervisor wants to hear of each post and poll
};

enum request_kind {
    REQUEST_CALL = 1,      // carry out a system call
    REQUEST_TOOK,          // the answer to REPLY_TAKE: number is the descriptor's, or -errno
    REQUEST_HELLO,         // would you serve me?
    REQUEST_LISTENER,      // serve the seccomp listener that comes with this; number is 1 if the thread is about to end
    REQUEST_DOORBELL_PAGE, // send the doorbell page
};

struct request {
    uint32_t kind;
    int32_t thread;
    int64_t number;
    uint64_t args[6];
    uint64_t pc, sp, fp; // of the wrapper that made the call, from which the supervisor can walk the stack
};

// A call that Linux does not have: realpath(path, buffer, size, located).
#define CALL_REALPATH 0x10000
// And another: unmapping(address, length, newest region, when). It returns the number of the process's regions.
#define CALL_UNMAPPING 0x10001
enum unmapping { ABOUT_TO_UNMAP, HAVE_UNMAPPED, ABOUT_TO_DETACH, HAVE_DISCARDED, HAVE_REMOVED, ABOUT_TO_REMAP };

// Commands of the verbs device that Linux does not have. ../../../abi/notice.go has the other half.
enum notice_kind { NOTICE_POLLED = 0x100, NOTICE_SEND_REFUSED, NOTICE_RECV_POSTED, NOTICE_SRQ_POSTED };

struct notice {
    uint32_t kind;
    uint16_t in_words, out_words;
    uint32_t handle, error;
    uint64_t id, length; // with an error, these and the rest describe the request that was refused
    uint32_t sges, opcode, is_inline, unused;
};

enum reply_kind {
    REPLY_RESULT = 1,   // value is the result, or -errno
    REPLY_NOT_OURS,     // the call is the kernel's after all
    REPLY_TAKE,         // keep the descriptor that comes with this; value is 1 for close-on-exec
    REPLY_CONTEXT,      // value points at an ibv_context on the device; more follows
    REPLY_REGION,       // value numbers a new region; more follows
    REPLY_REFUSED,      // the supervisor has no room for this connection; value is -errno
    REPLY_DESTROYED,    // value has the handle of an object that is about to be freed, and above that its offset
    REPLY_ID_DESTROYED, // value points at an rdma_cm_id that is about to be freed; more follows both
};

// The library sets this bit in the handle of a destroyed object whose memory it keeps.
#define DESTROYED_BIT 0x80000000u

struct reply {
    int64_t kind;
    int64_t value;
};

// An open device is a pipe or a memory file with these permissions, which no real file has.
#define DEVICE_PERMISSIONS 01606
// An RDMA netlink socket is one of another protocol, with these.
#define NETLINK_PERMISSIONS 01604

// Each queue pair's handle has a place on the doorbell page, through which a post needs no system call.
#define DOORBELL_SLOTS 16384
#define FIRST_QP_HANDLE 0x40000000u

struct doorbell_page {
    _Alignas(64) atomic_uint rung; // some bit of posted is set; the supervisor sleeps on this word
    _Alignas(64) atomic_uint asleep;
    _Alignas(64) atomic_uint yields; // counts the times that a program yielded the CPU
    _Alignas(64) atomic_uint work;   // counts the supervisor's doorbells and copies
    _Alignas(64) atomic_ullong posted[DOORBELL_SLOTS / 64];
    atomic_uint accepts[DOORBELL_SLOTS]; // the queue pair's state allows a post
};
