//! The secret that admits a caller, and how it travels in a call's metadata.

use std::fmt;

use subtle::ConstantTimeEq;
use tonic::metadata::{AsciiMetadataValue, BinaryMetadataValue, MetadataMap};

use crate::limits::TOKEN_BYTES;

const TEXT_KEY: &str = "authorization";
const SCHEME: &str = "Bearer ";
const BINARY_KEY: &str = "farwin-token-bin";

/// The secret that a coordinator shares with its callers. It cannot be printed.
#[derive(Clone)]
pub struct Token(String);

/// Why some text cannot be a token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    /// There is nothing but whitespace.
    #[error("the token is empty")]
    Empty,
    /// It would not fit in a call's metadata.
    #[error("the token is longer than {TOKEN_BYTES} bytes")]
    TooLong,
}

impl Token {
    /// The token in `text`, without the whitespace around it.
    pub fn new(text: &str) -> Result<Self, TokenError> {
        match text.trim() {
            "" => Err(TokenError::Empty),
            text if text.len() > TOKEN_BYTES => Err(TokenError::TooLong),
            text => Ok(Self(text.to_owned())),
        }
    }

    /// The secret itself, to derive keys from or to hand to a child process.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// The token that opens the published window `name`, and nothing else.
    pub fn credential(&self, name: &str) -> Self {
        let key = blake3::derive_key("farwin window credential v1", self.0.as_bytes());
        Self(blake3::keyed_hash(&key, name.as_bytes()).to_hex().to_string())
    }

    /// Puts the token in the metadata of a call.
    pub fn present(&self, metadata: &mut MetadataMap) {
        match AsciiMetadataValue::try_from(format!("{SCHEME}{}", self.0)) {
            Ok(mut value) if self.0.bytes().all(|byte| matches!(byte, b' '..=b'~')) => {
                value.set_sensitive(true);
                metadata.insert(TEXT_KEY, value);
            }
            _ => {
                let mut value = BinaryMetadataValue::from_bytes(self.0.as_bytes());
                value.set_sensitive(true);
                metadata.insert_bin(BINARY_KEY, value);
            }
        }
    }

    /// Whether a call presents this token. The time taken says nothing about its bytes.
    pub fn admits(&self, metadata: &MetadataMap) -> bool {
        let binary = metadata.get_bin(BINARY_KEY).and_then(|value| value.to_bytes().ok());
        let text = || {
            let (scheme, rest) =
                metadata.get(TEXT_KEY)?.as_bytes().split_at_checked(SCHEME.len())?;
            scheme.eq_ignore_ascii_case(SCHEME.as_bytes()).then_some(rest)
        };
        let presented = binary.as_deref().or_else(text);
        presented.is_some_and(|presented| presented.trim_ascii().ct_eq(self.0.as_bytes()).into())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn presenting(text: &str) -> MetadataMap {
        let mut metadata = MetadataMap::new();
        Token::new(text).unwrap().present(&mut metadata);
        metadata
    }

    #[test]
    fn any_text_admits_itself_and_nothing_else() {
        for text in ["secret", "two words", "pässwörd 鍵", "two\nlines", "nul\0byte"] {
            let token = Token::new(text).unwrap();
            assert!(token.admits(&presenting(&format!(" {text}\r\n"))), "{text:?}");
            assert!(!token.admits(&presenting(&format!("{text}x"))), "{text:?}");
            assert!(!token.admits(&presenting(&text[1..])), "{text:?}");
            assert!(!token.admits(&MetadataMap::new()), "{text:?}");
        }
    }

    #[test]
    fn blank_and_oversized_tokens_are_refused() {
        assert_eq!(Token::new(" \n").unwrap_err(), TokenError::Empty);
        assert_eq!(Token::new(&"x".repeat(TOKEN_BYTES + 1)).unwrap_err(), TokenError::TooLong);
    }

    #[test]
    fn neither_a_token_nor_its_metadata_prints_the_secret() {
        let printed = format!("{:?} {:?}", Token::new("secret"), presenting("secret"));
        assert!(!printed.contains("secret"), "{printed}");
    }
}
