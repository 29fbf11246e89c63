! Attributes and error handlers, with callbacks of the program and predefined ones.
#include "../check.inc"

module recorders
  use check
  implicit none
  integer(ak), parameter :: wide = 2_ak**40 + 5, state = -2_ak**35
  integer(ak) :: deleted = 0
  integer :: its_object, its_keyval, its_code
contains
  subroutine add_state(comm, keyval, extra, old, new, copied, code)
    HANDLE(MPI_Comm) :: comm
    integer :: keyval, code
    integer(ak) :: extra, old, new
    logical :: copied
    CHECK(comm == WORLD .and. keyval == its_keyval)
    new = old + extra
    copied = .true.
    code = MPI_SUCCESS
  end subroutine

  subroutine note_deletion(comm, keyval, value, extra, code)
    HANDLE(MPI_Comm) :: comm
    integer :: keyval, code
    integer(ak) :: value, extra
    CHECK(keyval == its_keyval .and. extra == state)
    its_object = AS_INTEGER(comm)
    deleted = value
    code = its_code
  end subroutine

  subroutine note_window_deletion(win, keyval, value, extra, code)
    HANDLE(MPI_Win) :: win
    integer :: keyval, code
    integer(ak) :: value, extra
    CHECK(keyval == its_keyval .and. extra == state)
    its_object = AS_INTEGER(win)
    deleted = value
    code = MPI_SUCCESS
  end subroutine

#ifndef USE_F08
  subroutine add_integer(comm, keyval, extra, old, new, copied, code)
    integer :: comm, keyval, extra, old, new, code
    logical :: copied
    CHECK(comm == WORLD .and. keyval == its_keyval)
    new = old + extra
    copied = .true.
    code = MPI_SUCCESS
  end subroutine
#endif

  subroutine on_comm_error(comm, code)
    HANDLE(MPI_Comm) :: comm
    integer :: code
    its_object = AS_INTEGER(comm)
    its_code = code
  end subroutine

  subroutine on_win_error(win, code)
    HANDLE(MPI_Win) :: win
    integer :: code
    its_object = AS_INTEGER(win)
    its_code = code
  end subroutine
end module

program callbacks
  use recorders
  implicit none
  HANDLE(MPI_Comm) :: copy
  HANDLE(MPI_Win) :: win
  integer(ak) :: value
  integer :: kept, dropped, object

  call begin()
  call communicators_have_predefined_attributes()
  call callbacks_get_address_sized_values()
  call predefined_callbacks_copy_or_do_not()
  call predefined_callbacks_can_be_called()
#ifndef USE_F08
  call old_attributes_are_integers()
#endif
  call handlers_get_the_handle_and_the_code()
  call finish()

contains

  subroutine communicators_have_predefined_attributes()
    call MPI_Comm_get_attr(WORLD, MPI_TAG_UB, value, flag, ierr)
    CHECK(flag .and. value >= 32767 .and. value <= huge(0))
    call MPI_Comm_get_attr(WORLD, MPI_IO, value, flag, ierr)
    CHECK(flag .and. value == MPI_ANY_SOURCE)
    call MPI_Comm_get_attr(WORLD, MPI_WTIME_IS_GLOBAL, value, flag, ierr)
    CHECK(flag .and. (value == 0 .or. value == 1))
  end subroutine

  subroutine callbacks_get_address_sized_values()
    its_code = MPI_SUCCESS
    call MPI_Comm_create_keyval(add_state, note_deletion, its_keyval, state, ierr)
    call MPI_Comm_set_attr(WORLD, its_keyval, wide, ierr)
    call MPI_Comm_dup(WORLD, copy, ierr)
    call MPI_Comm_get_attr(copy, its_keyval, value, flag, ierr)
    CHECK(flag .and. value == wide + state)
    object = AS_INTEGER(copy)
    call MPI_Comm_free(copy, ierr)
    CHECK(deleted == wide + state .and. its_object == object)
    call MPI_Comm_delete_attr(WORLD, its_keyval, ierr)
    call MPI_Comm_free_keyval(its_keyval, ierr)
    CHECK(deleted == wide .and. its_keyval == MPI_KEYVAL_INVALID)

    call MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, win, ierr)
    call MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, note_window_deletion, its_keyval, state, ierr)
    call MPI_Win_create_keyval(MPI_WIN_DUP_FN, MPI_WIN_NULL_DELETE_FN, kept, 0_ak, ierr)
    call MPI_Win_set_attr(win, its_keyval, -wide, ierr)
    call MPI_Win_set_attr(win, kept, wide, ierr)
    call MPI_Win_get_attr(win, kept, value, flag, ierr)
    CHECK(flag .and. value == wide)
    call MPI_Win_delete_attr(win, kept, ierr)
    call MPI_Win_get_attr(win, kept, value, flag, ierr)
    CHECK(.not. flag)
    call MPI_Win_free_keyval(kept, ierr)
    object = AS_INTEGER(win)
    call MPI_Win_free(win, ierr)
    CHECK(deleted == -wide .and. its_object == object)
  end subroutine

  subroutine predefined_callbacks_copy_or_do_not()
    HANDLE(MPI_Datatype) :: original, twin
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, kept, 0_ak, ierr)
    call MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, dropped, 0_ak, ierr)
    call MPI_Comm_set_attr(WORLD, kept, wide, ierr)
    call MPI_Comm_set_attr(WORLD, dropped, wide, ierr)
    call MPI_Comm_dup(WORLD, copy, ierr)
    call MPI_Comm_get_attr(copy, kept, value, flag, ierr)
    CHECK(flag .and. value == wide)
    call MPI_Comm_get_attr(copy, dropped, value, flag, ierr)
    CHECK(.not. flag)

    call MPI_Type_contiguous(2_ck, MPI_REAL, original, ierr)
    call MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, kept, 0_ak, ierr)
    call MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN, dropped, 0_ak, ierr)
    call MPI_Type_set_attr(original, kept, -wide, ierr)
    call MPI_Type_set_attr(original, dropped, wide, ierr)
    call MPI_Type_dup(original, twin, ierr)
    call MPI_Type_delete_attr(original, kept, ierr)
    call MPI_Type_get_attr(twin, kept, value, flag, ierr)
    CHECK(flag .and. value == -wide)
    call MPI_Type_get_attr(twin, dropped, value, flag, ierr)
    CHECK(.not. flag)
    call MPI_Type_free_keyval(dropped, ierr)
  end subroutine

#define COPIES(callback, object, given, result) result = 0; flag = .false.; ierr = -1; \
    call callback(object, kept, given, given, result, flag, ierr); \
    CHECK(flag .and. result == given .and. ierr == MPI_SUCCESS)
#define DROPS(callback, object, given, result) flag = .true.; ierr = -1; \
    call callback(object, kept, given, given, result, flag, ierr); \
    CHECK(.not. flag .and. ierr == MPI_SUCCESS)
#define DELETES(callback, object, given) ierr = -1; \
    call callback(object, kept, given, given, ierr); \
    CHECK(ierr == MPI_SUCCESS)

  subroutine predefined_callbacks_can_be_called()
    COPIES(MPI_COMM_DUP_FN, WORLD, wide, value)
    COPIES(MPI_TYPE_DUP_FN, MPI_REAL, wide, value)
    COPIES(MPI_WIN_DUP_FN, win, wide, value)
    DROPS(MPI_COMM_NULL_COPY_FN, WORLD, wide, value)
    DROPS(MPI_TYPE_NULL_COPY_FN, MPI_REAL, wide, value)
    DROPS(MPI_WIN_NULL_COPY_FN, win, wide, value)
    DELETES(MPI_COMM_NULL_DELETE_FN, WORLD, wide)
    DELETES(MPI_TYPE_NULL_DELETE_FN, MPI_REAL, wide)
    DELETES(MPI_WIN_NULL_DELETE_FN, win, wide)
  end subroutine

#ifndef USE_F08
  subroutine old_attributes_are_integers()
    ! MPICH writes to the second too.
    integer :: narrow(2)
    COPIES(MPI_DUP_FN, WORLD, -3, narrow(1))
    DROPS(MPI_NULL_COPY_FN, WORLD, -3, narrow(1))
    DELETES(MPI_NULL_DELETE_FN, WORLD, -3)

    call MPI_Keyval_create(add_integer, MPI_NULL_DELETE_FN, its_keyval, -10, ierr)
    call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, kept, 0, ierr)
    call MPI_Keyval_create(MPI_NULL_COPY_FN, MPI_NULL_DELETE_FN, dropped, 0, ierr)
    call MPI_Attr_put(WORLD, its_keyval, 3, ierr)
    call MPI_Attr_put(WORLD, kept, -4, ierr)
    call MPI_Attr_put(WORLD, dropped, 5, ierr)
    call MPI_Comm_dup(WORLD, copy, ierr)
    call MPI_Attr_get(copy, its_keyval, narrow(1), flag, ierr)
    CHECK(flag .and. narrow(1) == -7)
    call MPI_Attr_get(copy, dropped, narrow(1), flag, ierr)
    CHECK(.not. flag)
    call MPI_Comm_get_attr(copy, kept, value, flag, ierr)
    CHECK(flag .and. value == -4)
    call MPI_Comm_set_attr(copy, kept, wide, ierr)
    call MPI_Attr_get(copy, kept, narrow(1), flag, ierr)
    CHECK(flag .and. narrow(1) == 5)
    call MPI_Attr_delete(WORLD, its_keyval, ierr)
    call MPI_Keyval_free(its_keyval, ierr)
    CHECK(its_keyval == MPI_KEYVAL_INVALID)
  end subroutine
#endif

  subroutine handlers_get_the_handle_and_the_code()
    HANDLE(MPI_Errhandler) :: handler, found
    call MPI_Comm_create_errhandler(on_comm_error, handler, ierr)
    call MPI_Comm_set_errhandler(copy, handler, ierr)
    call MPI_Comm_get_errhandler(copy, found, ierr)
    call MPI_Comm_call_errhandler(copy, MPI_ERR_OTHER, ierr)
    CHECK(found == handler .and. its_object == AS_INTEGER(copy) .and. its_code == MPI_ERR_OTHER)
    call MPI_Send(rank, 1_ck, MPI_INTEGER, ranks, 0, copy, ierr)
    ierr = its_code
    CHECK(failed_with(MPI_ERR_RANK))

    call MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, win, ierr)
    call MPI_Win_create_errhandler(on_win_error, handler, ierr)
    call MPI_Win_set_errhandler(win, handler, ierr)
    call MPI_Win_get_errhandler(win, found, ierr)
    call MPI_Win_call_errhandler(win, MPI_ERR_ARG, ierr)
    CHECK(found == handler .and. its_object == AS_INTEGER(win) .and. its_code == MPI_ERR_ARG)
    call MPI_Errhandler_free(handler, ierr)
    CHECK(handler == MPI_ERRHANDLER_NULL)
    call MPI_Win_free(win, ierr)
  end subroutine
end program
