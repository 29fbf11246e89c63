/* Wrong arguments: each has its class, goes to the right handler, and changes nothing. */
#include "../check.h"

static MPI_Win win;
static int *cells, number, flag;
static void *pointer;
static struct { MPI_Comm comm; MPI_Win win; } seen;

static void on_comm_error(MPI_Comm *comm, int *code, ...) { seen.comm = *comm, (void)code; }
static void on_win_error(MPI_Win *handle, int *code, ...) { seen.win = *handle, (void)code; }

#define ON(its_comm, its_win, class, call)                                                         \
    do {                                                                                           \
        seen.comm = MPI_COMM_NULL, seen.win = MPI_WIN_NULL;                                        \
        CHECK((call) == class && seen.comm == its_comm && seen.win == its_win);                    \
    } while (0)
#define ON_WORLD(class, call) ON(WORLD, MPI_WIN_NULL, class, call)
#define ON_WIN(class, call) ON(MPI_COMM_NULL, win, class, call)

static void alloc_mem_checks_its_arguments(void) {
    MPI_Info info, freed;
    ON_WORLD(MPI_ERR_ARG, MPI_Alloc_mem(-1, MPI_INFO_NULL, &pointer));
    ON_WORLD(MPI_ERR_ARG, MPI_Alloc_mem(8, MPI_INFO_NULL, NULL));
    ON_WORLD(MPI_ERR_NO_MEM, MPI_Alloc_mem((MPI_Aint)1 << 46, MPI_INFO_NULL, &pointer));
    ON_WORLD(MPI_ERR_NO_MEM, MPI_Alloc_mem(INTPTR_MAX, MPI_INFO_NULL, &pointer));
    ON_WORLD(MPI_ERR_INFO, MPI_Alloc_mem(8, (MPI_Info)&number, &pointer));
    pointer = &number;
    CHECK(!MPI_Alloc_mem(0, MPI_INFO_NULL, &pointer) && !pointer && !MPI_Free_mem(pointer));

    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "65536");
    MPI_Info_set(info, "mpool_hints", "page_size=2M");
    CHECK(!MPI_Alloc_mem(100, info, &pointer) && (uintptr_t)pointer % (2 << 20) == 0);
    CHECK(!MPI_Alloc_mem(100, info, &pointer) && (uintptr_t)pointer % 65536 == 0);
    memset(pointer, 1, 100);
    CHECK(!MPI_Free_mem(pointer));
    ON_WORLD(MPI_ERR_BASE, MPI_Free_mem(pointer));
    freed = info;
    MPI_Info_free(&info);
    ON_WORLD(MPI_ERR_INFO, MPI_Alloc_mem(8, freed, &pointer));
}

static void win_get_attr_checks_its_arguments(void) {
    int keyval;
    ON_WORLD(MPI_ERR_WIN, MPI_Win_get_attr(MPI_WIN_NULL, MPI_WIN_BASE, &pointer, &flag));
    ON_WORLD(MPI_ERR_WIN, MPI_Win_get_attr(MPI_WIN_NULL, MPI_WIN_BASE, NULL, &flag));
    ON_WIN(MPI_ERR_ARG, MPI_Win_get_attr(win, MPI_WIN_BASE, NULL, &flag));
    ON_WIN(MPI_ERR_ARG, MPI_Win_get_attr(win, MPI_WIN_BASE, &pointer, NULL));
    ON_WIN(MPI_ERR_KEYVAL, MPI_Win_get_attr(win, MPI_KEYVAL_INVALID, &pointer, &flag));
    ON_WIN(MPI_ERR_KEYVAL, MPI_Win_get_attr(win, MPI_TAG_UB, &pointer, &flag));
    ON_WIN(MPI_ERR_KEYVAL, MPI_Win_set_attr(win, MPI_WIN_BASE, NULL));
    ON_WORLD(MPI_ERR_KEYVAL, MPI_Keyval_create(NULL, NULL, NULL, NULL));
    CHECK(!MPI_Keyval_create(NULL, NULL, &keyval, NULL) && !MPI_Comm_set_attr(WORLD, keyval, NULL));
    ON_WIN(MPI_ERR_KEYVAL, MPI_Win_get_attr(win, keyval, &pointer, &flag));
    ON_WORLD(MPI_ERR_KEYVAL, MPI_Win_free_keyval(&keyval));
}

static int refuse_copy(MPI_Comm comm, int keyval, void *code, void *in, void *out, int *copied) {
    (void)comm, (void)keyval, (void)in, (void)out, (void)copied;
    return *(int *)code;
}

static int refuse_delete(MPI_Comm comm, int keyval, void *value, void *code) {
    (void)comm, (void)keyval, (void)value;
    return *(int *)code;
}

static void a_failing_callback_fails_its_call(void) {
    int keyval, code = MPI_ERR_IO;
    MPI_Comm copy = WORLD;
    MPI_Comm_create_keyval(refuse_copy, refuse_delete, &keyval, &code);
    MPI_Comm_set_attr(WORLD, keyval, &number);
    ON_WORLD(MPI_ERR_IO, MPI_Comm_dup(WORLD, &copy));
    ON_WORLD(MPI_ERR_IO, MPI_Comm_delete_attr(WORLD, keyval));
    MPI_Comm_get_attr(WORLD, keyval, &pointer, &flag);
    CHECK(copy == MPI_COMM_NULL && flag && pointer == &number);
    code = MPI_SUCCESS;
    CHECK(!MPI_Comm_delete_attr(WORLD, keyval));
}

static void accesses_are_checked_at_the_origin(void) {
    char text[MPI_MAX_ERROR_STRING];
    MPI_Datatype uncommitted;
    MPI_Request request;
    MPI_Type_contiguous(1, MPI_INT, &uncommitted);
    number = 7;
    ON_WIN(MPI_ERR_RMA_SYNC, W(MPI_Put)(&number, 1, MPI_INT, 0, 0, 1, MPI_INT, win));
    ON_WIN(MPI_ERR_LOCKTYPE, MPI_Win_lock(0, 0, 0, win));
    ON_WIN(MPI_ERR_ASSERT, MPI_Win_lock_all(1, win));
    ON_WIN(MPI_ERR_ASSERT, MPI_Win_fence(MPI_MODE_NOCHECK, win));
    ON_WIN(MPI_ERR_RMA_FLAVOR, MPI_Win_attach(win, &number, 4));
    MPI_Win_fence(0, win);
    ON_WIN(MPI_ERR_RMA_SYNC, W(MPI_Rput)(&number, 1, MPI_INT, 0, 0, 1, MPI_INT, win, &request));
    MPI_Win_lock_all(0, win);
    ON_WIN(MPI_ERR_RANK, W(MPI_Put)(&number, 1, MPI_INT, size, 0, 1, MPI_INT, win));
    ON_WIN(MPI_ERR_RANK, MPI_Win_flush(MPI_ANY_SOURCE, win));
    ON_WIN(MPI_ERR_COUNT, W(MPI_Put)(&number, -1, MPI_INT, 0, 0, 1, MPI_INT, win));
    ON_WIN(MPI_ERR_DISP, W(MPI_Put)(&number, 1, MPI_INT, 0, -1, 1, MPI_INT, win));
    ON_WIN(MPI_ERR_BUFFER, W(MPI_Put)(NULL, 1, MPI_INT, 0, 0, 1, MPI_INT, win));
    ON_WIN(MPI_ERR_TYPE, W(MPI_Put)(&number, 1, uncommitted, 0, 0, 1, MPI_INT, win));
    ON_WIN(MPI_ERR_ARG, W(MPI_Rput)(&number, 1, MPI_INT, 0, 0, 1, MPI_INT, win, NULL));
    ON_WIN(MPI_ERR_OP, W(MPI_Accumulate)(&number, 1, MPI_FLOAT, 0, 0, 1, MPI_FLOAT, MPI_BOR, win));
    ON_WIN(MPI_ERR_TYPE, MPI_Compare_and_swap(&number, cells, &flag, MPI_FLOAT, 0, 0, win));
    ON_WIN(MPI_ERR_RMA_RANGE, W(MPI_Put)(&number, 1, MPI_INT, 0, 1, 1, MPI_INT, win));
    MPI_Error_string(MPI_ERR_RMA_RANGE, text, &flag);
    CHECK(strstr(text, "MPI_Put") && strstr(text, "4 bytes at offset 4"));
    ON_WIN(MPI_ERR_RMA_SYNC, MPI_Win_free(&win));
    MPI_Win_unlock_all(win);
    MPI_Barrier(WORLD);
    CHECK(*cells == 0);
}

static void one_ranks_wrong_argument_fails_a_window_on_all(void) {
    MPI_Win new = MPI_WIN_NULL;
    int is_last = rank == size - 1;
    ON_WORLD(MPI_ERR_SIZE, W(MPI_Win_allocate)(-is_last, 1, MPI_INFO_NULL, WORLD, &pointer, &new));
    ON_WORLD(MPI_ERR_DISP, W(MPI_Win_create)(&number, 4, !is_last, MPI_INFO_NULL, WORLD, &new));
    ON_WORLD(MPI_ERR_ARG, W(MPI_Win_allocate_shared)(8, 1, MPI_INFO_NULL, WORLD,
                                                     is_last ? NULL : &pointer, &new));
    CHECK(new == MPI_WIN_NULL);
}

static void other_calls_check_their_arguments(void) {
    MPI_Comm comm = WORLD;
    MPI_Datatype type = MPI_INT;
    MPI_Group group = group_of(0), new;
    ON_WORLD(MPI_ERR_OTHER, MPI_Init(NULL, NULL));
    ON_WORLD(MPI_ERR_COMM, MPI_Comm_free(&comm));
    ON_WORLD(MPI_ERR_COMM, MPI_Comm_remote_size(WORLD, &number));
    ON_WORLD(MPI_ERR_TYPE, MPI_Type_free(&type));
    ON_WORLD(MPI_ERR_ARG, MPI_Comm_rank(WORLD, NULL));
    ON_WORLD(MPI_ERR_ARG, MPI_Comm_split(WORLD, -5, 0, &comm));
    ON_WORLD(MPI_ERR_ARG, MPI_Error_class(-1, &number));
    ON_WORLD(MPI_ERR_TAG, W(MPI_Send)(&number, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD));
    ON_WORLD(MPI_ERR_ROOT, W(MPI_Bcast)(&number, 1, MPI_INT, size, WORLD));
    ON_WORLD(MPI_ERR_BUFFER, W(MPI_Bcast)(MPI_IN_PLACE, 1, MPI_INT, 0, WORLD));
    ON_WORLD(MPI_ERR_OP, W(MPI_Allreduce)(&number, &flag, 1, MPI_INT, MPI_REPLACE, WORLD));
    ON_WORLD(MPI_ERR_RANK, MPI_Group_incl(group, 2, (int[]){0, 0}, &new));
    ON_WORLD(MPI_ERR_RANK, MPI_Group_range_incl(group, 1, (int[][3]){{0, INT32_MAX, 1}}, &new));
    ON_WORLD(MPI_ERR_ARG, MPI_Group_range_incl(group, 1, (int[][3]){{0, 0, 0}}, &new));
    ON_WORLD((rank ? MPI_ERR_OTHER : MPI_ERR_RANK),
             MPI_Intercomm_create(WORLD, 0, WORLD, 0, 0, &comm));
    ON_WORLD(MPI_ERR_DIMS, MPI_Dims_create(7, 2, (int[]){2, 0}));
    ON_WORLD(MPI_ERR_TOPOLOGY, MPI_Cart_rank(WORLD, &number, &flag));
    ON_WORLD(MPI_ERR_INFO_KEY, MPI_Info_set(MPI_INFO_ENV, "", "x"));
    ON_WORLD(MPI_ERR_INFO_NOKEY, MPI_Info_delete(MPI_INFO_ENV, "absent"));
    ON_WORLD(MPI_ERR_COUNT, W(MPI_Type_create_hvector)(9, 1, INTPTR_MAX, MPI_INT, &type));
}

static void a_timeout_bounds_the_wait_for_a_request(void) {
    MPI_Info info;
    MPI_Request request;
    MPI_Win timed;
    int cell = 0, fetched, code = MPI_SUCCESS;
    MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, WORLD, &timed);
    MPI_Win_set_errhandler(timed, MPI_ERRORS_RETURN);
    if (rank == 0) CHECK(!MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, timed));
    MPI_Barrier(WORLD);
    if (rank == 1) {
        MPI_Info_create(&info);
        MPI_Info_set(info, "farwin_timeout", "1s");
        MPI_Win_set_info(timed, info);
        /* A neighbour waits in the lock, and a remote rank for the first answer. */
        code = MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, timed);
        if (!code) {
            CHECK(!MPI_Rget(&fetched, 1, MPI_INT, 0, 0, 1, MPI_INT, timed, &request));
            code = MPI_Wait(&request, MPI_STATUS_IGNORE);
            MPI_Win_unlock(0, timed);
        }
        CHECK(code == MPI_ERR_OTHER);
        MPI_Info_set(info, "farwin_timeout", "off");
        MPI_Win_set_info(timed, info);
        MPI_Info_free(&info);
    }
    MPI_Barrier(WORLD);
    if (rank == 0) CHECK(!MPI_Win_unlock(0, timed));
    CHECK(!MPI_Win_free(&timed));
}

int main(void) {
    MPI_Errhandler for_comms, for_wins;
    begin();
    MPI_Comm_create_errhandler(on_comm_error, &for_comms);
    MPI_Win_create_errhandler(on_win_error, &for_wins);
    MPI_Comm_set_errhandler(WORLD, for_comms);
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &cells, &win);
    *cells = 0;
    MPI_Win_set_errhandler(win, for_wins);
    ON_WIN(MPI_ERR_ERRHANDLER, MPI_Win_set_errhandler(win, for_comms));

    alloc_mem_checks_its_arguments();
    win_get_attr_checks_its_arguments();
    a_failing_callback_fails_its_call();
    accesses_are_checked_at_the_origin();
    one_ranks_wrong_argument_fails_a_window_on_all();
    other_calls_check_their_arguments();
    a_timeout_bounds_the_wait_for_a_request();

    /* Once MPI_COMM_SELF has a handler, it gets the errors that have no handle. */
    MPI_Comm_set_errhandler(MPI_COMM_SELF, for_comms);
    ON(MPI_COMM_SELF, MPI_WIN_NULL, MPI_ERR_ARG, MPI_Alloc_mem(-1, MPI_INFO_NULL, &pointer));
    ON_WORLD(MPI_ERR_ARG, MPI_Comm_size(WORLD, NULL));
    return end();
}
