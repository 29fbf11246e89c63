//! One descriptor to sleep on, for every socket, the handshakes' alarm and the transport's own news.

use std::io;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use farwin_core::Peer;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use socket2::Socket;

/// How many sources one look reports. The kernel rotates them, so none starves.
const BATCH: usize = 64;

/// What made the doorbell ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    News,
    Alarm,
    Listener,
    Exchange(u64),
    Link(Peer),
}

impl Source {
    const TAG_BITS: u32 = 3;

    fn pack(self) -> EventData {
        let (tag, value) = match self {
            Self::News => (0, 0),
            Self::Alarm => (1, 0),
            Self::Listener => (2, 0),
            Self::Exchange(id) => (3, id),
            Self::Link(peer) => (4, peer.0.into()),
        };
        EventData::new_u64(value << Self::TAG_BITS | tag)
    }

    fn unpack(data: EventData) -> Self {
        let value = data.u64() >> Self::TAG_BITS;
        match data.u64() % (1 << Self::TAG_BITS) {
            0 => Self::News,
            1 => Self::Alarm,
            2 => Self::Listener,
            3 => Self::Exchange(value),
            _ => Self::Link(Peer(value as u32)),
        }
    }
}

pub struct Doorbell {
    epoll: Arc<OwnedFd>,
    timer: OwnedFd,
    news: OwnedFd,
    is_rung: bool,
}

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let news = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(&epoll, &timer, Source::Alarm.pack(), EventFlags::IN)?;
        epoll::add(&epoll, &news, Source::News.pack(), EventFlags::IN)?;
        Ok(Self { epoll: Arc::new(epoll), timer, news, is_rung: false })
    }

    pub fn watch(&self, socket: Socket, source: Source, flags: EventFlags) -> io::Result<Watched> {
        epoll::add(&self.epoll, &socket, source.pack(), flags)?;
        Ok(Watched { socket, epoll: Arc::clone(&self.epoll), source, flags })
    }

    /// The sources that are ready now.
    pub fn look(&self, ready: &mut Vec<Source>) {
        let mut events = [MaybeUninit::uninit(); BATCH];
        // Readiness is level-triggered, so the next look finds what an interrupted one missed.
        if let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default())) {
            ready.extend(events.iter().map(|event| Source::unpack(event.data)));
        }
    }

    /// Replaces the alarm, and silences it if it was due.
    pub fn set_alarm(&self, when: Option<Instant>) {
        // A delay of zero stops the timer.
        let delay = when.map_or(Duration::ZERO, |when| {
            when.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1))
        });
        let it_value =
            Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos() as _ };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting)
            .expect("the timer is open and the delay is valid");
    }

    /// Rings for something that no socket shows.
    pub fn ring(&mut self) {
        if !std::mem::replace(&mut self.is_rung, true) {
            rustix::io::write(&self.news, &1u64.to_ne_bytes()).expect("the counter was zero");
        }
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.is_rung) {
            rustix::io::read(&self.news, &mut [0; 8]).expect("the counter was one");
        }
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// A socket that rings the doorbell until it is dropped.
pub struct Watched {
    socket: Socket,
    epoll: Arc<OwnedFd>,
    source: Source,
    flags: EventFlags,
}

impl Watched {
    /// Changes what rings. Asking for the same again costs nothing.
    pub fn watch_for(&mut self, flags: EventFlags) -> io::Result<()> {
        if flags != self.flags {
            epoll::modify(&self.epoll, &self.socket, self.source.pack(), flags)?;
            self.flags = flags;
        }
        Ok(())
    }

    pub fn ring_as(&mut self, source: Source) -> io::Result<()> {
        self.source = source;
        Ok(epoll::modify(&self.epoll, &self.socket, source.pack(), self.flags)?)
    }
}

impl Deref for Watched {
    type Target = Socket;

    fn deref(&self) -> &Socket {
        &self.socket
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        // Closing is not enough: a forked child's copy would keep the socket ringing.
        let _ = epoll::delete(&self.epoll, &self.socket);
    }
}
