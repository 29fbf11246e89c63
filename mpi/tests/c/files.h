/* What the programs that test files share. Each works in a folder of its own, and leaves it empty. */
#include <fcntl.h>
#include <unistd.h>

#include "check.h"

#define OK(call) FAILS(MPI_SUCCESS, call)
#define SCRATCH (MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE)

static char folder[] = "/tmp/farwin-files-XXXXXX";
static MPI_File file;
static MPI_Status status;

static inline void begin_in_folder(void) {
    begin();
    if (rank == 0) CHECK(mkdtemp(folder));
    MPI_Bcast(folder, sizeof folder, MPI_CHAR, 0, WORLD);
    CHECK(chdir(folder) == 0);
}

static inline int end_in_folder(void) {
    MPI_Barrier(WORLD);
    CHECK(chdir("/") == 0 && (rank > 0 || rmdir(folder) == 0));
    return end();
}

static inline void open_as(int mode) { OK(MPI_File_open(WORLD, "data", mode, MPI_INFO_NULL, &file)); }

static inline void close_file(void) {
    OK(MPI_File_close(&file));
    CHECK(file == MPI_FILE_NULL);
    MPI_Barrier(WORLD);
}

static inline void hint(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    OK(MPI_File_set_info(file, info));
    MPI_Info_free(&info);
}

/* This rank sees one int in every `period`, from its own on. */
static inline void interleave(int period, const char *datarep) {
    MPI_Datatype tile;
    MPI_Type_create_resized(MPI_INT, 0, period * sizeof(int), &tile);
    tile = committed(tile);
    OK(MPI_File_set_view(file, rank * sizeof(int), MPI_INT, tile, datarep, MPI_INFO_NULL));
    MPI_Type_free(&tile);
}

/* Every rank sees what any has written. */
static inline void settle(void) {
    OK(MPI_File_sync(file));
    MPI_Barrier(WORLD);
    OK(MPI_File_sync(file));
}

/* Reads the file without MPI, and gives how many bytes it had. */
static inline long peek(MPI_Offset offset, void *bytes, long len) {
    int descriptor = open("data", O_RDONLY);
    len = pread(descriptor, bytes, len, offset);
    close(descriptor);
    return len;
}

static inline int counted(MPI_Datatype type) {
    int count;
    MPI_Get_count(&status, type, &count);
    return count;
}

static inline MPI_Offset asked(int (*query)(MPI_File, MPI_Offset *)) {
    MPI_Offset offset;
    OK(query(file, &offset));
    return offset;
}
