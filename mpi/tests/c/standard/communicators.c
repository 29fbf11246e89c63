/* Groups, communicators, intercommunicators and topologies. */
#include "../check.h"

static MPI_Group world;

static int rank_in(MPI_Comm comm) {
    int found;
    MPI_Comm_rank(comm, &found);
    return found;
}

static int size_of(MPI_Comm comm) {
    int found;
    MPI_Comm_size(comm, &found);
    return found;
}

static int likeness(MPI_Comm one, MPI_Comm other) {
    int result;
    MPI_Comm_compare(one, other, &result);
    return result;
}

/* The group has `count` ranks of the world, from `first` in steps of `stride`. Frees it. */
static void expect_members(MPI_Group group, int first, int stride, int count) {
    int its_size, my_rank, expected_rank = MPI_UNDEFINED;
    MPI_Group_size(group, &its_size);
    for (int i = 0, member; i < count; i++) {
        MPI_Group_translate_ranks(group, 1, &i, world, &member);
        CHECK(member == first + i * stride);
        if (member == rank) expected_rank = i;
    }
    MPI_Group_rank(group, &my_rank);
    CHECK(its_size == count && my_rank == expected_rank);
    MPI_Group_free(&group);
    CHECK(group == MPI_GROUP_NULL);
}

static void groups_are_ordered_sets(void) {
    int evens[][3] = {{0, size - 1, 2}}, backwards[][3] = {{size - 1, 0, -1}}, zero = 0, result;
    MPI_Group even, reversed, new;
    MPI_Group_range_incl(world, 1, evens, &even);
    MPI_Group_range_incl(world, 1, backwards, &reversed);
    CHECK(MPI_Group_fromint(MPI_Group_toint(even)) == even);
    MPI_Group_compare(world, reversed, &result);
    CHECK(result == (size > 1 ? MPI_SIMILAR : MPI_IDENT));
    MPI_Group_range_excl(world, 1, evens, &new), expect_members(new, 1, 2, size / 2);
    MPI_Group_excl(world, 1, &zero, &new), expect_members(new, 1, 1, size - 1);
    MPI_Group_difference(world, even, &new), expect_members(new, 1, 2, size / 2);
    MPI_Group_union(reversed, even, &new), expect_members(new, size - 1, -1, size);
    MPI_Group_intersection(even, reversed, &new), expect_members(new, 0, 2, (size + 1) / 2);
    MPI_Group_incl(world, 0, NULL, &new);
    CHECK(new == MPI_GROUP_EMPTY);
    MPI_Group_free(&even), MPI_Group_free(&reversed);
}

static void communicators_keep_their_messages_apart(void) {
    char name[MPI_MAX_OBJECT_NAME];
    int values[2] = {1, 2}, got, len;
    MPI_Request sends[2];
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    CHECK(likeness(WORLD, copy) == MPI_CONGRUENT && likeness(copy, copy) == MPI_IDENT);
    CHECK(MPI_Comm_fromint(MPI_Comm_toint(copy)) == copy);
    MPI_Isend(&values[0], 1, MPI_INT, right, 0, WORLD, &sends[0]);
    MPI_Isend(&values[1], 1, MPI_INT, right, 0, copy, &sends[1]);
    MPI_Recv(&got, 1, MPI_INT, left, 0, copy, MPI_STATUS_IGNORE);
    CHECK(got == 2);
    MPI_Recv(&got, 1, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);
    MPI_Comm_get_name(WORLD, name, &len);
    CHECK(!strcmp(name, "MPI_COMM_WORLD"));
    MPI_Comm_set_name(copy, "copy");
    MPI_Comm_get_name(copy, name, &len);
    CHECK(len == 4 && !strcmp(name, "copy"));
    MPI_Comm_free(&copy);
    CHECK(copy == MPI_COMM_NULL);
}

static void splits_and_creations_give_the_same_parts(void) {
    MPI_Comm split, created, by_group, host;
    MPI_Group group;
    MPI_Comm_split(WORLD, rank % 2, -rank, &split);
    CHECK(rank_in(split) == (size - 1 - rank) / 2);
    MPI_Comm_group(split, &group);
    MPI_Comm_create(WORLD, group, &created);
    MPI_Comm_create_group(WORLD, group, 5, &by_group);
    CHECK(likeness(split, created) == MPI_CONGRUENT && likeness(split, by_group) == MPI_CONGRUENT);
    CHECK(size == 1 || likeness(split, WORLD) == MPI_UNEQUAL);
    MPI_Barrier(by_group);
    MPI_Group_free(&group);
    MPI_Comm_free(&split), MPI_Comm_free(&created), MPI_Comm_free(&by_group);

    MPI_Comm_split(WORLD, MPI_UNDEFINED, 0, &split);
    MPI_Comm_create(WORLD, MPI_GROUP_EMPTY, &created);
    CHECK(split == MPI_COMM_NULL && created == MPI_COMM_NULL);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    CHECK(size_of(host) == size && rank_in(host) == rank);
    MPI_Comm_free(&host);
}

static void an_intercommunicator_joins_the_even_and_the_odd_ranks(void) {
    int is_odd = rank % 2, evens = (size + 1) / 2, remote_size, is_inter;
    MPI_Comm half, inter, copy, merged;
    MPI_Group remote;
    MPI_Comm_split(WORLD, is_odd, 0, &half);
    int leader = is_odd ? 0 : evens - 1, other_leader = is_odd ? 2 * evens - 2 : 1;
    MPI_Intercomm_create(half, leader, WORLD, other_leader, 9, &inter);
    MPI_Comm_dup(inter, &copy);
    MPI_Comm_test_inter(copy, &is_inter);
    MPI_Comm_remote_size(copy, &remote_size);
    MPI_Comm_remote_group(copy, &remote);
    CHECK(is_inter && likeness(inter, copy) == MPI_CONGRUENT && rank_in(copy) == rank / 2);
    CHECK(likeness(inter, half) == MPI_UNEQUAL && size_of(copy) + remote_size == size);
    expect_members(remote, !is_odd, 2, remote_size);

    MPI_Request sends[remote_size];
    for (int i = 0; i < remote_size; i++) MPI_Isend(&rank, 1, MPI_INT, i, 0, copy, &sends[i]);
    for (int i = 0, sender; i < remote_size; i++) {
        MPI_Status status;
        MPI_Recv(&sender, 1, MPI_INT, MPI_ANY_SOURCE, 0, copy, &status);
        CHECK(sender == 2 * status.MPI_SOURCE + !is_odd);
    }
    MPI_Waitall(remote_size, sends, MPI_STATUSES_IGNORE);
    MPI_Barrier(copy);

    for (int high = 0; high < 2; high++) {
        MPI_Intercomm_merge(inter, is_odd == high, &merged);
        MPI_Comm_test_inter(merged, &is_inter);
        CHECK(!is_inter && rank_in(merged) == rank / 2 + (is_odd == high ? remote_size : 0));
        MPI_Barrier(merged);
        MPI_Comm_free(&merged);
    }
    MPI_Comm_free(&half), MPI_Comm_free(&inter), MPI_Comm_free(&copy);
}

static void a_grid_wraps_only_where_it_is_periodic(void) {
    int three[] = {0, 2, 0}, two[] = {0, 0};
    MPI_Dims_create(24, 3, three), MPI_Dims_create(72, 2, two);
    CHECK(three[0] == 4 && three[1] == 2 && three[2] == 3 && two[0] == 9 && two[1] == 8);

    int columns = size > 1 ? 2 : 1, rows = size / columns, row = rank / columns;
    int dims[] = {rows, columns}, periods[] = {1, 0}, at[2], from, to;
    MPI_Comm made, grid;
    MPI_Cart_create(WORLD, 2, dims, periods, 0, &made);
    CHECK((made == MPI_COMM_NULL) == (rank >= rows * columns));
    if (made == MPI_COMM_NULL) return;
    MPI_Comm_dup(made, &grid);
    dims[0] = periods[0] = -1;
    MPI_Cart_get(grid, 2, dims, periods, at);
    CHECK(dims[0] == rows && periods[0] == 1 && !periods[1] && at[0] == row);
    MPI_Cart_coords(grid, rows * columns - 1, 2, at);
    CHECK(at[0] == rows - 1 && at[1] == columns - 1);
    MPI_Cart_rank(grid, (int[]){-1, 0}, &to);
    CHECK(to == (rows - 1) * columns);
    MPI_Cart_shift(grid, 0, 1, &from, &to);
    CHECK(to == (rank + columns) % (rows * columns));
    MPI_Cart_shift(grid, 1, 1, &from, &to);
    CHECK(from == (rank % columns ? rank - 1 : MPI_PROC_NULL));
    MPI_Comm_free(&made), MPI_Comm_free(&grid);
}

static void a_graph_gives_back_its_edges(void) {
    for (int weighted = 0; weighted < 2; weighted++) {
        int weight = 3, in, out, has_weights, from, to, got[2] = {0};
        int *given = weighted ? &weight : MPI_UNWEIGHTED;
        MPI_Comm graph;
        MPI_Dist_graph_create_adjacent(WORLD, 1, &left, given, 1, &right, given, MPI_INFO_NULL, 0,
                                       &graph);
        MPI_Dist_graph_neighbors_count(graph, &in, &out, &has_weights);
        MPI_Dist_graph_neighbors(graph, 1, &from, weighted ? got : MPI_UNWEIGHTED, 1, &to,
                                 weighted ? got + 1 : MPI_UNWEIGHTED);
        CHECK(in == 1 && out == 1 && has_weights == weighted && from == left && to == right);
        CHECK(got[0] == 3 * weighted && got[1] == 3 * weighted);
        MPI_Comm_free(&graph);
    }
}

int main(void) {
    begin();
    MPI_Comm_group(WORLD, &world);
    groups_are_ordered_sets();
    communicators_keep_their_messages_apart();
    splits_and_creations_give_the_same_parts();
    if (size > 1) an_intercommunicator_joins_the_even_and_the_odd_ranks();
    a_grid_wraps_only_where_it_is_periodic();
    a_graph_gives_back_its_edges();
    MPI_Group_free(&world);
    return end();
}
