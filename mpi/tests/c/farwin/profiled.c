/* Calls MPI_Put twice and MPI_Barrier once, among calls that resemble them. */
#include "../check.h"

int main(void) {
    int *cells;
    MPI_Request request;
    MPI_Win win;
    begin();
    MPI_Win_allocate(5 * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &cells, &win);
    MPI_Win_lock_all(0, win);
    MPI_Put(&rank, 1, MPI_INT, right, 0, 1, MPI_INT, win);
    MPI_Put(&rank, 1, MPI_INT, right, 1, 1, MPI_INT, win);
    PMPI_Put(&rank, 1, MPI_INT, right, 2, 1, MPI_INT, win);
    MPI_Put_c(&rank, 1, MPI_INT, right, 3, 1, MPI_INT, win);
    MPI_Rput(&rank, 1, MPI_INT, right, 4, 1, MPI_INT, win, &request);
    MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
    MPI_Win_unlock_all(win);
    MPI_Barrier(WORLD);
    for (int i = 0; i < 5; i++) CHECK(cells[i] == left);
    MPI_Win_free(&win);
    return end();
}
