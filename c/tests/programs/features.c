/* A guest uses each kind of access on the window of its parent. */
#include "check.h"

enum { ROWS = 64, COLUMNS = 512, ROW = COLUMNS * sizeof(int64_t) };
static int64_t mine[ROWS][COLUMNS], back[ROWS][COLUMNS];

static void check_description(const farwin_remote *remote) {
    farwin_description it;
    OK(farwin_describe(remote, &it));
    CHECK(!strcmp(it.name, "table") && it.size == sizeof mine && !it.read_only && !it.stale);
    CHECK(!strcmp(it.format.dtype, "int64") && it.format.item_size == 8 && it.format.dimensions == 2);
    CHECK(it.format.shape[0] == ROWS && it.format.shape[1] == COLUMNS);
    CHECK(!strcmp(it.transport, getenv("FARWIN_TRANSPORT")));
    CHECK(!strcmp(it.reach, strcmp(it.transport, "shm") ? "link" : "mapped"));
}

/* Leaves the rows in the window in reverse order. */
static void move_blocks(const farwin_remote *remote) {
    uint64_t forwards[ROWS], backwards[ROWS], sizes[ROWS];
    for (int row = 0; row < ROWS; row++) {
        forwards[row] = backwards[ROWS - 1 - row] = row * ROW, sizes[row] = 8 * row;
        for (int column = 0; column < COLUMNS; column++) mine[row][column] = 1000 * row + column;
    }
    farwin_region *source, *sink;
    OK(farwin_register_read_only(mine, sizeof mine, &source));
    OK(farwin_register(back, sizeof back, &sink));
    farwin_blocks blocks = {ROWS, forwards, backwards, .size = ROW};
    farwin_transfer *transfer;
    OK(farwin_put_blocks(remote, source, &blocks, NULL, &transfer));
    OK(farwin_wait(transfer, FARWIN_FOREVER));
    OK(farwin_test(transfer, 0));
    OK(farwin_cancel(transfer));
    farwin_transfer_free(transfer);

    int event = eventfd(0, 0), status;
    blocks.sizes = sizes;
    OK(farwin_get_blocks(remote, sink, &blocks, NULL, &transfer));
    while ((status = farwin_poll(transfer, event)) == FARWIN_PENDING) await_event(event);
    OK(status);
    farwin_transfer_free(transfer);
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++)
            CHECK(back[row][column] == (column < row ? mine[row][column] : 0));

    farwin_prepared *prepared;
    blocks.sizes = NULL;
    OK(farwin_prepare(remote, sink, &blocks, &prepared));
    farwin_region_free(sink);
    OK(farwin_get_prepared(prepared, &(farwin_selection){1, (uint64_t[]){3}, NULL}, NULL, NULL));
    CHECK(!memcmp(back[3], mine[3], ROW) && back[4][COLUMNS - 1] == 0);
    OK(farwin_get_prepared(prepared, &(farwin_selection){1, (uint64_t[]){4}, (uint64_t[]){9}}, NULL, NULL));
    CHECK(!memcmp(back[4], mine[9], ROW));
    OK(farwin_get_prepared(prepared, NULL, NULL, NULL));
    CHECK(!memcmp(back, mine, sizeof mine));
    back[0][7] = -7;
    OK(farwin_put_prepared(prepared, NULL, &(farwin_transfer_options){0, "moved", 5}, NULL));
    farwin_prepared_free(prepared);
    farwin_region_free(source);
}

/* Each operation on the first word of the window, and each type on the bytes after it. */
static void update(const farwin_remote *remote) {
    static const int64_t after[] = {
        [FARWIN_SUM] = 22,       [FARWIN_PRODUCT] = 120,   [FARWIN_MIN] = 10,     [FARWIN_MAX] = 12,
        [FARWIN_BIT_AND] = 8,    [FARWIN_BIT_OR] = 14,     [FARWIN_BIT_XOR] = 6,  [FARWIN_LOGICAL_AND] = 1,
        [FARWIN_LOGICAL_OR] = 1, [FARWIN_LOGICAL_XOR] = 0, [FARWIN_REPLACE] = 10, [FARWIN_NO_OP] = 12};
    int64_t ten = 10, twelve = 12, seen;
    for (farwin_op op = FARWIN_SUM; op <= FARWIN_NO_OP; op++) {
        OK(farwin_accumulate(remote, 0, &twelve, 1, FARWIN_INT64, FARWIN_REPLACE, NULL, NULL, NULL));
        OK(farwin_accumulate(remote, 0, &ten, 1, FARWIN_INT64, op, &seen, NULL, NULL));
        CHECK(seen == 12);
        OK(farwin_accumulate(remote, 0, NULL, 1, FARWIN_INT64, FARWIN_NO_OP, &seen, NULL, NULL));
        CHECK(seen == after[op]);
    }
#define COMBINE(c_type, type, op, first, second, result)                                     \
    do {                                                                                     \
        c_type values[] = {first, second, 0};                                                \
        OK(farwin_accumulate(remote, 16, values, 1, type, FARWIN_REPLACE, NULL, NULL, NULL)); \
        OK(farwin_accumulate(remote, 16, values + 1, 1, type, op, NULL, NULL, NULL));        \
        OK(farwin_accumulate(remote, 16, NULL, 1, type, FARWIN_NO_OP, values + 2, NULL, NULL)); \
        CHECK(values[2] == (c_type)(result));                                                \
    } while (0)
    COMBINE(int8_t, FARWIN_INT8, FARWIN_MIN, 1, -1, -1);
    COMBINE(int16_t, FARWIN_INT16, FARWIN_MIN, 1, -1, -1);
    COMBINE(int32_t, FARWIN_INT32, FARWIN_MIN, 1, -1, -1);
    COMBINE(int64_t, FARWIN_INT64, FARWIN_MIN, 1, -1, -1);
    COMBINE(uint8_t, FARWIN_UINT8, FARWIN_MAX, 1, -1, -1);
    COMBINE(uint16_t, FARWIN_UINT16, FARWIN_MAX, 1, -1, -1);
    COMBINE(uint32_t, FARWIN_UINT32, FARWIN_MAX, 1, -1, -1);
    COMBINE(uint64_t, FARWIN_UINT64, FARWIN_MAX, 1, -1, -1);
    COMBINE(float, FARWIN_FLOAT, FARWIN_SUM, 1.5, 2, 3.5);
    COMBINE(double, FARWIN_DOUBLE, FARWIN_SUM, 1.5, 2, 3.5);
    COMBINE(_Complex float, FARWIN_FLOAT_COMPLEX, FARWIN_PRODUCT, 2i, 3i, -6);
    COMBINE(_Complex double, FARWIN_DOUBLE_COMPLEX, FARWIN_PRODUCT, 2i, 3i, -6);
    COMBINE(bool, FARWIN_BOOL, FARWIN_LOGICAL_XOR, false, true, true);

    farwin_transfer *transfer;
    OK(farwin_compare_and_swap(remote, 0, &ten, &ten, FARWIN_INT64, &seen, NULL, NULL));
    CHECK(seen == 12);
    OK(farwin_compare_and_swap(remote, 0, &twelve, &ten, FARWIN_INT64, &seen, NULL, &transfer));
    OK(farwin_test(transfer, FARWIN_FOREVER));
    CHECK(seen == 12);
    seen = 0;
    OK(farwin_wait(transfer, 0));
    CHECK(seen == 0);
    farwin_transfer_free(transfer);
}

static void visit(const char *ticket) {
    farwin_remote *remote;
    farwin_lock *lock, *other;
    OK(farwin_open(ticket, NULL, &remote));
    check_description(remote);
    OK(farwin_lock_acquire(remote, FARWIN_EXCLUSIVE, 0, &lock));
    CHECK(farwin_lock_acquire(remote, FARWIN_SHARED, 0.01, &other) == FARWIN_ERR_TIMEOUT && !other);
    move_blocks(remote);
    update(remote);
    OK(farwin_lock_release(lock, FARWIN_FOREVER));
    OK(farwin_lock_acquire(remote, FARWIN_SHARED, 100, &lock));
    OK(farwin_lock_acquire(remote, FARWIN_SHARED, 100, &other));
    OK(farwin_lock_release(lock, 100));
    OK(farwin_lock_release(other, 100));
    farwin_remote_close(remote);
}

static void visit_from_an_event_loop(const char *ticket) {
    farwin_opening *opening;
    farwin_remote *remote;
    farwin_locking *locking, *abandoned;
    farwin_lock *first, *second;
    int event = eventfd(0, 0), status;
    OK(farwin_start_opening(ticket, NULL, &opening));
    while ((status = farwin_poll_opening(opening, event, &remote)) == FARWIN_PENDING)
        await_event(event);
    OK(status);
    farwin_opening_free(opening);

    OK(farwin_lock_acquire(remote, FARWIN_EXCLUSIVE, FARWIN_FOREVER, &first));
    OK(farwin_start_locking(remote, FARWIN_EXCLUSIVE, &abandoned));
    OK(farwin_start_locking(remote, FARWIN_EXCLUSIVE, &locking));
    CHECK(farwin_poll_locking(locking, event, &second) == FARWIN_PENDING && !second);
    farwin_locking_free(abandoned);
    OK(farwin_lock_release(first, FARWIN_FOREVER));
    do
        await_event(event);
    while ((status = farwin_poll_locking(locking, event, &second)) == FARWIN_PENDING);
    OK(status);
    CHECK(farwin_poll_locking(locking, event, &first) == FARWIN_ERR_ARGUMENT && !first);
    farwin_locking_free(locking);
    OK(farwin_lock_release(second, FARWIN_FOREVER));
    farwin_remote_close(remote);
}

int main(void) {
    farwin_region *region;
    farwin_window *window;
    farwin_notification notification;
    OK(farwin_empty(sizeof mine, &region));
    CHECK(farwin_region_size(region) == sizeof mine);
    int64_t (*table)[COLUMNS] = farwin_region_address(region);
    farwin_publish_options options = {.format = {"int64", 8, 2, (size_t[]){ROWS, COLUMNS}}};
    OK(farwin_publish("table", region, &options, &window));
    CHECK(farwin_next_notification(window, 0, &notification) == FARWIN_PENDING);

    pid_t guest = start_child();
    if (guest == 0) {
        CHECK(farwin_next_notification(window, 0, &notification) == FARWIN_ERR_CLOSED);
        visit(farwin_window_ticket(window));
        visit_from_an_event_loop(farwin_window_ticket(window));
        farwin_window_close(window);
        return 0;
    }
    int event = eventfd(0, 0), status;
    while ((status = farwin_poll_notification(window, event, &notification)) == FARWIN_PENDING)
        await_event(event);
    OK(status);
    CHECK(notification.size == 5 && !memcmp(notification.data, "moved", 5));
    CHECK(table[ROWS - 1][7] == -7 && table[1][5] == 1000 * (ROWS - 2) + 5);
    await_success(guest);

    int lowest_free = dup(event);
    close(lowest_free);
    for (int i = 0; i < 100; i++) CHECK(farwin_poll_notification(window, event, &notification) == FARWIN_PENDING);
    CHECK(dup(event) < lowest_free + 50); /* A poll that is replaced keeps no descriptor. */

    farwin_remote *own;
    int64_t first;
    OK(farwin_window_open(window, &own));
    OK(farwin_accumulate(own, 0, NULL, 1, FARWIN_INT64, FARWIN_NO_OP, &first, NULL, NULL));
    CHECK(first == 10);
    farwin_remote_close(own);
    farwin_window_close(window);
    farwin_region_free(region);
    puts("passed");
}
