//! Messages, packed into a ring's records.
//!
//! Each record costs both ends a cache miss, so short messages are held until a push and travel
//! together. In a record, each message follows its length.

use std::num::NonZeroU32;

use super::ends::{Corrupt, Writer};
use super::memory::RECORD_LIMIT;

const PREFIX: usize = size_of::<u16>();
/// Copying this much twice costs less than a miss, and the reader has work while more is written.
const BATCH_LIMIT: usize = 1 << 10;

pub const MESSAGE_LIMIT: usize = RECORD_LIMIT - size_of::<u64>();

pub struct Sender {
    writer: Writer,
    batch: Box<[u8; BATCH_LIMIT]>,
    /// How much of the batch is in use. The ring has room for that.
    held: usize,
}

impl Sender {
    pub fn new(writer: Writer) -> Self {
        Self { writer, batch: Box::new([0; BATCH_LIMIT]), held: 0 }
    }

    /// Takes a message if there is room, and says whether there was.
    #[inline]
    pub fn send(&mut self, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        let (start, end) = (self.held, self.held + PREFIX + len);
        if end <= BATCH_LIMIT && self.writer.has_room(end) {
            pack(&mut self.batch[start..end], fill);
            self.held = end;
            return true;
        }
        self.send_alone(len, fill)
    }

    /// As [`send`](Self::send), in a record of its own.
    #[inline(always)]
    pub fn send_alone(&mut self, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        assert!((1..=MESSAGE_LIMIT).contains(&len));
        self.publish();
        self.writer.write(PREFIX + len, &mut |out| pack(out, fill))
    }

    /// Publishes what is held, and says whether the reader must be woken.
    #[inline]
    pub fn push(&mut self) -> bool {
        self.publish();
        self.writer.must_wake_reader()
    }

    pub fn has_room(&mut self, len: usize) -> bool {
        self.writer.has_room(PREFIX + len)
    }

    pub fn reader_waited(&self) -> Option<NonZeroU32> {
        self.writer.reader_waited()
    }

    pub fn reader_sleeps(&self) -> bool {
        self.writer.reader_sleeps()
    }

    pub fn set_sleeping(&self, sleeps: bool) {
        self.writer.set_sleeping(sleeps);
    }

    #[inline(always)]
    fn publish(&mut self) {
        if self.held > 0 {
            self.publish_held();
        }
    }

    fn publish_held(&mut self) {
        let held = &self.batch[..std::mem::take(&mut self.held)];
        assert!(self.writer.write(held.len(), &mut |out| out.copy_from_slice(held)));
    }
}

#[inline(always)]
fn pack(out: &mut [u8], fill: &mut dyn FnMut(&mut [u8])) {
    let (prefix, message) = out.split_at_mut(PREFIX);
    prefix.copy_from_slice(&(message.len() as u16).to_ne_bytes());
    fill(message);
}

/// Hands over the messages of a record.
#[inline]
pub fn unpack(mut record: &[u8], mut deliver: impl FnMut(&[u8])) -> Result<(), Corrupt> {
    while !record.is_empty() {
        let (len, rest) = record.split_first_chunk().ok_or(Corrupt)?;
        let message;
        (message, record) =
            rest.split_at_checked(u16::from_ne_bytes(*len).into()).ok_or(Corrupt)?;
        deliver(message);
    }
    Ok(())
}
