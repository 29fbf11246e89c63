/* Messages and the completion of requests. */
#include "../check.h"

enum { LONG = 300000 };
static int out[LONG], in[LONG];

static Count count_of(const MPI_Status *status, MPI_Datatype type) {
    Count count;
    W(MPI_Get_count)(status, type, &count);
    return count;
}

static void messages_of_any_length_arrive_whole(void) {
    for (int len = 0; len <= LONG; len = len * 30 + 9) {
        MPI_Status status;
        in[len] = -1;
        W(MPI_Sendrecv)(out, len, MPI_INT, right, len, in, LONG, MPI_INT, MPI_ANY_SOURCE,
                        MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_SOURCE == left && status.MPI_TAG == len && in[len] == -1);
        CHECK(count_of(&status, MPI_INT) == len);
        CHECK(count_of(&status, MPI_DOUBLE) == (len % 2 ? MPI_UNDEFINED : len / 2));
        for (int i = 0; i < len; i++) CHECK(in[i] == left + i);
    }
}

static void messages_match_by_tag_and_keep_their_order(void) {
    MPI_Request sends[3];
    MPI_Status status;
    int found;
    for (int i = 0; i < 3; i++) W(MPI_Isend)(&out[i], 1, MPI_INT, right, i / 2, WORLD, &sends[i]);
    MPI_Probe(left, 1, WORLD, &status);
    CHECK(status.MPI_TAG == 1 && count_of(&status, MPI_INT) == 1);
    MPI_Iprobe(left, 77, WORLD, &found, &status);
    CHECK(!found);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &status);
    CHECK(found && status.MPI_SOURCE == left && status.MPI_TAG == 0);
    W(MPI_Recv)(&in[2], 1, MPI_INT, left, 1, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < 2; i++) W(MPI_Recv)(&in[i], 1, MPI_INT, left, MPI_ANY_TAG, WORLD, &status);
    for (int i = 0; i < 3; i++) CHECK(in[i] == left + i);
    MPI_Waitall(3, sends, MPI_STATUSES_IGNORE);
}

static void proc_null_sends_and_receives_nothing(void) {
    MPI_Status status;
    W(MPI_Send)(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    W(MPI_Recv)(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG);
    CHECK(count_of(&status, MPI_INT) == 0);
}

static void each_way_to_complete_reports_just_what_has_ended(void) {
    MPI_Request requests[5] = {MPI_REQUEST_NULL};
    MPI_Status statuses[5];
    int flag, index, count, indices[5];
    for (int tag = 1; tag < 5; tag++) {
        W(MPI_Irecv)(&in[tag], 1, MPI_INT, left, tag, WORLD, &requests[tag]);
    }
    CHECK(MPI_Request_fromint(MPI_Request_toint(requests[1])) == requests[1]);
    MPI_Testany(5, requests, &index, &flag, statuses);
    CHECK(!flag && index == MPI_UNDEFINED);
    MPI_Testsome(5, requests, &count, indices, statuses);
    CHECK(count == 0);
    MPI_Barrier(WORLD);

    W(MPI_Ssend)(out, 1, MPI_INT, right, 3, WORLD);
    MPI_Waitany(5, requests, &index, statuses);
    CHECK(index == 3 && statuses[0].MPI_TAG == 3 && requests[3] == MPI_REQUEST_NULL);
    MPI_Barrier(WORLD);
    W(MPI_Send)(out, 1, MPI_INT, right, 2, WORLD);
    MPI_Waitsome(5, requests, &count, indices, statuses);
    CHECK(count == 1 && indices[0] == 2 && statuses[0].MPI_TAG == 2);
    MPI_Barrier(WORLD);
    W(MPI_Ssend)(out, 1, MPI_INT, right, 1, WORLD);
    MPI_Testall(5, requests, &flag, statuses);
    CHECK(!flag && requests[1] != MPI_REQUEST_NULL);
    MPI_Barrier(WORLD);
    W(MPI_Send)(out, 1, MPI_INT, right, 4, WORLD);
    while (!flag) MPI_Testall(5, requests, &flag, statuses);
    CHECK(statuses[1].MPI_TAG == 1 && statuses[4].MPI_TAG == 4);
    CHECK(statuses[0].MPI_SOURCE == MPI_ANY_SOURCE && count_of(statuses, MPI_INT) == 0);

    MPI_Waitany(5, requests, &index, statuses);
    MPI_Waitsome(5, requests, &count, indices, statuses);
    CHECK(index == MPI_UNDEFINED && count == MPI_UNDEFINED);
    MPI_Test(requests, &flag, statuses);
    CHECK(flag && statuses[0].MPI_TAG == MPI_ANY_TAG);
}

static void a_transfer_outlives_its_request_datatype_and_communicator(void) {
    MPI_Datatype strided = every_other_int(LONG / 2);
    MPI_Request send, receive;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    W(MPI_Isend)(out, 1, strided, right, 0, comm, &send);
    MPI_Request_free(&send);
    W(MPI_Irecv)(in, 1, strided, left, 0, comm, &receive);
    MPI_Type_free(&strided);
    MPI_Comm_free(&comm);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    CHECK(send == MPI_REQUEST_NULL && in[LONG - 2] == left + LONG - 2);
}

/* The probes match nothing. They are for libraries that make progress only in a call. */
static void a_freed_receive_with_gaps_is_filled_when_its_message_arrives(void) {
    for (int len = 2; len <= LONG; len = len * 100 + 2) {
        MPI_Datatype strided = every_other_int(len);
        MPI_Request receive;
        int flag;
        memset(in, 0xff, sizeof in);
        W(MPI_Irecv)(in, 1, strided, left, 0, WORLD, &receive);
        MPI_Request_free(&receive);
        MPI_Type_free(&strided);
        MPI_Barrier(WORLD);
        W(MPI_Ssend)(out, len, MPI_INT, right, 0, WORLD);
        while (((volatile int *)in)[2 * len - 2] == -1)
            MPI_Iprobe(left, 1, WORLD, &flag, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
        for (int i = 0; i < len; i++) CHECK(in[2 * i] == left + i && in[2 * i + 1] == -1);
    }
}

static void a_truncated_message_is_an_error_of_its_request(void) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    W(MPI_Irecv)(in, 1, MPI_INT, left, 0, WORLD, &requests[1]);
    W(MPI_Isend)(out, 2, MPI_INT, right, 0, WORLD, &requests[0]);
    FAILS(MPI_ERR_IN_STATUS, MPI_Waitall(2, requests, statuses));
    FAILS(MPI_SUCCESS, statuses[0].MPI_ERROR);
    FAILS(MPI_ERR_TRUNCATE, statuses[1].MPI_ERROR);
    FAILS(MPI_ERR_TRUNCATE,
          W(MPI_Sendrecv)(out, 2, MPI_INT, right, 0, in, 1, MPI_INT, left, 0, WORLD, statuses));
}

int main(void) {
    void (*cases[])(void) = {
        messages_of_any_length_arrive_whole,
        messages_match_by_tag_and_keep_their_order,
        proc_null_sends_and_receives_nothing,
        each_way_to_complete_reports_just_what_has_ended,
        a_transfer_outlives_its_request_datatype_and_communicator,
        a_freed_receive_with_gaps_is_filled_when_its_message_arrives,
        a_truncated_message_is_an_error_of_its_request,
    };
    begin();
    for (int i = 0; i < LONG; i++) out[i] = rank + i;
    for (int i = 0; i < LENGTH(cases); i++) cases[i](), MPI_Barrier(WORLD);
    return end();
}
