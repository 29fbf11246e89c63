//! What a job costs a rank follows the peers that it uses, and not the size of the job.

mod heap;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use farwin_core::communicator::Schedule;
use farwin_core::window::{
    Afterwards, Allocation, Assertions, Backing, Location, Operation, Plan, Window,
};
use farwin_engine::Hints;
use farwin_engine::control::{Control, LockKind};
use farwin_engine::datatype::{Buffer, Datatype, Scalar};
use farwin_engine::directory::Flavor;
use farwin_simulator::{Rank, Scenario, Trace};

#[global_allocator]
static HEAP: heap::Charging = heap::Charging;

/// Its fabric is one port of an adapter.
const SEED: u64 = 0;
const WORD: &Datatype = &Datatype::scalar(Scalar::U64);
const NONE: Assertions = Assertions::NONE;
/// The ranks are a torus with rows of this many, and each has a face of this many words for each side.
const ROW: usize = 25;
const FACE: usize = 256;

/// Puts a face to each of the four neighbours, within `epoch`, and checks what they have put here.
fn exchange_halos(window: &Window, round: u64, epoch: impl FnOnce(&mut dyn FnMut())) {
    let (me, size) = (window.rank(), window.group().size());
    let steps = [1, size - 1, ROW, size - ROW];
    let mut face = [round << 32 | me as u64; FACE];
    epoch(&mut || {
        for (side, step) in steps.into_iter().enumerate() {
            let origin = Buffer { address: face.as_mut_ptr().cast(), count: FACE, datatype: WORD };
            let (rank, displacement) = (Some((me + step) % size), side * FACE);
            let to = Location { rank, displacement, count: FACE, datatype: WORD };
            // SAFETY: the face outlives the epoch.
            unsafe { window.issue(Operation::Put { origin, to, notifies: None }) }.unwrap();
        }
    });
    // SAFETY: the window has that many words, and the next epoch has yet to begin.
    let halos =
        unsafe { std::slice::from_raw_parts(window.own().memory.start.cast::<u64>(), 4 * FACE) };
    for (halo, step) in halos.chunks(FACE).zip(steps) {
        assert_eq!(halo, [round << 32 | ((me + size - step) % size) as u64; FACE]);
    }
}

fn play(rank: &Rank) {
    let barrier = || rank.world.team().run(Schedule::barrier).unwrap();
    let backing = Backing::Allocated(Allocation { size: 8 * 4 * FACE, zeroed: false });
    let plan = Ok(Plan { backing, disp_unit: 8, hints: &Hints::new() });
    // SAFETY: the window allocates its own memory.
    let mut window = unsafe { Window::new(&rank.world, Flavor::Allocate, plan) }.unwrap();
    for round in 0..2 {
        // As a program does that fills its own part between phases. It recalls the lease.
        window.lock(window.rank(), LockKind::Exclusive, NONE).unwrap();
        window.unlock(window.rank()).unwrap();
        barrier();
        exchange_halos(&window, round, |put| {
            window.lock_all(NONE).unwrap();
            put();
            window.unlock_all().unwrap();
            barrier();
        });
    }
    exchange_halos(&window, 2, |put| {
        window.fence(NONE).unwrap();
        put();
        window.fence(Assertions::NO_SUCCEED).unwrap();
    });
    window.free(Afterwards::Kept).unwrap();
}

/// Checks the bounds on each rank. Its state is its heap at the peak, and its window's control block.
fn run(ranks: usize) -> Trace {
    let most = Arc::new(AtomicUsize::new(0));
    let peak = most.clone();
    let scenario = Scenario { seed: SEED, ranks, loss: None, breaks_links: false };
    let trace = scenario.run_within(play, move |life| {
        heap::open_account();
        life();
        peak.fetch_max(heap::peak(), Relaxed);
    });
    let state = most.load(Relaxed) + Control::size(ranks);
    println!("{ranks} ranks: at most {state} bytes of state; {trace:?}");
    assert!(trace.most_links <= 64 && state <= 1 << 20);
    trace
}

/// `bound` is a little over the growth of `ranks × log(ranks)`.
fn check_growth(ranks: usize, bound: u64) {
    let (small, large) = (run(ranks / 10), run(ranks));
    assert!(large.messages <= bound * small.messages && large.bytes <= bound * small.bytes);
    assert!(large.elapsed <= 3 * small.elapsed);
}

#[test]
fn a_thousand_ranks_cost_little_more_each_than_a_hundred() {
    check_growth(1000, 16);
}

#[test]
#[ignore = "it takes minutes and gibibytes"]
fn ten_thousand_ranks_cost_little_more_each_than_a_thousand() {
    check_growth(10_000, 15);
}
