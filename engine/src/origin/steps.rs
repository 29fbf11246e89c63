//! The operations that are one command or none. Epochs are sequences of these around accesses.

use super::Operation;
use super::ledger::Author;
use super::port::Port;
use crate::Result;
use crate::datatype::{Scalar, Stream};
use crate::wire::{Command, Message, Signal};

/// Completes once all before it is locally complete.
pub struct Drain;

/// Completes once the target has applied all before it.
pub struct Flush;

/// Holds an operation back until the reads before it have their data. A transport does not order
/// reads before messages.
pub struct AfterReads<O>(pub O);

/// The next bytes of a staged write.
pub struct Append(pub Stream);

/// A compare-and-swap by the target's CPU.
pub struct CompareSwap {
    pub offset: isize,
    /// The expected value and then the new one, each of the size of `previous`.
    pub values: [u8; 2 * Scalar::MAX_SIZE],
    pub previous: Stream,
}

impl Operation for Drain {
    #[inline]
    fn advance(&mut self, _: &mut Port<'_>) -> Result<bool> {
        Ok(true)
    }
}

impl Operation for Flush {
    #[inline(always)]
    fn advance(&mut self, port: &mut Port<'_>) -> Result<bool> {
        port.flush(port.author)
    }
}

impl<O: Operation> Operation for AfterReads<O> {
    #[inline]
    fn advance(&mut self, port: &mut Port<'_>) -> Result<bool> {
        port.peers.check_serves(port.path.peer)?;
        Ok(port.has_completed(port.ledger.last_read) && self.0.advance(port)?)
    }
}

/// One that carries no data.
impl Operation for Command<'static> {
    #[inline(always)]
    fn advance(&mut self, port: &mut Port<'_>) -> Result<bool> {
        port.ask(|| *self, port.author)
    }
}

impl Operation for Signal<'static> {
    #[inline]
    fn advance(&mut self, port: &mut Port<'_>) -> Result<bool> {
        let message = Message::Signal { window: port.path.window, signal: *self };
        let is_sent = port.lanes.send(port.peers, port.path.peer, || message, 0, |_| {})?;
        if is_sent {
            port.ledger.on_sent_unanswered();
        }
        Ok(is_sent)
    }
}

impl Operation for Append {
    fn advance(&mut self, port: &mut Port<'_>) -> Result<bool> {
        while self.0.left() > 0 {
            let len = self.0.left().min(port.lanes.payload_limit(port.path.peer));
            let (command, source) = (|| Command::Append { data: &[] }, (&mut self.0, len));
            if !port.command(command, Author::Epoch, source, (&mut Stream::empty(), 0))? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Operation for CompareSwap {
    #[inline]
    fn advance(&mut self, port: &mut Port<'_>) -> Result<bool> {
        let (offset, size) = (self.offset, self.previous.left());
        let values = &self.values[..2 * size];
        let command = || Command::CompareSwap { offset, values };
        port.command(command, port.author, (&mut Stream::empty(), 0), (&mut self.previous, size))
    }
}
