//! Flow control: how much a rank may have sent that its peer's program has not received.
//!
//! A receiver returns credit as its program takes messages. It also does while its program is
//! blocked, since what that waits for may be behind them. So a busy receiver holds little, and a
//! program that sends much before it receives still finishes.

use crate::peers::PeerTable;
use crate::thresholds::CREDIT;
use crate::wire::Message;
use crate::{Peer, PeerMap};

/// Less than this is not worth a message.
const LEAST_RETURNED: usize = CREDIT / 4;
/// About what it takes to hold a message, apart from its data.
const OVERHEAD: usize = 96;

pub(super) fn cost(len: usize) -> usize {
    OVERHEAD + len
}

/// The receiver's side.
#[derive(Default)]
pub struct Receipts {
    accounts: PeerMap<Account>,
    /// Those that may have run out of credit.
    pressed: Vec<Peer>,
    /// How many of the program's threads are blocked.
    blocked: usize,
}

#[derive(Clone, Copy, Default)]
struct Account {
    /// The cost of what has come and is still held for the program.
    held: usize,
    /// The credit that is ready to go back.
    due: usize,
    is_pressed: bool,
}

impl Receipts {
    #[inline(always)]
    pub(super) fn note_arrived(
        &mut self,
        from: Peer,
        cost: usize,
        is_held: bool,
        peers: &mut PeerTable,
    ) {
        let account = &mut self.accounts[from];
        if !is_held || self.blocked > 0 {
            return account.give_back(from, cost, peers);
        }
        account.held += cost;
        if account.held >= CREDIT / 2 && !std::mem::replace(&mut account.is_pressed, true) {
            self.pressed.push(from);
        }
    }

    /// The program has received a message that was held.
    #[inline]
    pub(super) fn note_taken(&mut self, from: Peer, cost: usize, peers: &mut PeerTable) {
        let account = &mut self.accounts[from];
        let freed = cost.min(account.held);
        account.held -= freed;
        account.give_back(from, freed, peers);
    }

    #[inline(always)]
    pub fn is_any_pressed(&self) -> bool {
        !self.pressed.is_empty()
    }

    /// The program has not found what it wants. Says whether any credit is to be sent for that.
    #[inline(always)]
    pub fn relieve(&mut self, peers: &mut PeerTable) -> bool {
        let was_pressed = self.is_any_pressed();
        if was_pressed {
            self.relieve_pressed(peers);
        }
        was_pressed
    }

    #[cold]
    fn relieve_pressed(&mut self, peers: &mut PeerTable) {
        while let Some(peer) = self.pressed.pop() {
            let account = &mut self.accounts[peer];
            let held = std::mem::take(&mut account.held);
            account.is_pressed = false;
            account.give_back(peer, held, peers);
        }
    }

    /// As [`relieve`](Self::relieve), and until [`unblock`](Self::unblock).
    #[inline]
    pub fn block(&mut self, peers: &mut PeerTable) -> bool {
        self.blocked += 1;
        self.relieve(peers)
    }

    #[inline]
    pub fn unblock(&mut self) {
        self.blocked -= 1;
    }
}

impl Account {
    #[inline]
    fn give_back(&mut self, peer: Peer, amount: usize, peers: &mut PeerTable) {
        self.due += amount;
        if self.due >= LEAST_RETURNED {
            peers.tell(peer, Message::Credit { amount: std::mem::take(&mut self.due) });
        }
    }
}
