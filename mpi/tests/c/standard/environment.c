/* The phases of a job, info objects and error handlers. */
#include "../check.h"

static void expect_phase(int initialized, int finalized) {
    int flag;
    MPI_Initialized(&flag);
    CHECK(flag == initialized);
    MPI_Finalized(&flag);
    CHECK(flag == finalized);
}

static void versions_are_known(void) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int major, minor, len;
    MPI_Get_version(&major, &minor);
    CHECK(major == MPI_VERSION && minor == MPI_SUBVERSION);
    MPI_Abi_get_version(&major, &minor);
    CHECK(major == MPI_ABI_VERSION && minor == MPI_ABI_SUBVERSION);
    MPI_Get_library_version(text, &len);
    CHECK(len > 0 && len == (int)strlen(text));
    /* For the test to see on which library this ran. */
    printf("%.6s\n", text);
}

static void an_info_keeps_keys_and_values(void) {
    char text[MPI_MAX_INFO_KEY];
    int count, len = 4, found;
    MPI_Info original, info;
    MPI_Info_create(&original);
    MPI_Info_set(original, "color", "red");
    MPI_Info_set(original, "shape", "round");
    MPI_Info_set(original, "color", "purple");
    MPI_Info_dup(original, &info);
    MPI_Info_free(&original);
    MPI_Info_get_string(info, "color", &len, text, &found);
    CHECK(original == MPI_INFO_NULL && found && len == 7 && !strcmp(text, "pur"));
    len = 0;
    MPI_Info_get_string(info, "shape", &len, text, &found);
    CHECK(found && len == 6 && !strcmp(text, "pur"));
    MPI_Info_get_valuelen(info, "shape", &len, &found);
    MPI_Info_get(info, "shape", len, text, &found);
    CHECK(len == 5 && !strcmp(text, "round"));
    MPI_Info_delete(info, "color");
    MPI_Info_get(info, "color", 9, text, &found);
    MPI_Info_get_nkeys(info, &count);
    MPI_Info_get_nthkey(info, 0, text);
    CHECK(!found && count == 1 && !strcmp(text, "shape"));
    MPI_Info_free(&info);
}

static void the_library_describes_its_surroundings(void) {
    char text[MPI_MAX_PROCESSOR_NAME];
    int len, found;
    MPI_Info info;
    double start = MPI_Wtime();
    MPI_Get_processor_name(text, &len);
    CHECK(len > 0 && len == (int)strlen(text));
    MPI_Abi_get_info(&info);
    MPI_Info_get(info, "mpi_count_size", 9, text, &found);
    CHECK(found && atoi(text) == sizeof(MPI_Count));
    CHECK(MPI_Info_fromint(MPI_Info_toint(info)) == info);
    MPI_Info_free(&info);
    MPI_Info_create_env(0, NULL, &info);
    MPI_Info_free(&info);
    MPI_Info_get(MPI_INFO_ENV, "maxprocs", 9, text, &found);
    CHECK(!found || atoi(text) == size);
    CHECK(MPI_Pcontrol(1, "anything") == MPI_SUCCESS);
    CHECK(MPI_Wtime() >= start && MPI_Wtick() > 0 && MPI_Wtick() < 0.1);
}

static struct { MPI_Comm comm; MPI_Win win; int code; } seen;

static void on_comm_error(MPI_Comm *comm, int *code, ...) { seen.comm = *comm, seen.code = *code; }
static void on_win_error(MPI_Win *win, int *code, ...) { seen.win = *win, seen.code = *code; }

static void a_handler_is_inherited_and_outlives_its_handle(void) {
    MPI_Errhandler made, got;
    MPI_Comm parent, child;
    MPI_Comm_dup(WORLD, &parent);
    MPI_Comm_get_errhandler(parent, &got);
    CHECK(got == MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_free(&got);
    MPI_Comm_create_errhandler(on_comm_error, &made);
    MPI_Comm_set_errhandler(parent, made);
    MPI_Comm_get_errhandler(parent, &got);
    CHECK(got == made && MPI_Errhandler_fromint(MPI_Errhandler_toint(got)) == got);
    MPI_Errhandler_free(&got), MPI_Errhandler_free(&made);
    CHECK(made == MPI_ERRHANDLER_NULL);
    MPI_Comm_split(parent, 0, 0, &child);
    MPI_Comm_free(&parent);
    MPI_Send(&rank, 1, MPI_INT, size, 0, child);
    FAILS(MPI_ERR_RANK, seen.code);
    CHECK(MPI_Comm_call_errhandler(child, MPI_ERR_OTHER) == MPI_SUCCESS);
    CHECK(seen.comm == child && seen.code == MPI_ERR_OTHER);
    MPI_Comm_free(&child);
}

static void a_window_has_a_handler_of_its_own(void) {
    MPI_Errhandler handler;
    MPI_Win win;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_get_errhandler(win, &handler);
    CHECK(handler == MPI_ERRORS_ARE_FATAL);
    MPI_Win_create_errhandler(on_win_error, &handler);
    MPI_Win_set_errhandler(win, handler);
    MPI_Errhandler_free(&handler);
    MPI_Win_unlock(0, win);
    FAILS(MPI_ERR_RMA_SYNC, seen.code);
    CHECK(MPI_Win_call_errhandler(win, MPI_ERR_ARG) == MPI_SUCCESS);
    CHECK(seen.win == win && seen.code == MPI_ERR_ARG);
    MPI_Win_free(&win);
}

int main(int argc, char **argv) {
    expect_phase(0, 0);
    versions_are_known();
    an_info_keeps_keys_and_values();
    MPI_Init(&argc, &argv);
    find_neighbours();
    expect_phase(1, 0);
    the_library_describes_its_surroundings();
    a_handler_is_inherited_and_outlives_its_handle();
    a_window_has_a_handler_of_its_own();
    end();
    expect_phase(1, 1);
}
