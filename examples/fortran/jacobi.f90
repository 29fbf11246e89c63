! Finds the steady temperature of a rod whose ends are held at 0 and 1, by Jacobi's method.
!
! Each rank has a stretch of the rod, with a ghost cell at each end, as a window. In each sweep it
! puts its edge cells into its neighbours' ghosts. The answer is a straight line, which it checks.
!
!   farwin fc -O2 examples/fortran/jacobi.f90 -o jacobi
!   farwin run -n 4 ./jacobi
program jacobi
  use, intrinsic :: iso_c_binding, only: c_ptr, c_f_pointer
  use, intrinsic :: iso_fortran_env, only: real64
  use mpi_f08
  implicit none

  integer, parameter :: cells = 4, bytes = storage_size(1.0_real64) / 8
  integer(MPI_ADDRESS_KIND), parameter :: left_ghost = 0, right_ghost = cells + 1
  real(real64), parameter :: settled = 1e-9_real64, tolerance = 1e-4_real64

  ! The library reads and writes the rod between calls, which the compiler must be told.
  real(real64), pointer, asynchronous :: memory(:), rod(:)
  real(real64) :: next(cells), change, error
  type(c_ptr) :: base
  type(MPI_Win) :: win
  integer :: rank, ranks, left, right, sweeps, i

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  left = merge(MPI_PROC_NULL, rank - 1, rank == 0)
  right = merge(MPI_PROC_NULL, rank + 1, rank == ranks - 1)

  ! Memory that the library allocates is the fastest: ranks on the same host map it.
  call MPI_Win_allocate((right_ghost + 1) * bytes, bytes, MPI_INFO_NULL, MPI_COMM_WORLD, base, win)
  call c_f_pointer(base, memory, [cells + 2])
  rod(0:) => memory
  rod = 0
  if (right == MPI_PROC_NULL) rod(right_ghost) = 1

  sweeps = 0
  change = 1
  do while (change > settled)
    call MPI_Win_fence(MPI_MODE_NOPRECEDE, win)
    call MPI_Put(rod(1), 1, MPI_REAL8, left, right_ghost, 1, MPI_REAL8, win)
    call MPI_Put(rod(cells), 1, MPI_REAL8, right, left_ghost, 1, MPI_REAL8, win)
    call MPI_Win_fence(MPI_MODE_NOSUCCEED, win)

    next = (rod(0:cells - 1) + rod(2:cells + 1)) / 2
    change = maxval(abs(next - rod(1:cells)))
    rod(1:cells) = next
    call MPI_Allreduce(MPI_IN_PLACE, change, 1, MPI_REAL8, MPI_MAX, MPI_COMM_WORLD)
    sweeps = sweeps + 1
  end do

  error = maxval(abs(next - [(rank * cells + i, i=1, cells)] / (ranks * cells + 1.0_real64)))
  if (error > tolerance) error stop 'the temperature is not a straight line'
  call MPI_Win_free(win)
  if (rank == 0) print '(a, i0, a)', 'a straight line after ', sweeps, ' sweeps'
  call MPI_Finalize()
end program
