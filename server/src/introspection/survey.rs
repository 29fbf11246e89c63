//! Asking the ranks of a job, and putting their reports together.

use std::collections::{BTreeMap, HashMap};

use farwin_proto::v1::question::Topic;
use farwin_proto::v1::{Liveness, LockClaim, Rank, Report, Traffic, Window, WindowId, WindowPart};
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use crate::dispatcher::Dispatcher;
use crate::inquiry::DEADLINE;
use crate::state::MemberList;

/// Every part of a window lists the same ones, so all of them would grow with the square of its size.
const NAMED_LEASE_HOLDERS: usize = 256;

/// A job at one moment.
pub struct Survey {
    pub member_list: MemberList,
    pub reports: BTreeMap<u32, Report>,
}

/// A window over the ranks that answered.
pub struct Gathered<'a> {
    pub id: WindowId,
    pub window: Window,
    pub parts: Vec<(u32, &'a WindowPart)>,
}

impl Survey {
    /// Asks the ranks that are `wanted`, and marks those that do not answer.
    pub async fn take(
        dispatcher: &Dispatcher,
        job: &str,
        topic: Topic,
        wanted: impl Fn(u32) -> bool,
    ) -> Result<Self, Status> {
        let _turn = dispatcher.turn_to_ask().await;
        let mut member_list =
            dispatcher.inspect(|jobs| jobs.member_list(job)).map_err(Status::not_found)?;
        // A rank reads nothing but the start of its job until then.
        let is_asked = |rank: &&Rank| {
            member_list.job.started && rank.liveness() == Liveness::Alive && wanted(rank.rank)
        };
        let asked: Vec<_> = (member_list.ranks.iter().filter(is_asked))
            .map(|rank| (rank.rank, dispatcher.ask(member_list.stream(rank.rank), topic)))
            .collect();
        let deadline = Instant::now() + DEADLINE;
        let mut reports = BTreeMap::new();
        for (rank, answer) in asked {
            if let Some(answer) = answer
                && let Ok(Ok(report)) = timeout_at(deadline, answer).await
            {
                reports.insert(rank, report);
            } else {
                let stream = member_list.stream(rank);
                let liveness = match dispatcher.inspect(|jobs| jobs.liveness(stream)) {
                    Liveness::Alive => Liveness::Unreachable,
                    gone => gone,
                };
                member_list.ranks[rank as usize].set_liveness(liveness);
            }
        }
        Ok(Self { member_list, reports })
    }

    /// The windows and waits of every rank.
    pub async fn of_state(dispatcher: &Dispatcher, job: &str) -> Result<Self, Status> {
        let mut survey =
            Self::take(dispatcher, job, Topic::State(Default::default()), |_| true).await?;
        survey.name_lease_holders();
        Ok(survey)
    }

    /// Adds those who hold a window's read lease to the holders of each of its locks.
    fn name_lease_holders(&mut self) {
        let mut holders = HashMap::<_, Vec<_>>::new();
        for (&rank, report) in &self.reports {
            for window in report.windows.iter().filter(|window| window.holds_lease) {
                let claim = LockClaim { rank: Some(rank), exclusive: false };
                holders.entry(window.id).or_default().push(claim);
            }
        }
        for window in self.reports.values_mut().flat_map(|report| &mut report.windows) {
            if let (Some(holders), Some(part)) = (holders.get(&window.id), &mut window.part) {
                part.lock_holders.extend(holders.iter().take(NAMED_LEASE_HOLDERS));
                part.lock_holders.sort_by_key(|claim| (claim.rank.is_none(), claim.rank));
                part.lock_holders.dedup_by(|a, b| a == b && a.rank.is_some());
            }
        }
    }

    pub fn unreachable(&self) -> Vec<u32> {
        let ranks = self.member_list.ranks.iter();
        ranks.filter(|rank| rank.liveness() == Liveness::Unreachable).map(|it| it.rank).collect()
    }

    pub fn into_report(mut self, rank: u32) -> Result<Report, Status> {
        let size = self.member_list.job.size;
        self.reports.remove(&rank).ok_or_else(|| match self.member_list.ranks.get(rank as usize) {
            None => {
                Status::invalid_argument(format!("rank {rank} is outside a job of size {size}"))
            }
            Some(_) if !self.member_list.job.started => {
                Status::unavailable("the job has not started")
            }
            Some(_) => Status::unavailable(format!("rank {rank} is gone or does not answer")),
        })
    }

    /// By communicator, and then oldest first.
    pub fn windows(&self) -> Vec<Gathered<'_>> {
        let mut windows = BTreeMap::new();
        for (&rank, report) in &self.reports {
            for reported in &report.windows {
                let (Some(id), Some(part)) = (reported.id, &reported.part) else { continue };
                let Gathered { window, parts, .. } =
                    windows.entry((id.communicator, id.lane)).or_insert_with(|| {
                        let (flavor, ranks) = (reported.flavor, reported.ranks);
                        let window =
                            Window { id: id.to_string(), flavor, ranks, ..Window::default() };
                        Gathered { id, window, parts: Vec::new() }
                    });
                add_part(window, part);
                parts.push((rank, part));
            }
        }
        windows.into_values().collect()
    }

    /// The window that has `wanted` as its id, or else as its name or a published one on some rank.
    pub fn window(&self, wanted: &str) -> Result<Gathered<'_>, Status> {
        let mut windows = self.windows();
        if let Some(index) = windows.iter().position(|found| found.window.id == wanted) {
            return Ok(windows.swap_remove(index));
        }
        windows.retain(|found| {
            found.parts.iter().any(|(_, part)| part.name == wanted)
                || found.window.published.iter().any(|name| name == wanted)
        });
        // A status travels in a header, which has little room.
        let shown: String = wanted.chars().take(100).collect();
        if let [first, second, ..] = &windows[..] {
            let (count, first, second) = (windows.len(), first.id, second.id);
            return Err(Status::failed_precondition(format!(
                "{count} windows are named {shown:?}; give an id, such as {first} or {second}"
            )));
        }
        windows.pop().ok_or_else(|| Status::not_found(format!("there is no window {shown:?}")))
    }
}

fn add_part(window: &mut Window, part: &WindowPart) {
    let sum = |start, figure: fn(&Traffic) -> u64| {
        let of_guests = part.publications.iter().flat_map(|it| &it.traffic);
        part.traffic.iter().chain(of_guests).map(figure).fold(start, u64::saturating_add)
    };
    if window.name.is_empty() {
        window.name.clone_from(&part.name);
    }
    for publication in &part.publications {
        window.published.push(publication.name.clone());
        window.guests = window.guests.saturating_add(publication.guests.len() as u32);
    }
    window.size = window.size.saturating_add(part.size);
    window.operations = sum(window.operations, Traffic::operations);
    window.bytes = sum(window.bytes, Traffic::bytes);
    window.lock_waiters = window.lock_waiters.saturating_add(part.lock_waiters.len() as u32);
}
