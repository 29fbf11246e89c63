//! The collectives that combine data, and the operations that programs define for them.

mod operator;

use std::cell::Cell;

use farwin::raw::Fold;

use self::operator::Operator;
use super::collectives::call::{Call, check_apart};
use super::collectives::layout::{Consecutive, Even, Layout};
use super::shortcuts;
use crate::abi::*;
use crate::arguments::{Address, Array, Integer};
use crate::error::Result;
use crate::objects::op;
use crate::objects::request::Manner;

/// The arguments that most reductions have.
struct Operands {
    operand: Address,
    result: Address,
    count: i64,
    datatype: DatatypeHandle,
    op: OpHandle,
}

/// Which of a rank's two buffers count.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Gives,
    Gets,
    Both,
}

impl Operands {
    fn fold(self, mut call: Call<'_>, fold: Fold, role: Role) -> Result {
        let Self { operand, result, count, datatype, op } = self;
        let operator = Operator::new(op, datatype, count.count("count")?)?;
        let operand = match role {
            Role::Gives => Some(operand),
            Role::Gets => None,
            Role::Both => call.unless_in_place(operand),
        };
        let mut buffer = |address| call.buffer(address, count, datatype);
        let (operand, result) = match operand {
            Some(operand) if role == Role::Gives => (buffer(operand)?, None),
            Some(operand) => {
                let (operand, result) = (buffer(operand)?, buffer(result)?);
                check_apart(operand, result).map(|()| (operand, Some(result)))?
            }
            None => buffer(result).map(|result| (result, Some(result)))?,
        };
        call.run(async move |it| {
            // SAFETY: the program's promise.
            unsafe { it.fold_with(fold, operand, result, operator.combiner()?) }.await
        })
    }
}

pub fn reduce(
    operand: Address,
    result: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    op: OpHandle,
    root: i32,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    let call = Call::new(comm, manner)?;
    let Some(root) = call.root(root)? else { return call.stand_by() };
    let role = match (root.is_here, call.is_inter()) {
        (false, _) => Role::Gives,
        (true, true) => Role::Gets,
        (true, false) => Role::Both,
    };
    let operands = Operands { operand, result, count: count.wide(), datatype, op };
    operands.fold(call, Fold::Reduce { root: root.rank }, role)
}

pub fn allreduce(
    operand: Address,
    result: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    op: OpHandle,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    if let Manner::Blocking = manner
        && let Some(outcome) =
            shortcuts::allreduce(operand, result, (count.wide(), datatype), op, comm)
    {
        return Ok(outcome?);
    }
    let operands = Operands { operand, result, count: count.wide(), datatype, op };
    operands.fold(Call::new(comm, manner)?, Fold::AllReduce, Role::Both)
}

pub fn scan(
    operand: Address,
    result: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    op: OpHandle,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    let call = Call::new(comm, manner)?;
    call.comm.intra()?;
    let operands = Operands { operand, result, count: count.wide(), datatype, op };
    operands.fold(call, Fold::Scan, Role::Both)
}

pub fn exscan(
    operand: Address,
    result: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    op: OpHandle,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    let call = Call::new(comm, manner)?;
    // Rank 0 has no result, and programs rely on its buffer being left alone. If that is its operand,
    // it fails as the others do.
    let is_apart = operand.unless_in_place().is_some_and(|it| it.pointer() != result.pointer());
    let role = if call.comm.intra()?.rank() == 0 && is_apart { Role::Gives } else { Role::Both };
    let operands = Operands { operand, result, count: count.wide(), datatype, op };
    operands.fold(call, Fold::ExclusiveScan, role)
}

pub fn reduce_scatter(
    operand: Address,
    result: Address,
    counts: Array<impl Integer>,
    datatype: DatatypeHandle,
    op: OpHandle,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    let (call, layout) = (Call::new(comm, manner)?, Consecutive(counts, datatype));
    let counts = counts.cells(call.team().local_size())?;
    let (count, most) =
        (counts[call.team().rank()].get(), counts.iter().map(|it| it.get().wide()).max());
    scatter(
        call,
        Operands { operand, result, count: count.wide(), datatype, op },
        &layout,
        most.unwrap_or(0),
    )
}

pub fn reduce_scatter_block(
    operand: Address,
    result: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    op: OpHandle,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    let operands = Operands { operand, result, count: count.wide(), datatype, op };
    scatter(Call::new(comm, manner)?, operands, &Even(count.wide(), datatype), count.wide())
}

/// The count of `operands` is that of this rank's part, and `most` is that of the longest.
fn scatter(mut call: Call<'_>, operands: Operands, layout: &dyn Layout, most: i64) -> Result {
    let Operands { operand, result, count, datatype, op } = operands;
    let (size, given) = (call.team().local_size(), call.unless_in_place(operand));
    let parts = call.parts(given.unwrap_or(result), layout, size)?;
    let result = call.buffer(result, count, datatype)?;
    let operator = Operator::new(op, datatype, most.count("a count")?.saturating_mul(size))?;
    if given.is_some() {
        parts.iter().try_for_each(|&part| check_apart(part, result))?;
    }
    call.run(async move |it| {
        // SAFETY: the program's promise.
        unsafe { it.reduce_scatter(&parts, result, operator.combiner()?) }.await
    })
}

pub fn reduce_local(
    lower: Address,
    higher: Address,
    count: impl Integer,
    handle: DatatypeHandle,
    op: OpHandle,
) -> Result {
    let count = count.count("count")?;
    let (operator, datatype) = (Operator::new(op, handle, count)?, handle.committed_for(count)?);
    let (lower, higher) = (lower.buffer(count, datatype)?, higher.buffer(count, datatype)?);
    check_apart(lower, higher)?;
    // SAFETY: the program's promise.
    Ok(unsafe { operator.combiner()?.apply(lower, higher) }?)
}

/// Operands are always combined in rank order, so only `MPI_Op_commutative` minds whether they commute.
pub fn op_create<N: Integer>(
    function: Option<UserFunction<N>>,
    commutes: i32,
    new: &Cell<OpHandle>,
) -> Result {
    let function = function.ok_or_else(|| error!(MPI_ERR_ARG, "user_fn is a null pointer"))?;
    OpHandle::new(op::from_c(function), commutes != 0).map(|handle| new.set(handle))
}

pub fn op_commutative(op: OpHandle, commutes: &Cell<i32>) -> Result {
    op.commutes().map(|it| commutes.set(it.into()))
}

pub fn op_free(op: &Cell<OpHandle>) -> Result {
    op.get().remove().map(|()| op.set(MPI_OP_NULL))
}
