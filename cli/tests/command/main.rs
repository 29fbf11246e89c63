//! The `farwin` command, with real processes.

mod ending;
mod harness;
mod joining;
mod output;
mod serve;
mod starting;
