//! The lock of a named window, as the threads of one handle share it.
//!
//! The owner sees one claim of a handle at a time, so the others wait here. Unlike a lock command, a
//! claim holds back nothing that follows it, which may be another thread's.

use std::collections::VecDeque;

use super::Operation;
use super::port::Port;
use crate::completions::{Completions, RequestId};
use crate::control::LockKind;
use crate::wire::{Signal, Violation};
use crate::{Error, Result, error};

#[derive(Default)]
pub struct Claims {
    waiting: VecDeque<(RequestId, Claim)>,
    /// The number under which the first of those is with the owner.
    asked: Option<u32>,
    /// Whether the owner has said that that one waits behind another.
    is_queued: bool,
    numbered: u32,
    /// Those that are to fail as soon as they are known to wait for a holder.
    impatient: Vec<RequestId>,
    holders: usize,
    /// Whether one more may hold it beside those.
    is_joinable: bool,
    pub(super) unsent: VecDeque<Signal<'static>>,
}

#[derive(Clone, Copy)]
pub struct Claim {
    pub kind: LockKind,
    /// Whether it wants the lock even if the data may be half written.
    pub mends: bool,
}

/// Gives up one holder's lock, after all before it.
#[derive(Default)]
pub struct Unclaim {
    has_counted: bool,
}

impl Claims {
    pub fn add(&mut self, id: RequestId, claim: Claim) {
        self.waiting.push_back((id, claim));
        self.ask();
    }

    /// Takes a claim back, and says whether it was still waiting.
    pub fn retract(&mut self, id: RequestId) -> bool {
        let Some(place) = self.waiting.iter().position(|&(it, _)| it == id) else { return false };
        self.waiting.remove(place);
        self.impatient.retain(|&it| it != id);
        if place == 0 && self.asked.take().is_some() && self.holders == 0 {
            self.unsent.push_back(Signal::Retract);
        }
        self.ask();
        true
    }

    /// Has a claim that is still waiting fail, unless the lock turns out to be free for it.
    pub fn give_up_if_taken(&mut self, id: RequestId, completions: &mut Completions) {
        if self.waiting.iter().any(|&(it, _)| it == id) {
            self.impatient.push(id);
            self.shed_impatient(completions);
        }
    }

    /// Takes the owner's answer to a claim. That to one which was taken back means nothing.
    pub fn on_signal(
        &mut self,
        signal: Signal<'_>,
        completions: &mut Completions,
    ) -> Result<(), Violation> {
        match signal {
            Signal::Queued { claim } => self.is_queued |= self.asked == Some(claim),
            _ => self.on_verdict(signal, completions)?,
        }
        self.shed_impatient(completions);
        Ok(())
    }

    /// Fails those that are known to wait for a holder. The first in line goes first, since the lock
    /// may be free for the next.
    fn shed_impatient(&mut self, completions: &mut Completions) {
        while !self.impatient.is_empty()
            && (self.asked.is_none() || self.is_queued)
            && let Some(&(id, _)) = self.waiting.iter().find(|(id, _)| self.impatient.contains(id))
        {
            self.retract(id);
            let taken = error!(Timeout, "the lock was not granted in time, since another has it");
            completions.fail(id, taken);
            completions.end(id, None);
        }
    }

    fn on_verdict(
        &mut self,
        signal: Signal<'_>,
        completions: &mut Completions,
    ) -> Result<(), Violation> {
        let (Signal::Granted { claim, .. }
        | Signal::Denied { claim, .. }
        | Signal::Contended { claim }) = signal
        else {
            return Err(Violation("it sent an answer unasked"));
        };
        let Some(&(id, Claim { kind, mends })) =
            self.asked.take_if(|asked| *asked == claim).and(self.waiting.front())
        else {
            return Ok(());
        };
        let outcome: Result<(), Error> = match signal {
            Signal::Granted { is_torn: true, .. } if !mends && self.holders == 0 => {
                self.unsent.push_back(Signal::Retract);
                Err(error!(
                    ProcAborted,
                    "a writer was lost while it held the window's lock, so the data may be half \
                     written until another has taken the lock to mend it"
                ))
            }
            Signal::Granted { .. } => {
                (self.holders, self.is_joinable) = (self.holders + 1, kind == LockKind::Shared);
                Ok(())
            }
            Signal::Denied { refusal, .. } => Err(refusal.explain(crate::OWNER)),
            _ => {
                self.is_joinable = false;
                self.ask();
                return Ok(());
            }
        };
        self.waiting.pop_front();
        self.impatient.retain(|&it| it != id);
        outcome.unwrap_or_else(|error| completions.fail(id, error));
        completions.end(id, None);
        self.ask();
        Ok(())
    }

    fn release(&mut self) {
        self.holders = self.holders.saturating_sub(1);
        if self.holders == 0 {
            // That also releases what the owner may just have granted to one who was joining.
            self.unsent.push_back(Signal::Unclaim);
            self.asked = None;
            self.ask();
        }
    }

    /// Even a reader that only joins others asks, or a handle's readers could starve every writer.
    fn ask(&mut self) {
        if let (None, Some(&(_, Claim { kind, .. }))) = (self.asked, self.waiting.front())
            && (self.holders == 0 || self.is_joinable && kind == LockKind::Shared)
        {
            self.numbered = self.numbered.wrapping_add(1);
            (self.asked, self.is_queued) = (Some(self.numbered), false);
            self.unsent.push_back(Signal::Claim { claim: self.numbered, kind });
        }
    }
}

impl Operation for Unclaim {
    fn advance(&mut self, port: &mut Port<'_>) -> Result<bool> {
        port.peers.check_serves(port.path.peer)?;
        if !port.has_completed(port.ledger.last_read) {
            return Ok(false);
        }
        if !std::mem::replace(&mut self.has_counted, true) {
            port.ledger.claims.iter_mut().for_each(|claims| claims.release());
        }
        send(port)
    }
}

/// Sends what there is room for, and says whether that was all.
pub(super) fn send(port: &mut Port<'_>) -> Result<bool> {
    while let Some(mut signal) =
        port.ledger.claims.as_ref().and_then(|it| it.unsent.front().copied())
    {
        if !signal.advance(port)? {
            return Ok(false);
        }
        port.ledger.claims.as_mut().map(|claims| claims.unsent.pop_front());
    }
    Ok(true)
}
