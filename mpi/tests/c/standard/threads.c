/* Threads that make objects, send and access one window, all at once. */
#include <pthread.h>

#include "../check.h"

enum { THREADS = 3 };
static MPI_Comm comms[THREADS];
static MPI_Win counter;
static int rounds;

static void *work(void *argument) {
    int thread = (int)((MPI_Comm *)argument - comms), is_main;
    MPI_Is_thread_main(&is_main);
    CHECK(!is_main);
    for (int round = 0; round < rounds; round++) {
        int sent[3] = {rank, -1, thread}, got[2], keyval, total;
        long one = 1, ticket;
        MPI_Datatype strided = every_other_int(2);
        MPI_Request requests[2];
        MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, &keyval, NULL);
        MPI_Type_set_attr(strided, keyval, sent);
        MPI_Type_free_keyval(&keyval);
        W(MPI_Irecv)(got, 2, MPI_INT, left, thread, WORLD, &requests[0]);
        W(MPI_Isend)(sent, 1, strided, right, thread, WORLD, &requests[1]);
        MPI_Type_free(&strided);
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, 0, MPI_SUM, counter);
        MPI_Win_flush(0, counter);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(got[0] == left && got[1] == thread && ticket >= round);
        if (round % 25 == 0) {
            MPI_Comm copy;
            MPI_Win own;
            MPI_Comm_dup(comms[thread], &copy);
            MPI_Win_create(&total, sizeof total, 1, MPI_INFO_NULL, copy, &own);
            W(MPI_Allreduce)(&thread, &total, 1, MPI_INT, MPI_SUM, copy);
            CHECK(total == thread * size);
            MPI_Win_free(&own), MPI_Comm_free(&copy);
        }
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    int provided, level, is_main;
    long *tickets;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    CHECK(provided == MPI_THREAD_MULTIPLE && level == provided && is_main);
    find_neighbours();
    rounds = scaled(100);

    MPI_Win_allocate(sizeof *tickets, 1, MPI_INFO_NULL, WORLD, &tickets, &counter);
    *tickets = 0;
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(WORLD, &comms[i]);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, counter);
    MPI_Win_lock_all(0, counter);
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, work, &comms[i]));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    MPI_Win_unlock_all(counter);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, counter);
    CHECK(rank != 0 || *tickets == rounds * THREADS * size);
    for (int i = 0; i < THREADS; i++) MPI_Comm_free(&comms[i]);
    MPI_Win_free(&counter);
    return end();
}
