/* GPU memory as a window and as an origin, beside a model on the host. */
#include "../check.h"
#include <cuda.h>

/* More than the slots of a bounce buffer hold, and no multiple of anything. */
enum { N = (7 << 20) / 4 + 1234, BYTES = N * 4 };
enum Flavor { CREATED, ALLOCATED, DYNAMIC };
enum Kind { PUT, GET, ACCUMULATE, FETCH };

static int *mine, *model, *found;

/* What element `index` of a rank's buffer, or of its window, starts as. */
static int first_value(int of, int is_window, int index) { return index * 8 + of % 4 * 2 + is_window; }

static void fill(int *host, int of, int is_window) {
    for (int index = 0; index < N; index++) host[index] = first_value(of, is_window, index);
}

static void holds(const void *memory, const int *expected, int count) {
    copy(found, memory, count * 4);
    CHECK(memcmp(found, expected, count * 4) == 0);
}

static MPI_Info kinds(const char *list) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_memory_alloc_kinds", list);
    return info;
}

/* `count` ints in blocks of `len`, with `gap` between those. */
typedef struct { int count, len, gap; } Shape;

static int place(Shape shape, int index) { return index + index / shape.len * shape.gap; }

static MPI_Datatype type_of(Shape shape) {
    MPI_Datatype type;
    MPI_Type_vector(shape.count / shape.len, shape.len, shape.len + shape.gap, MPI_INT, &type);
    return committed(type);
}

/* Each rank reaches the one to its right. */
static void access(MPI_Win win, int *exposed, MPI_Aint at, int *buffer, enum Kind kind, Shape here, Shape there) {
    MPI_Datatype origin = type_of(here), target = type_of(there);
    fill(mine, rank, 0), copy(buffer, mine, BYTES);
    fill(model, rank, 1), copy(exposed, model, BYTES);
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win);
    if (kind == PUT) MPI_Put(buffer + 1, 1, origin, right, at, 1, target, win);
    if (kind == GET) MPI_Get(buffer + 1, 1, origin, right, at, 1, target, win);
    if (kind == ACCUMULATE) MPI_Accumulate(buffer + 1, 1, origin, right, at, 1, target, MPI_SUM, win);
    if (kind == FETCH)
        MPI_Get_accumulate(mine + 1, 1, origin, buffer + 1, 1, origin, right, at, 1, target, MPI_SUM, win);
    MPI_Win_unlock(right, win);
    MPI_Barrier(WORLD);
    for (int index = 0; index < here.count; index++) {
        int local = 1 + place(here, index), remote = place(there, index), sent = first_value(left, 0, local);
        if (kind == GET || kind == FETCH) mine[local] = first_value(right, 1, remote);
        if (kind != GET) model[remote] = sent + (kind == PUT ? 0 : model[remote]);
    }
    holds(buffer, mine, N), holds(exposed, model, N);
    MPI_Type_free(&origin), MPI_Type_free(&target);
}

static void every_access(enum Flavor flavor, int is_window_on_gpu, int is_buffer_on_gpu) {
    const Shape shapes[][2] = {
        {{1, 1, 0}, {1, 1, 0}},
        {{N - 1, 1, 0}, {N - 1, 1, 0}},
        {{60000, 3, 1}, {60000, 1, 0}},
        {{60000, 1, 0}, {60000, 4, 4}},
        {{60000, 5, 2}, {60000, 2, 3}},
        {{1500000, 300, 4}, {1500000, 500, 1}},
        {{1500000, 30000, 7}, {1500000, 12500, 100}},
    };
    MPI_Win win;
    MPI_Aint at = 0;
    MPI_Info info = kinds("cuda:device");
    int *buffer = allocate(is_buffer_on_gpu, BYTES), *whole = allocate(is_window_on_gpu, BYTES + 64), *exposed = whole + 3;
    if (flavor == CREATED) MPI_Win_create(exposed, BYTES, 4, MPI_INFO_NULL, WORLD, &win);
    if (flavor == ALLOCATED) MPI_Win_allocate(BYTES, 4, is_window_on_gpu ? info : MPI_INFO_NULL, WORLD, &exposed, &win);
    if (flavor == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
        MPI_Win_attach(win, exposed, BYTES);
        MPI_Get_address(exposed, &at);
        MPI_Sendrecv_replace(&at, 1, MPI_AINT, left, 0, right, 0, WORLD, MPI_STATUS_IGNORE);
    }
    CHECK((attribute_of(exposed, MEMORY_TYPE) == DEVICE) == is_window_on_gpu);
    for (int shape = 0; shape < LENGTH(shapes); shape++)
        for (enum Kind kind = PUT; kind <= (flavor == CREATED || shape < 3 ? FETCH : GET); kind++)
            access(win, exposed, at, buffer, kind, shapes[shape][0], shapes[shape][1]);
    MPI_Win_free(&win), MPI_Info_free(&info);
    release(is_buffer_on_gpu, buffer), release(is_window_on_gpu, whole);
}

/* Every rank counts on the first, with its values on the GPU too. */
static void atomics_are_exact(int is_window_on_gpu) {
    enum { ROUNDS = 40 };
    int64_t *counters, *values = allocate(1, 24), host[3] = {1}, zeros[2] = {0};
    MPI_Info info = kinds(is_window_on_gpu ? "cuda:device" : "system");
    MPI_Win win;
    MPI_Win_allocate(16, 8, info, WORLD, &counters, &win);
    copy(counters, zeros, 16);
    MPI_Barrier(WORLD);
    MPI_Win_lock_all(0, win);
    for (int round = 0; round < ROUNDS; round++) {
        copy(values, (int64_t[]){1}, 8);
        MPI_Fetch_and_op(values, values + 2, MPI_INT64_T, 0, 0, MPI_SUM, win);
        MPI_Win_flush(0, win);
        do {
            copy(values, (int64_t[]){host[2] + 1, host[2]}, 16);
            MPI_Compare_and_swap(values, values + 1, values + 2, MPI_INT64_T, 0, 1, win);
            MPI_Win_flush(0, win);
            copy(host, values, 24);
        } while (host[1] != host[2]);
    }
    MPI_Win_unlock_all(win);
    MPI_Barrier(WORLD);
    copy(host, counters, 16);
    CHECK(rank != 0 || (host[0] == ROUNDS * size && host[1] == ROUNDS * size));
    MPI_Win_free(&win), MPI_Info_free(&info), release(1, values);
}

/* The driver gives the same address again, and a mapping that was kept would have the old memory. */
static void no_mapping_outlives_its_window(void) {
    for (int round = 0; round < 6; round++) {
        int *exposed = allocate(1, 4 << 20);
        MPI_Win win;
        MPI_Win_create(exposed, 4 << 20, 4, MPI_INFO_NULL, WORLD, &win);
        MPI_Win_fence(0, win);
        MPI_Put(&round, 1, MPI_INT, right, 5, 1, MPI_INT, win);
        MPI_Win_fence(0, win);
        holds(exposed + 5, &round, 1);
        MPI_Win_free(&win), release(1, exposed);
    }
}

static void allocations_follow_their_hints(void) {
    const struct { const char *list; unsigned type, is_managed; } cases[] = {
        {"cuda:device", DEVICE, 0}, {"cuda:managed", DEVICE, 1}, {"cuda:host", PINNED, 0}, {"mpi,system,cuda", 0, 0},
    };
    for (int index = 0; index < LENGTH(cases); index++) {
        MPI_Info info = kinds(cases[index].list);
        MPI_Win win;
        int *buffer, *exposed;
        MPI_Alloc_mem(BYTES, info, &buffer);
        MPI_Win_allocate(BYTES, 4, info, WORLD, &exposed, &win);
        for (int *memory = buffer; memory; memory = memory == buffer ? exposed : NULL) {
            CHECK(attribute_of(memory, MEMORY_TYPE) == cases[index].type);
            CHECK(attribute_of(memory, IS_MANAGED) == cases[index].is_managed);
        }
        access(win, exposed, 0, buffer, PUT, (Shape){N - 1, 1, 0}, (Shape){N - 1, 1, 0});
        MPI_Win_free(&win), MPI_Free_mem(buffer), MPI_Info_free(&info);
    }
    char supported[64];
    int len = sizeof supported, is_set;
    MPI_Info info;
    MPI_Comm_get_info(WORLD, &info);
    MPI_Info_get_string(info, "mpi_memory_alloc_kinds", &len, supported, &is_set);
    CHECK(is_set && strstr(supported, "cuda"));
    MPI_Info_free(&info);
}

static void mistakes_are_refused(void) {
    int *memory = allocate(1, 4096), host = 0;
    void *base;
    MPI_Win win;
    MPI_Aint at[2];
    MPI_Datatype both;
    MPI_Info info = kinds("cuda:device");
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_NO_MEM, MPI_Alloc_mem((MPI_Aint)1 << 45, info, &base));
    FAILS(MPI_ERR_BUFFER, MPI_Win_create(memory, (MPI_Aint)1 << 44, 1, MPI_INFO_NULL, MPI_COMM_SELF, &win));

    MPI_Get_address(memory, &at[0]), MPI_Get_address(&host, &at[1]);
    MPI_Type_create_hindexed_block(2, 1, at, MPI_INT, &both);
    MPI_Type_commit(&both);
    FAILS(MPI_ERR_BUFFER, MPI_Send(MPI_BOTTOM, 1, both, 0, 0, MPI_COMM_SELF));
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_SELF, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_attach(win, memory, 4096), MPI_Win_attach(win, &host, 4);
    MPI_Win_lock_all(0, win);
    MPI_Put((int[]){1, 2}, 2, MPI_INT, 0, 0, 1, both, win);
    FAILS(MPI_ERR_RMA_RANGE, MPI_Win_unlock_all(win));
    CHECK(host == 0);
    MPI_Win_free(&win), MPI_Type_free(&both), MPI_Info_free(&info), release(1, memory);
}

int main(void) {
    begin();
    /* As most programs do, it starts CUDA after MPI. */
    start_gpu();
    mine = malloc(BYTES), model = malloc(BYTES), found = malloc(BYTES);
    for (enum Flavor flavor = CREATED; flavor <= DYNAMIC; flavor++)
        for (int sides = 1; sides < 4; sides++) every_access(flavor, sides & 1, sides >> 1);
    atomics_are_exact(1), atomics_are_exact(0);
    no_mapping_outlives_its_window();
    allocations_follow_their_hints();
    mistakes_are_refused();
    return end();
}
