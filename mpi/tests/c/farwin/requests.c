/* A request has its own result, and its window's timeout bounds every wait for it. */
#include <pthread.h>

#include "../check.h"

enum { COUNT = 3000 };
static MPI_Win win;
static MPI_Aint cell_address;
static long got[COUNT];
static MPI_Request requests[COUNT];

/* An odd one reaches outside the attached memory. */
static void start_get(int i) {
    got[i] = 0;
    MPI_Rget(&got[i], 1, MPI_LONG, left, cell_address + i % 2 * 4096, 1, MPI_LONG, win, &requests[i]);
}

static void check_get(int i) {
    CHECK((MPI_Wait(&requests[i], MPI_STATUS_IGNORE) != MPI_SUCCESS) == i % 2);
    CHECK(got[i] == (i % 2 ? 0 : 5));
}

static void *get_every_other(void *first) {
    for (int i = (size_t)first; i < scaled(COUNT); i += 2) start_get(i), check_get(i);
    return NULL;
}

static void each_request_has_its_own_error(void) {
    long cell = 5;
    MPI_Aint mine;
    pthread_t other;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_attach(win, &cell, sizeof cell);
    MPI_Get_address(&cell, &mine);
    MPI_Sendrecv(&mine, 1, MPI_AINT, right, 0, &cell_address, 1, MPI_AINT, left, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_lock_all(0, win);
    pthread_create(&other, NULL, get_every_other, (void *)1);
    get_every_other(0);
    pthread_join(other, NULL);
    CHECK(MPI_Win_flush_all(win) == MPI_SUCCESS);

    for (int i = 0; i < COUNT; i++) start_get(i);
    CHECK(MPI_Win_flush_all(win) == MPI_SUCCESS);
    /* The error of a request that is freed falls to the epoch. */
    MPI_Request_free(&requests[COUNT - 1]);
    FAILS(MPI_ERR_RMA_RANGE, MPI_Win_unlock_all(win));
    for (int i = 2; i < COUNT - 1; i++) check_get(i);
    MPI_Win_free(&win);
    check_get(0), check_get(1);
}

/* Rank 1 holds the lock that rank 0 asks for. Where that lock is mapped, asking for it times out. */
static void the_timeout_bounds_a_wait_for_any(void) {
    long *base;
    int index;
    MPI_Win_allocate(sizeof *base, 1, MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    if (rank == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        set_timeout(win, "200ms");
        MPI_Irecv(NULL, 0, MPI_INT, 1, 0, WORLD, &requests[0]);
        int code = MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
        if (code == MPI_SUCCESS) {
            MPI_Rget(got, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win, &requests[1]);
            code = MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
            CHECK(index == 1);
            MPI_Win_unlock(1, win);
        }
        FAILS(MPI_ERR_OTHER, code);
        set_timeout(win, "off");
    }
    MPI_Barrier(WORLD);
    if (rank == 1) MPI_Win_unlock(1, win), MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
    if (rank == 0) CHECK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE) == MPI_SUCCESS);
    CHECK(MPI_Win_free(&win) == MPI_SUCCESS);
}

int main(void) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    find_neighbours();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (size > 1) the_timeout_bounds_a_wait_for_any();
    each_request_has_its_own_error();
    return end();
}
