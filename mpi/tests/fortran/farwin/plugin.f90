! A library for c/farwin/host.c.
subroutine step(is_first, is_last) bind(C)
  use, intrinsic :: iso_c_binding, only: c_bool
  use mpi_f08
  implicit none
  logical(c_bool), value :: is_first, is_last
  integer :: total, ranks
  if (is_first) call MPI_Init()
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  total = 3
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
  if (total /= 3 * ranks) error stop 'MPI_IN_PLACE was taken for data'
  if (is_last) call MPI_Finalize()
  if (is_last) print '(a)', 'passed'
end subroutine
