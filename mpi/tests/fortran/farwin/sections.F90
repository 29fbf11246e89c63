! Array sections with gaps, in the modules. Each result is held to Fortran's own assignment.
#include "../check.inc"

program sections
  use check
  implicit none
  type particle
    integer :: id
    real(8) :: mass
  end type
  integer, parameter :: n = 40, m = 300
  integer, asynchronous :: mine(n, m, 3), got(n, m, 3)
  integer :: theirs(n, m, 3), expected(n, m, 3), i
  HANDLE(MPI_Request) :: requests(2)

  call begin()
  CHECK(MPI_SUBARRAYS_SUPPORTED .and. MPI_ASYNC_PROTECTS_NONBLOCKING)
  mine = reshape([(i, i = 1, size(mine))], shape(mine)) + 100000 * rank
  theirs = mine + 100000 * (left - rank)
  call messages_take_any_section()
  call a_datatype_counts_as_if_there_were_no_gaps()
  call components_and_substrings_are_sections_too()
  call accesses_take_sections()
  call blocking_calls_take_what_no_descriptor_can_describe()
  call a_received_variable_is_read_after_the_wait()
  call an_array_that_reshape_allocated_has_no_gaps()
  call what_cannot_be_right_is_refused()
  call finish()

contains

  subroutine clear()
    got = -1
    expected = -1
  end subroutine

  subroutine arrives()
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierr)
    CHECK(all(got == expected))
    call clear()
  end subroutine

  subroutine send_assumed_size(values)
    integer, asynchronous :: values(n, *)
    call MPI_Isend(values, 45_ck, MPI_INTEGER, right, 0, WORLD, requests(2), ierr)
  end subroutine

  subroutine messages_take_any_section()
    call clear()
    call MPI_Irecv(got(n:1:-2, :, 1:3:2), int(n * m, ck), MPI_INTEGER, left, 0, WORLD, requests(1), ierr)
    call MPI_Isend(mine(3:22, m:1:-1, 2:3), int(n * m, ck), MPI_INTEGER, right, 0, WORLD, requests(2), ierr)
    expected(n:1:-2, :, 1:3:2) = theirs(3:22, m:1:-1, 2:3)
    call arrives()

    ! The message ends within a column, and before the receive does.
    call MPI_Irecv(got(1:30, 1:3, 2), 80_ck, MPI_INTEGER, left, 0, WORLD, requests(1), ierr)
    call send_assumed_size(mine)
    expected(1:30, 1, 2) = theirs(1:30, 1, 1)
    expected(1:15, 2, 2) = [theirs(31:, 1, 1), theirs(1:5, 2, 1)]
    call arrives()

    call MPI_Irecv(got(1, 2:1, 1), 0_ck, MPI_INTEGER, left, 0, WORLD, requests(1), ierr)
    call MPI_Isend(mine(1, :, 1), 0_ck, MPI_INTEGER, right, 0, WORLD, requests(2), ierr)
    call arrives()
  end subroutine

  subroutine a_datatype_counts_as_if_there_were_no_gaps()
    HANDLE(MPI_Datatype) :: thirds, scattered
    call MPI_Type_vector(4_ck, 1_ck, 3_ck, MPI_INTEGER, thirds, ierr)
    call MPI_Type_indexed(2_ck, [3_ck, 1_ck], [4_ck, 1_ck], MPI_INTEGER, scattered, ierr)
    call MPI_Type_commit(thirds, ierr)
    call MPI_Type_commit(scattered, ierr)
    call MPI_Irecv(got(1:5, 1:2, 1), 1_ck, scattered, left, 0, WORLD, requests(1), ierr)
    call MPI_Isend(mine(2, 20:1:-2, 3), 1_ck, thirds, right, 0, WORLD, requests(2), ierr)
    call MPI_Type_free(thirds, ierr)
    call MPI_Type_free(scattered, ierr)
    expected(5, 1, 1) = theirs(2, 20, 3)
    expected(1:2, 2, 1) = theirs(2, [14, 8], 3)
    expected(2, 1, 1) = theirs(2, 2, 3)
    call arrives()
  end subroutine

  subroutine components_and_substrings_are_sections_too()
    type(particle), asynchronous :: cloud(4)
    character(4), asynchronous :: words(3)
    cloud = [(particle(i, i + rank), i = 1, 4)]
    call MPI_Irecv(cloud(1:2)%mass, 2_ck, MPI_REAL8, left, 0, WORLD, requests(1), ierr)
    call MPI_Isend(cloud(4:3:-1)%mass, 2_ck, MPI_REAL8, right, 0, WORLD, requests(2), ierr)
    call arrives()
    CHECK(all(cloud%id == [1, 2, 3, 4]) .and. all(nint(cloud(1:2)%mass) == [4, 3] + left))
    words = '....'
    call MPI_Irecv(words(:)(2:3), 5_ck, MPI_CHARACTER, left, 0, WORLD, requests(1), ierr)
    call MPI_Isend('abcde', 5_ck, MPI_CHARACTER, right, 0, WORLD, requests(2), ierr)
    call arrives()
    CHECK(all(words == ['.ab.', '.cd.', '.e..']))
  end subroutine

  subroutine accesses_take_sections()
    integer(ck), parameter :: len = n * m / 2
    integer, allocatable, asynchronous :: cells(:, :)
    HANDLE(MPI_Win) :: win
    allocate (cells(n / 2, m))
    call MPI_Win_create(cells, 4_ak * len, 4_dk, MPI_INFO_NULL, WORLD, win, ierr)
    call MPI_Win_fence(0, win, ierr)
    call MPI_Put(mine(::2, :, 1), len, MPI_INTEGER, right, 0_ak, len, MPI_INTEGER, win, ierr)
    call MPI_Win_fence(0, win, ierr)
    call MPI_Accumulate(mine(n:1:-2, :, 2), len, MPI_INTEGER, right, 0_ak, len, MPI_INTEGER, MPI_SUM, win, ierr)
    call MPI_Win_fence(0, win, ierr)
    CHECK(all(cells == theirs(::2, :, 1) + theirs(n:1:-2, :, 2)))
    call MPI_Get(got(2::2, m:1:-1, 1), len, MPI_INTEGER, right, 0_ak, len, MPI_INTEGER, win, ierr)
    call MPI_Win_fence(MPI_MODE_NOSUCCEED, win, ierr)
    expected(2::2, m:1:-1, 1) = mine(::2, :, 1) + mine(n:1:-2, :, 2)

    call MPI_Win_lock_all(0, win, ierr)
    call MPI_Rget_accumulate(mine(:20, :, 3), len, MPI_INTEGER, got(21:, :, 2), len, MPI_INTEGER, &
                             right, 0_ak, len, MPI_INTEGER, MPI_REPLACE, win, requests(1), ierr)
    expected(21:, :, 2) = expected(2::2, m:1:-1, 1)
    call MPI_Win_flush(right, win, ierr)
    call MPI_Rget(got(1, :20, 3), 20_ck, MPI_INTEGER, right, 20_ak, 20_ck, MPI_INTEGER, win, requests(2), ierr)
    expected(1, :20, 3) = mine(:20, 2, 3)
    call MPI_Compare_and_swap(mine(5, :, 1), mine(1, :, 3), got(7, :, 3), MPI_INTEGER, right, 0_ak, win, ierr)
    call MPI_Fetch_and_op(mine(1, :, 1), got(8, m:1:-1, 3), MPI_INTEGER, right, 0_ak, MPI_SUM, win, ierr)
    expected(7, 1, 3) = mine(1, 1, 3)
    expected(8, m, 3) = mine(5, 1, 1)
    call MPI_Win_unlock_all(win, ierr)
    call arrives()
    call MPI_Win_free(win, ierr)
  end subroutine

  subroutine blocking_calls_take_what_no_descriptor_can_describe()
    class(particle), allocatable :: one
    call MPI_Sendrecv(mine([3, 1], 1, 1), 2_ck, MPI_INTEGER, right, 0, got(1, 4:1:-3, 1), 2_ck, MPI_INTEGER, &
                      left, 0, WORLD, MPI_STATUS_IGNORE, ierr)
    expected(1, [4, 1], 1) = theirs([3, 1], 1, 1)
    call MPI_Allreduce(mine(2, :, 1) - 100000 * rank, got(2, :, 2), int(m, ck), MPI_INTEGER, MPI_MAX, WORLD, ierr)
    expected(2, :, 2) = mine(2, :, 1) - 100000 * rank
    call arrives()
    one = particle(rank + 7, 0)
    call MPI_Bcast(one, 1_ck, MPI_INTEGER, 0, WORLD, ierr)
    CHECK(one%id == 7)
  end subroutine

  subroutine a_received_variable_is_read_after_the_wait()
    integer, asynchronous :: word
    call MPI_Irecv(word, 1_ck, MPI_INTEGER, left, 0, WORLD, requests(1), ierr)
    i = word
    call MPI_Barrier(WORLD, ierr)
    call MPI_Send(12345, 1_ck, MPI_INTEGER, right, 0, WORLD, ierr)
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE, ierr)
    CHECK(word == 12345)
  end subroutine

  subroutine an_array_that_reshape_allocated_has_no_gaps()
    ! Saved, so that the strides which gfortran leaves unset are 0.
    integer, allocatable, asynchronous, save :: sent(:, :)
    integer :: arrived(6)
    sent = reshape([(i, i = 1, 6)], [2, min(3, 2 + ranks)])
    call MPI_Isend(sent, 6, MPI_INTEGER, right, 0, WORLD, requests(1), ierr)
    call MPI_Recv(arrived, 6, MPI_INTEGER, left, 0, WORLD, MPI_STATUS_IGNORE, ierr)
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE, ierr)
    CHECK(all(arrived == [(i, i = 1, 6)]))
  end subroutine

  subroutine what_cannot_be_right_is_refused()
    HANDLE(MPI_Win) :: win
    class(*), allocatable :: anything
    integer(ak) :: first, element
    call MPI_Get_address(mine(2, m:1:-1, 1), first, ierr)
    call MPI_Get_address(mine(2, m, 1), element, ierr)
    CHECK(first == element)
    call MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN, ierr)
    call MPI_Win_create(got(1, :, 1), 4_ak * m, 4_dk, MPI_INFO_NULL, WORLD, win, ierr)
    CHECK(failed_with(MPI_ERR_BUFFER))
    call MPI_Irecv(got(1, :, 1), m + 1_ck, MPI_INTEGER, left, 0, WORLD, requests(1), ierr)
    CHECK(failed_with(MPI_ERR_COUNT))
    anything = 1
    call MPI_Irecv(anything, 1_ck, MPI_INTEGER, left, 0, WORLD, requests(1), ierr)
    CHECK(failed_with(MPI_ERR_BUFFER))
    call MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, win, ierr)
    call MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN, ierr)
    call MPI_Win_attach(win, got(n:1:-1, 1, 1), 8_ak, ierr)
    CHECK(failed_with(MPI_ERR_BUFFER))
    call MPI_Win_free(win, ierr)
  end subroutine
end program
