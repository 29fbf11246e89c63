use super::*;
use crate::datatype::Run;

const WINDOW: Context = Context { communicator: 7, lane: 9 };
const STRIDED: Runs = Runs::Listed(&[Run { offset: 40, len: 8, stride: -16, count: 2 }]);

pub fn encoded(message: Message) -> Vec<u8> {
    let mut bytes = vec![0; message.len()];
    assert!(message.write_to(&mut bytes).is_empty());
    bytes
}

pub fn samples() -> Vec<Message<'static>> {
    let reduction = Reduction::new(Op::Max, Scalar::F64).unwrap();
    let commands = [
        Command::Put { runs: STRIDED, data: &[1; 16] },
        Command::Get { runs: STRIDED },
        Command::Accumulate { reduction, fetch: true, runs: STRIDED, data: &[2; 16] },
        Command::PutBlock { offset: 40, data: &[4; 5] },
        Command::GetBlock { offset: 40, len: 5 },
        Command::AccumulateBlock { reduction, fetch: true, offset: 40, data: &[5; 16] },
        Command::CompareSwap { offset: 8, values: &[3; 8] },
        Command::Notify { counter: Counter::new(5).unwrap() },
        Command::Lock { kind: LockKind::Exclusive, seated: true, yields: false },
        Command::Stage { offset: 8, len: 3 },
        Command::Append { data: &[6; 3] },
        Command::Commit,
        Command::Notice { data: b"done" },
    ];
    let refusal = Refusal::OutOfRange { offset: -1, len: 3 };
    let others = [
        Message::Credit { amount: 0 },
        Message::Released { context: Context { communicator: 0x7fff, lane: 0x7fff }, lost: &[] },
        Message::Released { context: Context { communicator: 1, lane: 0x8000 }, lost: &[] },
        Message::Released {
            context: Context { communicator: u64::MAX, lane: u64::MAX },
            lost: &[],
        },
        Message::Signal { window: WINDOW, signal: Signal::Refused { answers: true, refusal } },
        Message::Reclaim { context: WINDOW, lost: &[1, 0, 0, 0] },
        Message::Eager { context: WINDOW, tag: -4, data: b"hello" },
        Message::ReadyToSend { context: WINDOW, tag: 1, len: 1 << 40, send: 3, key: &[7; 16] },
        Message::ClearToSend { send: 3, len: 8 },
        Message::Data { send: 3, data: &[8; 8] },
        Message::Signal {
            window: WINDOW,
            signal: Signal::AskKey { offset: 40, is_neighbour: false },
        },
        Message::Signal {
            window: WINDOW,
            signal: Signal::Key { start: 8, len: 64, key: &[9; 12] },
        },
        Message::Signal { window: WINDOW, signal: Signal::RecallKey { start: 8 } },
        Message::Signal { window: WINDOW, signal: Signal::KeyReturned { start: 8 } },
        Message::Recall { send: 3 },
        Message::Recalled { send: 3 },
        Message::Void { communicator: 7 },
        Message::Worker { number: 1, address: &[2; 3] },
        Message::Welcome { number: Peer::WORKERS, address: &[] },
        Message::Address {
            errand: Errand::Ask,
            attempt: 1,
            of: Peer(1),
            to: Peer(2),
            address: &[1],
        },
    ];
    let signals = [
        Signal::Claim { claim: 1, kind: LockKind::Shared },
        Signal::Claim { claim: 2, kind: LockKind::Exclusive },
        Signal::Granted { claim: 1, is_torn: true },
        Signal::Denied { claim: 1, refusal: Refusal::Unread },
        Signal::Contended { claim: 1 },
        Signal::Queued { claim: 1 },
        Signal::AskWindowKey { is_for_verbs: true },
        Signal::Lease { message: Lease::Request { wave: 0 } },
        Signal::Lease { message: Lease::Question },
        Signal::Lease { message: Lease::Answer { agrees: true } },
        Signal::Lease { message: Lease::Outcome { all_agree: true } },
        Signal::Lease { message: Lease::Recall },
        Signal::Answer { data: &[3; 8] },
        Signal::Unclaim,
        Signal::Retract,
        Signal::Report { figures: &[1; 56] },
    ];
    commands
        .map(|command| Message::Command { window: WINDOW, command })
        .into_iter()
        .chain(signals.map(|signal| Message::Signal { window: WINDOW, signal }))
        .chain(others)
        .collect()
}

#[test]
fn a_message_reads_back_as_written() {
    for message in samples() {
        assert_eq!(Message::parse(&encoded(message)), Some(message));
    }
}

#[test]
fn a_damaged_message_is_refused_or_means_exactly_its_bytes() {
    let mut rng = fastrand::Rng::with_seed(2);
    let samples: Vec<_> = samples().into_iter().map(encoded).collect();
    for _ in 0..100_000 {
        let mut bytes = rng.choice(&samples).unwrap().clone();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = [0, 0x7f, 0xff, rng.u8(..)][rng.usize(..4)];
        }
        bytes.truncate(rng.usize(..bytes.len() * 3));
        if let Some(message) = Message::parse(&bytes) {
            assert_eq!(encoded(message), bytes);
        }
    }
}

#[test]
fn runs_that_overflow_or_disagree_with_their_data_are_refused() {
    let run = Run::block(0, 8);
    for (run, data) in [
        (run, 7),
        (Run { offset: isize::MAX - 3, ..run }, 8),
        (Run { stride: isize::MAX, count: 3, ..run }, 24),
        (Run { count: 0, ..run }, 0),
    ] {
        let command = Command::Put { runs: Runs::Listed(&[run]), data: &[0; 24][..data] };
        assert_eq!(Message::parse(&encoded(Message::Command { window: WINDOW, command })), None);
    }
}

#[test]
fn a_block_to_accumulate_is_whole_elements_with_an_operand() {
    for (op, len, is_valid) in [(Op::Sum, 16, true), (Op::Sum, 12, false), (Op::NoOp, 8, false)] {
        let (reduction, data) = (Reduction::new(op, Scalar::F64).unwrap(), &[0; 16][..len]);
        let command = Command::AccumulateBlock { reduction, fetch: true, offset: 0, data };
        let bytes = encoded(Message::Command { window: WINDOW, command });
        assert_eq!(Message::parse(&bytes).is_some(), is_valid, "{op:?} on {len} bytes");
    }
}

#[test]
fn the_named_tags_are_those_of_their_kinds() {
    let window = Context { communicator: 0, lane: 0 };
    let messages = [
        (Message::COMMAND, Message::Command { window, command: Command::Flush }),
        (Message::SIGNAL, Message::Signal { window, signal: Signal::Withdraw }),
        (Message::EAGER, Message::Eager { context: window, tag: 0, data: &[] }),
    ];
    for (tag, message) in messages {
        let mut bytes = [0; MAX_HEADER];
        message.write_to(&mut bytes);
        assert_eq!(bytes[0], tag);
    }
}
