//! The one datagram of the handshake, and its proof.

use bytemuck::{Pod, Zeroable};
use farwin_engine::Peer;
use farwin_engine::auth::{Claim, JobKey, Nonce, Proof};

use crate::endpoint::VERSION;
use crate::regions::Target;

/// What the sender of a packet knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// It has a queue pair, and knows nothing of the other.
    Offer = 1,
    /// Its queue pair is ready, and it does not know that the other is.
    Accept = 2,
    /// Both are ready.
    Confirm = 3,
    /// It has closed the link for good.
    Refuse = 4,
}

/// One end of a link. Every packet carries it, so any of them may be lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct End {
    /// Which connection of the pair this is. A later one replaces it.
    pub generation: u32,
    pub queue_pair: u32,
    pub first_sequence: u32,
    /// Eight bytes that a flush may read.
    pub scratch: Target,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Body {
    version: u32,
    from: u32,
    step: u32,
    end: End,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Packet {
    body: Body,
    proof: Proof,
}

/// A rank's means to make and check packets.
pub struct Seal {
    pub me: Peer,
    pub key: JobKey,
    pub nonce: Nonce,
}

impl Seal {
    /// The proof covers the receiver's nonce and the generation, so a recorded packet can only repeat
    /// what its sender did say, about a connection that is current or over.
    pub fn packet(&self, to: Peer, their_nonce: &Nonce, step: Step, end: End) -> Packet {
        let body = Body { version: VERSION, from: self.me.0, step: step as u32, end };
        let proof = self.key.prove(claim(self.me, to, &covered(their_nonce, &body)));
        Packet { body, proof }
    }

    /// Reads a packet that a member made for this rank, or says why `bytes` are not one.
    pub fn open(&self, bytes: &[u8]) -> Result<(Peer, Step, End), &'static str> {
        if !bytes.starts_with(&VERSION.to_ne_bytes()) {
            return Err("another protocol version");
        }
        let Packet { body, proof } =
            bytemuck::try_pod_read_unaligned(bytes).map_err(|_| "a wrong length")?;
        let from = Peer(body.from);
        if !self.key.verify(claim(from, self.me, &covered(&self.nonce, &body)), &proof) {
            return Err("no proof of membership");
        }
        let steps = [Step::Offer, Step::Accept, Step::Confirm, Step::Refuse];
        let step = steps.into_iter().find(|&step| step as u32 == body.step);
        Ok((from, step.ok_or("an unknown step")?, body.end))
    }
}

fn covered(nonce: &Nonce, body: &Body) -> Vec<u8> {
    [nonce, bytemuck::bytes_of(body)].concat()
}

fn claim(from: Peer, to: Peer, covers: &[u8]) -> Claim<'_> {
    Claim { purpose: "rdma handshake", from, to, covers }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seal(me: u32, token: &[u8], nonce: u8) -> Seal {
        Seal { me: Peer(me), key: JobKey::derive(token, b"run"), nonce: [nonce; 16] }
    }

    #[test]
    fn a_packet_opens_only_unchanged_and_for_the_member_it_was_made_for() {
        let end = End { queue_pair: 17, ..End::default() };
        let receiver = seal(2, b"token", 2);
        let packet = seal(1, b"token", 1).packet(Peer(2), &receiver.nonce, Step::Accept, end);
        let bytes = bytemuck::bytes_of(&packet);
        assert_eq!(receiver.open(bytes), Ok((Peer(1), Step::Accept, end)));
        for other in [seal(3, b"token", 2), seal(2, b"other", 2), seal(2, b"token", 9)] {
            assert_eq!(other.open(bytes), Err("no proof of membership"));
        }
        for index in 0..bytes.len() {
            let mut changed = bytes.to_vec();
            changed[index] ^= 1;
            assert!(receiver.open(&changed).is_err() && receiver.open(&bytes[..index]).is_err());
        }
    }
}
