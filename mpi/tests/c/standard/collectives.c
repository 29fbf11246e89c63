/* Each collective from each root, in each manner: short and long, contiguous and not, in place and
 * not. Then collectives that overlap. */
#include "../collective.h"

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
    COLLECTIVE(Bcast, bcast, in, len, type, root, WORLD);
    expect(0, len, root);

    void *mine = contribution(rank == root, rank * len, len), *all = rank == root ? in : NULL;
    COLLECTIVE(Gather, gather, mine, len, type, all, len, type, root, WORLD);
    for (int i = 0; i < size && rank == root; i++) expect(i * len, len, i);
    mine = contribution(rank == root, places[rank], counts[rank]);
    COLLECTIVE(Gatherv, gatherv, mine, counts[rank], type, in, counts, places, type, root, WORLD);
    for (int i = 0; i < size && rank == root; i++) expect(places[i], counts[i], i);
}

static void scatters(int root) {
    void *mine = in_place && rank == root ? MPI_IN_PLACE : in;
    clear();
    for (int i = 0; i < size; i++) fill(out, i * len, len, i + rank);
    COLLECTIVE(Scatter, scatter, out, len, type, mine, len, type, root, WORLD);
    if (mine == in) expect(0, len, rank + root);
    clear();
    COLLECTIVE(Scatterv, scatterv, out, counts, places, type, mine, counts[rank], type, root,
               WORLD);
    if (mine == in) expect(0, counts[rank], size - 1 - rank + root);
}

static void gathers_to_all(void) {
    void *mine = contribution(1, rank * len, len);
    COLLECTIVE(Allgather, allgather, mine, len, type, in, len, type, WORLD);
    for (int i = 0; i < size; i++) expect(i * len, len, i);
    mine = contribution(1, places[rank], counts[rank]);
    COLLECTIVE(Allgatherv, allgatherv, mine, counts[rank], type, in, counts, places, type, WORLD);
    for (int i = 0; i < size; i++) expect(places[i], counts[i], i);
}

static void trades(void) {
    void *mine = in_place ? MPI_IN_PLACE : out;
    Count both[RANKS];
    clear();
    for (int i = 0; i < size; i++) fill(in_place ? in : out, i * len, len, rank * size + i);
    COLLECTIVE(Alltoall, alltoall, mine, len, type, in, len, type, WORLD);
    for (int i = 0; i < size; i++) expect(i * len, len, i * size + rank);
    clear();
    for (int i = 0; i < size; i++) {
        both[i] = counts[(rank + i) % size];
        fill(in_place ? in : out, places[i], both[i], rank * size + i);
    }
    COLLECTIVE(Alltoallv, alltoallv, mine, both, places, type, in, both, places, type, WORLD);
    for (int i = 0; i < size; i++) expect(places[i], both[i], i * size + rank);

    Displacement bytes[RANKS];
    MPI_Datatype types[RANKS];
    clear();
    for (int i = 0; i < size; i++) {
        bytes[i] = places[i] * step * sizeof(int), types[i] = type;
        fill(in_place ? in : out, places[i], both[i], rank * size + i);
    }
    COLLECTIVE(Alltoallw, alltoallw, mine, both, bytes, types, in, both, bytes, types, WORLD);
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

static void *some_digits(int may_be_in_place, int count) {
    int is_in_place = in_place && may_be_in_place;
    clear();
    for (int i = 0; i < count; i++) (is_in_place ? in : out)[i * step] = 1 + (rank + i) % 9;
    return is_in_place ? MPI_IN_PLACE : out;
}

static void *digits(int may_be_in_place) { return some_digits(may_be_in_place, len); }

/* The result has `count` elements of the outcome, from `first` on. */
static void expect_part(int ranks, int base, int first, int count) {
    for (int i = 0; i < count; i++) {
        int expected = 0;
        for (int other = 0; other < ranks; other++) {
            expected = base * expected + 1 + (other + first + i) % 9;
        }
        CHECK(in[i * step] == expected && (step == 1 || in[i * step + 1] == GAP));
    }
}

static void expect_digits(int ranks, int base) { expect_part(ranks, base, 0, len); }

static void reduces(MPI_Op op, int base) {
    for (int root = 0; root < size; root++) {
        void *result = rank == root ? in : NULL;
        COLLECTIVE(Reduce, reduce, digits(rank == root), result, len, type, op, root, WORLD);
        if (rank == root) expect_digits(size, base);
    }
    COLLECTIVE(Allreduce, allreduce, digits(1), in, len, type, op, WORLD);
    expect_digits(size, base);
    COLLECTIVE(Scan, scan, digits(1), in, len, type, op, WORLD);
    expect_digits(rank + 1, base);
    COLLECTIVE(Exscan, exscan, digits(1), in, len, type, op, WORLD);
    if (rank > 0) expect_digits(rank, base);

    digits(0);
    for (int i = 0; i < len; i++) in[i * step] = 7;
    W(MPI_Reduce_local)(out, in, len, type, op);
    for (int i = 0; i < len; i++) CHECK(in[i * step] == base * out[i * step] + 7);
    CHECK(step == 1 || len == 0 || in[1] == GAP);
}

static void reduces_in_parts(MPI_Op op, int base) {
    void *mine = some_digits(1, len * size);
    COLLECTIVE(Reduce_scatter_block, reduce_scatter_block, mine, in, len, type, op, WORLD);
    expect_part(size, base, rank * len, len);
    int before = 0;
    for (int i = 0; i < rank; i++) before += counts[i];
    some_digits(1, len * size);
    COLLECTIVE(Reduce_scatter, reduce_scatter, mine, in, counts, type, op, WORLD);
    expect_part(size, base, before, counts[rank]);
}

static void locations_follow_their_values(void) {
    struct { double value; int at; } doubles[2] = {{rank / 2, rank}, {-rank, rank}};
    struct { short value; int at; } shorts[2] = {{rank / 2, rank}, {-rank, rank}};
    COLLECTIVE(Allreduce, allreduce, MPI_IN_PLACE, doubles, 2, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
    COLLECTIVE(Allreduce, allreduce, MPI_IN_PLACE, shorts, 2, MPI_SHORT_INT, MPI_MINLOC, WORLD);
    CHECK(doubles[0].at == (size - 1) / 2 * 2 && doubles[1].at == 0 && doubles[1].value == 0);
    CHECK(shorts[0].at == 0 && shorts[1].at == size - 1 && shorts[1].value == 1 - size);
}

static void try_all(MPI_Op appending) {
    for (int i = 0; i < size; i++) counts[i] = len * i / size, places[i] = (size - 1 - i) * len;
    for (int root = 0; root < size; root++) broadcasts_and_gathers(root), scatters(root);
    gathers_to_all();
    trades();
    reduces(appending, 10);
    /* MPICH crashes on a reduce-scatter with gaps, which `seeded_collectives` covers. */
    if (step == 1) reduces(MPI_SUM, 1), reduces_in_parts(MPI_SUM, 1), reduces_in_parts(appending,
                                                                                       10);
}

/* No rank leaves before the last has entered, which it does only once a message has come. */
static void a_barrier_waits_for_every_rank(void) {
    for (manner = IMMEDIATE; manner < MANNERS && size > 1; manner++) {
        int has_ended = 0;
        if (manner == PERSISTENT) MPI_Barrier_init(WORLD, MPI_INFO_NULL, &pending);
        if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        manner == PERSISTENT ? MPI_Start(&pending) : MPI_Ibarrier(WORLD, &pending);
        for (int i = 0; rank == 0 && i < 20; i++) {
            MPI_Test(&pending, &has_ended, MPI_STATUS_IGNORE);
            CHECK(!has_ended);
        }
        if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
        MPI_Wait(&pending, MPI_STATUS_IGNORE);
        if (manner == PERSISTENT) MPI_Request_free(&pending);
    }
}

static void many_may_be_under_way_beside_a_blocking_one(void) {
    int count = scaled(300), total;
    MPI_Request *requests = malloc(count * sizeof *requests);
    for (int i = 0; i < count; i++) {
        in[i] = rank + i;
        if (i % 2) W(MPI_Ibcast)(in + i, 1, MPI_INT, i % size, WORLD, requests + i);
        else W(MPI_Iallreduce)(MPI_IN_PLACE, in + i, 1, MPI_INT, MPI_MAX, WORLD, requests + i);
    }
    W(MPI_Allreduce)(&size, &total, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(total == size * size);
    for (int i = count - 1; i >= 0; i--) {
        MPI_Wait(requests + i, MPI_STATUS_IGNORE);
        CHECK(in[i] == i + (i % 2 ? i % size : size - 1));
    }
    free(requests);
}

static void persistent_ones_start_again_and_in_any_order(void) {
    int mine[3], got[3];
    MPI_Request requests[3];
    for (int i = 0; i < 3; i++) {
        W(MPI_Allreduce_init)(mine + i, got + i, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL,
                              requests + i);
    }
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < 3; i++) mine[i] = 10 * round + i;
        for (int i = 0; i < 3; i++) MPI_Start(requests + (i + rank * round) % 3);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < 3; i++) CHECK(got[i] == size * (10 * round + i));
    }
    for (int i = 0; i < 3; i++) MPI_Request_free(requests + i);
}

static void add_by_extent(void *lower, void *higher, Count *count, MPI_Datatype *datatype) {
    MPI_Aint first, extent;
    MPI_Type_get_extent(*datatype, &first, &extent);
    for (int i = 0, each = extent / sizeof(int); i < *count; i++) {
        ((int *)higher)[i * each] += ((int *)lower)[i * each];
    }
}

/* The last rank starts only once the first has freed them all. */
static void objects_may_be_freed_while_a_request_uses_them(void) {
    MPI_Datatype spaced;
    MPI_Request requests[2];
    MPI_Comm comm;
    MPI_Op adding;
    int sums[6] = {1, GAP, 2, GAP, 3, GAP}, news[4] = {rank, GAP, rank, GAP}, last = size - 1;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    W(MPI_Op_create)(add_by_extent, 1, &adding);
    if (rank == last && last > 0) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    W(MPI_Iallreduce)(MPI_IN_PLACE, sums, 3, spaced, adding, comm, requests);
    W(MPI_Ibcast)(news, 2, spaced, last, comm, requests + 1);
    MPI_Type_free(&spaced), MPI_Op_free(&adding), MPI_Comm_free(&comm);
    if (rank == 0 && last > 0) MPI_Send(NULL, 0, MPI_INT, last, 0, WORLD);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(sums[0] == size && sums[1] == GAP && sums[4] == 3 * size);
    CHECK(news[0] == last && news[1] == GAP && news[2] == last);
}

int main(void) {
    MPI_Datatype spaced;
    MPI_Op appending;
    int commutes;
    begin();
    CHECK(size <= RANKS);
    W(MPI_Op_create)(append, 0, &appending);
    CHECK(MPI_Op_fromint(MPI_Op_toint(appending)) == appending);
    CHECK(MPI_Op_commutative(appending, &commutes) == MPI_SUCCESS && !commutes);
    CHECK(MPI_Op_commutative(MPI_MAXLOC, &commutes) == MPI_SUCCESS && commutes);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    for (int variant = 0; variant < 12; variant++) {
        manner = (variant + variant / 3) % MANNERS;
        len = (int[]){0, 7, scaled(MOST)}[variant % 3];
        in_place = variant / 3 % 2, step = 1 + variant / 6, type = step == 1 ? MPI_INT : spaced;
        try_all(appending);
    }
    locations_follow_their_values();
    a_barrier_waits_for_every_rank();
    many_may_be_under_way_beside_a_blocking_one();
    persistent_ones_start_again_and_in_any_order();
    objects_may_be_freed_while_a_request_uses_them();
    MPI_Type_free(&spaced);
    MPI_Op_free(&appending);
    CHECK(appending == MPI_OP_NULL);
    return end();
}
