use farwin_proto::v1::coordinator_message::Kind as Answer;
use farwin_proto::v1::rank_message::Kind;
use farwin_proto::v1::{
    Descriptor, ErrorClass, Failure, GiveUp, Join, Leave, Member, RankMessage, WindowAnswer,
    WindowId, WindowOffer, window_offer::Part,
};
use farwin_proto::{PROTOCOL_VERSION, limits, stretches};

use super::*;
use crate::sentinel::Reach;

pub fn join(job: &str, rank: u32, size: u32) -> Join {
    let member = Some(Member { pid: 100 + rank, ..Member::default() });
    Join {
        protocol_version: PROTOCOL_VERSION,
        job: job.into(),
        rank,
        size,
        member,
        ..Join::default()
    }
}

pub fn offer(lane: u64, members: &[u32], size: u64) -> RankMessage {
    offer_part(lane, members, Part::Descriptor(Descriptor { size, ..Descriptor::default() }))
}

fn offer_failure(lane: u64, members: &[u32], message: &str) -> RankMessage {
    let failure = Failure { class: ErrorClass::NoMem.into(), message: message.into(), rank: None };
    offer_part(lane, members, Part::Failure(failure))
}

fn offer_part(lane: u64, members: &[u32], part: Part) -> RankMessage {
    let window = Some(WindowId { communicator: 0, lane });
    message(Kind::Window(WindowOffer {
        window,
        members: stretches::of(members.iter().copied()),
        part: Some(part),
        ..WindowOffer::default()
    }))
}

fn message(kind: Kind) -> RankMessage {
    RankMessage { kind: Some(kind) }
}

/// Drives the state machine, and puts each effect into words.
struct Bench {
    jobs: Jobs,
    streams: Vec<StreamId>,
}

impl Bench {
    /// A job of `size` whose first `arrived` ranks have joined.
    fn new(arrived: u32, size: u32) -> Self {
        let mut jobs = Jobs::new([7; 16]);
        let seat = |rank| jobs.join(join("job", rank, size), &mut Effects::new()).unwrap();
        let streams = (0..arrived).map(seat).collect();
        Self { jobs, streams }
    }

    fn step(&mut self, event: impl FnOnce(&mut Jobs, &mut Effects)) -> Vec<String> {
        let mut effects = Effects::new();
        event(&mut self.jobs, &mut effects);
        effects.iter().map(describe).collect()
    }

    fn join(&mut self, join: Join) -> Vec<String> {
        self.step(|jobs, effects| assert!(jobs.join(join, effects).is_ok()))
    }

    fn refusal(&mut self, join: Join) -> String {
        let mut effects = Effects::new();
        let refusal = self.jobs.join(join, &mut effects).unwrap_err();
        assert!(effects.is_empty());
        refusal.to_string()
    }

    fn send(&mut self, rank: usize, message: RankMessage) -> Vec<String> {
        let stream = self.streams[rank];
        self.step(|jobs, effects| jobs.receive(stream, message, effects))
    }

    fn leave(&mut self, rank: usize) -> Vec<String> {
        self.send(rank, message(Kind::Leave(Leave {})))
    }

    fn lose(&mut self, rank: usize) -> Vec<String> {
        let stream = self.streams[rank];
        self.step(|jobs, effects| jobs.expel(stream, Refusal::Invalid("broken".into()), effects))
    }
}

/// As a rank that can come back.
fn with_sentinel(rank: u32, size: u32) -> Join {
    Join { sentinel_port: 7000 + rank, ..join("job", rank, size) }
}

fn again(mut offer: RankMessage) -> RankMessage {
    if let Some(Kind::Window(offer)) = &mut offer.kind {
        offer.repeated = true;
    }
    offer
}

impl Bench {
    fn with_sentinels(arrived: u32, size: u32) -> Self {
        let mut jobs = Jobs::new([7; 16]);
        let seat = |rank| jobs.join(with_sentinel(rank, size), &mut Effects::new()).unwrap();
        let streams = (0..arrived).map(seat).collect();
        Self { jobs, streams }
    }

    fn reach(&mut self, rank: usize, reach: Reach) -> Vec<String> {
        let stream = self.streams[rank];
        self.step(|jobs, effects| jobs.note_reach(stream, reach, effects))
    }
}

#[test]
fn a_rank_on_a_new_stream_gets_what_it_missed_and_its_offer_counts_once() {
    let mut bench = Bench::with_sentinels(2, 2);
    assert!(bench.send(0, offer(1, &[0, 1], 8)).is_empty());
    assert_eq!(bench.join(with_sentinel(0, 2)), ["0 <- started"]);
    assert!(bench.send(0, again(offer(1, &[0, 1], 8))).is_empty());
    assert_eq!(bench.send(1, offer(1, &[0, 1], 9)), ["0 <- [8, 9]", "1 <- [8, 9]"]);
    assert_eq!(bench.send(0, again(offer(1, &[0, 1], 8))), ["0 <- [8, 9]"]);
    assert_eq!(bench.jobs.open_exchanges(), 0);
}

#[test]
fn a_silent_host_is_doubted_and_never_judged_by_the_coordinator_alone() {
    let mut bench = Bench::with_sentinels(2, 2);
    for rank in 0..2 {
        let part = Some(farwin_proto::v1::endpoints_offer::Part::Contact(Default::default()));
        bench.send(rank, message(Kind::Endpoints(farwin_proto::v1::EndpointsOffer { part })));
    }
    let silent = || message(Kind::Silent(farwin_proto::v1::Silent { rank: 1 }));
    assert_eq!(bench.send(0, silent()), ["0 <- answers: true, first: true"]);
    assert_eq!(bench.reach(1, Reach::Silent), ["0 <- 1 doubted", "1 <- 1 doubted"]);
    assert_eq!(bench.send(0, silent()), ["0 <- answers: false, first: false"]);
    assert!(bench.reach(1, Reach::Vanished).is_empty());
    assert_eq!(bench.reach(0, Reach::Vanished), ["0 <- forgotten", "1 <- forgotten"]);
    assert!(bench.jobs.list().is_empty());
}

#[test]
fn a_job_that_is_forming_survives_a_broken_stream() {
    let mut bench = Bench::with_sentinels(2, 3);
    assert!(bench.reach(0, Reach::Answers).is_empty());
    assert_eq!(bench.reach(1, Reach::Silent), ["1 <- forgotten"]);
    assert!(
        bench.join(with_sentinel(0, 3)).is_empty() && bench.join(with_sentinel(2, 3)).is_empty()
    );
    assert_eq!(bench.join(with_sentinel(1, 3)).len(), 3);
}

fn describe(effect: &Effect) -> String {
    let (stream, words) = match effect {
        Effect::Close(stream, Ok(())) => (stream, "closed".into()),
        Effect::Close(stream, Err(refusal)) => (stream, format!("closed: {refusal}")),
        Effect::Forget(stream) => (stream, "forgotten".into()),
        Effect::Send(stream, message) | Effect::Hint(stream, message) => {
            (stream, describe_answer(message.kind.as_ref().unwrap()))
        }
    };
    format!("{} <- {words}", stream.rank)
}

fn describe_answer(answer: &Answer) -> String {
    match answer {
        Answer::Question(_) | Answer::Ping(_) => unreachable!("the state machine asks nothing"),
        Answer::Owner(_) => unreachable!("names are not the business of jobs"),
        Answer::Doubted(rank) => format!("{rank} doubted"),
        Answer::Sighting(it) => format!("answers: {}, first: {}", it.host_answers, it.is_first),
        Answer::Address(it) => format!("address of {}", it.rank),
        Answer::Started(_) => "started".into(),
        Answer::Endpoints(_) => "endpoints".into(),
        Answer::Departed(gone) => {
            format!("{} {}", gone.rank, if gone.left { "left" } else { "lost" })
        }
        Answer::Window(WindowAnswer { survivors: Some(left), .. }) => {
            format!("{:?} as {}", left.ranks, left.id)
        }
        Answer::Window(answer) => match &answer.failure {
            Some(failure) => format!("{:?} {}", failure.class(), failure.message),
            None => {
                let descriptors = answer.descriptors.iter().flat_map(|run| &run.descriptor);
                format!("{:?}", Vec::from_iter(descriptors.map(|it| it.size)))
            }
        },
    }
}

#[test]
fn a_join_that_does_not_fit_is_refused_and_harms_nobody() {
    let mut bench = Bench::new(1, 2);
    let long = "x".repeat(limits::NAME_BYTES + 1);
    for (join, cause) in [
        (join("job", 0, 2), "rank 0 is already taken by process 100"),
        (join("job", 2, 2), "rank 2 is outside a job of size 2"),
        (join("job", 0, 0), "rank 0 is outside a job of size 0"),
        (join("job", 1, 3), "size is 2, not 3"),
        (join("big", 0, u32::MAX), "may have 65536 ranks"),
        (join(&long, 0, 1), "job name has 1025 bytes"),
        (Join { member: None, ..join("job", 1, 2) }, "where the rank runs"),
        (Join { protocol_version: 99, ..join("job", 1, 2) }, "protocol version 99"),
    ] {
        let refusal = bench.refusal(join);
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(bench.join(join("job", 1, 2)), ["0 <- started", "1 <- started"]);
}

#[test]
fn jobs_beyond_the_limit_are_refused_until_one_ends() {
    let mut bench = Bench::new(1, 1);
    for job in 1..limits::JOBS {
        bench.join(join(&job.to_string(), 0, 1));
    }
    assert!(bench.refusal(join("extra", 0, 1)).contains("limit of 4096 jobs"));
    bench.leave(0);
    assert_eq!(bench.join(join("extra", 0, 1)), ["0 <- started"]);
}

#[test]
fn giving_up_tells_everyone_who_never_arrived() {
    let told = Bench::new(2, 5).send(1, message(Kind::GiveUp(GiveUp {})));
    assert_eq!(told, [0, 1].map(|rank| format!("{rank} <- closed: ranks 2-4 never arrived")));
}

#[test]
fn giving_up_just_after_the_start_changes_nothing() {
    assert!(Bench::new(2, 2).send(1, message(Kind::GiveUp(GiveUp {}))).is_empty());
}

#[test]
fn a_rank_lost_before_the_start_fails_those_who_wait() {
    let told = Bench::new(2, 3).lose(1);
    assert_eq!(told[1], "0 <- closed: rank 1 was gone before every rank had joined");
}

#[test]
fn a_process_that_ended_without_joining_fails_early_and_late_ranks() {
    let mut bench = Bench::new(1, 3);
    let cause = "rank 2 has exited, so the job cannot start";
    let told = bench.step(|jobs, effects| jobs.process_ended("job", 2, effects));
    assert_eq!(told, [format!("0 <- closed: {cause}")]);
    assert_eq!(bench.refusal(join("job", 1, 3)), cause);
}

#[test]
fn a_process_that_ended_is_lost_even_if_its_stream_stays_open() {
    let told = Bench::new(2, 2).step(|jobs, effects| jobs.process_ended("job", 1, effects));
    assert_eq!(told[1], "0 <- 1 lost");
}

#[test]
fn a_rank_may_join_the_next_run_while_its_peers_finish_the_last() {
    let mut bench = Bench::new(2, 2);
    bench.leave(0);
    assert!(bench.join(join("job", 0, 2)).is_empty());
    assert_eq!(bench.leave(1), ["1 <- closed"]);
    assert_eq!(bench.join(join("job", 1, 2)), ["0 <- started", "1 <- started"]);
    assert!(bench.lose(0).is_empty(), "a stream of the last run reached the next");
}

#[test]
fn the_order_of_departures_outlives_a_supervised_job() {
    let mut bench = Bench::new(2, 2);
    bench.jobs.supervise("job");
    bench.lose(1);
    bench.leave(0);
    assert_eq!(bench.jobs.departures("job"), [(1, Departure::Lost), (0, Departure::Left)]);
}

#[test]
fn the_failure_of_the_first_member_reaches_all_whatever_the_order_of_arrival() {
    let mut bench = Bench::new(3, 3);
    assert!(bench.send(2, offer_failure(0, &[0, 1, 2], "later")).is_empty());
    assert!(bench.send(1, offer_failure(0, &[0, 1, 2], "full")).is_empty());
    let told = bench.send(0, offer(0, &[0, 1, 2], 8));
    assert_eq!(told, [0, 1, 2].map(|rank| format!("{rank} <- NoMem rank 1: full")));
    assert_eq!(bench.jobs.open_exchanges(), 0);
}

#[test]
fn a_member_gone_before_offering_fails_early_and_late_members_and_nothing_is_kept() {
    let mut bench = Bench::new(3, 3);
    let cause = "ProcAborted rank 2 has left the job";
    bench.send(0, offer(0, &[0, 1, 2], 8));
    assert_eq!(bench.leave(2)[1..], ["0 <- 2 left", "1 <- 2 left", &format!("0 <- {cause}")]);
    assert_eq!(bench.jobs.open_exchanges(), 0);
    assert_eq!(bench.send(1, offer(0, &[0, 1, 2], 8)), [format!("1 <- {cause}")]);
    assert_eq!(bench.jobs.open_exchanges(), 0);

    bench.send(0, offer(1, &[1, 0], 10));
    assert_eq!(bench.send(1, offer(1, &[1, 0], 11)), ["1 <- [11, 10]", "0 <- [11, 10]"]);
}

#[test]
fn a_member_gone_after_offering_does_not_fail_the_rest() {
    let mut bench = Bench::new(2, 2);
    bench.send(0, offer(0, &[0, 1], 10));
    bench.lose(0);
    assert_eq!(bench.send(1, offer(0, &[0, 1], 11)), ["1 <- [10, 11]"]);
}

#[test]
fn senseless_members_fail_the_offer_and_not_the_rank() {
    let mut bench = Bench::new(2, 2);
    for members in [&[][..], &[1], &[0, 0], &[0, 2], &[0, u32::MAX]] {
        let told = bench.send(0, offer(0, members, 8));
        assert!(matches!(&told[..], [one] if one.starts_with("0 <- Group rank 0")), "{told:?}");
    }
    assert_eq!(bench.send(0, offer(0, &[0], 8)), ["0 <- [8]"]);
}

#[test]
fn members_that_disagree_about_their_order_all_fail() {
    let mut bench = Bench::new(2, 2);
    bench.send(0, offer(0, &[0, 1], 8));
    let cause = "Group rank 1: disagrees about the window's members";
    assert_eq!(
        bench.send(1, offer(0, &[1, 0], 8)),
        [0, 1].map(|rank| format!("{rank} <- {cause}"))
    );
}

#[test]
fn an_oversized_part_fails_the_exchange() {
    let told = Bench::new(1, 1).send(0, offer_failure(0, &[0], &"x".repeat(limits::PART_BYTES)));
    assert!(told[0].ends_with("the limit is 65536"), "{told:?}");
}

#[test]
fn a_rank_that_opens_too_many_exchanges_is_expelled() {
    let mut bench = Bench::new(2, 2);
    for lane in 0..limits::OPEN_EXCHANGES as u64 {
        assert!(bench.send(0, offer(lane, &[0, 1], 8)).is_empty());
    }
    let told = bench.send(0, offer(u64::MAX, &[0, 1], 8));
    assert_eq!(told, ["0 <- closed: a rank may create 1024 windows at once", "1 <- 0 lost"]);
}

#[test]
fn a_message_that_is_malformed_or_out_of_turn_expels_its_sender() {
    for bad in [
        RankMessage { kind: None },
        message(Kind::Join(join("job", 0, 2))),
        message(Kind::Window(WindowOffer::default())),
        message(Kind::Endpoints(Default::default())),
    ] {
        assert_eq!(Bench::new(2, 2).send(0, bad)[1], "1 <- 0 lost");
    }
    assert!(Bench::new(1, 2).send(0, offer(0, &[0], 8))[0].ends_with("out of turn"));
}

#[test]
fn every_message_in_and_out_is_counted() {
    let mut bench = Bench::new(2, 2);
    assert_eq!(bench.jobs.messages(), 4);
    bench.send(0, offer(0, &[0, 1], 8));
    bench.send(1, offer(0, &[0, 1], 8));
    assert_eq!(bench.jobs.messages(), 8);
    bench.leave(0);
    bench.leave(1);
    assert_eq!(bench.jobs.messages(), 11);
}

#[test]
fn a_stretch_of_billions_of_members_is_refused_at_once() {
    let mut endless = offer(0, &[0], 8);
    if let Some(Kind::Window(offer)) = &mut endless.kind {
        offer.members[0].count = u32::MAX;
    }
    let told = Bench::new(2, 2).send(0, endless);
    assert_eq!(told, ["0 <- Group rank 0 names a member twice, or one outside the job"]);
}

#[test]
fn a_large_job_that_has_finished_hears_of_leavings_only_after_a_loss() {
    let mut bench = Bench::new(100, 100);
    let finish = || message(Kind::Finish(Default::default()));
    (0..99).chain([0]).for_each(|rank| drop(bench.send(rank, finish())));
    assert_eq!(bench.leave(0).len(), 100);
    bench.send(99, finish());
    assert_eq!(bench.leave(1), ["1 <- closed"]);
    let told = bench.lose(2);
    assert!(["3 <- 1 left", "3 <- 2 lost"].iter().all(|it| told.contains(&it.to_string())));
    assert_eq!(bench.leave(3).len(), 97);
}

fn shrink(id: u64) -> RankMessage {
    offer_part(u64::MAX, &[0, 1, 2], Part::SurvivorsId(id))
}

#[test]
fn a_window_fails_if_a_member_waits_for_its_maker_at_a_shrink() {
    let failed = ["0 <- ProcAborted rank 1 has gone on to form a group of the survivors"];
    let mut bench = Bench::new(3, 3);
    assert!(bench.send(0, offer(0, &[0, 1], 8)).is_empty());
    assert_eq!(bench.send(1, shrink(11)), failed);
    assert_eq!(bench.send(0, offer(1, &[0, 1], 8)), failed);
    assert!(bench.send(0, offer(2, &[0, 2], 8)).is_empty());
}

#[test]
fn a_rank_may_come_to_a_shrink_again_and_gets_what_the_others_got() {
    let mut bench = Bench::new(3, 3);
    bench.lose(2);
    assert!(bench.send(1, shrink(11)).is_empty());
    assert!(bench.send(1, shrink(12)).is_empty());
    assert_eq!(bench.send(0, shrink(10)), ["0 <- [0, 1] as 10", "1 <- [0, 1] as 10"]);
    assert_eq!(bench.send(0, shrink(13)), ["0 <- [0, 1] as 10"]);
    assert_eq!(bench.jobs.open_exchanges(), 0);
}
