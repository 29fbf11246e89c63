/* Each call is made with GPU memory and with the host's, and must leave the same bytes. */
#include "../check.h"
#include <cuda.h>

enum { ROOM = 3 << 20, BYTES = ROOM * 4 };

static const char *file_name;

static void add_the_first(void *in, void *inout, int *count, MPI_Datatype *type) {
    MPI_Aint bound, extent;
    MPI_Type_get_extent(*type, &bound, &extent);
    for (int at = 0; at < *count * extent / 4; at += extent / 4) ((int *)inout)[at] += ((int *)in)[at];
}

/* Says whether there is such a call. */
static int call(int which, int *in, int *out, int count, MPI_Datatype type) {
    MPI_Request requests[2];
    MPI_File file;
    MPI_Op op;
    int position = 0;
    MPI_Op_create(add_the_first, 1, &op);
    switch (which) {
    case 0: MPI_Sendrecv(in, count, type, right, 0, out, count, type, left, 0, WORLD, MPI_STATUS_IGNORE); break;
    case 1: MPI_Sendrecv_replace(out, count, type, right, 0, left, 0, WORLD, MPI_STATUS_IGNORE); break;
    case 2:
        MPI_Irecv(out, ROOM, MPI_INT, left, 0, WORLD, &requests[0]);
        MPI_Issend(in, count, type, right, 0, WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        break;
    case 3:
        MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
        MPI_Bsend(in, count, type, rank, 0, WORLD);
        MPI_Recv(out, count, type, rank, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Buffer_detach(&in, &position);
        break;
    case 4: MPI_Bcast(out, count, type, size - 1, WORLD); break;
    case 5: MPI_Gather(in, count, type, out, count, MPI_INT, 0, WORLD); break;
    case 6: MPI_Scatter(in, count, MPI_INT, out, count, type, 0, WORLD); break;
    case 7: MPI_Allgather(in, count, type, out, count, type, WORLD); break;
    case 8: MPI_Alltoall(in, count, type, out, count, type, WORLD); break;
    case 9: MPI_Alltoall(MPI_IN_PLACE, 0, type, out, count, type, WORLD); break;
    case 10: MPI_Allreduce(in, out, count, MPI_INT, MPI_SUM, WORLD); break;
    case 11: MPI_Allreduce(MPI_IN_PLACE, out, count, type, op, WORLD); break;
    case 12: MPI_Reduce(in, out, count, MPI_INT, MPI_MAX, size - 1, WORLD); break;
    case 13: MPI_Scan(in, out, count, MPI_INT, MPI_BXOR, WORLD); break;
    case 14: MPI_Reduce_scatter_block(in, out, count, type, op, WORLD); break;
    case 15: MPI_Reduce_local(in, out, count, MPI_INT, MPI_SUM); break;
    case 16:
        MPI_Iallreduce(in, out, count, MPI_INT, MPI_MIN, WORLD, requests);
        MPI_Wait(requests, MPI_STATUS_IGNORE);
        break;
    case 17: MPI_Pack(in, count, type, out, BYTES, &position, WORLD); break;
    case 18: MPI_Unpack(in, BYTES, &position, out, count, type, WORLD); break;
    case 19:
        MPI_File_open(WORLD, file_name, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
        MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
        MPI_File_write_at_all(file, (MPI_Offset)4 * count * rank, in, count, type, MPI_STATUS_IGNORE);
        MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
        /* The file ends before the buffer does. */
        MPI_File_read_at(file, (MPI_Offset)4 * count * (size - 1), out, count + 9, type, MPI_STATUS_IGNORE);
        MPI_File_close(&file);
        break;
    default: which = -1;
    }
    MPI_Op_free(&op);
    return which >= 0;
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    file_name = arguments[1];
    start_gpu();
    begin();
    int *first = malloc(2 * BYTES), *expected = malloc(BYTES), *found = malloc(BYTES);
    int *in = allocate(1, BYTES), *out = allocate(1, BYTES);
    for (int index = 0; index < 2 * ROOM; index++) first[index] = index * 7 % 100003 + rank;
    MPI_Datatype types[2] = {MPI_INT};
    MPI_Type_create_resized(MPI_INT, 0, 8, &types[1]);
    MPI_Type_commit(&types[1]);
    const int counts[] = {3, ROOM / 2 / size - 11};
    CHECK(size <= 4);
    for (int form = 0; form < 4; form++) {
        int count = counts[form / 2], has_host_source = (rank + form) % 3 == 2;
        for (int which = 0;; which++) {
            memcpy(expected, first + ROOM, BYTES);
            if (!call(which, first, expected, count, types[form % 2])) break;
            copy(in, first, BYTES), copy(out, first + ROOM, BYTES);
            call(which, has_host_source ? first : in, out, count, types[form % 2]);
            copy(found, out, BYTES);
            if (memcmp(found, expected, BYTES)) fprintf(stderr, "call %d in form %d\n", which, form);
            CHECK(memcmp(found, expected, BYTES) == 0);
        }
    }
    MPI_Type_free(&types[1]);
    return end();
}
