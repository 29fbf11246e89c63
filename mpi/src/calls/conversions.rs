//! Handles as integers, which they are already. An invalid one is found where it is used.

use crate::abi::*;

macro_rules! conversions {
    ($($handle:ident: $to:ident $from:ident,)+) => {$(
        pub fn $to(handle: $handle) -> i32 {
            handle.0.try_into().unwrap_or(0)
        }

        pub fn $from(integer: i32) -> $handle {
            $handle(integer as usize)
        }
    )+};
}

conversions! {
    CommHandle: comm_toint comm_fromint,
    WinHandle: win_toint win_fromint,
    DatatypeHandle: type_toint type_fromint,
    GroupHandle: group_toint group_fromint,
    InfoHandle: info_toint info_fromint,
    OpHandle: op_toint op_fromint,
    RequestHandle: request_toint request_fromint,
    ErrhandlerHandle: errhandler_toint errhandler_fromint,
    FileHandle: file_toint file_fromint,
    MessageHandle: message_toint message_fromint,
    SessionHandle: session_toint session_fromint,
}
