//! The lock word and the guard, under every interleaving that loom can find.

#[allow(dead_code, reason = "the models use only part of each file")]
#[path = "../src/control"]
mod control {
    pub mod guard;
    pub mod lock_word;

    use std::sync::atomic::Ordering::{self, SeqCst};

    use loom::sync::atomic::{self, AtomicU32, fence};

    /// Loom gives sequential consistency only to fences, so each access is followed by one.
    #[derive(Default)]
    struct AtomicU64(atomic::AtomicU64);

    macro_rules! fenced {
        ($($method:ident($($argument:ident: $type:ty),*) -> $result:ty;)+) => {$(
            fn $method(&self, $($argument: $type,)* order: Ordering) -> $result {
                assert_eq!(order, SeqCst);
                let result = self.0.$method($($argument,)* order);
                fence(SeqCst);
                result
            }
        )+};
    }

    impl AtomicU64 {
        fenced! {
            load() -> u64;
            store(value: u64) -> ();
            fetch_or(bits: u64) -> u64;
            fetch_and(bits: u64) -> u64;
            compare_exchange(old: u64, new: u64, success: Ordering) -> Result<u64, u64>;
        }
    }
}

use control::guard::Guard;
use control::lock_word::LockKind::{self, Exclusive, Shared};
use control::lock_word::{Attempt, LockWord, Seat};
use farwin_engine::Peer;
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

/// Loom fails a model in which two accesses to the data race.
#[derive(Default)]
struct Window {
    lock: LockWord,
    guard: Guard,
    data: UnsafeCell<()>,
}

impl Window {
    fn touch(&self, kind: LockKind) {
        match kind {
            Shared => self.data.with(drop),
            Exclusive => self.data.with_mut(drop),
        }
    }

    /// Says whether the owner hears from this neighbour afterwards.
    fn visit(&self, rank: u32, kind: LockKind) -> bool {
        let seat = Seat::nth(rank as usize).unwrap();
        match self.lock.try_lock(kind, Peer(rank), seat) {
            Attempt::Held => {
                self.touch(kind);
                self.lock.unlock(kind, seat)
            }
            attempt => attempt == Attempt::Queued,
        }
    }

    fn grant(&self, kind: LockKind) -> bool {
        let is_granted = self.lock.grant(kind, Peer(9), Seat::PROXY);
        if is_granted {
            self.lock.set_queued(false);
            self.touch(kind);
            self.lock.unlock(kind, Seat::PROXY);
        }
        is_granted
    }
}

fn for_each_conflict(model: fn(Arc<Window>, [LockKind; 2])) {
    for kinds in [[Exclusive, Exclusive], [Exclusive, Shared], [Shared, Exclusive]] {
        loom::model(move || model(Arc::default(), kinds));
    }
}

#[test]
fn neighbours_exclude_each_other_and_leave_the_lock_free() {
    for_each_conflict(|window, [mine, theirs]| {
        let seen = window.clone();
        let other = thread::spawn(move || seen.visit(1, theirs));
        window.visit(0, mine);
        other.join().unwrap();
        assert_eq!(window.lock.try_lock(Exclusive, Peer(0), Seat::PROXY), Attempt::Held);
    });
}

#[test]
fn an_owner_that_cannot_grant_yet_is_told_when_to_try_again() {
    for_each_conflict(|window, [queued, neighbours]| {
        let seen = window.clone();
        let neighbour = thread::spawn(move || seen.visit(1, neighbours));
        window.lock.set_queued(true);
        let is_granted = window.grant(queued);
        let is_told = neighbour.join().unwrap();
        assert!(is_granted || (is_told && window.grant(queued)));
    });
}

#[test]
fn only_one_of_two_takes_a_guard_whether_it_is_free_or_its_holder_dead() {
    for holder in [None, Some(Peer(7))] {
        loom::model(move || {
            let window = Arc::<Window>::default();
            std::mem::forget(holder.map(|dead| window.guard.try_hold(dead)));
            let update = |rank| {
                let window = window.clone();
                thread::spawn(move || {
                    window.guard.take_from(holder, Peer(rank)).map(|_held| window.touch(Exclusive))
                })
            };
            let updates = [0, 1].map(update).map(|update| update.join().unwrap());
            assert!(updates.contains(&Some(())) && window.guard.look().0.is_none());
        });
    }
}
