/* Rank 0 puts as many mebibytes to rank 1 as the argument says, or else counts there until a
 * file exists. It prints how that ended, and after how many seconds. */
#include <unistd.h>

#include "../check.h"

int main(int argc, char **argv) {
    long count = 0, seen, one = 1, bytes = atol(argv[argc - 1]) << 20;
    int code = MPI_SUCCESS;
    char *base;
    MPI_Win win;
    begin();
    MPI_Win_allocate(bytes + 8, 1, MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    memset(base, 0, bytes + 8);
    MPI_Barrier(WORLD);
    double last = MPI_Wtime();
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
        puts("ready"), fflush(stdout);
        if (bytes) MPI_Put(base, bytes, MPI_CHAR, 1, 8, bytes, MPI_CHAR, win);
        while (!code && !bytes && access(argv[argc - 1], F_OK)) {
            usleep(10000);
            last = MPI_Wtime();
            MPI_Fetch_and_op(&one, &seen, MPI_LONG, 1, 0, MPI_SUM, win);
            code = MPI_Win_flush(1, win);
            CHECK(code || seen == count++);
        }
        code = code ? code : MPI_Win_unlock(1, win);
        printf("%s after %.0f\n", code ? "lost" : "done", MPI_Wtime() - last);
    }
    return end();
}
