//! The commonest access, in few instructions: one block of mapped memory, in an open epoch.
//!
//! Nothing here waits, fails or calls a transport. Whatever it declines takes the general path,
//! which also finds the words for an error.

use farwin_engine::control::{Held, Revocation, Update};
use farwin_engine::datatype::{Datatype, Scalar, copy_bytes};
use farwin_engine::reduce::{Op, Reduction};
use farwin_engine::thresholds::GUARDED_BLOCK;

use super::traffic::Kind;
use super::{Swap, Target, Window};

/// The size of the elements that are fetched here. Counters, pointers and doubles have it.
const WORD: usize = 8;

/// A block of a rank's memory that this rank may load and store now.
pub struct Direct<'a> {
    window: &'a Window,
    target: &'a Target,
    datatype: &'a Datatype,
    rank: usize,
    start: *mut u8,
    size: usize,
}

impl Window {
    /// `count` copies of `datatype` at a displacement, if they are such a block.
    #[inline(always)]
    pub fn direct<'a>(
        &'a self,
        rank: usize,
        displacement: usize,
        count: usize,
        datatype: &'a Datatype,
    ) -> Option<Direct<'a>> {
        let target = self.targets.get(rank)?;
        let memory = target.mapped?;
        let size = datatype.size().checked_mul(count)?;
        let offset = displacement.checked_mul(target.disp_unit)?;
        let is_direct = datatype.block_start(count) == Some(0)
            && offset.checked_add(size)? <= memory.len
            && self.epochs.is_open(rank)
            && !self.liveness.is_gone(target.path.peer)
            && !self.lock_order.is_any_lock_asked();
        let start = memory.start.wrapping_add(offset);
        is_direct.then_some(Direct { window: self, target, datatype, rank, start, size })
    }
}

impl<'a> Direct<'a> {
    /// Fills the block. `None` means that nothing was done.
    ///
    /// # Safety
    ///
    /// `origin` is readable for the block's size.
    #[inline(always)]
    pub unsafe fn put(self, origin: *const u8) -> Option<()> {
        let _writing = Revocation::start_writing(self.target.path.revocation.as_ref())?;
        self.window.meter.count(self.rank, Kind::Put, self.size);
        // SAFETY: the caller's promise, and the block is checked.
        unsafe { copy_bytes(origin, self.start, self.size) };
        Some(())
    }

    /// Copies the block out. `None` means that the copy is worthless.
    ///
    /// # Safety
    ///
    /// `origin` is writable for the block's size.
    #[inline(always)]
    pub unsafe fn get(self, origin: *mut u8) -> Option<()> {
        // SAFETY: the caller's promise, and the block is checked.
        unsafe { copy_bytes(self.start, origin, self.size) };
        let count = || self.window.meter.count(self.rank, Kind::Get, self.size);
        Revocation::was_exposed(self.target.path.revocation.as_ref()).then(count)
    }

    /// Combines `operand` into a block of one word, and leaves what it held in `previous`.
    /// `None` means that nothing was done.
    ///
    /// # Safety
    ///
    /// Each pointer has the block's size, except `operand` for `NoOp`.
    #[inline(always)]
    pub unsafe fn update(
        self,
        op: Op,
        operand: *const u8,
        previous: Option<*mut u8>,
    ) -> Option<()> {
        let reduction = Reduction::defined(op, self.word()?)?;
        // SAFETY: the caller's promise, and the block is checked.
        unsafe {
            // It is copied first, since programs fetch into the variable that they add.
            let operand = if op == Op::NoOp { [0; WORD] } else { read_word(operand) };
            let update = Update { reduction, operand: operand.as_ptr(), previous };
            self.hold()?.update_elements(self.start, WORD, 1, update);
        }
        Some(())
    }

    /// Combines `operand` into a block that one hold of the guard covers. `None` means that nothing was done.
    ///
    /// # Safety
    ///
    /// `operand` is readable for the block's size.
    #[inline(always)]
    pub unsafe fn accumulate(self, op: Op, operand: *const u8) -> Option<()> {
        if self.word().is_some() {
            // SAFETY: the caller's promise.
            return unsafe { self.update(op, operand, None) };
        }
        let is_short = (1..=GUARDED_BLOCK).contains(&self.size) && self.target.path.nic.is_none();
        let reduction = Reduction::defined(op, self.datatype.element().filter(|_| is_short)?)?;
        let update = Update { reduction, operand, previous: None };
        // SAFETY: the caller's promise, and the block is checked.
        unsafe { self.hold()?.update_block(self.start, self.size, update) };
        Some(())
    }

    /// Compare-and-swap on a block of one word. `None` means that nothing was done.
    ///
    /// # Safety
    ///
    /// Each value has the block's size.
    #[inline(always)]
    pub unsafe fn compare_and_swap(self, swap: Swap) -> Option<()> {
        self.word().filter(|scalar| scalar.is_comparable())?;
        // SAFETY: the caller's promise, and the block is checked.
        unsafe {
            let (expected, new) = (read_word(swap.expected), read_word(swap.new));
            self.hold()?.compare_swap(self.start, &expected, &new, swap.previous);
        }
        Some(())
    }

    /// The block's scalar, if it is one word that a CPU may update.
    #[inline(always)]
    fn word(&self) -> Option<Scalar> {
        let is_word = self.size == WORD && self.target.path.nic.is_none();
        self.datatype.element().filter(|scalar| is_word && scalar.size() == WORD)
    }

    /// Takes the block's guard if it is free, and then counts the update.
    #[inline(always)]
    fn hold(&self) -> Option<Held<'a>> {
        let control = self.target.control.as_ref()?;
        let held =
            control.guard.try_hold(self.window.engine.me()).filter(|_| !control.is_revoked())?;
        self.window.meter.count(self.rank, Kind::Atomic, self.size);
        Some(held)
    }
}

/// # Safety
///
/// A word at `address` is readable.
#[inline(always)]
unsafe fn read_word(address: *const u8) -> [u8; WORD] {
    // SAFETY: the caller's promise, and bytes need no alignment.
    unsafe { address.cast::<[u8; WORD]>().read() }
}
