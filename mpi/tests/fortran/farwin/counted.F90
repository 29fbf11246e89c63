! One put and one barrier for a profiler to see, and a barrier that it must not.
#include "../check.inc"

program counted
  use check
  implicit none
  HANDLE(MPI_Win) :: win
  integer, volatile :: cell

  call begin()
  call MPI_Win_create(cell, 4_ak, 4, MPI_INFO_NULL, WORLD, win, ierr)
  call MPI_Win_fence(0, win, ierr)
  call MPI_Put(ranks, 1, MPI_INTEGER, rank, 0_ak, 1, MPI_INTEGER, win, ierr)
  call MPI_Win_fence(0, win, ierr)
  CHECK(cell == ranks)
  call MPI_Barrier(WORLD, ierr)
  call PMPI_Barrier(WORLD, ierr)
  call finish()
end program
