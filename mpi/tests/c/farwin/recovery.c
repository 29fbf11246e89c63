/* Revoking, agreeing and shrinking. With an argument, rank 1 of 4 dies half-way. */
#include <mpi-ext.h>
#include <signal.h>

#include "../check.h"

static int number, flag;

static int size_of(MPI_Group group) { return MPI_Group_size(group, &number), number; }

static void revoking_ends_every_wait_and_spares_the_rest(void) {
    static char large[1 << 20];
    MPI_Request request;
    MPI_Comm comm, whole;
    MPI_Win win;
    int *cell;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, comm, &cell, &win);
    MPI_Isend(large, sizeof large, MPI_CHAR, right, 1, comm, &request);
    CHECK(!MPIX_Comm_is_revoked(comm, &flag) && !flag);
    MPI_Barrier(WORLD);
    if (rank == 0) MPIX_Comm_revoke(comm);
    else if (rank == 1) FAILS(MPIX_ERR_REVOKED, MPI_Barrier(comm));
    else if (rank == 2) FAILS(MPIX_ERR_REVOKED, MPI_Probe(0, 2, comm, MPI_STATUS_IGNORE));
    else FAILS(MPIX_ERR_REVOKED, MPI_Recv(&number, 1, MPI_INT, 0, 2, comm, MPI_STATUS_IGNORE));
    FAILS(MPIX_ERR_REVOKED, MPI_Wait(&request, MPI_STATUS_IGNORE));
    FAILS(MPIX_ERR_REVOKED, MPI_Send(&rank, 1, MPI_INT, right, 0, comm));
    CHECK(!MPIX_Comm_is_revoked(comm, &flag) && flag);
    MPI_Win_fence(0, win);
    MPI_Put(&rank, 1, MPI_INT, right, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    CHECK(*cell == left && !MPI_Win_free(&win));
    flag = ~(1 << rank);
    CHECK(!MPIX_Comm_agree(comm, &flag) && flag == -(1 << size));
    CHECK(!MPIX_Comm_shrink(comm, &whole) && !MPI_Barrier(whole));
    CHECK(!MPI_Comm_compare(whole, WORLD, &flag) && flag == MPI_CONGRUENT);
}

static void the_survivors_go_on(int lost) {
    MPI_Request request;
    MPI_Group failed;
    MPI_Comm rest;
    int got = -1, sum, next = lost && right == 1 ? 2 : right;
    MPIX_Comm_agree(WORLD, &flag);
    if (lost && rank == 1) raise(SIGKILL);
    flag = 6 | (rank != 0);
    FAILS(lost ? MPIX_ERR_PROC_FAILED : MPI_SUCCESS, MPIX_Comm_agree(WORLD, &flag));
    CHECK(flag == 6 && !MPIX_Comm_get_failed(WORLD, &failed) && size_of(failed) == lost);
    CHECK(!MPIX_Comm_ack_failed(WORLD, 0, &number) && !number && !MPIX_Comm_failure_ack(WORLD));
    CHECK(!MPIX_Comm_failure_get_acked(WORLD, &failed) && size_of(failed) == lost);
    MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request);
    CHECK(!MPI_Test(&request, &flag, MPI_STATUS_IGNORE) && !flag && !MPIX_Comm_agree(WORLD, &flag));
    for (int tag = 0; tag < 2; tag++) MPI_Send(&next, 1, MPI_INT, next, tag, WORLD);
    CHECK(!MPI_Wait(&request, MPI_STATUS_IGNORE) && got == rank);
    CHECK(!MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, MPI_STATUS_IGNORE));
    CHECK(!MPIX_Comm_agree(WORLD, &flag) && !MPIX_Comm_shrink(WORLD, &rest));
    CHECK(!MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, rest));
    CHECK(sum == size * (size - 1) / 2 - lost);
}

int main(int argc, char **argv) {
    (void)argv;
    begin();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    revoking_ends_every_wait_and_spares_the_rest();
    the_survivors_go_on(argc > 1);
    return end();
}
