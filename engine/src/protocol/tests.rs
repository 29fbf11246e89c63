//! The state machines of several ranks, with their messages delivered in seeded orders.

use std::collections::VecDeque;

use fastrand::Rng;

use super::*;
use crate::control::{Attempt, Control, ControlRef, Liveness, LockKind, Updater};
use crate::datatype::{Piece, Run, Scalar, Stream};
use crate::memory::{AllocOptions, Block, Pool};
use crate::origin::{Author, Ledger, Path};
use crate::reduce::{Op, Reduction};
use crate::target::Exposed;
use crate::thresholds::SMALLEST_BORROWED;
use crate::transport::Span;
use crate::wire::{Command, Runs};

const RANKS: usize = 6;
/// Ranks below this share the owner's host, and so its lock word.
const NEIGHBOURS: usize = 3;
const OWNER: Peer = Peer(0);
const WINDOW: Context = Context { communicator: 0, lane: 3 };
const WORD: [Run; 1] = [Run { offset: 0, len: 8, stride: 0, count: 1 }];

/// Links keep their order, and nothing else does.
struct Network {
    ranks: Vec<Protocol>,
    links: Vec<VecDeque<Vec<u8>>>,
    control: ControlRef,
    word: Span,
    rng: Rng,
    _blocks: Vec<Block>,
}

impl Network {
    fn new(seed: u64) -> Self {
        let pool = std::sync::Arc::new(Pool::default());
        let allocate = |len| pool.allocate(len, AllocOptions::default()).unwrap().unwrap();
        let mut blocks: Vec<_> = (0..RANKS).map(|_| allocate(size_of::<Control>())).collect();
        // SAFETY: the network keeps the blocks.
        let controls: Vec<_> =
            blocks.iter().map(|block| unsafe { ControlRef::new(block.span()) }.unwrap()).collect();
        blocks.push(allocate(8));
        let word = blocks[RANKS].span();
        let rank = |(me, &control): (Peer, &ControlRef)| {
            let mut protocol =
                Protocol::new(PeerTable::new(me, (0..RANKS).map(|rank| rank < NEIGHBOURS)));
            // SAFETY: the network keeps the blocks.
            let target = unsafe {
                Target::new(
                    WINDOW,
                    Exposed::Fixed(word),
                    control,
                    Updater {
                        me,
                        liveness: Liveness::new(RANKS),
                        neighbours: None,
                        directory: None,
                        patience: None,
                    },
                )
            };
            let served = Served { target, holdings: Holdings::default() };
            protocol.open_window(WINDOW, peers().collect(), served);
            protocol
        };
        let ranks = peers().zip(&controls).map(rank).collect();
        let links = vec![VecDeque::new(); RANKS * RANKS];
        Self {
            ranks,
            links,
            control: controls[0],
            word,
            rng: Rng::with_seed(seed),
            _blocks: blocks,
        }
    }

    /// Delivers one message, and says whether there was one.
    fn deliver(&mut self) -> bool {
        for (from, protocol) in self.ranks.iter_mut().enumerate() {
            protocol.peers.outbox.drain(|to, bytes| {
                self.links[from * RANKS + to.index()].push_back(bytes.to_vec());
                true
            });
        }
        let busy: Vec<_> =
            (0..self.links.len()).filter(|&link| !self.links[link].is_empty()).collect();
        let Some(link) = self.rng.choice(busy) else { return false };
        let bytes = self.links[link].pop_front().unwrap();
        self.ranks[link % RANKS].receive(Peer((link / RANKS) as u32), &bytes).unwrap();
        true
    }

    fn origin(&mut self, rank: usize) -> &mut Ledger {
        let (region, nic, revocation) = Default::default();
        let path = Path {
            window: WINDOW,
            peer: OWNER,
            region,
            nic,
            revocation,
            is_dynamic: false,
            slot: Default::default(),
            binding: Default::default(),
        };
        self.ranks[rank].origins.ledger(&path)
    }

    fn command(&mut self, rank: usize, command: Command<'_>, into: Option<Piece>) {
        let message = Message::Command { window: WINDOW, command };
        assert!(self.origin(rank).has_room(&command, message.len()));
        self.origin(rank)
            .on_sent(&command, message.len(), Author::Epoch, || into.unwrap_or(Piece::EMPTY));
        self.ranks[rank].peers.tell(OWNER, message);
    }

    fn is_settled(&mut self, rank: usize) -> bool {
        let origin = self.origin(rank);
        origin.is_answered(origin.mark())
    }

    fn lose(&mut self, lost: Peer, noticed_by: usize) {
        self.ranks[noticed_by].lose(lost, error!(ProcAborted, "{lost} is gone"), false);
    }
}

fn peers() -> impl Iterator<Item = Peer> {
    (0..RANKS as u32).map(Peer)
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Idle,
    Asked(LockKind),
    Holding(LockKind),
}

/// Each rank reads the word under the lock and, if it holds that alone, writes it back plus one.
#[test]
fn locks_exclude_and_starve_nobody_in_any_delivery_order() {
    for seed in 0..200 {
        let mut net = Network::new(seed);
        let (mut stages, mut seen) = ([Stage::Idle; RANKS], vec![0u64; RANKS]);
        let (mut rounds, mut increments, word) = ([0; RANKS], 0, net.word.start.cast::<u64>());
        for step in 0.. {
            assert!(step < 100_000, "seed {seed}: only {rounds:?} rounds");
            // Nobody stops asking until everybody has had its turns.
            let is_winding_down = rounds.iter().all(|&done| done >= 5);
            if (is_winding_down || net.rng.bool()) && net.deliver() {
                continue;
            }
            if is_winding_down && stages == [Stage::Idle; RANKS] {
                break;
            }
            let rank = net.rng.usize(..RANKS);
            let (me, seat) = (Peer(rank as u32), net.ranks[0].peers.seat(Peer(rank as u32)));
            stages[rank] = match stages[rank] {
                Stage::Idle if is_winding_down => continue,
                Stage::Idle => {
                    let kind = if rank.is_multiple_of(2) && net.rng.bool() {
                        LockKind::Exclusive
                    } else {
                        LockKind::Shared
                    };
                    if seat.is_none_or(|seat| {
                        net.control.lock.try_lock(kind, me, seat) != Attempt::Held
                    }) {
                        net.command(
                            rank,
                            Command::Lock { kind, seated: seat.is_some(), yields: false },
                            None,
                        );
                    }
                    if seat.is_none() {
                        // SAFETY: `seen` outlives the answer.
                        let into = unsafe {
                            Stream::block(seen.as_mut_ptr().add(rank).cast(), 8).take_piece(8)
                        };
                        net.command(rank, Command::Get { runs: Runs::Listed(&WORD) }, Some(into));
                    }
                    Stage::Asked(kind)
                }
                Stage::Asked(_) if !net.is_settled(rank) => continue,
                Stage::Asked(kind) => {
                    let conflicts = |stage: &Stage| matches!(*stage, Stage::Holding(held) if held == LockKind::Exclusive || held != kind);
                    assert!(!stages.iter().any(conflicts), "seed {seed}");
                    if seat.is_some() {
                        // SAFETY: the network keeps the word.
                        seen[rank] = unsafe { word.read() };
                    }
                    assert_eq!(seen[rank], increments, "seed {seed}");
                    Stage::Holding(kind)
                }
                Stage::Holding(kind) => {
                    increments += u64::from(kind == LockKind::Exclusive);
                    match seat {
                        // SAFETY: the network keeps the word.
                        Some(_) => unsafe { word.write(increments) },
                        None => {
                            let data = &increments.to_ne_bytes();
                            net.command(
                                rank,
                                Command::Put { runs: Runs::Listed(&WORD), data },
                                None,
                            );
                            net.command(rank, Command::Unlock, None);
                        }
                    }
                    if seat.is_some_and(|seat| net.control.lock.unlock(kind, seat)) {
                        net.ranks[rank].peers.tell(
                            OWNER,
                            Message::Signal { window: WINDOW, signal: Signal::LockFreed },
                        );
                    }
                    rounds[rank] += 1;
                    Stage::Idle
                }
            };
        }
        let seat = net.ranks[0].peers.seat(OWNER).unwrap();
        assert_eq!(
            net.control.lock.try_lock(LockKind::Exclusive, OWNER, seat),
            Attempt::Held,
            "seed {seed}"
        );
    }
}

#[test]
fn a_queued_writer_goes_before_readers_that_ask_later() {
    let mut net = Network::new(0);
    let ask = |net: &mut Network, rank, kind| {
        net.command(rank, Command::Lock { kind, seated: false, yields: false }, None);
        while net.deliver() {}
    };
    ask(&mut net, 3, LockKind::Shared);
    ask(&mut net, 4, LockKind::Exclusive);
    ask(&mut net, 5, LockKind::Shared);
    let seat = net.ranks[0].peers.seat(Peer(1)).unwrap();
    assert_eq!(net.control.lock.try_lock(LockKind::Shared, Peer(1), seat), Attempt::Queued);
    for (holder, expected) in [(3, [true, false]), (4, [true, true])] {
        net.command(holder, Command::Unlock, None);
        while net.deliver() {}
        assert_eq!([net.is_settled(4), net.is_settled(5)], expected);
    }
}

#[test]
fn the_lock_of_a_lost_writer_passes_on_with_a_warning() {
    let mut net = Network::new(0);
    for rank in [3, 4] {
        net.command(
            rank,
            Command::Lock { kind: LockKind::Exclusive, seated: false, yields: false },
            None,
        );
        while net.deliver() {}
    }
    assert!(!net.is_settled(4));
    net.lose(Peer(3), 0);
    while net.deliver() {}
    assert!(net.is_settled(4));
    assert!(net.origin(4).report(|_| true).unwrap_err().to_string().contains("rank 3 was lost"));
}

#[test]
fn a_warning_that_went_to_a_lost_reader_is_given_again() {
    let mut net = Network::new(0);
    for (rank, kind) in [(3, LockKind::Exclusive), (4, LockKind::Shared), (5, LockKind::Exclusive)]
    {
        net.command(rank, Command::Lock { kind, seated: false, yields: false }, None);
        while net.deliver() {}
    }
    for lost in [3, 4] {
        net.lose(Peer(lost), 0);
    }
    while net.deliver() {}
    assert!(net.origin(5).report(|_| true).unwrap_err().to_string().contains("rank 3 was lost"));
}

#[test]
fn a_window_is_reclaimed_everywhere_and_only_after_all_released_it_whoever_is_lost() {
    for seed in 0..1000 {
        let mut net = Network::new(seed);
        let lost = net.rng.usize(..3);
        let survivors: Vec<_> = (0..RANKS).filter(|&rank| rank != lost).collect();
        let mut unreleased: Vec<_> = (0..RANKS).collect();
        let mut unaware = survivors.clone();
        net.rng.shuffle(&mut unreleased);
        net.rng.shuffle(&mut unaware);
        while net.deliver() | !unreleased.is_empty() | !unaware.is_empty() {
            if let Some(rank) = unreleased.pop_if(|_| net.rng.u8(..3) == 0) {
                let protocol = &mut net.ranks[rank];
                protocol.releases.release(WINDOW, &mut protocol.peers);
                net.deliver();
            }
            if let Some(rank) = unaware.pop_if(|_| net.rng.u8(..8) == 0) {
                net.lose(Peer(lost as u32), rank);
                net.deliver();
            }
            if unreleased.iter().any(|&rank| rank != lost) {
                assert!(
                    survivors.iter().all(|&rank| net.ranks[rank].reclaimed.is_empty()),
                    "seed {seed}"
                );
            }
        }
        assert!(
            survivors.iter().all(|&rank| !net.ranks[rank].releases.is_open(WINDOW)
                && !net.ranks[rank].reclaimed.is_empty()),
            "seed {seed}"
        );
    }
}

#[test]
fn a_command_out_of_range_is_refused_and_changes_nothing() {
    let mut net = Network::new(0);
    let (data, reduction) = (&[9; 8], Reduction::new(Op::Sum, Scalar::U8).unwrap());
    let runs =
        [Run::block(1, 8), Run::block(-8, 8), Run { len: 4, stride: 5, count: 2, offset: 0 }];
    let listed = runs.chunks(1).map(|run| Command::Put { runs: Runs::Listed(run), data });
    let blocks = [1, -1, -8, isize::MAX, isize::MIN].into_iter().flat_map(|offset| {
        [
            Command::PutBlock { offset, data },
            Command::GetBlock { offset, len: 8 },
            Command::AccumulateBlock { reduction, fetch: false, offset, data },
            Command::AccumulateBlock { reduction, fetch: true, offset, data },
        ]
    });
    for command in listed.chain(blocks) {
        net.command(3, command, None);
        while net.deliver() {}
        assert_eq!(
            net.origin(3).report(|_| true).unwrap_err().class(),
            crate::ErrorClass::RmaRange
        );
        // SAFETY: the network keeps the word.
        assert_eq!(unsafe { net.word.start.cast::<u64>().read() }, 0);
    }
}

#[test]
fn a_get_fetches_what_the_window_held_before_the_next_message_of_its_poll() {
    let command = |command| Message::Command { window: WINDOW, command };
    let get = command(Command::GetBlock { offset: 0, len: SMALLEST_BORROWED as u16 });
    for next in [
        command(Command::PutBlock { offset: 0, data: &[2; 8] }),
        command(Command::Unlock),
        Message::Signal { window: WINDOW, signal: Signal::Withdraw },
        Message::Eager { context: WINDOW, tag: 0, data: &[] },
    ] {
        let (mut bytes, network) = ([0; SMALLEST_BORROWED], &mut Network::new(0));
        let (owner, memory) =
            (&mut network.ranks[0], Span { start: bytes.as_mut_ptr(), len: bytes.len() });
        owner.windows.get(WINDOW).unwrap().target.exposed = Exposed::Fixed(memory);
        // SAFETY: the bytes outlive the network.
        let store = |byte| unsafe { memory.start.write_bytes(byte, memory.len) };
        store(1);
        owner.peers.outbox.allow_loans();
        for (message, borrows) in [(get, true), (next, false)] {
            let mut bytes = vec![0; message.len()];
            message.write_to(&mut bytes);
            owner.receive(Peer(4), &bytes).unwrap();
            assert_eq!(owner.peers.outbox.has_borrowed(), borrows);
        }
        store(3);
        let mut answers = Vec::new();
        owner.peers.outbox.drain(|_, answer| {
            answers.push(answer.to_vec());
            true
        });
        assert_eq!(answers[0][answers[0].len() - SMALLEST_BORROWED..][..8], [1; 8]);
    }
}
