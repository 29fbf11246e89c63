//! The one packet of the handshake, and the proof that it carries.

use bytemuck::{Pod, Zeroable};
use farwin_engine::Peer;
use farwin_engine::auth::{Claim, JobKey, Nonce, Proof};

use super::exchange::Failure;
use crate::endpoint::VERSION;

const MAGIC: [u8; 6] = *b"farwin";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The caller says who it is and whom it wants. This alone could be a recording.
    Hello = 1,
    /// The listener proves itself.
    Welcome,
    /// The caller proves itself. From the lower rank, this also chooses the connection.
    Confirm,
    /// The lower rank chooses a connection on which it was called.
    Choose,
    /// The listener is not the rank that was wanted, or not of the caller's job or version.
    NotMe,
    /// The listener has closed its link to the caller.
    Unwanted,
}

impl Step {
    fn purpose(self) -> &'static str {
        match self {
            Self::Hello => "tcp hello",
            Self::Welcome => "tcp welcome",
            Self::Confirm => "tcp confirm",
            Self::Choose => "tcp choose",
            Self::NotMe | Self::Unwanted => "tcp refuse",
        }
    }
}

/// What each end adds to one handshake. The listener's is zero in the hello.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Nonces {
    pub caller: Nonce,
    pub listener: Nonce,
    /// In the hello, how many connections the caller has had on this link. From then on, the number
    /// that this one would have.
    pub generation: [u8; 4],
}

/// Every version starts with the magic and the version.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Packet {
    magic: [u8; 6],
    version: [u8; 2],
    step: u8,
    from: [u8; 4],
    to: [u8; 4],
    pub nonces: Nonces,
    proof: Proof,
}

impl Packet {
    /// A packet that proves nothing, and so can be sent to anyone.
    pub fn unsigned(step: Step) -> Self {
        Self { magic: MAGIC, version: VERSION.to_le_bytes(), step: step as u8, ..Self::zeroed() }
    }

    /// Judges the first `filled` bytes, as a packet of another version may be shorter.
    pub fn check_start(&self, filled: usize) -> Result<(), Failure> {
        let version = u16::from_le_bytes(self.version);
        if !MAGIC.starts_with(&self.magic[..filled.min(MAGIC.len())]) {
            Err(Failure::NotFarwin)
        } else if filled >= std::mem::offset_of!(Self, step) && version != VERSION {
            Err(Failure::Version(version))
        } else {
            Ok(())
        }
    }

    pub fn is(&self, step: Step) -> bool {
        self.step == step as u8
    }

    /// Who the sender says it is, and on which stream.
    pub fn sender(&self) -> Peer {
        Peer(u32::from_le_bytes(self.from))
    }
}

/// Makes and checks this rank's packets.
pub struct Seal {
    pub me: Peer,
    pub key: JobKey,
}

impl Seal {
    /// Whether this end chooses among the connections of a link.
    pub fn chooses(&self, peer: Peer) -> bool {
        self.me < peer.without_stream()
    }

    pub fn sign(&self, step: Step, to: Peer, nonces: Nonces) -> Packet {
        let covers = bytemuck::bytes_of(&nonces);
        let from = self.me.on_stream(to.stream());
        let proof = self.key.prove(Claim { purpose: step.purpose(), from, to, covers });
        let (from, to) = (from.0.to_le_bytes(), to.0.to_le_bytes());
        Packet { from, to, nonces, proof, ..Packet::unsigned(step) }
    }

    /// Checks that `from` made the packet for this rank, this step and these nonces.
    pub fn verify(
        &self,
        packet: &Packet,
        step: Step,
        from: Peer,
        nonces: Nonces,
    ) -> Result<(), Failure> {
        let covers = bytemuck::bytes_of(&nonces);
        let claim =
            Claim { purpose: step.purpose(), from, to: self.me.on_stream(from.stream()), covers };
        let is_proven = packet.is(step) && self.key.verify(claim, &packet.proof);
        if is_proven { Ok(()) } else { Err(Failure::Unproven) }
    }
}
