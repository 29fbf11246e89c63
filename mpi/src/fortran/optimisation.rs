//! What keeps a Fortran compiler from moving accesses to a buffer across a call.

use crate::arguments::Address;

/// Its whole effect is that the compiler cannot see that it has none.
pub fn f_sync_reg(_: Address) {}
