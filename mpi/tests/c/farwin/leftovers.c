/* Requests that are freed, flushed, cancelled or revoked before they have ended. */
#include <unistd.h>

#include "../check.h"

enum { LONG = 1 << 20 };
static char out[LONG], in[LONG];
static int flag;

/* Rank 0 frees a send and then overwrites its buffer, once `ending` has returned. */
static void a_freed_send_is_over_after(MPI_Comm comm, void (*ending)(MPI_Comm)) {
    MPI_Request request;
    memset(out, 7, LONG);
    if (rank == 0 && size > 1) {
        MPI_Isend(out, LONG, MPI_CHAR, 1, 0, comm, &request);
        MPI_Request_free(&request);
    } else if (rank == 1) {
        usleep(50000);
        MPI_Recv(in, LONG, MPI_CHAR, 0, 0, comm, MPI_STATUS_IGNORE);
        CHECK(!memcmp(in, out, LONG));
    }
    ending(comm);
    memset(out, 9, LONG);
}

static MPI_Session session;
static void disconnect(MPI_Comm comm) { MPI_Comm_disconnect(&comm); }
static void end_session(MPI_Comm comm) { MPI_Comm_free(&comm), MPI_Session_finalize(&session); }
static void end_world(MPI_Comm comm) { MPI_Comm_free(&comm), end(); }

static MPI_Comm duplicate(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    return comm;
}

static void a_flush_gives_the_room_back(void) {
    MPI_Request receiving, flushes[2];
    MPI_Buffer_attach(malloc(100000), 100000);
    for (int round = 0; round < scaled(300); round++) {
        MPI_Irecv(in, LONG, MPI_CHAR, left, 1, WORLD, &receiving);
        MPI_Bsend(out, 100000, MPI_CHAR, right, 1, WORLD);
        for (int i = 0; i < 2; i++) MPI_Buffer_iflush(flushes + i);
        for (flag = 0; !flag;) MPI_Test(flushes + round % 2, &flag, MPI_STATUS_IGNORE);
        MPI_Request_free(flushes + 1 - round % 2);
        MPI_Wait(&receiving, MPI_STATUS_IGNORE);
    }
}

static void an_exchange_can_be_cancelled(void) {
    MPI_Request request;
    MPI_Status status;
    MPI_Isendrecv(out, 1, MPI_CHAR, MPI_PROC_NULL, 2, in, 1, MPI_CHAR, left, 2, WORLD, &request);
    MPI_Cancel(&request);
    CHECK(!MPI_Wait(&request, &status) && !MPI_Test_cancelled(&status, &flag) && flag);
}

static void revoking_releases_the_sender_of_a_matched_message(void) {
    MPI_Comm comm = duplicate();
    MPI_Message message;
    MPI_Request request;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Isend(out, LONG, MPI_CHAR, right, 0, comm, &request);
    MPI_Mprobe(left, 0, comm, &message, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPIX_Comm_revoke(comm);
    FAILS(MPIX_ERR_REVOKED, MPI_Wait(&request, MPI_STATUS_IGNORE));
    FAILS(MPIX_ERR_REVOKED, MPI_Mrecv(in, LONG, MPI_CHAR, &message, MPI_STATUS_IGNORE));
}

int main(void) {
    begin();
    a_flush_gives_the_room_back();
    an_exchange_can_be_cancelled();
    revoking_releases_the_sender_of_a_matched_message();
    a_freed_send_is_over_after(duplicate(), disconnect);
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    a_freed_send_is_over_after(duplicate(), end_session);
    a_freed_send_is_over_after(duplicate(), end_world);
}
