//! The `farwin` command, with real processes.

mod ending;
mod harness;
mod inspecting;
mod joining;
mod named;
mod output;
mod serve;
mod settings;
mod starting;
