/* Rank 0 frees a window over its own memory while rank 1 is stopped, and then wakes it.
 * The arguments say which memory, where rank 1 is stopped, and what ends the wait. */
#include <signal.h>
#include <unistd.h>

#include "../check.h"

enum { BYTES = 1 << 20 };
static char source[BYTES];

static void write_in_every_way(MPI_Win win) {
    long one = 1, before;
    MPI_Put(source, 8, MPI_CHAR, 0, 0, 8, MPI_CHAR, win);
    MPI_Accumulate(&one, 1, MPI_LONG, 0, 8, 1, MPI_LONG, MPI_SUM, win);
    MPI_Accumulate(source, 4096, MPI_SIGNED_CHAR, 0, 64, 4096, MPI_SIGNED_CHAR, MPI_SUM, win);
    MPI_Fetch_and_op(&one, &before, MPI_LONG, 0, 16, MPI_REPLACE, win);
    MPI_Put(source, BYTES, MPI_CHAR, 0, 0, BYTES, MPI_CHAR, win);
    MPI_Win_flush(0, win);
}

int main(int argc, char **argv) {
    char *memory = malloc(BYTES);
    int other = getpid(), is_amid = !strcmp(argv[2], "amid");
    MPI_Win win;
    MPI_Info info;
    CHECK(argc == 4);
    begin();
    memset(source, 1, BYTES);
    if (!strcmp(argv[1], "pool")) MPI_Alloc_mem(BYTES, MPI_INFO_NULL, &memory);
    MPI_Info_create(&info);
    if (rank == 0 && !strcmp(argv[3], "hint")) MPI_Info_set(info, "farwin_timeout", "200ms");
    MPI_Win_create(memory, BYTES, 1, info, WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    /* Rank 0 may still be mapping rank 1's part, for which rank 1 has to run. */
    MPI_Barrier(WORLD);
    if (rank == 1) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win), write_in_every_way(win);
    MPI_Bcast(&other, 1, MPI_INT, 1, WORLD);
    if (rank == 1) {
        double until = MPI_Wtime() + 1;
        if (!is_amid) raise(SIGSTOP);
        do write_in_every_way(win);
        while (MPI_Wtime() < until);
        write_in_every_way(win);
        if ((MPI_Get(source, 8, MPI_CHAR, 0, 0, 8, MPI_CHAR, win) | MPI_Win_flush(0, win)) == MPI_SUCCESS)
            puts("a get from freed memory succeeded"), fflush(stdout);
        _exit(0);
    }

    usleep(100000);
    if (is_amid) kill(other, SIGSTOP);
    FAILS(strcmp(argv[3], "hint") ? MPI_ERR_PROC_ABORTED : MPI_ERR_OTHER, MPI_Win_free(&win));
    CHECK(win == MPI_WIN_NULL);
    memset(memory, 0, BYTES);
    /* Only a rank that is in the middle of a write has to end. */
    CHECK(is_amid || kill(other, 0) == 0);
    while (kill(other, SIGCONT) == 0) usleep(10000);
    for (int i = 0; i < BYTES; i++) CHECK(memory[i] == 0);
    return end();
}
