/* A datatype with a field for each element, as Global Arrays makes for a gather. */
#include <malloc.h>

#include "../check.h"

static size_t heap(void) {
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

int main(void) {
    begin();
    const int fields = scaled(1 << 18), words = 2 * fields;
    Count *lengths = malloc(fields * sizeof *lengths);
    Extent *offsets = malloc(fields * sizeof *offsets);
    MPI_Datatype *types = malloc(fields * sizeof *types), gather;
    long *exposed, *found = calloc(fields, sizeof *found);
    MPI_Win win;
    MPI_Win_allocate(words * sizeof *exposed, 1, MPI_INFO_NULL, WORLD, &exposed, &win);
    for (int at = 0; at < words; at++) exposed[at] = 3L * at + rank;
    /* Every third field touches the one before. */
    for (int at = 0; at < fields; at++) {
        lengths[at] = sizeof *exposed, types[at] = MPI_BYTE;
        offsets[at] = at % 3 == 2 ? offsets[at - 1] + lengths[at] : (Extent)(at * 7919L % (words - 1) * sizeof *exposed);
    }
    size_t before = heap();
    W(MPI_Type_create_struct)(fields, lengths, offsets, types, &gather);
    MPI_Type_commit(&gather);
    CHECK(heap() < before + 32 * (size_t)fields + (256 << 10));

    MPI_Win_fence(0, win);
    W(MPI_Get)(found, fields * sizeof *found, MPI_BYTE, right, 0, 1, gather, win);
    MPI_Win_fence(0, win);
    for (int at = 0; at < fields; at++) CHECK(found[at] == 3 * (offsets[at] / 8) + right);

#ifndef LARGE
    /* Lengths and types that are all alike are kept once, and still given back for each field. */
    int *integers = calloc(fields + 1, sizeof *integers);
    MPI_Aint *addresses = calloc(fields, sizeof *addresses);
    memset(types, 0, fields * sizeof *types);
    MPI_Type_get_contents(gather, fields + 1, fields, fields, integers, addresses, types);
    CHECK(integers[0] == fields && !memcmp(&integers[1], lengths, fields * sizeof *lengths));
    for (int at = 0; at < fields; at++) CHECK(addresses[at] == offsets[at] && types[at] == MPI_BYTE);
#endif
    MPI_Type_free(&gather);
    MPI_Win_free(&win);
    return end();
}
