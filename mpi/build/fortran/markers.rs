//! The constants that are pointers in C, such as `MPI_IN_PLACE`. In Fortran they are the variables
//! of one common block, and the library knows them by their addresses.

use super::{Binding, spellings};
use crate::api::{Api, Constant};

const BLOCK: &str = "farwin_markers";

/// Each marker, and how many bytes it takes. The weights pad the block to its alignment.
fn markers(api: &Api) -> impl Iterator<Item = (&Constant, usize)> {
    api.constants.iter().filter_map(|constant| match constant.kind {
        "void *" => Some((constant, 4)),
        "int *" => Some((constant, 28)),
        "Status *" => Some((constant, 32)),
        _ => None,
    })
}

pub fn declarations(api: &Api, binding: Binding) -> Vec<String> {
    let declare = |(Constant { kind, name, .. }, size): (&Constant, usize)| {
        let declaration = match (*kind, binding, *name == "MPI_STATUSES_IGNORE") {
            ("void *", ..) => format!("integer(4) :: {name}"),
            ("int *", ..) => format!("integer(4) :: {name}({})", size / 4),
            (_, Binding::Classic, false) => format!("integer(4) :: {name}(MPI_STATUS_SIZE)"),
            (_, Binding::Classic, true) => format!("integer(4) :: {name}(MPI_STATUS_SIZE, 1)"),
            (_, Binding::F08, false) => format!("type(MPI_Status) :: {name}"),
            (_, Binding::F08, true) => format!("type(MPI_Status) :: {name}(1)"),
        };
        [declaration, format!("common /{BLOCK}/ {name}")]
    };
    markers(api).flat_map(declare).collect()
}

pub fn in_rust(api: &Api) -> String {
    let (mut offset, mut meanings) = (0, String::new());
    for (Constant { name, .. }, size) in markers(api) {
        meanings += &format!("({offset}, crate::abi::{name}), ");
        offset += size;
    }
    let block = |(number, name)| {
        let definition = format!("static mut BLOCK_{number}: Block = Block::INITIAL;\n");
        (
            format!("#[unsafe(export_name = {name:?})] {definition}"),
            format!("&raw const BLOCK_{number}, "),
        )
    };
    let (blocks, addresses): (String, String) =
        spellings(BLOCK).into_iter().enumerate().map(block).unzip();
    format!(
        "const SIZE: usize = {offset};
         /// The offset of each variable, and the C constant that it stands for.
         const MEANINGS: &[(usize, usize)] = &[{meanings}];
         {blocks}
         #[inline(always)]
         fn blocks() -> [*const Block; 4] {{ [{addresses}] }}"
    )
}
