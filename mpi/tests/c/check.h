/* What the test programs share. A program prints "passed" on rank 0 once every check has held. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each program is built twice. W(MPI_Put) is MPI_Put in one build, and MPI_Put_c in the other. */
#ifdef LARGE
#define W(name) name##_c
typedef MPI_Count Count, Extent;
typedef MPI_Aint Displacement;
#else
#define W(name) name
typedef int Count, Displacement;
typedef MPI_Aint Extent;
#endif

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

static int rank, size, left, right;

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

/* The call returns an error of this class. */
#define FAILS(class, call) fails(__FILE__, __LINE__, class, call)

static inline void fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: on rank %d of %d: %s\n", file, line, rank, size, what);
    exit(1);
}

static inline void fails(const char *file, int line, int expected, int code) {
    char text[MPI_MAX_ERROR_STRING];
    int class, len;
    MPI_Error_class(code, &class);
    MPI_Error_string(code, text, &len);
    if (class != expected) fail(file, line, text);
}

/* A number of repeats, which is smaller under emulation. */
static inline int scaled(int count) { return getenv("RXE_NODE") ? count / 100 + 1 : count; }

static inline void find_neighbours(void) {
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    left = (rank + size - 1) % size;
    right = (rank + 1) % size;
}

static inline void begin(void) {
    MPI_Init(NULL, NULL);
    find_neighbours();
}

static inline int end(void) {
    CHECK(MPI_Finalize() == MPI_SUCCESS);
    if (rank == 0) puts("passed");
    return 0;
}

static inline MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

/* `count` ints with a gap after each. */
static inline MPI_Datatype every_other_int(int count) {
    MPI_Datatype type;
    MPI_Type_vector(count, 1, 2, MPI_INT, &type);
    return committed(type);
}

static inline void set_timeout(MPI_Win win, const char *timeout) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "farwin_timeout", timeout);
    MPI_Win_set_info(win, info);
    MPI_Info_free(&info);
}

static inline MPI_Group group_of(int member) {
    MPI_Group world, one;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &member, &one);
    MPI_Group_free(&world);
    return one;
}
