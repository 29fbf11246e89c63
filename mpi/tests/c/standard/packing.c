/* Packing, external32, counts of elements, distributed arrays and the unnamed predefined types. */
#include <complex.h>
#include <stddef.h>

#include "../check.h"

struct record {
    char letter;
    double weights[2];
    short tag;
};

static MPI_Datatype record_type(void) {
    MPI_Aint offsets[] = {0, offsetof(struct record, weights), offsetof(struct record, tag)};
    MPI_Datatype type, fields[] = {MPI_CHAR, MPI_DOUBLE, MPI_SHORT};
    MPI_Type_create_struct(3, (int[]){1, 2, 1}, offsets, fields, &type);
    return committed(type);
}

static int same(const struct record *a, const struct record *b) {
    return a->letter == b->letter && a->weights[1] == b->weights[1] && a->tag == b->tag;
}

static void packed_data_can_be_unpacked_or_received_as_its_types(void) {
    struct record sent[] = {{'a', {1, 2}, 3}, {'b', {4, 5}, 6}}, got[2] = {0};
    MPI_Datatype record = record_type(), absolute;
    char packed[100], arrived[100];
    Count position = 0, most, end;
    MPI_Aint address;
    int number;
    W(MPI_Pack_size)(2, record, WORLD, &most);
    W(MPI_Pack)(sent, 2, record, packed, sizeof packed, &position, WORLD);
    CHECK(position >= 38 && position <= most);
    MPI_Sendrecv(packed, position, MPI_PACKED, right, 0, got, 2, record, left, 0, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(same(&got[0], &sent[0]) && same(&got[1], &sent[1]));

    MPI_Get_address(&rank, &address);
    MPI_Type_create_hindexed_block(1, 1, &address, MPI_INT, &absolute);
    absolute = committed(absolute);
    W(MPI_Pack)(MPI_BOTTOM, 1, absolute, packed, sizeof packed, &position, WORLD);
    W(MPI_Pack)(NULL, 0, MPI_INT, packed, position, &position, WORLD);
    MPI_Sendrecv(packed, position, MPI_PACKED, right, 0, arrived, sizeof arrived, MPI_PACKED, left,
                 0, WORLD, MPI_STATUS_IGNORE);
    end = position, position = 0;
    W(MPI_Unpack)(arrived, end, &position, &got[1], 1, record, WORLD);
    W(MPI_Unpack)(arrived, end, &position, &got[0], 1, record, WORLD);
    W(MPI_Unpack)(arrived, end, &position, &number, 1, MPI_INT, WORLD);
    CHECK(same(&got[1], &sent[0]) && same(&got[0], &sent[1]) && number == left && position == end);
    MPI_Type_free(&record), MPI_Type_free(&absolute);
}

#define STORED_AS(bytes, datatype, type, value)                                                    \
    do {                                                                                           \
        type before = value, after = 0;                                                            \
        round_trip(bytes, sizeof bytes - 1, datatype, &before, &after);                            \
        CHECK(before == after);                                                                    \
    } while (0)

static void round_trip(const char *bytes, int len, MPI_Datatype type, void *before, void *after) {
    char packed[64];
    Extent position = 3, needed;
    W(MPI_Pack_external_size)("external32", 1, type, &needed);
    W(MPI_Pack_external)("external32", before, 1, type, packed, 3 + len, &position);
    CHECK(needed == len && position == 3 + len && !memcmp(packed + 3, bytes, len));
    position = 3;
    W(MPI_Unpack_external)("external32", packed, 3 + len, &position, after, 1, type);
    CHECK(position == 3 + len);
}

static void external32_is_big_endian_without_gaps(void) {
    int before[] = {1, 2, 3}, after[3] = {0};
    MPI_Datatype spaced = every_other_int(2);
    STORED_AS("\xff\xfe", MPI_SHORT, short, -2);
    STORED_AS("\1\2\3\4", MPI_INT, int, 0x1020304);
    STORED_AS("\0\0\0\1\0\0\0\2", MPI_LONG_LONG, long long, 0x100000002);
    STORED_AS("\x3f\x80\0\0\xc0\0\0\0", MPI_C_FLOAT_COMPLEX, float complex, 1 - 2 * I);
    round_trip("\0\0\0\1\0\0\0\3", 8, spaced, before, after);
    CHECK(after[0] == 1 && after[1] == 0 && after[2] == 3);
    MPI_Type_free(&spaced);
}

static void a_status_counts_the_elements_of_a_partial_copy(void) {
    struct record got[2];
    MPI_Datatype record = record_type(), part, fields[] = {record, MPI_CHAR, MPI_DOUBLE};
    MPI_Status status;
    MPI_Count wide;
    Count elements;
    int copies;
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){0, 32, 40}, fields, &part);
    part = committed(part);
    MPI_Sendrecv((double[8]){0}, 1, part, right, 0, got, 2, record, left, 0, WORLD, &status);
    MPI_Get_count(&status, record, &copies);
    W(MPI_Get_elements)(&status, record, &elements);
    MPI_Get_elements_x(&status, record, &wide);
    CHECK(copies == MPI_UNDEFINED && elements == 6 && wide == 6);

    W(MPI_Status_set_elements)(&status, MPI_INT, 6);
    MPI_Get_count(&status, MPI_2INT, &copies);
    W(MPI_Get_elements)(&status, MPI_INT, &elements);
    CHECK(copies == 3 && elements == 6 && status.MPI_SOURCE == left);
    MPI_Status_set_elements_x(&status, MPI_SHORT, 1LL << 33);
    W(MPI_Get_elements)(&status, MPI_SHORT, &elements);
    CHECK((MPI_Count)elements == (sizeof elements == 8 ? 1LL << 33 : MPI_UNDEFINED));
    MPI_Type_free(&record), MPI_Type_free(&part);
}

static void a_distributed_array_deals_blocks_and_cycles_over_a_grid(void) {
    int kinds[] = {MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_NONE};
    int arguments[] = {MPI_DISTRIBUTE_DFLT_DARG, 2, MPI_DISTRIBUTE_DFLT_DARG}, grid[] = {2, 3, 1};
    int array[5 * 9 * 2], picked[LENGTH(array)];
    Count sizes[] = {5, 9, 2};
    for (int i = 0; i < LENGTH(array); i++) array[i] = i;
    for (int owner = 0; owner < 12; owner++) {
        int is_c = owner < 6, order = is_c ? MPI_ORDER_C : MPI_ORDER_FORTRAN, count = 0, len = 0;
        MPI_Count bytes, lower, extent;
        MPI_Datatype type;
        W(MPI_Type_create_darray)(6, owner % 6, 3, sizes, kinds, arguments, grid, order, MPI_INT, &type);
        type = committed(type);
        MPI_Pack(array, 1, type, picked, sizeof picked, &len, WORLD);
        for (int i = 0; i < LENGTH(array); i++) {
            int row = is_c ? i / 18 : i % 5, column = (is_c ? i / 2 : i / 5) % 9;
            if (row / 3 * 3 + column / 2 % 3 == owner % 6) CHECK(picked[count++] == i);
        }
        MPI_Type_size_x(type, &bytes);
        MPI_Type_get_extent_x(type, &lower, &extent);
        CHECK(bytes == 4 * count && lower == 0 && extent == sizeof array);
        MPI_Type_get_true_extent_x(type, &lower, &extent);
        CHECK(lower == 4 * picked[0] && lower + extent == 4 * picked[count - 1] + 4);
        MPI_Type_free(&type);
    }
}

static void is_kind(MPI_Datatype type, int combiner, int bytes, int first) {
    int integers, addresses, types, found, arguments[2];
    MPI_Type_size(type, &found);
    CHECK(found == bytes);
    MPI_Type_get_envelope(type, &integers, &addresses, &types, &found);
    CHECK(found == combiner && integers == 2 - (combiner == MPI_COMBINER_F90_INTEGER));
    MPI_Type_get_contents(type, 2, 0, 0, arguments, NULL, NULL);
    CHECK(arguments[0] == first);
}

static void fortran_kinds_and_pairs_are_predefined(void) {
    MPI_Datatype type, again;
    double one = 1, sum;
    MPI_Type_create_f90_integer(5, &type);
    is_kind(type, MPI_COMBINER_F90_INTEGER, 4, 5);
    MPI_Type_create_f90_complex(6, MPI_UNDEFINED, &type);
    is_kind(type, MPI_COMBINER_F90_COMPLEX, 8, 6);
    MPI_Type_create_f90_real(MPI_UNDEFINED, 38, &type);
    MPI_Type_create_f90_real(MPI_UNDEFINED, 38, &again);
    is_kind(type, MPI_COMBINER_F90_REAL, 8, MPI_UNDEFINED);
    MPI_Allreduce(&one, &sum, 1, type, MPI_SUM, WORLD);
    CHECK(again == type && sum == size);
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &type);
    CHECK(type == MPI_DOUBLE_INT);
}

int main(void) {
    begin();
    packed_data_can_be_unpacked_or_received_as_its_types();
    external32_is_big_endian_without_gaps();
    a_status_counts_the_elements_of_a_partial_copy();
    a_distributed_array_deals_blocks_and_cycles_over_a_grid();
    fortran_kinds_and_pairs_are_predefined();
    return end();
}
