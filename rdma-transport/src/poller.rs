//! One descriptor to sleep on, for completions, asynchronous events and the retry timer.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Instant;

use farwin_engine::readiness::Alarm;
use mio::unix::SourceFd;
use mio::{Interest, Poll, Token};

/// Its events are never taken, so it is readable for as long as any of its sources is.
pub struct Poller {
    poll: Poll,
    alarm: Alarm,
    due: Option<Instant>,
}

impl Poller {
    pub fn new(sources: [BorrowedFd<'_>; 2]) -> io::Result<Self> {
        let poll = Poll::new()?;
        for source in sources {
            poll.registry().register(
                &mut SourceFd(&source.as_raw_fd()),
                Token(0),
                Interest::READABLE,
            )?;
        }
        Ok(Self { alarm: Alarm::new(poll.registry(), Token(0))?, poll, due: None })
    }

    /// Stops watching descriptors that will be readable for ever.
    pub fn forget(&self, sources: [BorrowedFd<'_>; 2]) {
        // It fails only if that is done already.
        sources
            .iter()
            .for_each(|it| _ = self.poll.registry().deregister(&mut SourceFd(&it.as_raw_fd())));
    }

    /// Is readable from `when` on, or sooner if that has been asked for already.
    pub fn wake_by(&mut self, when: Instant) {
        if self.due.is_none_or(|due| when < due) {
            self.due = Some(when);
            self.alarm.set(self.due);
        }
    }

    pub fn cancel_alarm(&mut self) {
        if self.due.take().is_some() {
            self.alarm.set(None);
        }
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poll.registry().as_fd()
    }
}
