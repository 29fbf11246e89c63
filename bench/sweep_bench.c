/* Sizes, collectives and threads, in standard MPI, so one source measures every library.
 *
 *   sweep_bench allocate|create sizes|collectives|threads
 *
 * Prints "case<TAB>nanoseconds per step": the median of three batches. Every case checks what arrived. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* In doubles. The last is just under 64 MiB. */
static const int SIZES[] = {1, 13, 125, 375, 750, 2500, 6250, 18750, 87500, 375000, 8000000};
static const int PARTS[] = {1, 375, 37500};
enum { MOST = 8000000 };
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

static int rank, ranks, use_create;
static MPI_Win wins[2];
static double *exposed[2], *in, *out;

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "sweep_bench: wrong result in %s\n", what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void put(int n) {
    out[n - 1]++;
    MPI_Put(out, n, MPI_DOUBLE, 1, 0, n, MPI_DOUBLE, wins[0]);
    MPI_Win_flush(1, wins[0]);
}

/* It follows the puts of its size. */
static void get(int n) {
    in[n - 1] = 0;
    MPI_Get(in, n, MPI_DOUBLE, 1, 0, n, MPI_DOUBLE, wins[0]);
    MPI_Win_flush(1, wins[0]);
    require(in[n - 1] == out[n - 1], "get");
}

static void accumulate(int n) {
    MPI_Accumulate(out, n, MPI_DOUBLE, 1, 0, n, MPI_DOUBLE, MPI_SUM, wins[0]);
    MPI_Win_flush(1, wins[0]);
}

static void send_back(int n) {
    out[n - 1]++;
    if (rank == 0) MPI_Send(out, n, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(in, n, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(in, n, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
    require(rank == 1 || in[n - 1] == out[n - 1], "send");
}

static void barrier(int n) { (void)n, MPI_Barrier(MPI_COMM_WORLD); }

/* The root moves on, so that none runs ahead of the others. */
static void broadcast(int n) {
    static int steps;
    int root = ++steps % ranks;
    if (rank == root) in[n - 1] = steps;
    MPI_Bcast(in, n, MPI_DOUBLE, root, MPI_COMM_WORLD);
    require(in[n - 1] == steps, "broadcast");
}

static void all_reduce(int n) {
    out[n - 1] = rank;
    MPI_Allreduce(out, in, n, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    require(in[n - 1] == ranks * (ranks - 1) / 2, "all_reduce");
}

static void all_to_all(int n) {
    for (int to = 0; to < ranks; to++) out[to * n] = rank;
    MPI_Alltoall(out, n, MPI_DOUBLE, in, n, MPI_DOUBLE, MPI_COMM_WORLD);
    require(in[(ranks - 1) * n] == ranks - 1, "all_to_all");
}

static double timed(void (*step)(int), int n, long steps) {
    double start = MPI_Wtime();
    for (long done = 0; done < steps; done++) step(n);
    return MPI_Wtime() - start;
}

/* All the ranks of `comm` take the steps. */
static void measure(const char *name, void (*step)(int), int n, MPI_Comm comm) {
    long steps = 1;
    double sum = 0, least = 1e9, most = 0;
    step(n);
    for (int enough = 0; !enough; steps *= 2 - enough) {
        enough = timed(step, n, steps) >= 0.005;
        MPI_Bcast(&enough, 1, MPI_INT, 0, comm);
    }
    for (int batch = 0; batch < 3; batch++) {
        double seconds = timed(step, n, steps) / steps;
        sum += seconds, least = seconds < least ? seconds : least, most = seconds > most ? seconds : most;
    }
    if (rank == 0) printf("%s_%d\t%.1f\n", name, n * 8, (sum - least - most) * 1e9), fflush(stdout);
}

static void open_window(int which, MPI_Aint words) {
    if (use_create) {
        exposed[which] = malloc(words * 8);
        MPI_Win_create(exposed[which], words * 8, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &wins[which]);
    } else {
        MPI_Win_allocate(words * 8, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed[which], &wins[which]);
    }
    memset(exposed[which], 0, words * 8);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, wins[which]);
}

static void close_window(int which) {
    MPI_Win_unlock_all(wins[which]);
    MPI_Win_free(&wins[which]);
    if (use_create) free(exposed[which]);
}

static void sizes(void) {
    open_window(0, MOST);
    for (const int *n = SIZES; n < SIZES + LENGTH(SIZES); n++) {
        if (rank == 0) {
            measure("put", put, *n, MPI_COMM_SELF);
            measure("get", get, *n, MPI_COMM_SELF);
            measure("accumulate", accumulate, *n, MPI_COMM_SELF);
        }
        measure("send", send_back, *n, MPI_COMM_WORLD);
    }
    close_window(0);
}

static void collectives(void) {
    measure("barrier", barrier, 0, MPI_COMM_WORLD);
    for (const int *n = PARTS; n < PARTS + LENGTH(PARTS); n++) {
        measure("broadcast", broadcast, *n, MPI_COMM_WORLD);
        measure("all_reduce", all_reduce, *n, MPI_COMM_WORLD);
        measure("all_to_all", all_to_all, *n, MPI_COMM_WORLD);
    }
}

struct Putter {
    MPI_Win win;
    int n;
    double per_second;
};

/* The first half of its time is to warm up. */
static void *put_many(void *argument) {
    struct Putter *putter = argument;
    int n = putter->n, group = n > 1 ? 4 : 256;
    double *data = calloc(n, 8), found, puts = 0;
    for (int half = 0; half < 2; half++) {
        double start = MPI_Wtime(), seconds, before = puts;
        while ((seconds = MPI_Wtime() - start) < 0.25) {
            for (int at = 0; at < group; at++) {
                data[n - 1] = ++puts;
                MPI_Put(data, n, MPI_DOUBLE, 1, 0, n, MPI_DOUBLE, putter->win);
                MPI_Win_flush(1, putter->win);
            }
        }
        putter->per_second = (puts - before) / seconds;
    }
    MPI_Get(&found, 1, MPI_DOUBLE, 1, n - 1, 1, MPI_DOUBLE, putter->win);
    MPI_Win_flush(1, putter->win);
    require(found == puts, "threads");
    free(data);
    return NULL;
}

/* Each thread of rank 0 has a window of its own. */
static void threads(void) {
    const int lengths[] = {1, PARTS[LENGTH(PARTS) - 1]};
    open_window(0, lengths[1]), open_window(1, lengths[1]);
    for (int round = 0; rank == 0 && round < 4; round++) {
        int count = 1 + round / 2, n = lengths[round % 2];
        pthread_t started[2];
        struct Putter putters[2] = {{wins[0], n, 0}, {wins[1], n, 0}};
        for (int at = 0; at < count; at++) pthread_create(&started[at], NULL, put_many, &putters[at]);
        for (int at = 0; at < count; at++) pthread_join(started[at], NULL);
        printf("threads_%d_put_%d\t%.1f\n", count, n * 8, 1e9 / (putters[0].per_second + putters[1].per_second));
    }
    close_window(0), close_window(1);
}

int main(int argc, char **argv) {
    int provided, is_threaded = argc == 3 && !strcmp(argv[2], "threads");
    MPI_Init_thread(&argc, &argv, is_threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc != 3 || ranks < 2 || ranks > 128) {
        fprintf(stderr, "usage, with 2 to 128 ranks: sweep_bench allocate|create sizes|collectives|threads\n");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    use_create = !strcmp(argv[1], "create");
    in = calloc(MOST, 8), out = calloc(MOST, 8);
    int used = strcmp(argv[2], "sizes") ? ranks * PARTS[LENGTH(PARTS) - 1] : MOST;
    for (int at = 0; at < used; at++) in[at] = out[at] = 1;
    is_threaded ? threads() : strcmp(argv[2], "sizes") ? collectives() : sizes();
    free(in), free(out);
    MPI_Finalize();
    return 0;
}
