/* Sends that are held back to travel together arrive in order, whatever the sender does next. */
#include "../check.h"
#include <sched.h>
#include <stdatomic.h>

enum { COUNT = 70 };
enum Next { NOTHING, WAIT, FREE, BLOCKING_SEND, WAYS };

int main(void) {
    MPI_Win shared;
    MPI_Aint bytes;
    atomic_int *received, *theirs;
    MPI_Request requests[COUNT];
    int unit, numbers[COUNT], found;
    begin();
    MPI_Win_allocate_shared(sizeof *received, 1, MPI_INFO_NULL, WORLD, &received, &shared);
    MPI_Win_shared_query(shared, size - 1, &bytes, &unit, &theirs);
    *received = 0;
    MPI_Barrier(WORLD);
    for (int round = 1; size > 1 && round <= 3 * WAYS; round++) {
        enum Next next = round % WAYS;
        for (int at = 0; rank == 0 && at < COUNT; at++) {
            numbers[at] = round * COUNT + at, requests[at] = MPI_REQUEST_NULL;
            if (next == BLOCKING_SEND && at % 10 == 6) W(MPI_Send)(&numbers[at], 1, MPI_INT, size - 1, 0, WORLD);
            else W(MPI_Isend)(&numbers[at], 1, MPI_INT, size - 1, 0, WORLD, &requests[at]);
        }
        for (int at = 0; rank == size - 1 && at < COUNT; at++) {
            W(MPI_Recv)(&found, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK(found == round * COUNT + at);
        }
        *received = round;
        if (rank > 0) continue;
        if (next == WAIT) MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
        for (int at = 0; next == FREE && at < COUNT; at++) MPI_Request_free(&requests[at]);
        while (*theirs < round) sched_yield();
        MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Win_free(&shared);
    return end();
}
