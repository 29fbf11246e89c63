/* Rank 0 puts blocks of as many kibibytes as the first argument says to rank 1, which checks each, until
 * a file exists. After each it prints the seconds since 1970, and how many the put took. */
#include <time.h>
#include <unistd.h>

#include "../check.h"

int main(int argc, char **argv) {
    long words = atol(argv[argc - 2]) * 1024 / sizeof(long), *block;
    MPI_Win win;
    begin();
    MPI_Win_allocate(words * sizeof(long), sizeof(long), MPI_INFO_NULL, WORLD, &block, &win);
    for (int round = 0, goes_on = 1; goes_on; round++) {
        for (long i = 0; rank == 0 && i < words; i++) block[i] = i + round;
        MPI_Win_fence(0, win);
        double start = MPI_Wtime();
        if (rank == 0) MPI_Put(block, words, MPI_LONG, 1, 0, words, MPI_LONG, win);
        MPI_Win_fence(0, win);
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        if (rank == 0) printf("%.3f %.6f\n", now.tv_sec + now.tv_nsec / 1e9, MPI_Wtime() - start), fflush(stdout);
        for (long i = 0; i < words; i++) CHECK(block[i] == i + round);
        goes_on = access(argv[argc - 1], F_OK);
        MPI_Bcast(&goes_on, 1, MPI_INT, 0, WORLD);
    }
    MPI_Win_free(&win);
    return end();
}
