//! The modes in which a file is opened.

use std::ops::BitOr;

use farwin_engine::datatype::Direction;
use farwin_engine::{Result, ensure};

/// How a file is opened. The bits are those of the MPI standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(pub u32);

impl Mode {
    /// Every pointer starts at the end of the file.
    pub const APPEND: Self = Self(1);
    /// The file is made if it does not exist.
    pub const CREATE: Self = Self(2);
    /// The file is removed when it is closed.
    pub const DELETE_ON_CLOSE: Self = Self(4);
    /// With [`CREATE`](Self::CREATE), the file must not exist.
    pub const EXCLUSIVE: Self = Self(8);
    /// For reading only.
    pub const READ_ONLY: Self = Self(16);
    /// For reading and writing.
    pub const READ_WRITE: Self = Self(32);
    /// Only the shared pointer is used, and nothing seeks.
    pub const SEQUENTIAL: Self = Self(64);
    /// Nobody else has the file open.
    pub const UNIQUE_OPEN: Self = Self(128);
    /// For writing only.
    pub const WRITE_ONLY: Self = Self(256);

    /// Whether it has any of the bits of `other`.
    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(super) fn check(self) -> Result<()> {
        let (bits, rights) = (self.0, Self::READ_ONLY | Self::READ_WRITE | Self::WRITE_ONLY);
        ensure!(bits < 2 * Self::WRITE_ONLY.0, Amode, "the mode {bits:#x} has unknown bits");
        ensure!(
            (bits & rights.0).is_power_of_two(),
            Amode,
            "the mode {bits:#x} must have exactly one of read-only, read-write and write-only"
        );
        ensure!(
            !(self.has(Self::READ_ONLY) && self.has(Self::CREATE | Self::EXCLUSIVE)),
            Amode,
            "a file that is opened read-only cannot be created"
        );
        ensure!(
            !(self.has(Self::READ_WRITE) && self.has(Self::SEQUENTIAL)),
            Amode,
            "a sequential file is either read or written"
        );
        Ok(())
    }

    pub(super) fn check_allows(self, direction: Direction) -> Result<()> {
        match direction {
            Direction::Read => {
                ensure!(!self.has(Self::WRITE_ONLY), Access, "the file was opened write-only")
            }
            Direction::Write => {
                ensure!(!self.has(Self::READ_ONLY), ReadOnly, "the file was opened read-only")
            }
        }
        Ok(())
    }

    pub(super) fn check_random_access(self) -> Result<()> {
        ensure!(
            !self.has(Self::SEQUENTIAL),
            UnsupportedOperation,
            "the file was opened as sequential, so it can only be read or written at the shared pointer"
        );
        Ok(())
    }
}

impl BitOr for Mode {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
