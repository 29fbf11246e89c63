/* The target hears of a finished request through shared memory, which is faster than any link. */
#include "../check.h"
#include <sched.h>
#include <stdatomic.h>

int main(void) {
    MPI_Comm host;
    MPI_Win win, shared;
    MPI_Request request;
    MPI_Aint bytes;
    atomic_int *told, *tell;
    volatile int exposed = 0;
    int unit, one = 1;
    begin();
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    int here, count;
    MPI_Comm_rank(host, &here), MPI_Comm_size(host, &count);
    int next = (here + 1) % count;
    MPI_Win_allocate_shared(sizeof *told, 1, MPI_INFO_NULL, host, &told, &shared);
    MPI_Win_shared_query(shared, next, &bytes, &unit, &tell);
    *told = 0;
    MPI_Win_create((void *)&exposed, sizeof exposed, 1, MPI_INFO_NULL, host, &win);
    MPI_Win_lock_all(0, win);
    for (int round = 1; round <= 2 * scaled(100); round++) {
        if (round % 2) W(MPI_Rput)(&round, 1, MPI_INT, next, 0, 1, MPI_INT, win, &request);
        else W(MPI_Raccumulate)(&one, 1, MPI_INT, next, 0, 1, MPI_INT, MPI_SUM, win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        *tell = round;
        while (*told < round) sched_yield();
        CHECK(exposed >= round);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win), MPI_Win_free(&shared), MPI_Comm_free(&host);
    return end();
}
