//! What an origin has posted to one target of one window, and not yet seen done.

use std::collections::VecDeque;

use super::claims::Claims;
use super::leases::Leases;
use crate::completions::{Completions, RequestId};
use crate::datatype::Piece;
use crate::lanes::Pace;
use crate::thresholds::{MAX_AWAITED_ANSWERS, MAX_AWAITED_BYTES, MAX_DEFERRED};
use crate::wire::{Command, Refusal, Violation};
use crate::{Error, Peer, Result};

/// Who is told if an operation fails after it was accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    /// Whoever next waits for the target, since the failure is that of the lock or of the window.
    Epoch,
    /// Whoever next flushes it.
    AnyThread,
    /// This thread when it flushes, or else whoever ends the epoch.
    Thread(usize),
    Request(RequestId),
}

#[derive(Default)]
pub struct Ledger {
    awaited: VecDeque<Answer>,
    awaited_bytes: usize,
    answered: u64,
    /// The value of `answered` from which nobody waits. Only loads that were halted lie beyond it.
    wanted: u64,
    /// The value that vouches for every write before the last command that is answered.
    written: u64,
    /// The same for the writing commands of every request that was halted.
    disowned: u64,
    /// The author of the writing commands since the last command that is answered.
    unanswered: Option<Author>,
    pub(super) unflushed: Unflushed,
    /// The lane's count of queued operations after this origin's last one, and its last read.
    pub(super) last_transfer: u64,
    pub(super) last_read: u64,
    pub(super) pace: Pace,
    pub leases: Leases,
    pub(super) claims: Option<Box<Claims>>,
    pending_lock: Option<PendingLock>,
    /// The first failure of each author that has no request.
    failures: Vec<(Author, Error)>,
    /// Why the lock was refused. Nothing but the unlock may follow.
    pub barred: Option<Error>,
    /// Whether a flush also vouches for an unlock or a signal. Otherwise only what follows on the same link
    /// is sure to come after those.
    flushes_all: bool,
    /// Whether an unlock has been sent since the last command that is answered.
    has_unvouched_unlock: bool,
}

/// What may not have been applied yet, by what it takes to be sure.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unflushed {
    #[default]
    Nothing,
    /// The transport's flush, which needs nothing of the target's CPU.
    Writes,
    /// An answer from the target, which covers earlier writes too.
    Commands,
}

struct PendingLock {
    /// The value of `answered` once it is granted.
    answer: u64,
    bytes_behind: usize,
    is_unlocked: bool,
}

struct Answer {
    into: Piece,
    author: Author,
    /// Refusals come in order with answers, so one that comes just before this is that author's.
    follows: Option<Author>,
    is_wanted: bool,
}

/// A point in an origin's work. It is reached when everything before it is locally complete.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    pub(crate) answers: u64,
    pub(crate) transfers: u64,
}

impl Ledger {
    #[inline]
    pub(crate) fn mark(&self) -> Mark {
        Mark { answers: self.wanted, transfers: self.last_transfer }
    }

    #[inline]
    pub(crate) fn is_answered(&self, mark: Mark) -> bool {
        self.answered >= mark.answers
    }

    #[inline]
    pub fn awaits_lock(&self) -> bool {
        self.pending_lock.is_some()
    }

    #[inline(always)]
    pub fn check_not_barred(&self) -> Result<()> {
        match &self.barred {
            None => Ok(()),
            Some(refusal) => {
                std::hint::cold_path();
                Err(refusal.clone())
            }
        }
    }

    /// Takes the failures of the authors that `reports` accepts, and gives the first.
    #[inline]
    pub fn report(&mut self, reports: impl Fn(Author) -> bool) -> Result<()> {
        if self.failures.is_empty() {
            return Ok(());
        }
        let taken = self.failures.extract_if(.., |(author, _)| reports(*author));
        taken.map(|(_, error)| Err(error)).fold(Ok(()), Result::and)
    }

    #[cold]
    pub fn note_failure(&mut self, author: Author, error: Error, completions: &mut Completions) {
        match author {
            Author::Request(id) => completions.fail(id, error),
            _ if self.failures.iter().any(|(earlier, _)| *earlier == author) => {}
            _ => self.failures.push((author, error)),
        }
    }

    /// Whether an answer must come between the last writing command and one by `author`.
    #[inline(always)]
    pub(super) fn changes_author(&self, author: Author) -> bool {
        self.unanswered.is_some_and(|before| before != author)
    }

    /// Whether a command of `len` bytes may be sent now.
    #[inline(always)]
    pub(crate) fn has_room(&self, command: &Command<'_>, len: usize) -> bool {
        // Another thread may lock again before this one's unlock has seen its grant.
        let may_follow = |lock: &PendingLock| {
            lock.bytes_behind + len <= MAX_DEFERRED && !matches!(command, Command::Lock { .. })
        };
        self.awaited.len() < MAX_AWAITED_ANSWERS
            && self.awaited_bytes < MAX_AWAITED_BYTES
            && self.pending_lock.as_ref().is_none_or(may_follow)
    }

    /// Notes a command of `len` bytes. Its answer, if it has one, goes `into` the piece.
    #[inline(always)]
    pub(crate) fn on_sent(
        &mut self,
        command: &Command<'_>,
        len: usize,
        author: Author,
        into: impl FnOnce() -> Piece,
    ) {
        if let Some(lock) = &mut self.pending_lock {
            lock.bytes_behind += len;
            lock.is_unlocked |= matches!(command, Command::Unlock);
        }
        if command.expects_answer() {
            let into = into();
            self.awaited_bytes += into.size();
            let follows = self.unanswered.take();
            self.awaited.push_back(Answer { into, author, follows, is_wanted: true });
            self.wanted = self.asked();
            if self.unflushed != Unflushed::Nothing || command.writes() {
                self.written = self.wanted;
            }
            (self.unflushed, self.has_unvouched_unlock) = (Unflushed::Nothing, false);
        } else if matches!(command, Command::Unlock) {
            (self.barred, self.has_unvouched_unlock) = (None, true);
            self.on_sent_unanswered();
        } else {
            (self.unflushed, self.unanswered) = (Unflushed::Commands, Some(author));
        }
        if matches!(command, Command::Lock { .. }) {
            let answer = self.asked();
            self.pending_lock = Some(PendingLock { answer, bytes_behind: 0, is_unlocked: false });
        }
    }

    /// Notes an unlock or a signal.
    #[inline]
    pub(super) fn on_sent_unanswered(&mut self) {
        if self.flushes_all {
            self.unflushed = Unflushed::Commands;
        }
    }

    pub(crate) fn flush_all_from_now_on(&mut self) {
        self.flushes_all = true;
        if self.has_unvouched_unlock {
            self.on_sent_unanswered();
        }
    }

    pub(super) fn has_loose_ends(&self) -> bool {
        self.has_unvouched_unlock || self.barred.is_some() || !self.failures.is_empty()
    }

    #[inline]
    pub fn on_answer(&mut self, data: &[u8]) -> Result<(), Violation> {
        if self.awaited.front().is_some_and(|answer| answer.into.size() != data.len()) {
            return Err(Violation("it sent an answer of the wrong length"));
        }
        self.take_awaited().map(|answer| answer.into.fill(data))
    }

    pub fn on_refused(
        &mut self,
        target: Peer,
        answers: bool,
        refusal: Refusal,
        completions: &mut Completions,
    ) -> Result<(), Violation> {
        let error = refusal.explain(target);
        let is_in_epoch = self.pending_lock.as_ref().is_some_and(|lock| !lock.is_unlocked);
        if is_in_epoch && matches!(refusal, Refusal::Locked { .. } | Refusal::Forsaken { .. }) {
            self.barred = Some(error.clone());
        }
        let author = match answers {
            true => Some(self.take_awaited()?.author),
            false => self.awaited.front().map_or(self.unanswered, |next| next.follows),
        };
        self.note_failure(author.unwrap_or(Author::Epoch), error, completions);
        Ok(())
    }

    /// A request is ending before an answer has come to vouch for its last commands.
    pub(super) fn disown_unanswered(&mut self) {
        if let Some(author @ Author::Request(_)) = &mut self.unanswered {
            *author = Author::Epoch;
        }
    }

    /// A request is ending without the answers that it awaits.
    pub(super) fn disown(&mut self, author: Author) {
        let pass_on = |it: &mut Author| *it = if *it == author { Author::Epoch } else { *it };
        for answer in &mut self.awaited {
            if answer.author == author {
                answer.into.abandon();
                answer.is_wanted = false;
            }
            answer.follows.iter_mut().chain([&mut answer.author]).for_each(pass_on);
        }
        self.unanswered.iter_mut().for_each(pass_on);
        self.disowned = self.unanswered.map_or(self.written, |_| self.asked() + 1);
        let wanted = self.awaited.iter().rposition(|it| it.is_wanted).map_or(0, |last| last + 1);
        self.wanted = self.written.max(self.answered + wanted as u64);
    }

    /// Whether the target may yet apply a write of a request that was halted.
    pub fn awaits_disowned(&self) -> bool {
        self.answered < self.disowned
    }

    #[inline]
    fn asked(&self) -> u64 {
        self.answered + self.awaited.len() as u64
    }

    #[inline]
    fn take_awaited(&mut self) -> Result<Answer, Violation> {
        let answer = self.awaited.pop_front().ok_or(Violation("it sent an answer unasked"))?;
        self.awaited_bytes -= answer.into.size();
        self.answered += 1;
        self.pending_lock.take_if(|lock| lock.answer == self.answered);
        Ok(answer)
    }
}
