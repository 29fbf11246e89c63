//! Reduction operations.

use std::sync::Arc;

use farwin::raw::Op;

use crate::abi::*;
use crate::arguments::Integer;
use crate::error::{Error, Result, invalid};
use crate::table::Table;

/// Calls the program's function, in its language's way: folds so many elements of a datatype at
/// the first address into those at the second. The count fits an `int`.
pub type UserOp = Arc<dyn Fn(*mut u8, *mut u8, i32, DatatypeHandle) + Send + Sync>;

/// Each with whether the program says that it commutes.
static OPS: Table<(UserOp, bool)> = Table::new();

pub enum Operation {
    Predefined(Op),
    User(UserOp),
}

impl OpHandle {
    pub fn new(function: UserOp, commutes: bool) -> Result<Self> {
        Ok(OPS.insert((function, commutes)).map(Self)?)
    }

    pub fn get(self) -> Result<Operation> {
        match OPS.get(self.0) {
            Some((function, _)) => Ok(Operation::User(function.clone())),
            None => self.predefined().map(Operation::Predefined),
        }
    }

    pub fn commutes(self) -> Result<bool> {
        match OPS.get(self.0) {
            Some(&(_, commutes)) => Ok(commutes),
            None => self.predefined().map(|op| !matches!(op, Op::Replace | Op::NoOp)),
        }
    }

    #[inline(always)]
    pub fn predefined(self) -> Result<Op> {
        self.as_predefined().ok_or_else(|| self.not_predefined())
    }

    #[inline(always)]
    pub fn as_predefined(self) -> Option<Op> {
        Some(match self {
            MPI_SUM => Op::Sum,
            MPI_PROD => Op::Product,
            MPI_MIN => Op::Min,
            MPI_MAX => Op::Max,
            MPI_LAND => Op::LogicalAnd,
            MPI_LOR => Op::LogicalOr,
            MPI_LXOR => Op::LogicalXor,
            MPI_BAND => Op::BitAnd,
            MPI_BOR => Op::BitOr,
            MPI_BXOR => Op::BitXor,
            MPI_MINLOC => Op::MinLoc,
            MPI_MAXLOC => Op::MaxLoc,
            MPI_REPLACE => Op::Replace,
            MPI_NO_OP => Op::NoOp,
            _ => return None,
        })
    }

    pub fn remove(self) -> Result {
        let is_user = matches!(self.get()?, Operation::User(_));
        ensure!(is_user, MPI_ERR_OP, "a predefined operation cannot be freed");
        OPS.remove(self.0);
        Ok(())
    }

    #[cold]
    fn not_predefined(self) -> Error {
        match OPS.get(self.0) {
            Some(_) => error!(MPI_ERR_OP, "a window takes only predefined operations"),
            None => invalid(MPI_ERR_OP, "operation", self.0, ("MPI_OP_NULL", MPI_OP_NULL.0)),
        }
    }
}

/// The program's C function as an operation.
pub fn from_c<Count: Integer>(function: UserFunction<Count>) -> UserOp {
    Arc::new(move |lower, higher, count, mut datatype| {
        let mut count = Count::or_undefined(count as usize);
        // SAFETY: the program's promise, and the caller gives the elements.
        unsafe { function(lower.cast(), higher.cast(), &mut count, &mut datatype) }
    })
}
