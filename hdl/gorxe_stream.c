// The socket behind gorxe_stream.sv. docs/simulation.md describes what goes over it.
// It needs POSIX, and is valid C and C++, since simulators compile it as either.

#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#ifndef MSG_NOSIGNAL
#define MSG_NOSIGNAL 0
#endif

// A message starts with a frame's length, or with one of these.
#define WORD_TIME 0x80000001u
#define WORD_RUN 0x80000002u
#define WORD_RESET 0x80000003u
#define RUN_FREE UINT64_MAX

enum {
  MAX_FRAME = 1 << 16,
  LAST = 0x100,     // marks a frame's last byte
  POLL_EVERY = 64,  // cycles between looks at the socket, when running free
  RETRY_MS = 20,
  CONNECT_TRIES = 60 * 1000 / RETRY_MS,
};

typedef struct frame {
  struct frame *next;
  size_t length, taken;  // its bytes follow it in memory
} frame;

typedef struct {
  int fd;  // -1 once gorxe has gone
  uint64_t until;
  unsigned cycles;
  int reset_psn;  // -1 unless a reset is due
  frame *first, *last;
  size_t sending;  // bytes of the design's frame so far
  uint8_t out[4 + MAX_FRAME];
} stream;

static void *allocate(size_t size) {
  void *memory = calloc(1, size);
  if (!memory) abort();
  return memory;
}

static void put_be(uint8_t *to, uint64_t value, int bytes) {
  while (bytes-- > 0) *to++ = (uint8_t)(value >> 8 * bytes);
}

static void hang_up(stream *s) {
  close(s->fd);
  s->fd = -1;
}

static void send_all(stream *s, const uint8_t *data, size_t length) {
  for (size_t done = 0; s->fd >= 0 && done < length;) {
    ssize_t n = send(s->fd, data + done, length - done, MSG_NOSIGNAL);
    if (n > 0) {
      done += (size_t)n;
    } else if (errno != EINTR) {
      return;  // what gorxe sent before it went is still to be read
    }
  }
}

static bool receive_all(stream *s, uint8_t *data, size_t length) {
  for (size_t done = 0; s->fd >= 0 && done < length;) {
    ssize_t n = recv(s->fd, data + done, length - done, 0);
    if (n > 0) {
      done += (size_t)n;
    } else if (n == 0 || errno != EINTR) {
      hang_up(s);
    }
  }
  return s->fd >= 0;
}

static uint64_t receive_be(stream *s, size_t bytes) {
  uint8_t data[8] = {0};
  uint64_t value = 0;
  receive_all(s, data, bytes);
  for (size_t i = 0; i < bytes; i++) value = value << 8 | data[i];
  return value;
}

static void drop_first(stream *s) {
  frame *done = s->first;
  s->first = done->next;
  free(done);
}

static void receive_frame(stream *s, size_t length) {
  frame *f = (frame *)allocate(sizeof *f + length);
  f->length = length;
  if (!receive_all(s, (uint8_t *)(f + 1), length) || length == 0) {
    free(f);
    return;
  }
  *(s->first ? &s->last->next : &s->first) = f;
  s->last = f;
}

// Takes one message, and returns its first word.
static uint64_t receive_message(stream *s) {
  uint64_t word = receive_be(s, 4);
  if (word == WORD_RUN) {
    s->until = receive_be(s, 8);
  } else if (word == WORD_RESET) {
    s->reset_psn = (int)(receive_be(s, 8) & 0xffffff);
    s->sending = 0;
    while (s->first) drop_first(s);
  } else if (word <= MAX_FRAME) {
    receive_frame(s, (size_t)word);
  } else {
    fprintf(stderr, "gorxe_stream: unknown message %#llx; use the files of your gorxe's release\n",
            (unsigned long long)word);
    hang_up(s);
  }
  return word;
}

static int connect_to(int family, const struct sockaddr *address, socklen_t length) {
  int fd = socket(family, SOCK_STREAM, 0);
  if (fd < 0 || connect(fd, address, length) == 0) return fd;
  int why = errno;
  close(fd);
  errno = why;
  return -1;
}

static int dial_unix(const char *path) {
  struct sockaddr_un address;
  memset(&address, 0, sizeof address);
  address.sun_family = AF_UNIX;
  if (strlen(path) >= sizeof address.sun_path) {
    errno = ENAMETOOLONG;
    return -1;
  }
  memcpy(address.sun_path, path, strlen(path));
  return connect_to(AF_UNIX, (struct sockaddr *)&address, sizeof address);
}

static int dial_tcp(const char *address, const char *colon) {
  char host[64];
  int brackets = address[0] == '[';
  snprintf(host, sizeof host, "%.*s", (int)(colon - address) - 2 * brackets, address + brackets);
  struct addrinfo wanted, *found;
  memset(&wanted, 0, sizeof wanted);
  wanted.ai_family = brackets ? AF_INET6 : AF_INET;
  wanted.ai_socktype = SOCK_STREAM;
  if (getaddrinfo(host, colon + 1, &wanted, &found) != 0) {
    errno = EINVAL;
    return -1;
  }
  int fd = connect_to(found->ai_family, found->ai_addr, found->ai_addrlen), on = 1;
  freeaddrinfo(found);
  if (fd >= 0) setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return fd;
}

#ifdef __cplusplus
extern "C" {
#endif

// Connects to PATH or HOST:PORT, and gives gorxe a minute to start. Returns NULL if it cannot.
void *gorxe_connect(const char *address) {
  const char *colon = strchr(address, '/') ? NULL : strrchr(address, ':');
  for (int tries = 0; tries < CONNECT_TRIES; tries++) {
    int fd = colon ? dial_tcp(address, colon) : dial_unix(address);
    if (fd >= 0) {
      stream *s = (stream *)allocate(sizeof *s);
      s->fd = fd;
      s->reset_psn = -1;
      return s;
    }
    if (errno != ENOENT && errno != ECONNREFUSED) break;
    poll(NULL, 0, RETRY_MS);
  }
  fprintf(stderr, "gorxe_stream: %s: %s\n", address, strerror(errno));
  return NULL;
}

// Takes a byte from the design. Returns 0 if that makes its frame too long.
int gorxe_put(void *handle, char byte) {
  stream *s = (stream *)handle;
  if (s->sending == MAX_FRAME) return 0;
  s->out[4 + s->sending++] = (uint8_t)byte;
  return 1;
}

// Sends the bytes so far as a frame.
void gorxe_end_frame(void *handle) {
  stream *s = (stream *)handle;
  put_be(s->out, s->sending, 4);
  send_all(s, s->out, 4 + s->sending);
  s->sending = 0;
  if (s->until != RUN_FREE) s->until = 0;
}

// Gives gorxe its turn, if that is due. Returns the PSN of a reset that it asks for, or -1.
int gorxe_tick(void *handle, unsigned long long now_ns) {
  stream *s = (stream *)handle;
  if (s->until == RUN_FREE) {
    struct pollfd readable = {s->fd, POLLIN, 0};
    if (s->cycles++ % POLL_EVERY == 0 && poll(&readable, 1, 0) > 0) receive_message(s);
  } else if (now_ns >= s->until) {
    uint8_t message[12];
    put_be(message, WORD_TIME, 4);
    put_be(message + 4, now_ns, 8);
    send_all(s, message, sizeof message);
    for (uint64_t word = 0; s->fd >= 0 && word != WORD_RUN;) word = receive_message(s);
  }
  int psn = s->reset_psn;
  s->reset_psn = -1;
  return psn;
}

// Returns the next byte for the design, with LAST if it ends its frame, or -1.
int gorxe_get(void *handle) {
  stream *s = (stream *)handle;
  frame *f = s->first;
  if (!f) return -1;
  int byte = ((uint8_t *)(f + 1))[f->taken++];
  if (f->taken < f->length) return byte;
  drop_first(s);
  return byte | LAST;
}

// Says whether gorxe has gone, and the design has had all that it sent.
int gorxe_closed(void *handle) {
  const stream *s = (const stream *)handle;
  return s->fd < 0 && !s->first;
}

#ifdef __cplusplus
}
#endif
