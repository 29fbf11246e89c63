/* The last rank dies. The others get errors from collective calls on their file, and can close it. */
#include <signal.h>

#include "../files.h"

int main(void) {
    MPI_Request request;
    int back;
    begin();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    open_as(MPI_MODE_CREATE | MPI_MODE_RDWR);
    interleave(size, "native");
    if (rank == size - 1) {
        for (int other = 0; other < rank; other++) MPI_Recv(NULL, 0, MPI_INT, other, 0, WORLD, &status);
        raise(SIGKILL);
    }
    MPI_Send(NULL, 0, MPI_INT, size - 1, 0, WORLD);
    OK(MPI_File_iwrite_all(file, &rank, 1, MPI_INT, &request));
    FAILS(MPI_ERR_PROC_ABORTED, MPI_Wait(&request, &status));
    FAILS(MPI_ERR_PROC_ABORTED, MPI_File_write_all(file, &rank, 1, MPI_INT, &status));
    OK(MPI_File_write_at(file, 0, &right, 1, MPI_INT, &status));
    FAILS(MPI_ERR_PROC_ABORTED, MPI_File_close(&file));
    CHECK(file == MPI_FILE_NULL && peek(4 * rank, &back, 4) == 4 && back == right);
    return end();
}
