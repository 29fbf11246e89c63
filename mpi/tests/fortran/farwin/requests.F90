! A call for each kind of argument that point to point, sessions and the extensions add.
#include "../check.inc"

module work
  use check
  implicit none
  integer :: handled = 0, freed = 0
  logical :: was_complete = .true.
contains
  subroutine query(state, status, code)
    integer(ak) :: state
    A_STATUS(status)
    integer :: code
    call MPI_Status_set_tag(status, int(state), code)
  end subroutine

  subroutine release(state, code)
    integer(ak) :: state
    integer :: code
    freed = int(state)
    code = MPI_SUCCESS
  end subroutine

  subroutine cancel(state, complete, code)
    integer(ak) :: state
    logical :: complete
    integer :: code
    was_complete = complete
    code = MPI_SUCCESS
  end subroutine

  subroutine on_error(session, code)
    HANDLE(MPI_Session) :: session
    integer :: code
    handled = code
  end subroutine
end module

program requests
  use work
  implicit none
  HANDLE(MPI_Request) :: pair(2)
  A_STATUS(status)
  integer :: index

  call begin()
  call a_generalised_request_calls_back()
  call a_buffer_comes_back()
  call persistent_and_matched_messages_arrive()
  call a_session_names_its_sets()
  call extensions_work_and_spawning_is_refused()
  call finish()

contains

  subroutine a_generalised_request_calls_back()
    pair(1) = MPI_REQUEST_NULL
    call MPI_Grequest_start(query, release, cancel, 7_ak, pair(2), ierr)
    call MPI_Cancel(pair(2), ierr)
    call MPI_Grequest_complete(pair(2), ierr)
    call MPI_Request_get_status_any(2, pair, index, flag, status, ierr)
    CHECK(flag .and. index == 2 .and. freed == 0 .and. .not. was_complete)
    call MPI_Wait(pair(2), status, ierr)
    CHECK(FIELD(status, MPI_TAG) == 7 .and. freed == 7)
#ifdef USE_F08
    block
      integer :: old(MPI_STATUS_SIZE)
      call MPI_Status_f082f(status, old)
      old(MPI_TAG) = old(MPI_TAG) + 1
      call MPI_Status_f2f08(old, status)
      CHECK(status%MPI_TAG == 8)
    end block
#endif
  end subroutine

  subroutine a_buffer_comes_back()
    integer, target, save :: room(200) = 5
    integer(ck) :: len
    integer :: got
    call MPI_Buffer_attach(room, 800_ck, ierr)
    call MPI_Bsend(rank, 1, MPI_INTEGER, right, 0, WORLD, ierr)
    call MPI_Recv(got, 1, MPI_INTEGER, left, 0, WORLD, status, ierr)
#ifdef USE_F08
    block
      type(c_ptr) :: address
      call MPI_Buffer_detach(address, len)
      CHECK(c_associated(address, c_loc(room)))
    end block
#else
    call MPI_Buffer_detach(room, len, ierr)
#endif
    CHECK(got == left .and. len == 800 .and. all(room == 5))
    call MPI_Comm_attach_buffer(WORLD, MPI_BUFFER_AUTOMATIC, 0, ierr)
    call MPI_Bsend(room, 200, MPI_INTEGER, rank, 0, WORLD, ierr)
    call MPI_Recv(room, 200, MPI_INTEGER, rank, 0, WORLD, status, ierr)
  end subroutine

  subroutine persistent_and_matched_messages_arrive()
    integer, volatile :: sent(2), got(2)
    HANDLE(MPI_Message) :: message
    sent = [rank, 9]
    call MPI_Psend_init(sent, 2, 1_MPI_COUNT_KIND, MPI_INTEGER, right, 0, WORLD, MPI_INFO_NULL, pair(1), ierr)
    call MPI_Precv_init(got, 1, 2_MPI_COUNT_KIND, MPI_INTEGER, left, 0, WORLD, MPI_INFO_NULL, pair(2), ierr)
    call MPI_Startall(2, pair, ierr)
    call MPI_Pready_list(2, [1, 0], pair(1), ierr)
    call MPI_Waitall(2, pair, MPI_STATUSES_IGNORE, ierr)
    CHECK(all(got == [left, 9]) .and. pair(1) /= MPI_REQUEST_NULL)
    call MPI_Send(sent, 1, MPI_INTEGER, left, 1, WORLD, ierr)
    call MPI_Mprobe(right, 1, WORLD, message, MPI_STATUS_IGNORE, ierr)
    call MPI_Mrecv(got, 1, MPI_INTEGER, message, status, ierr)
    CHECK(got(1) == right .and. message == MPI_MESSAGE_NULL)
  end subroutine

  subroutine a_session_names_its_sets()
    HANDLE(MPI_Errhandler) :: handler
    HANDLE(MPI_Session) :: session
    HANDLE(MPI_Group) :: group
    character(20) :: name
    integer :: len
    call MPI_Session_create_errhandler(on_error, handler, ierr)
    call MPI_Session_init(MPI_INFO_NULL, handler, session, ierr)
    len = 20
    call MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, len, name, ierr)
    CHECK(name == 'mpi://WORLD' .and. len == 11)
    call MPI_Group_from_session_pset(session, name, group, ierr)
    call MPI_Group_size(group, len, ierr)
    call MPI_Group_from_session_pset(session, 'other', group, ierr)
    CHECK(len == ranks .and. handled == MPI_ERR_ARG)
    call MPI_Session_finalize(session, ierr)
  end subroutine

  subroutine a_put_notifies()
    HANDLE(MPI_Win) :: win
    integer, volatile, save :: cell = -1
    integer(MPI_COUNT_KIND) :: count
    call MPI_Win_create(cell, 4_ak, 4, MPI_INFO_NULL, WORLD, win, ierr)
    call MPI_Win_lock_all(0, win, ierr)
    call MPIX_Put_notify(rank, 1, MPI_INTEGER, right, 0_ak, 1, MPI_INTEGER, 2, win, ierr)
    call MPI_Win_flush_local(right, win, ierr)
    call MPIX_Win_wait_notifications(win, 2, 1_MPI_COUNT_KIND, left, count, ierr)
    CHECK(count == 1 .and. cell == left)
    call MPIX_Win_get_notifications(win, 1, count, ierr)
    CHECK(count == 0)
    call MPI_Win_unlock_all(win, ierr)
    call MPI_Win_free(win, ierr)
  end subroutine

  subroutine extensions_work_and_spawning_is_refused()
    HANDLE(MPI_Comm) :: comm
    HANDLE(MPI_Group) :: group
    integer :: bits, number
    bits = merge(6, 7, rank == 0)
    call MPIX_Comm_agree(WORLD, bits, ierr)
    number = -1
    call MPIX_Comm_ack_failed(WORLD, ranks, number, ierr)
    CHECK(bits == 6 .and. number == 0)
    call MPIX_Comm_get_failed(WORLD, group, ierr)
    call MPI_Group_size(group, number, ierr)
    CHECK(ierr == MPI_SUCCESS .and. number == 0)
    call a_put_notifies()
    call MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN, ierr)
    call MPI_Comm_spawn('true', MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, WORLD, comm, MPI_ERRCODES_IGNORE, ierr)
    CHECK(failed_with(MPI_ERR_UNSUPPORTED_OPERATION))
    call MPI_Comm_spawn_multiple(1, ['true'], MPI_ARGVS_NULL, [1], [MPI_INFO_NULL], 0, WORLD, comm, MPI_ERRCODES_IGNORE, ierr)
    CHECK(failed_with(MPI_ERR_UNSUPPORTED_OPERATION))
    call MPIX_Comm_shrink(WORLD, comm, ierr)
    call MPIX_Comm_revoke(comm, ierr)
    call MPI_Send(rank, 1, MPI_INTEGER, right, 0, comm, ierr)
    CHECK(failed_with(MPIX_ERR_REVOKED))
  end subroutine
end program
