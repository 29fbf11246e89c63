//! Who is in a job, for those who look from outside.

use farwin_proto::v1::{self, Liveness, Rank};

use super::job::Job;
use super::{Departure, StreamId};

pub struct MemberList {
    run: u64,
    pub job: v1::Job,
    /// One for each rank, in order.
    pub ranks: Vec<Rank>,
}

impl MemberList {
    pub(super) fn of(run: u64, job: &Job) -> Self {
        let rank = |rank| {
            let member = job.last_member(rank).cloned().unwrap_or_default();
            let liveness = liveness(job, rank).into();
            Rank { rank, hostname: member.hostname, pid: member.pid, liveness }
        };
        Self { run, job: job.summary(), ranks: (0..job.size).map(rank).collect() }
    }

    pub fn stream(&self, rank: u32) -> StreamId {
        StreamId { run: self.run, rank }
    }
}

pub(super) fn liveness(job: &Job, rank: u32) -> Liveness {
    if job.member(rank).is_some() {
        return Liveness::Alive;
    }
    match job.departures().iter().find(|&&(gone, _)| gone == rank) {
        Some((_, Departure::Left)) => Liveness::Left,
        Some((_, Departure::Lost | Departure::Expelled | Departure::Aborted(_))) => Liveness::Lost,
        None => Liveness::Absent,
    }
}
