//! The datagram queue pair that carries handshakes. It needs no IP, and promises no delivery.

use std::{io, slice};

use farwin_engine::auth::Nonce;
use farwin_engine::{Peer, Result, error};

use super::Packet;
use super::addresses::Addresses;
use crate::completions::{Completions, Tag};
use crate::endpoint::{Endpoint, mailbox_key};
use crate::nic::Nic;
use crate::verbs::bindings::*;
use crate::verbs::{Buffer, Capacity, QueuePair};

const CAPACITY: Capacity = Capacity { sends: 63, receives: 127, inline: 0 };
const SLOT: usize = 128;
/// Every datagram is received behind room for a global route header.
const HEADER: usize = 40;
const _: () = assert!(HEADER + size_of::<Packet>() <= SLOT);

pub struct Mailbox {
    // Declared first, so that it ends before what its requests name.
    pair: QueuePair,
    /// The receive slots, then the send slots.
    buffer: Buffer,
    pub addresses: Addresses,
    key: u32,
    /// Whether a request has failed, which stops the queue pair.
    pub has_failed: bool,
    posted: usize,
    completed: usize,
}

impl Mailbox {
    pub fn new(nic: &Nic, completions: &mut Completions, nonce: &Nonce) -> Result<Self> {
        let name = &nic.device.name;
        let failed = |cause| error!(Other, "{name} cannot make a datagram queue pair: {cause}");
        let len = (CAPACITY.receives + CAPACITY.sends) * SLOT;
        let buffer = Buffer::new(&nic.device, len, IBV_ACCESS_LOCAL_WRITE)?;
        let queue = completions.claim(CAPACITY.completions()).map_err(failed)?;
        let pair = QueuePair::datagram(queue, CAPACITY).map_err(failed)?;
        let (addresses, key) = (Addresses::default(), mailbox_key(nonce));
        let mut mailbox =
            Self { pair, buffer, addresses, key, has_failed: false, posted: 0, completed: 0 };
        mailbox.start(nic, completions).map_err(failed)?;
        Ok(mailbox)
    }

    /// Starts afresh under the same number, which the peers know.
    pub fn start(&mut self, nic: &Nic, completions: &mut Completions) -> io::Result<()> {
        self.pair.start(nic.port, self.key)?;
        completions.disown(self.pair.number);
        (self.has_failed, self.posted, self.completed) = (false, 0, 0);
        (0..CAPACITY.receives as u16).try_for_each(|slot| self.listen(slot))
    }

    pub fn number(&self) -> u32 {
        self.pair.number
    }

    /// With the send queue full, the packet is lost like any other.
    pub fn send(&mut self, nic: &Nic, peer: Peer, to: &Endpoint, packet: Packet) -> io::Result<()> {
        if self.posted - self.completed == CAPACITY.sends {
            return Ok(());
        }
        let address = self.addresses.of(nic, peer, to)?;
        let offset = (CAPACITY.receives + self.posted % CAPACITY.sends) * SLOT;
        let mut piece = self.buffer.piece(offset, size_of::<Packet>());
        let mut request = ibv_send_wr {
            wr_id: Tag::MailboxSend.id(),
            sg_list: &mut piece,
            num_sge: 1,
            opcode: IBV_WR_SEND,
            send_flags: IBV_SEND_SIGNALED,
            ..Default::default()
        };
        request.wr.ud.ah = address.as_ptr();
        request.wr.ud.remote_qpn = to.mailbox;
        request.wr.ud.remote_qkey = mailbox_key(&to.nonce);
        // SAFETY: sends complete in order, so the slot's last user has. The slot and the address
        // outlive the pair.
        unsafe {
            self.buffer.at(offset).cast::<Packet>().write_unaligned(packet);
            self.pair.post_sends(&mut request)?;
        }
        self.posted += 1;
        Ok(())
    }

    pub fn sent(&mut self) {
        self.completed += 1;
        if self.completed == self.posted {
            self.addresses.drop_retired();
        }
    }

    /// Takes the datagram that a completion announced, and listens on its slot again.
    pub fn take(&mut self, slot: u16, len: usize) -> io::Result<Vec<u8>> {
        let start = self.buffer.at(usize::from(slot) * SLOT + HEADER);
        let len = len.clamp(HEADER, SLOT) - HEADER;
        // SAFETY: the bytes lie in the slot, which the device has finished with.
        let bytes = unsafe { slice::from_raw_parts(start, len) }.to_vec();
        self.listen(slot)?;
        Ok(bytes)
    }

    fn listen(&self, slot: u16) -> io::Result<()> {
        let into = self.buffer.piece(usize::from(slot) * SLOT, SLOT);
        // SAFETY: the slot outlives the pair, and is read only after its completion.
        unsafe { self.pair.post_receive(Tag::MailboxReceive { slot }.id(), into) }
    }
}
