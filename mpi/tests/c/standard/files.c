/* Files: every way to read and write them, their pointers, and what they say of themselves. */
#include "../files.h"

enum { LEN = 6, INT = sizeof(int), MOST_RANKS = 16 };
enum { AT, OWN, AT_ALL, ALL, IAT, IOWN, IAT_ALL, IALL, SPLIT_AT, SPLIT, WAYS };

/* The data has a gap after each int. Ways without an offset use the pointer. */
#define ACCESS(verb)                                                                               \
    static void verb##_by(int way, MPI_Offset at, int *data, MPI_Datatype type) {                  \
        MPI_Request request = MPI_REQUEST_NULL;                                                    \
        switch (way) {                                                                             \
        case AT: OK(W(MPI_File_##verb##_at)(file, at, data, 1, type, &status)); break;             \
        case OWN: OK(W(MPI_File_##verb)(file, data, 1, type, &status)); break;                     \
        case AT_ALL: OK(W(MPI_File_##verb##_at_all)(file, at, data, 1, type, &status)); break;     \
        case ALL: OK(W(MPI_File_##verb##_all)(file, data, 1, type, &status)); break;               \
        case IAT: OK(W(MPI_File_i##verb##_at)(file, at, data, 1, type, &request)); break;          \
        case IOWN: OK(W(MPI_File_i##verb)(file, data, 1, type, &request)); break;                  \
        case IAT_ALL: OK(W(MPI_File_i##verb##_at_all)(file, at, data, 1, type, &request)); break;  \
        case IALL: OK(W(MPI_File_i##verb##_all)(file, data, 1, type, &request)); break;            \
        case SPLIT_AT:                                                                             \
            OK(W(MPI_File_##verb##_at_all_begin)(file, at, data, 1, type));                        \
            OK(MPI_File_##verb##_at_all_end(file, data, &status));                                 \
            break;                                                                                 \
        default:                                                                                   \
            OK(W(MPI_File_##verb##_all_begin)(file, data, 1, type));                               \
            OK(MPI_File_##verb##_all_end(file, data, &status));                                    \
        }                                                                                          \
        if (request != MPI_REQUEST_NULL) OK(MPI_Wait(&request, &status));                          \
        CHECK(counted(MPI_INT) == LEN);                                                            \
    }

ACCESS(read)
ACCESS(write)

static void every_way_reads_and_writes_through_a_view(void) {
    int data[2 * LEN], stored[WAYS * LEN * MOST_RANKS];
    MPI_Datatype spaced = every_other_int(LEN);
    MPI_Offset byte;
    open_as(SCRATCH);
    interleave(size, "native");
    for (int way = 0; way < WAYS; way++) {
        for (int i = 0; i < LEN; i++) data[2 * i] = (way * LEN + i) * size + rank;
        OK(MPI_File_seek(file, way % 2 ? way * LEN : 1, MPI_SEEK_SET));
        write_by(way, way * LEN, data, spaced);
        CHECK(asked(MPI_File_get_position) == (way % 2 ? (way + 1) * LEN : 1));
    }
    settle();
    CHECK(peek(0, stored, sizeof stored) == WAYS * LEN * size * INT);
    for (int i = 0; i < WAYS * LEN * size; i++) CHECK(stored[i] == i);
    for (int way = 0; way < WAYS; way++) {
        memset(data, -1, sizeof data);
        OK(MPI_File_seek(file, (way - WAYS) * LEN, MPI_SEEK_END));
        read_by(way, way * LEN, data, spaced);
        for (int i = 0; i < LEN; i++)
            CHECK(data[2 * i] == (way * LEN + i) * size + rank && data[2 * i + 1] == -1);
    }
    OK(MPI_File_seek(file, -2, MPI_SEEK_CUR));
    OK(MPI_File_get_byte_offset(file, asked(MPI_File_get_position), &byte));
    CHECK(byte == ((WAYS * LEN - 2) * size + rank) * INT);
    MPI_Type_free(&spaced);
    close_file();
}

static void the_shared_pointer_gives_each_access_its_own_place(void) {
    int mine[MOST_RANKS], got[MOST_RANKS], total = size * (size + 1) / 2, sum;
    MPI_Request request;
    for (int i = 0; i <= rank; i++) mine[i] = rank * (rank + 1) / 2 + i;
    open_as(SCRATCH);
    OK(MPI_File_set_view(file, 3, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    OK(W(MPI_File_write_ordered)(file, mine, rank + 1, MPI_INT, &status));
    OK(W(MPI_File_write_ordered_begin)(file, mine, rank + 1, MPI_INT));
    OK(MPI_File_write_ordered_end(file, mine, &status));
    CHECK(counted(MPI_INT) == rank + 1);
    MPI_Barrier(WORLD);
    OK(W(MPI_File_write_shared)(file, &(int){1 << rank}, 1, MPI_INT, &status));
    OK(W(MPI_File_iwrite_shared)(file, (sum = 1 << (size + rank), &sum), 1, MPI_INT, &request));
    OK(MPI_Wait(&request, &status));
    settle();
    CHECK(asked(MPI_File_get_position_shared) == 2 * (total + size));
    CHECK(asked(MPI_File_get_position) == 0);
    CHECK(peek(3, got, INT * size) == INT * size && got[size - 1] == size - 1);

    MPI_Barrier(WORLD);
    OK(MPI_File_seek_shared(file, 0, MPI_SEEK_SET));
    OK(W(MPI_File_read_ordered)(file, got, rank + 1, MPI_INT, &status));
    CHECK(!memcmp(got, mine, (rank + 1) * INT));
    got[rank] = -1;
    OK(W(MPI_File_read_ordered_begin)(file, got, rank + 1, MPI_INT));
    OK(MPI_File_read_ordered_end(file, got, &status));
    CHECK(!memcmp(got, mine, (rank + 1) * INT) && counted(MPI_INT) == rank + 1);
    MPI_Barrier(WORLD);
    OK(MPI_File_seek_shared(file, -2 * size - 1, MPI_SEEK_END));
    OK(MPI_File_seek_shared(file, 1, MPI_SEEK_CUR));
    OK(W(MPI_File_read_shared)(file, &got[0], 1, MPI_INT, &status));
    OK(W(MPI_File_iread_shared)(file, &got[1], 1, MPI_INT, &request));
    OK(MPI_Wait(&request, &status));
    MPI_Allreduce(&(int){got[0] + got[1]}, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(sum == (1 << 2 * size) - 1);
    close_file();
}

static void a_file_says_what_it_was_given(void) {
    char text[MPI_MAX_INFO_VAL];
    int found, len = sizeof text;
    MPI_Datatype etype, filetype;
    MPI_Group ours, everyone;
    MPI_Offset displacement;
    MPI_Aint lower, span;
    MPI_Info info;
    Extent extent;
    open_as(SCRATCH);
    OK(MPI_File_get_amode(file, &found));
    CHECK(found == SCRATCH && MPI_File_fromint(MPI_File_toint(file)) == file);
    OK(MPI_File_get_group(file, &ours));
    MPI_Comm_group(WORLD, &everyone);
    MPI_Group_compare(ours, everyone, &found);
    CHECK(found == MPI_IDENT);
    hint("cb_buffer_size", "8192");
    OK(MPI_File_get_info(file, &info));
    MPI_Info_get_string(info, "cb_buffer_size", &len, text, &found);
    CHECK(found && !strcmp(text, "8192"));
    OK(MPI_File_get_view(file, &displacement, &etype, &filetype, text));
    CHECK(displacement == 0 && etype == MPI_BYTE && filetype == MPI_BYTE && !strcmp(text, "native"));
    interleave(3, "external32");
    OK(MPI_File_get_view(file, &displacement, &etype, &filetype, text));
    MPI_Type_get_extent(filetype, &lower, &span);
    CHECK(displacement == rank * INT && etype == MPI_INT && span == 3 * INT);
    OK(W(MPI_File_get_type_extent)(file, MPI_DOUBLE, &extent));
    CHECK(!strcmp(text, "external32") && extent == 8);
    MPI_Type_free(&filetype), MPI_Info_free(&info), MPI_Group_free(&ours), MPI_Group_free(&everyone);
    close_file();
}

static void a_file_is_made_resized_appended_to_and_deleted(void) {
    char bytes[8];
    open_as(MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR);
    OK(MPI_File_preallocate(file, 100));
    OK(MPI_File_preallocate(file, 50));
    CHECK(asked(MPI_File_get_size) == 100);
    MPI_Barrier(WORLD);
    OK(MPI_File_set_size(file, 5));
    OK(W(MPI_File_read_at)(file, 2, bytes, 8, MPI_CHAR, &status));
    CHECK(asked(MPI_File_get_size) == 5 && counted(MPI_CHAR) == 3);
    close_file();
    open_as(MPI_MODE_WRONLY | MPI_MODE_APPEND);
    CHECK(asked(MPI_File_get_position) == 5 && asked(MPI_File_get_position_shared) == 5);
    close_file();
    FAILS(MPI_ERR_FILE_EXISTS,
          MPI_File_open(WORLD, "data", SCRATCH | MPI_MODE_EXCL, MPI_INFO_NULL, &file));
    MPI_Barrier(WORLD);
    if (rank == 0) OK(MPI_File_delete("data", MPI_INFO_NULL));
    MPI_Barrier(WORLD);
    FAILS(MPI_ERR_NO_SUCH_FILE, MPI_File_open(WORLD, "data", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
}

/* The pieces are too far apart for one system call. */
static void an_atomic_access_is_seen_whole_or_not_at_all(void) {
    int data[40] = {0}, flag;
    MPI_Datatype tile;
    MPI_Type_create_resized(MPI_INT, 0, 20000, &tile);
    tile = committed(tile);
    open_as(SCRATCH);
    OK(MPI_File_set_view(file, 0, MPI_INT, tile, "native", MPI_INFO_NULL));
    OK(MPI_File_set_atomicity(file, 1));
    OK(MPI_File_get_atomicity(file, &flag));
    CHECK(flag);
    for (int round = 0; round < scaled(50); round++) {
        for (int i = 0; i < LENGTH(data); i++) data[i] = round * size + rank;
        OK(W(MPI_File_write_at)(file, 0, data, LENGTH(data), MPI_INT, MPI_STATUS_IGNORE));
        OK(W(MPI_File_read_at)(file, 0, data, LENGTH(data), MPI_INT, MPI_STATUS_IGNORE));
        CHECK(!memcmp(data, data + 1, sizeof data - INT));
    }
    MPI_Type_free(&tile);
    close_file();
}

int main(void) {
    begin_in_folder();
    every_way_reads_and_writes_through_a_view();
    the_shared_pointer_gives_each_access_its_own_place();
    a_file_says_what_it_was_given();
    a_file_is_made_resized_appended_to_and_deleted();
    an_atomic_access_is_seen_whole_or_not_at_all();
    return end_in_folder();
}
