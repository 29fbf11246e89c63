//! An operation on a datatype, as a function of packed data.

use farwin::raw::{self, Buffer, Combiner, Datatype, Fold, Op, Reduction, zeroed_bytes};

use crate::abi::*;
use crate::error::Result;
use crate::objects::datatype::Kept;
use crate::objects::op::{Operation, UserOp};

/// It holds all that it needs, since the program may free both handles while it is in use.
pub struct Operator {
    unit: usize,
    kind: Kind,
}

enum Kind {
    /// There is no data.
    Idle,
    Predefined(Reduction),
    User(Box<User>),
}

struct User {
    function: UserOp,
    handle: DatatypeHandle,
    datatype: Datatype,
    kept: Kept,
    /// How many copies of the datatype it gets at once, at most.
    batch: usize,
}

/// Where packed data is laid out as its datatype says, for a function of the program.
struct Stage {
    /// Where the datatype's offsets count from, in each side.
    origin: isize,
    sides: [Vec<u8>; 2],
}

impl Operator {
    /// For up to `count` copies of a datatype.
    #[inline]
    pub fn new(op: OpHandle, handle: DatatypeHandle, count: usize) -> Result<Self> {
        let datatype = handle.committed_for(count)?;
        let kind = match (op.get()?, datatype.element()) {
            (Operation::Predefined(Op::Replace | Op::NoOp), _) => {
                return Err(error!(MPI_ERR_OP, "MPI_REPLACE and MPI_NO_OP are only for windows"));
            }
            _ if handle == MPI_DATATYPE_NULL || datatype.size() == 0 => Kind::Idle,
            (Operation::Predefined(op), Some(it)) => Kind::Predefined(Reduction::new(op, it)?),
            (Operation::Predefined(_), None) => {
                return Err(error!(
                    MPI_ERR_OP,
                    "a predefined operation needs elements of one type"
                ));
            }
            (Operation::User(function), _) => Kind::User(Box::new(User {
                function,
                handle,
                datatype: datatype.clone(),
                kept: handle.keep()?,
                batch: count.min(Fold::batch(datatype.size())),
            })),
        };
        Ok(Self { unit: datatype.size(), kind })
    }

    #[inline]
    #[allow(clippy::type_complexity, reason = "an alias cannot name a closure")]
    pub fn combiner(&self) -> raw::Result<Combiner<impl FnMut(&[u8], &mut [u8])>> {
        let mut stage = match &self.kind {
            Kind::User(user) if user.datatype.block_start(2) != Some(0) => Some(Stage::new(user)?),
            _ => None,
        };
        let combine = move |lower: &[u8], higher: &mut [u8]| match &self.kind {
            Kind::Predefined(reduction) => reduction.combine(higher, lower),
            Kind::User(user) if !lower.is_empty() => {
                user.combine(lower, higher, stage.as_deref_mut())
            }
            _ => {}
        };
        Ok(Combiner { unit: self.unit, combine })
    }
}

impl User {
    /// Without a stage, packed data is laid out as the datatype says already.
    fn combine(&self, lower: &[u8], higher: &mut [u8], stage: Option<&mut Stage>) {
        let (len, datatype) = (lower.len(), &self.datatype);
        let count = len / datatype.size();
        let Some(Stage { origin, sides }) = stage else {
            return self.call(lower.as_ptr().cast_mut(), higher.as_mut_ptr(), count);
        };
        let [from, into] = sides.each_mut().map(|side| {
            let origin = side.as_mut_ptr().wrapping_offset(*origin);
            let address = origin.map_addr(|address| address & !(Stage::ALIGNMENT - 1));
            Buffer { address, count, datatype }
        });
        // SAFETY: each side has room for the reach of a batch, wherever it is aligned to.
        unsafe {
            from.unpack(lower);
            into.unpack(higher);
            self.call(from.address, into.address, count);
            into.copy_to(Buffer::bytes(higher.as_mut_ptr(), len), len);
        }
    }

    /// The function may ask about its datatype, so one that has been freed gets a stand-in.
    fn call(&self, lower: *mut u8, higher: *mut u8, count: usize) {
        let stand_in = self.handle.get().err().and_then(|_| self.kept.give().ok());
        (self.function)(lower, higher, count as i32, stand_in.unwrap_or(self.handle));
        stand_in.into_iter().for_each(DatatypeHandle::remove);
    }
}

impl Stage {
    /// At least the alignment of any C type.
    const ALIGNMENT: usize = 64;

    fn new(User { datatype, batch, .. }: &User) -> raw::Result<Box<Self>> {
        let reach = datatype.reach(*batch)?;
        // A function may copy whole structures, and so touch the padding around the data.
        let padding = datatype.extent().unsigned_abs().min(4096) + Self::ALIGNMENT;
        let side = || zeroed_bytes(reach.end.abs_diff(reach.start).saturating_add(2 * padding));
        let origin = (padding as isize).wrapping_sub(reach.start);
        Ok(Box::new(Self { origin, sides: [side()?, side()?] }))
    }
}
