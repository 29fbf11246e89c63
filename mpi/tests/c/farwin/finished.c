/* What only ranks that have finished could bring about is an error, and nothing else is. */
#include <pthread.h>
#include <unistd.h>

#include "../check.h"

static void *send_to_self(void *unused) {
    usleep(300000);
    MPI_Send(&size, 1, MPI_INT, 0, 0, WORLD);
    return unused;
}

int main(void) {
    int provided, value, flag, index, *base;
    MPI_Win win;
    MPI_Request requests[2];
    pthread_t sender;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    find_neighbours();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    if (rank == 1) {
        for (int owner = 0; owner < 2; owner++) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, owner, 0, win);
        MPI_Win_flush_all(win);
    }
    MPI_Barrier(WORLD);
    if (rank > 0) {
        usleep(20000 * rank);
        MPI_Send(&rank, 1, MPI_INT, 0, 0, WORLD);
        return end();
    }

    for (int others = 1; others < size; others++)
        CHECK(MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    FAILS(MPI_ERR_PROC_ABORTED, MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE));
    FAILS(MPI_ERR_PROC_ABORTED, MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE));
    CHECK(MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &flag, MPI_STATUS_IGNORE) == MPI_SUCCESS && !flag);

    for (int tag = 0; tag < 2; tag++) MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, tag, WORLD, &requests[tag]);
    CHECK(MPI_Testany(2, requests, &index, &flag, MPI_STATUS_IGNORE) == MPI_SUCCESS && !flag);
    MPI_Send(&rank, 1, MPI_INT, 0, 1, WORLD);
    CHECK(MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE) == MPI_SUCCESS && index == 1);
    FAILS(MPI_ERR_PROC_ABORTED, MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE));
    MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &requests[0]);
    FAILS(MPI_ERR_IN_STATUS, MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));

    for (int tag = 0; tag < 2; tag++) MPI_Irecv(&value, 1, MPI_INT, size - 1, 2, WORLD, &requests[tag]);
    CHECK(MPI_Testany(2, requests, &index, &flag, MPI_STATUS_IGNORE) == MPI_SUCCESS && !flag);
    if (size > 1) FAILS(MPI_ERR_PROC_ABORTED, MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE));
    for (int i = 0; i < 2; i++)
        if (requests[i] != MPI_REQUEST_NULL) MPI_Cancel(&requests[i]);
    CHECK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE) == MPI_SUCCESS);

    pthread_create(&sender, NULL, send_to_self, NULL);
    CHECK(MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    CHECK(value == size);
    pthread_join(sender, NULL);

    for (int owner = 0; owner < 2 && size > 1; owner++) {
        int code = MPI_Win_lock(MPI_LOCK_SHARED, owner, 0, win);
        FAILS(MPI_ERR_PROC_ABORTED, code ? code : MPI_Win_unlock(owner, win));
    }
    return end();
}
