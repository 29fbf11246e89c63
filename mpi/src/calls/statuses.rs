//! The fields of a status.

use std::cell::Cell;

use crate::abi::*;
use crate::arguments::Integer;
use crate::error::Result;

pub fn get_count<N: Integer>(
    status: &Cell<Status>,
    datatype: DatatypeHandle,
    count: &Cell<N>,
) -> Result {
    let (size, each) = (status.get().size(), datatype.get()?.size());
    count.set(N::or_undefined(match each {
        0 => 0,
        _ if size.is_multiple_of(each) => size / each,
        _ => usize::MAX,
    }));
    Ok(())
}

pub fn test_cancelled(status: &Cell<Status>, flag: &Cell<i32>) -> Result {
    flag.set(status.get().is_cancelled().into());
    Ok(())
}

pub fn status_set_cancelled(status: &Cell<Status>, flag: i32) -> Result {
    status.set(status.get().cancelled(flag != 0));
    Ok(())
}

macro_rules! fields {
    ($($field:ident: $get:ident $set:ident,)+) => {$(
        pub fn $get(status: &Cell<Status>, value: &Cell<i32>) -> Result {
            value.set(status.get().$field);
            Ok(())
        }

        pub fn $set(status: &Cell<Status>, value: i32) -> Result {
            let mut changed = status.get();
            changed.$field = value;
            status.set(changed);
            Ok(())
        }
    )+};
}

fields! {
    source: status_get_source status_set_source,
    tag: status_get_tag status_set_tag,
    error: status_get_error status_set_error,
}
