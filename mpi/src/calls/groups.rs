//! Groups.

use std::cell::Cell;

use farwin::raw::Group;

use crate::abi::*;
use crate::arguments::{Array, Integer, rank_or_nobody};
use crate::error::Result;
use crate::job;

type New<'a> = &'a Cell<GroupHandle>;

pub fn group_size(group: GroupHandle, size: &Cell<i32>) -> Result {
    group.get().map(|group| size.set(group.size() as i32))
}

pub fn group_rank(group: GroupHandle, rank: &Cell<i32>) -> Result {
    let found = group.get()?.rank_of(job::get()?.raw.me());
    rank.set(found.map_or(MPI_UNDEFINED, |rank| rank as i32));
    Ok(())
}

pub fn group_incl(group: GroupHandle, n: i32, ranks: Array<i32>, new: New<'_>) -> Result {
    give(group.get()?.include(&listed(n, ranks)?)?, new)
}

pub fn group_excl(group: GroupHandle, n: i32, ranks: Array<i32>, new: New<'_>) -> Result {
    give(group.get()?.exclude(&listed(n, ranks)?)?, new)
}

pub fn group_range_incl(
    group: GroupHandle,
    n: i32,
    ranges: Array<[i32; 3]>,
    new: New<'_>,
) -> Result {
    let group = group.get()?;
    give(group.include(&ranged(&group, n, ranges)?)?, new)
}

pub fn group_range_excl(
    group: GroupHandle,
    n: i32,
    ranges: Array<[i32; 3]>,
    new: New<'_>,
) -> Result {
    let group = group.get()?;
    give(group.exclude(&ranged(&group, n, ranges)?)?, new)
}

pub fn group_union(first: GroupHandle, second: GroupHandle, new: New<'_>) -> Result {
    give(first.get()?.union(&second.get()?), new)
}

pub fn group_intersection(first: GroupHandle, second: GroupHandle, new: New<'_>) -> Result {
    give(first.get()?.intersection(&second.get()?), new)
}

pub fn group_difference(first: GroupHandle, second: GroupHandle, new: New<'_>) -> Result {
    give(first.get()?.difference(&second.get()?), new)
}

pub fn group_translate_ranks(
    from: GroupHandle,
    n: i32,
    ranks: Array<i32>,
    to: GroupHandle,
    translated: Array<i32>,
) -> Result {
    let (from, to) = (from.get()?, to.get()?);
    let translate = |rank| match rank_or_nobody(rank, "a rank")? {
        None => Ok(MPI_PROC_NULL),
        Some(rank) => Ok(to.rank_of(from.peer(rank)?).map_or(MPI_UNDEFINED, |rank| rank as i32)),
    };
    let ranks = ranks.read(n.natural(MPI_ERR_ARG, "n")?)?;
    translated.write(&ranks.into_iter().map(translate).collect::<Result<Vec<_>>>()?)
}

pub fn group_compare(first: GroupHandle, second: GroupHandle, result: &Cell<i32>) -> Result {
    result.set(compare(&first.get()?, &second.get()?));
    Ok(())
}

pub fn group_free(group: &Cell<GroupHandle>) -> Result {
    group.get().remove().map(|()| group.set(MPI_GROUP_NULL))
}

/// `MPI_IDENT`, `MPI_SIMILAR` or `MPI_UNEQUAL`, which rise in that order.
pub fn compare(first: &Group, second: &Group) -> i32 {
    if first == second {
        MPI_IDENT
    } else if first.size() == second.size() && first.difference(second).size() == 0 {
        MPI_SIMILAR
    } else {
        MPI_UNEQUAL
    }
}

fn give(group: Group, new: New<'_>) -> Result {
    GroupHandle::new(group).map(|handle| new.set(handle))
}

fn listed(n: i32, ranks: Array<i32>) -> Result<Vec<usize>> {
    let ranks = ranks.read(n.natural(MPI_ERR_ARG, "n")?)?;
    ranks.into_iter().map(|rank| rank.natural(MPI_ERR_RANK, "a rank")).collect()
}

fn ranged(group: &Group, n: i32, ranges: Array<[i32; 3]>) -> Result<Vec<usize>> {
    let mut ranks = Vec::new();
    for range in ranges.read(n.natural(MPI_ERR_ARG, "n")?)? {
        let [first, last, stride] = range.map(i64::from);
        let leads_there = stride != 0 && (last - first).signum() != -stride.signum();
        ensure!(
            leads_there,
            MPI_ERR_ARG,
            "a stride of {stride} does not lead from {first} to {last}"
        );
        for step in 0..=(last - first) / stride {
            let rank = (first + step * stride).natural(MPI_ERR_RANK, "a rank")?;
            ranks.push(group.peer(rank).map(|_| rank)?);
        }
    }
    Ok(ranks)
}
