//! `farwin why`: who waits for whom, and who is at fault.

use std::io::{Write, stdout};

use anyhow::Result;
use farwin_proto::introspection::printable;
use farwin_proto::v1::{Cycle, ListWaitsResponse, Liveness, Rank, SlowTransfer, Wait, WaitReason};

use super::{View, guests, json, text};

/// A healthy job is full of shorter waits, and ranks are not asked at quite the same moment.
pub const MIN_SECONDS: f64 = 0.25;

pub async fn explain(view: &View) -> Result<()> {
    let mut values = Vec::new();
    for job in view.selection.some_jobs().await? {
        let Some(found) = view.selection.unless_gone(&job, job.waits(MIN_SECONDS).await)? else {
            continue;
        };
        if view.json {
            let mut value = json::of("ListWaitsResponse", &found)?;
            value["job"] = job.job.name.into();
            values.push(value);
        } else {
            writeln!(stdout(), "job {}", job.title())?;
            story(&found).iter().try_for_each(|line| writeln!(stdout(), "  {line}"))?;
        }
    }
    if view.json { json::print(&values.into()) } else { Ok(()) }
}

/// Waits that differ only in their rank and length, as the ranks and the longest of them.
pub fn grouped(waits: &[Wait]) -> Vec<(Vec<u32>, Wait)> {
    let mut groups = Vec::<(Vec<u32>, Wait)>::new();
    for wait in waits {
        let is_alike = |other: &Wait| {
            (&other.call, &other.window, &other.awaited, other.reason, other.lock_owner)
                == (&wait.call, &wait.window, &wait.awaited, wait.reason, wait.lock_owner)
        };
        match groups.iter_mut().find(|(_, other)| is_alike(other)) {
            Some((ranks, longest)) => {
                ranks.push(wait.rank);
                ranks.dedup();
                longest.seconds = longest.seconds.max(wait.seconds);
            }
            None => groups.push((vec![wait.rank], wait.clone())),
        }
    }
    groups
}

pub fn cycle(Cycle { ranks, locks }: &Cycle) -> String {
    let ranks: Vec<_> =
        ranks.iter().chain(ranks.first()).map(|rank| format!("rank {rank}")).collect();
    format!("{}: {}", if *locks { "lock cycle" } else { "cycle" }, ranks.join(" -> "))
}

fn story(found: &ListWaitsResponse) -> Vec<String> {
    let mut lines = Vec::new();
    for (ranks, wait) in grouped(&found.waits) {
        let verb = if ranks.len() == 1 { "has waited" } else { "have waited up to" };
        let (time, call) = (text::duration(wait.seconds), printable(&wait.call));
        let place = place(&wait.window, &wait.window_name);
        lines.push(format!("{} {verb} {time} in {call}{place}", text::ranks(&ranks)));
        lines.push(format!("  {}", reason(&wait)));
    }
    for wait in &found.guest_waits {
        let verb = if wait.guests == 1 { "waits" } else { "wait" };
        let (waiters, place) =
            (text::guests(wait.guests as usize), place(&wait.window, &wait.window_name));
        let ranks = (!wait.holders.is_empty()).then(|| text::ranks(&wait.holders));
        let holding = (wait.holding_guests > 0).then(|| text::guests(wait.holding_guests as usize));
        let holders = ranks.into_iter().chain(holding).collect::<Vec<_>>().join(" and ");
        let holders = if holders.is_empty() {
            "which is changing hands".into()
        } else {
            format!("behind {holders}")
        };
        lines.push(format!("{waiters} {verb}{place}"));
        lines.push(format!("  for the lock on rank {}, {holders}", wait.lock_owner));
        // A handle whose threads both hold and wait is in both lists.
        let holding = wait.holding.iter().filter(|guest| guest.awaits.is_none());
        let each = wait.waiting.iter().chain(holding);
        lines.extend(each.map(|it| format!("  {} {}", guests::title(it), guests::state(it))));
    }
    for SlowTransfer { name, guest } in &found.slow_transfers {
        let line = |it| format!("{} of {name:?} {}", guests::title(it), guests::state(it));
        lines.extend(guest.as_ref().map(line));
    }
    if lines.is_empty() {
        lines.push(format!("no rank has been waiting in farwin for {MIN_SECONDS} s or more"));
    }
    lines.extend(found.cycles.iter().map(cycle));
    lines.extend(found.culprits.iter().map(culprit));
    if !found.unreachable.is_empty() {
        lines.push(format!("unreachable: {}", text::ranks(&found.unreachable)));
    }
    lines
}

fn place(window: &str, name: &str) -> String {
    match (window, name) {
        ("", _) => String::new(),
        (id, "") => format!(" on window {}", printable(id)),
        (_, name) => format!(" on window {name:?}"),
    }
}

fn reason(wait: &Wait) -> String {
    let (awaited, owner) = (text::ranks(&wait.awaited), wait.lock_owner.unwrap_or_default());
    match (wait.reason(), wait.awaited.len()) {
        (WaitReason::Lock, 0) if wait.awaited_guests > 0 => format!(
            "for the lock on rank {owner}, behind {}",
            text::guests(wait.awaited_guests as usize)
        ),
        (WaitReason::Lock, 0) => format!("for the lock on rank {owner}, which is changing hands"),
        (WaitReason::Lock, _) => format!("for the lock on rank {owner}, behind {awaited}"),
        (_, 0) => "for no one rank in particular".into(),
        (WaitReason::Collective, 1) => format!("for {awaited}, which has not reached it"),
        (WaitReason::Collective, _) => format!("for {awaited}, which have not reached it"),
        _ => format!("for {awaited}"),
    }
}

fn culprit(rank: &Rank) -> String {
    let state = match rank.liveness() {
        Liveness::Absent => return format!("at fault: rank {} has not joined the job", rank.rank),
        Liveness::Unreachable => "does not answer: it is stopped, or cut off",
        Liveness::Left => "has left the job",
        Liveness::Lost => "has ended",
        Liveness::Alive | Liveness::Unspecified => "is not waiting in farwin",
    };
    format!(
        "at fault: rank {} (process {} on {}) {state}",
        rank.rank,
        rank.pid,
        printable(&rank.hostname)
    )
}
