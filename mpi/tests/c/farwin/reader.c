/* Rank 1 gets blocks of several lengths from rank 0 and checks each, until rank 0 finds the file of the
 * last argument. Rank 0 says when that has begun. */
#include <unistd.h>

#include "../check.h"

enum { SHIFTS = 250, MOST = 40000 };
static const int LENGTHS[] = {1, 8, 2343, MOST};
static unsigned char exposed[MOST + SHIFTS], found[MOST];

int main(int argc, char **argv) {
    MPI_Win win;
    MPI_Request stop;
    begin();
    for (int at = 0; at < LENGTH(exposed); at++) exposed[at] = at % 251;
    MPI_Win_create(exposed, sizeof exposed, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_lock_all(0, win);
    MPI_Barrier(WORLD);
    if (rank == 0) puts("begun"), fflush(stdout);
    while (rank == 0 && access(argv[argc - 1], F_OK)) usleep(100000);
    MPI_Ibarrier(WORLD, &stop);
    for (int round = 0, is_over = 0; !is_over; round++) {
        int len = LENGTHS[round / 16 % LENGTH(LENGTHS)], shift = round % SHIFTS;
        memset(found, 255, len);
        MPI_Get(found, len, MPI_BYTE, 0, shift, len, MPI_BYTE, win);
        MPI_Win_flush(0, win);
        CHECK(!memcmp(found, exposed + shift, len));
        MPI_Test(&stop, &is_over, MPI_STATUS_IGNORE);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return end();
}
