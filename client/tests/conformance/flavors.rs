//! The four flavors, subgroups, and what a window says about itself.

use farwin::{ErrorClass, Flavor, Hints, Job, MemoryModel, Op, Result, TransportKind, Window};

use crate::support::{NO_HINTS, expect_class, neighbours, windows};

everywhere! {
    some_or_all_ranks_may_bring_no_bytes: 3,
    size_and_displacement_unit_may_differ_between_ranks: 3,
    a_shared_window_is_contiguous_unless_asked_and_its_null_rank_is_the_first_with_bytes: 4,
    other_windows_show_the_memory_that_is_mapped_and_no_other: 3,
    bases_are_aligned_whatever_the_sizes: 3,
    a_dynamic_window_reaches_what_is_attached_and_nothing_else: 3,
    a_refusal_reaches_its_own_request_or_else_the_epoch: 2,
    windows_span_any_subgroup: 5,
    a_window_reports_its_hints_with_defaults_and_its_name: 2,
}

fn some_or_all_ranks_may_bring_no_bytes(job: Job) -> Result<()> {
    for window in windows::<u32>(&job, 0)? {
        window.fence(|epoch| epoch.put(1, 0, &[]))?;
        window.lock_all(|epoch| epoch.flush_all())?;
        window.free()?;
    }
    let shared = Window::<u32>::allocate_shared(&job.world().split_by_host()?, 0, NO_HINTS)?;
    assert_eq!(shared.shared_query(None)?.size(), 0);

    for window in windows::<u32>(&job, usize::from(job.rank() == 1))? {
        window.fence(|epoch| epoch.accumulate(1, 0, &[2], Op::Sum))?;
        assert_eq!(window.local().to_vec(), if job.rank() == 1 { vec![6] } else { vec![] });
    }
    Ok(())
}

fn size_and_displacement_unit_may_differ_between_ranks(job: Job) -> Result<()> {
    if job.rank() == 0 {
        for window in windows::<u64>(&job, 3)? {
            window.fence(|epoch| epoch.put(2, 5, &[u64::MAX]))?;
            assert_eq!(window.local().to_vec(), [0, 0x0101_0101_0101_0101, 0x0202_0202_0202_0202]);
        }
        return Ok(());
    }
    for window in windows::<u8>(&job, 7 * job.rank())? {
        window.fence(|epoch| epoch.write(0, job.rank(), &[job.rank() as u8; 8]))?;
        let expected =
            if job.rank() == 2 { [&[0; 5][..], &[255; 8], &[0]].concat() } else { vec![0; 7] };
        assert_eq!(window.local().to_vec(), expected);
    }
    Ok(())
}

fn a_shared_window_is_contiguous_unless_asked_and_its_null_rank_is_the_first_with_bytes(
    job: Job,
) -> Result<()> {
    let host = job.world().split_by_host()?;
    let size = |rank: usize| [0, 13, 7, 1001][rank];
    for is_spread in [false, true] {
        let hints = Hints::new().with("alloc_shared_noncontig", is_spread);
        let window = Window::<u8>::allocate_shared(&host, size(host.rank()), &hints)?;
        let segments: Vec<_> =
            (0..host.size()).map(|rank| window.shared_query(rank)).collect::<Result<_>>()?;
        let first = window.shared_query(None)?;
        assert_eq!(
            (first.as_ptr(), first.size(), first.disp_unit()),
            (segments[1].as_ptr(), 13, 1)
        );
        assert!(first.as_ptr().addr().is_multiple_of(64));
        for pair in segments[1..].windows(2) {
            let is_next = pair[0].as_ptr().wrapping_add(pair[0].size()) == pair[1].as_ptr();
            assert!(if is_spread { pair[1].as_ptr().addr().is_multiple_of(64) } else { is_next });
        }
        window.fence(|_| window.local().write(0, &vec![host.rank() as u8; size(host.rank())]))?;
        for (rank, segment) in segments.iter().enumerate() {
            assert_eq!(segment.to_vec(), vec![rank as u8; size(rank)]);
        }
        window.fence(|epoch| epoch.accumulate(1, 12, &[1], Op::Sum))?;
        assert_eq!(first.load(12)?, 1 + host.size() as u8);
    }
    if host.size() < job.size() {
        expect_class(
            Window::<u8>::allocate_shared(job.world(), 1, NO_HINTS),
            ErrorClass::RmaShared,
        );
    }
    Ok(())
}

fn other_windows_show_the_memory_that_is_mapped_and_no_other(job: Job) -> Result<()> {
    for (window, is_pooled) in windows::<u16>(&job, 5)?.into_iter().zip([true, false, true]) {
        window.fence(|_| window.local().store(4, job.rank() as u16))?;
        for rank in 0..job.size() {
            let is_neighbour = job.route(rank)?.transport == Some(TransportKind::Shm);
            let is_mapped = rank == job.rank() || (is_neighbour && is_pooled);
            let expected = if is_mapped { vec![0, 0, 0, 0, rank as u16] } else { vec![] };
            assert_eq!(window.shared_query(rank)?.to_vec(), expected);
        }
        assert_eq!(window.shared_query(None)?.as_ptr(), window.shared_query(0)?.as_ptr());
    }
    expect_class(
        Window::<u8>::dynamic(job.world(), NO_HINTS)?.shared_query(0),
        ErrorClass::RmaFlavor,
    );
    Ok(())
}

fn bases_are_aligned_whatever_the_sizes(job: Job) -> Result<()> {
    let (host, mut kept) = (job.world().split_by_host()?, Vec::new());
    for alignment in [None, Some(8), Some(512), Some(1 << 16), None] {
        let hints: Hints =
            alignment.iter().map(|asked| ("mpi_minimum_memory_alignment", asked)).collect();
        let (len, alignment) = (1 + 37 * job.rank(), alignment.unwrap_or(64).max(64));
        let allocated = Window::<u8>::allocate_with(job.world(), len, &hints)?;
        let shared = Window::<u8>::allocate_shared(&host, len, &hints)?;
        for base in [allocated.local().as_ptr(), shared.shared_query(0)?.as_ptr()] {
            assert!(base.addr().is_multiple_of(alignment), "{base:?}");
        }
        kept.push((allocated, shared));
    }
    Ok(())
}

fn a_dynamic_window_reaches_what_is_attached_and_nothing_else(job: Job) -> Result<()> {
    let (window, (before, after)) =
        (Window::<u32>::dynamic(job.world(), NO_HINTS)?, neighbours(&job));
    let attachment = window.attach(vec![0; 30_000])?;
    let address = job.world().all_gather(&[attachment.address()])?[after];
    let mine = vec![job.rank() as u32 + 1; 30_000];
    window.fence(|epoch| epoch.put(after, address, &mine))?;
    assert!(attachment.segment().to_vec() == [before as u32 + 1; 30_000]);

    let past_the_end = window.fence(|epoch| epoch.put(after, address + 4 * 29_999, &[9, 9]));
    expect_class(past_the_end, ErrorClass::RmaRange);
    let last = window
        .lock_shared(after, |epoch| epoch.fetch_op(after, address + 4 * 29_999, 1, Op::Sum))?;
    assert_eq!(last, mine[0]);

    job.world().barrier()?;
    let memory = attachment.detach();
    job.world().barrier()?;
    expect_class(
        window.lock_shared(after, |epoch| epoch.read(after, address, &mut [0])),
        ErrorClass::RmaRange,
    );
    assert_eq!(memory[29_999], before as u32 + 2);
    Ok(())
}

fn a_refusal_reaches_its_own_request_or_else_the_epoch(job: Job) -> Result<()> {
    let (window, other) = (Window::<u32>::dynamic(job.world(), NO_HINTS)?, 1 - job.rank());
    let attachment = window.attach(vec![7])?;
    let good = job.world().all_gather(&[attachment.address()])?[other];
    window.lock_shared(other, |epoch| {
        let [before, bad, after] =
            [good, good + 4, good].map(|address| epoch.request_get(other, address, vec![0]));
        assert_eq!(*after?.wait()?, [7]);
        assert_eq!(*before?.wait()?, [7]);
        expect_class(bad?.wait(), ErrorClass::RmaRange);
        Ok(())
    })?;
    let dropped =
        window.lock_shared(other, |epoch| epoch.request_get(other, good + 4, vec![0]).map(drop));
    expect_class(dropped, ErrorClass::RmaRange);
    job.world().barrier()
}

fn windows_span_any_subgroup(job: Job) -> Result<()> {
    let (world, me) = (job.world(), job.rank());
    let same_parity = (0..5).rev().filter(|rank| rank % 2 == me % 2).collect();
    let host = world.split_by_host()?;
    let same_host = host.all_gather(&[me])?;
    let subgroups = [
        (world.split(Some(me as u64 % 2), -(me as i64))?, same_parity),
        (world.split((me != 2).then_some(7), 0)?, vec![0, 1, 3, 4]),
        (world.create(&world.group().include(&[4, 0, 3])?)?, vec![4, 0, 3]),
        (Some(world.duplicate()?), vec![0, 1, 2, 3, 4]),
        (Some(job.alone().duplicate()?), vec![me]),
        (Some(host), same_host),
    ];
    for (communicator, members) in subgroups {
        assert_eq!(communicator.is_some(), members.contains(&me));
        let Some(communicator) = communicator else { continue };
        let window = Window::<usize>::allocate(&communicator, members.len())?;
        let position = communicator.rank();
        // The window outlives its communicator.
        drop(communicator);
        window.fence(|epoch| {
            (0..members.len()).try_for_each(|rank| epoch.write(rank, position, &[me]))
        })?;
        assert_eq!(window.local().to_vec(), members);
        assert_eq!(window.group().translate(window.rank(), &world.group())?, Some(me));
    }
    Ok(())
}

fn a_window_reports_its_hints_with_defaults_and_its_name(job: Job) -> Result<()> {
    let asked = Hints::new().with("same_size", " TRUE ").with("unknown", "ignored");
    let asked = asked.with("no_locks", ".FALSE.").with("mpool_hints", "mpool=hugepage");
    let window = Window::<u16>::allocate_with(job.world(), 3, &asked)?;
    window.set_hints(&Hints::new().with("accumulate_ordering", "waw, rar"))?;
    expect_class(
        window.set_hints(&Hints::new().with("farwin_timeout", "any")),
        ErrorClass::InfoValue,
    );
    let hints = window.hints();
    for (key, value) in [
        ("same_size", Some("true")),
        ("same_disp_unit", Some("false")),
        ("no_locks", Some("false")),
        ("accumulate_ordering", Some("rar,waw")),
        ("accumulate_ops", Some("same_op_no_op")),
        ("farwin_atomics", Some("cpu")),
        ("mpool_hints", Some("page_size=2097152")),
        ("unknown", None),
    ] {
        assert_eq!(hints.get(key), value, "{key}");
    }
    assert_eq!(window.name(), "");
    window.set_name("halo \"north\"\n");
    assert_eq!(window.name(), "halo \"north\"\n");

    let own = window.predefined();
    assert_eq!((own.base, own.size, own.disp_unit), (window.local().as_ptr().cast(), 6, 2));
    assert_eq!((own.flavor, own.model), (Flavor::Allocate, MemoryModel::Unified));
    assert_eq!(
        Window::create(job.world(), vec![1u8], NO_HINTS)?.predefined().flavor,
        Flavor::Create
    );
    assert_eq!(
        Window::<u8>::allocate_shared(job.alone(), 1, NO_HINTS)?.predefined().flavor,
        Flavor::Shared
    );
    let dynamic = Window::<u64>::dynamic(job.world(), NO_HINTS)?.predefined();
    assert_eq!((dynamic.base.addr(), dynamic.size, dynamic.disp_unit), (0, 0, 1));
    assert_eq!(dynamic.flavor, Flavor::Dynamic);
    Ok(())
}
