/* Two ranks share a window that is four times the size of a container's /dev/shm. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum { MEBIBYTES = 256, HALF = MEBIBYTES << 19 };

int main(void) {
    int rank, class, unit, wrong = 0;
    char *mine, *theirs;
    MPI_Aint size;
    MPI_Win window;

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Win_allocate_shared(HALF, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &mine, &window),
                    &class);
    if (class == MPI_SUCCESS) {
        MPI_Win_shared_query(window, 1 - rank, &size, &unit, &theirs);
        memset(mine, 1 + rank, HALF);
        MPI_Win_fence(0, window);
        for (MPI_Aint at = 0; at < size; at++) wrong |= theirs[at] != 2 - rank;
        printf("shared %d MiB\n", (int)((HALF + size) >> 20));
        MPI_Win_free(&window);
    } else {
        puts(class == MPI_ERR_NO_MEM ? "no memory" : "another error");
    }
    MPI_Finalize();
    return wrong;
}
