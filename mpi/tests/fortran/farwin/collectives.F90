! Collectives that convert arrays of handles, or that outlast their call.
#include "../check.inc"

program collectives
  use check
  implicit none
  integer, parameter :: most = 8
  integer :: i
  HANDLE(MPI_Request) :: request

  call begin()
  call each_part_has_its_own_datatype()
  call neighbours_trade_on_a_subgrid()
  call requests_complete_and_start_again()
#ifndef MPIF_H
  call requests_take_sections_with_gaps()
#endif
  call finish()

contains

  subroutine each_part_has_its_own_datatype()
    integer, asynchronous :: mine(2, most), got(2, most)
    integer(ck), asynchronous :: ones(most), twos(most)
    integer(dk), asynchronous :: bytes(most)
    HANDLE(MPI_Datatype), asynchronous :: pairs(most), integers(most)
    mine = reshape([(100 * rank + i, i = 0, 2 * most - 1)], shape(mine))
    ones = 1
    twos = 2
    bytes = [(8 * i, i = 0, most - 1)]
    pairs = MPI_2INTEGER
    integers = MPI_INTEGER
    call MPI_Type_contiguous(2, MPI_INTEGER, pairs(1), ierr)
    call MPI_Type_commit(pairs(1), ierr)
    call MPI_Alltoallw(mine, ones, bytes, pairs, got, twos, bytes, integers, WORLD, ierr)
    CHECK(all(got(2, :ranks) == [(100 * i + 2 * rank + 1, i = 0, ranks - 1)]))
    call MPI_Ialltoallw(MPI_IN_PLACE, ones, bytes, pairs, got, twos, bytes, integers, WORLD, request, ierr)
    call MPI_Wait(request, MPI_STATUS_IGNORE, ierr)
    CHECK(all(got(:, :ranks) == mine(:, :ranks)))
    call MPI_Type_free(pairs(1), ierr)
  end subroutine

  subroutine neighbours_trade_on_a_subgrid()
    integer :: mine(2), got(2), kind
    HANDLE(MPI_Comm) :: grid, ring
    HANDLE(MPI_Datatype) :: integers(2)
    call MPI_Cart_create(WORLD, 2, [1, ranks], [.false., .true.], .false., grid, ierr)
    call MPI_Cart_sub(grid, [.false., .true.], ring, ierr)
    call MPI_Topo_test(ring, kind, ierr)
    mine = [rank, 100 + rank]
    integers = MPI_INTEGER
    call MPI_Neighbor_alltoallw(mine, [1_ck, 1_ck], [0_ak, 4_ak], integers, got, [1_ck, 1_ck], &
                                [0_ak, 4_ak], integers, ring, ierr)
    CHECK(kind == MPI_CART .and. all(got == [100 + left, right]))
    call MPI_Comm_free(ring, ierr)
    call MPI_Comm_free(grid, ierr)
  end subroutine

  subroutine requests_complete_and_start_again()
    integer, asynchronous :: total(1)
    HANDLE(MPI_Comm), asynchronous :: copy
    call MPI_Comm_idup(WORLD, copy, request, ierr)
    call MPI_Wait(request, MPI_STATUS_IGNORE, ierr)
    total = 1
    call MPI_Allreduce_init(MPI_IN_PLACE, total, 1_ck, MPI_INTEGER, MPI_SUM, copy, MPI_INFO_NULL, request, ierr)
    do i = 1, 3
      call MPI_Start(request, ierr)
      call MPI_Wait(request, MPI_STATUS_IGNORE, ierr)
      call MPI_F_sync_reg(total)
      CHECK(total(1) == ranks**i)
    end do
    call MPI_Request_free(request, ierr)
    call MPI_Comm_free(copy, ierr)
  end subroutine

#ifndef MPIF_H
  subroutine requests_take_sections_with_gaps()
    ! More than one piece of a reduction.
    integer, parameter :: long = 270000
    integer, asynchronous :: mine(3, 2 * most), got(3, 2 * most)
    integer, allocatable, asynchronous :: wide(:, :)
    mine = reshape([(100 * rank + i, i = 1, size(mine))], shape(mine))
    got = -1
    call MPI_Ialltoall(mine(1, :), 2_ck, MPI_INTEGER, got(2, 2 * ranks:1:-1), 2_ck, MPI_INTEGER, WORLD, request, ierr)
    call MPI_Wait(request, MPI_STATUS_IGNORE, ierr)
    CHECK(all(got(2, 2 * ranks:1:-2) == [(100 * i + 6 * rank + 1, i = 0, ranks - 1)]))
    CHECK(count(got /= -1) == 2 * ranks)

    call MPI_Ireduce_scatter_block(mine(3, :), got(1, :), 2_ck, MPI_INTEGER, MPI_MIN, WORLD, request, ierr)
    call MPI_Wait(request, MPI_STATUS_IGNORE, ierr)
    CHECK(all(got(1, :3) == [6 * rank + 3, 6 * rank + 6, -1]))

    ! Only one rank has gaps.
    allocate (wide(2, long))
    wide(1, :) = [(2 * i - 1, i = 1, long)]
    wide(2, :) = wide(1, :) + 1
    if (rank == 0) then
      call MPI_Iallreduce(MPI_IN_PLACE, wide(1, :), int(long, ck), MPI_INTEGER, MPI_MAX, WORLD, request, ierr)
    else
      call MPI_Iallreduce(MPI_IN_PLACE, wide, int(long, ck), MPI_INTEGER, MPI_MAX, WORLD, request, ierr)
    end if
    call MPI_Wait(request, MPI_STATUS_IGNORE, ierr)
    CHECK(wide(2, long / 2) == merge(long, 2 * long - 1, rank == 0))

    call MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN, ierr)
    call MPI_Iallgather(mine, 3_ck, MPI_INTEGER, got(1, :2), 3_ck, MPI_INTEGER, WORLD, request, ierr)
    CHECK(failed_with(MPI_ERR_COUNT))
  end subroutine
#endif
end program
