//! Writes `mpif.h`.

use super::interface::scalar_type;
use super::{Binding, constants, markers, predefined_callbacks};
use crate::api::{Api, Buffers, Language, Width};

const HEADING: &str = "\
! The Fortran binding of farwin. Generated from the tables in mpi/api.
";

/// It is valid in both source forms, since each statement is within columns 7 to 72 of one line.
pub fn header(api: &Api) -> String {
    let mut statements = constants::numbers(api, Buffers::ByAddress);
    statements.extend(constants::handles(api, Binding::Classic));
    statements.extend(markers::declarations(Binding::Classic));
    let callbacks = predefined_callbacks(api).filter(|&(.., width)| width == Width::Plain);
    statements.extend(callbacks.map(|(it, ..)| format!("external {}", it.name)));
    for function in api.functions(Language::Fortran) {
        if let Some(kind) = function.value() {
            let (result, name) = (scalar_type(kind, Binding::Classic), function.name);
            statements.push(format!("{result}, external :: MPI_{name}, PMPI_{name}"));
        }
    }
    let line = |statement: &String| {
        assert!(statement.len() <= 66, "{statement} is too long for fixed form");
        format!("      {statement}\n")
    };
    HEADING.to_owned() + &statements.iter().map(line).collect::<String>()
}
