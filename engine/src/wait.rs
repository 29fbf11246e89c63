//! What each blocked thread waits for.
//!
//! A call that may block names itself in a thread-local variable. Only a wait that has gone on for
//! a while copies the name here and reads the clock.

use std::cell::Cell;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use crate::{Context, Group, Peer};

thread_local! {
    static CURRENT: Current = const { Current { call: Cell::new(None), first_wait: Cell::new(None) } };
    static THREAD: u32 = rustix::thread::gettid().as_raw_nonzero().get() as u32;
}

struct Current {
    call: Cell<Option<Call>>,
    first_wait: Cell<Option<Instant>>,
}

/// A call that may block.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// For people.
    pub name: &'static str,
    /// What it is called on.
    pub subject: Subject,
    /// Set if it needs every member.
    pub meeting: Option<Meeting>,
}

/// What a call is made on.
#[derive(Clone, Copy, Debug)]
pub enum Subject {
    /// No one window or communicator.
    Job,
    /// A window.
    Window(Context),
    /// A communicator.
    Communicator(Context),
}

/// A call that every member must make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meeting {
    /// A fence or a collective. These are numbered within their context.
    Collective,
    /// Making a window.
    Create,
    /// Freeing a window.
    Free,
    /// Ending the job.
    Finish,
}

/// A thread that is blocked.
#[derive(Clone, Debug)]
pub struct Wait {
    /// As the kernel numbers it.
    pub thread: u32,
    /// The outermost call that it is in.
    pub call: Call,
    /// When it was found to be waiting.
    pub since: Instant,
    /// The ranks whose next step it needs.
    pub peers: SmallVec<[Peer; 2]>,
    /// All who must come to its meeting.
    pub members: Option<Group>,
    /// Takes the place of the timeout of the call's window.
    pub timeout: Option<Duration>,
}

#[derive(Default)]
pub struct Waits(pub Vec<Wait>);

/// The thread is in its call until this is dropped.
#[must_use]
pub struct Entered {
    is_outermost: bool,
}

impl Call {
    #[inline]
    pub const fn new(name: &'static str, subject: Subject) -> Self {
        Self { name, subject, meeting: None }
    }

    #[inline]
    pub const fn meeting(self, meeting: Meeting) -> Self {
        Self { meeting: Some(meeting), ..self }
    }

    /// Names what this thread is doing, unless an outer call has.
    #[inline]
    pub fn enter(self) -> Entered {
        CURRENT.with(|current| {
            let is_outermost = current.call.get().is_none();
            if is_outermost {
                current.call.set(Some(self));
                current.first_wait.set(None);
            }
            Entered { is_outermost }
        })
    }

    /// When this thread's call first had to wait, which is `now` unless it has before.
    pub fn first_wait(now: Instant) -> Instant {
        CURRENT.with(|Current { first_wait, .. }| {
            first_wait.set(first_wait.get().or(Some(now)));
            first_wait.get().unwrap_or(now)
        })
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        if self.is_outermost {
            CURRENT.with(|current| current.call.set(None));
        }
    }
}

impl Subject {
    /// That of the window or communicator.
    pub fn context(self) -> Option<Context> {
        match self {
            Self::Job => None,
            Self::Window(context) | Self::Communicator(context) => Some(context),
        }
    }
}

impl Waits {
    /// This thread's wait, which begins `now` if it had none.
    pub fn current(&mut self, now: Instant) -> &mut Wait {
        let thread = THREAD.with(|thread| *thread);
        let index = self.0.iter().position(|wait| wait.thread == thread).unwrap_or_else(|| {
            let call = CURRENT
                .with(|current| current.call.get())
                .unwrap_or(Call::new("wait", Subject::Job));
            let (since, peers) = (now, SmallVec::new());
            self.0.push(Wait { thread, call, since, peers, members: None, timeout: None });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    pub fn iter(&self) -> impl Iterator<Item = &Wait> {
        self.0.iter()
    }

    /// Ends this thread's wait.
    pub fn end(&mut self) {
        let thread = THREAD.with(|thread| *thread);
        self.0.retain(|wait| wait.thread != thread);
    }
}
