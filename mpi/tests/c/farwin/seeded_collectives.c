/* Random collectives within and between random groups, each held to its definition. Every rank draws
 * the same numbers. The arguments are the first seed and the number of cases. */
#include "../collective.h"

enum { RANKS = 40, GAP = -1, MARGIN = 4, LONGEST = 270000 };
enum { BCAST, GATHER, SCATTER, ALLGATHER, ALLTOALL, REDUCE, ALLREDUCE, REDUCE_SCATTER, SCAN,
      EXSCAN };

/* One int, `shift` ints from where the element starts, every `step` ints. */
typedef struct { int shift, step; MPI_Datatype type; } Shape;
static Shape shapes[] = {{0, 1, 0}, {0, 2, 0}, {-2, 3, 0}, {1, 1, 0}};

/* Parts for some ranks, and what they should hold after the call. */
typedef struct {
    Shape shape;
    int *memory, *wanted, *start;
    size_t bytes;
    Count counts[RANKS];
    Displacement places[RANKS], offsets[RANKS];
    MPI_Datatype types[RANKS];
} Side;

static unsigned seed, state, longest;
static MPI_Comm comm;
/* The ranks of the world that are in the local group, and those that its collectives have parts for. */
static int locals[RANKS], others[RANKS], local_count, other_count, me, is_inter, is_varied;
static MPI_Op composing;

static unsigned mix(unsigned word) {
    word = (word ^ word >> 16) * 0x45d9f3b + 1;
    return (word ^ word >> 15) * 0x45d9f3b >> 1;
}

static int draw(int limit) { return (state = mix(state + seed)) % limit; }

static int value(int from, int to, int i) { return mix(seed + 64 * from + to) + 7u * i; }

/* The same in both directions, as an all-to-all in place needs. */
static int length(int one, int other) {
    return is_varied ? mix(seed + one * other + one + other) % 3 * longest / 2 : longest;
}

/* Each half of a word is a coefficient of x -> ax + b. Composing those does not commute. */
static int compose(unsigned first, unsigned second) {
    return (first >> 16) * (second >> 16) << 16 | ((first & 0xffff) * (second >> 16) +
                                                   second) % 65536;
}

static void compose_all(void *lower, void *higher, Count *count, MPI_Datatype *type) {
    Shape *shape = shapes;
    while (shape->type != *type) shape++;
    for (int i = 0, at = shape->shift; i < *count; i++, at += shape->step) {
        ((int *)higher)[at] = compose(((int *)lower)[at], ((int *)higher)[at]);
    }
}

/* Room for `parts` parts, which lie in reverse order if their lengths vary. */
static Side side(Shape shape, int parts) {
    Side it = {.shape = shape, .bytes = (parts * longest * shape.step + 2 * MARGIN) * sizeof(int)};
    it.memory = memset(malloc(it.bytes), GAP, it.bytes), it.start = it.memory + MARGIN;
    it.wanted = memset(malloc(it.bytes), GAP, it.bytes);
    for (int i = 0; i < parts; i++) {
        it.places[i] = (is_varied ? parts - 1 - i : i) * longest;
        it.offsets[i] = it.places[i] * shape.step * sizeof(int), it.types[i] = shape.type;
    }
    return it;
}

static void set(Side *it, int index, int to_value, int is_given) {
    int at = MARGIN + index * it->shape.step + it->shape.shift;
    (is_given ? it->memory : it->wanted)[at] = it->wanted[at] = to_value;
}

/* The part holds what `from` has for `to`: already if `is_given`, or else after the call. */
static void part(Side *it, int index, int count, int from, int to, int is_given) {
    it->counts[index] = count;
    for (int i = 0; i < count; i++) set(it, it->places[index] + i, value(from, to, i), is_given);
}

static void settle(Side *it) {
    if (memcmp(it->memory, it->wanted, it->bytes)) fprintf(stderr, "with the seed %u\n", seed);
    CHECK(!memcmp(it->memory, it->wanted, it->bytes));
    free(it->memory), free(it->wanted);
}

static void choose_groups(void) {
    int sides[RANKS], keys[RANKS], leaders[2] = {-1, -1}, is_split = draw(3);
    MPI_Comm own;
    for (int i = 0; i < size; i++) sides[i] = is_split ? draw(2) : 0, keys[i] = draw(3);
    local_count = other_count = 0;
    for (int key = 0; key < 3; key++) {
        for (int i = 0; i < size; i++) {
            if (keys[i] != key) continue;
            if (leaders[sides[i]] < 0) leaders[sides[i]] = i;
            if (sides[i] == sides[rank]) locals[local_count++] = i;
            else others[other_count++] = i;
        }
    }
    MPI_Comm_split(WORLD, sides[rank], keys[rank], &own);
    me = rank_in(comm = own), is_inter = is_split == 2 && other_count > 0;
    if (is_inter) MPI_Intercomm_create(own, 0, WORLD, leaders[!sides[rank]], 0, &comm);
    if (is_inter) MPI_Comm_free(&own);
    else memcpy(others, locals, sizeof locals), other_count = local_count;
}

/* Gives the root as a rank of the world, and as this rank names it. */
static int choose_root(int *argument) {
    int root = draw(size);
    if (!is_inter) return others[*argument = root % other_count];
    *argument = root == rank ? MPI_ROOT : MPI_PROC_NULL;
    for (int i = 0; i < other_count; i++) *argument = others[i] == root ? i : *argument;
    return root;
}

static void moves(int kind, int in_place) {
    int argument, root = choose_root(&argument), is_typed = draw(2);
    int is_root = root == rank, has_own = argument >= 0, count = length(rank, root);
    Side one = side(shapes[draw(4)], other_count), all = side(shapes[draw(4)], other_count);
    MPI_Datatype own_type = one.shape.type, type = all.shape.type;
    in_place = in_place && (is_root || kind >= ALLGATHER);
    void *own = in_place ? MPI_IN_PLACE : one.start;
    if (kind != ALLTOALL) one.places[0] = 0;
    switch (kind) {
    case BCAST:
        if (is_root || has_own) part(&one, 0, longest, root, 0, is_root);
        COLLECTIVE(Bcast, bcast, one.start, longest, own_type, argument, comm);
        break;
    case GATHER:
    case ALLGATHER:
        if (kind == ALLGATHER) root = 0, is_root = 1, count = length(rank, 0);
        part(&one, 0, count, rank, 0, 1);
        for (int i = 0; i < other_count && is_root; i++) {
            part(&all, i, length(others[i], root), others[i], 0, in_place && i == me);
        }
        if (kind == GATHER && is_varied) {
            COLLECTIVE(Gatherv, gatherv, own, count, own_type, all.start, all.counts, all.places,
                       type, argument, comm);
        } else if (kind == GATHER) {
            COLLECTIVE(Gather, gather, own, count, own_type, all.start, count, type, argument,
                       comm);
        } else if (is_varied) {
            COLLECTIVE(Allgatherv, allgatherv, own, count, own_type, all.start, all.counts,
                       all.places, type, comm);
        } else {
            COLLECTIVE(Allgather, allgather, own, count, own_type, all.start, count, type, comm);
        }
        break;
    case SCATTER:
        for (int i = 0; i < other_count && is_root; i++) {
            part(&all, i, length(others[i], root), root, others[i], 1);
        }
        if (has_own && !in_place) part(&one, 0, count, root, rank, 0);
        if (is_varied) {
            COLLECTIVE(Scatterv, scatterv, all.start, all.counts, all.places, type, own, count,
                       own_type, argument, comm);
        } else {
            COLLECTIVE(Scatter, scatter, all.start, count, type, own, count, own_type, argument,
                       comm);
        }
        break;
    default:
        for (int i = 0; i < other_count; i++) {
            part(in_place ? &all : &one, i, length(rank, others[i]), rank, others[i], 1);
            part(&all, i, length(rank, others[i]), others[i], rank, 0);
        }
        if (is_varied && is_typed) {
            COLLECTIVE(Alltoallw, alltoallw, own, one.counts, one.offsets, one.types, all.start,
                       all.counts, all.offsets, all.types, comm);
        } else if (is_varied) {
            COLLECTIVE(Alltoallv, alltoallv, own, one.counts, one.places, own_type, all.start,
                       all.counts, all.places, type, comm);
        } else {
            COLLECTIVE(Alltoall, alltoall, own, longest, own_type, all.start, longest, type, comm);
        }
    }
    settle(&one), settle(&all);
}

static void reduces(int kind, int in_place) {
    int argument, root = choose_root(&argument), is_sum = draw(4) == 0, which = draw(4);
    Shape shape = shapes[is_sum ? 0 : which];
    MPI_Op op = is_sum ? MPI_SUM : composing;
    int parts = kind == REDUCE_SCATTER ? size : 1, total = longest, first = 0, count = total;
    int operands = kind == SCAN ? me + 1 : kind == EXSCAN ? me : other_count;
    Side out = side(shape, parts), in = side(shape, parts);
    if (kind == REDUCE_SCATTER) {
        /* Two groups cut the same total in their own ways. */
        total = parts * longest / (local_count * other_count) * local_count * other_count;
        for (int i = 0, start = 0, end; i < local_count; i++, start = end) {
            long share = is_varied && i % 2 == 0 && i + 1 < local_count ? i : i + 1;
            end = total * share / local_count, in.counts[i] = end - start;
            if (i == me) first = start, count = end - start;
        }
    }
    if (kind == REDUCE && root != rank) operands = in_place = 0;
    for (int i = 0; i < total; i++) set(in_place ? &in : &out, i, value(rank, 0, i), 1);
    for (int i = 0; i < count && operands > 0; i++) {
        unsigned outcome = value(others[0], 0, first + i);
        for (int j = 1; j < operands; j++) {
            unsigned next = value(others[j], 0, first + i);
            outcome = is_sum ? outcome + next : (unsigned)compose(outcome, next);
        }
        set(&in, i, outcome, 0);
    }
    void *own = in_place ? MPI_IN_PLACE : out.start;
    MPI_Datatype type = shape.type;
    if (kind == REDUCE) COLLECTIVE(Reduce, reduce, own, in.start, count, type, op, argument, comm);
    if (kind == ALLREDUCE) COLLECTIVE(Allreduce, allreduce, own, in.start, count, type, op, comm);
    if (kind == SCAN) COLLECTIVE(Scan, scan, own, in.start, count, type, op, comm);
    if (kind == EXSCAN) COLLECTIVE(Exscan, exscan, own, in.start, count, type, op, comm);
    if (kind == REDUCE_SCATTER && is_varied) {
        COLLECTIVE(Reduce_scatter, reduce_scatter, own, in.start, in.counts, type, op, comm);
    } else if (kind == REDUCE_SCATTER) {
        COLLECTIVE(Reduce_scatter_block, reduce_scatter_block, own, in.start, count, type, op,
                   comm);
    }
    /* MPI leaves open what the rest of an operand in place holds afterwards. */
    for (int i = operands > 0 ? count : 0; i < total && in_place; i++) set(&in, i, 0, 1);
    settle(&out), settle(&in);
}

int main(int count, char **arguments) {
    unsigned first = count > 2 ? atoi(arguments[1]) : 0;
    unsigned cases = count > 2 ? atoi(arguments[2]) : scaled(200);
    begin();
    CHECK(size <= RANKS);
    W(MPI_Op_create)(compose_all, 0, &composing);
    shapes[0].type = MPI_INT;
    for (Shape *it = shapes + 1; it < shapes + LENGTH(shapes); it++) {
        MPI_Datatype shifted;
        MPI_Type_create_indexed_block(1, 1, &it->shift, MPI_INT, &shifted);
        MPI_Type_create_resized(shifted, -(MPI_Aint)sizeof(int), it->step * sizeof(int), &it->type);
        MPI_Type_commit(&it->type), MPI_Type_free(&shifted);
    }
    for (seed = first; seed < first + cases; seed++) {
        state = 0;
        choose_groups();
        int kind = draw(is_inter ? SCAN : EXSCAN + 1), in_place = draw(2) && !is_inter;
        /* The longest take more than one piece of a reduction. */
        longest = draw(30) ? (int[]){0, 1, 5, 100, 5000}[draw(5)] : scaled(LONGEST);
        manner = draw(MANNERS), is_varied = draw(2);
        kind < REDUCE ? moves(kind, in_place) : reduces(kind, in_place);
        barrier(comm);
        MPI_Comm_free(&comm);
    }
    for (int i = 1; i < LENGTH(shapes); i++) MPI_Type_free(&shapes[i].type);
    MPI_Op_free(&composing);
    return end();
}
