//! `farwin ls`: jobs, with their windows, ranks or routes.

use std::io::{Write, stdout};

use anyhow::Result;
use farwin_proto::introspection::printable;
use farwin_proto::v1::{Liveness, Rank, Route, Window};
use serde_json::Value;

use super::api::{Failed, Handle, warn};
use super::text::{self, cell, table};
use super::{View, json};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    view: View,

    /// Also list each rank, with its host, process and liveness
    #[arg(long)]
    ranks: bool,

    /// Also list how this rank reaches the others, and why
    #[arg(long, value_name = "RANK")]
    routes: Option<u32>,
}

struct Listing {
    handle: Handle,
    ranks: Vec<Rank>,
    windows: Vec<Window>,
    routes: Option<Vec<Route>>,
}

pub async fn list(options: &Options) -> Result<()> {
    let selection = &options.view.selection;
    let jobs = match selection.job {
        Some(_) => selection.some_jobs().await?,
        None => selection.jobs(warn).await?,
    };
    // Side by side, so that frozen ranks in many jobs cost one deadline.
    let fetch = |job: &Handle| tokio::spawn(Listing::fetch(job.clone(), options.routes));
    let fetches = Vec::from_iter(jobs.iter().map(fetch));
    let mut listings = Vec::new();
    for (job, fetch) in jobs.iter().zip(fetches) {
        listings.extend(selection.unless_gone(job, fetch.await?)?);
    }
    if options.view.json {
        return json::print(&listings.iter().map(Listing::to_json).collect::<Result<_>>()?);
    }
    if listings.is_empty() {
        writeln!(stdout(), "{}", selection.nothing_found())?;
    }
    for (index, listing) in listings.iter().enumerate() {
        if index > 0 {
            writeln!(stdout())?;
        }
        listing.print(options.ranks)?;
    }
    Ok(())
}

/// Such as `4 ranks; rank 2 unreachable`.
pub fn summary(ranks: &[Rank]) -> String {
    let mut summary = format!("{} rank{}", ranks.len(), if ranks.len() == 1 { "" } else { "s" });
    for liveness in [Liveness::Absent, Liveness::Unreachable, Liveness::Left, Liveness::Lost] {
        let such: Vec<_> = ranks.iter().filter(|rank| rank.liveness() == liveness).collect();
        if let Some(first) = such.first() {
            let numbers: Vec<_> = such.iter().map(|rank| rank.rank).collect();
            summary += &format!("; {} {}", text::ranks(&numbers), text::liveness(first));
        }
    }
    summary
}

impl Listing {
    async fn fetch(handle: Handle, routes_of: Option<u32>) -> Result<Self, Failed> {
        let (ranks, windows) = tokio::try_join!(handle.ranks(), handle.windows())?;
        let routes = match routes_of {
            Some(rank) => Some(handle.routes(rank).await?),
            None => None,
        };
        Ok(Self { handle, ranks, windows: windows.windows, routes })
    }

    fn to_json(&self) -> Result<Value> {
        let mut job = json::of("Job", &self.handle.job)?;
        job["coordinator"] = self.handle.coordinator.address.as_str().into();
        job["ranks"] = json::list("Rank", &self.ranks)?;
        job["windows"] = json::list("Window", &self.windows)?;
        if let Some(routes) = &self.routes {
            job["routes"] = json::list("Route", routes)?;
        }
        Ok(job)
    }

    fn print(&self, with_ranks: bool) -> Result<()> {
        let (title, address) = (self.handle.title(), &self.handle.coordinator.address);
        writeln!(stdout(), "job {title} at {address}: {}", summary(&self.ranks))?;
        if !self.windows.is_empty() {
            let heading = "WINDOW\tFLAVOR\tRANKS\tSIZE\tOPERATIONS\tMOVED\tWAITERS\tNAME";
            if self.windows.iter().all(|window| window.published.is_empty()) {
                table(heading, self.windows.iter().map(window_row))?;
            } else {
                let row = |window: &Window| {
                    let published = cell(&window.published.join(", "));
                    format!("{}\t{}\t{published}", window_row(window), window.guests)
                };
                table(&format!("{heading}\tGUESTS\tPUBLISHED AS"), self.windows.iter().map(row))?;
            }
        }
        if with_ranks {
            writeln!(stdout())?;
            table("RANK\tSTATE\tPID\tHOST", self.ranks.iter().map(rank_row))?;
        }
        if let Some(routes) = &self.routes {
            writeln!(stdout())?;
            table("TO\tTRANSPORT\tDEVICE\tREASON", routes.iter().map(route_row))?;
        }
        Ok(())
    }
}

fn window_row(window: &Window) -> String {
    let Window { ranks, operations, lock_waiters, .. } = window;
    let (id, name, flavor) = (cell(&window.id), cell(&window.name), text::flavor(window));
    let (size, moved) = (text::bytes(window.size), text::bytes(window.bytes));
    format!("{id}\t{flavor}\t{ranks}\t{size}\t{operations}\t{moved}\t{lock_waiters}\t{name}")
}

fn rank_row(rank: &Rank) -> String {
    let pid = if rank.pid == 0 { "-".into() } else { rank.pid.to_string() };
    format!("{}\t{}\t{pid}\t{}", rank.rank, text::liveness(rank), cell(&rank.hostname))
}

fn route_row(route: &Route) -> String {
    let (transport, device) = (text::transport(route.transport()), cell(&route.device));
    format!("{}\t{transport}\t{device}\t{}", route.peer, printable(&route.reason))
}
