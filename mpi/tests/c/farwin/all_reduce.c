/* Short and long all-reduces take different steps. */
#include "../check.h"
#include <stdint.h>

enum { MOST = (5 << 20) / 2 };

/* Each element is the map x -> ax + b. Composing them does not commute, and they are no power of two long. */
typedef struct { uint32_t a, b, sum; } Map;

static Map after(Map first, Map next) {
    return (Map){first.a * next.a, first.b * next.a + next.b, first.sum + next.sum};
}

static Map operand(int of, int index) { return (Map){2 * (index + of) + 3, index * 7 + of, of + 1}; }

static void compose(void *lower, void *higher, int *count, MPI_Datatype *type) {
    (void)type;
    for (int at = 0; at < *count; at++) ((Map *)higher)[at] = after(((Map *)lower)[at], ((Map *)higher)[at]);
}

static void every_length_is_combined_in_rank_order(Map *out, Map *in) {
    const int lengths[] = {12, 60000, 66000, 260000, 263000, MOST};
    MPI_Datatype type;
    MPI_Request request;
    MPI_Op op;
    MPI_Type_contiguous(3, MPI_UINT32_T, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(compose, 0, &op);
    for (int form = 0; form < 2 * LENGTH(lengths); form++) {
        int count = lengths[form / 2] / sizeof(Map), in_place = (form + rank) % 2;
        for (int at = 0; at < count; at++) (in_place ? in : out)[at] = operand(rank, at);
        const void *source = in_place ? MPI_IN_PLACE : out;
        if (form % 2) W(MPI_Allreduce)(source, in, count, type, op, WORLD);
        else W(MPI_Iallreduce)(source, in, count, type, op, WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int at = 0; at < count; at++) {
            Map expected = operand(0, at), given = operand(rank, at);
            for (int of = 1; of < size; of++) expected = after(expected, operand(of, at));
            CHECK(!memcmp(&in[at], &expected, sizeof expected));
            CHECK(in_place || !memcmp(&out[at], &given, sizeof given));
        }
    }
    MPI_Op_free(&op), MPI_Type_free(&type);
}

/* Each sum of these depends on the order in which it is made. */
static void short_and_long_sums_have_the_same_bits(double *out, double *in) {
    enum { SHORT = 100, LONG = 40000 };
    double sums[SHORT];
    for (int at = 0; at < LONG; at++) out[at] = (rank % 2 ? -1e9 : 1e9) + 1.0 / (3 + at + 7 * rank);
    W(MPI_Allreduce)(out, sums, SHORT, MPI_DOUBLE, MPI_SUM, WORLD);
    W(MPI_Allreduce)(out, in, LONG, MPI_DOUBLE, MPI_SUM, WORLD);
    CHECK(!memcmp(sums, in, sizeof sums));
}

/* A short one of a predefined type has a shortcut, which only some of the ranks may be able to take. */
static void a_short_sum_is_the_same_by_either_way(double *out, double *in) {
    MPI_Datatype derived;
    MPI_Type_dup(MPI_DOUBLE, &derived);
    for (int at = 0; at < 100; at++) out[at] = (rank % 2 ? -1e9 : 1e9) + 1.0 / (3 + at + 7 * rank);
    W(MPI_Allreduce)(out, in, 100, MPI_DOUBLE, MPI_SUM, WORLD);
    for (int count = 0; count < 20; count++) {
        for (int form = 0; form < 4; form++) {
            double sums[20] = {0};
            int in_place = (form + rank) % 2, is_derived = (form / 2 + rank) % 3 == 1;
            if (in_place) memcpy(sums, out, count * sizeof *out);
            W(MPI_Allreduce)(in_place ? MPI_IN_PLACE : out, sums, count, is_derived ? derived : MPI_DOUBLE, MPI_SUM, WORLD);
            CHECK(!memcmp(sums, in, count * sizeof *in) && sums[count] == 0);
        }
    }
    MPI_Type_free(&derived);
}

/* 17 bytes is as long as what the ranks of a long one first tell each other. */
static void lengths_that_differ_are_an_error_that_leaves_nothing_behind(unsigned char *out, unsigned char *in) {
    const int lengths[] = {8, 16, 17, 200, 300000, 300001, MOST};
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    memset(out, 1, MOST);
    for (int pair = 0; pair < LENGTH(lengths) * LENGTH(lengths); pair++) {
        int usual = lengths[pair / LENGTH(lengths)], odd = lengths[pair % LENGTH(lengths)];
        int count = rank == pair % size ? odd : usual, is_right = size == 1 || usual == odd;
        in[0] = in[count - 1] = 0;
        FAILS(is_right ? MPI_SUCCESS : MPI_ERR_TRUNCATE, W(MPI_Allreduce)(out, in, count, MPI_UINT8_T, MPI_SUM, WORLD));
        CHECK(!is_right || (in[0] == size && in[count - 1] == size));
    }
}

int main(void) {
    begin();
    void *out = malloc(MOST), *in = malloc(MOST);
    every_length_is_combined_in_rank_order(out, in);
    short_and_long_sums_have_the_same_bits(out, in);
    a_short_sum_is_the_same_by_either_way(out, in);
    lengths_that_differ_are_an_error_that_leaves_nothing_behind(out, in);
    return end();
}
