//! What a caller puts in its TLS hello, as a list of protocol names: which secret it holds.
//!
//! The coordinator shows a key only to a caller that greets it so, since a stranger could test
//! guesses at the token against one. A greeting can be replayed, and so admits nobody.

use crate::Token;
use crate::limits::NAME_BYTES;

/// Keeps two greetings of one caller from looking alike.
pub type Nonce = [u8; 16];

const CALLER: &[u8] = b"farwin/1:";
/// The most that TLS allows in one protocol's name.
const ENTRY_BYTES: usize = 255;

/// The greeting of one who holds `secret`, which may be the credential of `name`.
pub fn write(secret: &Token, name: Option<&str>, nonce: &Nonce) -> Vec<Vec<u8>> {
    // A longer name cannot be published, so its credential would open nothing.
    let name = name.filter(|name| name.len() <= NAME_BYTES).unwrap_or_default();
    let first = [CALLER, nonce, mark(secret, nonce).as_bytes()].concat();
    [first].into_iter().chain(name.as_bytes().chunks(ENTRY_BYTES).map(Vec::from)).collect()
}

/// The secret that a greeting was written with, if that is `token` or one of its credentials.
pub fn secret_behind<'a>(
    mut entries: impl Iterator<Item = &'a [u8]>,
    token: &Token,
) -> Option<Token> {
    let (nonce, given) = entries.next()?.strip_prefix(CALLER)?.split_first_chunk()?;
    let name = String::from_utf8(entries.flatten().copied().take(NAME_BYTES).collect()).ok()?;
    // A hash is compared in constant time.
    [token.clone(), token.credential(&name)].into_iter().find(|it| mark(it, nonce) == *given)
}

fn mark(secret: &Token, nonce: &Nonce) -> blake3::Hash {
    let key = blake3::derive_key("farwin greeting v1", secret.reveal().as_bytes());
    blake3::keyed_hash(&key, nonce)
}
