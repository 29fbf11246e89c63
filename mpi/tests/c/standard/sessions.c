/* A program that never calls MPI_Init, and the error classes that it adds. */
#include "../check.h"

static int handled;

static void on_error(MPI_Session *session, int *code, ...) { handled = *code, (void)session; }

static void has(MPI_Info info, const char *key, const char *expected) {
    char value[64];
    int len = sizeof value, found;
    MPI_Info_get_string(info, key, &len, value, &found);
    CHECK(found && !strcmp(value, expected));
    MPI_Info_free(&info);
}

static void added_errors_keep_their_class_and_string(void) {
    char text[MPI_MAX_ERROR_STRING];
    int class, code, found, len;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Error_class(code, &found);
    CHECK(found == class && code != class);
    MPI_Add_error_string(code, "the pump is dry");
    MPI_Error_string(code, text, &len);
    CHECK(!strcmp(text, "the pump is dry") && len == 15);
    CHECK(!MPI_Remove_error_string(code) && !MPI_Remove_error_code(code));
    CHECK(!MPI_Remove_error_class(class));
}

static void sets_have_their_names_and_sizes(MPI_Session session) {
    char name[MPI_MAX_PSET_NAME_LEN];
    int count, named = 0;
    MPI_Info info;
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &count);
    for (int n = 0; n < count; n++) {
        int len = 0;
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, n, &len, NULL);
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, n, &len, name);
        named += !strcmp(name, "mpi://WORLD") || !strcmp(name, "mpi://SELF");
    }
    CHECK(named == 2);
    MPI_Session_get_pset_info(session, "mpi://SELF", &info);
    has(info, "mpi_size", "1");
}

static void its_buffer_serves_its_communicators(MPI_Session session, MPI_Comm comm) {
    static char room[sizeof(int) + MPI_BSEND_OVERHEAD];
    MPI_Request request;
    void *address;
    Count len;
    int got;
    W(MPI_Session_attach_buffer)(session, room, sizeof room);
    MPI_Bsend(&rank, 1, MPI_INT, (rank + 1) % size, 0, comm);
    MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
    MPI_Session_iflush_buffer(session, &request);
    CHECK(!MPI_Wait(&request, MPI_STATUS_IGNORE) && !MPI_Session_flush_buffer(session));
    W(MPI_Session_detach_buffer)(session, &address, &len);
    CHECK(got == (rank + size - 1) % size && address == room && len == sizeof room);
}

static void use_a_session(void) {
    MPI_Errhandler handler, found;
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Info info;
    int sum, flag;
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", "MPI_THREAD_MULTIPLE");
    CHECK(!MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session));
    MPI_Info_free(&info);
    CHECK(!MPI_Initialized(&flag) && !flag);
    CHECK(MPI_Session_fromint(MPI_Session_toint(session)) == session);
    MPI_Session_get_info(session, &info);
    has(info, "thread_level", "MPI_THREAD_MULTIPLE");
    sets_have_their_names_and_sizes(session);

    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK(sum == size * (size - 1) / 2);
    its_buffer_serves_its_communicators(session, comm);
    MPI_Comm_free(&comm);

    MPI_Session_create_errhandler(on_error, &handler);
    MPI_Session_set_errhandler(session, handler);
    MPI_Session_get_errhandler(session, &found);
    MPI_Session_call_errhandler(session, MPI_ERR_IO);
    CHECK(found == handler && handled == MPI_ERR_IO);
    MPI_Errhandler_free(&found);
    MPI_Errhandler_free(&handler);
    added_errors_keep_their_class_and_string();
    CHECK(!MPI_Session_finalize(&session) && session == MPI_SESSION_NULL);
}

int main(void) {
    use_a_session();
    use_a_session();
    if (rank == 0) puts("passed");
}
