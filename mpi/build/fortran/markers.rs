//! The constants that are pointers in C, such as `MPI_IN_PLACE`. In Fortran they are the variables
//! of one common block, and the library knows them by their addresses.

use super::{Binding, spellings};

const BLOCK: &str = "farwin_markers";

/// Each marker, its type and how many bytes it takes. Programs have this layout compiled in, and the
/// lengths of the arrays pad the block to its alignment.
const MARKERS: [(&str, Form, usize); 10] = [
    ("MPI_BOTTOM", Form::Integer, 4),
    ("MPI_IN_PLACE", Form::Integer, 4),
    ("MPI_UNWEIGHTED", Form::Integers, 12),
    ("MPI_BUFFER_AUTOMATIC", Form::Integer, 4),
    ("MPI_ERRCODES_IGNORE", Form::Integers, 4),
    ("MPI_ARGV_NULL", Form::Strings("1"), 4),
    ("MPI_ARGVS_NULL", Form::Strings("1, 1"), 4),
    ("MPI_WEIGHTS_EMPTY", Form::Integers, 28),
    ("MPI_STATUS_IGNORE", Form::Status, 32),
    ("MPI_STATUSES_IGNORE", Form::Statuses, 32),
];

#[derive(Clone, Copy)]
enum Form {
    Integer,
    Integers,
    /// Of this shape.
    Strings(&'static str),
    Status,
    Statuses,
}

pub fn declarations(binding: Binding) -> Vec<String> {
    let declare = |(name, form, size): (&str, Form, usize)| {
        let declaration = match (form, binding) {
            (Form::Integer, _) => format!("integer(4) :: {name}"),
            (Form::Integers, _) => format!("integer(4) :: {name}({})", size / 4),
            (Form::Strings(shape), _) => format!("character(len={size}) :: {name}({shape})"),
            (Form::Status, Binding::Classic) => format!("integer(4) :: {name}(MPI_STATUS_SIZE)"),
            (Form::Statuses, Binding::Classic) => {
                format!("integer(4) :: {name}(MPI_STATUS_SIZE, 1)")
            }
            (Form::Status, Binding::F08) => format!("type(MPI_Status) :: {name}"),
            (Form::Statuses, Binding::F08) => format!("type(MPI_Status) :: {name}(1)"),
        };
        [declaration, format!("common /{BLOCK}/ {name}")]
    };
    MARKERS.into_iter().flat_map(declare).collect()
}

pub fn in_rust() -> String {
    let (mut offset, mut meanings) = (0, String::new());
    for (name, _, size) in MARKERS {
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
