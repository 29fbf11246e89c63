/* Rank 0 shares its core with a thread that computes, and must still get most of its turns. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

#include "../check.h"

enum { ROUNDS = 400 };
static atomic_int is_over;

static void *compute(void *nothing) {
    while (!is_over) continue;
    return nothing;
}

int main(void) {
    struct rusage before, after;
    pthread_t thread;
    cpu_set_t one;
    begin();
    if (rank == 0) {
        CPU_ZERO(&one);
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof one, &one);
        pthread_create(&thread, NULL, compute, NULL);
    }
    getrusage(RUSAGE_THREAD, &before);
    for (int round = 0; round < ROUNDS; round++) {
        int got;
        if (rank == 1) usleep(200), MPI_Send(&round, 1, MPI_INT, 0, 0, WORLD);
        MPI_Recv(&got, 1, MPI_INT, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
        if (rank == 0) MPI_Send(&got, 1, MPI_INT, 1, 0, WORLD);
    }
    getrusage(RUSAGE_THREAD, &after);
    is_over = 1;
    /* A thread that yields loses a time slice in each round. One that sleeps is woken at once. */
    if (rank == 0) CHECK(after.ru_nvcsw - before.ru_nvcsw > ROUNDS / 4);
    return end();
}
