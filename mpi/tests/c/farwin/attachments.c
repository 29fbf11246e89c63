/* Memory in a dynamic window, which neighbours map if it is from MPI_Alloc_mem, and else have the kernel copy. */
#include "../check.h"
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

/* More than a rank lists for its neighbours. */
enum { BLOCKS = 150, INTS = 64 };

static MPI_Win win;

static MPI_Aint attach(int *block, int ints) {
    MPI_Aint address;
    MPI_Win_attach(win, block, ints * sizeof *block);
    MPI_Get_address(block, &address);
    MPI_Sendrecv_replace(&address, 1, MPI_AINT, left, 0, right, 0, WORLD, MPI_STATUS_IGNORE);
    return address;
}

static void each_is_reached_exactly_until_it_is_detached(void) {
    int *blocks[BLOCKS], values[INTS / 2], found[INTS];
    MPI_Aint addresses[BLOCKS];
    MPI_Datatype evens = every_other_int(INTS / 2);
    for (int at = 0; at < BLOCKS; at++) MPI_Alloc_mem(2 * sizeof found, MPI_INFO_NULL, &blocks[at]);
    for (int round = 1; round <= 2; round++) {
        for (int at = 0; at < BLOCKS; at++) addresses[at] = attach(memset(blocks[at], 0, 2 * sizeof found), INTS);
        MPI_Win_lock_all(0, win);
        for (int at = 0; at < BLOCKS; at++) {
            for (int index = 0; index < INTS / 2; index++) values[index] = round + at * INTS + index;
            W(MPI_Put)(values, INTS / 2, MPI_INT, right, addresses[at] + sizeof(int), 1, evens, win);
            FAILS(MPI_SUCCESS, MPI_Win_flush(right, win));
            W(MPI_Get)(found, INTS, MPI_INT, right, addresses[at], INTS, MPI_INT, win);
            FAILS(MPI_SUCCESS, MPI_Win_flush(right, win));
            for (int index = 0; index < INTS; index++) CHECK(found[index] == (index % 2 ? values[index / 2] : 0));
            W(MPI_Put)(values, 2, MPI_INT, right, addresses[at] + sizeof found - sizeof(int), 2, MPI_INT, win);
            FAILS(MPI_ERR_RMA_RANGE, MPI_Win_flush(right, win));
        }
        MPI_Barrier(WORLD);
        for (int at = 0; at < BLOCKS; at++) MPI_Win_detach(win, blocks[at]);
        MPI_Barrier(WORLD);
        for (int at = 0; at < BLOCKS; at += 7) {
            W(MPI_Put)(values, 1, MPI_INT, right, addresses[at], 1, MPI_INT, win);
            FAILS(MPI_ERR_RMA_RANGE, MPI_Win_flush(right, win));
        }
        MPI_Win_unlock_all(win);
        MPI_Barrier(WORLD);
        for (int at = 0; at < BLOCKS; at++)
            CHECK(blocks[at][0] == 0 && blocks[at][1] == round + at * INTS && blocks[at][INTS] == 0);
    }
    for (int at = 0; at < BLOCKS; at++) MPI_Free_mem(blocks[at]);
    MPI_Type_free(&evens);
}

/* Rank 0 writes on until it is refused, so the detach falls in the middle of its puts. */
static void nothing_lands_after_a_detach(int is_pooled) {
    enum { LONG = 1 << 16 };
    int *block, *ones = malloc(LONG * sizeof *ones);
    if (is_pooled) MPI_Alloc_mem(LONG * sizeof *block, MPI_INFO_NULL, &block);
    else block = malloc(LONG * sizeof *block);
    for (int at = 0; at < LONG; at++) ones[at] = 1, block[at] = 0;
    for (int round = 0; size > 1 && round < scaled(20); round++) {
        MPI_Aint address = attach(block, LONG);
        MPI_Win_lock_all(0, win);
        if (rank == 0)
            do W(MPI_Put)(ones, LONG, MPI_INT, 1, address, LONG, MPI_INT, win);
            while (MPI_Win_flush(1, win) == MPI_SUCCESS);
        while (rank == 1 && !((volatile int *)block)[LONG - 1]) usleep(100);
        /* The first put has asked for the key. */
        usleep(1000);
        MPI_Win_detach(win, block);
        memset(block, 0, LONG * sizeof *block);
        MPI_Win_unlock_all(win);
        MPI_Barrier(WORLD);
        for (int at = 0; at < LONG; at++) CHECK(block[at] == 0);
    }
    is_pooled ? (void)MPI_Free_mem(block) : free(block), free(ones);
}

/* Two threads keep a put to one block under way at all times, until they read that the other is detached. */
static MPI_Aint busy_address;
enum { BUSY = 1 << 20 };

static void *put_until_told(void *half) {
    int *ones = calloc(BUSY, sizeof *ones), is_told = 0;
    for (; !is_told; MPI_Win_flush(1, win)) {
        W(MPI_Put)(ones, BUSY, MPI_INT, 1, busy_address + (1 + !!half * BUSY) * sizeof(int), BUSY, MPI_INT, win);
        W(MPI_Get)(&is_told, 1, MPI_INT, 1, busy_address, 1, MPI_INT, win);
    }
    return free(ones), NULL;
}

static void a_detach_does_not_wait_for_puts_to_other_memory_to_stop(void) {
    int *busy, *idle;
    pthread_t other;
    MPI_Alloc_mem((1 + 2 * BUSY) * sizeof *busy, MPI_INFO_NULL, &busy), MPI_Alloc_mem(8, MPI_INFO_NULL, &idle);
    *busy = 0, busy_address = attach(busy, 1 + 2 * BUSY);
    MPI_Win_lock_all(0, win);
    if (rank == 0) pthread_create(&other, NULL, put_until_told, busy), put_until_told(NULL), pthread_join(other, NULL);
    for (int round = 0; rank == 1 && round < 20; round++) MPI_Win_attach(win, idle, 8), usleep(2000), MPI_Win_detach(win, idle);
    *(volatile int *)busy = 1;
    MPI_Win_unlock_all(win);
    MPI_Barrier(WORLD);
    MPI_Win_detach(win, busy), MPI_Free_mem(busy), MPI_Free_mem(idle);
}

/* Until the block is mapped, or its key has come, a get is a message, which a target that is stopped leaves
 * unanswered. Gives the block's address on the right. */
static MPI_Aint read_while_stopped(int *block, int ints) {
    int target = getpid(), is_done = 0, *found = calloc(ints, sizeof *found);
    block[ints - 1] = 41 + rank;
    MPI_Aint address = attach(block, ints);
    MPI_Bcast(&target, 1, MPI_INT, 1, WORLD);
    MPI_Win_lock_all(0, win);
    while (rank == 0 && !is_done) {
        MPI_Request request;
        kill(target, SIGSTOP), usleep(20000);
        W(MPI_Rget)(found, ints, MPI_INT, 1, address, ints, MPI_INT, win, &request);
        MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
        kill(target, SIGCONT), usleep(20000);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(found[ints - 1] == 42);
    }
    MPI_Win_unlock_all(win);
    MPI_Barrier(WORLD);
    return free(found), address;
}

static void a_neighbour_is_read_while_it_is_stopped(void) {
    int *block;
    MPI_Alloc_mem(sizeof *block, MPI_INFO_NULL, &block);
    read_while_stopped(block, 1);
    MPI_Win_detach(win, block), MPI_Free_mem(block);
}

/* Rank 0 has the key, and is stopped between two accesses. Half of the block is then attached again. */
static void a_detach_outdates_the_key_of_a_neighbour_that_is_stopped(void) {
    enum { LONG = 1 << 16 };
    int *block = calloc(LONG, sizeof *block), *own = calloc(LONG, sizeof *own), origin = getpid();
    MPI_Aint address = read_while_stopped(block, LONG);
    MPI_Bcast(&origin, 1, MPI_INT, 0, WORLD);
    if (rank == 1) kill(origin, SIGSTOP), usleep(20000);
    MPI_Win_detach(win, block);
    if (rank == 1) kill(origin, SIGCONT);
    attach(block, LONG / 2);
    MPI_Barrier(WORLD);
    MPI_Win_lock_all(0, win);
    /* The ring is chosen only for a target that polls. */
    if (rank == 1) usleep(100000);
    for (int round = 0; rank == 0 && round < 3; round++) {
        W(MPI_Get)(own, LONG, MPI_INT, 1, address, LONG, MPI_INT, win);
        FAILS(MPI_ERR_RMA_RANGE, MPI_Win_flush(1, win));
        W(MPI_Put)(own, LONG, MPI_INT, 1, address, LONG, MPI_INT, win);
        FAILS(MPI_ERR_RMA_RANGE, MPI_Win_flush(1, win));
        CHECK(own[LONG - 1] == 0);
    }
    MPI_Win_unlock_all(win);
    MPI_Barrier(WORLD);
    CHECK(block[LONG - 1] == 41 + rank);
    MPI_Win_detach(win, block), free(block), free(own);
}

int main(void) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    find_neighbours();
    const char *transport = getenv("FARWIN_TRANSPORT");
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    if (size > 1 && transport && !strcmp(transport, "shm")) {
        a_neighbour_is_read_while_it_is_stopped();
        a_detach_outdates_the_key_of_a_neighbour_that_is_stopped();
        a_detach_does_not_wait_for_puts_to_other_memory_to_stop();
    }
    each_is_reached_exactly_until_it_is_detached();
    nothing_lands_after_a_detach(1), nothing_lands_after_a_detach(0);
    MPI_Win_free(&win);
    return end();
}
