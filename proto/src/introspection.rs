//! What those who show a job to people have in common.

use std::fmt;

use crate::v1::{Traffic, WindowId};

/// The whole schema, as an encoded `FileDescriptorSet`.
pub const SCHEMA: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/schema.bin"));

/// `text` with whatever a terminal would act on, and backslashes, written as escapes.
pub fn printable(text: &str) -> String {
    text.escape_debug().to_string().replace("\\\"", "\"").replace("\\'", "'")
}

/// The word for a value of one of the schema's enums: `lock all` for `EPOCH_LOCK_ALL`.
pub fn word(name: &str, prefix: &str) -> String {
    name.strip_prefix(prefix).unwrap_or(name).replace('_', " ").to_lowercase()
}

/// The id that introspection shows.
impl fmt::Display for WindowId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.communicator {
            0 => write!(f, "w{}", self.lane),
            // The top bit is set in all the others, and would only make them long.
            other => write!(f, "w{}-{:x}", self.lane, other.rotate_left(1)),
        }
    }
}

impl Traffic {
    /// Operations of every kind.
    pub fn operations(&self) -> u64 {
        self.puts.saturating_add(self.gets).saturating_add(self.atomics)
    }

    /// Bytes of every kind.
    pub fn bytes(&self) -> u64 {
        self.put_bytes.saturating_add(self.get_bytes).saturating_add(self.atomic_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_terminal_would_act_on_is_escaped() {
        assert_eq!(printable("größe \"鍵\" it's"), "größe \"鍵\" it's");
        assert_eq!(printable("\x1b[2J\n\t\u{9b}\u{202e}\\\""), r#"\u{1b}[2J\n\t\u{9b}\u{202e}\\""#);
    }
}
