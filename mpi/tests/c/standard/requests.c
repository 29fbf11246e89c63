/* Cancelling, looking at requests, statuses and generalised requests. */
#include <pthread.h>

#include "../check.h"

static void a_cancelled_receive_takes_no_message(void) {
    MPI_Request request;
    MPI_Status status;
    int got = -1, flag;
    MPI_Recv_init(&got, 1, MPI_INT, left, 0, WORLD, &request);
    MPI_Start(&request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(flag && got == -1);
    MPI_Barrier(WORLD);
    MPI_Start(&request);
    MPI_Send(&rank, 1, MPI_INT, right, 0, WORLD);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(!flag && got == left);
    MPI_Request_free(&request);
}

static void looking_frees_nothing(void) {
    MPI_Request requests[3] = {MPI_REQUEST_NULL};
    MPI_Status statuses[3];
    int got[3], flag = 0, index, count, indices[3];
    for (int tag = 1; tag < 3; tag++) MPI_Irecv(got + tag, 1, MPI_INT, left, tag, WORLD, requests + tag);
    MPI_Send(&rank, 1, MPI_INT, right, 2, WORLD);
    while (!flag) MPI_Request_get_status(requests[2], &flag, statuses);
    CHECK(statuses[0].MPI_TAG == 2 && got[2] == left);
    MPI_Request_get_status_any(3, requests, &index, &flag, statuses);
    CHECK(flag && index == 2 && statuses[0].MPI_SOURCE == left);
    MPI_Request_get_status_some(3, requests, &count, indices, statuses);
    CHECK(count == 1 && indices[0] == 2);
    MPI_Request_get_status_all(3, requests, &flag, statuses);
    CHECK(!flag);
    MPI_Barrier(WORLD);
    MPI_Send(&rank, 1, MPI_INT, right, 1, WORLD);
    while (!flag) MPI_Request_get_status_all(3, requests, &flag, statuses);
    CHECK(statuses[1].MPI_TAG == 1 && statuses[2].MPI_TAG == 2);
    CHECK(requests[1] != MPI_REQUEST_NULL && !MPI_Waitall(3, requests, MPI_STATUSES_IGNORE));
}

struct work { int queries, frees, cancels; };

static int query(void *state, MPI_Status *status) {
    struct work *work = state;
    work->queries++;
    MPI_Status_set_source(status, 3);
    MPI_Status_set_tag(status, 4);
    return MPI_Status_set_cancelled(status, work->cancels);
}

static int release(void *state) { return ((struct work *)state)->frees++, MPI_SUCCESS; }

static int cancel(void *state, int complete) {
    return ((struct work *)state)->cancels += !complete, MPI_SUCCESS;
}

static void *complete(void *request) { return MPI_Grequest_complete(request), NULL; }

static void a_generalised_request_ends_when_the_program_says(void) {
    struct work work = {0, 0, 0};
    MPI_Request request, copy;
    MPI_Status status;
    pthread_t thread;
    int flag, source, tag, error;
    MPI_Grequest_start(query, release, cancel, &work, &request);
    MPI_Test(&request, &flag, &status);
    CHECK(!flag && !MPI_Cancel(&request));
    pthread_create(&thread, NULL, complete, request);
    MPI_Wait(&request, &status);
    pthread_join(thread, NULL);
    MPI_Test_cancelled(&status, &flag);
    MPI_Status_get_source(&status, &source);
    MPI_Status_get_tag(&status, &tag);
    CHECK(flag && source == 3 && tag == 4 && work.queries == 1 && work.frees == 1);
    MPI_Status_set_error(&status, MPI_ERR_IO);
    MPI_Status_get_error(&status, &error);
    CHECK(error == MPI_ERR_IO && status.MPI_ERROR == error);

    MPI_Grequest_start(query, release, cancel, &work, &request);
    copy = request;
    MPI_Request_free(&request);
    MPI_Grequest_complete(copy);
    CHECK(work.frees == 2 && work.queries == 1);
}

int main(void) {
    int level;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    find_neighbours();
    a_cancelled_receive_takes_no_message();
    looking_frees_nothing();
    a_generalised_request_ends_when_the_program_says();
    return end();
}
