// Point-to-point, collective and one-sided MPI calls among any number of ranks. Every word that arrives is checked.
#include <mpi.h>
#include <stdio.h>

// The longest message, in words: past the size at which MPI libraries change from eager sends to a rendezvous.
#define MOST 100000
#define MOST_RANKS 16
#define WORLD MPI_COMM_WORLD

static int rank, ranks, left, right;
static int out[MOST * MOST_RANKS], in[MOST * MOST_RANKS];

// word differs by sender, message length and place, so that stale or misplaced data cannot pass.
static int word(int sender, int count, int i) { return sender * 1000003 + count * 7 + i; }

static void fill(int *words, int sender, int count) {
    for (int i = 0; i < count; i++)
        words[i] = word(sender, count, i);
}

static void expect(const char *call, int got, int want) {
    if (got != want) {
        fprintf(stderr, "rank %d: %s gave %d, want %d\n", rank, call, got, want);
        MPI_Abort(WORLD, 1);
    }
}

static void expect_from(const char *call, const int *words, int sender, int count) {
    for (int i = 0; i < count; i++)
        expect(call, words[i], word(sender, count, i));
}

static void point_to_point(int count) {
    fill(out, rank, count);
    MPI_Sendrecv(out, count, MPI_INT, right, 0, in, count, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
    expect_from("MPI_Sendrecv", in, left, count);
}

static void collectives(int count) {
    fill(out, rank, count);
    MPI_Allreduce(out, in, count, MPI_INT, MPI_MAX, WORLD);
    expect_from("MPI_Allreduce", in, ranks - 1, count);

    MPI_Bcast(out, count, MPI_INT, 0, WORLD);
    expect_from("MPI_Bcast", out, 0, count);

    for (int to = 0; to < ranks; to++)
        fill(out + to * count, rank * ranks + to, count);
    MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, WORLD);
    for (int from = 0; from < ranks; from++)
        expect_from("MPI_Alltoall", in + from * count, from * ranks + rank, count);
}

static void put_and_get(MPI_Win window, const int *exposed, int count) {
    fill(out, rank, count);
    MPI_Win_fence(0, window);
    MPI_Put(out, count, MPI_INT, right, 0, count, MPI_INT, window);
    MPI_Win_fence(0, window);
    expect_from("MPI_Put", exposed, left, count);

    MPI_Get(in, count, MPI_INT, right, 0, count, MPI_INT, window);
    MPI_Win_fence(0, window);
    expect_from("MPI_Get", in, rank, count);
}

// Each rank takes a ticket from a counter at rank 0, and no two may get the same.
static void take_tickets(MPI_Win window, int *exposed) {
    const int one = 1;
    int ticket, taken;
    exposed[0] = 0;
    MPI_Win_fence(0, window);
    MPI_Fetch_and_op(&one, &ticket, MPI_INT, 0, 0, MPI_SUM, window);
    MPI_Win_fence(0, window);
    int mine = 1 << ticket;
    MPI_Allreduce(&mine, &taken, 1, MPI_INT, MPI_BOR, WORLD);
    expect("MPI_Fetch_and_op", taken, (1 << ranks) - 1);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    if (ranks < 2 || ranks > MOST_RANKS) {
        fprintf(stderr, "start 2 to %d ranks, not %d\n", MOST_RANKS, ranks);
        MPI_Abort(WORLD, 2);
    }
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;

    int *exposed;
    MPI_Win window;
    MPI_Win_allocate(MOST * sizeof *exposed, sizeof *exposed, MPI_INFO_NULL, WORLD, &exposed, &window);
    for (int count = 1; count <= MOST; count *= 10) {
        point_to_point(count);
        collectives(count);
        put_and_get(window, exposed, count);
    }
    take_tickets(window, exposed);
    MPI_Win_free(&window);
    if (rank == 0) {
        printf("%d ranks: all data is right\n", ranks);
        fflush(stdout);
    }
    return MPI_Finalize();
}
