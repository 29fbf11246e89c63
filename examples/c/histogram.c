/* Rolls dice on all ranks and counts the sums in one table, which no rank has to serve.
 *
 * Ranks draw batches of work from a shared counter, so a slow rank simply does fewer, and add
 * their counts to the table atomically.
 *
 *   farwin cc -O2 examples/c/histogram.c -o histogram
 *   farwin run -n 4 ./histogram
 */
#include <mpi.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum { BATCHES = 100, ROLLS = 1000, DICE = 3, SUMS = 6 * DICE + 1, OWNER = 0 };

/* What the owner's window holds. Displacements into it are in bytes. */
struct table {
    long next_batch;
    long counts[SUMS];
};

static void roll_batch(long batch, long counts[SUMS]) {
    uint64_t state = batch;
    for (int roll = 0; roll < ROLLS; roll++) {
        int sum = 0;
        for (int die = 0; die < DICE; die++) {
            state = state * 6364136223846793005u + 1442695040888963407u;
            sum += 1 + (state >> 33) % 6;
        }
        counts[sum]++;
    }
}

static long draw_batch(MPI_Win win) {
    long one = 1, batch;
    MPI_Fetch_and_op(&one, &batch, MPI_LONG, OWNER, offsetof(struct table, next_batch), MPI_SUM,
                     win);
    MPI_Win_flush(OWNER, win); /* `batch` has its value only now */
    return batch;
}

static void print(const struct table *table) {
    long total = 0;
    for (int sum = DICE; sum < SUMS; sum++) {
        printf("%2d %6ld ", sum, table->counts[sum]);
        for (long i = 0; i < table->counts[sum] / 250; i++) putchar('#');
        putchar('\n');
        total += table->counts[sum];
    }
    printf("%ld rolls\n", total);
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    /* Memory that the library allocates is the fastest: ranks on the same host map it. */
    struct table *table;
    MPI_Win win;
    MPI_Aint bytes = rank == OWNER ? sizeof *table : 0;
    MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &table, &win);
    if (rank == OWNER) *table = (struct table){0};
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win); /* nobody starts before the table is clear */

    long counts[SUMS] = {0};
    MPI_Win_lock(MPI_LOCK_SHARED, OWNER, 0, win);
    for (long batch; (batch = draw_batch(win)) < BATCHES;) roll_batch(batch, counts);
    MPI_Accumulate(counts, SUMS, MPI_LONG, OWNER, offsetof(struct table, counts), SUMS, MPI_LONG,
                   MPI_SUM, win);
    MPI_Win_unlock(OWNER, win);

    MPI_Win_fence(MPI_MODE_NOSUCCEED, win); /* everybody has added their counts */
    if (rank == OWNER) print(table);
    MPI_Win_free(&win);
    MPI_Finalize();
    return 0;
}
