//! The collectives that combine data, and the operations that programs define for them.

use std::cell::Cell;

use farwin::raw::zeroed_bytes;
use farwin::raw::{Buffer, Datatype, Fold, Team};
use farwin::raw::{Op, Reduction};

use crate::abi::*;
use crate::arguments::{Address, Integer};
use crate::error::Result;
use crate::objects::op::{self, Operation, UserOp};

/// The checked arguments of a reduction.
struct Operands {
    count: usize,
    handle: DatatypeHandle,
    datatype: Datatype,
    operation: Operation,
}

impl Operands {
    fn new(count: impl Integer, handle: DatatypeHandle, op: OpHandle) -> Result<Self> {
        let (count, datatype) = (count.count("count")?, handle.committed()?.clone());
        Ok(Self { count, handle, datatype, operation: op.get()? })
    }

    /// Leaves this rank's outcome in `result`, if there is one.
    fn run(&self, team: &Team, fold: Fold, operand: Address, result: Option<Address>) -> Result {
        let buffer = |address: Address| address.buffer(self.count, &self.datatype);
        let combine = self.combiner()?;
        let result = result.map(buffer).transpose()?;
        let operand = match (operand.unless_in_place(), result) {
            (None, Some(result)) => result,
            _ => buffer(operand)?,
        };
        // SAFETY: the program's promise.
        Ok(team.run(|it| unsafe { it.fold(fold, operand, result, combine) })?)
    }

    fn combiner(&self) -> Result<impl FnMut(&[u8], &mut [u8])> {
        let (reduction, mut stage) = match &self.operation {
            Operation::Predefined(op) => (self.reduction(*op)?, None),
            Operation::User(function) => (None, Some(Stage::new(self, function)?)),
        };
        Ok(move |lower: &[u8], higher: &mut [u8]| match (reduction, &mut stage) {
            (Some(reduction), _) => reduction.combine(higher, lower),
            (None, Some(stage)) if !lower.is_empty() => stage.combine(lower, higher),
            (None, _) => {}
        })
    }

    fn reduction(&self, op: Op) -> Result<Option<Reduction>> {
        let is_for_windows = matches!(op, Op::Replace | Op::NoOp);
        ensure!(!is_for_windows, MPI_ERR_OP, "MPI_REPLACE and MPI_NO_OP are only for windows");
        match self.datatype.element() {
            Some(scalar) => Ok(Some(Reduction::new(op, scalar)?)),
            None if self.datatype.size() == 0 => Ok(None),
            None => Err(error!(MPI_ERR_OP, "a predefined operation needs elements of one type")),
        }
    }
}

/// Where packed data is laid out as its datatype says, for a function of the program.
struct Stage<'a> {
    operands: &'a Operands,
    function: &'a UserOp,
    /// Where the datatype's offsets count from, in each side.
    origin: isize,
    sides: [Vec<u8>; 2],
}

impl<'a> Stage<'a> {
    /// At least the alignment of any C type.
    const ALIGNMENT: isize = 64;

    fn new(operands: &'a Operands, function: &'a UserOp) -> Result<Self> {
        let batch = operands.count.min(Fold::batch(operands.datatype.size()));
        let reach = operands.datatype.reach(batch)?;
        // A function may copy whole structures, and so touch the padding around the data.
        let padding =
            operands.datatype.extent().unsigned_abs().min(4096) + Self::ALIGNMENT as usize;
        let side = || zeroed_bytes(reach.end.abs_diff(reach.start).saturating_add(2 * padding));
        let origin = (padding as isize).wrapping_sub(reach.start);
        Ok(Self { operands, function, origin, sides: [side()?, side()?] })
    }

    fn combine(&mut self, lower: &[u8], higher: &mut [u8]) {
        let Operands { datatype, handle, .. } = self.operands;
        let (len, count) = (lower.len(), lower.len() / datatype.size());
        let [from, into] = self.sides.each_mut().map(|side| {
            let origin = side.as_mut_ptr().wrapping_offset(self.origin);
            let address = origin.map_addr(|address| address & !(Self::ALIGNMENT as usize - 1));
            Buffer { address, count, datatype }
        });
        // SAFETY: each side has room for the reach of a batch, wherever it is aligned to.
        unsafe {
            from.unpack(lower);
            into.unpack(higher);
            (self.function)(from.address, into.address, count as i32, *handle);
            into.copy_to(Buffer::bytes(higher.as_mut_ptr(), len), len);
        }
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
) -> Result {
    let comm = comm.get()?;
    let (team, root) = (comm.intra()?, root.natural(MPI_ERR_ROOT, "root")?);
    let result = Some(result).filter(|_| team.rank() == root);
    Operands::new(count, datatype, op)?.run(team, Fold::Reduce { root }, operand, result)
}

pub fn allreduce(
    operand: Address,
    result: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    op: OpHandle,
    comm: CommHandle,
) -> Result {
    let comm = comm.get()?;
    let team = comm.intra()?;
    Operands::new(count, datatype, op)?.run(team, Fold::AllReduce, operand, Some(result))
}

pub fn scan(
    operand: Address,
    result: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    op: OpHandle,
    comm: CommHandle,
) -> Result {
    let comm = comm.get()?;
    let team = comm.intra()?;
    Operands::new(count, datatype, op)?.run(team, Fold::Scan, operand, Some(result))
}

pub fn exscan(
    operand: Address,
    result: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    op: OpHandle,
    comm: CommHandle,
) -> Result {
    let comm = comm.get()?;
    let team = comm.intra()?;
    // Rank 0 has no result, and programs rely on its buffer being left alone.
    let result = Some(result).filter(|_| team.rank() > 0 || operand.unless_in_place().is_none());
    Operands::new(count, datatype, op)?.run(team, Fold::ExclusiveScan, operand, result)
}

/// Operands are always combined in rank order, so it does not matter whether they commute.
pub fn op_create<N: Integer>(
    function: Option<UserFunction<N>>,
    _commutes: i32,
    new: &Cell<OpHandle>,
) -> Result {
    let function = function.ok_or_else(|| error!(MPI_ERR_ARG, "user_fn is a null pointer"))?;
    OpHandle::new(op::from_c(function)).map(|handle| new.set(handle))
}

pub fn op_free(op: &Cell<OpHandle>) -> Result {
    op.get().remove().map(|()| op.set(MPI_OP_NULL))
}
