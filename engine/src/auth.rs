//! How a data connection proves membership without sending the token.

use crate::{Peer, Result, error};

/// A value used once, so that a recorded proof is worthless.
pub type Nonce = [u8; 16];

/// Evidence that its maker holds the [`JobKey`].
pub type Proof = [u8; 32];

/// A fresh nonce from the system's generator.
pub fn nonce() -> Result<Nonce> {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).map_err(|cause| error!(Other, "no random bytes: {cause}"))?;
    Ok(nonce)
}

/// The secret that the members of one run of one job share. It is never sent.
#[derive(Clone)]
pub struct JobKey([u8; 32]);

/// What a [`Proof`] is about. A proof of one claim says nothing about any other.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    /// The protocol and its step, such as `"tcp accept"`.
    pub purpose: &'static str,
    /// Who makes the proof.
    pub from: Peer,
    /// Who checks it.
    pub to: Peer,
    /// The checker's nonce, and whatever else the proof must cover.
    pub covers: &'a [u8],
}

impl JobKey {
    /// The key of the run that the coordinator marked with `run`.
    pub fn derive(token: &[u8], run: &[u8]) -> Self {
        let token_key = blake3::derive_key("farwin job key v1", token);
        Self(blake3::keyed_hash(&token_key, run).into())
    }

    /// Proves `claim`.
    pub fn prove(&self, claim: Claim<'_>) -> Proof {
        self.hash(claim).into()
    }

    /// Checks, in constant time, that `proof` proves `claim`.
    pub fn verify(&self, claim: Claim<'_>, proof: &Proof) -> bool {
        self.hash(claim) == *proof
    }

    fn hash(&self, claim: Claim<'_>) -> blake3::Hash {
        blake3::Hasher::new_keyed(&self.0)
            .update(claim.purpose.as_bytes())
            .update(&[0])
            .update(&claim.from.0.to_le_bytes())
            .update(&claim.to.0.to_le_bytes())
            .update(claim.covers)
            .finalize()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_for_its_own_key_and_claim_only() {
        let key = JobKey::derive(b"token", b"run");
        let claim = Claim { purpose: "hello", from: Peer(1), to: Peer(2), covers: b"nonce" };
        let proof = key.prove(claim);
        assert!(key.verify(claim, &proof));
        assert!(!JobKey::derive(b"other", b"run").verify(claim, &proof));
        assert!(!JobKey::derive(b"token", b"rerun").verify(claim, &proof));
        for other in [
            Claim { purpose: "reply", ..claim },
            Claim { from: Peer(2), to: Peer(1), ..claim },
            Claim { covers: b"stale", ..claim },
        ] {
            assert!(!key.verify(other, &proof));
        }
    }
}
