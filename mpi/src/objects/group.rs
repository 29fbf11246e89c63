//! Groups.

use std::sync::LazyLock;

use farwin::raw::Group;

use crate::abi::*;
use crate::error::{Result, invalid};
use crate::table::Table;

static GROUPS: Table<Group> = Table::new();
static EMPTY: LazyLock<Group> = LazyLock::new(Group::default);

impl GroupHandle {
    pub fn new(group: Group) -> Result<Self> {
        if group.size() == 0 { Ok(MPI_GROUP_EMPTY) } else { Ok(GROUPS.insert(group).map(Self)?) }
    }

    pub fn get(self) -> Result<Group> {
        let group = if self == MPI_GROUP_EMPTY { Some(&*EMPTY) } else { GROUPS.get(self.0) };
        let null = ("MPI_GROUP_NULL", MPI_GROUP_NULL.0);
        group.cloned().ok_or_else(|| invalid(MPI_ERR_GROUP, "group", self.0, null))
    }

    /// The empty group may be freed, since constructors give it.
    pub fn remove(self) -> Result {
        self.get().map(|_| drop(GROUPS.remove(self.0)))
    }
}
