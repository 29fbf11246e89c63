! Every flavor of window, every access and every kind of epoch.
#include "../check.inc"

program windows
  use check
  implicit none
  HANDLE(MPI_Win) :: win

  call begin()
  call an_array_is_a_window()
  call atomics_return_the_old_value()
  call requests_complete_accesses()
  call a_dynamic_window_takes_addresses()
  call shared_query_gives_each_segment()
#ifndef USE_F08
  call an_address_may_be_an_integer()
#endif
  call finish()

contains

  subroutine an_array_is_a_window()
    double precision, volatile, save :: grid(3, 2), column(3), got
    HANDLE(MPI_Group) :: group
    HANDLE(MPI_Info) :: info
    integer(ak) :: base, value
    integer :: members
    grid = -1
    column = [1, 2, 3] + 10 * rank
    call MPI_Win_create(grid, 48_ak, 8_dk, MPI_INFO_NULL, WORLD, win, ierr)
    call MPI_Win_fence(MPI_MODE_NOPRECEDE, win, ierr)
    call MPI_Put(column, 3_ck, MPI_DOUBLE_PRECISION, right, 3_ak, 3_ck, MPI_DOUBLE_PRECISION, win, ierr)
    call MPI_Accumulate(column(2), 1_ck, MPI_REAL8, right, 0_ak, 1_ck, MPI_REAL8, MPI_SUM, win, ierr)
    call MPI_Win_fence(MPI_MODE_NOSUCCEED, win, ierr)
    CHECK(all(grid(:, 2) == [1, 2, 3] + 10 * left) .and. grid(1, 1) == 1 + 10 * left)

    call MPI_Win_post(group_of(left), 0, win, ierr)
    call MPI_Win_start(group_of(right), 0, win, ierr)
    call MPI_Get(got, 1_ck, MPI_DOUBLE_PRECISION, right, 5_ak, 1_ck, MPI_DOUBLE_PRECISION, win, ierr)
    call MPI_Win_complete(win, ierr)
    call MPI_Win_test(win, flag, ierr)
    if (.not. flag) call MPI_Win_wait(win, ierr)
    CHECK(got == column(3))

    call MPI_Get_address(grid, base, ierr)
    call MPI_Win_get_attr(win, MPI_WIN_BASE, value, flag, ierr)
    CHECK(flag .and. value == base)
    call MPI_Win_get_attr(win, MPI_WIN_SIZE, value, flag, ierr)
    CHECK(flag .and. value == 48)
    call MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, value, flag, ierr)
    CHECK(flag .and. value == 8)
    call MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, value, flag, ierr)
    CHECK(flag .and. value == MPI_WIN_FLAVOR_CREATE)
    call MPI_Win_get_attr(win, MPI_WIN_MODEL, value, flag, ierr)
    CHECK(flag .and. value == MPI_WIN_UNIFIED)

    call MPI_Win_get_group(win, group, ierr)
    call MPI_Group_size(group, members, ierr)
    CHECK(members == ranks)
    call MPI_Win_get_info(win, info, ierr)
    call MPI_Win_set_info(win, info, ierr)
    call MPI_Info_get_valuelen(info, 'accumulate_ordering', members, flag, ierr)
    CHECK(flag)
    call MPI_Win_free(win, ierr)
    CHECK(win == MPI_WIN_NULL)
  end subroutine

  subroutine atomics_return_the_old_value()
    integer(8), pointer, volatile :: cells(:)
    integer(8), volatile :: old, swapped, seen(2)
    integer(8), parameter :: wide = 2_8**40
    type(c_ptr) :: base
    call MPI_Win_allocate(16_ak, 8_dk, MPI_INFO_NULL, WORLD, base, win, ierr)
    call c_f_pointer(base, cells, [2])
    call MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win, ierr)
    cells = [wide, 7_8]
    call MPI_Win_unlock(rank, win, ierr)
    call MPI_Barrier(WORLD, ierr)

    call MPI_Win_lock_all(0, win, ierr)
    call MPI_Fetch_and_op(wide, old, MPI_INTEGER8, right, 0_ak, MPI_SUM, win, ierr)
    call MPI_Win_flush(right, win, ierr)
    call MPI_Compare_and_swap(9_8, 7_8, swapped, MPI_INTEGER8, right, 1_ak, win, ierr)
    call MPI_Win_flush_all(win, ierr)
    call MPI_Get_accumulate(MPI_BOTTOM, 0_ck, MPI_INTEGER8, seen, 2_ck, MPI_INTEGER8, right, 0_ak, &
                            2_ck, MPI_INTEGER8, MPI_NO_OP, win, ierr)
    call MPI_Win_flush_local(right, win, ierr)
    CHECK(old == wide .and. swapped == 7 .and. all(seen == [2 * wide, 9_8]))
    call MPI_Win_flush_local_all(win, ierr)
    call MPI_Barrier(WORLD, ierr)
    call MPI_Win_sync(win, ierr)
    CHECK(all(cells == seen))
    call MPI_Win_unlock_all(win, ierr)
    call MPI_Win_free(win, ierr)
  end subroutine

  subroutine requests_complete_accesses()
    complex, pointer :: cell
    complex, volatile :: before, after
    HANDLE(MPI_Request) :: requests(2)
    type(c_ptr) :: base
    call MPI_Alloc_mem(8_ak, MPI_INFO_NULL, base, ierr)
    call c_f_pointer(base, cell)
    call MPI_Win_create(cell, 8_ak, 1_dk, MPI_INFO_NULL, WORLD, win, ierr)
    call MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win, ierr)
    call MPI_Rput((1., 2.), 1_ck, MPI_COMPLEX, right, 0_ak, 1_ck, MPI_COMPLEX, win, requests(1), ierr)
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE, ierr)
    call MPI_Win_flush(right, win, ierr)
    call MPI_Raccumulate((1., 1.), 1_ck, MPI_COMPLEX, right, 0_ak, 1_ck, MPI_COMPLEX, MPI_SUM, win, &
                         requests(1), ierr)
    call MPI_Rget_accumulate((2., 0.), 1_ck, MPI_COMPLEX, before, 1_ck, MPI_COMPLEX, right, 0_ak, &
                             1_ck, MPI_COMPLEX, MPI_SUM, win, requests(2), ierr)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierr)
    call MPI_Win_flush(right, win, ierr)
    call MPI_Rget(after, 1_ck, MPI_COMPLEX, right, 0_ak, 1_ck, MPI_COMPLEX, win, requests(1), ierr)
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE, ierr)
    CHECK(before == (2., 3.) .and. after == (4., 3.) .and. all(requests == MPI_REQUEST_NULL))
    call MPI_Win_unlock(right, win, ierr)
    call MPI_Win_free(win, ierr)
    call MPI_Free_mem(cell, ierr)
  end subroutine

  subroutine a_dynamic_window_takes_addresses()
    character(6), volatile :: word
    integer(ak) :: own, theirs
    word = '......'
    call MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, win, ierr)
    call MPI_Win_attach(win, word, 6_ak, ierr)
    call MPI_Get_address(word, own, ierr)
    CHECK(MPI_Aint_diff(MPI_Aint_add(own, 2_ak**33), own) == 2_ak**33)
    call MPI_Sendrecv(own, 1_ck, MPI_AINT, left, 0, theirs, 1_ck, MPI_AINT, right, 0, WORLD, &
                      MPI_STATUS_IGNORE, ierr)
    call MPI_Win_fence(0, win, ierr)
    call MPI_Put('far', 3_ck, MPI_CHARACTER, right, MPI_Aint_add(theirs, 2_ak), 3_ck, MPI_CHARACTER, win, ierr)
    call MPI_Win_fence(MPI_MODE_NOSUCCEED, win, ierr)
#ifndef MPIF_H
    call MPI_F_sync_reg(word)
#endif
    CHECK(word == '..far.')
    call MPI_Win_detach(win, word, ierr)
    call MPI_Win_free(win, ierr)
  end subroutine

  subroutine shared_query_gives_each_segment()
    integer, pointer, volatile :: own(:), theirs(:)
    integer(ak) :: bytes
    integer(dk) :: unit
    type(c_ptr) :: base
    call MPI_Win_allocate_shared(4_ak * (rank + 1), 4_dk, MPI_INFO_NULL, WORLD, base, win, ierr)
    call c_f_pointer(base, own, [rank + 1])
    own = rank
    call MPI_Win_fence(0, win, ierr)
    call MPI_Win_shared_query(win, right, bytes, unit, base, ierr)
    call c_f_pointer(base, theirs, [right + 1])
    CHECK(bytes == 4 * (right + 1) .and. unit == 4 .and. all(theirs == right))
    call MPI_Win_free(win, ierr)
  end subroutine

#ifndef USE_F08
  subroutine an_address_may_be_an_integer()
    integer(ak) :: address, base, bytes
    integer :: unit
    integer, pointer :: cell
    call MPI_Win_allocate(4_ak, 4, MPI_INFO_NULL, WORLD, address, win, ierr)
    call MPI_Win_get_attr(win, MPI_WIN_BASE, base, flag, ierr)
    CHECK(address == base)
    call MPI_Win_free(win, ierr)
    call MPI_Win_allocate_shared(4_ak, 4, MPI_INFO_NULL, WORLD, address, win, ierr)
    call MPI_Win_shared_query(win, rank, bytes, unit, base, ierr)
    CHECK(address == base .and. bytes == 4 .and. unit == 4)
    call MPI_Win_free(win, ierr)
    call MPI_Alloc_mem(4_ak, MPI_INFO_NULL, address, ierr)
    call c_f_pointer(transfer(address, c_null_ptr), cell)
    cell = 1
    call MPI_Free_mem(cell, ierr)
    CHECK(ierr == MPI_SUCCESS)
  end subroutine
#endif
end program
