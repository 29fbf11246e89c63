//! Windows of enough ranks for a read lease and a tree, and of enough for keys to be fetched on first use.

use std::fs;

use farwin::{Epoch, ErrorClass, Job, Op, Result, Window};

use crate::harness::scaled;
use crate::support::{NO_HINTS, expect_class, neighbours, pattern};

mod lock_all_never_sees_a_writer_at_work {
    on!(on_tcp, Tcp, 10, super::lock_all_never_sees_a_writer_at_work);
    on!(on_mixed_hosts, Mixed, 10, super::lock_all_never_sees_a_writer_at_work);
    on!(device on_rdma_and_mixed_hosts, MixedWithRdma, 10, super::lock_all_never_sees_a_writer_at_work);
}

// An emulated guest takes minutes only to start so many ranks, so there is no such test on verbs.
on!(
    keys_are_fetched_on_mixed_hosts,
    Mixed,
    66,
    a_rank_reaches_the_peers_that_it_uses_and_connects_to_few_others
);

fn lock_all_never_sees_a_writer_at_work(job: Job) -> Result<()> {
    let (rounds, ranks, me) = (scaled(30) + 2, job.size(), job.rank());
    let window = Window::<usize>::allocate(job.world(), 1)?;
    let counts = |epoch: &Epoch<'_, usize>| -> Result<Vec<_>> {
        (0..ranks).map(|rank| epoch.fetch_op(rank, 0, 0, Op::NoOp)).collect()
    };
    for round in 0..rounds {
        // A writer adds to a pair of ranks, and holds both locks until it has.
        if (me + round).is_multiple_of(5) {
            let (low, high) = (me % (ranks / 2), me % (ranks / 2) + ranks / 2);
            window.lock_exclusive(low, |outer| {
                outer.fetch_op(low, 0, 1, Op::Sum)?;
                window.lock_exclusive(high, |inner| inner.accumulate(high, 0, &[1], Op::Sum))
            })?;
        }
        let seen = window.lock_all(counts)?;
        assert_eq!(seen[..ranks / 2], seen[ranks / 2..]);
    }
    job.world().barrier()?;
    assert_eq!(window.lock_all(counts)?.iter().sum::<usize>(), 2 * rounds * ranks / 5);
    Ok(window.free()?)
}

fn a_rank_reaches_the_peers_that_it_uses_and_connects_to_few_others(job: Job) -> Result<()> {
    let len_at = |rank| 40_000 + rank / 20;
    let ((before, after), me) = (neighbours(&job), job.rank());
    let window = Window::create(job.world(), vec![0u8; len_at(me)], NO_HINTS)?;
    // The first put leaves before its key has come, and the others after.
    for round in 0..3 {
        let (data, mut back) = (pattern(round + me, len_at(after)), vec![0; len_at(after)]);
        window.lock_all(|epoch| {
            expect_class(epoch.put(after, 1, &data), ErrorClass::RmaRange);
            epoch.put(after, 0, &data)?;
            epoch.flush(after)?;
            epoch.read(after, 0, &mut back)
        })?;
        job.world().barrier()?;
        assert!(back == data && window.local().to_vec() == pattern(round + before, len_at(me)));
        job.world().barrier()?;
    }
    window.free()?;
    let is_socket = |entry: &fs::DirEntry| {
        fs::read_link(entry.path()).is_ok_and(|it| it.to_string_lossy().starts_with("socket:"))
    };
    // A barrier has 14 partners, with a link and a lifeline to each. All ranks would take 128.
    let sockets = fs::read_dir("/proc/self/fd").unwrap().flatten().filter(is_socket).count();
    assert!(sockets <= 45, "{sockets}");
    Ok(())
}
