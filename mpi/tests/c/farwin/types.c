/* The corners of datatypes, where libraries differ or a wrong argument must be refused. */
#include <float.h>
#include <math.h>
#include <wchar.h>

#include "../check.h"

static MPI_Datatype type;
static char packed[64];

#define STORED_AS(bytes, datatype, kind, value)                                                    \
    do {                                                                                           \
        kind before = value, after = 0;                                                            \
        MPI_Aint written = 0, read = 0;                                                            \
        MPI_Pack_external("external32", &before, 1, datatype, packed, sizeof packed, &written);    \
        CHECK(written == sizeof bytes - 1 && !memcmp(packed, bytes, written));                     \
        MPI_Unpack_external("external32", packed, written, &read, &after, 1, datatype);            \
        CHECK(before == after && read == written);                                                 \
    } while (0)

static long double unpacked(const char *quadruple) {
    long double number;
    MPI_Unpack_external("external32", quadruple, 16, &(MPI_Aint){0}, &number, 1, MPI_LONG_DOUBLE);
    return number;
}

static void external32_has_the_sizes_of_the_standard(void) {
    Extent bytes;
    STORED_AS("\xff\xff\xff\xfe", MPI_LONG, long, -2);
    STORED_AS("\xff\xff\xff\xfe", MPI_UNSIGNED_LONG, unsigned long, 0xfffffffe);
    STORED_AS("\xfe\x01", MPI_WCHAR, wchar_t, 0xfe01);
    STORED_AS("\1", MPI_C_BOOL, _Bool, 1);
    STORED_AS("\0\0\0\0\0\0\0\7", MPI_AINT, MPI_Aint, 7);
    STORED_AS("\xc0\0\x80\0\0\0\0\0\0\0\0\0\0\0\0\0", MPI_LONG_DOUBLE, long double, -3);
    STORED_AS("\x7f\xff\0\0\0\0\0\0\0\0\0\0\0\0\0\0", MPI_LONG_DOUBLE, long double, INFINITY);
    STORED_AS("\0\0\x80\0\0\0\0\0\0\0\0\0\0\0\0\0", MPI_LONG_DOUBLE, long double, LDBL_MIN / 2);
    CHECK(unpacked("\x3f\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff") ==
          2 - 0x1p-112L);
    CHECK(unpacked("\x3f\xff\0\0\0\0\0\0\0\1\0\0\0\0\0\0") == 1 + 0x1p-64L);
    CHECK(unpacked("\x3f\xff\0\0\0\0\0\0\0\3\0\0\0\0\0\0") == 1 + 0x3p-64L);
    CHECK(isnan(unpacked("\x7f\xff\0\0\0\0\0\0\0\0\0\0\0\0\0\1")));
    struct { short value; int at; } pair = {1, 2};
    MPI_Pack_external("external32", &pair, 1, MPI_SHORT_INT, packed, 6, &(MPI_Aint){0});
    CHECK(!memcmp(packed, "\0\1\0\0\0\2", 6));
    W(MPI_Pack_external_size)("external32", 3, MPI_LONG_INT, &bytes);
    CHECK(bytes == 24);
}

static void elements_are_basic_ones_even_in_a_pair_or_at_a_great_depth(void) {
    MPI_Datatype deep, fields[] = {MPI_CHAR, MPI_SIGNED_CHAR};
    MPI_Status status = {0};
    Count count;
    W(MPI_Status_set_elements)(&status, MPI_DOUBLE_INT, 3);
    W(MPI_Get_count)(&status, MPI_BYTE, &count);
    CHECK(count == 20);
    W(MPI_Get_elements)(&status, MPI_DOUBLE, &count);
    CHECK(count == MPI_UNDEFINED);
    for (int depth = 1; depth <= (rank ? 9 : scaled(20000)); depth++) {
        MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, depth}, fields, &deep);
        if (depth > 1) MPI_Type_free(&fields[0]);
        fields[0] = deep;
    }
    W(MPI_Get_elements)(&status, deep, &count);
    CHECK(count == 20);
    MPI_Type_free(&deep);
    MPI_Type_contiguous(0, MPI_INT, &type);
    W(MPI_Status_set_elements)(&status, type, 0);
    W(MPI_Get_elements)(&status, type, &count);
    CHECK(count == 0);
    MPI_Type_free(&type);
}

static void unnamed_types_reduce_and_stay_themselves(void) {
    struct { double value; long at; } mine = {rank % 2, rank}, best;
    MPI_Datatype parts[2], outer;
    int integers, addresses, types, combiner;
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_LONG, &type);
    MPI_Allreduce(&mine, &best, 1, type, MPI_MAXLOC, WORLD);
    CHECK(best.at == (size > 1));
    MPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
    MPI_Type_get_contents(type, 0, 0, 2, NULL, NULL, parts);
    CHECK(combiner == MPI_COMBINER_VALUE_INDEX && types == 2 && parts[1] == MPI_LONG);
    MPI_Type_contiguous(2, type, &outer);
    MPI_Type_get_contents(outer, 1, 0, 1, &integers, NULL, parts);
    CHECK(parts[0] == type);
    MPI_Type_free(&outer);
    FAILS(MPI_ERR_TYPE, MPI_Type_free(&type));
    MPI_Type_get_value_index(MPI_INT, MPI_FLOAT, &type);
    CHECK(type == MPI_DATATYPE_NULL);
    MPI_Type_match_size(MPI_TYPECLASS_REAL, 2, &type);
    CHECK(type == MPI_REAL2);
    MPI_Type_match_size(MPI_TYPECLASS_COMPLEX, 4, &type);
    CHECK(type == MPI_COMPLEX4);
}

static int dealt(int ranks, int owner, Count len, int kind, int argument, int grid) {
    return W(MPI_Type_create_darray)(ranks, owner, 1, &len, &kind, &argument, &grid, MPI_ORDER_C,
                                     MPI_INT, &type);
}

static void wrong_arguments_have_their_classes(void) {
    Count position = 61, bytes;
    Extent at = 0;
    MPI_Status status = {0};
    FAILS(MPI_ERR_TRUNCATE, W(MPI_Pack)(&rank, 1, MPI_INT, packed, 64, &position, WORLD));
    FAILS(MPI_ERR_TRUNCATE, W(MPI_Unpack)(packed, 64, &position, &left, 1, MPI_INT, WORLD));
    FAILS(MPI_SUCCESS, W(MPI_Pack)(NULL, 0, MPI_DATATYPE_NULL, NULL, 0, &position, WORLD));
    FAILS(MPI_ERR_BUFFER, W(MPI_Pack)(&rank, 1, MPI_INT, NULL, 99, &position, WORLD));
    FAILS(MPI_ERR_COUNT, W(MPI_Pack)(&rank, -1, MPI_INT, packed, 64, &position, WORLD));
    FAILS(MPI_ERR_COMM, W(MPI_Pack_size)(1, MPI_INT, MPI_COMM_NULL, &bytes));
    FAILS(MPI_ERR_TYPE, W(MPI_Pack_size)(1, MPI_DATATYPE_NULL, WORLD, &bytes));
    CHECK(position == 61);
    position = -1;
    FAILS(MPI_ERR_ARG, W(MPI_Pack)(&rank, 1, MPI_INT, packed, 64, &position, WORLD));
    W(MPI_Pack_size)(1 << 30, MPI_INT, WORLD, &bytes);
    CHECK((MPI_Count)bytes == (sizeof bytes == 8 ? 4LL << 30 : MPI_UNDEFINED));
    FAILS(MPI_ERR_UNSUPPORTED_DATAREP, W(MPI_Pack_external_size)("xdr", 1, MPI_INT, &at));
    FAILS(MPI_ERR_TRUNCATE, W(MPI_Pack_external)("external32", &rank, 1, MPI_INT, packed, 3, &at));
    FAILS(MPI_ERR_ARG, W(MPI_Status_set_elements)(MPI_STATUS_IGNORE, MPI_INT, 1));
    FAILS(MPI_ERR_COUNT, MPI_Status_set_elements_x(&status, MPI_INT, INT64_MAX));
    FAILS(MPI_ERR_RANK, dealt(2, 2, 8, MPI_DISTRIBUTE_CYCLIC, 1, 2));
    FAILS(MPI_ERR_ARG, dealt(2, 0, 8, MPI_DISTRIBUTE_CYCLIC, 1, 0));
    FAILS(MPI_ERR_ARG, dealt(2, 0, 8, MPI_DISTRIBUTE_CYCLIC, 0, 2));
    FAILS(MPI_ERR_ARG, dealt(2, 0, 8, MPI_DISTRIBUTE_BLOCK, 3, 2));
    FAILS(MPI_ERR_ARG, dealt(2, 0, -8, MPI_DISTRIBUTE_BLOCK, 4, 2));
    FAILS(MPI_ERR_ARG, dealt(2, 0, 8, 0, 4, 2));
    FAILS(MPI_ERR_ARG, MPI_Type_create_f90_integer(39, &type));
    FAILS(MPI_ERR_ARG, MPI_Type_create_f90_real(34, 1, &type));
    FAILS(MPI_ERR_ARG, MPI_Type_create_f90_complex(MPI_UNDEFINED, MPI_UNDEFINED, &type));
    FAILS(MPI_ERR_TYPE, MPI_Type_get_value_index(MPI_DATATYPE_NULL, MPI_INT, &type));
}

int main(void) {
    begin();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    external32_has_the_sizes_of_the_standard();
    elements_are_basic_ones_even_in_a_pair_or_at_a_great_depth();
    unnamed_types_reduce_and_stay_themselves();
    wrong_arguments_have_their_classes();
    return end();
}
