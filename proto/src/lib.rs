//! The `farwin.v1` gRPC schema, its generated code, and what both ends must agree on besides.

pub mod greeting;
pub mod host_blocks;
pub mod introspection;
pub mod limits;
pub mod stretches;
#[cfg(feature = "tls")]
pub mod tls;
mod token;

pub use token::{Token, TokenError};

/// Raised whenever a rank and a coordinator of different releases could misunderstand each other.
pub const PROTOCOL_VERSION: u32 = 6;

/// Up to this many ranks are told everything about each other, which spares them the asking.
pub const LARGEST_IN_FULL: usize = 64;

/// The code generated from the files in `farwin/v1`.
#[allow(missing_docs, reason = "the generator leaves its own items undocumented")]
#[allow(clippy::large_enum_variant, reason = "each message is moved once, and not stored")]
pub mod v1 {
    tonic::include_proto!("farwin.v1");

    // Keys give access to memory, so they stay out of logs.
    macro_rules! hidden {
        ($($message:ident),+) => {$(
            impl std::fmt::Debug for $message {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    f.write_str(concat!(stringify!($message), "(..)"))
                }
            }
        )+};
    }

    hidden!(RemoteKey, GuestOffer, PrivateMemory, VerbsAdmission);
}
