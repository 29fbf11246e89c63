//! A process whose guest and whose owner send anything on their links, while windows come and go.

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::Instant;

use parking_lot::Mutex;

use super::packets::{News, Scripted};
use crate::blocks::{Blocks, List, Selection, Sizes};
use crate::control::{Control, ControlRef, LockKind};
use crate::lanes::{Hosting, LinkId, Way};
use crate::origin::{Batch, Claim, Path, Unclaim, Unposted};
use crate::peers::{Account, Rights, Role};
use crate::protocol::{Holdings, Served};
use crate::target::{Exposed, Target};
use crate::time::{Patience, VirtualClock};
use crate::transport::{Direction, Span, TransportKind};
use crate::wait::{Call, Subject};
use crate::{Context, Engine, Entrant, Parts, Peer, Request, error};

const OWNED: Context = Context { communicator: 0, lane: 0 };
const SIZE: usize = 64;
const CANARY: u8 = 0xa5;

#[repr(align(64))]
struct Words([u8; size_of::<Control>()]);

struct Clock(Mutex<Instant>);

/// The last link in one direction.
#[derive(Default)]
struct End(Option<(LinkId, Sender<(Peer, News)>)>);

struct Process {
    engine: Arc<Engine>,
    control: ControlRef,
    window: Span,
    buffer: Span,
    to_guest: End,
    to_owner: End,
    visits: Vec<Path>,
    visited: u64,
    requests: Vec<Request>,
}

/// Each step is a byte that says what happens, a length, and that many bytes.
pub fn visits(mut input: &[u8]) {
    let (mut memory, mut words) = ([CANARY; 5 * SIZE], Words([0; _]));
    let start = memory.as_mut_ptr();
    let [window, buffer] =
        [1, 3].map(|part| Span { start: start.wrapping_add(part * SIZE), len: SIZE });
    let clock = Arc::new(Clock(Instant::now().into()));
    let parts = Parts { clock: Some(clock), ..Parts::alone(Patience::Unlimited) };
    let engine = Engine::start(parts).expect("there are descriptors");
    // SAFETY: the words outlive the engine's windows.
    let control =
        unsafe { ControlRef::new(Span { start: words.0.as_mut_ptr(), len: words.0.len() }) };
    let (to_guest, to_owner, visits, requests) = Default::default();
    let control = control.expect("the words are aligned");
    let mut process = Process {
        engine,
        control,
        window,
        buffer,
        to_guest,
        to_owner,
        visits,
        visited: 0,
        requests,
    };
    process.open_window(OWNED, window);
    process.engine.listen(OWNED, true);

    while let [what, len, tail @ ..] = input {
        let bytes;
        (bytes, input) = tail.split_at(tail.len().min((*len).into()));
        process.step(what & 15, what >> 4, bytes);
        process.engine.serve_once();
    }
    process.engine.withdraw(0, None);
    process.engine.withdraw(1, None);
    process.visits.iter().for_each(|path| process.engine.end_visit(path.window, path.peer));
    assert!(process.requests.iter().all(|request| request.test().is_some()));
    process.engine.abandon();
    assert!([0, 2, 4].iter().all(|part| memory[part * SIZE..][..SIZE] == [CANARY; SIZE]));
}

impl Process {
    fn step(&mut self, what: u8, which: u8, bytes: &[u8]) {
        let index = usize::from(which).checked_rem(self.visits.len());
        let engine = &self.engine;
        match (what, index.map(|index| &self.visits[index])) {
            (0 | 1, _) => self.admit(which),
            (2, _) => engine.withdraw((which & 1).into(), None),
            (3, _) | (4..=8, None) => self.begin(),
            (4, Some(path)) => {
                engine.end_visit(path.window, path.peer);
                index.map(|index| self.visits.remove(index));
            }
            (5, Some(path)) => {
                let kind = if bytes.len().is_multiple_of(2) {
                    LockKind::Shared
                } else {
                    LockKind::Exclusive
                };
                let claimed = engine.claim(path, Claim { kind, mends: false });
                self.requests.extend(claimed.ok().map(|(request, _)| request));
            }
            (6, Some(path)) => {
                let id =
                    engine.submit(&mut engine.lock(), path, &mut Unposted::new(Unclaim::default()));
                self.requests.push(engine.request(id, Call::new("unlock", Subject::Job)));
            }
            (7, Some(path)) => {
                let blocks = Blocks { local: &[0, 60], remote: &[8, 0], sizes: Sizes::Same(4) };
                let walk = List::new(blocks, SIZE, SIZE)
                    .and_then(|it| Arc::new(it).select(Selection::All));
                // SAFETY: the blocks lie in the buffer, which outlives every visit.
                let get = unsafe {
                    Batch::new(Direction::Read, self.buffer, walk.expect("they fit"), None)
                };
                let id = engine.submit(&mut engine.lock(), path, &mut Unposted::new(get));
                self.requests.push(engine.request(id, Call::new("get", Subject::Job)));
            }
            (8, Some(_)) => {
                self.requests.iter().for_each(|it| it.halt(error!(Cancelled, "halted")))
            }
            (9, _) => [&self.to_guest, &self.to_owner][usize::from(which & 1)].report(News::Broken),
            (10..=12, _) => self.to_guest.report(News::Packet(bytes.into())),
            _ => self.to_owner.report(News::Packet(bytes.into())),
        }
    }

    fn admit(&mut self, which: u8) {
        let (way, script) = self.to_guest.way(&self.engine);
        let entrant = Entrant {
            way,
            kind: TransportKind::Shm,
            channel: (which >> 1 & 3).into(),
            rights: Rights { window: OWNED, role: Role::Writer },
            account: Account::Guest { id: 1, figures: Arc::default() },
            hosting: Hosting { export: (which & 1).into(), region: None, gate: None, memory: None },
        };
        // SAFETY: both exports are withdrawn before the memory goes.
        if let Ok(Some(admitted)) = unsafe { self.engine.admit(entrant, self.window) } {
            self.to_guest.0 = Some((admitted.link, script));
        }
    }

    fn begin(&mut self) {
        self.visited += 1;
        let (window, (way, script)) =
            (Context { lane: self.visited, ..OWNED }, self.to_owner.way(&self.engine));
        let account =
            Account::Owner { read: Box::new(|_| [1; _]), told: [0; _], oldest: Default::default() };
        if let Ok(Some((peer, link, _))) =
            self.engine.begin_visit(way, window, Arc::default(), account)
        {
            self.open_window(window, Span::EMPTY);
            let (region, nic, revocation, slot, binding) = Default::default();
            self.visits.push(Path {
                window,
                peer,
                region,
                nic,
                revocation,
                is_dynamic: false,
                slot,
                binding,
            });
            self.to_owner.0 = Some((link, script));
        }
    }

    fn open_window(&self, window: Context, memory: Span) {
        // SAFETY: the memory and the control block outlive the engine's windows.
        let target = unsafe {
            Target::new(window, Exposed::Fixed(memory), self.control, self.engine.updater.clone())
        };
        let served = Served { target, holdings: Holdings::default() };
        self.engine.lock().protocol.open_window(window, Default::default(), served);
    }
}

impl End {
    fn way(&self, engine: &Engine) -> (Way, Sender<(Peer, News)>) {
        match self.0.clone().filter(|&(link, _)| engine.has_link(link)) {
            Some((link, script)) => (Way::Known(link), script),
            None => {
                let (script, news) = channel();
                (Way::New(Box::new(Scripted(news))), script)
            }
        }
    }

    fn report(&self, news: News) {
        self.0.as_ref().map(|(_, script)| script.send((Peer(0), news)));
    }
}

impl VirtualClock for Clock {
    fn now(&self) -> Instant {
        *self.0.lock()
    }

    fn sleep(&self, until: Instant) {
        *self.0.lock() = until;
    }
}
