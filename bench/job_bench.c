/* What a whole job costs, in standard MPI.
 *
 *   job_bench start|epochs|idle|memory
 *
 * Rank 0 prints "name<TAB>figure". Each mode makes one window, and "start" does nothing else. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { WORDS = 8192, IDLE_SECONDS = 5 };
static const double BATCH_SECONDS = 0.3;

static int rank, size;
static MPI_Win win;
static double words[WORDS];

static void report_largest(const char *name, double mine) {
    double largest;
    MPI_Reduce(&mine, &largest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%s\t%f\n", name, largest), fflush(stdout);
}

static void fence_epoch(int target) {
    MPI_Put(words, 1, MPI_DOUBLE, target, rank, 1, MPI_DOUBLE, win);
    MPI_Win_fence(0, win);
}

static void lock_epoch(int target) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
    MPI_Put(words, 1, MPI_DOUBLE, target, rank, 1, MPI_DOUBLE, win);
    MPI_Win_unlock(target, win);
}

/* Every rank goes round all the others, and a batch lasts until the last has finished. */
static void time_epochs(const char *name, void (*epoch)(int)) {
    for (long count = 1;; count *= 2) {
        MPI_Barrier(MPI_COMM_WORLD);
        double seconds = -MPI_Wtime();
        for (long i = 0; i < count; i++) epoch((rank + 1 + i % (size - 1)) % size);
        MPI_Barrier(MPI_COMM_WORLD);
        seconds += MPI_Wtime();
        MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
        if (seconds >= BATCH_SECONDS) return report_largest(name, seconds / count * 1e6);
    }
}

static double resident_kib(void) {
    long pages = 0;
    FILE *statm = fopen("/proc/self/statm", "r");
    if (!statm || fscanf(statm, "%*d %ld", &pages) != 1) MPI_Abort(MPI_COMM_WORLD, 1);
    fclose(statm);
    return pages * (sysconf(_SC_PAGESIZE) / 1024.0);
}

/* Enough accumulates and gets to every peer to fill whatever buffers a connection has. */
static void talk_to_all(void) {
    MPI_Win_lock_all(0, win);
    for (int peer = 0; peer < size; peer++) {
        for (int i = 0; i < 64; i++)
            MPI_Accumulate(words, WORDS, MPI_DOUBLE, peer, 0, WORDS, MPI_DOUBLE, MPI_SUM, win);
        MPI_Win_flush(peer, win);
        MPI_Get(words, WORDS, MPI_DOUBLE, peer, 0, WORDS, MPI_DOUBLE, win);
        MPI_Win_flush(peer, win);
    }
    MPI_Win_unlock_all(win);
    MPI_Barrier(MPI_COMM_WORLD);
}

/* One rank sleeps, and the others wait for it in a barrier. */
static void idle(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    clock_t start = clock();
    if (rank == 0) sleep(IDLE_SECONDS);
    MPI_Barrier(MPI_COMM_WORLD);
    report_largest("percent", 100.0 * (clock() - start) / CLOCKS_PER_SEC / IDLE_SECONDS);
}

int main(int argc, char **argv) {
    static double exposed[WORDS];
    const char *mode = argc == 2 ? argv[1] : "";
    double *allocated;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (!strcmp(mode, "memory")) {
        /* Memory that neighbours cannot map makes them connect. */
        MPI_Win_create(exposed, sizeof exposed, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        report_largest("own", resident_kib());
        talk_to_all();
        report_largest("connected", resident_kib());
    } else {
        MPI_Win_allocate(sizeof exposed, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &allocated, &win);
    }
    if (!strcmp(mode, "idle")) idle();
    if (!strcmp(mode, "epochs")) {
        time_epochs("lock", lock_epoch);
        MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
        time_epochs("fence", fence_epoch);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    }
    MPI_Win_free(&win);
    return MPI_Finalize();
}
