//! One descriptor to sleep on, for completions, asynchronous events and the retry timer.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

pub struct Doorbell {
    epoll: OwnedFd,
    timer: OwnedFd,
    alarm: Option<Instant>,
}

impl Doorbell {
    /// Rings while any of `sources` is readable, or the alarm is due.
    pub fn new(sources: [BorrowedFd<'_>; 2]) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        for source in sources.into_iter().chain([timer.as_fd()]) {
            epoll::add(&epoll, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        }
        Ok(Self { epoll, timer, alarm: None })
    }

    /// Rings from `when` on, or sooner if that has been asked for already.
    pub fn ring_by(&mut self, when: Instant) {
        if self.alarm.is_none_or(|alarm| when < alarm) {
            self.alarm = Some(when);
            // A delay of zero would stop the timer.
            let delay = when.saturating_duration_since(Instant::now());
            self.set_timer(delay.max(Duration::from_nanos(1)));
        }
    }

    pub fn cancel_alarm(&mut self) {
        if self.alarm.take().is_some() {
            self.set_timer(Duration::ZERO);
        }
    }

    fn set_timer(&self, delay: Duration) {
        let it_value =
            Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos() as _ };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting)
            .expect("the timer is open and the delay is valid");
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
