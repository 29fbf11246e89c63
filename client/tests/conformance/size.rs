//! Many windows, many regions, many puts and many bytes.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;

use farwin::{ErrorClass, Job, Memory, Op, Result, TransportKind, Window};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::harness::{is_emulated, is_thorough, scaled};
use crate::support::{NO_HINTS, expect_class, neighbours, pattern, status_kib, windows};

everywhere! {
    ten_thousand_live_windows_need_few_descriptors: 3,
    true_exhaustion_fails_on_all_ranks_and_freeing_recovers: 3,
    creating_and_freeing_leaves_memory_descriptors_and_registrations_flat: 3,
    a_thousand_regions_attach_and_an_overlap_does_not: 3,
    a_million_puts_from_all_sides_before_one_flush_take_bounded_memory: 3,
    a_large_shared_window_needs_no_dev_shm_and_one_too_large_fails_at_once: 2,
    untouched_memory_is_not_committed: 2,
    untouched_allocations_that_together_exceed_the_memory_are_refused: 2,
}

fn ten_thousand_live_windows_need_few_descriptors(job: Job) -> Result<()> {
    setrlimit(Resource::Nofile, Rlimit { current: Some(1024), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let make = |index| match index % 2 {
        0 => Window::<usize>::allocate(job.world(), 8),
        _ => Window::create(job.world(), vec![0; 8], NO_HINTS),
    };
    let all: Vec<_> = (0..scaled(10_000)).map(make).collect::<Result<_>>()?;
    let after = neighbours(&job).1;
    for (index, window) in all.iter().enumerate() {
        window.lock_shared(after, |epoch| epoch.write(after, 7, &[index]))?;
    }
    job.world().barrier()?;
    assert!(all.iter().map(|window| window.local().load(7).unwrap()).eq(0..all.len()));
    Ok(())
}

fn true_exhaustion_fails_on_all_ranks_and_freeing_recovers(job: Job) -> Result<()> {
    const LEN: usize = 1 << 20;
    let everyone_adds = |window: &Window<u8>| {
        window.fence(|epoch| {
            (0..3).try_for_each(|rank| epoch.accumulate(rank, LEN - 1, &[1], Op::Sum))
        })?;
        assert_eq!(window.local().load(LEN - 1)?, 3);
        Ok(())
    };
    everyone_adds(&Window::create(job.world(), vec![0; LEN], NO_HINTS)?)?;

    let mut hoard = Vec::new();
    if job.rank() == 2 {
        setrlimit(Resource::Nofile, Rlimit { current: Some(256), ..getrlimit(Resource::Nofile) })
            .unwrap();
        hoard.extend(std::iter::from_fn(|| File::open("/dev/null").ok()));
        hoard.truncate(hoard.len() - 4);
    }
    let mut made = Vec::new();
    let refusal = loop {
        match Window::<u8>::allocate(job.world(), LEN) {
            Ok(window) => made.push(window),
            refusal => break refusal,
        }
    };
    assert!(expect_class(refusal, ErrorClass::NoMem).contains("rank 2"));
    assert_eq!(job.world().all_gather(&[made.len()])?, [made.len(); 3]);
    made.drain(made.len() / 2..).try_for_each(Window::free)?;
    everyone_adds(&Window::allocate(job.world(), LEN)?)
}

fn creating_and_freeing_leaves_memory_descriptors_and_registrations_flat(job: Job) -> Result<()> {
    let after = neighbours(&job).1;
    let churn = |rounds: usize| {
        (0..rounds.div_ceil(3)).try_for_each(|_| {
            windows::<u8>(&job, 5000)?.into_iter().try_for_each(|window| -> Result<()> {
                window.lock_exclusive(after, |epoch| epoch.put(after, 0, &[1; 5000]))?;
                Ok(window.free()?)
            })
        })?;
        job.world().barrier()?;
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
        Result::<_>::Ok((
            descriptors,
            status_kib("VmPin"),
            status_kib("RssAnon") + status_kib("RssShmem"),
        ))
    };
    let (descriptors, pinned, resident) = churn(scaled(1000))?;
    let later = churn(scaled(if is_thorough() { 100_000 } else { 3000 }))?;
    assert!(
        later.0 <= descriptors && later.1 <= pinned && later.2 <= resident + 512,
        "{later:?} after {:?}",
        (descriptors, pinned, resident)
    );
    Ok(())
}

fn a_thousand_regions_attach_and_an_overlap_does_not(job: Job) -> Result<()> {
    let (window, after) = (Window::<usize>::dynamic(job.world(), NO_HINTS)?, neighbours(&job).1);
    let regions: Vec<_> = (0..1000).map(|_| window.attach(vec![0; 3])).collect::<Result<_>>()?;
    let mine: Vec<_> = regions.iter().map(|region| region.address()).collect();
    let theirs = &job.world().all_gather(&mine)?[1000 * after..][..1000];
    window.fence(|epoch| {
        (0..1000).try_for_each(|index| epoch.write(after, theirs[index], &[index; 3]))
    })?;
    assert!((0..1000).all(|index| regions[index].segment().to_vec() == [index; 3]));

    let inside = NonNull::new(regions[500].segment().as_ptr().wrapping_add(1)).unwrap();
    // SAFETY: the element belongs to a region that outlives the attempt.
    let overlap = unsafe { Memory::from_raw(NonNull::slice_from_raw_parts(inside, 1)) };
    expect_class(window.attach(overlap), ErrorClass::RmaAttach);
    Ok(())
}

fn a_million_puts_from_all_sides_before_one_flush_take_bounded_memory(job: Job) -> Result<()> {
    let count = scaled(1_000_000);
    let values: Vec<_> = (1..=count as u32).collect();
    let [allocated, created, _] = windows::<u32>(&job, 3 * count)?;
    for window in [allocated, created] {
        window.local().write(0, &vec![0; 3 * count])?;
        job.world().barrier()?;
        let before = status_kib("RssAnon");
        let others = [neighbours(&job).0, neighbours(&job).1];
        let grown = window.lock_all(|epoch| {
            for (index, value) in values.chunks(1).enumerate() {
                others
                    .iter()
                    .try_for_each(|&rank| epoch.put(rank, job.rank() * count + index, value))?;
            }
            epoch.flush_all()?;
            Ok(status_kib("RssAnon").saturating_sub(before))
        })?;
        assert!(grown < 3072, "memory grew by {grown} KiB");
        job.world().barrier()?;
        let all = window.local().to_vec();
        assert!(others.iter().all(|&rank| all[rank * count..][..count] == values));
    }
    Ok(())
}

fn a_large_shared_window_needs_no_dev_shm_and_one_too_large_fails_at_once(job: Job) -> Result<()> {
    let (half, host) =
        (if is_emulated() { 2 << 20 } else { 128 << 20 }, job.world().split_by_host()?);
    let window = Window::<u8>::allocate_shared(&host, half, NO_HINTS)?;
    let other = window.shared_query(1 - host.rank())?;
    window.fence(|_| (0..half).step_by(4096).try_for_each(|index| other.store(index, 1)))?;
    assert!((0..half).step_by(4096).all(|index| window.local().load(index) == Ok(1)));
    assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("/dev/shm"));
    expect_class(Window::<u8>::allocate_shared(&host, 1 << 43, NO_HINTS), ErrorClass::NoMem);
    Ok(())
}

fn untouched_memory_is_not_committed(job: Job) -> Result<()> {
    let (len, other) = (if is_emulated() { 128 << 20 } else { 1 << 30 }, 1 - job.rank());
    let committed_mib = || {
        let links = fs::read_dir("/proc/self/fd").unwrap().map(|link| link.unwrap().path());
        let memfds = links.filter(|it| {
            fs::read_link(it).is_ok_and(|it| it.to_string_lossy().starts_with("/memfd:"))
        });
        memfds.filter_map(|link| fs::metadata(link).ok()).map(|it| it.blocks() >> 11).sum::<u64>()
    };
    let shared = Window::<u8>::allocate_shared(&job.world().split_by_host()?, len, NO_HINTS)?;
    shared.fence(|epoch| epoch.put(other, len - 1, &[1]))?;
    assert_eq!([shared.local().load(0)?, shared.local().load(len - 1)?], [0, 1]);
    assert!(committed_mib() < 16);
    shared.free()?;

    // A device pins what it is given as a buffer, and the whole of a window that it serves.
    let mut buffer = job.alloc_mem::<u8>(len, NO_HINTS)?;
    let is_pinned = job.route(other)?.transport == Some(TransportKind::Rdma);
    let len = if is_pinned { 5000 } else { len };
    let window = Window::<u8>::allocate(job.world(), len)?;
    buffer[..5000].fill(2);
    window.fence(|epoch| epoch.put(other, len - 5000, &buffer[..5000]))?;
    assert_eq!(window.local().load(len - 1)?, 2);
    assert!(committed_mib() < 32);
    Ok(())
}

fn untouched_allocations_that_together_exceed_the_memory_are_refused(job: Job) -> Result<()> {
    let allocate = |len| job.alloc_mem::<u8>(len, NO_HINTS);
    // It is more than half of what there is, so three are far too many.
    let largest = || (20..46).rev().find_map(|bit| allocate(1 << bit).ok());
    let first = (job.rank() == 0).then(largest).flatten();
    let len = job.world().all_gather(&[first.as_deref().map_or(0, <[u8]>::len)])?[0];
    for rank in 0..2 {
        if job.rank() == rank {
            let two_more = allocate(len).and_then(|_second| allocate(len).map(drop));
            assert!(expect_class(two_more, ErrorClass::NoMem).contains("touched"));
        }
        job.world().barrier()?;
    }
    drop(first);
    job.world().barrier()?;
    allocate(len / 8).map(drop)
}

/// Rank 0 has 5 units of memory. Rank 1 reaches across the ends of the second and the fourth, and
/// then moves 3 at once.
fn accesses_cross_every_limit(job: Job, unit: usize) -> Result<()> {
    let len = if job.rank() == 0 { 5 * unit } else { 0 };
    let expect_pattern = |bytes: &[u8], seed| {
        let piece = pattern(seed, 251 * 4096);
        assert!(bytes.chunks(piece.len()).all(|chunk| *chunk == piece[..chunk.len()]));
    };
    for is_created in [false, true] {
        let window = match is_created {
            true => Window::create(job.world(), vec![0u8; len], NO_HINTS)?,
            false => Window::allocate(job.world(), len)?,
        };
        if job.rank() == 1 {
            window.lock_exclusive(0, |epoch| {
                let mut buffer = pattern(1, 3 * unit);
                epoch.write(0, unit + 1, &buffer)?;
                epoch.flush(0)?;
                buffer.fill(0);
                epoch.read(0, unit + 1, &mut buffer)?;
                expect_pattern(&buffer, 1);
                epoch.accumulate(0, 4 * unit - 1, &[0; 2], Op::Sum)?;
                epoch.write(0, 5 * unit - 1, &[9])
            })?;
        }
        job.world().barrier()?;
        if job.rank() == 0 {
            // SAFETY: bytes are aligned, and nobody writes between the barriers.
            let all = unsafe { window.local().as_slice() };
            expect_pattern(&all[unit + 1..][..3 * unit], 1);
            assert_eq!([all[unit], all[4 * unit + 1], all[5 * unit - 1]], [0, 0, 9]);
        }
        job.world().barrier()?;
        for (offset, len) in [(2 * unit - 4, 8), (4 * unit - 40_000, 80_000)] {
            let (data, mut back) = (pattern(2, len), vec![0; len]);
            let target = (job.rank() == 1).then_some(0);
            window.fence(|epoch| epoch.put(target, offset, &data))?;
            window.fence(|epoch| epoch.get(target, offset, &mut back))?;
            if job.rank() == 0 {
                window.local().read(offset, &mut back)?;
            }
            assert!(back == data);
        }
        window.free()?;
    }
    Ok(())
}

mod five_gibibytes {
    use super::accesses_cross_every_limit as scenario;

    on!(
        #[ignore = "needs 9 GiB of memory: .ci/long runs it"]
        on_shm,
        Shm,
        2,
        |job| scenario(job, 1 << 30)
    );
    on!(
        #[ignore = "needs 9 GiB of memory: .ci/long runs it"]
        on_shm_without_cross_memory,
        ShmWithoutCrossMemory,
        2,
        |job| scenario(job, 1 << 30)
    );
    on!(
        #[ignore = "needs 9 GiB of memory: .ci/long runs it"]
        on_tcp,
        Tcp,
        2,
        |job| scenario(job, 1 << 30)
    );
}

on!(device work_is_split_at_the_lowered_limits_on_rdma, RdmaWithTinyLimits, 2, |job| accesses_cross_every_limit(job, 256 << 10));
