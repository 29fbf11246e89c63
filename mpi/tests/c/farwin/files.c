/* The corners of files: sequential mode, data representations, and what a wrong call gives. */
#include <sys/mman.h>

#include "../files.h"

static int numbers[] = {1, -2, 3, -4};

static int view(MPI_Offset at, MPI_Datatype etype, MPI_Datatype filetype, const char *datarep) {
    return MPI_File_set_view(file, at, etype, filetype, datarep, MPI_INFO_NULL);
}

static int opened(const char *name, int mode) {
    return MPI_File_open(WORLD, name, mode, MPI_INFO_NULL, &file);
}

static void a_sequential_file_has_only_the_shared_pointer(void) {
    MPI_Offset displacement;
    MPI_Datatype etype, filetype;
    char text[MPI_MAX_DATAREP_STRING];
    int stored;
    open_as(MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL | MPI_MODE_DELETE_ON_CLOSE);
    OK(W(MPI_File_write_shared)(file, "abc", 3, MPI_CHAR, &status));
    FAILS(MPI_ERR_ARG, view(0, MPI_INT, MPI_INT, "native"));
    OK(view(MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "internal"));
    OK(MPI_File_get_view(file, &displacement, &etype, &filetype, text));
    OK(W(MPI_File_write_ordered)(file, &rank, 1, MPI_INT, &status));
    CHECK(displacement == 3 * size && peek(3 * size + 4 * left, &stored, 4) && stored == left);
    FAILS(MPI_ERR_UNSUPPORTED_OPERATION, W(MPI_File_write)(file, &rank, 1, MPI_INT, &status));
    FAILS(MPI_ERR_UNSUPPORTED_OPERATION, MPI_File_seek_shared(file, 0, MPI_SEEK_SET));
    FAILS(MPI_ERR_UNSUPPORTED_OPERATION, MPI_File_set_size(file, 0));
    FAILS(MPI_ERR_ACCESS, W(MPI_File_read_shared)(file, &stored, 1, MPI_INT, &status));
    close_file();
}

static void a_file_that_is_only_read_may_show_a_byte_twice(void) {
    MPI_Datatype twice;
    char seen[8];
    OK(opened("ufs:data", MPI_MODE_CREATE | MPI_MODE_WRONLY));
    OK(W(MPI_File_write_all)(file, "abcde", 5, MPI_CHAR, &status));
    MPI_Type_indexed(2, (int[]){2, 2}, (int[]){0, 1}, MPI_CHAR, &twice);
    FAILS(MPI_ERR_TYPE, view(0, MPI_CHAR, twice = committed(twice), "native"));
    close_file();
    open_as(MPI_MODE_RDONLY | MPI_MODE_DELETE_ON_CLOSE);
    OK(view(0, MPI_CHAR, twice, "native"));
    OK(W(MPI_File_read_all)(file, seen, 8, MPI_CHAR, &status));
    CHECK(counted(MPI_CHAR) == 7 && !memcmp(seen, "abbcdee", 7));
    FAILS(MPI_ERR_READ_ONLY, W(MPI_File_write_all)(file, seen, 1, MPI_CHAR, &status));
    FAILS(MPI_ERR_READ_ONLY, MPI_File_preallocate(file, 9));
    MPI_Type_free(&twice);
    CHECK(chdir("/") == 0);
    close_file();
    CHECK(chdir(folder) == 0 && peek(0, seen, 1) < 0);
}

static void an_empty_view_takes_part_and_drops_no_data(void) {
    MPI_Datatype nothing;
    MPI_Type_contiguous(0, MPI_INT, &nothing);
    open_as(MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE);
    OK(view(0, MPI_INT, nothing = committed(nothing), "native"));
    OK(W(MPI_File_write_all)(file, numbers, 0, MPI_INT, &status));
    FAILS(MPI_ERR_TYPE, W(MPI_File_write)(file, numbers, 4, MPI_INT, &status));
    FAILS(MPI_ERR_TYPE, W(MPI_File_write_all)(file, numbers, 4, MPI_INT, &status));
    OK(W(MPI_File_read_all)(file, numbers, 4, MPI_INT, &status));
    CHECK(counted(MPI_INT) == 0);
    MPI_Type_free(&nothing);
    close_file();
}

/* A representation in which an int is a short. */
static int extent_of(MPI_Datatype type, MPI_Aint *extent, void *state) {
    *extent = *(int *)state;
    return type == MPI_INT ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int shorten(void *ints, MPI_Datatype type, Count count, void *shorts, MPI_Offset at, void *state) {
    CHECK(type == MPI_INT && *(int *)state == 2);
    for (Count i = 0; i < count; i++) {
        if (((int *)ints)[at + i] > 32767) return MPI_ERR_OTHER;
        ((short *)shorts)[i] = ((int *)ints)[at + i];
    }
    return MPI_SUCCESS;
}

static int lengthen(void *ints, MPI_Datatype type, Count count, void *shorts, MPI_Offset at, void *state) {
    CHECK(type == MPI_INT && *(int *)state == 2);
    for (Count i = 0; i < count; i++) ((int *)ints)[at + i] = ((short *)shorts)[i];
    return MPI_SUCCESS;
}

static void the_program_converts_its_own_representation(void) {
    static int two = 2, four = 4, many[50000], back[LENGTH(many)];
    MPI_Datatype column, tile;
    MPI_Request request;
    Extent extent;
    short stored;
    OK(W(MPI_Register_datarep)("short", lengthen, shorten, extent_of, &two));
    OK(W(MPI_Register_datarep)("same", NULL, NULL, extent_of, &four));
    FAILS(MPI_ERR_DUP_DATAREP, W(MPI_Register_datarep)("short", NULL, NULL, extent_of, NULL));
    FAILS(MPI_ERR_DUP_DATAREP, W(MPI_Register_datarep)("native", NULL, NULL, extent_of, NULL));
    FAILS(MPI_ERR_ARG, W(MPI_Register_datarep)("other", NULL, NULL, NULL, NULL));
    for (int i = 0; i < LENGTH(many); i++) many[i] = rank - i / 2;
    MPI_Type_create_subarray(1, &size, &(int){1}, &rank, MPI_ORDER_C, MPI_INT, &column);
    MPI_Type_dup(column, &tile);
    open_as(SCRATCH);
    OK(view(0, MPI_INT, tile = committed(tile), "short"));
    OK(W(MPI_File_get_type_extent)(file, tile, &extent));
    OK(W(MPI_File_write_all)(file, many, LENGTH(many), MPI_INT, &status));
    CHECK(extent == 2 * size && counted(MPI_INT) == LENGTH(many));
    CHECK(peek(2 * (40000 * size + left), &stored, 2) && stored == left - 20000);
    OK(W(MPI_File_iread_at_all)(file, 0, back, LENGTH(back), MPI_INT, &request));
    OK(MPI_Wait(&request, &status));
    CHECK(!memcmp(many, back, sizeof back) && counted(MPI_INT) == LENGTH(back));
    many[45000] = rank == size - 1 ? 99999 : 0;
    FAILS(MPI_ERR_CONVERSION, W(MPI_File_write_all)(file, many, LENGTH(many), MPI_INT, &status));
    FAILS(MPI_ERR_CONVERSION, view(0, MPI_FLOAT, MPI_FLOAT, "short"));
    OK(view(0, MPI_INT, tile, "same"));
    OK(W(MPI_File_write_all)(file, numbers, 4, MPI_INT, &status));
    CHECK(peek(4 * (size + left), back, 4) && back[0] == numbers[1]);
    MPI_Type_free(&column), MPI_Type_free(&tile);
    close_file();
}

static void opening_fails_on_every_rank_or_on_none(void) {
    int is_last = rank == size - 1, several = size > 1;
    FAILS(MPI_ERR_AMODE, opened("data", MPI_MODE_CREATE));
    FAILS(MPI_ERR_AMODE, opened("data", MPI_MODE_RDONLY | MPI_MODE_CREATE));
    FAILS(MPI_ERR_AMODE, opened("data", is_last ? SCRATCH | MPI_MODE_SEQUENTIAL : SCRATCH));
    FAILS(MPI_ERR_AMODE, opened("data", -1));
    FAILS(several ? MPI_ERR_NOT_SAME : MPI_ERR_NO_SUCH_FILE,
          opened("data", is_last ? MPI_MODE_RDWR : MPI_MODE_RDONLY));
    FAILS(MPI_ERR_NO_SUCH_FILE, opened(is_last ? "data" : "/dev/null", MPI_MODE_RDONLY));
    FAILS(MPI_ERR_ARG, opened(is_last ? NULL : "data", SCRATCH));
    FAILS(MPI_ERR_BAD_FILE, opened(".", MPI_MODE_RDONLY));
    FAILS(MPI_ERR_BAD_FILE, opened("", MPI_MODE_RDONLY));
    FAILS(MPI_ERR_COMM, MPI_File_open(MPI_COMM_NULL, "data", SCRATCH, MPI_INFO_NULL, &file));
    FAILS(MPI_ERR_NO_SUCH_FILE, MPI_File_delete("data", MPI_INFO_NULL));
    FAILS(MPI_ERR_FILE, MPI_File_close(&file));
}

static void a_full_device_fails_the_write_that_meets_it(void) {
    MPI_Request request;
    OK(opened("/dev/full", MPI_MODE_WRONLY));
    FAILS(MPI_ERR_NO_SPACE, W(MPI_File_write)(file, numbers, 4, MPI_INT, &status));
    OK(W(MPI_File_iwrite)(file, numbers, 4, MPI_INT, &request));
    FAILS(MPI_ERR_NO_SPACE, MPI_Wait(&request, &status));
    hint("romio_cb_write", "enable");
    interleave(size, "native");
    FAILS(MPI_ERR_NO_SPACE, W(MPI_File_write_all)(file, numbers, 4, MPI_INT, &status));
    close_file();
}

static void a_wrong_argument_has_its_class_and_changes_nothing(void) {
    int class = rank == 0 ? MPI_ERR_COUNT : MPI_SUCCESS, count = rank == 0 ? -1 : 0;
    int differing = size > 1 ? MPI_ERR_NOT_SAME : MPI_SUCCESS;
    MPI_Datatype backwards;
    MPI_Request request;
    MPI_Offset offset;
    open_as(SCRATCH);
    MPI_File closed = file;
    FAILS(differing, MPI_File_set_size(file, rank));
    FAILS(differing, MPI_File_set_atomicity(file, rank));
    FAILS(differing, MPI_File_seek_shared(file, rank, MPI_SEEK_SET));
    FAILS(differing, view(0, MPI_INT, MPI_INT, rank ? "external32" : "native"));
    interleave(size, "native");
    MPI_Type_vector(2, 1, -1, MPI_INT, &backwards);
    FAILS(MPI_ERR_TYPE, view(0, MPI_INT, backwards, "native"));
    FAILS(MPI_ERR_TYPE, view(8, MPI_INT, backwards = committed(backwards), "native"));
    FAILS(MPI_ERR_TYPE, view(0, MPI_INT, rank ? MPI_INT : MPI_SHORT, "native"));
    FAILS(MPI_ERR_ARG, view(-2, MPI_INT, MPI_INT, "native"));
    FAILS(MPI_ERR_ARG, view(MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "native"));
    FAILS(MPI_ERR_UNSUPPORTED_DATAREP, view(0, MPI_INT, MPI_INT, "xdr"));
    FAILS(MPI_ERR_TYPE, W(MPI_File_write)(file, numbers, 3, MPI_CHAR, &status));
    FAILS(MPI_ERR_BUFFER, W(MPI_File_write)(file, NULL, 1, MPI_INT, &status));
    FAILS(MPI_ERR_ARG, W(MPI_File_write_at)(file, -1, numbers, 1, MPI_INT, &status));
    FAILS(MPI_ERR_ARG, W(MPI_File_write_at)(file, INT64_MAX / 4, numbers, 2, MPI_INT, &status));
    FAILS(MPI_ERR_ARG, MPI_File_get_byte_offset(file, INT64_MAX, &offset));
    FAILS(MPI_ERR_ARG, MPI_File_seek(file, -1, MPI_SEEK_CUR));
    FAILS(MPI_ERR_ARG, MPI_File_seek_shared(file, 0, rank ? MPI_SEEK_SET : 0));
    FAILS(MPI_ERR_ARG, MPI_File_set_size(file, -1));
    FAILS(class, W(MPI_File_write_all)(file, NULL, count, MPI_DATATYPE_NULL, &status));
    FAILS(class, W(MPI_File_write_ordered)(file, NULL, count, MPI_INT, &status));
    FAILS(class, W(MPI_File_iwrite_all)(file, NULL, count, MPI_INT, &request));
    OK(MPI_Wait(&request, &status));
    FAILS(MPI_ERR_IO, MPI_File_read_all_end(file, numbers, &status));
    OK(W(MPI_File_read_all_begin)(file, NULL, 0, MPI_INT));
    FAILS(MPI_ERR_IO, W(MPI_File_write_all_begin)(file, numbers, 1, MPI_INT));
    FAILS(MPI_ERR_IO, MPI_File_write_all_end(file, numbers, &status));
    OK(MPI_File_read_all_end(file, NULL, &status));
    CHECK(asked(MPI_File_get_size) + asked(MPI_File_get_position) == 0);
    CHECK(asked(MPI_File_get_position_shared) == 0);
    MPI_Type_free(&backwards);
    close_file();
    FAILS(MPI_ERR_FILE, MPI_File_sync(closed));
}

static void offsets_and_sizes_may_exceed_four_gibibytes(void) {
    const MPI_Offset far = 5LL << 30;
    void *zeros = mmap(NULL, far, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    MPI_Datatype distant, mebibyte;
    int back[2];
    MPI_Type_create_hvector(2, 1, far, MPI_INT, &distant);
    open_as(SCRATCH);
    hint("romio_cb_write", "enable");
    OK(view(4 * rank, MPI_INT, distant = committed(distant), "native"));
    OK(W(MPI_File_write_all)(file, numbers, 2, MPI_INT, &status));
    OK(W(MPI_File_read_at)(file, 0, back, 2, MPI_INT, &status));
    CHECK(back[1] == numbers[1] && asked(MPI_File_get_size) == far + 4 * size);
    close_file();
    MPI_Type_contiguous(1 << 20, MPI_BYTE, &mebibyte);
    OK(opened("/dev/null", MPI_MODE_WRONLY));
    OK(W(MPI_File_write)(file, zeros, far >> 20, mebibyte = committed(mebibyte), &status));
    CHECK(counted(mebibyte) == far >> 20 && asked(MPI_File_get_position) == far);
    MPI_Type_free(&distant), MPI_Type_free(&mebibyte), munmap(zeros, far);
    close_file();
}

static void the_programs_own_lock_does_not_stop_its_write(void) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = 4 * rank, .l_len = 4};
    open_as(SCRATCH);
    int descriptor = open("data", O_RDWR);
    CHECK(fcntl(descriptor, F_SETLKW, &lock) == 0);
    OK(W(MPI_File_write_at)(file, 4 * rank, numbers, 1, MPI_INT, &status));
    CHECK(counted(MPI_INT) == 1 && close(descriptor) == 0);
    close_file();
}

int main(void) {
    begin_in_folder();
    a_sequential_file_has_only_the_shared_pointer();
    a_file_that_is_only_read_may_show_a_byte_twice();
    an_empty_view_takes_part_and_drops_no_data();
    the_program_converts_its_own_representation();
    opening_fails_on_every_rank_or_on_none();
    a_full_device_fails_the_write_that_meets_it();
    a_wrong_argument_has_its_class_and_changes_nothing();
    offsets_and_sizes_may_exceed_four_gibibytes();
    the_programs_own_lock_does_not_stop_its_write();
    return end_in_folder();
}
