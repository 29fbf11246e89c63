//! The `farwin` command, with real processes.

mod ending;
mod harness;
mod inspecting;
mod joining;
mod output;
mod serve;
mod starting;
