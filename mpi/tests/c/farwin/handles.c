/* Handles that are freed, of another kind or garbage, and objects that are freed while in use. */
#include <pthread.h>

#include "../check.h"

static int number;

static void combine(void *in, void *inout, int *len, MPI_Datatype *type) {
    (void)in, (void)inout, (void)len, (void)type;
}

static void ignore(MPI_Comm *comm, int *code, ...) { (void)comm, (void)code; }

/* `make` sets `it`, and `use` reads it. Many new objects must not bring a freed handle back. */
#define REFUSES(Handle, class, make, use, free)                                                    \
    do {                                                                                           \
        Handle it;                                                                                 \
        CHECK(!(make));                                                                            \
        Handle freed = it;                                                                         \
        CHECK(!free(&it));                                                                         \
        FAILS(class, use);                                                                         \
        for (int i = 0; i < scaled(600); i++) CHECK(!(make) && it != freed && !free(&it));         \
        intptr_t wrong[] = {(intptr_t)freed, (intptr_t)other_kind, 0, -1, 4095, INT32_MAX};        \
        for (int i = 0; i < LENGTH(wrong); i++) {                                                  \
            it = (Handle)wrong[i];                                                                 \
            FAILS(class, use);                                                                     \
            FAILS(class, free(&it));                                                               \
        }                                                                                          \
    } while (0)

static void wrong_handles_are_errors(void) {
    MPI_Comm self = MPI_COMM_SELF;
    MPI_Info info;
    MPI_Info_create(&info);
    void *other_kind = info;
    REFUSES(MPI_Comm, MPI_ERR_COMM, MPI_Comm_dup(self, &it), MPI_Barrier(it), MPI_Comm_free);
    REFUSES(MPI_Win, MPI_ERR_WIN, MPI_Win_create_dynamic(MPI_INFO_NULL, self, &it),
            MPI_Put(&number, 1, MPI_INT, 0, 0, 1, MPI_INT, it), MPI_Win_free);
    REFUSES(MPI_Datatype, MPI_ERR_TYPE, MPI_Type_dup(MPI_INT, &it), MPI_Type_size(it, &number),
            MPI_Type_free);
    REFUSES(MPI_Group, MPI_ERR_GROUP, MPI_Comm_group(self, &it), MPI_Group_size(it, &number),
            MPI_Group_free);
    REFUSES(MPI_Op, MPI_ERR_OP, MPI_Op_create(combine, 1, &it),
            MPI_Allreduce(MPI_IN_PLACE, &number, 1, MPI_INT, it, self), MPI_Op_free);
    REFUSES(MPI_Errhandler, MPI_ERR_ERRHANDLER, MPI_Comm_create_errhandler(ignore, &it),
            MPI_Comm_set_errhandler(WORLD, it), MPI_Errhandler_free);
    REFUSES(MPI_Request, MPI_ERR_REQUEST, MPI_Isend(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, self, &it),
            it == MPI_REQUEST_NULL ? MPI_Request_free(&it) : MPI_Wait(&it, MPI_STATUS_IGNORE),
            MPI_Request_free);
    REFUSES(int, MPI_ERR_KEYVAL, MPI_Keyval_create(NULL, NULL, &it, NULL),
            MPI_Attr_put(WORLD, it, NULL), MPI_Keyval_free);
    other_kind = group_of(0);
    REFUSES(MPI_Info, MPI_ERR_INFO, MPI_Info_create(&it), MPI_Info_get_nkeys(it, &number),
            MPI_Info_free);
}

static int free_own_window(MPI_Win win, int keyval, void *value, void *extra) {
    (void)keyval, (void)value, (void)extra;
    return MPI_Win_free(&win);
}

static void a_callback_may_free_its_own_object(void) {
    int keyval;
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, free_own_window, &keyval, NULL);
    MPI_Win_set_attr(win, keyval, NULL);
    FAILS(MPI_ERR_WIN, MPI_Win_free(&win));
}

static void a_long_chain_of_duplicates_can_be_freed(void) {
    MPI_Datatype type = every_other_int(2), copy;
    for (int i = 0; i < scaled(200000); i++, type = copy) {
        CHECK(!MPI_Type_dup(type, &copy) && !MPI_Type_free(&type));
    }
    CHECK(!MPI_Type_free(&type));
}

static void the_fortran_conversions_are_inverses(void) {
    MPI_Datatype type = every_other_int(2);
    MPI_Status status, back;
    MPI_Fint fortran[MPI_F_STATUS_SIZE];
    CHECK(MPI_Type_f2c(MPI_Type_c2f(type)) == type && MPI_Comm_f2c(MPI_Comm_c2f(WORLD)) == WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, right, 5, &number, 1, MPI_INT, left, 5, WORLD, &status);
    MPI_Status_c2f(&status, fortran);
    MPI_Status_f2c(fortran, &back);
    MPI_Get_count(&back, MPI_INT, &number);
    CHECK(fortran[MPI_F_SOURCE] == left && fortran[MPI_F_TAG] == 5 && number == 1);
}

/* Rank 0 goes straight to MPI_Finalize, which must see its send through. */
static void freed_requests_still_move_their_data(void) {
    static int sent[200000] = {1, 2}, got[200000];
    MPI_Request request;
    MPI_Irecv(got, 1, every_other_int(2), left, 0, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Ssend(sent, 2, MPI_INT, right, 0, WORLD);
    MPI_Barrier(WORLD);
    CHECK(got[0] == 1 && got[1] == 0 && got[2] == 2);
    if (rank == 0) {
        MPI_Isend(sent, LENGTH(sent), MPI_INT, size - 1, 0, WORLD, &request);
        MPI_Request_free(&request);
    }
    if (rank == size - 1) {
        CHECK(!MPI_Recv(got, LENGTH(got), MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE) && got[1] == 2);
    }
}

enum { HANDED = 3000 };
static MPI_Request handed[HANDED];

static void *make_requests(void *count) {
    for (int i = 0; i < *(int *)count; i++) CHECK(!MPI_Irecv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, &handed[i]));
    return NULL;
}

static void make_and_complete_one(void *unused) {
    (void)unused;
    make_requests(&(int){1});
    CHECK(!MPI_Wait(handed, MPI_STATUS_IGNORE));
}

/* The key's destructor runs after those of the library's thread-local variables. */
static void *make_one_when_ending(void *key) {
    for (int i = 0; i < 300; i++) make_and_complete_one(NULL);
    CHECK(!pthread_setspecific(*(pthread_key_t *)key, key));
    return NULL;
}

/* The low 22 bits of a handle are its slot. */
static void requests_outlive_their_threads_and_their_slots_are_used_again(void) {
    pthread_t thread;
    pthread_key_t key;
    int highest = 0;
    CHECK(!pthread_key_create(&key, make_and_complete_one));
    for (int round = 0; round < 20; round++) {
        CHECK(!pthread_create(&thread, NULL, make_one_when_ending, &key) && !pthread_join(thread, NULL));
        CHECK(!pthread_create(&thread, NULL, make_requests, &(int){HANDED}) && !pthread_join(thread, NULL));
        MPI_Request stale = handed[round];
        for (int i = 0; i < HANDED; i++) {
            int slot = MPI_Request_toint(handed[i]) % (1 << 22);
            if (round < 3 && slot > highest) highest = slot;
            CHECK(slot <= highest + 1024);
        }
        CHECK(!MPI_Waitall(HANDED, handed, MPI_STATUSES_IGNORE));
        FAILS(MPI_ERR_REQUEST, MPI_Wait(&stale, MPI_STATUS_IGNORE));
    }
}

int main(void) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
    find_neighbours();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    wrong_handles_are_errors();
    a_callback_may_free_its_own_object();
    a_long_chain_of_duplicates_can_be_freed();
    the_fortran_conversions_are_inverses();
    requests_outlive_their_threads_and_their_slots_are_used_again();
    freed_requests_still_move_their_data();
    return end();
}
