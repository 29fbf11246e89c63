! Packing and files, with a data representation in which an integer has two bytes.
#include "../check.inc"

#ifdef USE_F08
#define BUFFER(name) type(c_ptr), value :: name
#define ADDRESS(name) name
#else
#define BUFFER(name) integer(1), target :: name(*)
#define ADDRESS(name) c_loc(name)
#endif
#ifdef LARGE
#define REGISTER MPI_Register_datarep_c
#define NO_CONVERSION MPI_CONVERSION_FN_NULL_C
#else
#define REGISTER MPI_Register_datarep
#define NO_CONVERSION MPI_CONVERSION_FN_NULL
#endif

module shorts
  use check
  implicit none
contains
  subroutine extent_of(datatype, extent, state, code)
    HANDLE(MPI_Datatype) :: datatype
    integer(ak) :: extent, state
    integer :: code
    CHECK(datatype == MPI_INTEGER)
    extent = state
    code = MPI_SUCCESS
  end subroutine

  subroutine shorten(memory, datatype, count, stored, position, state, code)
    BUFFER(memory)
    BUFFER(stored)
    HANDLE(MPI_Datatype) :: datatype
    integer(ck) :: count
    integer(MPI_OFFSET_KIND) :: position
    integer(ak) :: state
    integer :: code
    integer, pointer :: from(:)
    integer(2), pointer :: to(:)
    CHECK(datatype == MPI_INTEGER .and. state == 2)
    call c_f_pointer(ADDRESS(memory), from, [position + count])
    call c_f_pointer(ADDRESS(stored), to, [count])
    to = int(from(position + 1:), 2)
    code = MPI_SUCCESS
  end subroutine
end module

program files
  use shorts
  implicit none
  integer, parameter :: ok = MPI_OFFSET_KIND
  HANDLE(MPI_File) :: file
  HANDLE(MPI_Datatype) :: tile, etype, filetype
  HANDLE(MPI_Request) :: request
  A_STATUS(status)
  character(MPI_MAX_DATAREP_STRING) :: datarep
  character(60) :: name
  integer, asynchronous :: numbers(4), got(2, 4)
  integer(2) :: narrow(4)
  integer(1) :: packed(16)
  integer(ak) :: position
  integer(ok) :: offset
  integer(ck) :: count
  integer :: i

  call begin()
  numbers = [(rank + ranks * i, i = 0, 3)]

  call MPI_Type_create_f90_real(15, MPI_UNDEFINED, etype, ierr)
  position = 0
  call MPI_Pack_external('external32 ', -2d0, 1_ck, etype, packed, 16_ak, position, ierr)
  CHECK(position == 8 .and. packed(1) == -64)
  count = 0
  call MPI_Pack(numbers(4:1:-1), 4_ck, MPI_INTEGER, packed, 16_ck, count, WORLD, ierr)
  count = 0
  call MPI_Unpack(packed, 16_ck, count, got(2, :), 4_ck, MPI_INTEGER, WORLD, ierr)
  CHECK(count == 16 .and. all(got(2, :) == numbers(4:1:-1)))

  write (name, '(a, i0)') '/tmp/farwin-fortran-', getpid()
  call MPI_Bcast(name, len(name), MPI_CHARACTER, 0, WORLD, ierr)
  call MPI_File_open(WORLD, name, MPI_MODE_RDONLY, MPI_INFO_NULL, file, ierr)
  CHECK(failed_with(MPI_ERR_NO_SUCH_FILE) .and. file == MPI_FILE_NULL)
  call MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL, ierr)
  call MPI_File_open(WORLD, name, MPI_MODE_CREATE + MPI_MODE_EXCL + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, file, ierr)
  call MPI_Type_create_darray(ranks, rank, 1, [int(4 * ranks, ck)], [MPI_DISTRIBUTE_CYCLIC], [MPI_DISTRIBUTE_DFLT_DARG], [ranks], MPI_ORDER_FORTRAN, MPI_INTEGER, tile, ierr)
  call MPI_Type_commit(tile, ierr)

  call REGISTER('same', NO_CONVERSION, NO_CONVERSION, extent_of, 4_ak, ierr)
  call MPI_File_set_view(file, 8_ok, MPI_INTEGER, tile, 'same', MPI_INFO_NULL, ierr)
  call MPI_File_get_view(file, offset, etype, filetype, datarep, ierr)
  CHECK(offset == 8 .and. etype == MPI_INTEGER .and. datarep == 'same')
  call MPI_File_write_all(file, numbers, 4_ck, MPI_INTEGER, status, ierr)
  call MPI_Get_elements(status, MPI_INTEGER, count, ierr)
  call MPI_File_get_position(file, offset, ierr)
  CHECK(count == 4 .and. offset == 4)

  call MPI_File_set_view(file, 8_ok, MPI_INTEGER, MPI_INTEGER, 'native', MPI_INFO_NULL, ierr)
  got = -1
#ifdef MPIF_H
  call MPI_File_read_at(file, 0_ok, got(1, :), 4_ck, MPI_INTEGER, status, ierr)
#else
  call MPI_File_iread_at_all(file, 0_ok, got(1, :), 4_ck, MPI_INTEGER, request, ierr)
  call MPI_Wait(request, status, ierr)
#endif
  CHECK(all(got(1, :) == [0, 1, 2, 3]) .and. all(got(2, :) == -1))
  call MPI_File_read_ordered_begin(file, got(2, 1:2), 2_ck, MPI_INTEGER, ierr)
  call MPI_File_read_ordered_end(file, got(2, 1:2), MPI_STATUS_IGNORE, ierr)
  CHECK(got(2, 2) == 2 * rank + 1)

  call REGISTER('short', NO_CONVERSION, shorten, extent_of, 2_ak, ierr)
  call MPI_File_set_view(file, 0_ok, MPI_INTEGER, tile, 'short', MPI_INFO_NULL, ierr)
  call MPI_File_set_atomicity(file, .true., ierr)
  call MPI_File_get_atomicity(file, flag, ierr)
  call MPI_File_write_at(file, 0_ok, numbers, 4_ck, MPI_INTEGER, status, ierr)
  call MPI_File_set_view(file, 0_ok, MPI_BYTE, MPI_BYTE, 'native', MPI_INFO_NULL, ierr)
  call MPI_File_read(file, narrow, 4_ck, MPI_INTEGER2, status, ierr)
  CHECK(flag .and. all(narrow == [0, 1, 2, 3]))
  call MPI_File_close(file, ierr)
  CHECK(file == MPI_FILE_NULL)
  call finish()
end program
