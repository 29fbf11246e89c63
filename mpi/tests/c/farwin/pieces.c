/* Many small pieces of a file cost few system calls, and nobody's data is lost in their holes. */
#include "../files.h"

enum { PIECES = 50000 };
static int data[PIECES], count;

/* Messages go by other calls, or by none, but a wake-up may be counted. */
static long calls(void) {
    char text[512] = {0};
    long reads, writes;
    int descriptor = open("/proc/self/io", O_RDONLY);
    if (descriptor < 0 && getenv("RXE_NODE")) return 0;
    CHECK(read(descriptor, text, sizeof text - 1) > 0 && close(descriptor) == 0);
    CHECK(sscanf(strstr(text, "syscr"), "syscr: %ld syscw: %ld", &reads, &writes) == 2);
    return reads + writes;
}

#define IN_FEW_CALLS(call)                                                                         \
    do {                                                                                           \
        long before = calls();                                                                     \
        call;                                                                                      \
        CHECK(calls() - before < PIECES / 25 && counted(MPI_INT) == count);                        \
    } while (0)

static void fill(int period, int first) {
    for (int i = 0; i < count; i++) data[i] = i * period + first;
}

static void holds(int period, int first) {
    for (int i = 0; i < count; i++) CHECK(data[i] == i * period + first);
    memset(data, 0, sizeof data);
}

static void interleaved_pieces_are_gathered(int period, const char *sieving) {
    MPI_Request request;
    open_as(SCRATCH);
    hint("romio_ds_write", sieving), hint("romio_ds_read", sieving);
    interleave(period, "native");
    fill(period, rank);
    IN_FEW_CALLS(OK(W(MPI_File_write_all)(file, data, count, MPI_INT, &status)));
    fill(period, count * period + rank);
    IN_FEW_CALLS((W(MPI_File_iwrite_all)(file, data, count, MPI_INT, &request),
                  OK(MPI_Wait(&request, &status))));
    IN_FEW_CALLS(OK(W(MPI_File_read_at_all)(file, 0, data, count, MPI_INT, &status)));
    holds(period, rank);
    hint("romio_ds_read", "automatic");
    IN_FEW_CALLS(OK(W(MPI_File_read_at)(file, count, data, count, MPI_INT, &status)));
    holds(period, count * period + rank);
    close_file();
}

/* Rank 0 writes single ints, by a handle of its own, while the others sieve around them. */
static void a_write_in_a_hole_survives(void) {
    int period = size, found;
    MPI_Comm part;
    MPI_Comm_split(WORLD, rank == 0, 0, &part);
    OK(MPI_File_open(part, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    interleave(period, "native");
    MPI_Barrier(WORLD);
    for (int i = 1; i <= scaled(2000); i++)
        if (rank == 0)
            OK(W(MPI_File_write_at)(file, i, &i, 1, MPI_INT, &status));
        else if (i % 100 == 0)
            OK((i % 200 ? W(MPI_File_write_at) : W(MPI_File_write_at_all))(file, 0, data, count,
                                                                          MPI_INT, &status));
    MPI_Barrier(WORLD);
    for (int i = 1; rank == 0 && i <= scaled(2000); i++)
        CHECK(peek(i * period * sizeof found, &found, sizeof found) && found == i);
    MPI_Barrier(WORLD);
    OK(MPI_File_set_size(file, 0));
    close_file();
    if (rank == 0) OK(MPI_File_delete("data", MPI_INFO_NULL));
    MPI_Comm_free(&part);
}

/* Each rank starts its collective writes only once the one before has ended a write of its own. */
static void a_started_collective_holds_up_nothing(void) {
    MPI_Request requests[3];
    open_as(SCRATCH);
    interleave(size, "native");
    fill(size, rank);
    if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, left, 0, WORLD, &status);
    OK(W(MPI_File_iwrite_all)(file, data, count / 2, MPI_INT, &requests[0]));
    OK(W(MPI_File_iwrite_all)(file, data + count / 2, count - count / 2 - 1, MPI_INT, &requests[1]));
    OK(W(MPI_File_iwrite)(file, data + count - 1, 1, MPI_INT, &requests[2]));
    OK(MPI_Wait(&requests[2], &status));
    if (right > 0) MPI_Send(NULL, 0, MPI_INT, right, 0, WORLD);
    OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    memset(data, 0, sizeof data);
    OK(W(MPI_File_read_at_all)(file, 0, data, count, MPI_INT, &status));
    holds(size, rank);
    close_file();
}

int main(void) {
    begin_in_folder();
    count = scaled(PIECES);
    interleaved_pieces_are_gathered(size, "disable");
    interleaved_pieces_are_gathered(size + 1, "enable");
    a_started_collective_holds_up_nothing();
    a_write_in_a_hole_survives();
    return end_in_folder();
}
