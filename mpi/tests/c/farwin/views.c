/* Random views, hints and accesses, against a model that lists the place of every element. Every rank
 * draws the same numbers, and so knows what all do. */
#include "../files.h"

enum { SLOTS = 40, TILES = 12, MOST = SLOTS * TILES, MOST_RANKS = 16, BYTES = 1 << 20 };

/* Of the slots in a tile, each belongs to one rank or to none. */
static struct {
    int slots, owners[SLOTS], spacing, displacement, width, is_external;
} layout;
static unsigned long state;
static int seed;
static unsigned char model[BYTES], stored[BYTES];

#define HOLDS(condition) ((condition) ? (void)0 : (fprintf(stderr, "seed %d\n", seed), CHECK(condition)))

static int draw(int limit) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 33) % limit;
}

static int span(void) { return layout.slots * layout.spacing * layout.width; }

/* The offset of each element that `owner` sees, and how many those are. */
static int places_of(int owner, long *places) {
    int count = 0;
    for (int slot = 0; slot < layout.slots * TILES; slot++)
        if (layout.owners[slot % layout.slots] == owner)
            places[count++] = layout.displacement + (long)slot * layout.spacing * layout.width;
    return count;
}

static void draw_view(void) {
    static const char *const switches[] = {"enable", "enable", "automatic", "disable"};
    static const char *const nodes[] = {"1", "2", "99"};
    int places[SLOTS], count = 0, is_regular = draw(3) == 0, block = 1 + draw(2);
    char buffer[20];
    MPI_Datatype slot, mine, tile;
    layout.slots = is_regular ? size * block * (1 + draw(SLOTS / 2 / size)) : 1 + draw(SLOTS);
    layout.is_external = draw(3) == 0, layout.width = layout.is_external ? 4 : sizeof(long);
    layout.spacing = (int[]){1, 1, 1, 2, 260}[draw(5)], layout.displacement = draw(50);
    for (int i = 0; i < layout.slots; i++) {
        layout.owners[i] = is_regular ? i / block % size : draw(size + 1);
        if (layout.owners[i] == rank) places[count++] = i;
    }
    MPI_Type_create_resized(MPI_LONG, 0, layout.spacing * layout.width, &slot);
    if (is_regular)
        MPI_Type_create_darray(size, rank, 1, &layout.slots, &(int){MPI_DISTRIBUTE_CYCLIC}, &block,
                               &size, MPI_ORDER_C, layout.spacing == 1 ? MPI_LONG : slot, &mine);
    else
        MPI_Type_create_indexed_block(count, 1, places, layout.spacing == 1 ? MPI_LONG : slot, &mine);
    MPI_Type_create_resized(mine, 0, span(), &tile);
    tile = committed(tile);
    OK(MPI_File_set_view(file, layout.displacement, MPI_LONG, tile,
                         layout.is_external ? "external32" : "native", MPI_INFO_NULL));
    MPI_Type_free(&slot), MPI_Type_free(&mine), MPI_Type_free(&tile);
    hint("romio_cb_read", switches[draw(4)]), hint("romio_cb_write", switches[draw(4)]);
    hint("romio_ds_read", switches[draw(4)]), hint("romio_ds_write", switches[draw(4)]);
    sprintf(buffer, "%d", 1 + draw(9) + span() * TILES / (1 + draw(6)));
    hint("cb_buffer_size", buffer), hint("cb_nodes", nodes[draw(3)]);
    OK(MPI_File_set_atomicity(file, draw(8) == 0));
}

static unsigned char *byte_of(long place, int index) {
    return &model[place + (layout.is_external ? layout.width - 1 - index : index)];
}

#define TRANSFER(verb)                                                                             \
    OK(way == 0   ? W(MPI_File_##verb##_at)(file, first, data, count, type, &status)               \
       : way == 1 ? W(MPI_File_##verb##_at_all)(file, first, data, count, type, &status)           \
                  : W(MPI_File_i##verb##_at_all)(file, first, data, count, type, &request))

/* `end` is the size of the file. Gives its size afterwards. */
static long play(int is_write, long end) {
    long places[MOST], data[2 * MOST] = {0};
    int way = draw(3), step = 1 + draw(2), first = 0, count = 0, whole = 0;
    MPI_Request request;
    MPI_Datatype type;
    for (int owner = 0; owner < size; owner++) {
        int seen = places_of(owner, places), from = draw(seen / 2 + 1), len = draw(seen - from + 1);
        for (int i = 0; is_write && i < len; i++) {
            long value = draw(1 << 30) - (1 << 29), place = places[from + i];
            for (int b = 0; b < layout.width; b++) *byte_of(place, b) = value >> 8 * b;
            if (owner == rank) data[i * step] = value;
            if (place + layout.width > end) end = place + layout.width;
        }
        if (owner == rank) first = from, count = len;
    }
    MPI_Type_create_resized(MPI_LONG, 0, step * sizeof(long), &type);
    type = committed(type);
    if (is_write) TRANSFER(write); else TRANSFER(read);
    MPI_Type_free(&type);
    if (way == 2) OK(MPI_Wait(&request, &status));

    places_of(rank, places);
    for (; whole < count && places[first + whole] + layout.width <= end; whole++)
        for (int b = 0; b < layout.width; b++)
            HOLDS(*byte_of(places[first + whole], b) == (unsigned char)(data[whole * step] >> 8 * b));
    HOLDS(counted(MPI_BYTE) / (int)sizeof(long) == whole);
    for (int i = 0; i < 2 * MOST; i++) HOLDS(data[i] == 0 || (i % step == 0 && i / step <= whole));
    MPI_Barrier(WORLD);
    return end;
}

int main(void) {
    long places[MOST];
    begin_in_folder();
    open_as(SCRATCH);
    for (seed = 0; seed < scaled(40); seed++) {
        state = seed;
        draw_view();
        long end = draw(2) * draw(3000), seen = places_of(rank, places), before = 0;
        memset(model, 0, sizeof model);
        for (long i = 0; i < end; i++) model[i] = 1 + i % 251;
        OK(MPI_File_set_size(file, 0));
        int descriptor = open("data", O_WRONLY);
        CHECK(rank > 0 || write(descriptor, model, end) == end);
        close(descriptor);
        MPI_Barrier(WORLD);

        end = play(0, play(1, play(0, end)));
        HOLDS(peek(0, stored, BYTES) == end && !memcmp(stored, model, end));
        while (before < seen && places[before] < end) before++;
        OK(MPI_File_seek(file, 0, MPI_SEEK_END));
        if (before < seen) {
            MPI_Offset byte;
            OK(MPI_File_get_byte_offset(file, before, &byte));
            HOLDS(asked(MPI_File_get_position) == before && byte == places[before]);
        }
    }
    close_file();
    return end_in_folder();
}
