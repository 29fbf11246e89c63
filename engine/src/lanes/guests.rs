//! The links to guests: processes outside the job that have opened a named window.
//!
//! Each guest has a transport of its own, with its own key and registrations, on which it is
//! [`GUEST`] and this rank is [`OWNER`]. To the protocol it is a peer numbered after the job's
//! ranks. A link is polled only while it is in use, so idle guests cost the job nothing.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Interest, Poll, Token};

use crate::Peer;
use crate::transport::{Events, Post, Transport};

/// The two ends of a guest's transport.
pub const OWNER: Peer = Peer(0);
/// See [`OWNER`].
pub const GUEST: Peer = Peer(1);

/// A link rests after this many polls that found nothing.
const POLLS_BEFORE_REST: u32 = 1024;
/// Looking at the events of resting links is a system call, so it is done this seldom.
const EVENT_PERIOD: Duration = Duration::from_micros(50);

pub struct Guests {
    first: usize,
    slots: Vec<Slot>,
    poll: Poll,
    events: mio::Events,
    /// The slots that are polled. Every other link is armed.
    lively: Vec<usize>,
    linked: usize,
    is_armed: bool,
    events_seen: Instant,
}

enum Slot {
    Free,
    Linked {
        transport: Box<dyn Transport>,
        idle_polls: u32,
    },
    /// The link is gone, and the number is not yet given back.
    Closed,
}

impl Guests {
    pub fn new(ranks: usize) -> io::Result<Self> {
        Ok(Self {
            first: ranks,
            slots: Vec::new(),
            poll: Poll::new()?,
            events: mio::Events::with_capacity(64),
            lively: Vec::new(),
            linked: 0,
            is_armed: false,
            events_seen: Instant::now(),
        })
    }

    pub fn event_fd(&self) -> BorrowedFd<'_> {
        self.poll.registry().as_fd()
    }

    #[inline]
    pub fn is_guest(&self, peer: Peer) -> bool {
        peer.index() >= self.first
    }

    /// The caller then wakes whoever sleeps, since the new link is not armed.
    pub fn add(&mut self, transport: Box<dyn Transport>) -> io::Result<Peer> {
        let free = self.slots.iter().position(|slot| matches!(slot, Slot::Free));
        let index = free.unwrap_or(self.slots.len());
        let registry = self.poll.registry();
        for_each_source(&*transport, |it| registry.register(it, Token(index), Interest::READABLE))?;
        self.slots.resize_with(self.slots.len().max(index + 1), || Slot::Free);
        self.slots[index] = Slot::Linked { transport, idle_polls: 0 };
        self.lively.push(index);
        self.linked += 1;
        Ok(Peer((self.first + index) as u32))
    }

    /// Drops the transport, and with it the guest's keys.
    pub fn close(&mut self, guest: Peer) {
        let index = guest.index() - self.first;
        if let Slot::Linked { transport, .. } =
            std::mem::replace(&mut self.slots[index], Slot::Closed)
        {
            let _ = for_each_source(&*transport, |it| self.poll.registry().deregister(it));
            self.lively.retain(|&lively| lively != index);
            self.linked -= 1;
        }
    }

    pub fn close_all(&mut self) {
        (0..self.slots.len()).for_each(|index| self.close(Peer((self.first + index) as u32)));
    }

    /// Lets a later guest have the number of one that is closed.
    pub fn forget(&mut self, guest: Peer) {
        self.slots[guest.index() - self.first] = Slot::Free;
    }

    /// Says whether the message is dealt with, unless it is too long for the link.
    pub fn send(&mut self, guest: Peer, bytes: &[u8]) -> Option<bool> {
        let index = guest.index() - self.first;
        let Slot::Linked { transport, .. } = &mut self.slots[index] else { return Some(true) };
        if bytes.len() > transport.capabilities(GUEST).message_limit {
            return None;
        }
        let post = transport.send(GUEST, bytes.len(), &mut |out| out.copy_from_slice(bytes));
        if !self.lively.contains(&index) {
            transport.push();
        }
        Some(post != Post::Full)
    }

    pub fn host_answers(&mut self, guest: Peer) -> bool {
        match &mut self.slots[guest.index() - self.first] {
            Slot::Linked { transport, .. } => transport.host_answers(GUEST),
            Slot::Free | Slot::Closed => false,
        }
    }

    #[inline]
    pub fn push(&mut self) {
        for &index in &self.lively {
            if let Slot::Linked { transport, .. } = &mut self.slots[index] {
                transport.push();
            }
        }
    }

    #[inline]
    pub fn poll(&mut self, events: &mut dyn Events) -> bool {
        self.linked > 0 && self.poll_links(events)
    }

    /// As [`Transport::tick`].
    pub fn tick(&mut self, passed: Duration, events: &mut dyn Events) -> bool {
        let mut worked = false;
        for (slot, guest) in self.slots.iter_mut().zip((self.first as u32..).map(Peer)) {
            if let Slot::Linked { transport, .. } = slot {
                worked |= transport.tick(passed, &mut Renumbered { guest, events });
            }
        }
        worked
    }

    /// As [`Transport::arm`].
    pub fn arm(&mut self) -> bool {
        self.is_armed = true;
        self.rest(0);
        self.lively.is_empty()
    }

    pub fn disarm(&mut self) {
        self.is_armed = false;
        self.wake_resting();
    }

    fn poll_links(&mut self, events: &mut dyn Events) -> bool {
        // While a thread sleeps, the events are what wakes it, so they are left alone.
        if !self.is_armed && self.events_seen.elapsed() >= EVENT_PERIOD {
            self.wake_resting();
        }
        let mut worked = false;
        for &index in &self.lively {
            if let Slot::Linked { transport, idle_polls } = &mut self.slots[index] {
                let guest = Peer((self.first + index) as u32);
                let has_worked = transport.poll(&mut Renumbered { guest, events });
                *idle_polls = if has_worked { 0 } else { idle_polls.saturating_add(1) };
                worked |= has_worked;
            }
        }
        self.rest(POLLS_BEFORE_REST);
        worked
    }

    /// Arms the links that have been idle for this many polls, unless they have work.
    fn rest(&mut self, least_idle_polls: u32) {
        self.lively.retain(|&index| {
            let Slot::Linked { transport, idle_polls } = &mut self.slots[index] else {
                return false;
            };
            if *idle_polls < least_idle_polls {
                return true;
            }
            // An event comes only once, and the descriptor may have been readable since the last.
            let registry = self.poll.registry();
            let watch =
                |it: &mut SourceFd<'_>| registry.reregister(it, Token(index), Interest::READABLE);
            let is_quiet = transport.arm() && for_each_source(&**transport, watch).is_ok();
            if !is_quiet {
                transport.disarm();
            }
            !is_quiet
        });
    }

    fn wake_resting(&mut self) {
        self.events_seen = Instant::now();
        if self.lively.len() == self.linked {
            return;
        }
        // After an interruption the events are still there for the next look.
        let _ = self.poll.poll(&mut self.events, Some(Duration::ZERO));
        for Token(index) in self.events.iter().map(|event| event.token()) {
            if let Slot::Linked { transport, idle_polls } = &mut self.slots[index]
                && !self.lively.contains(&index)
            {
                transport.disarm();
                *idle_polls = 0;
                self.lively.push(index);
            }
        }
    }
}

fn for_each_source(
    transport: &dyn Transport,
    mut act: impl FnMut(&mut SourceFd<'_>) -> io::Result<()>,
) -> io::Result<()> {
    transport.event_fds().iter().try_for_each(|it| act(&mut SourceFd(&it.as_raw_fd())))
}

struct Renumbered<'a> {
    guest: Peer,
    events: &'a mut dyn Events,
}

impl Events for Renumbered<'_> {
    fn message(&mut self, _: Peer, bytes: &[u8]) {
        self.events.message(self.guest, bytes);
    }

    fn heard(&mut self, _: Peer) {
        self.events.heard(self.guest);
    }

    /// The owner posts only messages, which have no completions.
    fn completed(&mut self, _: Peer, _: usize) {}

    fn lost(&mut self, _: Peer, cause: &str) {
        self.events.lost(self.guest, cause);
    }
}
