/* Each collective from each root: short and long, contiguous and not, in place and not. */
#include "../check.h"

enum { MOST = 20000, RANKS = 8, GAP = -1 };
static int len, step, in_place, out[2 * MOST * RANKS], in[2 * MOST * RANKS];
/* An int, with a gap after it if `step` is 2. */
static MPI_Datatype type;
/* Parts of uneven lengths, in reverse order. */
static Count counts[RANKS];
static Displacement places[RANKS];

static void fill(int *cells, int at, int count, int seed) {
    for (int i = 0; i < count; i++) cells[(at + i) * step] = seed * MOST + i;
}

static void expect(int at, int count, int seed) {
    for (int i = 0; i < count; i++) {
        CHECK(in[(at + i) * step] == seed * MOST + i);
        CHECK(step == 1 || in[(at + i) * step + 1] == GAP);
    }
}

static void clear(void) { memset(in, GAP, sizeof(int) * step * len * size); }

/* This rank's data for a call that gathers `count` elements to `at`. */
static void *contribution(int may_be_in_place, int at, int count) {
    int is_in_place = in_place && may_be_in_place;
    clear();
    fill(is_in_place ? in : out, is_in_place ? at : 0, count, rank);
    return is_in_place ? MPI_IN_PLACE : out;
}

static void broadcasts_and_gathers(int root) {
    clear();
    if (rank == root) fill(in, 0, len, root);
    W(MPI_Bcast)(in, len, type, root, WORLD);
    expect(0, len, root);

    void *mine = contribution(rank == root, rank * len, len);
    W(MPI_Gather)(mine, len, type, rank == root ? in : NULL, len, type, root, WORLD);
    for (int i = 0; i < size && rank == root; i++) expect(i * len, len, i);
    mine = contribution(rank == root, places[rank], counts[rank]);
    W(MPI_Gatherv)(mine, counts[rank], type, in, counts, places, type, root, WORLD);
    for (int i = 0; i < size && rank == root; i++) expect(places[i], counts[i], i);
}

static void scatters(int root) {
    void *mine = in_place && rank == root ? MPI_IN_PLACE : in;
    clear();
    for (int i = 0; i < size; i++) fill(out, i * len, len, i + rank);
    W(MPI_Scatter)(out, len, type, mine, len, type, root, WORLD);
    if (mine == in) expect(0, len, rank + root);
    clear();
    W(MPI_Scatterv)(out, counts, places, type, mine, counts[rank], type, root, WORLD);
    if (mine == in) expect(0, counts[rank], size - 1 - rank + root);
}

static void gathers_to_all(void) {
    W(MPI_Allgather)(contribution(1, rank * len, len), len, type, in, len, type, WORLD);
    for (int i = 0; i < size; i++) expect(i * len, len, i);
    void *mine = contribution(1, places[rank], counts[rank]);
    W(MPI_Allgatherv)(mine, counts[rank], type, in, counts, places, type, WORLD);
    for (int i = 0; i < size; i++) expect(places[i], counts[i], i);
}

static void trades(void) {
    void *mine = in_place ? MPI_IN_PLACE : out;
    Count both[RANKS];
    clear();
    for (int i = 0; i < size; i++) fill(in_place ? in : out, i * len, len, rank * size + i);
    W(MPI_Alltoall)(mine, len, type, in, len, type, WORLD);
    for (int i = 0; i < size; i++) expect(i * len, len, i * size + rank);
    clear();
    for (int i = 0; i < size; i++) {
        both[i] = counts[(rank + i) % size];
        fill(in_place ? in : out, places[i], both[i], rank * size + i);
    }
    W(MPI_Alltoallv)(mine, both, places, type, in, both, places, type, WORLD);
    for (int i = 0; i < size; i++) expect(places[i], both[i], i * size + rank);
}

/* Appends decimal digits, which is associative but does not commute. */
static void append(void *lower, void *higher, Count *count, MPI_Datatype *datatype) {
    CHECK(*datatype == type);
    for (int i = 0; i < *count * step; i += step) {
        int shifted = ((int *)lower)[i];
        for (int rest = ((int *)higher)[i]; rest; rest /= 10) shifted *= 10;
        ((int *)higher)[i] += shifted;
    }
}

static void *digits(int may_be_in_place) {
    int is_in_place = in_place && may_be_in_place;
    clear();
    for (int i = 0; i < len; i++) (is_in_place ? in : out)[i * step] = 1 + (rank + i) % 9;
    return is_in_place ? MPI_IN_PLACE : out;
}

static void expect_digits(int ranks, int base) {
    for (int i = 0; i < len; i++) {
        int expected = 0;
        for (int other = 0; other < ranks; other++) {
            expected = base * expected + 1 + (other + i) % 9;
        }
        CHECK(in[i * step] == expected && (step == 1 || in[i * step + 1] == GAP));
    }
}

static void reduces(MPI_Op op, int base) {
    for (int root = 0; root < size; root++) {
        W(MPI_Reduce)(digits(rank == root), rank == root ? in : NULL, len, type, op, root, WORLD);
        if (rank == root) expect_digits(size, base);
    }
    W(MPI_Allreduce)(digits(1), in, len, type, op, WORLD);
    expect_digits(size, base);
    W(MPI_Scan)(digits(1), in, len, type, op, WORLD);
    expect_digits(rank + 1, base);
    W(MPI_Exscan)(digits(1), in, len, type, op, WORLD);
    if (rank > 0) expect_digits(rank, base);
}

static void locations_follow_their_values(void) {
    struct { double value; int at; } doubles[2] = {{rank / 2, rank}, {-rank, rank}};
    struct { short value; int at; } shorts[2] = {{rank / 2, rank}, {-rank, rank}};
    W(MPI_Allreduce)(MPI_IN_PLACE, doubles, 2, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
    W(MPI_Allreduce)(MPI_IN_PLACE, shorts, 2, MPI_SHORT_INT, MPI_MINLOC, WORLD);
    CHECK(doubles[0].at == (size - 1) / 2 * 2 && doubles[1].at == 0 && doubles[1].value == 0);
    CHECK(shorts[0].at == 0 && shorts[1].at == size - 1 && shorts[1].value == 1 - size);
}

static void try_all(MPI_Op appending) {
    for (int i = 0; i < size; i++) counts[i] = len * i / size, places[i] = (size - 1 - i) * len;
    for (int root = 0; root < size; root++) broadcasts_and_gathers(root), scatters(root);
    gathers_to_all();
    trades();
    reduces(appending, 10);
    if (step == 1) reduces(MPI_SUM, 1);
}

int main(void) {
    MPI_Datatype spaced;
    MPI_Op appending;
    begin();
    CHECK(size <= RANKS);
    W(MPI_Op_create)(append, 0, &appending);
    CHECK(MPI_Op_fromint(MPI_Op_toint(appending)) == appending);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    for (int variant = 0; variant < 12; variant++) {
        len = (int[]){0, 7, scaled(MOST)}[variant % 3];
        in_place = variant / 3 % 2, step = 1 + variant / 6, type = step == 1 ? MPI_INT : spaced;
        try_all(appending);
    }
    locations_follow_their_values();
    MPI_Type_free(&spaced);
    MPI_Op_free(&appending);
    CHECK(appending == MPI_OP_NULL);
    return end();
}
