/* A wrong argument to a collective or a constructor has its class, and spoils no later call. */
#include "../collective.h"

enum { RANKS = 8 };
static int out[2 * RANKS], in[2 * RANKS], handled;
static Count ones[RANKS], negative[RANKS];
static Displacement places[RANKS], bytes[RANKS];
static MPI_Datatype ints[RANKS], nulls[RANKS];

static void still_works(MPI_Comm comm, int expected) {
    int one = 1, sum = 0;
    CHECK(COLLECTIVE(Allreduce, allreduce, &one, &sum, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
    CHECK(sum == expected);
}

static void arguments_are_checked(void) {
    MPI_Datatype uncommitted, type = MPI_INT;
    MPI_Type_contiguous(2, MPI_INT, &uncommitted);
    FAILS(MPI_ERR_COMM, barrier(MPI_COMM_NULL));
    FAILS(MPI_ERR_ROOT, COLLECTIVE(Bcast, bcast, in, 1, type, MPI_ROOT, WORLD));
    FAILS(MPI_ERR_ROOT, COLLECTIVE(Gather, gather, out, 1, type, in, 1, type, size, WORLD));
    FAILS(MPI_ERR_ROOT, COLLECTIVE(Reduce, reduce, out, in, 1, type, MPI_SUM, MPI_PROC_NULL,
                                   WORLD));
    FAILS(MPI_ERR_COUNT, COLLECTIVE(Scatter, scatter, out, 1, type, in, -1, type, 0, WORLD));
    FAILS(MPI_ERR_COUNT, COLLECTIVE(Reduce_scatter, reduce_scatter, out, in, negative, type,
                                    MPI_SUM, WORLD));
    FAILS(MPI_ERR_ARG, COLLECTIVE(Reduce_scatter, reduce_scatter, out, in, NULL, type, MPI_SUM,
                                  WORLD));
    FAILS(MPI_ERR_ARG, COLLECTIVE(Allgatherv, allgatherv, out, 1, type, in, ones, NULL, type,
                                  WORLD));
    FAILS(MPI_ERR_TYPE, COLLECTIVE(Allgather, allgather, out, 1, uncommitted, in, 2, type, WORLD));
    FAILS(MPI_ERR_TYPE, COLLECTIVE(Alltoallw, alltoallw, out, ones, bytes, ints, in, ones, bytes,
                                   nulls, WORLD));
    FAILS(MPI_ERR_BUFFER, COLLECTIVE(Alltoall, alltoall, out, 1, type, MPI_IN_PLACE, 1, type,
                                     WORLD));
    FAILS(MPI_ERR_BUFFER, COLLECTIVE(Allgatherv, allgatherv, out, 1, type, NULL, ones, places, type,
                                     WORLD));
    FAILS(MPI_ERR_OP, COLLECTIVE(Scan, scan, out, in, 1, type, MPI_OP_NULL, WORLD));
    FAILS(MPI_ERR_OP, COLLECTIVE(Exscan, exscan, out, in, 1, MPI_FLOAT, MPI_BAND, WORLD));
    FAILS(MPI_ERR_TOPOLOGY, COLLECTIVE(Neighbor_alltoall, neighbor_alltoall, out, 1, type, in, 1,
                                       type, WORLD));
    MPI_Type_free(&uncommitted);
}

static void buffers_must_not_be_aliased(void) {
    MPI_Datatype type = MPI_INT;
    FAILS(MPI_ERR_BUFFER, COLLECTIVE(Allreduce, allreduce, in, in, 1, type, MPI_SUM, WORLD));
    FAILS(MPI_ERR_BUFFER, COLLECTIVE(Scan, scan, in, in + 1, 2, type, MPI_SUM, WORLD));
    FAILS(MPI_ERR_BUFFER, COLLECTIVE(Exscan, exscan, in, in, 1, type, MPI_SUM, WORLD));
    FAILS(MPI_ERR_BUFFER, COLLECTIVE(Reduce_scatter_block, reduce_scatter_block, in, in, 1, type,
                                     MPI_SUM, WORLD));
    FAILS(MPI_ERR_BUFFER, COLLECTIVE(Allgather, allgather, in + rank, 1, type, in, 1, type, WORLD));
    FAILS(MPI_ERR_BUFFER, COLLECTIVE(Alltoall, alltoall, in, 1, type, in, 1, type, WORLD));
    FAILS(MPI_ERR_BUFFER, W(MPI_Reduce_local)(in, in, 1, type, MPI_SUM));
    FAILS(MPI_ERR_BUFFER, W(MPI_Reduce_local)(MPI_IN_PLACE, in, 1, type, MPI_SUM));
    /* The call has done nothing, so the root may make it again. */
    in[0] = 1;
    if (rank == 0) FAILS(MPI_ERR_BUFFER, COLLECTIVE(Reduce, reduce, in, in, 1, type, MPI_SUM, 0,
                                                    WORLD));
    FAILS(MPI_SUCCESS, COLLECTIVE(Reduce, reduce, in, rank ? in : out, 1, type, MPI_SUM, 0, WORLD));
    CHECK(rank > 0 || out[0] == size);
}

static void what_does_not_count_is_not_checked(void) {
    MPI_Datatype null = MPI_DATATYPE_NULL, at_root = rank ? null : MPI_INT;
    FAILS(MPI_SUCCESS, COLLECTIVE(Allreduce, allreduce, NULL, NULL, 0, null, MPI_SUM, WORLD));
    FAILS(MPI_SUCCESS, COLLECTIVE(Alltoall, alltoall, NULL, 0, null, NULL, 0, null, WORLD));
    FAILS(MPI_SUCCESS, COLLECTIVE(Allgather, allgather, MPI_IN_PLACE, -1, null, in, 1, MPI_INT,
                                  WORLD));
    FAILS(MPI_SUCCESS, COLLECTIVE(Exscan, exscan, out, rank ? in : NULL, 1, MPI_INT, MPI_SUM,
                                  WORLD));
    FAILS(MPI_SUCCESS, COLLECTIVE(Gatherv, gatherv, &rank, 1, MPI_INT, rank ? NULL : in,
                                  rank ? NULL : ones, rank ? NULL : places, at_root, 0, WORLD));
    CHECK(rank > 0 || in[size - 1] == size - 1);
}

static void a_part_may_be_too_long_but_not_too_short(void) {
    out[rank] = 5, in[1] = 6;
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_INT, out, 1, MPI_INT, WORLD);
    FAILS(MPI_SUCCESS, COLLECTIVE(Scatter, scatter, out, 1, MPI_INT, in, 2, MPI_INT, 0, WORLD));
    CHECK(in[0] == 5 && in[1] == 6);
    FAILS(MPI_ERR_TRUNCATE, COLLECTIVE(Alltoall, alltoall, out, 2, MPI_INT, in, 1, MPI_INT, WORLD));
    int is_short = rank == 1, code = COLLECTIVE(Bcast, bcast, in, 2 - is_short, MPI_INT, 0, WORLD);
    FAILS(is_short ? MPI_ERR_TRUNCATE : MPI_SUCCESS, code);
}

static void one_short_part_in_place_holds_up_no_other_pair(void) {
    int count = rank == size - 1 ? 1 : 1 << 18, *parts = calloc(size, count * sizeof *parts);
    FAILS(size > 1 ? MPI_ERR_TRUNCATE : MPI_SUCCESS,
          MPI_Alltoall(MPI_IN_PLACE, 0, MPI_INT, parts, count, MPI_INT, WORLD));
    still_works(WORLD, size);
    free(parts);
}

static void two_groups_have_no_scan_topology_or_place(void) {
    MPI_Comm inter = across(1), comm;
    int remote = rank ? 1 : size - 1;
    FAILS(MPI_ERR_COMM, COLLECTIVE(Scan, scan, out, in, 1, MPI_INT, MPI_SUM, inter));
    FAILS(MPI_ERR_ROOT, COLLECTIVE(Bcast, bcast, in, 1, MPI_INT, remote, inter));
    FAILS(MPI_ERR_BUFFER, COLLECTIVE(Allreduce, allreduce, MPI_IN_PLACE, in, 1, MPI_INT, MPI_SUM,
                                     inter));
    FAILS(MPI_ERR_COMM, MPI_Cart_create(inter, 0, NULL, NULL, 0, &comm));
    FAILS(MPI_ERR_COMM, MPI_Comm_create_group(inter, MPI_GROUP_EMPTY, 0, &comm));
    /* Only the root and the remote group have arguments. */
    int root = rank == 0 ? 0 : rank == 1 ? MPI_ROOT : MPI_PROC_NULL;
    FAILS(MPI_SUCCESS, COLLECTIVE(Reduce, reduce, rank ? NULL : &size, rank == 1 ? in : NULL, 1,
                                  rank > 1 ? MPI_DATATYPE_NULL : MPI_INT, MPI_SUM, root, inter));
    CHECK(rank != 1 || in[0] == size);
    still_works(inter, remote);
    MPI_Comm_free(&inter);
}

static void topologies_are_checked(void) {
    int found, last = size - 1;
    MPI_Comm comm;
    FAILS(MPI_ERR_TOPOLOGY, MPI_Cart_sub(WORLD, in, &comm));
    FAILS(MPI_ERR_TOPOLOGY, MPI_Cartdim_get(WORLD, &found));
    FAILS(MPI_ERR_TOPOLOGY, MPI_Graph_neighbors_count(WORLD, 0, &found));
    FAILS(MPI_ERR_ARG, MPI_Cart_map(WORLD, 1, (int[]){size + 1}, in, &found));
    FAILS(MPI_ERR_ARG, MPI_Graph_create(WORLD, size + 1, in, in, 0, &comm));
    FAILS(MPI_ERR_ARG, MPI_Graph_create(WORLD, 1, (int[]){1}, (int[]){1}, 0, &comm));
    FAILS(MPI_ERR_ARG, MPI_Graph_map(WORLD, 1, (int[]){-1}, in, &found));
    /* The others do not wait for a rank whose edge is wrong. */
    FAILS(rank == last ? MPI_ERR_RANK : MPI_SUCCESS,
          MPI_Dist_graph_create(WORLD, 1, &rank, (int[]){1}, (int[]){rank + 1}, MPI_UNWEIGHTED,
                                MPI_INFO_NULL, 0, &comm));
    if (rank < last) MPI_Comm_free(&comm);
    if (size == 1) return;
    FAILS(MPI_ERR_ARG, MPI_Graph_create(WORLD, 2, (int[]){2, 1}, (int[]){0, 0}, 0, &comm));
    MPI_Graph_create(WORLD, 2, (int[]){1, 1}, (int[]){1}, 0, &comm);
    if (comm == MPI_COMM_NULL) return;
    FAILS(MPI_ERR_RANK, MPI_Graph_neighbors(comm, 2, 1, in));
    FAILS(MPI_ERR_TOPOLOGY, W(MPI_Neighbor_allgather)(out, 1, MPI_INT, in, 1, MPI_INT, comm));
    MPI_Comm_free(&comm);
}

/* The last rank never joins, so each of the others has a step with several transfers under way. */
static void revoking_ends_every_transfer_of_a_step(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Barrier(WORLD);
    if (rank == size - 1) MPIX_Comm_revoke(comm);
    else FAILS(MPIX_ERR_REVOKED,
               COLLECTIVE(Alltoall, alltoall, out, 1, MPI_INT, in, 1, MPI_INT, comm));
    MPI_Comm_free(&comm);
}

static void count_error(MPI_Comm *comm, int *code, ...) {
    handled += *comm == MPI_COMM_NULL && *code != MPI_SUCCESS;
}

static void an_error_with_no_communicator_goes_to_the_given_handler(void) {
    char long_tag[MPI_MAX_STRINGTAG_LEN + 2] = {0};
    MPI_Group own = group_of(rank), other = group_of(right);
    MPI_Info none = MPI_INFO_NULL;
    MPI_Errhandler counting;
    MPI_Comm comm = WORLD;
    memset(long_tag, 'x', sizeof long_tag - 1);
    MPI_Comm_create_errhandler(count_error, &counting);
    FAILS(MPI_ERR_ARG, MPI_Comm_create_from_group(own, long_tag, none, counting, &comm));
    FAILS(MPI_ERR_ARG, MPI_Comm_create_from_group(own, NULL, none, counting, &comm));
    FAILS(MPI_ERR_GROUP, MPI_Comm_create_from_group(MPI_GROUP_NULL, "", none, counting, &comm));
    FAILS(MPI_ERR_RANK, MPI_Intercomm_create_from_groups(own, 1, other, 0, "", none, counting,
                                                         &comm));
    FAILS(MPI_ERR_RANK, MPI_Intercomm_create_from_groups(own, 0, own, 0, "", none, counting,
                                                         &comm));
    CHECK(handled == 5);
    if (size > 1) FAILS(MPI_ERR_GROUP, MPI_Comm_create_from_group(other, "", none, counting,
                                                                  &comm));
    comm = WORLD;
    FAILS(MPI_ERR_COMM, MPI_Comm_disconnect(&comm));
    FAILS(MPI_SUCCESS, MPI_Comm_create_from_group(MPI_GROUP_EMPTY, "", none, counting, &comm));
    CHECK(comm == MPI_COMM_NULL);
    MPI_Errhandler_free(&counting), MPI_Group_free(&own), MPI_Group_free(&other);
}

int main(void) {
    begin();
    CHECK(size <= RANKS);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    for (int i = 0; i < size; i++) {
        ones[i] = 1, negative[i] = -1, places[i] = i, bytes[i] = i * sizeof(int);
        ints[i] = MPI_INT, nulls[i] = MPI_DATATYPE_NULL;
    }
    one_short_part_in_place_holds_up_no_other_pair();
    for (manner = 0; manner < MANNERS; manner++) {
        arguments_are_checked();
        buffers_must_not_be_aliased();
        what_does_not_count_is_not_checked();
        a_part_may_be_too_long_but_not_too_short();
        if (size > 1) two_groups_have_no_scan_topology_or_place();
        revoking_ends_every_transfer_of_a_step();
        still_works(WORLD, size);
    }
    topologies_are_checked();
    an_error_with_no_communicator_goes_to_the_given_handler();
    return end();
}
