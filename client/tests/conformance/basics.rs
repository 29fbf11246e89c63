//! Memory, put and get, and the collectives.

use farwin::{ErrorClass, Hints, Job, Located, Op, Result, Window};

use crate::harness::is_emulated;
use crate::support::{NO_HINTS, expect_class, neighbours, pattern, windows};

everywhere! {
    puts_and_gets_of_every_size_move_exactly_their_bytes: 3,
    alloc_mem_honours_its_hints_and_reports_what_it_cannot_give: 2,
    an_unreadable_standard_hint_is_ignored_and_reads_back_as_the_value_in_force: 2,
    collectives_give_every_rank_the_same_answer: 5,
    a_window_that_one_rank_cannot_make_fails_on_all: 3,
    the_same_program_gives_the_same_result_however_ranks_share_hosts: 4,
}

on!(
    one_rank_on_each_host_gives_that_result_too,
    Apart,
    4,
    the_same_program_gives_the_same_result_however_ranks_share_hosts
);

fn puts_and_gets_of_every_size_move_exactly_their_bytes(job: Job) -> Result<()> {
    let largest = if is_emulated() { 300_001 } else { 3_000_001 };
    let (before, after) = neighbours(&job);
    let mut registered = job.alloc_mem::<u8>(largest, NO_HINTS)?;
    for window in windows::<u8>(&job, largest + 4)? {
        for len in [1, 8, 255, 257, 4095, 4097, 16_320, 65_537, largest] {
            let (mine, theirs) = (pattern(job.rank() + len, len), pattern(before + len, len));
            window.fence(|epoch| epoch.put(after, 3, &mine))?;
            let mut local = vec![1; len + 4];
            window.local().read(0, &mut local)?;
            assert!(local == [&[0; 3], &theirs[..], &[0]].concat(), "{len} bytes");

            let (mut plain, registered) = (vec![0; len], &mut registered[..len]);
            window.lock_shared(after, |epoch| {
                epoch.get(after, 3, &mut plain)?;
                epoch.get(after, 3, registered)
            })?;
            assert!(plain == mine && *registered == mine, "{len} bytes");

            registered.reverse();
            window.fence(|epoch| epoch.put(job.rank(), 3, registered))?;
            window.local().read(3, &mut plain)?;
            assert!(plain == *registered, "{len} bytes");
        }
    }
    Ok(())
}

fn alloc_mem_honours_its_hints_and_reports_what_it_cannot_give(job: Job) -> Result<()> {
    assert!(job.alloc_mem::<u64>(0, NO_HINTS)?.is_empty());
    for alignment in [64, 4096, 1 << 21] {
        let hints = Hints::new().with("mpi_minimum_memory_alignment", alignment);
        let memory = job.alloc_mem::<u8>(1001, &hints)?;
        assert!(memory.as_ptr().addr().is_multiple_of(alignment) && *memory == [0; 1001]);
    }
    for wish in ["page_size=2M", "mpool=hugepage", "page_size=1G", "nonsense"] {
        let mut memory = job.alloc_mem::<u8>(5000, &Hints::new().with("mpool_hints", wish))?;
        memory.fill(job.rank() as u8 + 1);
        let window = Window::create(job.world(), memory, NO_HINTS)?;
        let mut last = [0];
        window.fence(|epoch| epoch.get(1, 4999, &mut last))?;
        assert_eq!(last, [2]);
    }
    for len in [1 << 43, usize::MAX] {
        expect_class(job.alloc_mem::<u64>(len, NO_HINTS), ErrorClass::NoMem);
    }
    let odd = Hints::new().with("mpi_minimum_memory_alignment", 100);
    assert!(job.alloc_mem::<u8>(1, &odd)?.as_ptr().addr().is_multiple_of(64));
    Ok(())
}

fn an_unreadable_standard_hint_is_ignored_and_reads_back_as_the_value_in_force(
    job: Job,
) -> Result<()> {
    let (world, host) = (job.world(), job.world().split_by_host()?);
    let defaults = Window::<u8>::allocate(world, 8)?.hints();
    let standard = defaults.iter().filter(|(key, _)| !key.starts_with("farwin_"));
    let nonsense: Hints = standard.map(|(key, _)| (key, "rar,3")).collect();
    let chosen = Hints::new().with("no_locks", true).with("accumulate_ops", "same_op");
    for window in [
        Window::<u8>::allocate_with(world, 8, &nonsense)?,
        Window::allocate_shared(&host, 8, &nonsense)?,
        Window::create(world, job.alloc_mem(8, &nonsense)?, &nonsense)?,
        Window::dynamic(world, &nonsense)?,
    ] {
        assert_eq!(window.hints(), defaults);
        window.set_hints(&chosen)?;
        let in_force = window.hints().with("same_size", true);
        window.set_hints(&nonsense.clone().with("same_size", true))?;
        assert!(in_force != defaults && window.hints() == in_force);
    }
    Ok(())
}

fn collectives_give_every_rank_the_same_answer(job: Job) -> Result<()> {
    let (world, me, ranks) = (job.world(), job.rank(), job.size());
    for len in [0, 1, 70_000] {
        for root in [0, ranks - 2] {
            let mut data = pattern(me, len);
            world.broadcast(&mut data, root)?;
            assert!(data == pattern(root, len));
        }
        let all = world.all_gather(&pattern(me, len))?;
        assert!(all.into_iter().eq((0..ranks).flat_map(|rank| pattern(rank, len))));

        let mut sums: Vec<u32> = (0..len as u32).map(|index| index + me as u32).collect();
        world.all_reduce(&mut sums, Op::Sum)?;
        assert!(sums.into_iter().eq((0..len as u32).map(|index| 5 * index + 10)));
    }
    let mut highest = [Located { value: (me % 3) as f64, location: me as i64 }];
    world.all_reduce(&mut highest, Op::MaxLoc)?;
    assert_eq!(highest, [Located { value: 2.0, location: 2 }]);
    expect_class(world.broadcast(&mut [0u8], ranks), ErrorClass::Root);
    expect_class(world.all_reduce(&mut [0.5], Op::BitOr), ErrorClass::Op);

    // Nobody leaves the barrier before the last rank's put, which it makes just before it enters.
    let window = Window::<u8>::allocate(world, 1)?;
    if me == ranks - 1 {
        window.lock_all(|epoch| (0..ranks).try_for_each(|rank| epoch.put(rank, 0, &[1])))?;
    }
    world.barrier()?;
    assert_eq!(window.local().load(0)?, 1);
    Ok(())
}

fn a_window_that_one_rank_cannot_make_fails_on_all(job: Job) -> Result<()> {
    let len = if job.rank() == 1 { 1 << 45 } else { 8 };
    let message = expect_class(Window::<u8>::allocate(job.world(), len), ErrorClass::NoMem);
    assert!(message.contains("rank 1"), "{message}");

    let hints = Hints::new().with("farwin_timeout", if job.rank() == 2 { "maybe" } else { "off" });
    expect_class(Window::<u8>::allocate_with(job.world(), 8, &hints), ErrorClass::InfoValue);

    let window = Window::<u8>::allocate(job.world(), 8)?;
    window.fence(|epoch| epoch.put(neighbours(&job).1, 0, &[7]))?;
    assert_eq!(window.local().load(0)?, 7);
    Ok(())
}

fn the_same_program_gives_the_same_result_however_ranks_share_hosts(job: Job) -> Result<()> {
    let (me, (before, after)) = (job.rank(), neighbours(&job));
    for window in windows::<i64>(&job, 3)? {
        window.fence(|epoch| {
            epoch.write(after, 0, &[me as i64 + 1])?;
            (0..4).try_for_each(|rank| epoch.accumulate(rank, 1, &[1 << me], Op::BitOr))
        })?;
        for rank in 0..4 {
            window.lock_exclusive(rank, |epoch| {
                let mut cells = [0; 3];
                epoch.read(rank, 0, &mut cells)?;
                epoch.write(rank, 2, &[cells[2] + cells[0] * cells[1]])
            })?;
        }
        job.world().barrier()?;
        let first = before as i64 + 1;
        assert_eq!(window.local().to_vec(), [first, 15, 4 * first * 15]);
    }
    Ok(())
}
