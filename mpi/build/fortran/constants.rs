//! Declares the constants, one statement to a line.

use super::Binding;
use crate::api::{Api, Buffers, Constant, HANDLES};

const KINDS: [(&str, i32); 4] = [("INTEGER", 4), ("ADDRESS", 8), ("OFFSET", 8), ("COUNT", 8)];

/// Whether sections with gaps suit every call, and the compiler knows that a buffer is kept.
const OF_DESCRIPTORS: [&str; 2] = ["MPI_SUBARRAYS_SUPPORTED", "MPI_ASYNC_PROTECTS_NONBLOCKING"];

/// Those that are not handles.
pub fn numbers(api: &Api, buffers: Buffers) -> Vec<String> {
    let number = |Constant { name, value, .. }: &Constant| {
        let value: i32 = value.parse().expect("an integer constant is decimal");
        match name.strip_prefix("MPI_F_") {
            Some("STATUS_SIZE") => integer("MPI_STATUS_SIZE", value),
            Some(field) => integer(&format!("MPI_{field}"), value + 1),
            // C's limits count a terminator.
            None if name.starts_with("MPI_MAX_") => integer(name, value - 1),
            None => integer(name, value),
        }
    };
    let numbers = api.constants.iter().filter(|it| matches!(it.kind, "int" | "error")).map(number);
    let offsets = api.constants.iter().filter(|it| it.kind == "Offset");
    let offsets = offsets.map(|it| format!("integer(8), parameter :: {} = {}", it.name, it.value));
    let kinds = KINDS.map(|(name, kind)| integer(&format!("MPI_{name}_KIND"), kind));
    let truth = buffers == Buffers::Described;
    let flags = OF_DESCRIPTORS.map(|name| format!("logical, parameter :: {name} = .{truth}."));
    kinds.into_iter().chain(flags).chain(numbers).chain(offsets).collect()
}

pub fn handles(api: &Api, binding: Binding) -> Vec<String> {
    let handle = |Constant { kind, name, value, .. }: &Constant| {
        let value = i32::from_str_radix(&value[2..], 16).expect("a handle is hexadecimal");
        match binding {
            Binding::Classic => integer(name, value),
            Binding::F08 => format!("type(MPI_{kind}), parameter :: {name} = MPI_{kind}({value})"),
        }
    };
    api.constants.iter().filter(|it| HANDLES.contains(&it.kind)).map(handle).collect()
}

fn integer(name: &str, value: i32) -> String {
    format!("integer(4), parameter :: {name} = {value}")
}
