/* Ten times the work takes about ten times as long, where a quadratic cost would take a hundred. */
#include <time.h>

#include "../check.h"

enum { MOST = 100000 };

/* Of this thread alone, so that the machine's load does not count. */
static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static int grows_linearly(void (*work)(int count)) {
    double begun = seconds();
    work(scaled(MOST / 10));
    double small = seconds() - begun;
    work(scaled(MOST));
    return seconds() - begun - small < 30 * small + 0.5;
}

static void freed_requests(int count) {
    static int value;
    MPI_Request request;
    for (int i = 0; i < count; i++) MPI_Irecv(&value, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request), MPI_Request_free(&request);
    for (int i = 1; i <= count; i++) MPI_Send(&i, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
    CHECK(value == count);
}

static void waits_for_any(int count) {
    static MPI_Request requests[MOST];
    int index;
    for (int i = 0; i < count; i++) MPI_Irecv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[i]);
    for (int i = 0; i < count; i++) MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF);
    for (int i = 0; i <= count; i++) {
        MPI_Waitany(count, requests, &index, MPI_STATUS_IGNORE);
        CHECK((index == MPI_UNDEFINED) == (i == count));
    }
}

/* Each message is for the newest receive, and then each receive is for the newest message. */
static void matches_in_reverse(int count) {
    static MPI_Request requests[MOST];
    static int found[MOST];
    for (int i = 0; i < count; i++) MPI_Irecv(&found[i], 1, MPI_INT, 0, i, MPI_COMM_SELF, &requests[i]);
    for (int i = count; i-- > 0;) MPI_Send(&i, 1, MPI_INT, 0, i, MPI_COMM_SELF);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < count; i++) CHECK(found[i] == i), MPI_Isend(&found[i], 1, MPI_INT, 0, i, MPI_COMM_SELF, &requests[i]);
    for (int i = count, value; i-- > 0;) {
        MPI_Recv(&value, 1, MPI_INT, i % 2 ? 0 : MPI_ANY_SOURCE, i, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        CHECK(value == i);
    }
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
}

static void aligned_allocations(int count) {
    static void *blocks[MOST];
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "256");
    for (int i = 0; i < count; i++) MPI_Alloc_mem(100, info, &blocks[i]), CHECK((size_t)blocks[i] % 256 == 0);
    for (int i = 0; i < count; i++) MPI_Free_mem(blocks[i]);
    MPI_Info_free(&info);
}

static void empty_attachments(int count) {
    static char places[MOST];
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_SELF, &win);
    for (int i = 0; i < count; i++) MPI_Win_attach(win, &places[i / 2], 0);
    for (int i = count; i-- > 0;) MPI_Win_detach(win, &places[i / 2]);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_BASE, MPI_Win_detach(win, places));
    MPI_Win_free(&win);
}

int main(void) {
    begin();
    if (rank == 0) {
        CHECK(grows_linearly(freed_requests));
        CHECK(grows_linearly(waits_for_any));
        CHECK(grows_linearly(matches_in_reverse));
        CHECK(grows_linearly(aligned_allocations));
        CHECK(grows_linearly(empty_attachments));
    }
    return end();
}
