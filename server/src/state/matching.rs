//! Which name a joining rank is listed under. Ranks under one name are one job's.

use farwin_proto::v1::Join;

use super::kin::{Kin, Likeness};
use super::{Effects, Jobs, Refusal, StreamId};

enum Match {
    Certain(String),
    /// The only job that has room for the rank, and it looks different.
    Doubtful(String),
    Several,
}

impl Jobs {
    /// Seats a rank. A refusal harms no job that is known to be whole.
    pub fn join(&mut self, join: Join, effects: &mut Effects) -> Result<StreamId, Refusal> {
        let (Match::Certain(name) | Match::Doubtful(name)) = self.find(&join) else {
            return Err(Refusal::Ambiguous);
        };
        let forming = self.runs_of(&name).find(|(_, job)| job.is_forming()).map(|(run, _)| run);
        if forming.is_some() && self.kin.get(&name).is_some_and(|kin| kin.contested == forming) {
            return Err(Refusal::Ambiguous);
        }
        let seated = self.join_as_named(Join { job: name.clone(), ..join.clone() }, effects);
        match (&seated, self.kin.get_mut(&name)) {
            (Ok(_), _) => self.kin.entry(name).or_insert_with(|| Kin::of(&join)).add(&join),
            (Err(Refusal::Taken { .. }), Some(kin)) if kin.may_be_mixed(&join) => {
                kin.contested = forming;
            }
            (Err(_), _) => {}
        }
        seated
    }

    /// Whether waiting may show better where the rank belongs.
    pub fn is_in_doubt(&self, join: &Join) -> bool {
        !matches!(self.find(join), Match::Certain(_))
    }

    fn find(&self, join: &Join) -> Match {
        let related = self.kin.iter().map(|(name, kin)| (name, kin.likeness(join)));
        let related: Vec<_> = related.filter(|(_, it)| *it != Likeness::Other).collect();
        let has_had_it = |name| {
            self.runs_of(name).any(|(_, job)| {
                job.mark == join.resumed_run || job.member(join.rank) == join.member.as_ref()
            })
        };
        if let Some((name, _)) = related.iter().find(|(name, _)| has_had_it(name)) {
            return Match::Certain(name.to_string());
        }
        let has_room = |name: &&String| {
            let mut forming = self.runs_of(name).filter(|(_, job)| job.is_forming());
            join.resumed_run.is_empty()
                && forming.any(|(_, job)| job.size == join.size && job.member(join.rank).is_none())
        };
        let such = |likeness| related.iter().filter(move |it| it.1 == likeness).map(|it| it.0);
        let open = |likeness| Vec::from_iter(such(likeness).filter(has_room));
        match (&*open(Likeness::Same), such(Likeness::Same).min(), &*open(Likeness::Doubtful)) {
            (&[name], ..) | (&[], Some(name), _) => Match::Certain(name.clone()),
            ([], None, &[name]) => Match::Doubtful(name.clone()),
            ([], None, []) => Match::Certain(self.free_name(&join.job)),
            _ => Match::Several,
        }
    }

    fn free_name(&self, wanted: &str) -> String {
        let stem = if wanted.is_empty() { "job" } else { wanted };
        let (mut name, mut number) = (wanted.to_owned(), 1);
        while self.kin.contains_key(&name) {
            number += 1;
            name = format!("{stem}-{number}");
        }
        name
    }
}

#[cfg(test)]
mod tests {
    use farwin_proto::v1::{Member, Origin};

    use super::*;
    use crate::state::tests::join;

    /// A rank of a job of two. `job` only keeps the process ids apart.
    fn rank(job: u32, rank: u32, machine: &str, origin: Origin) -> Join {
        let member = Member { pid: 10 * job + rank, machine: machine.into(), ..Member::default() };
        Join { member: Some(member), origin: Some(origin), ..join("", rank, 2) }
    }

    fn launched(launch: u64) -> Origin {
        Origin { launch, ..Origin::default() }
    }

    fn by_hand(command: u64, surroundings: u64) -> Origin {
        Origin { command, surroundings, ..Origin::default() }
    }

    fn seat(jobs: &mut Jobs, join: Join) -> Result<u64, Refusal> {
        jobs.join(join, &mut Effects::new()).map(|stream| stream.run)
    }

    #[test]
    fn two_launches_of_one_name_are_two_jobs_and_both_are_listed() {
        let mut jobs = Jobs::new([7; 16]);
        let runs = [(1, 0), (2, 1), (2, 0), (1, 1)]
            .map(|(job, number)| seat(&mut jobs, rank(job, number, "m", launched(job.into()))));
        assert_eq!(runs, [0, 1, 1, 0].map(Ok));
        let listed = jobs.list().into_iter().map(|job| (job.name, job.started));
        assert_eq!(Vec::from_iter(listed), [("".into(), true), ("job-2".into(), true)]);
    }

    #[test]
    fn ranks_find_their_own_run_again_on_a_new_coordinator() {
        let mut jobs = Jobs::new([7; 16]);
        let runs = [(1, 0), (2, 1), (2, 0), (1, 1)].map(|(job, number)| {
            let join = rank(job, number, "m", by_hand((10 * job + number).into(), 1));
            seat(&mut jobs, Join { resumed_run: vec![job as u8].into(), ..join })
        });
        assert_eq!(runs, [0, 1, 1, 0].map(Ok));
    }

    #[test]
    fn a_rank_started_by_hand_joins_its_like_and_is_in_doubt_about_others() {
        for other in [by_hand(2, 1), by_hand(1, 2)] {
            let mut jobs = Jobs::new([7; 16]);
            assert_eq!(seat(&mut jobs, rank(1, 0, "m", by_hand(1, 1))), Ok(0));
            assert!(jobs.is_in_doubt(&rank(2, 1, "m", other)));
            assert!(!jobs.is_in_doubt(&rank(1, 1, "elsewhere", by_hand(1, 9))));
            assert_eq!(seat(&mut jobs, rank(2, 0, "m", other)), Ok(1));
            assert_eq!(seat(&mut jobs, rank(3, 1, "m", by_hand(3, 3))), Err(Refusal::Ambiguous));
            assert_eq!(seat(&mut jobs, rank(2, 1, "m", other)), Ok(1));
            assert_eq!(seat(&mut jobs, rank(1, 1, "m", by_hand(3, 3))), Ok(0));
        }
    }

    #[test]
    fn jobs_on_several_machines_that_look_the_same_are_refused_and_not_mixed() {
        let mut jobs = Jobs::new([7; 16]);
        seat(&mut jobs, rank(1, 0, "a", by_hand(1, 1))).unwrap();
        let second = seat(&mut jobs, rank(2, 0, "b", by_hand(1, 2)));
        assert_eq!(second, Err(Refusal::Taken { rank: 0, pid: 10 }));
        assert_eq!(seat(&mut jobs, rank(2, 1, "c", by_hand(1, 3))), Err(Refusal::Ambiguous));
    }
}
