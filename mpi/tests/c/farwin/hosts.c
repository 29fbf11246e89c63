/* For a job whose even and odd ranks are on two hosts. */
#include "../check.h"

int main(void) {
    int *cell, host_rank, host_size;
    MPI_Comm host, guided;
    MPI_Info info;
    MPI_Win win;
    begin();
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &host_rank);
    MPI_Comm_size(host, &host_size);
    CHECK(host_rank == rank / 2 && host_size == size / 2);

    int likeness;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_hw_resource_type", "mpi_shared_memory");
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, info, &guided);
    MPI_Comm_compare(host, guided, &likeness);
    CHECK(likeness == MPI_CONGRUENT);

    MPI_Win_allocate_shared(sizeof *cell, 1, MPI_INFO_NULL, host, &cell, &win);
    *cell = rank;
    MPI_Win_fence(0, win);
    CHECK(host_rank == 0 || cell[-1] == rank - 2);
    MPI_Win_free(&win);

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_RMA_SHARED, MPI_Win_allocate_shared(4, 1, MPI_INFO_NULL, WORLD, &cell, &win));
    return end();
}
