! Strings, logicals and handles, in the calls on infos, groups, communicators and the environment.
#include "../check.inc"

program objects
  use check
  implicit none
  integer :: number, other, length

  call MPI_Initialized(flag, ierr)
  CHECK(.not. flag)
  call MPI_Init_thread(MPI_THREAD_FUNNELED, number, ierr)
  call MPI_Query_thread(other, ierr)
  call MPI_Is_thread_main(flag, ierr)
  CHECK(number >= MPI_THREAD_FUNNELED .and. other == number .and. flag)
  call find_neighbours()
  call the_environment_describes_itself()
  call infos_strip_and_pad_their_strings()
  call names_lose_their_trailing_blanks()
  call groups_order_their_ranks()
  call communicators_split_and_merge()
  call topologies_take_logicals_and_no_weights()
  call finish()
  call MPI_Finalized(flag, ierr)
  CHECK(flag .eqv. .true.)

contains

  subroutine the_environment_describes_itself()
    character(MPI_MAX_LIBRARY_VERSION_STRING) :: text
    double precision :: start
    text = repeat('x', len(text))
    call MPI_Get_processor_name(text, length, ierr)
    CHECK(length > 0 .and. len_trim(text) == length .and. index(text, c_null_char) == 0)
    call MPI_Error_string(MPI_ERR_WIN, text, length, ierr)
    CHECK(index(text, 'MPI_') > 0 .and. len_trim(text) == length)
    call MPI_Get_library_version(text, length, ierr)
    if (rank == 0) print '(a)', text(:min(length, 12))
    call MPI_Get_version(number, other, ierr)
    CHECK(number == MPI_VERSION .and. other == MPI_SUBVERSION)
    start = MPI_Wtime()
    CHECK(MPI_Wtick() > 0 .and. MPI_Wtick() < 0.1)
    CHECK(PMPI_Wtime() >= start .and. PMPI_Wtime() < start + 60)
    call MPI_Pcontrol(1)
#ifndef MPIF_H
    call MPI_Sizeof([(0d0, 0d0), (0d0, 0d0)], number, ierr)
    call MPI_Sizeof(1_2, other, ierr)
    CHECK(number == 16 .and. other == 2)
#endif
  end subroutine

  subroutine infos_strip_and_pad_their_strings()
    HANDLE(MPI_Info) :: info, copy
    character(MPI_MAX_INFO_KEY) :: key
    character(12) :: value
    call MPI_Info_create(info, ierr)
    call MPI_Info_set(info, '  colour ', ' sea green  ', ierr)
    call MPI_Info_dup(info, copy, ierr)
    call MPI_Info_get_nthkey(copy, 0, key, ierr)
    call MPI_Info_get_valuelen(copy, key, length, flag, ierr)
    CHECK(key == 'colour' .and. flag .and. length == 9)
    call MPI_Info_get(copy, 'colour', 12, value, flag, ierr)
    CHECK(flag .and. value == 'sea green')

    length = 0
    call MPI_Info_get_string(copy, 'colour', length, key, flag, ierr)
    CHECK(flag .and. length == 9 .and. key == 'colour')
    call MPI_Info_get_string(copy, 'colour', length, key, flag, ierr)
    CHECK(flag .and. length == 9 .and. key == 'sea green')
    call MPI_Info_get_string(copy, 'shape', length, key, flag, ierr)
    CHECK(.not. flag .and. length == 9 .and. key == 'sea green')

    call MPI_Info_delete(info, 'colour   ', ierr)
    call MPI_Info_get_nkeys(info, number, ierr)
    call MPI_Info_free(info, ierr)
    CHECK(number == 0 .and. info == MPI_INFO_NULL)
    call MPI_Info_create_env(info, ierr)
    CHECK(info /= MPI_INFO_NULL)
  end subroutine

  subroutine names_lose_their_trailing_blanks()
    character(MPI_MAX_OBJECT_NAME) :: name
    HANDLE(MPI_Win) :: win
    call MPI_Comm_set_name(WORLD, 'all of us  ', ierr)
    call MPI_Comm_get_name(WORLD, name, length, ierr)
    CHECK(name == 'all of us' .and. length == 9)
    call MPI_Type_set_name(MPI_REAL, repeat('r', MPI_MAX_OBJECT_NAME), ierr)
    call MPI_Type_get_name(MPI_REAL, name, length, ierr)
    CHECK(verify(name, 'r') == 0 .and. length == MPI_MAX_OBJECT_NAME)
    call MPI_Win_create(MPI_BOTTOM, 0_ak, 1_dk, MPI_INFO_NULL, WORLD, win, ierr)
    call MPI_Win_get_name(win, name, length, ierr)
    CHECK(name == '' .and. length == 0)
    call MPI_Win_set_name(win, 'halo', ierr)
    call MPI_Win_get_name(win, name, length, ierr)
    CHECK(name == 'halo' .and. length == 4)
    call MPI_Win_free(win, ierr)
  end subroutine

  subroutine groups_order_their_ranks()
    HANDLE(MPI_Group) :: everyone, reversed, rest, made
    integer :: translated(1)
    call MPI_Comm_group(WORLD, everyone, ierr)
    call MPI_Group_range_incl(everyone, 1, reshape([ranks - 1, 0, -1], [3, 1]), reversed, ierr)
    call MPI_Group_rank(reversed, number, ierr)
    call MPI_Group_translate_ranks(reversed, 1, [0], everyone, translated, ierr)
    CHECK(number == ranks - 1 - rank .and. translated(1) == ranks - 1)
    call MPI_Group_excl(everyone, 1, [0], rest, ierr)
    call MPI_Group_range_excl(everyone, 1, reshape([0, 0, 1], [3, 1]), made, ierr)
    call MPI_Group_compare(rest, made, number, ierr)
    CHECK(number == MPI_IDENT)
    call MPI_Group_difference(everyone, rest, made, ierr)
    call MPI_Group_union(made, rest, reversed, ierr)
    call MPI_Group_intersection(reversed, everyone, made, ierr)
    call MPI_Group_compare(everyone, made, number, ierr)
    CHECK(number == MPI_IDENT)
  end subroutine

  subroutine communicators_split_and_merge()
    HANDLE(MPI_Comm) :: half, bridge, made
    HANDLE(MPI_Group) :: group
    call MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, made, ierr)
    call MPI_Comm_compare(WORLD, made, number, ierr)
    CHECK(number == MPI_CONGRUENT)
    group = group_of(0)
    call MPI_Comm_create(WORLD, group, made, ierr)
    CHECK((made /= MPI_COMM_NULL) .eqv. rank == 0)
    group = group_of(rank)
    call MPI_Comm_create_group(WORLD, group, 0, made, ierr)
    call MPI_Comm_test_inter(made, flag, ierr)
    call MPI_Comm_free(made, ierr)
    CHECK(.not. flag .and. made == MPI_COMM_NULL)
    if (ranks == 1) return

    call MPI_Comm_split(WORLD, min(rank, 1), 0, half, ierr)
    call MPI_Intercomm_create(half, 0, WORLD, 1 - min(rank, 1), 5, bridge, ierr)
    call MPI_Comm_remote_size(bridge, number, ierr)
    call MPI_Comm_remote_group(bridge, group, ierr)
    call MPI_Group_size(group, other, ierr)
    CHECK(number == merge(ranks - 1, 1, rank == 0) .and. other == number)
    call MPI_Intercomm_merge(bridge, rank == 0, made, ierr)
    call MPI_Comm_rank(made, number, ierr)
    CHECK(number == left)
  end subroutine

  subroutine topologies_take_logicals_and_no_weights()
    HANDLE(MPI_Comm) :: grid, graph
    integer :: dims(2), coords(2), from(1), to(1), weights(2)
    logical :: periods(2)
    dims = [0, 1]
    call MPI_Dims_create(ranks, 2, dims, ierr)
    call MPI_Cart_create(WORLD, 2, dims, [.true., .false.], .false., grid, ierr)
    call MPI_Cart_get(grid, 2, dims, periods, coords, ierr)
    CHECK(all(dims == [ranks, 1]) .and. all(periods .eqv. [.true., .false.]) .and. coords(1) == rank)
    call MPI_Cart_shift(grid, 0, 1, number, other, ierr)
    CHECK(number == left .and. other == right)
    call MPI_Cart_coords(grid, right, 2, coords, ierr)
    call MPI_Cart_rank(grid, coords, number, ierr)
    CHECK(number == right)

    call MPI_Dist_graph_create_adjacent(WORLD, 1, [left], MPI_UNWEIGHTED, 1, [right], MPI_UNWEIGHTED, &
                                        MPI_INFO_NULL, .false., graph, ierr)
    call MPI_Dist_graph_neighbors_count(graph, number, other, flag, ierr)
    call MPI_Dist_graph_neighbors(graph, 1, from, MPI_UNWEIGHTED, 1, to, MPI_UNWEIGHTED, ierr)
    CHECK(.not. flag .and. from(1) == left .and. to(1) == right)
    call MPI_Dist_graph_create_adjacent(WORLD, 1, from, [3], 1, to, [3], MPI_INFO_NULL, .false., graph, ierr)
    call MPI_Dist_graph_neighbors(graph, 1, from, weights(1:1), 1, to, weights(2:2), ierr)
    CHECK(all(weights == 3))
    call MPI_Dist_graph_create_adjacent(WORLD, 0, from, MPI_WEIGHTS_EMPTY, 0, to, MPI_WEIGHTS_EMPTY, &
                                        MPI_INFO_NULL, .false., graph, ierr)
    call MPI_Dist_graph_neighbors_count(graph, number, other, flag, ierr)
    CHECK(flag .and. number == 0)
  end subroutine
end program
