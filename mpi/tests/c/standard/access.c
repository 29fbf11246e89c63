/* Every kind of access in every kind of epoch, on every flavor of window. */
#include "../check.h"

enum { CELLS = 100000 };
enum Flavor { CREATE, CREATE_ON_ALLOC_MEM, ALLOCATE, SHARED, DYNAMIC };

static MPI_Win win;
static int *mine, data[CELLS], back[CELLS];
/* Where the right neighbour's and rank 0's cells start, and the displacement of one cell. */
static MPI_Aint at_right, at_first, cell;

static void reset(void) {
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
    memset(mine, 0, sizeof data);
    MPI_Win_unlock(rank, win);
    for (int i = 0; i < CELLS; i++) data[i] = rank * CELLS + i, back[i] = -1;
    MPI_Barrier(WORLD);
}

static void fence_completes_puts_and_gets(void) {
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    W(MPI_Put)(data, CELLS, MPI_INT, right, at_right, CELLS, MPI_INT, win);
    W(MPI_Put)(data, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win);
    W(MPI_Put)(NULL, 0, MPI_INT, right, at_right, 0, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSTORE | MPI_MODE_NOPUT, win);
    for (int i = 0; i < CELLS; i++) CHECK(mine[i] == left * CELLS + i);
    W(MPI_Get)(back, CELLS, MPI_INT, right, at_right, CELLS, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK(!memcmp(back, data, sizeof data));
}

static void post_and_start_pair_neighbours(void) {
    MPI_Group origin = group_of(left), target = group_of(right);
    MPI_Datatype strided = every_other_int(50);
    for (int round = 0; round < 2; round++) {
        MPI_Win_post(origin, 0, win);
        MPI_Win_start(target, 0, win);
        W(MPI_Put)(data, 50, MPI_INT, right, at_right + round * cell, 1, strided, win);
        MPI_Win_complete(win);
        if (round == 0) MPI_Win_wait(win);
        for (int ended = round == 0; !ended;) MPI_Win_test(win, &ended);
    }
    for (int i = 0; i < 100; i++) CHECK(mine[i] == left * CELLS + i / 2);
    MPI_Win_post(MPI_GROUP_EMPTY, 0, win);
    MPI_Win_start(MPI_GROUP_EMPTY, 0, win);
    MPI_Win_complete(win);
    MPI_Win_wait(win);
    MPI_Type_free(&strided);
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
}

static int first_cell(void) {
    int value;
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    W(MPI_Get_accumulate)(NULL, 0, MPI_INT, &value, 1, MPI_INT, 0, at_first, 1, MPI_INT, MPI_NO_OP,
                          win);
    MPI_Win_unlock(0, win);
    return value;
}

static void an_exclusive_lock_protects_a_counter(void) {
    for (int i = 0; i < 10; i++) {
        int value;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        W(MPI_Get)(&value, 1, MPI_INT, 0, at_first, 1, MPI_INT, win);
        MPI_Win_flush(0, win);
        value++;
        W(MPI_Put)(&value, 1, MPI_INT, 0, at_first, 1, MPI_INT, win);
        MPI_Win_unlock(0, win);
    }
    CHECK(first_cell() == 10 * size);
}

static void atomics_lose_no_update(void) {
    int one = 1, previous;
    MPI_Win_lock_all(0, win);
    for (int i = 0; i < 10; i++) {
        W(MPI_Accumulate)(&one, 1, MPI_INT, 0, at_first, 1, MPI_INT, MPI_SUM, win);
        MPI_Fetch_and_op(&one, &previous, MPI_INT, 0, at_first, MPI_SUM, win);
        MPI_Win_flush_local(0, win);
        CHECK(previous > 2 * i);
    }
    MPI_Win_unlock_all(win);
    CHECK(first_cell() == 20 * size);
}

static void one_compare_and_swap_wins(void) {
    int expected = 0, new = rank + 1, previous, winners;
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    MPI_Compare_and_swap(&new, &expected, &previous, MPI_INT, 0, at_first, win);
    MPI_Win_flush_local_all(win);
    int won = previous == 0;
    MPI_Win_flush_all(win);
    MPI_Win_sync(win);
    MPI_Win_unlock_all(win);
    MPI_Allreduce(&won, &winners, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(winners == 1 && first_cell() == (won ? new : previous));
}

static void requests_complete_accesses_locally(void) {
    MPI_Request requests[2];
    MPI_Win_lock_all(0, win);
    W(MPI_Rput)(data, CELLS, MPI_INT, right, at_right, CELLS, MPI_INT, win, &requests[0]);
    W(MPI_Rput)(data, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Win_flush(right, win);
    W(MPI_Raccumulate)(data, CELLS, MPI_INT, right, at_right, CELLS, MPI_INT, MPI_SUM, win,
                       &requests[0]);
    W(MPI_Rget_accumulate)(data, CELLS, MPI_INT, back, CELLS, MPI_INT, right, at_right, CELLS,
                           MPI_INT, MPI_REPLACE, win, &requests[1]);
    for (int i = 0, index; i < 2; i++) MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    for (int i = 0; i < CELLS; i++) CHECK(back[i] == 2 * data[i]);
    MPI_Win_flush(right, win);
    W(MPI_Rget)(back, CELLS, MPI_INT, right, at_right, CELLS, MPI_INT, win, &requests[0]);
    for (int ended = 0; !ended;) MPI_Test(&requests[0], &ended, MPI_STATUS_IGNORE);
    CHECK(requests[0] == MPI_REQUEST_NULL && !memcmp(back, data, sizeof data));
    MPI_Win_unlock_all(win);
}

static void a_datatype_of_addresses_starts_at_bottom_and_may_be_freed_early(void) {
    MPI_Aint addresses[2];
    MPI_Datatype scattered;
    MPI_Get_address(&back[7], &addresses[0]);
    addresses[1] = MPI_Aint_add(addresses[0], -4 * (MPI_Aint)sizeof(int));
    CHECK(MPI_Aint_diff(addresses[0], addresses[1]) == 4 * sizeof(int));
    MPI_Type_create_hindexed_block(2, 1, addresses, MPI_INT, &scattered);
    MPI_Type_commit(&scattered);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, win);
    W(MPI_Put)(data, 2, MPI_INT, right, at_right, 2, MPI_INT, win);
    MPI_Win_flush(right, win);
    W(MPI_Get)(MPI_BOTTOM, 1, scattered, right, at_right, 2, MPI_INT, win);
    MPI_Type_free(&scattered);
    MPI_Win_unlock(right, win);
    CHECK(back[7] == data[0] && back[3] == data[1] && back[4] == -1);
}

static void open_window(enum Flavor flavor) {
    at_right = at_first = 0, cell = 1;
    if (flavor == CREATE || flavor == DYNAMIC) mine = malloc(sizeof data);
    if (flavor == CREATE_ON_ALLOC_MEM) MPI_Alloc_mem(sizeof data, MPI_INFO_NULL, &mine);
    if (flavor == ALLOCATE) {
        W(MPI_Win_allocate)(sizeof data, sizeof(int), MPI_INFO_NULL, WORLD, &mine, &win);
    } else if (flavor == SHARED) {
        W(MPI_Win_allocate_shared)(sizeof data, sizeof(int), MPI_INFO_NULL, WORLD, &mine, &win);
    } else if (flavor == DYNAMIC) {
        MPI_Aint addresses[size];
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
        MPI_Win_attach(win, mine, sizeof data);
        MPI_Get_address(mine, &addresses[rank]);
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, addresses, 1, MPI_AINT, WORLD);
        at_right = addresses[right], at_first = addresses[0], cell = sizeof(int);
    } else {
        W(MPI_Win_create)(mine, sizeof data, sizeof(int), MPI_INFO_NULL, WORLD, &win);
    }
}

static void close_window(enum Flavor flavor) {
    MPI_Barrier(WORLD);
    if (flavor == DYNAMIC) MPI_Win_detach(win, mine);
    MPI_Win_free(&win);
    CHECK(win == MPI_WIN_NULL);
    if (flavor == CREATE || flavor == DYNAMIC) free(mine);
    if (flavor == CREATE_ON_ALLOC_MEM) MPI_Free_mem(mine);
}

int main(void) {
    void (*cases[])(void) = {
        fence_completes_puts_and_gets,
        post_and_start_pair_neighbours,
        an_exclusive_lock_protects_a_counter,
        atomics_lose_no_update,
        one_compare_and_swap_wins,
        requests_complete_accesses_locally,
        a_datatype_of_addresses_starts_at_bottom_and_may_be_freed_early,
    };
    begin();
    for (enum Flavor flavor = CREATE; flavor <= DYNAMIC; flavor++) {
        open_window(flavor);
        for (int i = 0; i < LENGTH(cases); i++) reset(), cases[i]();
        close_window(flavor);
    }
    return end();
}
