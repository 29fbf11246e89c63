//! What a poll looks at, with as few system calls as will do.

use std::io::{ErrorKind, Read};

use farwin_engine::Peer;
use farwin_engine::transport::{Events, Transport};

use super::TcpTransport;
use crate::handshake::Outcome;
use crate::link::{Connection, Fault};
use crate::poller::Source;
use crate::streams::LIFELINE;

/// Reading up to this many links is faster than asking epoll and then reading.
const READ_DIRECTLY: usize = 2;
/// If there are no others, only a new caller needs epoll, so it is asked this seldom.
const POLLS_BETWEEN_LOOKS: u32 = 64;
/// Among more, those that have brought all of so many arrivals in a row are read directly,
const STREAK: u32 = 8;
/// and epoll is asked about the rest this often.
const POLLS_BETWEEN_LOOKS_AT_REST: u32 = 4;

/// The links that have last brought something.
#[derive(Default)]
pub(super) struct Recent {
    links: [Option<Peer>; READ_DIRECTLY],
    streak: u32,
}

impl Recent {
    #[inline]
    fn note(&mut self, link: Peer) {
        if self.links.contains(&Some(link)) {
            self.streak = STREAK.min(self.streak + 1);
        } else {
            self.links.rotate_right(1);
            (self.links[0], self.streak) = (Some(link), 0);
        }
    }
}

impl TcpTransport {
    #[inline]
    pub(super) fn progress(&mut self, events: &mut dyn Events) -> bool {
        let must_look = self.polls_until_look == 0 || !self.connector.is_idle();
        let mut worked =
            if must_look { self.serve_ready(events) } else { self.read_likely(events) };
        if !self.connector.outcomes.is_empty() {
            self.take_outcomes(events);
            worked = true;
        }
        self.links.for_each_busy(|link| worked |= link.progress(events));
        self.keep_sleeper_informed();
        worked
    }

    /// Makes sure that the poller covers what this thread has left for a later poll.
    #[inline]
    pub(super) fn keep_sleeper_informed(&mut self) {
        if self.is_armed && self.prepare_for_sleep() {
            self.poller.wake();
        }
    }

    /// Watches backlogged sockets, and says whether there is news that no socket shows.
    pub(super) fn prepare_for_sleep(&mut self) -> bool {
        let mut has_news = !self.connector.outcomes.is_empty();
        self.links.for_each_busy(|link| {
            link.watch_for_room();
            has_news |= link.has_news();
        });
        has_news
    }

    #[inline]
    fn read_likely(&mut self, events: &mut dyn Events) -> bool {
        self.polls_until_look -= 1;
        if self.links.live().len() > READ_DIRECTLY {
            self.polls_until_look = self.polls_until_look.min(POLLS_BETWEEN_LOOKS_AT_REST);
            let recent = self.recent.links.into_iter().flatten();
            return recent.fold(false, |worked, link| worked | self.receive(link, events));
        }
        // Backwards, because a link that is lost leaves the list.
        (0..self.links.live().len())
            .rev()
            .fold(false, |worked, index| worked | self.receive(self.links.live()[index], events))
    }

    fn serve_ready(&mut self, events: &mut dyn Events) -> bool {
        self.poller.look(&mut self.ready);
        let (mut received, mut shook_hands) = (false, false);
        while let Some((source, has_hung_up)) = self.ready.pop() {
            match source {
                Source::Connection(peer) if peer.stream() == LIFELINE => {
                    received |= self.look_at_lifeline(peer, events);
                }
                Source::Connection(peer) => {
                    received |= self.receive(peer, events);
                    // The end of the stream may be behind what was just read.
                    if has_hung_up {
                        self.links.with(peer, Connection::watch_again);
                    }
                }
                Source::Listener => self.connector.accept(&self.poller),
                Source::Exchange(id) => self.connector.advance(id),
                Source::Alarm | Source::News => {}
            }
            shook_hands |= !matches!(source, Source::Connection(_) | Source::News);
        }
        if shook_hands {
            self.connector.tend(&self.poller);
        }
        self.polls_until_look = match self.links.live().len() {
            ..=READ_DIRECTLY => POLLS_BETWEEN_LOOKS,
            _ if self.recent.streak == STREAK => POLLS_BETWEEN_LOOKS_AT_REST,
            _ => 0,
        };
        received || shook_hands
    }

    #[inline]
    fn receive(&mut self, peer: Peer, events: &mut dyn Events) -> bool {
        match self.links.with(peer, |link| link.receive(&self.regions, events)) {
            None => false,
            Some(Ok(false)) => false,
            Some(Ok(true)) => {
                self.recent.note(peer);
                events.heard(peer);
                true
            }
            Some(Err(fault)) => {
                self.links.with(peer, |link| link.report_completed(events));
                self.end(peer, &fault, events);
                true
            }
        }
    }

    /// Says whether it has ended. Nothing is ever sent on one.
    #[cold]
    fn look_at_lifeline(&mut self, link: Peer, events: &mut dyn Events) -> bool {
        let fault = match self.lifelines.get(&link).map(|socket| (&**socket).read(&mut [0])) {
            None => return false,
            Some(Err(cause)) if cause.kind() == ErrorKind::WouldBlock => return false,
            Some(Err(cause)) => Fault::Socket(cause),
            Some(Ok(0)) => Fault::Closed,
            Some(Ok(_)) => Fault::Socket(ErrorKind::InvalidData.into()),
        };
        self.end(link, &fault, events);
        true
    }

    #[cold]
    fn end(&mut self, link: Peer, fault: &Fault, events: &mut dyn Events) {
        if fault.is_final() {
            self.close(link);
            return events.lost(link, &fault.to_string());
        }
        self.abort(link);
        self.connector.note_broken(link, fault.is_orderly());
        events.broken(link, &fault.to_string());
    }

    #[cold]
    fn take_outcomes(&mut self, events: &mut dyn Events) {
        while !self.connector.outcomes.is_empty() {
            match self.connector.outcomes.remove(0) {
                (link, Outcome::Connected(socket)) => {
                    if self.abort(link) {
                        events.broken(link, "it has connected again");
                    }
                    match link.stream() {
                        LIFELINE => drop(self.lifelines.insert(link, socket)),
                        _ => self.links.insert(link, Connection::new(link, socket)),
                    }
                    events.connected(link);
                }
                (link, Outcome::Failed(cause)) => {
                    self.abort(link);
                    self.connector.note_broken(link, false);
                    events.broken(link, &cause);
                }
                (link, Outcome::Ended(cause)) => {
                    self.close(link);
                    events.lost(link, &cause);
                }
            }
        }
    }
}
