/* The send modes, persistent and partitioned requests, matched probes and exchanges. */
#include "../check.h"

enum { LONG = 1 << 18 };
static int out[LONG], in[LONG];

static void fill(int *data, int owner, int round) {
    for (int i = 0; i < LONG; i++) data[i] = owner * 1000003 + round * 7 + i;
}

static int has(const int *data, int count, int owner, int round) {
    for (int i = 0; i < count; i++)
        if (data[i] != owner * 1000003 + round * 7 + i) return 0;
    return 1;
}

static void ready_and_synchronous_sends_arrive(void) {
    MPI_Request requests[4];
    int got[3], flag;
    for (int tag = 0; tag < 2; tag++) MPI_Irecv(got + tag, 1, MPI_INT, left, tag, WORLD, requests + tag);
    MPI_Barrier(WORLD);
    W(MPI_Rsend)(&rank, 1, MPI_INT, right, 0, WORLD);
    W(MPI_Irsend)(&rank, 1, MPI_INT, right, 1, WORLD, requests + 2);
    W(MPI_Issend)(&rank, 1, MPI_INT, right, 2, WORLD, requests + 3);
    MPI_Test(requests + 3, &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);
    MPI_Barrier(WORLD);
    MPI_Recv(got + 2, 1, MPI_INT, left, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    CHECK(got[0] == left && got[1] == left && got[2] == left);
}

static void receive_round(MPI_Comm comm, int round) {
    MPI_Recv(in, LONG, MPI_INT, left, round, comm, MPI_STATUS_IGNORE);
    CHECK(has(in, LONG, left, round));
}

static void buffered_sends_end_before_their_receives(void) {
    static char room[2 * (sizeof out + MPI_BSEND_OVERHEAD)];
    MPI_Request request;
    MPI_Comm comm;
    Count len;
    void *address;
    W(MPI_Buffer_attach)(room, sizeof room);
    for (int pass = 0; pass < 3; pass++) {
        fill(out, rank, 0);
        W(MPI_Bsend)(out, LONG, MPI_INT, right, 0, WORLD);
        fill(out, rank, 1);
        W(MPI_Ibsend)(out, LONG, MPI_INT, right, 1, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        fill(out, -1, 0);
        receive_round(WORLD, 1);
        receive_round(WORLD, 0);
        if (pass == 1) MPI_Buffer_iflush(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        else MPI_Buffer_flush();
    }
    W(MPI_Buffer_detach)(&address, &len);
    CHECK(address == room && len == sizeof room);

    MPI_Comm_dup(WORLD, &comm);
    W(MPI_Comm_attach_buffer)(comm, MPI_BUFFER_AUTOMATIC, 0);
    for (int round = 0; round < 4; round++) fill(out, rank, round), MPI_Bsend(out, LONG, MPI_INT, right, round, comm);
    for (int round = 0; round < 4; round++) receive_round(comm, round);
    MPI_Comm_iflush_buffer(comm, &request);
    CHECK(!MPI_Wait(&request, MPI_STATUS_IGNORE) && !MPI_Comm_flush_buffer(comm));
    W(MPI_Comm_detach_buffer)(comm, &address, &len);
    CHECK(address == MPI_BUFFER_AUTOMATIC);
    MPI_Comm_free(&comm);
}

static void persistent_requests_outlive_their_rounds_datatype_and_communicator(void) {
    static char room[4 * (sizeof(int[2]) + MPI_BSEND_OVERHEAD)];
    MPI_Datatype type = every_other_int(2);
    MPI_Request requests[8];
    MPI_Status statuses[8];
    MPI_Comm comm;
    int sent[3], got[4][2], index, len;
    void *address;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Buffer_attach(room, sizeof room);
    for (int tag = 0; tag < 4; tag++) W(MPI_Recv_init)(got[tag], 2, MPI_INT, left, tag, comm, requests + tag);
    W(MPI_Send_init)(sent, 1, type, right, 0, comm, requests + 4);
    W(MPI_Ssend_init)(sent, 1, type, right, 1, comm, requests + 5);
    W(MPI_Bsend_init)(sent, 1, type, right, 2, comm, requests + 6);
    W(MPI_Rsend_init)(sent, 1, type, right, 3, comm, requests + 7);
    MPI_Type_free(&type);
    MPI_Comm_free(&comm);
    for (int round = 0; round < 3; round++) {
        sent[0] = rank, sent[2] = round;
        MPI_Startall(4, requests);
        MPI_Barrier(WORLD);
        for (int i = 4; i < 8; i++) MPI_Start(requests + i);
        MPI_Waitall(8, requests, statuses);
        for (int tag = 0; tag < 4; tag++) CHECK(got[tag][0] == left && got[tag][1] == round && statuses[tag].MPI_TAG == tag);
    }
    MPI_Waitany(8, requests, &index, statuses);
    CHECK(index == MPI_UNDEFINED && statuses[0].MPI_SOURCE == MPI_ANY_SOURCE);
    for (int i = 0; i < 8; i++) CHECK(requests[i] != MPI_REQUEST_NULL && !MPI_Request_free(requests + i));
    MPI_Buffer_detach(&address, &len);
}

static void partitioned_messages_are_paired_as_they_were_made(void) {
    enum { PART = LONG / 8 };
    MPI_Request requests[4];
    int flag, last[] = {3, 2};
    for (int half = 0; half < 2; half++) {
        MPI_Psend_init(out + half * 4 * PART, 4, PART, MPI_INT, right, 5, WORLD, MPI_INFO_NULL, requests + half);
        MPI_Precv_init(in + half * 4 * PART, 2, 2 * PART, MPI_INT, left, 5, WORLD, MPI_INFO_NULL, requests + 2 + half);
    }
    for (int round = 0; round < 2; round++) {
        fill(out, rank, round);
        MPI_Startall(4, requests);
        MPI_Parrived(requests[2], 1, &flag);
        CHECK(!flag);
        MPI_Barrier(WORLD);
        MPI_Pready_range(0, 3, requests[1]);
        MPI_Pready(1, requests[0]);
        MPI_Pready_list(2, last, requests[0]);
        MPI_Pready(0, requests[0]);
        while (!flag) MPI_Parrived(requests[2], 0, &flag);
        CHECK(has(in, 2 * PART, left, round));
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
        CHECK(has(in, LONG, left, round));
    }
    for (int i = 0; i < 4; i++) MPI_Request_free(requests + i);
}

static void a_matched_message_goes_to_no_other_receive(void) {
    MPI_Request requests[3];
    MPI_Message first, second;
    MPI_Status status;
    int flag = 0, count, got;
    fill(out, rank, 9);
    MPI_Isend(out, LONG, MPI_INT, right, 1, WORLD, requests);
    MPI_Isend(&rank, 1, MPI_INT, right, 1, WORLD, requests + 1);
    MPI_Mprobe(MPI_ANY_SOURCE, 1, WORLD, &first, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(count == LONG && status.MPI_SOURCE == left);
    CHECK(MPI_Message_fromint(MPI_Message_toint(first)) == first);
    while (!flag) MPI_Improbe(left, MPI_ANY_TAG, WORLD, &flag, &second, &status);
    MPI_Iprobe(left, 1, WORLD, &flag, &status);
    CHECK(!flag);
    W(MPI_Imrecv)(&got, 1, MPI_INT, &second, requests + 2);
    W(MPI_Mrecv)(in, LONG, MPI_INT, &first, &status);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    CHECK(has(in, LONG, left, 9) && got == left && first == MPI_MESSAGE_NULL && second == first);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &first, &status);
    CHECK(first == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(in, 1, MPI_INT, &first, &status);
    CHECK(first == MPI_MESSAGE_NULL && status.MPI_SOURCE == MPI_PROC_NULL);
    MPI_Barrier(WORLD);
}

static void exchanges_go_round_the_ring(void) {
    MPI_Request request;
    MPI_Status status;
    fill(out, rank, 0);
    W(MPI_Isendrecv)(out, LONG, MPI_INT, right, 3, in, LONG, MPI_INT, left, 3, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(has(in, LONG, left, 0));
    W(MPI_Sendrecv_replace)(out, LONG, MPI_INT, right, 4, left, 4, WORLD, &status);
    CHECK(has(out, LONG, left, 0) && status.MPI_SOURCE == left && status.MPI_TAG == 4);
    W(MPI_Isendrecv_replace)(out, LONG, MPI_INT, left, 5, right, 5, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(has(out, LONG, rank, 0));
}

int main(void) {
    begin();
    ready_and_synchronous_sends_arrive();
    buffered_sends_end_before_their_receives();
    persistent_requests_outlive_their_rounds_datatype_and_communicator();
    partitioned_messages_are_paired_as_they_were_made();
    a_matched_message_goes_to_no_other_receive();
    exchanges_go_round_the_ring();
    return end();
}
