C     Fixed form, in the style of FORTRAN 77. The program profiles its
C     own barriers, of which there are two. It makes no call from C.
      PROGRAM OLD
      INCLUDE 'mpif.h'
      INTEGER SEEN
      COMMON /COUNTS/ SEEN
      DIMENSION X(2)
      SEEN = 0
      CALL MPI_INIT(IERR)
      CALL MPI_COMM_RANK(MPI_COMM_WORLD, ME, IERR)
      CALL MPI_COMM_SIZE(MPI_COMM_WORLD, N, IERR)
      CALL MPI_BARRIER(MPI_COMM_WORLD, IERR)
      K = 1
      X(1) = 2.0
      X(2) = 3.0
      CALL MPI_ALLREDUCE(MPI_IN_PLACE, K, 1, MPI_INTEGER, MPI_SUM,
     &                   MPI_COMM_WORLD, IERR)
      CALL MPI_ALLREDUCE(MPI_IN_PLACE, X, 2, MPI_REAL, MPI_SUM,
     &                   MPI_COMM_WORLD, IERR)
      CALL MPI_BARRIER(MPI_COMM_WORLD, IERR)
      IF (K .NE. N .OR. NINT(X(2)) .NE. 3 * N) STOP 1
      IF (SEEN .NE. 2) STOP 2
      CALL MPI_FINALIZE(IERR)
      IF (ME .EQ. 0) PRINT '(A)', 'passed'
      END

      SUBROUTINE MPI_BARRIER(ICOMM, IERR)
      INTEGER SEEN
      COMMON /COUNTS/ SEEN
      SEEN = SEEN + 1
      CALL PMPI_BARRIER(ICOMM, IERR)
      END
