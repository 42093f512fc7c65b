// Short and long messages, a collective and one-sided calls, between two ranks.
#include <mpi.h>

#include "../../programs/testdata/check.h"

#define COUNT 100000

int main(int argc, char **argv) {
    static int out[COUNT], in[COUNT];
    int rank, sum, *exposed;
    MPI_Win window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int peer = 1 - rank;
    for (int count = 1; count <= COUNT; count *= 10) {
        for (int round = 0; round < 5; round++) {
            out[count - 1] = rank + round;
            MPI_Sendrecv(out, count, MPI_INT, peer, 0, in, count, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK(in[count - 1] == peer + round);
        }
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(sum == 1);
    MPI_Win_allocate(sizeof out, sizeof *out, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, COUNT, MPI_INT, peer, 0, COUNT, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(exposed[COUNT - 1] == in[COUNT - 1]);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
