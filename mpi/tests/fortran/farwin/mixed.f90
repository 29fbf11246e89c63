! The three bindings and C in one program. They share handles, attributes and statuses.
module in_c
  use, intrinsic :: iso_c_binding
  implicit none
  interface
    subroutine expect(holds, number) bind(C)
      import
      logical(c_bool), value :: holds
      integer(c_int), value :: number
    end subroutine
    subroutine query_in_c(win, rank, size, unit, address) bind(C)
      import
      integer(c_int), value :: win, rank
      integer(c_intptr_t) :: size, address
      integer(c_int) :: unit
    end subroutine
    ! Gives the pointer that it sets as the attribute of both objects.
    integer(c_intptr_t) function set_in_c(comm, comm_keyval, win, win_keyval) bind(C)
      import
      integer(c_int), value :: comm, comm_keyval, win, win_keyval
    end function
    integer(c_intptr_t) function pointer_in_c(comm, keyval) bind(C)
      import
      integer(c_int), value :: comm, keyval
    end function
    integer(c_intptr_t) function address_in_c(win, keyval) bind(C)
      import
      integer(c_int), value :: win, keyval
    end function
    integer(c_int) function integer_in_c(comm, keyval) bind(C)
      import
      integer(c_int), value :: comm, keyval
    end function
    integer(c_int) function keyval_from_c() bind(C)
      import
    end function
    integer(c_int) function tag_in_c(status) bind(C)
      import
      integer(c_int) :: status(*)
    end function
    subroutine call_every_spelling(comm, expected) bind(C)
      import
      integer(c_int), value :: comm, expected
    end subroutine
  end interface
contains
  subroutine check(holds, number)
    logical, intent(in) :: holds
    integer, intent(in) :: number
    call expect(logical(holds, c_bool), number)
  end subroutine
end module

subroutine shared_query_agrees_with_c(win)
  use in_c
  use mpi
  implicit none
  integer :: win, units(3), ierr
  integer(MPI_ADDRESS_KIND) :: sizes(3), addresses(3)
  type(c_ptr) :: base
  call query_in_c(win, 0, sizes(1), units(1), addresses(1))
  call MPI_Win_shared_query(win, 0, sizes(2), units(2), addresses(2), ierr)
  call MPI_Win_shared_query_cptr(win, 0, sizes(3), units(3), base, ierr)
  addresses(3) = transfer(base, addresses(3))
  call check(all(sizes == 24) .and. all(units == 8), 1)
  call check(all(addresses == addresses(1)) .and. addresses(1) /= 0, 2)
end subroutine

subroutine attributes_cross_languages(win)
  use in_c
  implicit none
  include 'mpif.h'
  integer :: win, comm_keyval, win_keyval, copy, narrow(2), status(MPI_STATUS_SIZE), ierr
  integer(MPI_ADDRESS_KIND) :: address, value
  logical :: flag
  call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, comm_keyval, 0, ierr)
  call MPI_Win_create_keyval(MPI_WIN_DUP_FN, MPI_WIN_NULL_DELETE_FN, win_keyval, 0_8, ierr)

  ! A pointer of C is an address in Fortran, and is still a pointer in a duplicate.
  address = set_in_c(MPI_COMM_WORLD, comm_keyval, win, win_keyval)
  call MPI_Win_get_attr(win, win_keyval, value, flag, ierr)
  call check(flag .and. value == address, 3)
  narrow = 77
  call MPI_Attr_get(MPI_COMM_WORLD, comm_keyval, narrow(1), flag, ierr)
  call check(flag .and. all(narrow == [transfer(address, 0), 77]), 4)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, ierr)
  call check(pointer_in_c(copy, comm_keyval) == address, 5)

  ! C gets a pointer to an integer of Fortran.
  call MPI_Win_set_attr(win, win_keyval, 2_8**40, ierr)
  call check(address_in_c(win, win_keyval) == 2_8**40, 6)
  call MPI_Attr_put(copy, comm_keyval, -9, ierr)
  call check(integer_in_c(copy, comm_keyval) == -9, 7)

  ! So does a callback of C, whose result is a pointer.
  comm_keyval = keyval_from_c()
  call MPI_Comm_set_attr(MPI_COMM_WORLD, comm_keyval, 100_8, ierr)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, ierr)
  call MPI_Comm_get_attr(copy, comm_keyval, value, flag, ierr)
  call check(flag .and. value == 101, 8)

  call MPI_Sendrecv(value, 1, MPI_AINT, 0, 31, address, 1, MPI_AINT, 0, 31, MPI_COMM_SELF, status, ierr)
  call check(tag_in_c(status) == 31, 9)
end subroutine

program mixed
  use in_c
  use mpi_f08
  implicit none
  type(MPI_Win) :: win
  type(c_ptr) :: base
  class(*), allocatable :: anything
  integer :: rank, ranks

  ! No call here has an ierror.
  call MPI_Init()
  call MPI_Comm_rank(comm=MPI_COMM_WORLD, rank=rank)
  call MPI_Allreduce(1, ranks, count=1, datatype=MPI_INTEGER, op=MPI_SUM, comm=MPI_COMM_WORLD)
  call MPI_Win_allocate_shared(24_MPI_ADDRESS_KIND, 8, MPI_INFO_NULL, MPI_COMM_WORLD, base, win)
  call MPI_Win_set_name(win, 'a string comes after an absent ierror')
  call shared_query_agrees_with_c(win%MPI_VAL)
  call attributes_cross_languages(win%MPI_VAL)
  call call_every_spelling(MPI_COMM_WORLD%MPI_VAL, ranks)
  allocate (anything, source=win)
  call check(storage_size(anything) == storage_size(win), 10)
  call MPI_Win_free(win)
  call MPI_Finalize()
  if (rank == 0) print '(a)', 'passed'
end program
