/* Named windows on a GPU, and batches from one. The owner is a child, which does what it is told. */
#include "check.h"
#include <cuda.h>
#include <semaphore.h>

enum { MIB = 1 << 20, SIZE = 16 * MIB, MOST_BLOCKS = 2000 };
enum Place { HOST, WHOLE, PART, READ_ONLY, PLACES };

static unsigned char *model, *found;
static int answers[2];

static void fill(unsigned char *bytes, unsigned seed) {
    for (size_t at = 0; at < SIZE; at += 4) memcpy(bytes + at, &(unsigned){seed = seed * 69069 + 1}, 4);
}

static uint64_t sum_of(const void *memory) {
    uint64_t sum = 0;
    copy(found, memory, SIZE);
    for (size_t at = 0; at < SIZE / 8; at++) sum = sum * 31 + ((uint64_t *)found)[at];
    return sum;
}

/* It answers each notification with the sum of its bytes, and closes the window at an empty one. */
static void own(enum Place place) {
    farwin_region *region;
    farwin_window *window;
    farwin_notification told;
    start_gpu();
    char *whole = allocate(place != HOST, place == PART ? 2 * SIZE : SIZE), ticket[4096];
    fill(model, place), copy(whole, model, SIZE);
    OK(farwin_register(whole, SIZE, &region));
    OK(farwin_publish("w", region, &(farwin_publish_options){.read_only = place == READ_ONLY}, &window));
    CHECK(write(answers[1], strcpy(ticket, farwin_window_ticket(window)), sizeof ticket) == sizeof ticket);
    do {
        OK(farwin_next_notification(window, FARWIN_FOREVER, &told));
        if (told.size == 0) farwin_window_close(window), farwin_region_free(region);
        CHECK(write(answers[1], &(uint64_t){sum_of(whole)}, 8) == 8);
    } while (told.size);
    release(place != HOST, whole);
    exit(0);
}

static uint64_t answer(void) {
    uint64_t sum;
    CHECK(read(answers[0], &sum, 8) == 8);
    return sum;
}

static void moves_blocks(farwin_remote *remote, int on_gpu, int may_put) {
    static uint64_t here[MOST_BLOCKS], there[MOST_BLOCKS];
    const struct { size_t count, size; } shapes[] = {
        {1, 8}, {MOST_BLOCKS, 13}, {MOST_BLOCKS, 4096}, {200, 40001}, {1, SIZE - 3},
    };
    unsigned char *memory = allocate(on_gpu, SIZE), *mine = malloc(SIZE);
    farwin_region *local;
    OK(farwin_register(memory, SIZE, &local));
    for (size_t shape = 0; shape < sizeof shapes / sizeof *shapes; shape++) {
        size_t count = shapes[shape].count, size = shapes[shape].size, slot = SIZE / count / 16 * 16;
        farwin_blocks blocks = {count, here, there, size, NULL};
        farwin_transfer_options options = {.notify = "sum", .notify_size = 3};
        fill(mine, rand()), copy(memory, mine, SIZE);
        for (int is_put = may_put; is_put >= 0; is_put--) {
            for (size_t at = 0; at < count; at++) {
                here[at] = at * slot + (size % 16 ? rand() % (slot - size + 1) : 0);
                there[at] = (at * 7 + 3) % count * slot + (size % 16 ? rand() % (slot - size + 1) : 0);
                is_put ? memcpy(model + there[at], mine + here[at], size) : memcpy(mine + here[at], model + there[at], size);
            }
            OK((is_put ? farwin_put_blocks : farwin_get_blocks)(remote, local, &blocks, &options, NULL));
            CHECK(answer() == sum_of(model) && sum_of(memory) == sum_of(mine));
        }
    }
    farwin_region_free(local), release(on_gpu, memory), free(mine);
}

static void block(void *gate) { CHECK(sem_wait(gate) == 0); }

/* The stream is held up in front of a fill. Other transfers go on, and one that is cancelled moves nothing. */
static void follows_the_stream(farwin_remote *remote) {
    sem_t gate;
    void *stream, *memory = allocate(1, MIB);
    farwin_region *local;
    farwin_transfer *first, *second, *third;
    int64_t previous = 5, *word = allocate(1, 8);
    copy(word, &previous, 8);
    CHECK(sem_init(&gate, 0, 0) == 0 && cuStreamCreate(&stream, NON_BLOCKING) == 0);
    OK(farwin_register(memory, MIB, &local));
    CHECK(cuLaunchHostFunc(stream, block, &gate) == 0 && cuMemsetD8Async(memory, 9, MIB, stream) == 0);
    farwin_blocks kept = {1, (uint64_t[]){0}, (uint64_t[]){MIB}, MIB, NULL}, dropped = kept;
    dropped.remote_offsets = (uint64_t[]){3 * MIB};
    OK(farwin_put_blocks(remote, local, &kept, &(farwin_transfer_options){0, "sum", 3, stream}, &first));
    OK(farwin_put_blocks(remote, local, &dropped, &(farwin_transfer_options){.stream = stream}, &second));
    OK(farwin_put_blocks(remote, local, &dropped, &(farwin_transfer_options){.timeout = 0.05, .stream = stream}, &third));
    OK(farwin_accumulate(remote, 8, word, 1, FARWIN_INT64, FARWIN_SUM, word, NULL, NULL));
    CHECK(farwin_test(first, 0.02) == FARWIN_PENDING && farwin_cancel(second) == FARWIN_ERR_CANCELLED);
    CHECK(farwin_wait(third, FARWIN_FOREVER) == FARWIN_ERR_TIMEOUT && sem_post(&gate) == 0);
    copy(&previous, word, 8);
    CHECK(previous == ((int64_t *)model)[1]);
    ((uint64_t *)model)[1] += 5;
    memset(model + MIB, 9, MIB);
    CHECK(answer() == sum_of(model));
    OK(farwin_wait(first, FARWIN_FOREVER));
    farwin_transfer_free(first), farwin_transfer_free(second), farwin_transfer_free(third);
    farwin_region_free(local), release(1, memory), release(1, word);
}

/* Whatever a cancelled put has moved is the right bytes, and the next transfers are whole. */
static void cancels(farwin_remote *remote) {
    void *memory = allocate(1, SIZE);
    farwin_region *local;
    farwin_blocks all = {1, (uint64_t[]){0}, (uint64_t[]){0}, SIZE, NULL};
    copy(memory, model, SIZE);
    OK(farwin_register(memory, SIZE, &local));
    for (int round = 0; round < 20; round++) {
        farwin_transfer *transfer;
        OK((round % 2 ? farwin_put_blocks : farwin_get_blocks)(remote, local, &all, NULL, &transfer));
        farwin_test(transfer, round * 1e-4);
        farwin_status status = farwin_cancel(transfer);
        CHECK(status == FARWIN_OK || status == FARWIN_ERR_CANCELLED);
        farwin_transfer_free(transfer);
    }
    OK(farwin_get_blocks(remote, local, &all, &(farwin_transfer_options){.notify = "sum", .notify_size = 3}, NULL));
    CHECK(answer() == sum_of(model) && sum_of(memory) == sum_of(model));
    farwin_region_free(local), release(1, memory);
}

static void visit(enum Place place) {
    char ticket[4096];
    farwin_remote *remote;
    farwin_region *none;
    farwin_description is;
    start_gpu();
    CHECK(read(answers[0], ticket, sizeof ticket) == sizeof ticket);
    OK(farwin_open(ticket, NULL, &remote));
    fill(model, place);
    moves_blocks(remote, 1, place != READ_ONLY), moves_blocks(remote, 0, place != READ_ONLY);
    if (place != READ_ONLY) follows_the_stream(remote), cancels(remote);

    /* A handle to anything but a whole, writable allocation would open more than was published. */
    OK(farwin_describe(remote, &is));
    CHECK(is.on_gpu == (place != HOST));
    CHECK((strcmp(is.reach, "mapped") == 0) == (place == WHOLE && strcmp(is.transport, "shm") == 0));

    OK(farwin_empty(0, &none));
    OK(farwin_get_blocks(remote, none, &(farwin_blocks){0}, &(farwin_transfer_options){.notify = ""}, NULL));
    CHECK(answer() == sum_of(model));
    CHECK(farwin_get_blocks(remote, none, &(farwin_blocks){0}, NULL, NULL) == FARWIN_ERR_STALE);
    exit(0);
}

int main(void) {
    model = malloc(SIZE), found = malloc(SIZE);
    for (enum Place place = HOST; place < PLACES; place++) {
        CHECK(pipe(answers) == 0);
        pid_t owner = start_child();
        if (owner == 0) own(place);
        close(answers[1]);
        pid_t guest = start_child();
        if (guest == 0) visit(place);
        await_success(guest), await_success(owner);
    }
    puts("passed");
}
