/* What MPI leaves to a library, what farwin leaves out, and misused requests. */
#include "../check.h"

static int number, flag;

static void value_of(MPI_Info info, const char *key, char *value) {
    MPI_Info_get(info, key, 63, value, &flag);
    CHECK(flag);
}

static void the_platform_is_described(MPI_Info early) {
    char value[64];
    MPI_Info info;
    long truth = 7, falsehood = 7;
    value_of(early, "maxprocs", value);
    CHECK(atoi(value) == size);
    MPI_Info_get_nkeys(early, &number);
    CHECK(!MPI_Info_get_nkeys(MPI_INFO_ENV, &flag) && flag == number);
    CHECK(!MPI_Get_hw_resource_info(&info) && !MPI_Info_get_nkeys(info, &number) && !number);
    MPI_Abi_get_fortran_info(&info);
    value_of(info, "mpi_double_precision_size", value);
    CHECK(!strcmp(value, "8") && !MPI_Abi_set_fortran_info(info));
    MPI_Info_set(info, "mpi_integer_size", "8");
    FAILS(MPI_ERR_ABI, MPI_Abi_set_fortran_info(info));
    MPI_Abi_get_fortran_booleans(8, &truth, &falsehood, &flag);
    CHECK(flag && truth == 1 && !falsehood && !MPI_Abi_set_fortran_booleans(8, &truth, &falsehood));
    FAILS(MPI_ERR_ABI, MPI_Abi_set_fortran_booleans(8, &falsehood, &truth));
    FAILS(MPI_ERR_ARG, MPI_Abi_get_fortran_booleans(3, &truth, &falsehood, &flag));
}

#define LEFT_OUT(call) FAILS(MPI_ERR_UNSUPPORTED_OPERATION, call)

static void no_process_is_started_or_joined(void) {
    char port[MPI_MAX_PORT_NAME] = "", *commands[] = {"true"};
    MPI_Info none = MPI_INFO_NULL;
    MPI_Comm comm;
    CHECK(!MPI_Comm_get_parent(&comm) && comm == MPI_COMM_NULL);
    LEFT_OUT(MPI_Comm_spawn("true", MPI_ARGV_NULL, 1, none, 0, WORLD, &comm, MPI_ERRCODES_IGNORE));
    LEFT_OUT(MPI_Comm_spawn_multiple(1, commands, MPI_ARGVS_NULL, &size, &none, 0, WORLD, &comm, &flag));
    LEFT_OUT(MPI_Open_port(none, port));
    LEFT_OUT(MPI_Close_port(port));
    LEFT_OUT(MPI_Comm_accept(port, none, 0, WORLD, &comm));
    LEFT_OUT(MPI_Comm_connect(port, none, 0, WORLD, &comm));
    LEFT_OUT(MPI_Comm_join(-1, &comm));
    LEFT_OUT(MPI_Publish_name("a", none, port));
    LEFT_OUT(MPI_Unpublish_name("a", none, port));
    LEFT_OUT(MPI_Lookup_name("a", none, port));
}

static void misuse_has_its_class_and_changes_nothing(void) {
    static char room[100], big[101];
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Request requests[2];
    int twice[] = {1, 1}, got[2], class, code, *last;
    FAILS(MPI_ERR_BUFFER, MPI_Bsend(big, 1, MPI_CHAR, rank, 0, WORLD));
    FAILS(MPI_ERR_BUFFER, MPI_Buffer_attach(NULL, 8));
    MPI_Buffer_attach(room, sizeof room);
    FAILS(MPI_ERR_BUFFER, MPI_Buffer_attach(room, sizeof room));
    FAILS(MPI_ERR_BUFFER, MPI_Bsend(big, sizeof big, MPI_CHAR, rank, 0, WORLD));
    FAILS(MPI_ERR_REQUEST, MPI_Mrecv(big, 1, MPI_CHAR, &message, MPI_STATUS_IGNORE));
    FAILS(MPI_ERR_SESSION, MPI_Session_finalize(&session));
    FAILS(MPI_ERR_RANK, MPI_Send_init(big, 1, MPI_CHAR, size, 0, WORLD, requests));
    FAILS(MPI_ERR_TAG, MPI_Precv_init(got, 2, 1, MPI_INT, rank, MPI_ANY_TAG, WORLD, MPI_INFO_NULL, requests));
    MPI_Psend_init(twice, 2, 1, MPI_INT, rank, 0, WORLD, MPI_INFO_NULL, requests);
    MPI_Precv_init(got, 2, 1, MPI_INT, rank, 0, WORLD, MPI_INFO_NULL, requests + 1);
    FAILS(MPI_ERR_REQUEST, MPI_Pready(0, requests[0]));
    MPI_Startall(2, requests);
    FAILS(MPI_ERR_REQUEST, MPI_Start(requests));
    FAILS(MPI_ERR_REQUEST, MPI_Pready(0, requests[1]));
    FAILS(MPI_ERR_REQUEST, MPI_Grequest_complete(requests[0]));
    FAILS(MPI_ERR_ARG, MPI_Pready_range(0, 2, requests[0]));
    FAILS(MPI_ERR_ARG, MPI_Pready_list(2, twice, requests[0]));
    CHECK(!MPI_Pready_range(0, 1, requests[0]) && !MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    CHECK(got[0] == 1 && got[1] == 1);

    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Comm_get_attr(WORLD, MPI_LASTUSEDCODE, &last, &flag);
    CHECK(*last == class && class > MPI_ERR_LASTCODE);
    FAILS(MPI_ERR_ARG, MPI_Remove_error_class(class));
    FAILS(MPI_ERR_ARG, MPI_Add_error_code(code, &number));
    FAILS(MPI_ERR_ARG, MPI_Add_error_string(MPI_ERR_IO, "mine"));
}

static void on_file_error(MPI_File *file, int *code, ...) { number = *file == MPI_FILE_NULL ? *code : -1; }

static void the_null_file_has_the_handler_of_calls_without_a_file(void) {
    MPI_Errhandler handler, found;
    CHECK(!MPI_File_get_errhandler(MPI_FILE_NULL, &found) && found == MPI_ERRORS_RETURN);
    MPI_File_create_errhandler(on_file_error, &handler);
    FAILS(MPI_ERR_ERRHANDLER, MPI_Comm_set_errhandler(WORLD, handler));
    MPI_File_set_errhandler(MPI_FILE_NULL, handler);
    FAILS(MPI_ERR_NO_SUCH_FILE, MPI_File_delete("/no/such/file", MPI_INFO_NULL));
    CHECK(number == MPI_ERR_NO_SUCH_FILE);
    CHECK(!MPI_File_call_errhandler(MPI_FILE_NULL, MPI_ERR_IO) && number == MPI_ERR_IO);
}

static void no_data_needs_no_datatype(void) {
    MPI_Datatype none = MPI_DATATYPE_NULL;
    CHECK(!MPI_Sendrecv(NULL, 0, none, right, 0, NULL, 0, none, left, 0, WORLD, MPI_STATUS_IGNORE));
    FAILS(MPI_ERR_TYPE, MPI_Send(&rank, 1, none, right, 0, WORLD));
}

static void an_unmatched_send_can_be_cancelled(void) {
    MPI_Request request;
    MPI_Status status;
    MPI_Issend(&rank, 1, MPI_INT, right, 9, WORLD, &request);
    MPI_Cancel(&request);
    CHECK(!MPI_Wait(&request, &status) && !MPI_Test_cancelled(&status, &flag) && flag);
    MPI_Barrier(WORLD);
    CHECK(!MPI_Iprobe(left, 9, WORLD, &flag, &status) && !flag);
}

static void a_notified_put_is_there_when_its_counter_rises(void) {
    MPI_Count count;
    MPI_Win win;
    int *cell;
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &cell, &win);
    MPI_Win_lock_all(0, win);
    W(MPIX_Put_notify)(&rank, 1, MPI_INT, right, 0, 1, MPI_INT, 2, win);
    MPI_Win_flush_local(right, win);
    CHECK(!MPIX_Win_wait_notifications(win, 2, 1, left, &count) && count == 1 && *cell == left);
    CHECK(!MPIX_Win_get_notifications(win, 1, &count) && count == 0);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

int main(void) {
    MPI_Session session;
    MPI_Info early;
    MPI_Info_create_env(0, NULL, &early);
    begin();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    the_platform_is_described(early);
    no_process_is_started_or_joined();
    misuse_has_its_class_and_changes_nothing();
    the_null_file_has_the_handler_of_calls_without_a_file();
    no_data_needs_no_datatype();
    an_unmatched_send_can_be_cancelled();
    a_notified_put_is_there_when_its_counter_rises();
    CHECK(!MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
    end();
    CHECK(!MPI_Session_get_num_psets(session, MPI_INFO_NULL, &number) && number == 2);
    return MPI_Session_finalize(&session);
}
