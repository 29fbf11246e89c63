/* What a window says of itself, shared segments, and arithmetic on each kind of element. */
#include <complex.h>

#include "../check.h"

static void *attribute(MPI_Win win, int keyval) {
    void *value;
    int found;
    MPI_Win_get_attr(win, keyval, &value, &found);
    CHECK(found);
    return value;
}

static void check_and_free(MPI_Win win, void *base, MPI_Aint bytes, int unit, int flavor) {
    int model = *(int *)attribute(win, MPI_WIN_MODEL);
    CHECK(attribute(win, MPI_WIN_BASE) == base);
    CHECK(*(MPI_Aint *)attribute(win, MPI_WIN_SIZE) == bytes);
    CHECK(*(int *)attribute(win, MPI_WIN_DISP_UNIT) == unit);
    CHECK(*(int *)attribute(win, MPI_WIN_CREATE_FLAVOR) == flavor);
    CHECK(model == MPI_WIN_UNIFIED || model == MPI_WIN_SEPARATE);
    MPI_Win_free(&win);
}

static void the_base_is_the_pointer_and_other_attributes_are_pointed_to(void) {
    char given[24], *base;
    MPI_Win win;
    W(MPI_Win_create)(given, 24, 3, MPI_INFO_NULL, WORLD, &win);
    check_and_free(win, given, 24, 3, MPI_WIN_FLAVOR_CREATE);
    W(MPI_Win_create)(NULL, 0, 1, MPI_INFO_NULL, WORLD, &win);
    check_and_free(win, NULL, 0, 1, MPI_WIN_FLAVOR_CREATE);
    W(MPI_Win_allocate)(8 + rank, 2, MPI_INFO_NULL, WORLD, &base, &win);
    check_and_free(win, base, 8 + rank, 2, MPI_WIN_FLAVOR_ALLOCATE);
    W(MPI_Win_allocate_shared)(5, 1, MPI_INFO_NULL, WORLD, &base, &win);
    check_and_free(win, base, 5, 1, MPI_WIN_FLAVOR_SHARED);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    check_and_free(win, MPI_BOTTOM, 0, 1, MPI_WIN_FLAVOR_DYNAMIC);
}

static void shared_segments_lie_end_to_end(void) {
    char *mine, *theirs, *next = NULL;
    MPI_Aint bytes;
    Displacement unit;
    MPI_Win win;
    W(MPI_Win_allocate_shared)(3 * rank, 1 + rank, MPI_INFO_NULL, WORLD, &mine, &win);
    MPI_Win_fence(0, win);
    if (rank > 0) memset(mine, rank, 3 * rank);
    MPI_Win_fence(0, win);
    for (int other = 1; other < size; other++) {
        W(MPI_Win_shared_query)(win, other, &bytes, &unit, &theirs);
        CHECK(bytes == 3 * other && unit == 1 + other && theirs[bytes - 1] == other);
        CHECK((!next || theirs == next) && (other != rank || theirs == mine));
        next = theirs + bytes;
    }
    W(MPI_Win_shared_query)(win, MPI_PROC_NULL, &bytes, &unit, &theirs);
    CHECK(size == 1 ? bytes == 0 : bytes == 3 && theirs[0] == 1);
    MPI_Win_free(&win);
}

static void a_window_keeps_its_group_name_and_hints(void) {
    char text[MPI_MAX_OBJECT_NAME];
    int len, found, likeness;
    MPI_Group its, world;
    MPI_Info info;
    MPI_Win win;
    MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, WORLD, &win);
    CHECK(MPI_Win_fromint(MPI_Win_toint(win)) == win);
    MPI_Win_get_group(win, &its);
    MPI_Comm_group(WORLD, &world);
    MPI_Group_compare(its, world, &likeness);
    CHECK(likeness == MPI_IDENT);
    MPI_Group_free(&its);
    MPI_Group_free(&world);

    MPI_Win_get_name(win, text, &len);
    CHECK(len == 0 && !*text);
    MPI_Win_set_name(win, "halo");
    MPI_Win_get_name(win, text, &len);
    CHECK(len == 4 && !strcmp(text, "halo"));

    MPI_Info_create(&info);
    MPI_Info_set(info, "accumulate_ordering", "none");
    MPI_Info_set(info, "nobody_knows_this", "x");
    MPI_Win_set_info(win, info);
    MPI_Info_free(&info);
    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, "accumulate_ordering", 20, text, &found);
    CHECK(found && !strcmp(text, "none"));
    MPI_Info_get(info, "no_locks", 20, text, &found);
    CHECK(found && !strcmp(text, "false"));
    MPI_Info_free(&info);
    MPI_Win_free(&win);
}

#define ACCUMULATES(type, datatype, start, op, operand, expected)                                  \
    do {                                                                                           \
        type value = operand, *cell = base;                                                        \
        *cell = start;                                                                             \
        MPI_Win_fence(0, win);                                                                     \
        W(MPI_Accumulate)(&value, 1, datatype, right, 0, 1, datatype, op, win);                    \
        MPI_Win_fence(0, win);                                                                     \
        CHECK(*cell == (type)(expected));                                                          \
    } while (0)

static void each_datatype_has_the_arithmetic_of_its_c_type(void) {
    void *base;
    MPI_Win win;
    MPI_Win_allocate(64, 1, MPI_INFO_NULL, WORLD, &base, &win);
    ACCUMULATES(signed char, MPI_SIGNED_CHAR, 1, MPI_MIN, -2, -2);
    ACCUMULATES(unsigned char, MPI_UNSIGNED_CHAR, 1, MPI_MAX, 200, 200);
    ACCUMULATES(unsigned char, MPI_BYTE, 6, MPI_BXOR, 3, 5);
    ACCUMULATES(short, MPI_SHORT, 100, MPI_PROD, -3, -300);
    ACCUMULATES(unsigned short, MPI_UNSIGNED_SHORT, 6, MPI_BAND, 3, 2);
    ACCUMULATES(int, MPI_INT, 6, MPI_LXOR, 3, 0);
    ACCUMULATES(unsigned, MPI_UNSIGNED, 1, MPI_MAX, ~0u, ~0u);
    ACCUMULATES(long, MPI_LONG, 1L << 40, MPI_BOR, 1, (1L << 40) + 1);
    ACCUMULATES(unsigned long, MPI_UNSIGNED_LONG, 1, MPI_MIN, ~0ul, 1);
    ACCUMULATES(long long, MPI_LONG_LONG, 0, MPI_LOR, 1LL << 40, 1);
    ACCUMULATES(MPI_Aint, MPI_AINT, -1, MPI_SUM, 1L << 40, (1L << 40) - 1);
    ACCUMULATES(_Bool, MPI_C_BOOL, 1, MPI_LAND, 0, 0);
    ACCUMULATES(float, MPI_FLOAT, 1.5, MPI_SUM, 2, 3.5);
    ACCUMULATES(double, MPI_DOUBLE, 1.5, MPI_REPLACE, 2, 2);
    ACCUMULATES(long double, MPI_LONG_DOUBLE, 1.5, MPI_PROD, 3, 4.5);
    ACCUMULATES(float complex, MPI_C_FLOAT_COMPLEX, I, MPI_PROD, I, -1);
    ACCUMULATES(double complex, MPI_C_DOUBLE_COMPLEX, 1 + I, MPI_SUM, I, 1 + 2 * I);
    ACCUMULATES(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, I, MPI_PROD, 2 * I, -2);
    MPI_Win_free(&win);
}

int main(void) {
    begin();
    the_base_is_the_pointer_and_other_attributes_are_pointed_to();
    shared_segments_lie_end_to_end();
    a_window_keeps_its_group_name_and_hints();
    each_datatype_has_the_arithmetic_of_its_c_type();
    return end();
}
