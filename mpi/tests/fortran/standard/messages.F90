! Messages, requests, collectives and datatypes, with the variables that stand for constants.
#include "../check.inc"

module operations
  use check
  implicit none
contains
  ! Joins decimal digits, so it does not commute.
  subroutine append(lower, higher, len, datatype)
    integer(ck) :: len
    HANDLE(MPI_Datatype) :: datatype
#ifdef USE_F08
    type(c_ptr), value :: lower, higher
    integer, pointer :: a(:), b(:)
    call c_f_pointer(lower, a, [len])
    call c_f_pointer(higher, b, [len])
#else
    integer, target :: lower(len), higher(len)
    integer, pointer :: a(:), b(:)
    a => lower
    b => higher
#endif
    CHECK(datatype == MPI_INTEGER)
    b = a * 10**(1 + int(log10(b + 0.5))) + b
  end subroutine
end module

program messages
  use operations
  implicit none
  integer :: i

  call begin()
  call a_status_tells_what_a_wildcard_matched()
  call indices_count_from_one()
  call sections_are_buffers()
  call bottom_is_address_zero()
  call reductions_work_in_place()
  call parts_reach_their_ranks()
  call datatypes_recall_their_making()
  call finish()

contains

  subroutine a_status_tells_what_a_wildcard_matched()
    A_STATUS(status)
    STATUSES(statuses, 2)
    HANDLE(MPI_Request) :: requests(2)
    real, volatile :: got(5)
    real, parameter :: sent(3) = [1, 2, 3]
    integer(ck) :: count
    call MPI_Isend(sent, 3_ck, MPI_REAL, right, 7, WORLD, requests(1), ierr)
    call MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, status, ierr)
    call MPI_Get_count(status, MPI_REAL, count, ierr)
    CHECK(FIELD(status, MPI_SOURCE) == left .and. FIELD(status, MPI_TAG) == 7 .and. count == 3)
    call MPI_Iprobe(left, 8, WORLD, flag, MPI_STATUS_IGNORE, ierr)
    CHECK(.not. flag)
    call MPI_Irecv(got, 5_ck, MPI_REAL, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, requests(2), ierr)
    call MPI_Waitall(2, requests, statuses, ierr)
    CHECK(FIELD_AT(statuses, 2, MPI_TAG) == 7 .and. all(got(:3) == sent))
    call MPI_Barrier(WORLD, ierr)

    call MPI_Isend(sent, 1_ck, MPI_REAL, right, 9, WORLD, requests(1), ierr)
    call MPI_Request_free(requests(1), ierr)
    call MPI_Recv(got, 1_ck, MPI_REAL, left, 9, WORLD, MPI_STATUS_IGNORE, ierr)
    CHECK(requests(1) == MPI_REQUEST_NULL .and. FIELD(MPI_STATUS_IGNORE, MPI_TAG) /= 9)
  end subroutine

  ! Only the last of more requests than are converted without allocating is active.
  subroutine expect_one(requests)
    HANDLE(MPI_Request) :: requests(20)
    integer, save :: got
    requests = MPI_REQUEST_NULL
    call MPI_Irecv(got, 1_ck, MPI_INTEGER, left, 0, WORLD, requests(20), ierr)
    call MPI_Ssend(rank, 1_ck, MPI_INTEGER, right, 0, WORLD, ierr)
  end subroutine

  subroutine indices_count_from_one()
    HANDLE(MPI_Request) :: requests(20)
    STATUSES(statuses, 20)
    integer :: which, ended, indices(20)
    call expect_one(requests)
    call MPI_Waitany(20, requests, which, MPI_STATUS_IGNORE, ierr)
    CHECK(which == 20 .and. all(requests == MPI_REQUEST_NULL))
    call MPI_Waitany(20, requests, which, MPI_STATUS_IGNORE, ierr)
    CHECK(which == MPI_UNDEFINED)

    call expect_one(requests)
    call MPI_Waitsome(20, requests, ended, indices, statuses, ierr)
    CHECK(ended == 1 .and. indices(1) == 20 .and. FIELD_AT(statuses, 1, MPI_SOURCE) == left)

    call expect_one(requests)
    ended = 0
    do while (ended == 0)
      call MPI_Testsome(20, requests, ended, indices, MPI_STATUSES_IGNORE, ierr)
    end do
    CHECK(ended == 1 .and. indices(1) == 20)

    call expect_one(requests)
    flag = .false.
    do while (.not. flag)
      call MPI_Testany(20, requests, which, flag, MPI_STATUS_IGNORE, ierr)
    end do
    CHECK(which == 20)
    call MPI_Testall(20, requests, flag, MPI_STATUSES_IGNORE, ierr)
    CHECK(flag .eqv. .true.)
    call MPI_Test(requests(1), flag, MPI_STATUS_IGNORE, ierr)
    CHECK(flag .eqv. .true.)
  end subroutine

  subroutine sections_are_buffers()
    type :: particle
      sequence
      double precision :: mass
      integer :: cell(2)
    end type
    type(particle) :: one
    integer :: table(3, 4)
    table = reshape([(i + 100 * rank, i=1, 12)], [3, 4])
    call MPI_Sendrecv(table(1, :), 4_ck, MPI_INTEGER, right, 0, table(3, 4:1:-1), 4_ck, MPI_INTEGER, &
                      left, 0, WORLD, MPI_STATUS_IGNORE, ierr)
    CHECK(all(table(3, :) == [10, 7, 4, 1] + 100 * left) .and. table(2, 1) == 2 + 100 * rank)
    one = particle(rank + 0.5d0, [rank, 4])
    call MPI_Bcast(one, 16_ck, MPI_BYTE, 0, WORLD, ierr)
    CHECK(one%mass == 0.5d0 .and. all(one%cell == [0, 4]))
  end subroutine

  subroutine bottom_is_address_zero()
    integer, volatile :: number
    logical, volatile :: truth
    integer(ak) :: places(2)
    HANDLE(MPI_Datatype) :: both
    number = 5 + rank
    truth = rank == 0
    call MPI_Get_address(number, places(1), ierr)
    call MPI_Get_address(truth, places(2), ierr)
    call MPI_Type_create_struct(2_ck, [1_ck, 1_ck], places, [MPI_INTEGER, MPI_LOGICAL], both, ierr)
    call MPI_Type_commit(both, ierr)
    call MPI_Bcast(MPI_BOTTOM, 1_ck, both, 0, WORLD, ierr)
    CHECK(number == 5 .and. truth)
    call MPI_Send(MPI_BOTTOM, 1_ck, both, MPI_PROC_NULL, 0, WORLD, ierr)
    call MPI_Type_free(both, ierr)
    CHECK(both == MPI_DATATYPE_NULL)
  end subroutine

  subroutine reductions_work_in_place()
    HANDLE(MPI_Op) :: op
    double precision :: best(2)
    integer :: total, digits(2)
    total = rank + 1
    call MPI_Allreduce(MPI_IN_PLACE, total, 1_ck, MPI_INTEGER, MPI_SUM, WORLD, ierr)
    CHECK(total == ranks * (ranks + 1) / 2)
    call MPI_Allreduce(rank == 0, flag, 1_ck, MPI_LOGICAL, MPI_LOR, WORLD, ierr)
    CHECK(flag .eqv. .true.)
    call MPI_Reduce([rank * 2d0, rank * 1d0], best, 1_ck, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, 0, WORLD, ierr)
    if (rank == 0) CHECK(best(2) == ranks - 1)
    call MPI_Exscan(1, total, 1_ck, MPI_INTEGER, MPI_SUM, WORLD, ierr)
    if (rank > 0) CHECK(total == rank)

#ifdef LARGE
    call MPI_Op_create_c(append, .false., op, ierr)
#else
    call MPI_Op_create(append, .false., op, ierr)
#endif
    call MPI_Scan([rank + 1, 1], digits, 2_ck, MPI_INTEGER, op, WORLD, ierr)
    CHECK(all(digits == [123456789, 111111111] / 10**(8 - rank)))
    call MPI_Op_free(op, ierr)
    CHECK(op == MPI_OP_NULL)
  end subroutine

  subroutine parts_reach_their_ranks()
    integer :: everyone(ranks), parts(ranks), part
    integer(ck) :: ones(ranks)
    integer(dk) :: backwards(ranks)
    everyone = [(i, i=0, ranks - 1)]
    ones = 1
    backwards = everyone(ranks:1:-1)
    parts = rank
    call MPI_Allgather(MPI_IN_PLACE, 0_ck, MPI_DATATYPE_NULL, parts, 1_ck, MPI_INTEGER, WORLD, ierr)
    CHECK(all(parts == everyone))
    call MPI_Allgatherv(rank, 1_ck, MPI_INTEGER, parts, ones, backwards, MPI_INTEGER, WORLD, ierr)
    CHECK(all(parts == backwards))
    call MPI_Gather(rank, 1_ck, MPI_INTEGER, parts, 1_ck, MPI_INTEGER, 0, WORLD, ierr)
    call MPI_Scatterv(parts, ones, backwards, MPI_INTEGER, part, 1_ck, MPI_INTEGER, 0, WORLD, ierr)
    CHECK(part == ranks - 1 - rank)
    call MPI_Gatherv(part, 1_ck, MPI_INTEGER, parts, ones, backwards, MPI_INTEGER, 0, WORLD, ierr)
    call MPI_Scatter(parts, 1_ck, MPI_INTEGER, part, 1_ck, MPI_INTEGER, 0, WORLD, ierr)
    CHECK(part == rank)
    call MPI_Alltoall(everyone + 10 * rank, 1_ck, MPI_INTEGER, parts, 1_ck, MPI_INTEGER, WORLD, ierr)
    CHECK(all(parts == rank + 10 * everyone))
    call MPI_Alltoallv(everyone, ones, backwards, MPI_INTEGER, parts, ones, backwards, MPI_INTEGER, WORLD, ierr)
    CHECK(all(parts == ranks - 1 - rank))
  end subroutine

  ! Whether the datatype picks these elements of an array of integers.
  logical function picks(datatype, expected)
    HANDLE(MPI_Datatype) :: datatype
    integer, intent(in) :: expected(:)
    integer :: got(size(expected))
    integer(ck) :: bytes
    call MPI_Type_commit(datatype, ierr)
    call MPI_Type_size(datatype, bytes, ierr)
    call MPI_Sendrecv([(i, i=1, 12)], 1_ck, datatype, 0, 0, got, size(got, kind=ck), MPI_INTEGER, 0, 0, &
                      MPI_COMM_SELF, MPI_STATUS_IGNORE, ierr)
    picks = bytes == 4 * size(got) .and. all(got == expected)
  end function

  subroutine datatypes_recall_their_making()
    HANDLE(MPI_Datatype) :: made, wider, ingredients(1)
    integer(ck) :: counts(3), large_count
    integer(ak) :: lower, extent, addresses(1)
    integer(MPI_COUNT_KIND) :: large(3)
    integer :: combiner, integers(3)
    call MPI_Type_contiguous(2_ck, MPI_INTEGER, made, ierr)
    CHECK(picks(made, [1, 2]))
    call MPI_Type_create_hvector(2_ck, 1_ck, 12_ak, MPI_INTEGER, made, ierr)
    CHECK(picks(made, [1, 4]))
    call MPI_Type_indexed(2_ck, [1_ck, 2_ck], [5_ck, 0_ck], MPI_INTEGER, made, ierr)
    CHECK(picks(made, [6, 1, 2]))
    call MPI_Type_create_hindexed(2_ck, [2_ck, 1_ck], [8_ak, 0_ak], MPI_INTEGER, made, ierr)
    CHECK(picks(made, [3, 4, 1]))
    call MPI_Type_create_indexed_block(2_ck, 1_ck, [3_ck, 1_ck], MPI_INTEGER, made, ierr)
    CHECK(picks(made, [4, 2]))
    call MPI_Type_create_hindexed_block(2_ck, 1_ck, [16_ak, 4_ak], MPI_INTEGER, made, ierr)
    CHECK(picks(made, [5, 2]))
    call MPI_Type_create_subarray(2, [3_ck, 4_ck], [1_ck, 2_ck], [1_ck, 2_ck], MPI_ORDER_FORTRAN, MPI_INTEGER, wider, ierr)
    call MPI_Type_dup(wider, made, ierr)
    CHECK(picks(made, [8, 11]))

    call MPI_Type_vector(2_ck, 1_ck, 4_ck, MPI_INTEGER, made, ierr)
    CHECK(picks(made, [1, 5]))
#ifdef LARGE
    call MPI_Type_get_envelope(made, counts(1), counts(2), large_count, counts(3), combiner, ierr)
    call MPI_Type_get_contents(made, 0_ck, 0_ck, 3_ck, 1_ck, integers, addresses, large, ingredients, ierr)
#else
    call MPI_Type_get_envelope(made, large_count, counts(2), counts(3), combiner, ierr)
    call MPI_Type_get_contents(made, 3, 0, 1, integers, addresses, ingredients, ierr)
    large = integers
#endif
    CHECK(combiner == MPI_COMBINER_VECTOR .and. large_count == 3 .and. counts(3) == 1)
    CHECK(all(large == [2, 1, 4]) .and. ingredients(1) == MPI_INTEGER)
    call MPI_Type_create_resized(made, -4_ak, 2_ak**32, wider, ierr)
    call MPI_Type_get_extent(wider, lower, extent, ierr)
    CHECK(lower == -4 .and. extent == 2_ak**32)
    call MPI_Type_get_true_extent(wider, lower, extent, ierr)
    CHECK(lower == 0 .and. extent == 20)
    call MPI_Type_match_size(MPI_TYPECLASS_INTEGER, 4, made, ierr)
    CHECK(picks(made, [1]))
  end subroutine
end program
