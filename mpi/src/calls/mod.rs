//! The implementations: a module for each section of `api/functions`.

#![allow(clippy::too_many_arguments, reason = "MPI fixes the parameters")]

pub mod abi;
pub mod access;
pub mod attributes;
pub mod buffers;
pub mod collectives;
pub mod communicators;
pub mod conversions;
pub mod datatype_constructors;
pub mod datatypes;
pub mod environment;
pub mod errors;
pub mod files;
pub mod generalised;
pub mod groups;
pub mod info;
pub mod memory;
pub mod messages;
pub mod names;
pub mod partitioned;
pub mod probes;
pub mod processes;
pub mod recovery;
pub mod reductions;
pub mod requests;
pub mod sessions;
mod shortcuts;
pub mod statuses;
pub mod synchronisation;
pub mod tools;
pub mod topologies;
pub mod windows;
