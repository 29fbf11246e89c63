/* Counts that need more than 32 bits. Rank 0's buffer is never filled, so takes no memory. */
#include "../check.h"

int main(void) {
    const MPI_Count bytes = (4LL << 30) + 8;
    char *data = calloc(bytes, 1);
    MPI_Win win;
    begin();
    CHECK(data && size == 2);
    if (rank == 0) {
        data[bytes - 1] = 1;
        MPI_Send_c(data, bytes, MPI_BYTE, 1, 0, WORLD);
        data[bytes - 1] = 2;
    } else {
        MPI_Status status;
        MPI_Count large;
        int small;
        MPI_Recv_c(data, bytes, MPI_BYTE, 0, 0, WORLD, &status);
        MPI_Get_count_c(&status, MPI_BYTE, &large);
        MPI_Get_count(&status, MPI_BYTE, &small);
        CHECK(large == bytes && small == MPI_UNDEFINED && data[bytes - 1] == 1);
    }
    MPI_Win_create(data, bytes, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    if (rank == 0) MPI_Put_c(data, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    CHECK(data[bytes - 1] == 2);
    MPI_Win_free(&win);
    return end();
}
