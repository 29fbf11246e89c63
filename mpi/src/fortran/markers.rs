//! The common block whose variables stand for `MPI_BOTTOM`, `MPI_IN_PLACE` and their like.
//!
//! It is exported under each spelling of its name. The dynamic linker gives the program and the
//! library the same copy of the one that the program uses.

/// Compilers align a common block for their widest vectors.
#[repr(C, align(64))]
struct Block([u8; SIZE]);

impl Block {
    /// A linker binds a common block to initialised data. Beside zeros it would give each of the
    /// program's shared libraries a block of its own, which this library might never see.
    const INITIAL: Self = Self([0xff; SIZE]);
}

const _: () = assert!(size_of::<Block>() == SIZE, "a linker warns if the sizes differ");

include!(concat!(env!("OUT_DIR"), "/fortran_markers.rs"));

/// The C constant that `pointer` stands for, or else `pointer`.
#[inline(always)]
pub fn unmarked<T>(pointer: *mut T) -> *mut T {
    let offsets = blocks().map(|block| pointer.addr().wrapping_sub(block.addr()));
    let offset = offsets.into_iter().find(|&offset| offset < SIZE);
    let meaning = offset.and_then(|offset| MEANINGS.iter().find(|(known, _)| *known == offset));
    meaning.map_or(pointer, |&(_, constant)| std::ptr::without_provenance_mut(constant))
}
