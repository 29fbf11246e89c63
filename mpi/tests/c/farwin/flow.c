/* Messages take bounded memory, and that bound never makes a program wait for ever. */
#include <sys/resource.h>
#include <unistd.h>

#include "../check.h"

enum { INTS = 1024, UNSAFE = 600, LONG = 1 << 15 };
static int data[LONG];

static long peak_mebibytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss >> 10;
}

/* Over a network, a rank keeps up to 4 MiB for each peer in case a link breaks. */
static long journal_mebibytes(void) {
    const char *transport = getenv("FARWIN_TRANSPORT");
    return transport && strcmp(transport, "shm") ? 4 * (size - 1) : 0;
}

static void send_numbered(int count, int to) {
    for (data[0] = 0; data[0] < count; data[0]++) MPI_Send(data, INTS, MPI_INT, to, 0, WORLD);
}

static void receive_numbered(int count, int from) {
    for (int i = 0; i < count; i++) {
        MPI_Recv(data, INTS, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(data[0] == i);
    }
}

static void a_busy_receiver_holds_little(void) {
    long before = peak_mebibytes();
    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_INT, 1, 1, WORLD, MPI_STATUS_IGNORE);
        send_numbered(scaled(30000) + UNSAFE, 1);
    } else if (rank == 1) {
        MPI_Send(NULL, 0, MPI_INT, 0, 1, WORLD);
        usleep(700000);
        receive_numbered(scaled(30000) + UNSAFE, 0);
    }
    CHECK(peak_mebibytes() - before < 24);
    MPI_Barrier(WORLD);
}

/* Each sends beyond its credit before it receives, while the other waits in some way. */
static void a_waiting_receiver_takes_everything(void) {
    int flag = 0, *base;
    MPI_Win win;
    send_numbered(UNSAFE, right);
    receive_numbered(UNSAFE, left);
    for (int way = 0; way < 3; way++) {
        if (rank == 0) send_numbered(UNSAFE, right), MPI_Send(NULL, 0, MPI_INT, right, 1, WORLD);
        if (way == 0) MPI_Barrier(WORLD);
        if (way == 1) MPI_Win_allocate(0, 1, MPI_INFO_NULL, WORLD, &base, &win), MPI_Win_free(&win);
        if (left != 0) continue;
        while (way == 2 && !flag) MPI_Iprobe(0, 1, WORLD, &flag, MPI_STATUS_IGNORE);
        MPI_Recv(NULL, 0, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE);
        receive_numbered(UNSAFE, 0);
    }
}

/* The receiver makes no call until it sees, in its window, that every send has started. */
static void sends_start_without_credit_and_keep_their_order(void) {
    static MPI_Request requests[UNSAFE];
    static int sent[LONG + UNSAFE];
    int *started, one = 1, count;
    MPI_Status status;
    MPI_Win win;
    MPI_Win_allocate(sizeof one, 1, MPI_INFO_NULL, WORLD, &started, &win);
    *started = 0;
    MPI_Barrier(WORLD);
    for (int i = 0; i < UNSAFE && rank == 0; i++) {
        sent[i] = i;
        MPI_Isend(&sent[i], i % 100 ? INTS : LONG, MPI_INT, right, 0, WORLD, &requests[i]);
    }
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win);
        MPI_Put(&one, 1, MPI_INT, right, 0, 1, MPI_INT, win);
        MPI_Win_unlock(right, win);
    }
    while (left == 0 && !*(volatile int *)started) usleep(1000);
    for (int i = 0; i < UNSAFE && left == 0; i++) {
        MPI_Recv(data, LONG, MPI_INT, 0, 0, WORLD, &status);
        MPI_Get_count(&status, MPI_INT, &count);
        CHECK(data[0] == i && count == (i % 100 ? INTS : LONG));
    }
    if (rank == 0) MPI_Waitall(UNSAFE, requests, MPI_STATUSES_IGNORE);
    MPI_Win_free(&win);
}

static void a_message_to_this_rank_gets_past_the_credit(void) {
    static MPI_Request requests[UNSAFE + 2];
    static int sent[INTS];
    for (int i = 0; i < UNSAFE; i++) MPI_Isend(sent, INTS, MPI_INT, 0, 1, MPI_COMM_SELF, &requests[i]);
    MPI_Isend(&size, 1, MPI_INT, 0, 2, MPI_COMM_SELF, &requests[UNSAFE]);
    MPI_Irecv(data, 1, MPI_INT, MPI_ANY_SOURCE, 2, MPI_COMM_SELF, &requests[UNSAFE + 1]);
    MPI_Wait(&requests[UNSAFE + 1], MPI_STATUS_IGNORE);
    CHECK(data[0] == size);
    for (int i = 0; i < UNSAFE; i++) MPI_Recv(data, INTS, MPI_INT, 0, 1, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Waitall(UNSAFE + 1, requests, MPI_STATUSES_IGNORE);
}

static void a_buffered_send_that_is_received_late_keeps_no_later_copy(void) {
    long before = peak_mebibytes();
    void *address;
    int len;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    for (int tag = 0; tag < scaled(500); tag++) {
        MPI_Bsend(data, LONG, MPI_INT, 0, tag, MPI_COMM_SELF);
        if (tag > 0) MPI_Recv(data, LONG, MPI_INT, 0, tag, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    }
    MPI_Recv(data, LONG, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Buffer_detach(&address, &len);
    CHECK(peak_mebibytes() - before < 16);
}

static void buffers_with_gaps_are_not_copied(void) {
    long each = scaled(10 << 20) / size, all = 2 * each * size;
    int *mine = malloc(all * sizeof *mine);
    MPI_Datatype gaps = every_other_int(each), part;
    MPI_Type_create_resized(gaps, 0, 2 * each * sizeof *mine, &part);
    part = committed(part);
    for (long i = 0; i < all; i++) mine[i] = rank;
    long before = peak_mebibytes();
    MPI_Allgather(MPI_IN_PLACE, 0, part, mine, 1, part, WORLD);
    for (long i = 0; i < all; i++) CHECK(mine[i] == (i % 2 ? rank : i / (2 * each)));
    MPI_Bcast(mine + 1, size - 1, part, size - 1, WORLD);
    CHECK(mine[1] == size - 1);
    if (rank == 0 && size > 1) MPI_Send(mine, size, part, 1, 0, WORLD);
    if (rank == 1) memset(mine, 0, all * sizeof *mine), MPI_Recv(mine, size, part, 0, 0, WORLD, MPI_STATUS_IGNORE);
    for (long i = 0; i < all && rank == 1; i++) CHECK(mine[i] == (i % 2 ? 0 : i / (2 * each)));
    CHECK(peak_mebibytes() - before < 16 + journal_mebibytes());
    free(mine);
}

int main(void) {
    begin();
    if (size > 1) a_busy_receiver_holds_little();
    a_waiting_receiver_takes_everything();
    sends_start_without_credit_and_keep_their_order();
    a_message_to_this_rank_gets_past_the_credit();
    a_buffered_send_that_is_received_late_keeps_no_later_copy();
    buffers_with_gaps_are_not_copied();
    return end();
}
