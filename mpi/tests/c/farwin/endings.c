/* Ends badly on rank 1, in the way that the last argument names.
 * With another before it, the other ranks would go on for ever. */
#include <signal.h>
#include <unistd.h>

#include "../check.h"

static void finalize_at_exit(void) { MPI_Finalize(); }

int main(int argc, char **argv) {
    const char *how = argv[argc - 1];
    int *base;
    MPI_Win win;
    if (!strcmp(how, "early")) MPI_Barrier(WORLD);
    begin();
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_fence(0, win);
    if (rank == 1) {
        printf("last words");
        if (!strcmp(how, "range")) MPI_Put(&rank, 1, MPI_INT, 0, 2, 1, MPI_INT, win);
        if (!strcmp(how, "abort")) atexit(finalize_at_exit), MPI_Abort(WORLD, 42);
        if (!strcmp(how, "abort-alone")) kill(atoi(getenv("COORDINATOR_PID")), SIGSTOP), MPI_Abort(WORLD, 42);
        if (!strcmp(how, "abort-256")) MPI_Abort(WORLD, 256);
        if (!strcmp(how, "vanish")) _exit(0);
    }
    if (argc > 2) {
        MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
        if (rank % 2) MPI_Win_fence(0, win), puts("a call has returned"), fflush(stdout);
        for (;;) sleep(1);
    }
    MPI_Win_fence(0, win);
    MPI_Finalize();
    if (rank == 1) MPI_Win_fence(0, win);
}
