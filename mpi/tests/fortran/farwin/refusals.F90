! Wrong arguments: each has its class, and leaves the outputs alone. With any command-line
! argument, the program aborts instead.
#include "../check.inc"

module refusers
  use check
  implicit none
contains
  subroutine refuse_copy(comm, keyval, extra, old, new, copied, code)
    HANDLE(MPI_Comm) :: comm
    integer :: keyval, code
    integer(ak) :: extra, old, new
    logical :: copied
    code = int(extra)
  end subroutine
end module

program refusals
  use refusers
  implicit none
  HANDLE(MPI_Win) :: win
  HANDLE(MPI_Info) :: info, freed
  HANDLE(MPI_Comm) :: copy
  HANDLE(MPI_Request) :: requests(2)
  type(c_ptr) :: base
  character, pointer :: memory
  character(3) :: short(2)
  integer(ak) :: value
  integer :: keyval, major, minor

  call begin()
  if (command_argument_count() > 0) then
    print '(a)', 'last words'
    call MPI_Abort(WORLD, 42, ierr)
  end if
  call MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN, ierr)

  call MPI_Alloc_mem(-1_ak, MPI_INFO_NULL, base, ierr)
  CHECK(ierr == MPI_ERR_ARG)
  call MPI_Alloc_mem(2_ak**46, MPI_INFO_NULL, base, ierr)
  CHECK(ierr == MPI_ERR_NO_MEM)
  call MPI_Alloc_mem(0_ak, MPI_INFO_NULL, base, ierr)
  CHECK(ierr == MPI_SUCCESS .and. .not. c_associated(base))
  call c_f_pointer(base, memory)
  call MPI_Free_mem(memory, ierr)
  CHECK(ierr == MPI_SUCCESS)
  call MPI_Info_create(info, ierr)
  call MPI_Info_set(info, 'mpool_hints', 'page_size=2M', ierr)
  ! Without the hint, the second block would follow the first.
  call MPI_Alloc_mem(8_ak, MPI_INFO_NULL, base, ierr)
  call MPI_Alloc_mem(8_ak, info, base, ierr)
  CHECK(ierr == MPI_SUCCESS .and. modulo(transfer(base, value), 2_ak**21) == 0)
  call MPI_Info_set(info, '   ', 'a blank key', ierr)
  CHECK(ierr == MPI_ERR_INFO_KEY)
  freed = info
  call MPI_Info_free(info, ierr)
  call MPI_Alloc_mem(8_ak, freed, base, ierr)
  CHECK(ierr == MPI_ERR_INFO)

  call MPI_Win_get_attr(MPI_WIN_NULL, MPI_WIN_BASE, value, flag, ierr)
  CHECK(ierr == MPI_ERR_WIN)
  AS_INTEGER(win) = -1
  call MPI_Win_free(win, ierr)
  CHECK(ierr == MPI_ERR_WIN .and. AS_INTEGER(win) == -1)
  call MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, win, ierr)
  call MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN, ierr)
  call MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL, ierr)
  call MPI_Win_get_attr(win, MPI_KEYVAL_INVALID, value, flag, ierr)
  CHECK(ierr == MPI_ERR_KEYVAL)
  call MPI_Win_free(win, ierr)
  call MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN, ierr)

  call MPI_Send(MPI_IN_PLACE, 1_ck, MPI_INTEGER, rank, 0, WORLD, ierr)
  CHECK(ierr == MPI_ERR_BUFFER)
  requests = MPI_REQUEST_NULL
  call MPI_Waitall(-1, requests, MPI_STATUSES_IGNORE, ierr)
  CHECK(ierr == MPI_ERR_COUNT)
  AS_INTEGER(requests(2)) = 12345678
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierr)
  CHECK(ierr == MPI_ERR_REQUEST .and. AS_INTEGER(requests(2)) == 12345678)

  call MPI_Comm_create_keyval(refuse_copy, MPI_COMM_NULL_DELETE_FN, keyval, int(MPI_ERR_IO, ak), ierr)
  call MPI_Comm_set_attr(WORLD, keyval, 1_ak, ierr)
  call MPI_Comm_dup(WORLD, copy, ierr)
  CHECK(ierr == MPI_ERR_IO .and. copy == MPI_COMM_NULL)

  ! A name keeps its leading blanks, and a string that is too short gets what fits.
  call MPI_Comm_set_name(WORLD, ' world', ierr)
  short = '...'
  call MPI_Comm_get_name(WORLD, short(1), major, ierr)
  CHECK(short(1) == ' wo' .and. short(2) == '...')

  call MPI_Abi_get_version(major, minor, ierr)
  CHECK(major == MPI_ABI_VERSION .and. minor == MPI_ABI_SUBVERSION)
  call MPI_Abi_get_info(info, ierr)
  call MPI_Info_get(info, 'mpi_aint_size', 3, short(1), flag, ierr)
  CHECK(flag .and. short(1) == '8')
  call MPI_Info_set(info, 'key', 'too long', ierr)
  call MPI_Info_get(info, 'key', 2, short(1), flag, ierr)
  CHECK(flag .and. short(1) == 'to')
  call finish()
end program
