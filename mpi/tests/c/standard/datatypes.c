/* Each constructor: the elements that it picks, its bounds, and what it says of its making. */
#include <wchar.h>

#include "../check.h"

enum { INT = sizeof(int) };
static MPI_Datatype type;

/* One copy of `type` picks these indices from an array of ints, and has these bounds in ints. */
#define PICKS(combiner, lower, extent, ...)                                                        \
    picks(combiner, lower, extent, (int[]){__VA_ARGS__}, LENGTH(((int[]){__VA_ARGS__})))

static int combiner_of(MPI_Datatype datatype) {
    Count integers, addresses, types;
    int combiner;
#ifdef LARGE
    Count large;
    MPI_Type_get_envelope_c(datatype, &integers, &addresses, &large, &types, &combiner);
#else
    MPI_Type_get_envelope(datatype, &integers, &addresses, &types, &combiner);
#endif
    return combiner;
}

static void picks(int combiner, int lower, int extent, const int *indices, int count) {
    int source[64], picked[64], least = 64, most = 0;
    Extent start, len;
    Count bytes;
    for (int i = 0; i < 64; i++) source[i] = i;
    MPI_Type_commit(&type);
    MPI_Sendrecv(source, 1, type, right, 0, picked, count, MPI_INT, left, 0, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(!memcmp(picked, indices, count * INT) && combiner_of(type) == combiner);
    W(MPI_Type_size)(type, &bytes);
    W(MPI_Type_get_extent)(type, &start, &len);
    CHECK(bytes == count * INT && start == lower * INT && len == extent * INT);
    for (int i = 0; i < count; i++) {
        if (indices[i] < least) least = indices[i];
        if (indices[i] > most) most = indices[i];
    }
    W(MPI_Type_get_true_extent)(type, &start, &len);
    CHECK(start == least * INT && len == (most + 1 - least) * INT);
    MPI_Type_free(&type);
    CHECK(type == MPI_DATATYPE_NULL);
}

static void constructors_pick_the_right_elements(void) {
    Count lengths[] = {2, 1}, places[] = {5, 1};
    Count sizes[] = {4, 5}, subsizes[] = {2, 2}, starts[] = {1, 2};
    Extent offsets[] = {5 * INT, INT};
    MPI_Datatype pair = every_other_int(2), fields[] = {MPI_INT, pair};
    W(MPI_Type_contiguous)(2, pair, &type);
    PICKS(MPI_COMBINER_CONTIGUOUS, 0, 6, 0, 2, 3, 5);
    W(MPI_Type_vector)(2, 2, 3, MPI_INT, &type);
    PICKS(MPI_COMBINER_VECTOR, 0, 5, 0, 1, 3, 4);
    W(MPI_Type_create_hvector)(2, 1, 4 * INT, MPI_INT, &type);
    PICKS(MPI_COMBINER_HVECTOR, 0, 5, 0, 4);
    W(MPI_Type_indexed)(2, lengths, places, MPI_INT, &type);
    PICKS(MPI_COMBINER_INDEXED, 1, 6, 5, 6, 1);
    W(MPI_Type_create_hindexed)(2, lengths, offsets, MPI_INT, &type);
    PICKS(MPI_COMBINER_HINDEXED, 1, 6, 5, 6, 1);
    W(MPI_Type_create_indexed_block)(2, 2, places, MPI_INT, &type);
    PICKS(MPI_COMBINER_INDEXED_BLOCK, 1, 6, 5, 6, 1, 2);
    W(MPI_Type_create_hindexed_block)(2, 1, offsets, MPI_INT, &type);
    PICKS(MPI_COMBINER_HINDEXED_BLOCK, 1, 5, 5, 1);
    W(MPI_Type_create_struct)(2, lengths, offsets, fields, &type);
    PICKS(MPI_COMBINER_STRUCT, 1, 6, 5, 6, 1, 3);
    W(MPI_Type_create_subarray)(2, sizes, subsizes, starts, MPI_ORDER_C, MPI_INT, &type);
    PICKS(MPI_COMBINER_SUBARRAY, 0, 20, 7, 8, 12, 13);
    W(MPI_Type_create_subarray)(2, sizes, subsizes, starts, MPI_ORDER_FORTRAN, MPI_INT, &type);
    PICKS(MPI_COMBINER_SUBARRAY, 0, 20, 9, 10, 13, 14);
    W(MPI_Type_create_resized)(pair, -INT, 9 * INT, &type);
    PICKS(MPI_COMBINER_RESIZED, -1, 9, 0, 2);
    MPI_Type_dup(pair, &type);
    MPI_Type_free(&pair);
    PICKS(MPI_COMBINER_DUP, 0, 3, 0, 2);
    CHECK(combiner_of(MPI_INT) == MPI_COMBINER_NAMED);
}

static void contents_are_the_arguments_and_outlive_a_freed_ingredient(void) {
    Count lengths[] = {2, 1};
    Extent offsets[] = {40, 4};
    MPI_Datatype whole, fields[] = {MPI_INT, every_other_int(2)};
    W(MPI_Type_create_struct)(2, lengths, offsets, fields, &whole);
    MPI_Type_free(&fields[1]);
    fields[0] = MPI_DATATYPE_NULL;
#ifdef LARGE
    Count numbers[5];
    MPI_Type_get_contents_c(whole, 0, 0, 5, 2, NULL, NULL, numbers, fields);
    CHECK(numbers[3] == 40 && numbers[4] == 4);
#else
    int numbers[3];
    MPI_Aint addresses[2];
    MPI_Type_get_contents(whole, 3, 2, 2, numbers, addresses, fields);
    CHECK(addresses[0] == 40 && addresses[1] == 4);
#endif
    CHECK(numbers[0] == 2 && numbers[1] == 2 && numbers[2] == 1 && fields[0] == MPI_INT);
    MPI_Type_free(&whole);
    type = fields[1];
    PICKS(MPI_COMBINER_VECTOR, 0, 3, 0, 2);
}

#define IS(datatype, ...) is(datatype, #datatype, sizeof(__VA_ARGS__))
#define PAIR(value) struct { value first; int second; }

static void is(MPI_Datatype datatype, const char *name, MPI_Aint bytes) {
    char text[MPI_MAX_OBJECT_NAME];
    MPI_Aint lower, extent;
    int len;
    MPI_Type_get_extent(datatype, &lower, &extent);
    MPI_Type_get_name(datatype, text, &len);
    CHECK(lower == 0 && extent == bytes && !strcmp(text, name) && len == (int)strlen(name));
    CHECK(MPI_Type_fromint(MPI_Type_toint(datatype)) == datatype);
}

static void predefined_types_have_their_names_and_the_extents_of_c(void) {
    IS(MPI_CHAR, char), IS(MPI_WCHAR, wchar_t), IS(MPI_PACKED, char), IS(MPI_C_BOOL, _Bool);
    IS(MPI_INT8_T, int8_t), IS(MPI_INT16_T, int16_t), IS(MPI_INT32_T, int32_t);
    IS(MPI_UINT8_T, uint8_t), IS(MPI_UINT16_T, uint16_t), IS(MPI_UINT32_T, uint32_t);
    IS(MPI_INT64_T, int64_t), IS(MPI_UINT64_T, uint64_t), IS(MPI_LONG_DOUBLE, long double);
    IS(MPI_UNSIGNED_LONG_LONG, long long), IS(MPI_COUNT, MPI_Count), IS(MPI_OFFSET, MPI_Offset);
    IS(MPI_FLOAT_INT, PAIR(float)), IS(MPI_DOUBLE_INT, PAIR(double)), IS(MPI_2INT, PAIR(int));
    IS(MPI_LONG_INT, PAIR(long)), IS(MPI_SHORT_INT, PAIR(short));
    IS(MPI_LONG_DOUBLE_INT, PAIR(long double));
}

static void a_type_can_be_named_matched_and_larger_than_an_int(void) {
    char text[MPI_MAX_OBJECT_NAME];
    int len;
    Count bytes;
    MPI_Type_match_size(MPI_TYPECLASS_REAL, 8, &type);
    W(MPI_Type_size)(type, &bytes);
    CHECK(bytes == 8);
    W(MPI_Type_contiguous)(1 << 30, MPI_DOUBLE, &type);
    W(MPI_Type_size)(type, &bytes);
    CHECK((MPI_Count)bytes == (sizeof bytes == 8 ? 8LL << 30 : MPI_UNDEFINED));
    MPI_Type_set_name(type, "slab");
    MPI_Type_get_name(type, text, &len);
    CHECK(len == 4 && !strcmp(text, "slab"));
    MPI_Type_free(&type);
}

int main(void) {
    begin();
    constructors_pick_the_right_elements();
    contents_are_the_arguments_and_outlive_a_freed_ingredient();
    predefined_types_have_their_names_and_the_extents_of_c();
    a_type_can_be_named_matched_and_larger_than_an_int();
    return end();
}
