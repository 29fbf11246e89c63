//! Collectives and topologies from safe Rust.

use std::time::Duration;

use farwin::{Adjacency, Edges, ErrorClass, Graph, Grid, Job, Op, Result, Topology};

use crate::harness::is_emulated;
use crate::support::{block_on, expect_class, neighbours, side_channel, status_kib, wait_until};

everywhere! {
    parts_of_different_lengths_reach_their_ranks: 3,
    each_rank_gets_its_part_of_a_reduction: 3,
    reductions_of_long_arrays_need_little_room: 3,
    collectives_that_are_requests_go_on_with_no_call: 3,
    long_reductions_of_unequal_lengths_return_and_leave_nothing_behind: 4,
    a_rank_plays_its_part_in_a_dropped_collective_before_it_finishes: 4,
    ranks_are_arranged_as_a_grid_or_a_graph: 5,
}

fn slices<T>(parts: &mut [Vec<T>]) -> Vec<&mut [T]> {
    parts.iter_mut().map(Vec::as_mut_slice).collect()
}

fn parts_of_different_lengths_reach_their_ranks(job: Job) -> Result<()> {
    let (world, me) = (job.world(), job.rank());
    let part = |from: usize, to: usize| vec![10 * from + to; from * 9000 + to];
    let blank = |parts: &[Vec<usize>]| Vec::from_iter(parts.iter().map(|it| vec![99; it.len()]));
    let (to_me, from_me) = ([0, 1, 2].map(|it| part(it, me)), [0, 1, 2].map(|it| part(me, it)));
    let outgoing = from_me.each_ref().map(Vec::as_slice);

    let mut all = blank(if me == 1 { &to_me } else { &[] });
    world.gather(&from_me[1], &mut slices(&mut all), 1)?;
    assert!(me != 1 || all == to_me);
    let mut mine = vec![99; to_me[2].len()];
    world.scatter(if me == 2 { &outgoing } else { &[] }, &mut mine, 2)?;
    assert!(mine == to_me[2]);
    let mut all = blank(&to_me);
    world.all_to_all(&outgoing, &mut slices(&mut all))?;
    assert!(all == to_me);
    let to_first = [0, 1, 2].map(|it| part(it, 0));
    let mut all = blank(&to_first);
    world.all_gather_into(&from_me[0], &mut slices(&mut all))?;
    assert!(all == to_first);
    expect_class(world.all_to_all(&outgoing[..2], &mut slices(&mut all)), ErrorClass::Count);
    Ok(())
}

fn each_rank_gets_its_part_of_a_reduction(job: Job) -> Result<()> {
    let (world, me) = (job.world(), job.rank());
    for len in [2, 9000] {
        let parts = [0, 1, 2].map(|to| vec![(10 * to + me) as u32; to * len]);
        let (parts, mut mine) = (parts.each_ref().map(Vec::as_slice), vec![0; me * len]);
        world.reduce_scatter(&parts, &mut mine, Op::Sum)?;
        assert!(mine.iter().all(|&it| it as usize == 30 * me + 3));
        expect_class(world.reduce_scatter(&parts[1..], &mut mine, Op::Sum), ErrorClass::Count);
    }
    Ok(())
}

fn reductions_of_long_arrays_need_little_room(job: Job) -> Result<()> {
    let (world, me) = (job.world(), job.rank() as u32);
    let len = if is_emulated() { 300_000 } else { 8 << 20 };
    let mut data = vec![1; len];
    let kib = status_kib("VmHWM:");
    let mut check = |reduce: &dyn Fn(&mut [u32]) -> Result<()>, factor: u32| {
        data.iter_mut().zip(0..).for_each(|(element, index)| *element = index << me);
        reduce(&mut data)
            .map(|()| assert!(data.iter().zip(0..).all(|(&it, index)| it == index * factor)))
    };
    check(&|data| world.all_reduce(data, Op::Sum), 7)?;
    check(&|data| world.reduce(data, Op::Max, 1), [1, 4, 4][job.rank()])?;
    check(&|data| world.scan(data, Op::Sum), [1, 3, 7][job.rank()])?;
    check(&|data| world.exclusive_scan(data, Op::Sum), [1, 1, 3][job.rank()])?;
    assert!(status_kib("VmHWM:") < kib + 16_000);
    Ok(())
}

/// Ranks 0 and 1 make no call until rank 2 has its results, each of which takes several of their steps.
fn collectives_that_are_requests_go_on_with_no_call(job: Job) -> Result<()> {
    let world = job.world();
    let sum = world.request_all_reduce(vec![job.rank() + 1; 50_000], Op::Sum)?;
    let (news, barrier) = (world.request_broadcast(vec![job.rank()], 1), world.request_barrier());
    if job.rank() < 2 {
        wait_until(|| side_channel("done").exists());
    }
    assert!(barrier.wait_timeout(Duration::MAX)?);
    assert_eq!(*block_on(news)?, [1]);
    assert!(sum.wait()?.iter().all(|&it| it == 6));
    std::fs::write(side_channel("done"), "").unwrap();
    Ok(())
}

fn long_reductions_of_unequal_lengths_return_and_leave_nothing_behind(job: Job) -> Result<()> {
    let world = job.world();
    for (odd_one, lengths) in [(0, [1, 140_000]), (2, [140_000, 1])] {
        let data = &mut vec![1u64; lengths[usize::from(job.rank() != odd_one)]];
        for outcome in [
            world.all_reduce(data, Op::Max),
            world.reduce(data, Op::Max, 1),
            world.scan(data, Op::Max),
        ] {
            let has_failed =
                outcome.inspect_err(|it| assert_eq!(it.class(), ErrorClass::Truncate)).is_err();
            assert!(world.all_gather(&[u8::from(has_failed)])?.contains(&1));
        }
    }
    Ok(())
}

fn a_rank_plays_its_part_in_a_dropped_collective_before_it_finishes(job: Job) -> Result<()> {
    if job.rank() == 3 {
        std::thread::sleep(Duration::from_millis(200));
    }
    let sum = job.world().request_all_reduce(vec![1], Op::Sum)?;
    assert!(job.rank() != 3 || *sum.wait()? == [4]);
    Ok(())
}

fn ranks_are_arranged_as_a_grid_or_a_graph(job: Job) -> Result<()> {
    let mut extents = [0, 3, 0];
    Grid::balance(60, &mut extents)?;
    assert_eq!(extents, [5, 3, 4]);
    expect_class(Grid::balance(7, &mut [2, 0]), ErrorClass::Dims);
    expect_class(job.world().with_grid(Grid::new([(6, true)])?), ErrorClass::Arg);

    let grid = Grid::new([(2, false), (2, true)])?;
    assert_eq!(
        (grid.coordinates(2)?, grid.rank(&[1, -1])?, grid.rank(&[2, 0])?),
        (vec![1, 0], Some(3), None)
    );
    assert_eq!([grid.shift(1, 0, 1)?, grid.shift(1, 1, 1)?], [(None, Some(3)), (Some(0), Some(0))]);
    let arranged = job.world().with_grid(grid.clone())?.map(|it| it.duplicate()).transpose()?;
    let expected = (job.rank() < 4).then_some(Topology::Grid(grid));
    assert_eq!(arranged.as_ref().and_then(|it| it.topology()), expected.as_ref());
    let row =
        arranged.map(|it| it.subgrid(&[false, true])?.all_gather(&[job.rank()])).transpose()?;
    assert_eq!(row, (job.rank() < 4).then(|| vec![job.rank() & 2, job.rank() | 1]));

    let pair = Adjacency::new(vec![1, 2], vec![1, 0])?;
    let arranged = job.world().with_adjacency(pair.clone())?;
    let expected = (job.rank() < 2).then_some(Topology::Adjacency(pair));
    assert_eq!(arranged.as_ref().and_then(|it| it.topology()), expected.as_ref());

    let (before, after) = neighbours(&job);
    let edge = |rank| Edges { ranks: vec![rank], weights: None };
    let ring = Graph { sources: edge(before), destinations: edge(after) };
    let (arranged, mut heard) = (job.world().with_graph(ring.clone())?, [usize::MAX]);
    arranged.neighbour_all_to_all(&[&[job.rank()]], &mut [&mut heard])?;
    assert_eq!((arranged.topology(), heard), (Some(&Topology::Graph(ring)), [before]));
    expect_class(job.world().neighbour_all_to_all::<u8>(&[], &mut []), ErrorClass::Topology);
    expect_class(
        job.world().with_graph(Graph { sources: edge(5), ..Graph::default() }),
        ErrorClass::Rank,
    );
    Ok(())
}
