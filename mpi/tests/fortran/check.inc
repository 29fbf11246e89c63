! What the test programs share. A program prints "passed" on rank 0 once every check has held.
!
! Each is built for every binding: with -DMPIF_H, with -DUSE_MPI, with -DUSE_F08, and with
! -DUSE_F08 -DLARGE for the large-count forms.
#ifdef USE_F08
#define HANDLE(kind) type(kind)
#define AS_INTEGER(handle) handle%MPI_VAL
#define A_STATUS(name) type(MPI_Status) :: name
#define STATUSES(name, n) type(MPI_Status) :: name(n)
#define FIELD(status, field) status%field
#define FIELD_AT(statuses, i, field) statuses(i)%field
#else
#define HANDLE(kind) integer
#define AS_INTEGER(handle) handle
#define A_STATUS(name) integer :: name(MPI_STATUS_SIZE)
#define STATUSES(name, n) integer :: name(MPI_STATUS_SIZE, n)
#define FIELD(status, field) status(field)
#define FIELD_AT(statuses, i, field) statuses(field, i)
#endif

#define WORLD MPI_COMM_WORLD
#define CHECK(condition) call check_line(condition, __FILE__, __LINE__)

module check
  use, intrinsic :: iso_c_binding
#if defined(USE_F08)
  use mpi_f08
#elif defined(USE_MPI)
  use mpi
#endif
  implicit none
#ifdef MPIF_H
  include 'mpif.h'
#endif

  ! The kinds of an address, and of a count and a displacement in the form under test.
  integer, parameter :: ak = MPI_ADDRESS_KIND
#ifdef LARGE
  integer, parameter :: ck = MPI_COUNT_KIND, dk = ak
#else
  integer, parameter :: ck = kind(0), dk = ck
#endif

  integer :: rank, ranks, left, right, ierr
  logical :: flag

contains

  subroutine check_line(holds, file, line)
    logical, intent(in) :: holds
    character(*), intent(in) :: file
    integer, intent(in) :: line
    if (holds) return
    write (0, '(a, ":", i0, ": on rank ", i0, " of ", i0)') file, line, rank, ranks
    error stop 1
  end subroutine

  subroutine find_neighbours()
    call MPI_Comm_rank(WORLD, rank, ierr)
    call MPI_Comm_size(WORLD, ranks, ierr)
    left = modulo(rank - 1, ranks)
    right = modulo(rank + 1, ranks)
  end subroutine

  subroutine begin()
    ierr = -1
    call MPI_Init(ierr)
    CHECK(ierr == MPI_SUCCESS)
    call find_neighbours()
  end subroutine

  subroutine finish()
    call MPI_Finalize(ierr)
    CHECK(ierr == MPI_SUCCESS)
    if (rank == 0) print '(a)', 'passed'
  end subroutine

  ! Whether the last call returned an error of this class.
  logical function failed_with(expected)
    integer, intent(in) :: expected
    integer :: class, own
    call MPI_Error_class(ierr, class, own)
    failed_with = class == expected
  end function

  function group_of(member) result(one)
    integer, intent(in) :: member
    HANDLE(MPI_Group) :: everyone, one
    call MPI_Comm_group(WORLD, everyone, ierr)
    call MPI_Group_incl(everyone, 1, [member], one, ierr)
    call MPI_Group_free(everyone, ierr)
  end function
end module
