/* A profiling library. It also wraps calls that the library might be tempted to use itself. */
#include <mpi.h>
#include <stdio.h>

static int puts_seen, others_seen;

int MPI_Put(const void *origin, int count, MPI_Datatype type, int rank, MPI_Aint at,
            int target_count, MPI_Datatype target_type, MPI_Win win) {
    puts_seen++;
    return PMPI_Put(origin, count, type, rank, at, target_count, target_type, win);
}

int MPI_Barrier(MPI_Comm comm) { return others_seen++, PMPI_Barrier(comm); }
int MPI_Win_flush(int rank, MPI_Win win) { return others_seen++, PMPI_Win_flush(rank, win); }
int MPI_Wait(MPI_Request *one, MPI_Status *status) { return others_seen++, PMPI_Wait(one, status); }

__attribute__((destructor)) static void report(void) {
    printf("%d puts, %d others\n", puts_seen, others_seen);
}
