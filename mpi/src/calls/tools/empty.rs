//! Performance variables, events, their sources and enumerations. There are none of each, so no index,
//! name or handle is valid. `farwin inspect` and the metrics have the counters.

use std::cell::Cell;

use super::refusal;
use crate::abi::*;
use crate::error::Result;
use crate::table::Table;

static SESSIONS: Table<()> = Table::new();

pub use self::{
    t_pvar_get_num as t_event_get_num, t_pvar_get_num as t_source_get_num,
    t_pvar_read as t_pvar_readreset, t_pvar_read as t_pvar_write, t_pvar_start as t_pvar_reset,
    t_pvar_start as t_pvar_stop,
};

pub fn t_pvar_get_num(count: &Cell<i32>) -> Result {
    count.set(0);
    Ok(())
}

pub fn t_pvar_session_create(session: &Cell<usize>) -> Result {
    Ok(SESSIONS.insert(()).map(|handle| session.set(handle))?)
}

pub fn t_pvar_session_free(session: &Cell<usize>) -> Result {
    check(session.get()).map(|()| _ = SESSIONS.remove(session.replace(MPI_T_PVAR_SESSION_NULL)))
}

pub fn t_pvar_start(session: usize, handle: usize) -> Result {
    check(session)?;
    if handle == MPI_T_PVAR_ALL_HANDLES { Ok(()) } else { Err(refusal(MPI_T_ERR_INVALID_HANDLE)) }
}

pub fn t_pvar_handle_alloc<A>(
    session: usize,
    _: i32,
    _: A,
    _: &Cell<usize>,
    _: &Cell<i32>,
) -> Result {
    check(session).and(Err(refusal(MPI_T_ERR_INVALID_INDEX)))
}

pub fn t_pvar_handle_free(session: usize, _: &Cell<usize>) -> Result {
    check(session).and(Err(refusal(MPI_T_ERR_INVALID_HANDLE)))
}

pub fn t_pvar_read<A>(session: usize, _: usize, _: A) -> Result {
    check(session).and(Err(refusal(MPI_T_ERR_INVALID_HANDLE)))
}

fn check(session: usize) -> Result {
    SESSIONS.get(session).copied().ok_or_else(|| refusal(MPI_T_ERR_INVALID_SESSION))
}

/// Functions that give `code` whatever their arguments, for each of which there is a letter.
macro_rules! invalid {
    ($code:ident: $($name:ident($($type:ident)+))+) => {$(
        pub fn $name<$($type),+>($(_: $type),+) -> Result {
            Err(refusal($code))
        }
    )+};
}

invalid! {
    MPI_T_ERR_INVALID_NAME:
    t_pvar_get_index(A B C)
    t_event_get_index(A B)
}

invalid! {
    MPI_T_ERR_INVALID_INDEX:
    t_pvar_get_info(A B C D E F G H I J K L M)
    t_source_get_info(A B C D E F G H I)
    t_source_get_timestamp(A B)
    t_event_get_info(A B C D E F G H I J K L)
    t_event_handle_alloc(A B C D)
}

invalid! {
    MPI_T_ERR_INVALID_HANDLE:
    t_enum_get_info(A B C D)
    t_enum_get_item(A B C D E)
    t_event_handle_free(A B C)
    t_event_handle_get_info(A B)
    t_event_handle_set_info(A B)
    t_event_register_callback(A B C D E)
    t_event_callback_get_info(A B C)
    t_event_callback_set_info(A B C)
    t_event_set_dropped_handler(A B)
    t_event_read(A B C)
    t_event_copy(A B)
    t_event_get_source(A B)
    t_event_get_timestamp(A B)
}
