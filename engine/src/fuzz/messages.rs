//! A target that gets arbitrary messages from a neighbour, a remote rank and a guest.

use crate::control::{Control, ControlRef, Liveness, Updater};
use crate::peers::{Account, PeerTable, Rights, Role};
use crate::protocol::lookups::Lookups;
use crate::protocol::{Holdings, Protocol, Served};
use crate::target::{Exposed, Target};
use crate::thresholds::SMALLEST_BORROWED;
use crate::transport::Span;
use crate::wire::Message;
use crate::{Context, Peer, error};

const RANKS: usize = 3;
const WINDOW: Context = Context { communicator: 7, lane: 9 };
const SIZE: usize = SMALLEST_BORROWED + 64;
const CANARY: u8 = 0xa5;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line {
    _bytes: [u8; 64],
}

/// Each message comes after a byte for its sender and one for its length.
pub fn messages(mut input: &[u8]) {
    let mut memory = [CANARY; 3 * SIZE];
    let mut lines =
        vec![Line { _bytes: [0; 64] }; Control::size(RANKS).div_ceil(size_of::<Line>())];
    let window = Span { start: memory.as_mut_ptr().wrapping_add(SIZE), len: SIZE };
    let control = Span { start: lines.as_mut_ptr().cast(), len: Control::size(RANKS) };

    let (me, guest) = (Peer(0), Peer(RANKS as u32));
    let mut protocol = Protocol::new(PeerTable::new(me, [true, true, false].into_iter()));
    let addresses = Vec::from_iter((0..RANKS as u32).map(|rank| (Peer(rank), vec![0])));
    protocol.lookups = Some(Lookups::new(me, RANKS, addresses).into());
    let account = Account::Guest { id: 1, figures: Default::default() };
    protocol.peers.admit(guest, Rights { window: WINDOW, role: Role::Writer }, account);
    let updater = Updater {
        me,
        liveness: Liveness::new(RANKS),
        neighbours: None,
        directory: None,
        patience: None,
    };
    // SAFETY: the memory and the lines outlive the protocol.
    let mut target = unsafe {
        let control = ControlRef::new(control).expect("the lines are aligned");
        Target::new(WINDOW, Exposed::Fixed(window), control, updater)
    };
    target.notices = Some(Box::default());
    let served = Served { target, holdings: Holdings::default() };
    protocol.open_window(WINDOW, (0..RANKS as u32).map(Peer).collect(), served);
    protocol.peers.outbox.allow_loans();

    while let [sender, len, rest @ ..] = input {
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min((*len).into()));
        if let Some(message) = Message::parse(bytes) {
            let mut again = vec![0; message.len()];
            message.write_to(&mut again);
            assert_eq!(again, bytes);
        }
        let from = Peer(1 + u32::from(*sender) % guest.0);
        if protocol.receive(from, bytes).is_err() {
            protocol.lose(from, error!(ProcAborted, "it broke the protocol"), false);
        }
        protocol.peers.outbox.drain(|_, answer| {
            assert!(Message::parse(&answer.to_vec()).is_some());
            true
        });
    }
    assert!(memory[..SIZE].iter().chain(&memory[2 * SIZE..]).all(|&byte| byte == CANARY));
}
