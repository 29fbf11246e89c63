//! Writes the three Fortran bindings: `mpif.h`, `use mpi` and `use mpi_f08`.
//!
//! They only declare: every procedure and variable is in the library.
//! Kinds are explicit, so that options such as `-fdefault-real-8` do not change what is declared.

mod constants;
mod exports;
mod header;
mod interface;
pub mod markers;
mod modules;

pub use exports::exports;
pub use header::header;
pub use modules::modules;

use crate::api::{Api, Constant, Function, Parameter, Width};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    /// `mpif.h` and `use mpi`, whose handles are integers.
    Classic,
    F08,
}

impl Binding {
    /// What MPI adds to the name of a procedure that takes descriptors.
    fn described_suffix(self) -> &'static str {
        if self == Self::F08 { "_f08ts" } else { "_fts" }
    }
}

/// The operators on `mpi_f08`'s handles, as Fortran, as Rust, and in the names of their functions.
const COMPARISONS: [(&str, &str, &str); 2] = [("==", "==", "equal"), ("/=", "!=", "unequal")];

/// The linker names that compilers give to an external name.
fn spellings(name: &str) -> [String; 4] {
    let lower = name.to_lowercase();
    [name.to_uppercase(), format!("{lower}_"), format!("{lower}__"), lower]
}

/// Each predefined callback, with the description and the form of its type.
fn predefined_callbacks(api: &Api) -> impl Iterator<Item = (&Constant, &Function, Width)> {
    api.constants.iter().filter_map(|constant| {
        let kind = constant.kind.strip_suffix(" *")?;
        let mut forms = api.callbacks.iter().flat_map(Function::forms);
        let (callback, width) = forms.find(|(it, width)| it.name_in(*width) == kind)?;
        Some((constant, callback, width))
    })
}

impl Function {
    /// Without `ierror`.
    fn dummies(&self, width: Width) -> impl Iterator<Item = &Parameter> {
        self.parameters(width).filter(|it| !matches!(it.kind, "argc" | "argv"))
    }

    fn has_ierror(&self) -> bool {
        self.result.is_none() && !self.is_variadic
    }

    fn has_cptr_form(&self) -> bool {
        self.dummies(Width::Plain).any(|it| it.kind == "pointer")
    }

    /// The kind of its result, unless it is a subroutine.
    fn value(&self) -> Option<&'static str> {
        self.result.filter(|&kind| kind != "void")
    }
}
