//! Sixty-four guests in eight processes work on one owner, while one process is killed again and again and
//! another is stopped.
//!
//! `CROWD_SECONDS` says for how long. It also has the delays of the healthy ones judged, which needs a
//! machine that does nothing else.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use farwin::{Blocks, LockKind, Op, OpenOptions, Remote, Result, Sizes, TransferOptions};
use farwin_testkit::TIME_LIMIT;

use super::parts::{Part, pause, say};
use super::{PLAINLY, Way, contents, descriptors};
use crate::support::{pattern, status_kib, wait_until};

one_way!(stays_right_and_flat_mapped, Mapped, soak);
one_way!(stays_right_and_flat_across, Across, soak);
one_way!(stays_right_and_flat_on_tcp, Tcp, soak);

const HEALTHY: usize = 6;
const THREADS: usize = 8;
/// A guest that is killed may have left writes on their way, so the next few have other slots.
const SLOTS: usize = (HEALTHY + 1 + 4) * THREADS;
/// Each slot starts with the count of its guest's rounds.
const SIZES: [u64; 5] = [1, 4096, 4096, 20_000, 130_000];
const SLOT: u64 = 160_000;
/// Leaves the processors to whatever else runs.
const REST: Duration = Duration::from_millis(100);

pub fn length() -> Option<Duration> {
    std::env::var("CROWD_SECONDS").ok().map(|text| Duration::from_secs(text.parse().unwrap()))
}

fn soak(way: Way) -> Result<()> {
    let memory = way.memory(SLOTS * SLOT as usize);
    let window = farwin::publish("crowded", &memory)?;
    let start =
        |process: usize| Part::start(&format!("crowd {} {}", window.ticket(), process * THREADS));
    let rounds = |slot: usize| {
        let mut count = [0; 8];
        memory.local().read(slot * SLOT as usize, &mut count).map(|()| count).unwrap()
    };
    // Returns once every guest of these processes has been through another round.
    let see_work = |processes: &mut dyn Iterator<Item = (usize, &mut Part)>| {
        for (process, part) in processes {
            let slots = process * THREADS..(process + 1) * THREADS;
            for (slot, before) in Vec::from_iter(slots.map(|slot| (slot, rounds(slot)))) {
                wait_until(|| {
                    while window.next_notification(Some(Duration::ZERO)).unwrap().is_some() {}
                    assert!(!part.has_ended(), "process {process} has failed");
                    rounds(slot) != before
                });
            }
        }
    };
    let (mut healthy, mut sleeper, mut lives) =
        (Vec::from_iter((0..HEALTHY).map(start)), start(HEALTHY), 0);
    let mut trouble = |time: Duration| {
        let until = Instant::now() + time;
        for life in (lives..).take_while(|life| life % 4 != 0 || Instant::now() < until) {
            let (process, mut victim) = (HEALTHY + 1 + life % 4, start(HEALTHY + 1 + life % 4));
            see_work(&mut [(process, &mut victim), (HEALTHY, &mut sleeper)].into_iter());
            sleeper.stop();
            drop(victim);
            // Now and then it is stopped for longer than the others may be delayed.
            let wake = Instant::now()
                + if length().is_some() && life % 4 == 0 { Duration::from_secs(5) } else { REST };
            while Instant::now() < wake {
                see_work(&mut healthy.iter_mut().enumerate());
            }
            sleeper.resume();
            lives = life + 1;
        }
        see_work(&mut [(HEALTHY, &mut sleeper)].into_iter());
        let of = |part: &Part| {
            let pages = std::fs::read_to_string(format!("/proc/{}/statm", part.pid())).unwrap();
            pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * rustix::param::page_size()
                / 1024
        };
        [status_kib("VmRSS"), healthy.iter().map(of).max().unwrap()]
    };
    let length = length().unwrap_or(Duration::from_millis(500));
    let (early, early_descriptors) = (trouble(length / 10), descriptors());
    let late = trouble(length);
    // The links of four victims would have more, and a connection may still have been coming.
    wait_until(|| descriptors() <= early_descriptors + 12);

    healthy.iter_mut().for_each(Part::prompt);
    let slowest =
        healthy.iter_mut().map(|part| Duration::from_micros(part.hear().parse().unwrap())).max();
    let report = format!(
        "{lives} kills and stops; the slowest round took {slowest:?}; KiB in the owner and in the largest guest: {early:?}, then {late:?}"
    );
    // The buffers of a link are touched as bursts first need them.
    assert!(late.iter().zip(early).all(|(&late, early)| late <= early + (16 << 10)), "{report}");
    assert!(self::length().is_none() || slowest < Some(Duration::from_secs(1)), "{report}");
    eprintln!("{report}");
    Ok(())
}

/// Works on the slots from `first` on until it is prompted, and then says how long its slowest round took.
pub fn work(ticket: &str, first: usize) -> Result<()> {
    let (is_over, mut patiently) = (&AtomicBool::new(false), OpenOptions::default());
    patiently.timeout = Some(TIME_LIMIT);
    // A coordinator gives a handshake ten seconds, which sixty-four at once can outlast on a busy machine.
    let remotes = (0..THREADS).map(|_| Remote::open(ticket, &patiently));
    let remotes = &remotes.collect::<Result<Vec<_>>>()?;
    let guest = |slot: usize| match visit(&remotes[slot - first], slot, is_over) {
        Ok(Some(slowest)) => slowest,
        failure => {
            eprintln!(
                "the guest in slot {slot} has read a wrong byte, or else failed: {failure:?}"
            );
            std::process::exit(1)
        }
    };
    thread::scope(|scope| {
        let guests =
            Vec::from_iter((first..first + THREADS).map(|slot| scope.spawn(move || guest(slot))));
        pause();
        is_over.store(true, SeqCst);
        say(guests.into_iter().map(|guest| guest.join().unwrap()).max().unwrap().as_micros());
    });
    Ok(())
}

fn visit(remote: &Remote, slot: usize, is_over: &AtomicBool) -> Result<Option<Duration>> {
    let (mut rng, mut slowest) = (fastrand::Rng::new(), Duration::ZERO);
    let (start, len) = (slot as u64 * SLOT, SIZES.iter().sum::<u64>() as usize);
    let lay_out = |order: [usize; 5], mut next: u64| {
        let mut offsets = [0; 5];
        for block in order {
            offsets[block] = next;
            next += SIZES[block];
        }
        offsets
    };
    while !is_over.load(SeqCst) {
        let mut order = [0, 1, 2, 3, 4];
        let local = &lay_out(order, 0);
        rng.shuffle(&mut order);
        let blocks =
            Blocks { local, remote: &lay_out(order, start + 8), sizes: Sizes::Each(&SIZES) };
        let (sent, back) =
            (farwin::register(pattern(rng.usize(..251), len)), farwin::register(vec![0; len]));
        let began = Instant::now();
        let lock = remote.lock(LockKind::Shared)?.wait()?;
        remote
            .put_blocks(&sent, blocks, TransferOptions { notify: Some(b"round"), timeout: None })?
            .wait()?;
        remote.get_blocks(&back, blocks, PLAINLY)?.wait()?;
        remote.fetch_op(start, 1u64, Op::Sum)?;
        lock.unlock().wait()?;
        slowest = slowest.max(began.elapsed());
        if contents(&sent) != contents(&back) {
            return Ok(None);
        }
        thread::sleep(REST);
    }
    Ok(Some(slowest))
}
