/* Groups, communicators and intercommunicators. */
#include "../collective.h"

static MPI_Group world;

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

/* The two groups have these ranks of the world, and a collective joins them. Frees it. */
static void expect_sides(MPI_Comm inter, int first, int count, int remote_first, int remote_count,
                         int stride) {
    MPI_Group group;
    int one = 1, others;
    MPI_Comm_group(inter, &group), expect_members(group, first, stride, count);
    MPI_Comm_remote_group(inter, &group), expect_members(group, remote_first, stride, remote_count);
    MPI_Allreduce(&one, &others, 1, MPI_INT, MPI_SUM, inter);
    CHECK(others == remote_count);
    MPI_Comm_free(&inter);
}

static void an_intercommunicator_splits_into_intercommunicators(void) {
    int border = size / 2, is_low = rank < border, zero = 0;
    int first = is_low ? 0 : border, count = is_low ? border : size - border, other = border - first;
    MPI_Comm inter = across(border), part;
    MPI_Group side, leader;
    MPI_Request request;
    MPI_Comm_split(inter, 3, -rank, &part);
    expect_sides(part, first + count - 1, count, other + size - count - 1, size - count, -1);
    /* The last rank of an odd number has a color that the other group lacks. */
    int place = rank - first;
    MPI_Comm_split(inter, place, 0, &part);
    CHECK((part == MPI_COMM_NULL) == (place == border));
    if (place < border) expect_sides(part, rank, 1, other + place, 1, 1);
    MPI_Comm_split_type(inter, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &part);
    expect_sides(part, first, count, other, size - count, 1);

    MPI_Comm_group(inter, &side);
    MPI_Group_incl(side, 1, &zero, &leader);
    MPI_Comm_create(inter, leader, &part);
    CHECK((part == MPI_COMM_NULL) == (place > 0));
    if (place == 0) expect_sides(part, first, 1, other, 1, 1);
    MPI_Comm_create(inter, is_low ? side : MPI_GROUP_EMPTY, &part);
    CHECK(part == MPI_COMM_NULL);
    MPI_Comm_idup(inter, &part, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_sides(part, first, count, other, size - count, 1);
    MPI_Group_free(&side), MPI_Group_free(&leader), MPI_Comm_free(&inter);
}

static void groups_need_no_communicator_to_make_one(void) {
    int evens[][3] = {{0, size - 1, 2}}, is_odd = rank % 2, sum;
    int count = (size + !is_odd) / 2;
    MPI_Group sides[2], group;
    MPI_Errhandler handler;
    MPI_Comm comm;
    MPI_Group_range_incl(world, 1, evens, sides), MPI_Group_range_excl(world, 1, evens, sides + 1);
    MPI_Comm_create_from_group(sides[is_odd], "side", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
    MPI_Comm_group(comm, &group), expect_members(group, is_odd, 2, count);
    MPI_Comm_get_errhandler(comm, &handler);
    MPI_Allreduce(&is_odd, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK(handler == MPI_ERRORS_RETURN && sum == is_odd * count);
    MPI_Comm_disconnect(&comm);
    CHECK(comm == MPI_COMM_NULL);
    if (size > 1) {
        MPI_Intercomm_create_from_groups(sides[is_odd], count - 1, sides[!is_odd], size - count - 1,
                                         "both", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
        expect_sides(comm, is_odd, count, !is_odd, size - count, 2);
    }
    MPI_Group_free(sides), MPI_Group_free(sides + 1);
}

static int is_asserted(MPI_Comm comm, const char *key) {
    char value[8];
    int room = sizeof value, is_set;
    MPI_Info info;
    MPI_Comm_get_info(comm, &info);
    MPI_Info_get_string(info, key, &room, value, &is_set);
    MPI_Info_free(&info);
    return is_set && !strcmp(value, "true");
}

static void hints_are_kept_and_not_inherited(void) {
    const char *tags = "mpi_assert_no_any_tag", *sources = "mpi_assert_no_any_source";
    MPI_Comm hinted, copy;
    MPI_Request request;
    MPI_Info one, other;
    MPI_Info_create(&one), MPI_Info_set(one, tags, "true"), MPI_Info_set(one, "unknown", "true");
    MPI_Info_create(&other), MPI_Info_set(other, sources, "true");
    MPI_Comm_dup_with_info(WORLD, one, &hinted);
    CHECK(is_asserted(hinted, tags) && !is_asserted(hinted, sources));
    CHECK(!is_asserted(hinted, "unknown"));
    MPI_Comm_idup_with_info(hinted, other, &copy, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(!is_asserted(copy, tags) && is_asserted(copy, sources));
    MPI_Comm_set_info(hinted, other);
    CHECK(is_asserted(hinted, tags) && is_asserted(hinted, sources));
    MPI_Comm_free(&hinted), MPI_Comm_free(&copy), MPI_Info_free(&one), MPI_Info_free(&other);
}

/* The first rank starts them all before the others start any. */
static void duplicates_that_do_not_block_are_all_different(void) {
    enum { COPIES = 6 };
    MPI_Comm copies[COPIES];
    MPI_Request requests[COPIES];
    int keyval, *value, is_set, sent[COPIES], got;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &keyval, NULL);
    MPI_Comm_set_attr(WORLD, keyval, &got);
    if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < COPIES / 2; i++) MPI_Comm_idup(WORLD, copies + i, requests + i);
    MPI_Comm_delete_attr(WORLD, keyval);
    if (right > 0) MPI_Send(NULL, 0, MPI_INT, right, 0, WORLD);
    for (int i = COPIES / 2; i < COPIES; i++) {
        MPI_Wait(requests + i - COPIES / 2, MPI_STATUS_IGNORE);
        MPI_Comm_idup(copies[i - COPIES / 2], copies + i, requests + i);
    }
    MPI_Waitall(COPIES, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < COPIES; i++) {
        sent[i] = i;
        MPI_Isend(sent + i, 1, MPI_INT, right, 0, copies[i], requests + i);
    }
    for (int i = COPIES - 1; i >= 0; i--) {
        MPI_Recv(&got, 1, MPI_INT, left, 0, copies[i], MPI_STATUS_IGNORE);
        MPI_Comm_get_attr(copies[i], keyval, &value, &is_set);
        CHECK(got == i && is_set && value == &got && likeness(copies[i], WORLD) == MPI_CONGRUENT);
    }
    MPI_Waitall(COPIES, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < COPIES; i++) MPI_Comm_free(copies + i);
    MPI_Comm_free_keyval(&keyval);
}

int main(void) {
    begin();
    MPI_Comm_group(WORLD, &world);
    groups_are_ordered_sets();
    communicators_keep_their_messages_apart();
    splits_and_creations_give_the_same_parts();
    if (size > 1) an_intercommunicator_joins_the_even_and_the_odd_ranks();
    if (size > 1) an_intercommunicator_splits_into_intercommunicators();
    groups_need_no_communicator_to_make_one();
    hints_are_kept_and_not_inherited();
    duplicates_that_do_not_block_are_all_different();
    MPI_Group_free(&world);
    return end();
}
