//! The `farwin` command, with real processes.

mod bench;
mod containers;
mod doctor;
mod ending;
mod harness;
mod help;
mod hosts;
mod identity;
mod inspecting;
mod joining;
mod launchers;
mod mpiexec;
mod named;
mod output;
mod secrecy;
mod serve;
mod settings;
mod signals;
mod starting;
mod tls;
