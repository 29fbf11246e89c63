//! All the jobs of a coordinator, and which of them a joining rank belongs to.

use std::collections::HashMap;

use farwin_proto::v1::{self, Event, EventKind, Join, Liveness, Member, RankMessage};
use farwin_proto::{PROTOCOL_VERSION, limits};

use prost::bytes::Bytes;

use super::job::Job;
use super::kin::Kin;
use super::member_list::{self, MemberList};
use super::seat::Seat;
use super::{Departure, Effects, Refusal, StreamId};
use crate::sentinel::Reach;

pub struct Jobs {
    /// Random, so that the runs of two coordinators never share a mark.
    seed: [u8; 16],
    next_run: u64,
    runs: HashMap<u64, Job>,
    /// The runs of each name, oldest first. There can be several, as a rank that has left may
    /// join again before its peers have finished. Only the newest can be forming.
    by_name: HashMap<String, Vec<u64>>,
    /// Has the same keys.
    pub(super) kin: HashMap<String, Kin>,
    supervised: HashMap<String, Supervision>,
    messages_of_ended_runs: u64,
    /// What has happened since they were last taken, without the time.
    pub events: Vec<Event>,
}

/// What is kept for a job's launcher, beyond the end of its runs.
#[derive(Default)]
struct Supervision {
    first_ended: Option<u32>,
    /// Those of the last run that has ended.
    departures: Vec<(u32, Departure)>,
}

impl Jobs {
    pub fn new(seed: [u8; 16]) -> Self {
        Self {
            seed,
            next_run: 0,
            runs: HashMap::new(),
            by_name: HashMap::new(),
            kin: HashMap::new(),
            supervised: HashMap::new(),
            messages_of_ended_runs: 0,
            events: Vec::new(),
        }
    }

    /// Seats a rank. A refusal changes nothing.
    pub(super) fn join_as_named(
        &mut self,
        join: Join,
        effects: &mut Effects,
    ) -> Result<StreamId, Refusal> {
        let seat = Seat::new(well_formed(&join)?.clone(), join.sentinel_port);
        let (rank, mark) = (join.rank, &join.resumed_run);
        let is_its = |job: &Job| job.knows(rank, &seat) && (mark.is_empty() || job.mark == mark);
        let known = self.runs_of(&join.job).find(|(_, job)| is_its(job)).map(|(run, _)| run);
        if let Some(run) = known {
            self.change(run, |job| job.welcome_back(rank, mark.is_empty(), effects));
            return Ok(StreamId { run, rank });
        }
        if !mark.is_empty() {
            return self.adopt(join, seat, effects);
        }
        self.check_fit(&join)?;
        let Join { job: name, rank, size, .. } = join;
        let forming = self.runs_of(&name).find(|(_, job)| job.is_forming());
        let run = match forming.map(|(run, _)| run) {
            Some(run) => run,
            None => {
                let mark = [&self.seed[..], &self.next_run.to_le_bytes()].concat();
                self.open(name, size, mark.into())?
            }
        };
        self.change(run, |job| job.seat(rank, seat, effects));
        Ok(StreamId { run, rank })
    }

    fn adopt(
        &mut self,
        join: Join,
        seat: Seat,
        effects: &mut Effects,
    ) -> Result<StreamId, Refusal> {
        let Join { job: name, rank, size, resumed_run: mark, .. } = join;
        let known = self.runs_of(&name).find(|(_, job)| job.mark == mark && job.size == size);
        let run = match known {
            Some((_, job)) if job.has_departed(rank) => return Err(Refusal::Expelled),
            Some((run, job)) => match job.member(rank) {
                Some(holder) => return Err(Refusal::Taken { rank, pid: holder.pid }),
                None => run,
            },
            None => self.open(name, size, mark)?,
        };
        self.change(run, |job| job.adopt(rank, seat, effects));
        Ok(StreamId { run, rank })
    }

    /// Handles a message, unless its stream has been closed.
    pub fn receive(&mut self, stream: StreamId, message: RankMessage, effects: &mut Effects) {
        self.change_seated(stream, |job| job.receive(stream.rank, message.kind, effects));
    }

    /// Closes a stream, unless it has been closed. Its rank is lost to the others.
    pub fn expel(&mut self, stream: StreamId, refusal: Refusal, effects: &mut Effects) {
        self.change_seated(stream, |job| job.depart(stream.rank, Err(refusal), effects));
    }

    /// Notes what is known of a rank whose stream has broken.
    pub fn note_reach(&mut self, stream: StreamId, reach: Reach, effects: &mut Effects) {
        self.change_seated(stream, |job| job.note_reach(stream.rank, reach, effects));
    }

    pub fn supervise(&mut self, name: &str) {
        self.supervised.entry(name.to_owned()).or_default();
    }

    pub fn process_ended(&mut self, name: &str, rank: u32, effects: &mut Effects) {
        self.supervised.entry(name.to_owned()).or_default().first_ended.get_or_insert(rank);
        for run in self.by_name.get(name).cloned().unwrap_or_default() {
            // A child that it forked may be holding its stream open.
            self.expel(StreamId { run, rank }, Refusal::Ended(rank), effects);
            self.change(run, |job| {
                if job.is_forming() {
                    job.dissolve(&Refusal::Ended(rank), effects);
                }
            });
        }
    }

    pub fn departures(&self, name: &str) -> &[(u32, Departure)] {
        match self.runs_of(name).filter(|(_, job)| !job.is_forming()).last() {
            Some((_, job)) => job.departures(),
            None => self.supervised.get(name).map_or(&[], |kept| &kept.departures),
        }
    }

    pub fn absent(&self, name: &str) -> Vec<u32> {
        let forming = self.runs_of(name).find(|(_, job)| job.is_forming());
        forming.map(|(_, job)| job.absent()).unwrap_or_default()
    }

    pub fn messages(&self) -> u64 {
        self.messages_of_ended_runs + self.runs.values().map(|job| job.messages).sum::<u64>()
    }

    pub fn open_exchanges(&self) -> usize {
        self.runs.values().map(Job::open_exchanges).sum()
    }

    /// The newest run of each job, by name.
    pub fn list(&self) -> Vec<v1::Job> {
        let newest = self.by_name.keys().filter_map(|name| self.runs_of(name).last());
        let mut jobs: Vec<_> = newest.map(|(_, job)| job.summary()).collect();
        jobs.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        jobs
    }

    /// The newest run of a job. If there is only one job, it need not be named.
    pub fn member_list(&self, name: &str) -> Result<MemberList, String> {
        let count = self.by_name.len();
        let only = self.by_name.keys().next().filter(|_| name.is_empty() && count == 1);
        match self.runs_of(only.map_or(name, String::as_str)).last() {
            Some((run, job)) => Ok(MemberList::of(run, job)),
            None if name.is_empty() && count > 1 => {
                Err(format!("there are {count} jobs; name one"))
            }
            None if name.is_empty() => Err("there is no job".into()),
            None => Err(format!("there is no job {:?}", &name[..name.floor_char_boundary(100)])),
        }
    }

    pub fn liveness(&self, stream: StreamId) -> Liveness {
        self.runs
            .get(&stream.run)
            .map_or(Liveness::Left, |job| member_list::liveness(job, stream.rank))
    }

    pub(super) fn runs_of(&self, name: &str) -> impl Iterator<Item = (u64, &Job)> {
        let runs = self.by_name.get(name).into_iter().flatten();
        runs.filter_map(|run| Some((*run, self.runs.get(run)?)))
    }

    fn check_fit(&self, &Join { job: ref name, rank, size, .. }: &Join) -> Result<(), Refusal> {
        if let Some(ended) = self.supervised.get(name).and_then(|kept| kept.first_ended) {
            return Err(Refusal::Ended(ended));
        }
        for (_, job) in self.runs_of(name).filter(|(_, job)| job.has_holders()) {
            if job.size != size {
                return Err(Refusal::Invalid(format!(
                    "the job's size is {}, not {size}; if this is another job, give it its own \
                     name in FARWIN_JOB",
                    job.size
                )));
            }
            if let Some(holder) = job.holder(rank) {
                return Err(Refusal::Taken { rank, pid: holder.pid });
            }
        }
        Ok(())
    }

    fn open(&mut self, name: String, size: u32, mark: Bytes) -> Result<u64, Refusal> {
        if self.runs.len() >= limits::JOBS {
            let limit = limits::JOBS;
            return Err(Refusal::Limit(format!("the coordinator has its limit of {limit} jobs")));
        }
        let run = self.next_run;
        self.next_run += 1;
        self.by_name.entry(name.clone()).or_default().push(run);
        self.runs.insert(run, Job::new(name, size, run, mark));
        Ok(run)
    }

    fn change_seated(&mut self, stream: StreamId, change: impl FnOnce(&mut Job)) {
        if self.runs.get(&stream.run).is_some_and(|job| job.member(stream.rank).is_some()) {
            self.change(stream.run, change);
        }
    }

    /// Changes a run, and forgets it if that leaves it without ranks.
    fn change(&mut self, run: u64, change: impl FnOnce(&mut Job)) {
        let Some(job) = self.runs.get_mut(&run) else { return };
        change(job);
        if job.is_over() {
            job.note(EventKind::JobEnded, Event::default());
        }
        self.events.append(&mut job.events);
        if !job.is_over() {
            return;
        }
        tracing::debug!(job = job.name, grpc_messages = job.messages, "job ended");
        self.messages_of_ended_runs += job.messages;
        if let Some(kept) = self.supervised.get_mut(&job.name) {
            kept.departures = job.departures().to_vec();
        }
        if let Some(runs) = self.by_name.get_mut(&job.name) {
            runs.retain(|&other| other != run);
            if runs.is_empty() {
                self.by_name.remove(&job.name);
                self.kin.remove(&job.name);
            }
        }
        self.runs.remove(&run);
    }
}

/// The member of a join that makes sense by itself.
fn well_formed(join: &Join) -> Result<&Member, Refusal> {
    let &Join { protocol_version, rank, size, .. } = join;
    if protocol_version != PROTOCOL_VERSION {
        return Err(Refusal::Version(protocol_version));
    }
    if rank >= size {
        return Err(Refusal::Invalid(format!("rank {rank} is outside a job of size {size}")));
    }
    if size > limits::RANKS {
        let limit = limits::RANKS;
        return Err(Refusal::Limit(format!("a job may have {limit} ranks, not {size}")));
    }
    let member = (join.member.as_ref())
        .ok_or_else(|| Refusal::Invalid("the Join does not say where the rank runs".into()))?;
    let names = [
        ("job name", join.job.len()),
        ("run", join.resumed_run.len()),
        ("host id", member.host.len()),
        ("machine id", member.machine.len()),
        ("hostname", member.hostname.len()),
    ];
    for (what, bytes) in names {
        let limit = limits::NAME_BYTES;
        if bytes > limit {
            return Err(Refusal::Limit(format!(
                "the {what} has {bytes} bytes; the limit is {limit}"
            )));
        }
    }
    Ok(member)
}
