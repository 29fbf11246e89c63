//! What the fuzzer runs: a link's input, given any bytes by a peer that knows its keys.

use std::io::Write;

use farwin_engine::Peer;
use farwin_engine::transport::{Access, Events, Span};
use socket2::{Domain, Socket, Type};

use super::input::{Input, Receiver};
use super::ledger::Ledger;
use super::output::Output;
use crate::regions::Regions;

/// The parts of the memory are this long: guard, writable, guard, read-only, reply, guard.
const PART: usize = 64;
const CANARY: u8 = 0xa5;
/// These bytes stand for the keys of the two regions, which nobody could guess.
const KEYS: [u8; 2] = [0xf0, 0xf1];

struct Ignored;

impl Events for Ignored {
    fn message(&mut self, _: Peer, bytes: &[u8]) {
        assert!(!bytes.is_empty());
    }

    fn completed(&mut self, _: Peer, _: usize) {}

    fn lost(&mut self, _: Peer, _: &str) {}
}

/// The first byte says in what pieces the rest arrives. It panics only if farwin is at fault.
pub fn frames(input: &[u8]) {
    let Some((&piece, input)) = input.split_first() else { return };
    let mut memory = [CANARY; 6 * PART];
    let start = memory.as_mut_ptr();
    let part = |index| Span { start: start.wrapping_add(index * PART), len: PART };
    let (mut regions, mut ledger, mut output) = (Regions::default(), Ledger::new(), Output::new());
    let keys = [(1, Access::Remote), (3, Access::RemoteRead)]
        .map(|(index, access)| regions.add(part(index), access).expect("there is randomness").key);
    ledger.add_request(part(4));
    ledger.add_request(Span::EMPTY);
    let spelt = |&byte: &u8| {
        KEYS.iter().position(|&key| key == byte).map_or(vec![byte], |at| keys[at].0.clone())
    };
    let stream: Vec<_> = input.iter().flat_map(spelt).collect();

    let (mut theirs, ours) = Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None)
        .expect("there are descriptors");
    let (mut reader, events) = (Input::new(), &mut Ignored);
    let mut to = Receiver {
        peer: Peer(1),
        regions: &regions,
        events,
        ledger: &mut ledger,
        output: &mut output,
    };
    for piece in stream.chunks(1 + 7 * usize::from(piece)) {
        theirs.write_all(piece).expect("the socket is empty");
        if reader.receive(&ours, &mut to).is_err() {
            break;
        }
    }
    let untouched = [0, 2, 3, 5].map(|index| &memory[index * PART..][..PART]);
    assert_eq!(untouched, [[CANARY; PART]; 4]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_frames_change_only_what_may_be_written() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let mut input = vec![rng.u8(..8)];
            for _ in 0..rng.u8(1..6) {
                let kind = rng.u8(1..=5);
                let mut number = || [0, 1, 32, 63, 64, 65, u64::MAX, rng.u64(..)][rng.usize(..8)];
                let (len, offset) = (number(), number());
                input.extend([kind].into_iter().chain(len.to_le_bytes()));
                if matches!(kind, 2 | 3) {
                    input.extend([KEYS[rng.usize(..2)]].into_iter().chain(offset.to_le_bytes()));
                }
                input.extend((0..if matches!(kind, 3 | 4) { 0 } else { len.min(70) }).map(|_| 7));
            }
            frames(&input);
        }
    }
}
