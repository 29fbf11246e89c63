//! `farwin inspect`: one window, rank by rank.

use std::collections::BTreeMap;
use std::io::{Write, stdout};

use anyhow::{Result, bail};
use farwin_proto::introspection::{printable, word};
use farwin_proto::v1::{DescribeWindowResponse, Liveness, LockClaim, Traffic, WindowPart};

use super::api::Handle;
use super::text::{self, cell, table};
use super::{View, guests, json};

pub async fn describe(wanted: &str, view: &View) -> Result<()> {
    let (jobs, mut found) = (view.selection.some_jobs().await?, Vec::new());
    for job in &jobs {
        let described = view.selection.unless_gone(job, job.window(wanted).await)?;
        found.extend(described.map(|described| (job, described)));
    }
    let (job, described) = match &found[..] {
        [only] => only,
        [] => match silent_process(&jobs).await {
            Some(process) => bail!("{wanted:?} was not found, but {process} does not answer"),
            None => bail!("there is no window {wanted:?}; `farwin ls` lists them"),
        },
        several => {
            let jobs: Vec<_> = several.iter().map(|(job, _)| job.title()).collect();
            bail!("{wanted:?} is in several jobs; choose one with --job: {}", jobs.join(", "))
        }
    };
    if !view.json {
        return print(&job.title(), described);
    }
    let mut value = json::of("DescribeWindowResponse", described)?;
    value["job"] = job.job.name.as_str().into();
    json::print(&value)
}

/// Only its ranks know of a window, so one that is stopped hides its own.
async fn silent_process(jobs: &[Handle]) -> Option<String> {
    for job in jobs {
        let ranks = job.ranks().await.unwrap_or_default();
        if let Some(rank) = ranks.iter().find(|rank| rank.liveness() == Liveness::Unreachable) {
            return Some(format!("process {} on {}", rank.pid, printable(&rank.hostname)));
        }
    }
    None
}

fn print(job: &str, described: &DescribeWindowResponse) -> Result<()> {
    let DescribeWindowResponse { window, parts, unreachable, .. } = described;
    let (window, mut out) = (window.clone().unwrap_or_default(), stdout());
    let (id, flavor, size) = (cell(&window.id), text::flavor(&window), text::bytes(window.size));
    let name = if window.name.is_empty() { String::new() } else { format!(" {:?}", window.name) };
    writeln!(out, "window {id}{name} of job {job}: {flavor}, {size}")?;
    if !unreachable.is_empty() {
        writeln!(out, "unreachable, and left out: {}", text::ranks(unreachable))?;
    }
    writeln!(out)?;
    table("RANK\tSIZE\tUNIT\tREGISTERED\tEPOCH\tLOCKED BY\tWAITERS", parts.iter().map(part_row))?;

    for part in parts {
        for publication in &part.publications {
            writeln!(out)?;
            guests::print(part.rank, publication)?;
        }
    }

    if parts.iter().any(|part| !part.traffic.is_empty()) {
        writeln!(out)?;
        let rows =
            parts.iter().flat_map(|part| part.traffic.iter().map(|to| traffic_row(part.rank, to)));
        table("FROM\tTO\tPUTS\tBYTES\tGETS\tBYTES\tATOMICS\tBYTES", rows)?;
    }

    // Ranks mostly agree, so each setting is shown once.
    let mut settings = BTreeMap::<_, Vec<u32>>::new();
    for part in parts {
        let hints = part.hints.iter().map(|(key, value)| ("hint", format!("{key}={value}")));
        let keys = part.attribute_keys.iter().map(|key| ("attribute", key.clone()));
        for setting in hints.chain(keys) {
            settings.entry(setting).or_default().push(part.rank);
        }
    }
    let rows = settings.into_iter().map(|((kind, setting), mut ranks)| {
        ranks.dedup();
        format!("{}\t{kind} {}", text::numbers(&ranks), printable(&setting))
    });
    writeln!(out)?;
    Ok(table("RANKS\tHAVE", rows)?)
}

fn part_row(part: &WindowPart) -> String {
    let registered: Vec<_> =
        part.registrations.iter().map(|it| text::transport(it.transport())).collect();
    let epoch =
        word(part.epoch().as_str_name(), "EPOCH_") + if part.posted { ", posted" } else { "" };
    let (size, registered) = (text::bytes(part.size), cell(&registered.join(", ")));
    let (holders, waiters) = (claims(&part.lock_holders), claims(&part.lock_waiters));
    format!(
        "{}\t{size}\t{}\t{registered}\t{epoch}\t{holders}\t{waiters}",
        part.rank, part.disp_unit
    )
}

fn claims(claims: &[LockClaim]) -> String {
    let sort = |claim: &LockClaim| (claim.exclusive, claim.rank.is_some());
    let alike = claims.chunk_by(|claim, next| sort(claim) == sort(next)).map(|alike| {
        let ranks: Vec<_> = alike.iter().filter_map(|claim| claim.rank).collect();
        let who = if ranks.is_empty() { text::guests(alike.len()) } else { text::numbers(&ranks) };
        format!("{who} ({})", if alike[0].exclusive { "exclusive" } else { "shared" })
    });
    cell(&alike.collect::<Vec<_>>().join(", "))
}

fn traffic_row(from: u32, traffic: &Traffic) -> String {
    let Traffic { peer, puts, put_bytes, gets, get_bytes, atomics, atomic_bytes } = traffic;
    format!("{from}\t{peer}\t{puts}\t{put_bytes}\t{gets}\t{get_bytes}\t{atomics}\t{atomic_bytes}")
}
