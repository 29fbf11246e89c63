//! Works out from a survey who waits for whom, and where the waiting starts.

use std::collections::{BTreeMap, BTreeSet};

use farwin_proto::v1::{
    Cycle, GuestWait, Liveness, LockClaim, Meeting, Rank, Report, SlowTransfer, Wait, WaitReason,
    WaitReport, WindowId,
};

use super::survey::{Gathered, Survey};

/// The waits of at least `min_seconds` in a job that has started, by rank and thread.
pub fn waits(survey: &Survey, min_seconds: f64) -> Vec<Wait> {
    let windows = survey.windows();
    let mut waits = Vec::new();
    for (&rank, report) in &survey.reports {
        for wait in report.waits.iter().filter(|wait| wait.seconds >= min_seconds) {
            waits.push(explain(survey, &windows, rank, wait));
        }
    }
    waits.sort_by_key(|wait| (wait.rank, wait.thread));
    waits
}

/// The locks that guests wait for, which no rank reports as a wait.
pub fn guest_waits(survey: &Survey) -> Vec<GuestWait> {
    let mut waits = Vec::new();
    for Gathered { window, parts, .. } in survey.windows() {
        for (lock_owner, part) in parts {
            let guests =
                |claims: &[LockClaim]| claims.iter().filter(|it| it.rank.is_none()).count() as u32;
            if guests(&part.lock_waiters) > 0 {
                let all = || part.publications.iter().flat_map(|it| &it.guests);
                waits.push(GuestWait {
                    waiting: all().filter(|guest| guest.awaits.is_some()).cloned().collect(),
                    holding: all().filter(|guest| guest.holds.is_some()).cloned().collect(),
                    window: window.id.clone(),
                    window_name: window.name.clone(),
                    lock_owner,
                    guests: guests(&part.lock_waiters),
                    holders: part.lock_holders.iter().filter_map(|claim| claim.rank).collect(),
                    holding_guests: guests(&part.lock_holders),
                });
            }
        }
    }
    waits
}

/// The guests whose oldest transfer has lasted `min_seconds`. One behind a lock is among [`guest_waits`].
pub fn slow_transfers(survey: &Survey, min_seconds: f64) -> Vec<SlowTransfer> {
    let mut slow = Vec::new();
    let parts = survey.windows().into_iter().flat_map(|window| window.parts);
    for publication in parts.flat_map(|(_, part)| &part.publications) {
        let lasts = |seconds: f64| seconds > 0.0 && seconds >= min_seconds;
        let guests = publication.guests.iter().filter(|it| it.awaits.is_none());
        slow.extend(guests.filter(|it| lasts(it.transfer_seconds)).map(|guest| SlowTransfer {
            name: publication.name.clone(),
            guest: Some(guest.clone()),
        }));
    }
    slow
}

/// The ranks that are waited for and have no wait of their own.
pub fn culprits(survey: &Survey, waits: &[Wait]) -> Vec<Rank> {
    let mut awaited: BTreeSet<_> = waits.iter().flat_map(|wait| &wait.awaited).collect();
    for wait in waits {
        awaited.remove(&wait.rank);
    }
    awaited
        .into_iter()
        .filter_map(|&rank| survey.member_list.ranks.get(rank as usize).cloned())
        .collect()
}

/// Cycles that share no rank. If there is any cycle, there is at least one here.
pub fn cycles(waits: &[Wait]) -> Vec<Cycle> {
    let mut edges = BTreeMap::<u32, Vec<(u32, WaitReason)>>::new();
    for wait in waits {
        let awaited = wait.awaited.iter().rev().map(|&rank| (rank, wait.reason()));
        edges.entry(wait.rank).or_default().extend(awaited);
    }
    // A depth-first search that uses up the edges, with the path as its stack.
    let (mut cycles, mut path) = (Vec::new(), Vec::<(u32, WaitReason)>::new());
    while let Some(&start) = edges.keys().next() {
        let mut at = start;
        loop {
            let Some((next, reason)) = edges.get_mut(&at).and_then(Vec::pop) else {
                edges.remove(&at);
                let Some((previous, _)) = path.pop() else { break };
                at = previous;
                continue;
            };
            if !edges.contains_key(&next) {
                continue;
            }
            path.push((at, reason));
            at = next;
            if let Some(first) = path.iter().position(|&(rank, _)| rank == next) {
                let locks = path[first..].iter().all(|&(_, reason)| reason == WaitReason::Lock);
                let ranks: Vec<_> = path.drain(first..).map(|(rank, _)| rank).collect();
                ranks.iter().for_each(|rank| drop(edges.remove(rank)));
                cycles.push(Cycle { ranks, locks });
            }
        }
    }
    cycles
}

fn explain(survey: &Survey, windows: &[Gathered<'_>], rank: u32, wait: &WaitReport) -> Wait {
    let id = wait.context.filter(|_| wait.on_window);
    let lock = lock_awaited(windows, rank, wait);
    let guests = lock.iter().flat_map(|(.., ahead)| ahead).filter(|rank| rank.is_none());
    let awaited_guests = guests.count() as u32;
    let (reason, awaited, id, lock_owner) = match lock {
        // Nobody has the lock, so it is a read lease that some rank has yet to give back.
        Some((id, owner, ahead)) if ahead.is_empty() => {
            (WaitReason::Lock, survey.unreachable(), Some(id), Some(owner))
        }
        Some((id, owner, ahead)) => {
            (WaitReason::Lock, ahead.into_iter().flatten().collect(), Some(id), Some(owner))
        }
        None => match absentees(survey, rank, wait) {
            absent if absent.is_empty() => (WaitReason::Peer, wait.peers.clone(), id, None),
            absent => (WaitReason::Collective, absent, id, None),
        },
    };
    let window = windows.iter().find(|window| Some(window.id) == id);
    Wait {
        rank,
        thread: wait.thread,
        call: wait.call.clone(),
        window: id.map(|id| id.to_string()).unwrap_or_default(),
        window_name: window.map(|found| found.window.name.clone()).unwrap_or_default(),
        seconds: wait.seconds,
        reason: reason.into(),
        awaited,
        lock_owner,
        awaited_guests,
    }
}

/// The window and owner of the lock that holds up `wait`, and the ranks or guests in the way.
/// A remote lock is taken lazily, so any later call to its owner may be the one that waits.
fn lock_awaited(
    windows: &[Gathered<'_>],
    rank: u32,
    wait: &WaitReport,
) -> Option<(WindowId, u32, Vec<Option<u32>>)> {
    let is_concerned = |id, owner| match wait.context {
        Some(context) => context == id && (wait.peers.is_empty() || wait.peers.contains(&owner)),
        None => wait.peers.contains(&owner),
    };
    let parts = windows.iter().flat_map(|window| window.parts.iter().map(|part| (window.id, part)));
    parts.filter(|&(id, &(owner, _))| is_concerned(id, owner)).find_map(|(id, &(owner, part))| {
        let place = part.lock_waiters.iter().position(|claim| claim.rank == Some(rank))?;
        let exclusive = part.lock_waiters[place].exclusive;
        let ahead = [&part.lock_holders[..], &part.lock_waiters[..place]].map(|claims| {
            let conflicting = claims.iter().filter(|claim| exclusive || claim.exclusive);
            conflicting.map(|claim| claim.rank).collect::<Vec<_>>()
        });
        Some((id, owner, ahead.into_iter().find(|ranks| !ranks.is_empty()).unwrap_or_default()))
    })
}

/// The ranks that have yet to come to the meeting that `wait` is in.
fn absentees(survey: &Survey, rank: u32, wait: &WaitReport) -> Vec<u32> {
    let entered = |report: &Report| {
        let progress = report.progress.iter().find(|progress| progress.context == wait.context);
        progress.map(|progress| progress.entered)
    };
    let mine = survey.reports.get(&rank).and_then(entered);
    let is_same =
        |other: &WaitReport| other.meeting == wait.meeting && other.context == wait.context;
    let is_absent = |member: &u32| match (survey.reports.get(member), wait.meeting()) {
        (None, _) => (survey.member_list.ranks.get(*member as usize))
            .is_some_and(|member| member.liveness() == Liveness::Unreachable),
        (Some(theirs), Meeting::Collective) => entered(theirs).is_some_and(|n| Some(n) < mine),
        (Some(theirs), Meeting::Free) => theirs.windows.iter().any(|it| it.id == wait.context),
        (Some(theirs), _) => !theirs.waits.iter().any(is_same),
    };
    match wait.meeting() {
        Meeting::None => Vec::new(),
        Meeting::Finish => (0..survey.member_list.job.size).filter(is_absent).collect(),
        _ => wait.members.iter().copied().filter(is_absent).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycles_of(edges: &[(u32, &[u32])]) -> Vec<Vec<u32>> {
        let wait = |&(rank, awaited): &(u32, &[u32])| Wait {
            rank,
            awaited: awaited.into(),
            ..Wait::default()
        };
        let waits: Vec<_> = edges.iter().map(wait).collect();
        cycles(&waits).into_iter().map(|cycle| cycle.ranks).collect()
    }

    #[test]
    fn a_cycle_leaves_out_those_who_only_wait_for_it() {
        let edges: &[(_, &[_])] =
            &[(0, &[9, 1]), (1, &[2]), (2, &[3]), (3, &[1]), (4, &[2, 5]), (5, &[4])];
        assert_eq!(cycles_of(edges), [vec![1, 2, 3], vec![4, 5]]);
    }

    #[test]
    fn paths_that_meet_are_no_cycle() {
        assert!(cycles_of(&[(0, &[1, 2]), (1, &[3]), (2, &[3]), (3, &[4])]).is_empty());
    }
}
