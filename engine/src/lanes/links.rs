//! All of a process's links, of which only those in use are polled. So idle guests cost nothing.

use std::io;
use std::ops::{Index, IndexMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use slab::Slab;

use super::link::Link;

/// A link rests after this many polls that found nothing.
const POLLS_BEFORE_REST: u32 = 1024;
/// Looking at the events of resting links is a system call, so it is done this seldom.
const EVENT_PERIOD: Duration = Duration::from_micros(50);

/// Names a link, even after it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId {
    index: usize,
    serial: u64,
}

pub(super) struct Links {
    all: Slab<Entry>,
    added: u64,
    /// An engine that nobody can visit has none.
    poll: Option<Poll>,
    events: Events,
    /// Those that are polled. Every other is armed.
    pub lively: Vec<usize>,
    /// Those that were posted to while a thread slept on them.
    touched: Vec<usize>,
    is_armed: bool,
    events_seen: Instant,
}

struct Entry {
    link: Link,
    serial: u64,
    /// `None` while it rests.
    idle_polls: Option<u32>,
}

impl Links {
    pub fn new(has_visits: bool) -> io::Result<Self> {
        Ok(Self {
            all: Slab::new(),
            added: 0,
            poll: has_visits.then(Poll::new).transpose()?,
            events: Events::with_capacity(64),
            lively: Vec::new(),
            touched: Vec::new(),
            is_armed: false,
            events_seen: Instant::now(),
        })
    }

    pub fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poll.as_ref()?.registry().as_fd())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn indices(&self) -> Vec<usize> {
        self.all.iter().map(|(index, _)| index).collect()
    }

    pub fn id(&self, index: usize) -> LinkId {
        LinkId { index, serial: self.all[index].serial }
    }

    pub fn find(&self, LinkId { index, serial }: LinkId) -> Option<usize> {
        self.all.get(index).filter(|it| it.serial == serial).map(|_| index)
    }

    /// The caller then wakes whoever sleeps, since the new link is not armed.
    pub fn add(&mut self, link: Link) -> io::Result<usize> {
        let (index, registry) = (self.all.vacant_key(), registry(&self.poll)?);
        for_each_source(&link, |it| registry.register(it, Token(index), Interest::READABLE))?;
        self.added += 1;
        self.lively.push(index);
        Ok(self.all.insert(Entry { link, serial: self.added, idle_polls: Some(0) }))
    }

    pub fn remove(&mut self, index: usize) -> Link {
        let Entry { link, .. } = self.all.remove(index);
        let _ = for_each_source(&link, |it| registry(&self.poll)?.deregister(it));
        self.lively.retain(|&other| other != index);
        self.touched.retain(|&other| other != index);
        link
    }

    /// A link that is about to be posted to.
    pub fn touch(&mut self, index: usize) -> &mut Link {
        if !self.is_armed {
            self.wake(index);
        } else if !self.touched.contains(&index) {
            self.touched.push(index);
        }
        self[index].send_farewells();
        &mut self[index]
    }

    #[inline]
    pub fn push(&mut self) {
        for &index in self.lively.iter().chain(&self.touched) {
            self.all[index].link.push();
        }
    }

    /// Makes lively those that have events, if that is due.
    pub fn look(&mut self) {
        // While a thread sleeps, the events are what wakes it, so they are left alone.
        if !self.is_armed
            && self.lively.len() < self.all.len()
            && self.events_seen.elapsed() >= EVENT_PERIOD
        {
            self.wake_resting();
        }
    }

    pub fn note_poll(&mut self, index: usize, has_worked: bool) {
        let idle_polls = &mut self.all[index].idle_polls;
        *idle_polls = idle_polls.map(|idle| if has_worked { 0 } else { idle.saturating_add(1) });
    }

    pub fn rest_the_idle(&mut self) {
        self.rest(POLLS_BEFORE_REST);
    }

    /// As [`Transport::arm`](crate::transport::Transport::arm).
    pub fn arm(&mut self) -> bool {
        self.is_armed = true;
        self.rest(0);
        self.lively.is_empty()
    }

    pub fn disarm(&mut self) {
        self.is_armed = false;
        while let Some(index) = self.touched.pop() {
            self.wake(index);
        }
        if self.lively.len() < self.all.len() {
            self.wake_resting();
        }
    }

    /// Arms the links that have been idle for this many polls, unless they have work.
    fn rest(&mut self, least_idle_polls: u32) {
        self.lively.retain(|&index| {
            let Entry { link, idle_polls, .. } = &mut self.all[index];
            if *idle_polls < Some(least_idle_polls) {
                return true;
            }
            // An event comes only once, and the descriptor may have been readable since the last.
            let watch = |it: &mut SourceFd<'_>| {
                registry(&self.poll)?.reregister(it, Token(index), Interest::READABLE)
            };
            let is_quiet = link.transport.arm() && for_each_source(link, watch).is_ok();
            match is_quiet {
                true => *idle_polls = None,
                false => link.transport.disarm(),
            }
            !is_quiet
        });
    }

    fn wake_resting(&mut self) {
        self.events_seen = Instant::now();
        // After an interruption the events are still there for the next look.
        let _ = self.poll.as_mut().map(|it| it.poll(&mut self.events, Some(Duration::ZERO)));
        for Token(index) in Vec::from_iter(self.events.iter().map(|event| event.token())) {
            self.wake(index);
        }
    }

    fn wake(&mut self, index: usize) {
        if let Some(Entry { link, idle_polls: idle_polls @ None, .. }) = self.all.get_mut(index) {
            link.transport.disarm();
            *idle_polls = Some(0);
            self.lively.push(index);
        }
    }
}

impl Index<usize> for Links {
    type Output = Link;

    fn index(&self, index: usize) -> &Link {
        &self.all[index].link
    }
}

impl IndexMut<usize> for Links {
    fn index_mut(&mut self, index: usize) -> &mut Link {
        &mut self.all[index].link
    }
}

fn registry(poll: &Option<Poll>) -> io::Result<&Registry> {
    poll.as_ref().map(Poll::registry).ok_or_else(|| io::ErrorKind::Unsupported.into())
}

fn for_each_source(
    link: &Link,
    mut act: impl FnMut(&mut SourceFd<'_>) -> io::Result<()>,
) -> io::Result<()> {
    link.transport.event_fds().iter().try_for_each(|it| act(&mut SourceFd(&it.as_raw_fd())))
}
